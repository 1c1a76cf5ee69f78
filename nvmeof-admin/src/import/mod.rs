//! Our configuration, from that of the kernel's target or of SPDK.

mod configfs;
mod convert;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod stable_path;
#[cfg(test)]
mod tests;
mod this_machine;

use std::io;
use std::path::Path;

pub use self::convert::{Finding, Imported, Severity};
use self::this_machine::ThisMachine;
use crate::Error;
use crate::file::{FileKind, read_all, read_path};
use crate::schema::BackendName;

/// Where the kernel's target shows what it is running with.
const LIVE_TREE: &str = "/sys/kernel/config/nvmet";

/// Converts what `nvmetcli save` wrote, with `-` for standard input, or the live configfs tree.
///
/// `block_sizes` are those that hosts see, by `device_path`, for the disks where this cannot tell.
pub fn nvmet(source: &Path, block_sizes: &[(String, u64)]) -> Result<Imported, Error> {
    let machine = &ThisMachine { block_sizes };
    let imported = match source.is_dir() {
        true => import_tree(source, machine),
        false => read(source, FileKind::Nvmet).and_then(|json| convert::json(&json, machine)),
    };
    let mut imported = imported.map_err(|cause| format!("{}: {cause}", source.display()))?;
    check(&imported, machine, "the kernel's target", "device_path")?;
    if !source.is_dir()
        && let Ok(live) = import_tree(Path::new(LIVE_TREE), machine)
    {
        imported.findings.extend(staleness(&imported, &live));
    }
    Ok(imported)
}

/// Converts what SPDK's `rpc.py save_config` wrote, with `-` for standard input.
///
/// `backends` stand in for bdevs, by name, such as those that only SPDK can open. `block_sizes` are
/// those that hosts see, by path, for the disks where this cannot tell.
pub fn spdk(
    source: &Path,
    backends: &[(String, BackendName)],
    block_sizes: &[(String, u64)],
) -> Result<Imported, Error> {
    let machine = &ThisMachine { block_sizes };
    let imported =
        read(source, FileKind::Spdk).and_then(|it| convert::spdk::json(&it, backends, machine));
    let imported = imported.map_err(|cause| format!("{}: {cause}", source.display()))?;
    check(&imported, machine, "SPDK", "backend").map(|()| imported)
}

fn read(source: &Path, wanted: FileKind) -> Result<Vec<u8>, Error> {
    let bytes = if source == "-" { read_all(io::stdin()) } else { read_path(source) };
    bytes.map_err(|cause| match FileKind::at(source).filter(|&kind| kind != wanted) {
        Some(kind) => kind.instead_of(wanted).into(),
        None => cause.into(),
    })
}

/// Refuses a result that the server would refuse, or that hosts could not use as before.
fn check(
    imported: &Imported,
    machine: &ThisMachine<'_>,
    target: &str,
    path: &str,
) -> Result<(), Error> {
    if let Some((given, _)) =
        machine.block_sizes.iter().find(|it| !imported.disks.paths.contains(&it.0))
    {
        return Err(format!("--block-size names {given:?}, which is no namespace's {path}").into());
    }
    imported.disks.check_block_sizes(target)?;
    crate::check::text(&imported.text)
        .map_err(|cause| format!("the server would refuse the result: {cause}").into())
}

fn import_tree(root: &Path, machine: &ThisMachine<'_>) -> Result<Imported, Error> {
    convert::tree(configfs::read(root)?, machine)
}

/// Hosts know the disks of the running target, which a saved file need not describe.
fn staleness(saved: &Imported, live: &Imported) -> Option<Finding> {
    if live.has_keys && !saved.has_keys {
        let text = format!("the kernel's target has keys that this file lacks; import {LIVE_TREE}");
        return Some(Finding { severity: Severity::Warning, text });
    }
    let place = live
        .disks
        .served
        .iter()
        .find(|(place, disk)| saved.disks.served.get(*place) != Some(disk))?
        .0;
    Some(Finding {
        severity: Severity::Warning,
        text: format!(
            "{place}: the kernel's target is running with another disk here than this file \
             describes; import {LIVE_TREE} to keep what hosts see now"
        ),
    })
}
