//! The disks that a change takes from hosts that are connected.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nvmeof_target::status::{Monitor, NamespaceStatus, Operation};

use crate::api::route::Mode;
use crate::api::{Change, Code, Refusal};
use crate::schema::{Namespace, Settings, Subsystem};
use crate::{Nqn, Nsid};

/// By subsystem and host, each id and whether the host has written there.
pub(super) struct Losses(BTreeMap<(Nqn, Nqn), BTreeMap<Nsid, bool>>);

impl Losses {
    pub(super) fn between(old: &Settings, new: &Settings, monitor: &Monitor) -> Self {
        let (old, new, mut losses) = (reachable(old), reachable(new), BTreeMap::new());
        if old.iter().all(|(nqn, it)| new.get(nqn) == Some(it)) {
            return Self(losses);
        }
        for status in monitor.snapshot().subsystems {
            let (before, after) = (old.get(&status.nqn).copied(), new.get(&status.nqn).copied());
            let hosts = status.controllers.iter().map(|it| &it.host).filter(|_| before != after);
            for host in BTreeSet::from_iter(hosts) {
                let lost = &seen(before, host) - &seen(after, host);
                let lost = status.namespaces.iter().filter(|it| lost.contains(&it.nsid));
                let lost: BTreeMap<_, _> =
                    lost.map(|it| (it.nsid, has_written(host, it))).collect();
                if !lost.is_empty() {
                    losses.insert((status.nqn.clone(), host.clone()), lost);
                }
            }
        }
        Self(losses)
    }

    /// Refuses to take a disk from a host that has written to it, unless `change` says that it is
    /// meant to.
    pub(super) fn check(&self, change: &Change) -> Result<(), Refusal> {
        let (subsystem, meant, code, advice) = match change {
            Change::RemoveNamespace { subsystem, nsid, force: false } => {
                (subsystem, Some(*nsid), Code::NeedsForce, "so it may have the disk mounted")
            }
            Change::SetNamespace { subsystem, nsid, patch }
                if patch.settings.contains_key("allow")
                    && !patch.settings.contains_key("hosts") =>
            {
                let advice = "and would no longer see it; name that host too, or hide the disk from \
                              it with --only (`hosts` in the API)";
                (subsystem, *nsid, Code::Conflict, advice)
            }
            _ => return Ok(()),
        };
        for ((_, host), lost) in self.0.iter().filter(|((nqn, _), _)| nqn == subsystem) {
            let mut written = lost.iter().filter(|(_, has_written)| **has_written).map(|it| it.0);
            if let Some(nsid) = written.find(|&&it| meant.is_none_or(|meant| meant == it)) {
                return Err(code.because(format!(
                    "{host} is connected and has written to namespace {nsid} of {subsystem}, {advice}"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn warnings(&self, mode: Mode) -> impl Iterator<Item = String> {
        self.0.iter().map(move |((subsystem, host), lost)| {
            let noun = if lost.len() == 1 { "namespace" } else { "namespaces" };
            let ids = Vec::from_iter(lost.keys().map(Nsid::to_string)).join(", ");
            let verb = mode.verb("lose", "has lost");
            format!("the connected host {host} {verb} {noun} {ids} of {subsystem}")
        })
    }
}

/// The subsystems that some port serves.
fn reachable(settings: &Settings) -> HashMap<&Nqn, &Subsystem> {
    let lists = settings.ports.iter().filter(|it| !it.retired).map(|it| settings.served_by(it));
    let lists: Option<Vec<_>> = lists.collect();
    let served: Option<BTreeSet<_>> = lists.map(|lists| lists.into_iter().flatten().collect());
    let all = settings.subsystems.iter().map(|it| (&it.nqn, it));
    all.filter(|(nqn, _)| served.as_ref().is_none_or(|it| it.contains(*nqn))).collect()
}

fn seen(subsystem: Option<&Subsystem>, host: &Nqn) -> BTreeSet<Nsid> {
    let subsystem = subsystem.filter(|it| it.allow_any_host || it.hosts.contains(host));
    let is_shown = |it: &Namespace| it.hosts.as_ref().is_none_or(|list| list.contains(host));
    let all = subsystem.into_iter().flat_map(Subsystem::numbered);
    all.filter(|(_, it)| is_shown(it)).map(|(nsid, _)| nsid).collect()
}

/// Reads prove nothing, since Linux looks for partitions on every disk that it is shown.
fn has_written(host: &Nqn, namespace: &NamespaceStatus) -> bool {
    // One that is not counted by name may be this one.
    let own = namespace.hosts.iter().filter(|it| it.host.as_ref().is_none_or(|it| it == host));
    own.flat_map(|it| {
        [Operation::Write, Operation::Other].map(|kind| it.activity.of(kind).commands)
    })
    .any(|commands| commands > 0)
}
