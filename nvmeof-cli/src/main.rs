//! The `nvmeof` command.

#![forbid(unsafe_code)]

mod bench;
mod discover;
mod doctor;
mod generate;
mod host_name;
mod identify;
mod keygen;
mod machine;
mod output;
mod remote;
mod secrets;
mod units;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::runtime::Runtime;

/// A failure, as the line that the user reads.
type Result<T> = std::result::Result<T, String>;

const USAGE_ERROR: u8 = 2;

/// Discover, identify, benchmark and diagnose NVMe over Fabrics targets, without root or a kernel driver
#[derive(Debug, Parser)]
#[command(name = "nvmeof", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// List the subsystems that a target offers
    Discover(discover::Arguments),
    /// Show a subsystem's controller and namespaces
    Identify(remote::SubsystemArgs),
    /// Measure the speed of a namespace, compare targets, or verify data
    Bench(bench::BenchArgs),
    /// Check this machine and the path to a target, and say how to fix what is wrong
    Doctor(doctor::Arguments),
    /// Make a key for authentication or TLS
    Keygen(keygen::Arguments),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Generate { directory: PathBuf },
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return usage_error(&error),
    };
    // A core dump would hold the keys.
    let undumpable = set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .map_err(|cause| format!("cannot turn off core dumps: {cause}"));
    match undumpable.and_then(|()| runtime()).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(status) => status,
        Err(message) => {
            complain(&hide_keys(&message));
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, json }: Cli) -> Result<ExitCode> {
    let outcome = match command {
        Command::Discover(args) => discover::run(&args, json).await,
        Command::Identify(args) => output::print(&identify::run(&args).await?, json),
        Command::Bench(args) => bench::run(&args, json).await,
        Command::Doctor(args) => return doctor::run(&args, json).await,
        Command::Keygen(args) => keygen::run(&args, json),
        Command::Generate { directory } => generate::run(Cli::command(), &directory),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

fn runtime() -> Result<Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| format!("cannot start a runtime: {error}"))
}

/// Prints help if that was asked for, and otherwise the gist of the error on one line.
fn usage_error(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = hide_keys(&error.to_string());
    let is_gist = |line: &&str| !line.starts_with("Usage:") && !line.starts_with("For more");
    let words: Vec<_> = text.lines().take_while(is_gist).flat_map(str::split_whitespace).collect();
    complain(words.join(" ").trim_start_matches("error: "));
    ExitCode::from(USAGE_ERROR)
}

fn hide_keys(message: &str) -> String {
    let words: Vec<_> =
        std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    secrets::hidden(message, &words)
}

fn complain(message: &str) {
    _ = writeln!(io::stderr(), "nvmeof: {}", output::escaped(message));
}
