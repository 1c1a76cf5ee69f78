//! How discovery is doing, for `status`.

use nvmeof_cdc::{LinkState, Registrant, Role};

use super::Running;
use crate::api::status::{Discovery, Link, Registration};

pub(super) fn of(running: &Running) -> Discovery {
    let registrants = running.central.as_ref().map(|(central, _)| central.registrants());
    Discovery {
        nqn: running.nqn.clone(),
        register: running.registrars.iter().map(|(to, it)| link(&to.url, &it.state())).collect(),
        pull: running.pullers.iter().map(|(to, it)| link(&to.url, &it.state())).collect(),
        registrations: registrants.map(|all| all.into_iter().map(registration).collect()),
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
