//! How discovery is doing, for `status`.

use std::fmt;
use std::net::IpAddr;

use nvmeof_cdc::{LinkState, Registrant, Role};
use serde::{Deserialize, Serialize};

use super::Running;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Status {
    nqn: Option<String>,
    /// The central controllers that this server registers with.
    register: Vec<Link>,
    pull: Vec<Link>,
    /// Who has registered here, if this is a central controller.
    registrations: Option<Vec<Registration>>,
}

#[derive(Serialize, Deserialize)]
struct Link {
    address: String,
    up: bool,
    state: String,
}

#[derive(Serialize, Deserialize)]
struct Registration {
    kind: String,
    name: String,
    address: Option<IpAddr>,
    label: String,
    authenticated: bool,
    connected: bool,
    entries: usize,
}

impl Status {
    pub(super) fn of(running: &Running) -> Self {
        let registrants = running.central.as_ref().map(|(central, _)| central.registrants());
        Self {
            nqn: running.nqn.as_ref().map(ToString::to_string),
            register: running
                .registrars
                .iter()
                .map(|(to, it)| link(&to.url, &it.state()))
                .collect(),
            pull: running.pullers.iter().map(|(to, it)| link(&to.url, &it.state())).collect(),
            registrations: registrants.map(|all| all.into_iter().map(registration).collect()),
        }
    }
}

fn link(address: &str, state: &LinkState) -> Link {
    let up = matches!(state, LinkState::Up(_));
    Link { address: address.to_owned(), up, state: state.to_string() }
}

fn registration(registrant: Registrant) -> Registration {
    let Registrant { role, name, address, label, authenticated, connected, entries, .. } =
        registrant;
    let kind = match role {
        Role::Host => "host",
        Role::Pulled => "pulled",
        _ => "target",
    };
    Registration { kind: kind.to_owned(), name, address, label, authenticated, connected, entries }
}

impl fmt::Display for Status {
    /// Hosts may be thousands, so they are only counted.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.registrations.is_some() { "central discovery" } else { "discovery" };
        writeln!(f, "{role} {}", self.nqn.as_deref().unwrap_or("is starting"))?;
        for (activity, links) in
            [("registering with", &self.register), ("pulling from", &self.pull)]
        {
            for Link { address, state, .. } in links {
                writeln!(f, "  {activity} {address}: {state}")?;
            }
        }
        let Some(registrations) = &self.registrations else { return Ok(()) };
        let (hosts, targets): (Vec<_>, Vec<_>) =
            registrations.iter().partition(|it| it.kind == "host");
        for it in targets.iter().filter(|it| it.kind == "target" || !it.connected) {
            write!(f, "  target {}", it.name)?;
            if let Some(address) = it.address {
                write!(f, " ({:?} at {address})", it.label)?;
            }
            let noun = if it.entries == 1 { "entry" } else { "entries" };
            let note = if it.connected { "" } else { ", gone and about to expire" };
            writeln!(f, ": {} {noun}{note}", it.entries)?;
        }
        writeln!(f, "  hosts that have registered: {}", hosts.len())
    }
}
