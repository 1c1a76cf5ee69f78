//! An NVMe over Fabrics target and discovery controller.
//!
//! The program only composes the libraries: it turns flags into settings, and signals and commands
//! into calls. `nvmeof-admin` has the settings, the admin API and its client.

mod adopt;
mod check;
mod client;
mod core_dumps;
mod flags;
mod generate;
mod import;
mod log;
mod notify;
mod output;
mod places;
mod ready;
mod serve;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use nvmeof_admin::{api, plain};

/// An NVMe over Fabrics target and discovery controller.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve disks until SIGTERM. With no arguments, 1 GiB of memory on tcp://127.0.0.1:4420.
    Serve(flags::ServeFlags),
    /// Find the errors in a configuration file. It is safe beside a running server.
    Check(check::Arguments),
    #[command(flatten)]
    Admin(Box<client::Command>),
    /// Say whether a state directory from another machine was moved or cloned.
    Adopt(adopt::Arguments),
    /// Write a configuration from that of the kernel's target.
    ImportNvmetcli(import::Nvmet),
    /// Write a configuration from that of SPDK.
    ImportSpdk(import::Spdk),
    /// Print the OpenAPI description of the admin API.
    Openapi,
    /// Write man pages and shell completions, for packages.
    #[command(hide = true)]
    Generate { directory: PathBuf },
}

fn main() -> ExitCode {
    let command = match Arguments::try_parse() {
        Ok(arguments) => arguments.command,
        Err(error) if is_help(&error) => error.exit(),
        Err(error) => {
            // What follows the first paragraph is advice on usage.
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default();
            let tip = text.lines().find_map(|line| line.trim().strip_prefix("tip: a similar"));
            let tip = tip.map(|tip| format!("; a similar{tip}")).unwrap_or_default();
            return fail(
                &(cause.trim_start_matches("error: ").to_owned() + &tip),
                ExitCode::from(2),
            );
        }
    };
    let log = log::start();
    let outcome = match command {
        Command::Serve(flags) => serve::run(flags),
        Command::Check(arguments) => check::run(&arguments),
        Command::Admin(command) => client::run(*command),
        Command::Adopt(arguments) => adopt::run(arguments),
        Command::Openapi => output::print(&plain::json(&api::openapi())),
        Command::Generate { directory } => generate::run(Arguments::command(), &directory),
        Command::ImportNvmetcli(arguments) => import::nvmet(&arguments),
        Command::ImportSpdk(arguments) => import::spdk(&arguments),
    };
    // The log comes out first, so that an error is the last line.
    log.finish();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&error.to_string(), ExitCode::FAILURE),
    }
}

fn is_help(error: &clap::Error) -> bool {
    !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
}

fn fail(cause: &str, code: ExitCode) -> ExitCode {
    let line = cause.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    _ = writeln!(io::stderr(), "error: {}", plain::text(&plain::without_keys(&line)));
    code
}
