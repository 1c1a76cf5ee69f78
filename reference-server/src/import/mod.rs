//! The `import-nvmetcli` command.

use crate::Error;

#[derive(clap::Args)]
pub(crate) struct Arguments {}

pub(crate) fn run(_: &Arguments) -> Result<(), Error> {
    Err("importing is not supported yet".into())
}
