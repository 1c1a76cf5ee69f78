//! Our configuration, from that of the kernel's target.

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
use crate::file::{read_all, read_path};

/// Where the kernel's target shows what it is running with.
const LIVE_TREE: &str = "/sys/kernel/config/nvmet";

/// Converts what `nvmetcli save` wrote, with `-` for standard input, or the live configfs tree.
///
/// `block_sizes` are those that hosts see, by `device_path`, for the disks where this cannot tell.
pub fn nvmet(source: &Path, block_sizes: &[(String, u64)]) -> Result<Imported, Error> {
    let machine = &ThisMachine { block_sizes };
    let mut imported =
        import(source, machine).map_err(|cause| format!("{}: {cause}", source.display()))?;
    if let Some((path, _)) = machine.block_sizes.iter().find(|it| !imported.paths.contains(&it.0)) {
        return Err(
            format!("--block-size names {path:?}, which is no namespace's device_path").into()
        );
    }
    imported.check_block_sizes()?;
    crate::check::text(&imported.text)
        .map_err(|cause| format!("the server would refuse the result: {cause}"))?;
    if !source.is_dir()
        && let Ok(live) = import_tree(Path::new(LIVE_TREE), machine)
    {
        imported.findings.extend(staleness(&imported, &live));
    }
    Ok(imported)
}

fn import(source: &Path, machine: &ThisMachine<'_>) -> Result<Imported, Error> {
    if source.is_dir() {
        return import_tree(source, machine);
    }
    let json = if source == "-" { read_all(io::stdin()) } else { read_path(source) };
    convert::json(&json?, machine)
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
    let place = live.disks.iter().find(|(place, disk)| saved.disks.get(*place) != Some(disk))?.0;
    Some(Finding {
        severity: Severity::Warning,
        text: format!(
            "{place}: the kernel's target is running with another disk here than this file \
             describes; import {LIVE_TREE} to keep what hosts see now"
        ),
    })
}
