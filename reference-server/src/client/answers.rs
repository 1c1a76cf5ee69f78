//! Asking the server that is meant, and printing its answer as text or as JSON.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use nvmeof_admin::api::{Change, Code, Outcome};
use nvmeof_admin::{Client, ClientError, Error, plain};
use serde::Serialize;

use super::arguments::Common;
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

    pub(super) async fn set(&self, change: Change) -> Result<(), Error> {
        self.act(async |it| it.change(&change).await, ["done", "already so"]).await
    }

    pub(super) async fn remove(&self, change: Change) -> Result<(), Error> {
        let words = ["removed", "not there, so nothing was removed"];
        self.act(async |it| it.change(&change).await, words).await
    }

    /// It prints the first words if something was changed, and the second if not.
    pub(super) async fn act(
        &self,
        ask: impl AsyncFnOnce(Client) -> Result<Outcome, ClientError>,
        [changed, unchanged]: [&str; 2],
    ) -> Result<(), Error> {
        let show = |outcome: Outcome| {
            output::warn(&outcome.warnings);
            let words = if outcome.changed { changed } else { unchanged };
            match (outcome.nsid, outcome.disconnected) {
                (Some(nsid), _) => format!("{words}: namespace {nsid}\n"),
                (_, Some(count @ 1..)) => {
                    format!("{words}: {}\n", output::count(count, "controller"))
                }
                _ => format!("{words}\n"),
            }
        };
        self.show(ask, show).await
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
