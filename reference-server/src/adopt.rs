//! The `adopt` command, for a state directory that has come from another machine.

use std::path::PathBuf;

use nvmeof_admin::file::Source;
use nvmeof_admin::{Error, plain};
use nvmeof_target::{Adoption, StateDir, StateError};

use crate::output;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("how").required(true))]
pub(crate) struct Arguments {
    /// It is the same server, and runs nowhere else: keep all identifiers
    #[arg(long, group = "how")]
    moved: bool,

    /// The original may run too: take a new default NQN, and new default UUIDs for local disks
    #[arg(long, group = "how")]
    cloned: bool,

    /// The state directory, of a server that is not running
    #[arg(long, value_name = "DIR", required_unless_present = "config")]
    state_dir: Option<PathBuf>,

    /// The configuration file that names that directory
    #[arg(long, value_name = "FILE", conflicts_with = "state_dir")]
    config: Option<PathBuf>,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Error> {
    let source = arguments.config.as_deref().map(Source::read).transpose()?;
    let path = arguments.state_dir.or_else(|| source?.path_setting("state_dir"));
    let path = path.ok_or("the file has no `state_dir`; name the directory with --state-dir")?;
    let how = if arguments.cloned { Adoption::Cloned } else { Adoption::Moved };
    let nqn = StateDir::adopt(&path, how)?.default_nqn();
    let path = plain::text(&path.to_string_lossy());
    output::print(&match how {
        Adoption::Cloned => format!(
            "{path} is now a server of its own, with the default NQN {nqn}\n\
             Change each `nqn` and `uuid` that the configuration shares with the original.\n"
        ),
        _ => format!("{path} now belongs to this machine\n"),
    })
}

/// Adds the fix to an error that this command settles.
pub(crate) fn advise(error: StateError) -> Error {
    match &error {
        StateError::OtherMachine { path, .. } => format!(
            "{error}; run `reference-server adopt --state-dir {}` with --cloned if this machine is \
             a copy of that one, or with --moved if it replaces it",
            path.display()
        )
        .into(),
        _ => error.into(),
    }
}
