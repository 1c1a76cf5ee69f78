//! Keeping a plain loopback port, which every local user can reach, from being a way around TLS.

use nvmeof_target::{Nqn, TlsPolicy};

use super::{Parsed, Settings};

impl Settings {
    /// Gives each such port that has no list one without the subsystems that require TLS elsewhere.
    pub(super) fn narrow_loopback_ports(&mut self) {
        let needs_tls = |nqn: &Nqn| {
            let mut strict = self.ports.iter().filter(|port| port.tls.0.0 == TlsPolicy::Required);
            strict.any(|port| {
                port.subsystems.as_ref().is_none_or(|list| list.iter().any(|it| it.0 == *nqn))
            })
        };
        let names = self.subsystems.iter().map(|subsystem| &subsystem.nqn.0);
        let rest: Vec<_> = names.filter(|nqn| !needs_tls(nqn)).cloned().collect();
        if rest.len() == self.subsystems.len() {
            return;
        }
        for port in &mut self.ports {
            let is_loopback = port.listen.0.socket().ip().to_canonical().is_loopback();
            if is_loopback && port.tls.0.0 == TlsPolicy::Off && port.subsystems.is_none() {
                port.subsystems = Some(rest.iter().cloned().map(Parsed).collect());
                port.is_narrowed = true;
            }
        }
    }
}
