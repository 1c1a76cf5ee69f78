//! The registry by itself, and with real targets on the in-memory fabric.

#![allow(clippy::unwrap_used)]

mod cluster;
mod model;
mod registry;

use nvmeof_cdc::{Pattern, Permit, Policy, Zone};
use nvmeof_discovery::{
    AddressSubtype, DiscoveryTask, Entity, Entry, EntryFlags, Registered, Registration,
};
use nvmeof_fabrics::Nqn;

fn nqn(name: &str) -> Nqn {
    name.parse().unwrap()
}

fn patterns(list: &str) -> Vec<Pattern> {
    list.split_whitespace().map(|it| it.parse().unwrap()).collect()
}

/// Peers named `target-*` and zoned hosts may register from anywhere, and each zone is its hosts and its subsystems.
fn policy(zones: &[(&str, &str)]) -> Policy {
    let mut policy = Policy::default();
    policy.targets.push(Permit::new("target-*".parse().unwrap()));
    policy.hosts_from = vec!["0.0.0.0/0".parse().unwrap(), "::/0".parse().unwrap()];
    policy.targets[0].from = Some(policy.hosts_from.clone());
    policy.zones = zones.iter().map(|it| Zone::new(patterns(it.0), patterns(it.1))).collect();
    policy
}

/// From text like `disks@192.0.2.1:4420`.
fn entry(text: &str) -> Entry {
    let (name, address) = text.split_once('@').unwrap();
    Entry::ip(AddressSubtype::TCP, address.parse().unwrap(), nqn(name))
}

fn entries(list: &str) -> Vec<Entry> {
    list.split_whitespace().map(entry).collect()
}

/// Like [`entries`] backwards, with `!` after an entry whose target has gone.
fn describe<'a>(entries: impl Iterator<Item = &'a Entry>) -> String {
    let one = |entry: &Entry| {
        let mark = if entry.flags.contains(EntryFlags::NO_CDC_CONNECTIVITY) { "!" } else { "" };
        format!("{}@{}{mark}", entry.nqn, entry.socket_address().unwrap())
    };
    entries.map(one).collect::<Vec<_>>().join(" ")
}

fn command(task: DiscoveryTask, list: &str) -> Registration {
    Registration::new(task, Entity::new(nqn("sender")), Registered::direct(entries(list)))
}
