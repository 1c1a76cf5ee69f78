//! Where a discovery controller is, and which referrals are safe to follow.

use std::net::{IpAddr, SocketAddr};

use nvmeof_discovery::Entry;
use nvmeof_fabrics::Nqn;
use nvmeof_transport::Address;

/// A discovery subsystem at an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Service {
    /// Where it is.
    pub address: Address,
    /// The name to ask for.
    pub nqn: Nqn,
}

impl Service {
    /// The subsystem `nqn` at `address`.
    pub fn new(address: Address, nqn: Nqn) -> Self {
        Self { address, nqn }
    }

    /// Where `entry`, from the log of the controller at `from`, leads.
    ///
    /// A peer must not steer the host to ports that only the host can reach, so loopback addresses
    /// count only if they come from one.
    pub(super) fn referred_to(entry: &Entry, from: Address) -> Option<Self> {
        let address = address_of(entry).filter(|_| entry.is_worth_following())?;
        let ip = address.socket().ip();
        let is_group = ip.is_multicast() || matches!(ip, IpAddr::V4(ip) if ip.is_broadcast());
        if ip.is_unspecified() || is_group || ip.is_loopback() && !from.socket().ip().is_loopback()
        {
            return None;
        }
        Some(Self::new(address.heard_from(from), entry.nqn.clone()))
    }
}

/// The well-known discovery subsystem at an address.
impl From<Address> for Service {
    fn from(address: Address) -> Self {
        Self::new(address, Nqn::discovery())
    }
}

/// Where to connect for `entry`, if it has an IP address and a port. A link-local one gets its
/// interface from [`Address::heard_from`].
pub fn address_of(entry: &Entry) -> Option<Address> {
    let socket = entry.socket_address()?;
    let socket = SocketAddr::new(socket.ip().to_canonical(), socket.port());
    Some(Address::new(entry.transport_type(), socket))
}

#[cfg(test)]
mod tests {
    use nvmeof_discovery::{AddressSubtype, SubsystemType};
    use nvmeof_fabrics::AddressFamily;

    use super::*;

    #[test]
    fn referrals_lead_only_where_the_referrer_could_mean() {
        for (to, from, expected) in [
            ("192.0.2.2", "192.0.2.1", Some("tcp://192.0.2.2:8009")),
            ("127.0.0.2", "127.0.0.1", Some("tcp://127.0.0.2:8009")),
            ("fe80::2", "[fe80::1%ens3]", Some("tcp://[fe80::2%ens3]:8009")),
            ("fe80::2%theirs", "[fe80::1%ens3]", Some("tcp://[fe80::2%ens3]:8009")),
            ("127.0.0.1", "192.0.2.1", None),
            ("::1", "192.0.2.1", None),
            ("::ffff:127.0.0.1", "192.0.2.1", None),
            ("0.0.0.0", "192.0.2.1", None),
            ("224.0.0.251", "192.0.2.1", None),
            ("255.255.255.255", "192.0.2.1", None),
        ] {
            let family = if to.contains(':') { AddressFamily::IPV6 } else { AddressFamily::IPV4 };
            let (address, port) = (to.parse().unwrap(), 8009.into());
            let mut entry =
                Entry::new(AddressSubtype::TCP, family, address, port, Nqn::discovery());
            entry.subsystem_type = SubsystemType::REFERRAL;
            let found = Service::referred_to(&entry, format!("tcp://{from}").parse().unwrap());
            assert_eq!(found.map(|it| it.address.to_string()).as_deref(), expected, "{to}");
        }
    }
}
