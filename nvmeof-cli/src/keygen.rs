//! `nvmeof keygen`.

use clap::Args;

use crate::Result;

#[derive(Debug, Args)]
pub(crate) struct Arguments {}

pub(crate) fn run(_: &Arguments, _json: bool) -> Result<()> {
    Err("keygen is not built yet".to_owned())
}
