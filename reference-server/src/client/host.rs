//! `host config` and `host rotate`, which read the server's key files as well as asking it.

use std::io::{self, Write};
use std::net::IpAddr;

use clap::Args;
use nvmeof_admin::hosts::{self, Rotation, SetupOptions};
use nvmeof_admin::{Client, Error, Nqn, plain};
use rustix::fs::{FileType, Mode, fchmod, fstat};
use serde_json::json;

use super::arguments::{Changing, Common};
use crate::core_dumps::forbid_core_dumps;
use crate::output;

#[derive(Args)]
pub(crate) struct ConfigArguments {
    /// Its name (see its /etc/nvme/hostnqn)
    nqn: Nqn,
    /// Where it finds the ports that listen on all addresses; may be repeated
    #[arg(long, value_name = "IP")]
    address: Vec<IpAddr>,
    /// Its interface for link-local addresses, or OURS=THEIRS; may be repeated
    #[arg(long, value_name = "NAME")]
    interface: Vec<String>,
    /// An option for its kernel, like nr_io_queues=4 or ctrl_loss_tmo=600; may be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    option: Vec<String>,
    /// What its service is called [default: nvmeof- and eight digits that stand for this server]
    #[arg(long)]
    name: Option<String>,
}

#[derive(Args)]
pub(crate) struct RotateArguments {
    /// Its name
    nqn: Nqn,
    /// Take its old keys away, once it uses the new ones on all its paths
    #[arg(long)]
    finish: bool,
    /// Finish although it may still need them
    #[arg(long, requires = "finish")]
    force: bool,
}

pub(super) async fn config(arguments: ConfigArguments, common: &Common) -> Result<(), Error> {
    forbid_core_dumps()?;
    let ConfigArguments { nqn, address, interface, option, name } = arguments;
    let mut options = SetupOptions::default();
    (options.addresses, options.interfaces) = (address, interface);
    (options.options, options.name) = (option, name);
    let setup = hosts::setup(&common.which.find().await?, &nqn, &options).await?;
    if setup.has_keys {
        make_output_private()?;
    }
    if common.json {
        let answer = json!({ "script": setup.script, "warnings": setup.warnings });
        return output::print(&plain::json(&answer));
    }
    output::warn(&setup.warnings);
    output::print(&setup.script)
}

/// The shell makes the file behind `>` readable by all.
fn make_output_private() -> Result<(), Error> {
    let mode = fstat(io::stdout())?.st_mode;
    if FileType::from_raw_mode(mode).is_file() && mode & 0o077 != 0 {
        let cause = |it| format!("others can read the output file, and it would hold keys: {it}");
        fchmod(io::stdout(), Mode::from_raw_mode(mode & 0o700)).map_err(cause)?;
    }
    Ok(())
}

pub(super) async fn rotate(arguments: RotateArguments, changing: &Changing) -> Result<(), Error> {
    forbid_core_dumps()?;
    let RotateArguments { nqn, finish, force } = arguments;
    let client = changing.common.which.find().await?;
    let rotation = match finish {
        false => Rotation::begin(&client, &nqn).await?,
        true => Rotation::finish(&client, &nqn, force).await?,
    };
    changing.act(async |it: Client| rotation.send(&it).await, "it has no old keys").await?;
    if !finish && !changing.dry_run {
        let next = "give the host the output of `host config`, and then use `host rotate --finish`";
        _ = writeln!(io::stderr(), "next: {next}");
    }
    Ok(())
}
