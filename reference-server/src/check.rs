//! The `check` command. It opens no disk, port or state, so it is safe beside a live server.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use nvmeof_target::{Config, Hosts, Nqn};

use crate::listing::Listing;
use crate::settings::{Fault, Place, Settings, Source, hint, likely};
use crate::storage::{Access, Storage};
use crate::{Error, compose, discovery, keys, plain};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The configuration file
    file: PathBuf,

    /// Do not look for the files and devices that it serves, which may be on another machine
    #[arg(long)]
    skip_disks: bool,

    /// Print its ports, subsystems and hosts as the admin API would list them
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    keys::forbid_core_dumps()?;
    let source = Source::read(&arguments.file)?;
    let access = if arguments.skip_disks { Access::Trust } else { Access::Look };
    let (settings, config) = judge(&source, access).map_err(|error| source.locate(error))?;
    for doubt in doubts(&settings, &config).into_iter().chain(risks(&source, &settings, &config)) {
        _ = writeln!(io::stderr(), "warning: {}", plain::text(&source.locate(doubt)));
    }
    if arguments.json {
        let listing = serde_json::to_value(Listing::of(&settings))?;
        return crate::print(&plain::json(&listing));
    }
    let namespaces = config.subsystems.iter().map(|it| it.namespaces.len()).sum();
    let counts = [(config.ports.len(), "port"), (config.subsystems.len(), "subsystem")];
    let counts = counts.into_iter().chain([(namespaces, "namespace")]);
    let counts: Vec<_> = counts.map(|(count, noun)| plain::count(count, noun)).collect();
    let name = plain::text(&source.path.to_string_lossy());
    crate::print(&format!("{name} is valid: {}\n", counts.join(", ")))
}

/// Checks a configuration that is in no file yet, without looking for its disks.
pub(crate) fn text(text: &str) -> Result<(), Error> {
    let source = Source { path: "configuration".into(), text: text.to_owned() };
    judge(&source, Access::Trust).map(drop).map_err(|error| source.locate(error).into())
}

pub(crate) fn judge(source: &Source, access: Access) -> Result<(Settings, Config), Error> {
    let settings = source.parse()?;
    let (config, _) = compose::config(&settings, &Storage::default(), access)?;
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
            for (item, host) in namespace.hosts.iter().flatten().map(|it| &it.0).enumerate() {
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
    let mut risks = keys::doubts(&settings.hosts, &settings.directory, &source.path, config);
    for (index, port) in settings.ports.iter().enumerate().filter(|(_, port)| port.is_narrowed) {
        let cause = format!(
            "every local user can reach {}, so it leaves out the subsystems that another port \
             requires TLS for; set its `subsystems` to say what it serves",
            port.listen.0
        );
        risks.push(Place::of("port").item(index).fault(cause));
    }
    risks.extend(discovery::doubts(settings, config));
    // With a slip in either name, the host that was meant gets in without its key.
    let keyed: BTreeSet<_> = config.hosts.iter().map(|host| &host.nqn).collect();
    let listed = settings.subsystems.iter().flat_map(|it| &it.hosts).map(|host| &host.0);
    let keyless: BTreeSet<_> = listed.filter(|nqn| !keyed.contains(nqn)).collect();
    for (index, host) in settings.hosts.iter().map(|host| &host.nqn.0).enumerate() {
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
