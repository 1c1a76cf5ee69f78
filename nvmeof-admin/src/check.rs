//! Finding the errors in a configuration. No disk, port or state is opened, so it is safe beside a
//! live server.

use std::collections::BTreeSet;

use nvmeof_target::{Config, Hosts, Nqn};

use crate::api::Listing;
use crate::compose::{self, Access};
use crate::file::Source;
use crate::schema::{Fault, Place, Settings, hint, likely};
use crate::{Error, discovery, keys};

/// What a valid file holds, and warnings about what is allowed but seldom meant. An error or a
/// warning starts with the file's name and the line. With `skip_disks`, its disks need not be here.
pub fn file(source: &Source, skip_disks: bool) -> Result<(Listing, Vec<String>), Error> {
    let access = if skip_disks { Access::Trust } else { Access::Look };
    let (settings, config) = judge(source, access).map_err(|error| source.locate(error))?;
    let doubts = doubts(&settings, &config).into_iter().chain(risks(source, &settings, &config));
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

/// What is allowed, but more often a slip than meant.
fn doubts(settings: &Settings, config: &Config) -> Vec<Fault> {
    let mut doubts = Vec::new();
    for (index, subsystem) in config.subsystems.iter().enumerate() {
        let (place, nqn) = (Place::of("subsystem").item(index), &subsystem.nqn);
        let mut lists = config.ports.iter().map(|port| port.subsystems.as_ref());
        if !lists.any(|list| list.is_none_or(|list| list.contains(nqn))) {
            doubts.push(place.fault(format!("no port serves {nqn}")));
        }
        let Hosts::Only(admitted) = &subsystem.hosts else { continue };
        if admitted.is_empty() {
            doubts.push(place.fault(format!("{nqn} admits no host")));
        }
        for (at, namespace) in settings.subsystems[index].namespaces.iter().enumerate() {
            for (item, host) in namespace.hosts.iter().flatten().enumerate() {
                if !admitted.contains(host) {
                    let hint = hint(host.as_str(), admitted.iter().map(Nqn::as_str));
                    let place = Place::namespace(index, at).key("hosts").item(item);
                    doubts.push(place.fault(format!("{nqn} does not admit {host}{hint}")));
                }
            }
        }
    }
    doubts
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
