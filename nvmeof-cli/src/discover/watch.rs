//! `nvmeof discover --watch`: one line for each thing that comes or goes.

use std::collections::HashSet;
use std::future::pending;
use std::io::{self, Write};

use nvmeof_host::ConnectOptions;
use nvmeof_host::discovery::Survey;
use serde::Serialize;

use super::Arguments;
use super::announced::Announced;
use super::records::{AnnouncementRecord, EntryRecord, HostRecord, Problem};
use super::report::Discovery;
use crate::Result;
use crate::output::{ascii_json, escaped};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
enum Item {
    Announcement(AnnouncementRecord),
    #[display("{}", _0.summary())]
    Entry(EntryRecord),
    Host(HostRecord),
    Problem(Problem),
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event<'a> {
    Added(&'a Item),
    Removed(&'a Item),
}

/// Runs until it is killed, or nobody reads its output.
pub(super) async fn run(
    args: &Arguments,
    options: &ConnectOptions,
    mut announced: Option<Announced>,
    json: bool,
) -> Result<()> {
    let mut survey = Survey::new(args.connectors(), options, args.survey_options());
    survey.set_starts(args.starts(announced.as_ref()));
    let mut shown = Vec::new();
    loop {
        let findings = tokio::select! {
            findings = survey.next() => findings,
            heard = changed(&mut announced) => {
                heard?;
                survey.set_starts(args.starts(announced.as_ref()));
                continue;
            }
        };
        let current = items(Discovery::new(&findings, announced.as_ref(), args.form(), options));
        let events = lacking(&shown, &current).map(Event::Removed);
        let mut events = events.chain(lacking(&current, &shown).map(Event::Added));
        match events.try_for_each(|event| event.print(json)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            outcome => outcome.map_err(|error| format!("cannot write the result: {error}"))?,
        }
        drop(events);
        shown = current;
    }
}

async fn changed(announced: &mut Option<Announced>) -> Result<()> {
    match announced {
        Some(announced) => announced.changed().await,
        None => pending().await,
    }
}

fn items(discovery: Discovery) -> Vec<Item> {
    let Discovery { announcements, mut entries, hosts, problems, .. } = discovery;
    // An entry has not changed just because another controller is now the first to list it.
    entries.iter_mut().for_each(|entry| entry.listed_by = None);
    (announcements.into_iter().flatten().map(Item::Announcement))
        .chain(entries.into_iter().map(Item::Entry))
        .chain(hosts.into_iter().map(Item::Host))
        .chain(problems.into_iter().map(Item::Problem))
        .collect()
}

/// Each of `items` that `others` lacks, once.
fn lacking<'a>(items: &'a [Item], others: &'a [Item]) -> impl Iterator<Item = &'a Item> {
    let mut seen: HashSet<_> = others.iter().collect();
    items.iter().filter(move |&item| seen.insert(item))
}

impl Event<'_> {
    fn print(&self, json: bool) -> io::Result<()> {
        let line = match self {
            _ if json => ascii_json(&serde_json::to_string(self)?),
            Self::Added(item) => format!("+ {}", escaped(&item.to_string())),
            Self::Removed(item) => format!("- {}", escaped(&item.to_string())),
        };
        writeln!(io::stdout(), "{line}")
    }
}
