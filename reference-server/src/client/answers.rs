//! Asking the server that is meant, and printing its answer as text or as JSON.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use nvmeof_admin::api::{Change, Code, Outcome};
use nvmeof_admin::{Client, ClientError, Error, plain};
use serde::Serialize;

use super::arguments::{Changing, Common};
use super::tables;
use crate::output;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

impl Common {
    pub(super) async fn status(&self, interval: f64, watch: bool) -> Result<(), Error> {
        if watch && interval < 0.1 {
            return Err("--watch needs an interval of at least 0.1 seconds".into());
        }
        let interval = Duration::try_from_secs_f64(interval)
            .or(Err("the interval is from 0 to 60 seconds"))?;
        if !watch {
            return self.show(async |it| it.status(interval).await, tables::status).await;
        }
        let client = self.which.find().await?;
        let clear = if !self.json && io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        loop {
            let text = self.text(client.status(interval).await, tables::status)?;
            if writeln!(io::stdout(), "{clear}{text}").is_err() {
                return Ok(());
            }
        }
    }

    pub(super) async fn show<T: Serialize>(
        &self,
        ask: impl AsyncFnOnce(Client) -> Result<T, ClientError>,
        show: impl Fn(T) -> String,
    ) -> Result<(), Error> {
        output::print(&self.text(ask(self.which.find().await?).await, show)?)
    }

    fn text<T: Serialize>(
        &self,
        answer: Result<T, ClientError>,
        show: impl Fn(T) -> String,
    ) -> Result<String, Error> {
        match answer {
            Ok(answer) if self.json => Ok(plain::json(&serde_json::to_value(answer)?)),
            Ok(answer) => Ok(show(answer)),
            Err(ClientError::Refused(refusal)) if refusal.code == Code::NeedsForce => {
                Err(format!("{refusal}; use --force to go ahead").into())
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Changing {
    pub(super) async fn set(&self, change: Change) -> Result<(), Error> {
        self.act(async |it| it.change(&change).await, "already so").await
    }

    pub(super) async fn remove(&self, change: Change, if_exists: bool) -> Result<(), Error> {
        let idle = "not there, so nothing was removed";
        self.act_on_name(async |it| it.change(&change).await, idle, if_exists).await
    }

    /// It prints what was done, or the words `idle` if there was nothing to do.
    pub(super) async fn act(
        &self,
        ask: impl AsyncFnOnce(Client) -> Result<Outcome, ClientError>,
        idle: &str,
    ) -> Result<(), Error> {
        self.act_on_name(ask, idle, true).await
    }

    /// The same, but a name that the server does not know is an error, unless `if_exists`.
    pub(super) async fn act_on_name(
        &self,
        ask: impl AsyncFnOnce(Client) -> Result<Outcome, ClientError>,
        idle: &str,
        if_exists: bool,
    ) -> Result<(), Error> {
        let client = self.common.which.find().await?;
        let answer = ask(if self.dry_run { client.dry_run() } else { client }).await;
        if let Ok(Outcome { unknown: Some(cause), .. }) = &answer
            && !if_exists
        {
            return Err(format!("nothing was changed: {cause}").into());
        }
        output::print(&self.common.text(answer, |outcome| report(&outcome, idle))?)
    }
}

fn report(outcome: &Outcome, idle: &str) -> String {
    let lines: String = outcome.changes.iter().map(|line| plain::text(line) + "\n").collect();
    let words = match (outcome.changed, outcome.dry_run) {
        (false, _) => idle,
        (true, false) => "done",
        (true, true) => "would change no setting",
    };
    let text = match outcome.nsid {
        // Scripts take the id from here, so it stays the only line.
        Some(nsid) if !outcome.dry_run => {
            _ = write!(io::stderr(), "{lines}");
            format!("{words}: namespace {nsid}\n")
        }
        _ if lines.is_empty() => format!("{words}\n"),
        _ => lines,
    };
    output::warn(&outcome.warnings);
    text
}
