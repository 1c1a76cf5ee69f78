//! Finding the errors in a configuration. It locks no disk and opens no port or state, so it is safe
//! beside a live server.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use nvmeof_target::{Config, Hosts, Nqn};

use crate::api::Listing;
use crate::compose::{self, Access};
use crate::file::{FileKind, Source};
use crate::schema::{BackendName, Fault, Place, Settings, hint, likely};
use crate::{Address, Error, discovery, keys};

/// What a valid file holds, and warnings about what is allowed but seldom meant. An error or a
/// warning starts with the file's name and the line. With `skip_disks`, its disks need not be here.
pub fn file(source: &Source, skip_disks: bool) -> Result<(Listing, Vec<String>), Error> {
    let access = if skip_disks { Access::Trust } else { Access::Look };
    let (settings, config) = judge(source, access).map_err(|error| source.locate(error))?;
    let doubts = [
        doubts(&config),
        slips(&settings),
        formats(&settings, |_| !skip_disks),
        risks(source, &settings, &config),
    ];
    let doubts = doubts.into_iter().flatten();
    Ok((Listing::of(&settings, &config), source.locate_all(doubts)))
}

/// Checks a configuration that is in no file yet, without looking for its disks.
pub(crate) fn text(text: &str) -> Result<(), Error> {
    let source = Source { path: "configuration".into(), text: text.to_owned() };
    judge(&source, Access::Trust).map(drop).map_err(|error| source.locate(error).into())
}

pub(crate) fn judge(source: &Source, access: Access) -> Result<(Settings, Config), Error> {
    let settings = source.parse()?;
    let config = compose::checked(&settings, access)?;
    Ok((settings, config))
}

/// What is allowed, and passes while commands set a subsystem up, but is seldom meant to stay.
fn doubts(config: &Config) -> Vec<Fault> {
    let mut doubts = Vec::new();
    for (index, subsystem) in config.subsystems.iter().enumerate() {
        let (place, nqn) = (Place::of("subsystem").item(index), &subsystem.nqn);
        let mut lists = config.ports.iter().map(|port| port.subsystems.as_ref());
        if !lists.any(|list| list.is_none_or(|list| list.contains(nqn))) {
            doubts.push(place.fault(format!("no port serves {nqn}")));
        }
        if matches!(&subsystem.hosts, Hosts::Only(admitted) if admitted.is_empty()) {
            doubts.push(place.fault(format!("{nqn} admits no host")));
        }
    }
    doubts
}

/// What is allowed, but more often a slip than meant. A running server warns once of each.
pub(crate) fn slips(settings: &Settings) -> Vec<Fault> {
    let (mut slips, mut serials, mut hosts) = (Vec::new(), HashMap::new(), Vec::new());
    for (index, port) in settings.ports.iter().enumerate() {
        let is_wildcard = port.listen.socket().ip().is_unspecified();
        let mut others = settings.ports.iter().take_while(|_| is_wildcard);
        if let Some(other) = others.find(|it| ports_collide(it.listen, port.listen)) {
            let cause = format!("{} cannot listen beside {}", port.listen, other.listen);
            slips.push(Place::of("port").item(index).key("listen").fault(cause));
        }
    }
    for (index, subsystem) in settings.subsystems.iter().enumerate() {
        let (place, nqn) = (Place::of("subsystem").item(index), &subsystem.nqn);
        if let Some(serial) = subsystem.serial.as_deref().map(str::trim)
            && let Some(other) = serials.insert(serial, nqn)
        {
            slips.push(place.key("serial").fault(format!(
                "{nqn} has the same serial number as {other}, so on a host that uses both, a name \
                 in /dev/disk/by-id can lead to a disk of either"
            )));
        }
        let items = |place: Place| (0..).map(move |item| place.key("hosts").item(item));
        hosts.extend(subsystem.hosts.iter().zip(items(place)));
        let admitted: HashSet<_> = subsystem.hosts.iter().collect();
        for (at, namespace) in subsystem.namespaces.iter().enumerate() {
            let named = namespace.hosts.iter().flatten().zip(items(Place::namespace(index, at)));
            for (host, place) in named {
                if subsystem.allow_any_host {
                    hosts.push((host, place));
                } else if !admitted.contains(host) {
                    let hint = hint(host.as_str(), subsystem.hosts.iter().map(Nqn::as_str));
                    slips.push(place.fault(format!("{nqn} does not admit {host}{hint}")));
                }
            }
        }
    }
    let with_tables = settings.hosts.iter().enumerate();
    hosts
        .extend(with_tables.map(|(index, it)| (&it.nqn, Place::of("host").item(index).key("nqn"))));
    let mut seen = HashSet::new();
    for (host, place) in hosts {
        if !host.as_str().starts_with("nqn.") && seen.insert(host) {
            slips.push(place.fault(format!(
                "{host} does not start with `nqn.`; a host is known by the NQN in its \
                 /etc/nvme/hostnqn, and not by its name or address"
            )));
        }
    }
    slips
}

/// Whether one is a wildcard that covers the other.
pub(crate) fn ports_collide(one: Address, other: Address) -> bool {
    let (this, that) = (one.socket(), other.socket());
    let kind = |it: Address| (it.transport(), it.socket().port(), it.socket().is_ipv4());
    kind(one) == kind(other)
        && this.port() != 0
        && this.ip().is_unspecified() != that.ip().is_unspecified()
}

/// The files that are served as raw disks and look like something else. This reads the start of
/// each that `is_meant`.
pub(crate) fn formats(settings: &Settings, is_meant: impl Fn(&Path) -> bool) -> Vec<Fault> {
    let mut slips = Vec::new();
    for (index, subsystem) in settings.subsystems.iter().enumerate() {
        for (at, namespace) in subsystem.namespaces.iter().enumerate() {
            let BackendName::Path(path) = &namespace.backend else { continue };
            let Some(kind) = is_meant(path).then(|| FileKind::at(path)).flatten() else { continue };
            let advice = match kind {
                FileKind::Image(_) => "; convert it first with `qemu-img convert -O raw`",
                _ => "",
            };
            slips.push(Place::namespace(index, at).key("backend").fault(format!(
                "{} looks like {kind}, but hosts get its bytes as a raw disk, and a write can ruin \
                 it{advice}",
                path.display()
            )));
        }
    }
    slips
}

/// What leaves keys or hosts less safe than they look. A running server warns of these too.
pub(crate) fn risks(source: &Source, settings: &Settings, config: &Config) -> Vec<Fault> {
    let mut risks = keys::doubts(&settings.hosts, &source.path, config);
    let ports = settings.ports.iter().enumerate();
    for (index, port) in ports.filter(|(_, port)| settings.narrowed(port).is_some()) {
        let cause = format!(
            "every local user can reach {}, so it leaves out the subsystems that another port \
             requires TLS for; set its `subsystems` to say what it serves",
            port.listen
        );
        risks.push(Place::of("port").item(index).fault(cause));
    }
    risks.extend(discovery::doubts(settings, config));
    // With a slip in either name, the host that was meant gets in without its key.
    let keyed: BTreeSet<_> = config.hosts.iter().map(|host| &host.nqn).collect();
    let listed = settings.subsystems.iter().flat_map(|it| &it.hosts);
    let keyless: BTreeSet<_> = listed.filter(|nqn| !keyed.contains(nqn)).collect();
    for (index, host) in settings.hosts.iter().map(|host| &host.nqn).enumerate() {
        if config.subsystems.iter().any(|subsystem| subsystem.hosts.admits(host)) {
            continue;
        }
        // The keys may be meant for discovery alone, or for access that is yet to be given.
        if let Some(meant) = likely(host.as_str(), keyless.iter().map(|nqn| nqn.as_str())) {
            let cause = format!("no subsystem admits {host}; did you mean `{meant}`?");
            risks.push(Place::of("host").item(index).key("nqn").fault(cause));
        }
    }
    risks
}
