//! All that is known at one moment.

use std::collections::HashMap;

use nvmeof_discovery::DiscoveryForm;
use nvmeof_host::ConnectOptions;
use nvmeof_host::discovery::{Findings, Visit};
use serde::Serialize;

use super::announced::Announced;
use super::records::{AnnouncementRecord, EntryRecord, HostRecord, Problem};
use crate::output::Report;
use crate::remote::explain;

#[derive(Serialize)]
pub(super) struct Discovery {
    host_nqn: String,
    /// That of the first controller.
    generation: Option<u64>,
    pub(super) entries: Vec<EntryRecord>,
    pub(super) hosts: Vec<HostRecord>,
    controllers: Vec<ControllerRecord>,
    /// Only with mDNS.
    pub(super) announcements: Option<Vec<AnnouncementRecord>>,
    pub(super) problems: Vec<Problem>,
}

#[derive(Serialize)]
struct ControllerRecord {
    url: String,
    nqn: String,
    referred_by: Option<String>,
    /// Only if its log was read.
    generation: Option<u64>,
    /// Those that an earlier controller lists too are counted.
    entry_count: Option<usize>,
    host_count: Option<usize>,
}

impl Discovery {
    pub(super) fn new(
        findings: &Findings,
        announced: Option<&Announced>,
        form: DiscoveryForm,
        options: &ConnectOptions,
    ) -> Self {
        let visits = &findings.visits;
        let hosts = visits.iter().flat_map(|visit| {
            let entries = visit.hosts.iter().flatten().flat_map(|log| &log.entries);
            entries.map(|entry| HostRecord::new(entry, visit.service.address))
        });
        let refused = announced.into_iter().flat_map(Announced::refused);
        let mut problems: Vec<_> = refused
            .map(|(name, cause)| Problem { subject: name.clone(), message: cause.to_string() })
            .chain(visits.iter().flat_map(|visit| problems(visit, form, options)))
            .collect();
        problems.extend(findings.cut_short.then(|| Problem {
            subject: "referrals".to_owned(),
            message: format!("only the first {} controllers were asked", visits.len()),
        }));
        let controllers: Vec<_> = visits.iter().map(ControllerRecord::new).collect();
        let entries = findings.entries();
        Self {
            host_nqn: options.host_nqn.to_string(),
            generation: controllers.first().and_then(|first| first.generation),
            entries: entries
                .map(|(by, entry)| EntryRecord::new(entry, by.service.address))
                .collect(),
            hosts: hosts.collect(),
            controllers,
            announcements: announced.map(|it| it.services().map(AnnouncementRecord::new).collect()),
            problems,
        }
    }
}

fn problems(visit: &Visit, form: DiscoveryForm, options: &ConnectOptions) -> Vec<Problem> {
    let mut messages = Vec::from_iter(visit.error.as_ref().map(|error| explain(error, options)));
    for (flag, name) in
        [(DiscoveryForm::PORT_LOCAL, "--port-local"), (DiscoveryForm::ALL_SUBSYSTEMS, "--all")]
    {
        if visit.log.is_some() && form.contains(flag) && !visit.form.contains(flag) {
            messages.push(format!("it does not offer {name}, so this is its usual log"));
        }
    }
    messages.extend(visit.log.iter().flat_map(|log| &log.odd).map(ToString::to_string));
    let odd_hosts = visit.hosts.iter().flatten().flat_map(|log| &log.odd);
    messages.extend(odd_hosts.map(|odd| format!("host {odd}")));
    if let Some(Err(status)) = visit.hosts {
        messages.push(format!("it does not list hosts: {status}"));
    }
    let subject = visit.service.address.to_string();
    messages.into_iter().map(|message| Problem { subject: subject.clone(), message }).collect()
}

impl ControllerRecord {
    fn new(visit: &Visit) -> Self {
        Self {
            url: visit.service.address.to_string(),
            nqn: visit.service.nqn.to_string(),
            referred_by: visit.referrer.map(|address| address.to_string()),
            generation: visit.log.as_ref().map(|log| log.generation),
            entry_count: visit.log.as_ref().map(|log| log.entries.len()),
            host_count: visit.hosts.iter().flatten().next().map(|log| log.entries.len()),
        }
    }
}

impl Report for Discovery {
    fn lines(&self) -> Vec<String> {
        let mut details: HashMap<&str, Vec<String>> = HashMap::new();
        for entry in &self.entries {
            let listed_by = entry.listed_by.as_deref().unwrap_or_default();
            details.entry(listed_by).or_default().extend(entry.lines());
        }
        for host in &self.hosts {
            details.entry(&host.listed_by).or_default().extend(host.lines());
        }

        let mut sections =
            Vec::from_iter(self.announcements.as_ref().map(|found| match &found[..] {
                [] => vec!["No discovery controller has announced itself.".to_owned()],
                found => found.iter().map(ToString::to_string).collect(),
            }));
        for controller @ ControllerRecord { url, generation, .. } in &self.controllers {
            let (host, Some(generation)) = (&self.host_nqn, generation) else { continue };
            let mut lines =
                vec![format!("Discovery log at {url} for {host}, generation {generation}")];
            match details.remove(url.as_str()) {
                Some(details) => lines.extend(details),
                None if controller.entry_count == Some(0) => {
                    lines.push("It has no entries.".into())
                }
                None => lines.push("Its entries are all listed above.".into()),
            }
            if controller.host_count == Some(0) {
                lines.extend([String::new(), "It lists no hosts.".to_owned()]);
            }
            sections.push(lines);
        }
        if !self.problems.is_empty() {
            sections.push(self.problems.iter().map(ToString::to_string).collect());
        }
        sections.join(&String::new())
    }
}
