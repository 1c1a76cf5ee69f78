//! The `check` command.

use std::path::PathBuf;

use nvmeof_admin::file::Source;
use nvmeof_admin::{Error, check, plain};

use crate::core_dumps::forbid_core_dumps;
use crate::output::{self, count};
use crate::places::PACKAGED_CONFIG;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The configuration file [default: the packaged one]
    file: Option<PathBuf>,

    /// The same, as the other commands take it
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,

    /// Do not look for the files and devices that it serves, which may be on another machine
    #[arg(long)]
    skip_disks: bool,

    /// Print its ports, subsystems and hosts as the admin API would list them
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    forbid_core_dumps()?;
    let file = arguments.file.as_deref().or(arguments.config.as_deref());
    let file = file.unwrap_or(PACKAGED_CONFIG.as_ref());
    let (listing, warnings) = check::file(&Source::read(file)?, arguments.skip_disks)?;
    output::warn(&warnings);
    if arguments.json {
        return output::print(&plain::json(&serde_json::to_value(listing)?));
    }
    output::print(&format!(
        "{} is valid: {}, {}, {}\n",
        plain::text(&file.to_string_lossy()),
        count(listing.ports.len(), "port"),
        count(listing.subsystems.len(), "subsystem"),
        count(listing.subsystems.iter().map(|it| it.namespaces.len()).sum(), "namespace"),
    ))
}
