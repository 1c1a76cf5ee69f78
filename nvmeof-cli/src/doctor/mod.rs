//! `nvmeof doctor`: gathers [`Facts`], and then judges them.

mod counters;
mod facts;
mod finding;
mod judge;
mod probe;
mod support;
#[cfg(test)]
mod tests;

use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use tokio::time::Instant;

use self::facts::Facts;
use self::finding::{Diagnosis, Verdict};
use crate::machine::Machine;
use crate::machine::kernel::Destination;
use crate::remote::SubsystemArgs;
use crate::units::parse_time;
use crate::{Result, output};

const WARNINGS_ONLY: u8 = 3;

#[derive(Debug, Args)]
#[command(after_help = "Exit status: 0 if all is well, 1 if a check failed, 3 for warnings alone.")]
pub(crate) struct Arguments {
    #[command(flatten)]
    target: OptionalTarget,
    /// How long to watch the error counters. Run your workload meanwhile
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_time)]
    sample: Duration,
}

/// The flags of the other commands, with the URL made optional.
#[derive(Debug)]
struct OptionalTarget(Option<SubsystemArgs>);

const URL: &str = "address";

impl Args for OptionalTarget {
    fn augment_args(command: Command) -> Command {
        SubsystemArgs::augment_args(command).mut_args(|argument| match argument.get_id().as_str() {
            URL => argument.required(false),
            "timeout" => argument.default_value("5s").help("How long to wait for the target"),
            _ => argument,
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OptionalTarget {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        if matches.contains_id(URL) {
            return SubsystemArgs::from_arg_matches(matches).map(|target| Self(Some(target)));
        }
        let flags = SubsystemArgs::augment_args(Command::new("doctor"));
        let mut given = flags.get_arguments().filter(|flag| {
            matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        match given.find_map(|flag| flag.get_long()) {
            Some(flag) => {
                let message = format!("--{flag} is about a target; give its URL too");
                Err(clap::Error::raw(ErrorKind::MissingRequiredArgument, message))
            }
            None => Ok(Self(None)),
        }
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

pub(crate) async fn run(arguments: &Arguments, json: bool) -> Result<ExitCode> {
    let (machine, target) = (Machine::this(), arguments.target.0.as_ref());
    let goal = match target.map(|target| &target.remote) {
        Some(remote) => {
            // Flags that do not suit the URL are the user's mistake, and no finding.
            remote.connector()?;
            Some((remote.address, Destination::new(remote.address, &remote.options()?)))
        }
        None => None,
    };
    let mut facts = Facts::gather(&machine, goal);

    let (before, start) = (counters::read(&machine, &facts), Instant::now());
    if let Some(target) = target.filter(|_| facts.may_probe()) {
        facts.probe = Some(probe::run(target).await?);
    }
    if facts.is_worth_sampling() {
        tokio::time::sleep(arguments.sample.saturating_sub(start.elapsed())).await;
    }
    facts.finish(&machine, &before, start.elapsed());

    let diagnosis = Diagnosis::new(target.map(|target| target.remote.address), judge::all(&facts));
    output::print(&diagnosis, json)?;
    Ok(match diagnosis.verdict {
        Verdict::Healthy => ExitCode::SUCCESS,
        Verdict::Degraded => ExitCode::from(WARNINGS_ONLY),
        Verdict::Broken => ExitCode::FAILURE,
    })
}
