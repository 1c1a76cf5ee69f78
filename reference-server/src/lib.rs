//! The `reference-server` program. It is a library only so that fuzzers can reach its parsers.
//!
//! This program only composes the libraries: it turns flags or a file into a configuration, and
//! signals into calls.

mod compose;
mod discovery;
mod flags;
mod import;
mod keys;
mod metrics;
mod ready;
mod serve;
mod settings;
mod storage;

use std::io::Write;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Whatever went wrong. Its message is one line that names the cause.
type Error = Box<dyn std::error::Error + Send + Sync>;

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
    /// Write a configuration from that of the kernel's target.
    ImportNvmetcli(import::Arguments),
}

/// Runs the program.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let command = match Arguments::try_parse() {
        Ok(arguments) => arguments.command,
        Err(error) if is_help(&error) => error.exit(),
        Err(error) => {
            // What follows the first paragraph is advice on usage.
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default();
            return fail(cause.trim_start_matches("error: "), ExitCode::from(2));
        }
    };
    start_logging();
    let outcome = match command {
        Command::Serve(flags) => serve::run(&flags),
        Command::ImportNvmetcli(arguments) => import::run(&arguments),
    };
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
    _ = writeln!(std::io::stderr(), "error: {line}");
    code
}

/// Logs to standard error, at the levels that `RUST_LOG` names.
fn start_logging() {
    let asked = std::env::var("RUST_LOG").ok().and_then(|text| text.parse::<Targets>().ok());
    let levels = asked.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
    // Reporting a failed write would panic if standard error is what failed.
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines.with_writer(std::io::stderr)).with(levels).init();
}
