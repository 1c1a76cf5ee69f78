//! The commands that talk to a running server. Each is one request to its admin API.

mod arguments;
mod connection;
mod requests;
mod tables;

use std::io::{self, IsTerminal, Write};

use serde_json::Value;

pub(crate) use self::arguments::Command;
use self::arguments::Common;
use self::requests::{Answer, Request};
use crate::server::Outcome;
use crate::{Error, plain};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub(crate) fn run(command: &Command) -> Result<(), Error> {
    let (request, common) = match command {
        Command::Status { interval, watch: true, .. } if *interval < 0.1 => {
            return Err("--watch needs an interval of at least 0.1 seconds".into());
        }
        Command::Status { interval, common, .. } => {
            (Request::list(format!("status?interval={interval}"), tables::status), common)
        }
        Command::Reload(common) => {
            let answer = Answer::Words("applied", "applied; the file is as it was");
            (Request::post("reload", answer), common)
        }
        Command::Subsystem(noun) => (requests::subsystem(&noun.verb), &noun.common),
        Command::Namespace(noun) => (requests::namespace(&noun.verb)?, &noun.common),
        Command::Host(noun) => (requests::host(&noun.verb)?, &noun.common),
        Command::Port(noun) => (requests::port(&noun.verb), &noun.common),
    };
    let watch = matches!(command, Command::Status { watch: true, .. });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(ask(&request, common, watch))
}

async fn ask(request: &Request, common: &Common, watch: bool) -> Result<(), Error> {
    let client = common.which.find().await?;
    let clear = if watch && !common.json && io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    loop {
        let answer = client.send(request.method.clone(), &request.route, &request.body).await?;
        let text = if common.json { plain::json(&answer) } else { show(&request.answer, answer)? };
        if !watch {
            return crate::print(&text);
        }
        if writeln!(io::stdout(), "{clear}{text}").is_err() {
            return Ok(());
        }
    }
}

fn show(kind: &Answer, answer: Value) -> serde_json::Result<String> {
    let (changed, unchanged) = match kind {
        Answer::Table(show) => return show(answer),
        Answer::Words(changed, unchanged) => (changed, unchanged),
    };
    let outcome: Outcome = serde_json::from_value(answer)?;
    for warning in &outcome.warnings {
        _ = writeln!(io::stderr(), "warning: {}", plain::text(warning));
    }
    let words = if outcome.changed { changed } else { unchanged };
    Ok(match (outcome.nsid, outcome.disconnected) {
        (Some(nsid), _) => format!("{words}: namespace {nsid}\n"),
        (_, Some(count @ 1..)) => format!("{words}: {}\n", plain::count(count, "controller")),
        _ => format!("{words}\n"),
    })
}
