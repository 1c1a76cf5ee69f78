//! The `import-nvmetcli` command: our configuration, from that of the kernel's target.

mod configfs;
mod convert;
#[cfg(any(test, feature = "fuzzing"))]
mod fuzz;
mod output;
mod stable_path;
#[cfg(test)]
mod tests;
mod this_machine;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use self::convert::{Finding, Imported, Severity};
#[cfg(any(test, feature = "fuzzing"))]
pub use self::fuzz::fuzz;
use self::this_machine::ThisMachine;
use crate::Error;

/// Where the kernel's target shows what it is running with.
const LIVE_TREE: &str = "/sys/kernel/config/nvmet";
/// Far more than any configuration, and far less than a disk that was named by mistake.
const MAX_SIZE: u64 = 16 << 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What `nvmetcli save` wrote (- for standard input), or the live /sys/kernel/config/nvmet
    #[arg(value_name = "FILE")]
    source: PathBuf,

    /// Write to this file, which only its owner can read, instead of standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// Replace the output file if there is one
    #[arg(long, requires = "output")]
    force: bool,

    /// Fail, and write nothing, if there is a warning
    #[arg(long)]
    strict: bool,

    /// The block size that hosts see for the disk at PATH, where the import cannot tell it
    #[arg(long = "block-size", value_name = "PATH=BYTES", value_parser = path_and_size)]
    block_sizes: Vec<(String, u64)>,
}

fn path_and_size(text: &str) -> Result<(String, u64), &'static str> {
    let (path, size) = text.rsplit_once('=').ok_or("it must be like /srv/disk.img=4096")?;
    match size.parse() {
        Ok(size @ (512 | 1024 | 2048 | 4096)) => Ok((path.to_owned(), size)),
        _ => Err("the kernel's target gives a file blocks of 512, 1024, 2048 or 4096 bytes"),
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    crate::keys::forbid_core_dumps()?;
    let (source, machine) =
        (&arguments.source, &ThisMachine { block_sizes: &arguments.block_sizes });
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
    for finding in &imported.findings {
        _ = writeln!(io::stderr(), "{finding}");
    }
    if arguments.strict && imported.findings.iter().any(|it| it.severity == Severity::Warning) {
        return Err("there are warnings, so nothing was written".into());
    }
    match &arguments.output {
        Some(path) => output::to_file(path, &imported.text, arguments.force),
        None => output::to_standard_output(&imported.text, imported.has_keys),
    }
}

fn import(source: &Path, machine: &ThisMachine<'_>) -> Result<Imported, Error> {
    if source.is_dir() {
        return import_tree(source, machine);
    }
    let input: Box<dyn Read> =
        if source == "-" { Box::new(io::stdin()) } else { Box::new(File::open(source)?) };
    let mut json = Vec::new();
    if input.take(MAX_SIZE).read_to_end(&mut json)? as u64 == MAX_SIZE {
        return Err("it is larger than 16 MiB".into());
    }
    convert::json(&json, machine)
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
