//! Browsing.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::{format, string::String, vec::Vec};
use core::future::poll_fn;
use core::net::{IpAddr, SocketAddr, SocketAddrV6};
use core::{pin::pin, task::Poll};

use mdns_sd::{Receiver, ResolvedService, ScopedIp, ServiceEvent, instance_name_unescaped};
use nvmeof_fabrics::Nqn;

use super::responder::Responder;
use super::{CENTRAL, Error};
use crate::{Protocol, TxtError, TxtRecord};

const MAX_SERVICES: usize = 1024;
const MAX_ADDRESSES: usize = 16;
/// One protocol of each service type.
const TYPES: [Protocol; 2] = [Protocol::Tcp, Protocol::Roce];

/// A discovery controller that has been announced.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Service {
    /// The instance's name. It is the announcer's choice, and may hold any character.
    pub name: String,
    /// How to reach it.
    pub protocol: Protocol,
    /// Its subsystem.
    pub nqn: Nqn,
    /// One to 16 addresses: IPv4 first, link-local IPv6 last.
    pub addresses: Vec<SocketAddr>,
    /// Whether it claims to be a central discovery controller.
    pub central: bool,
}

/// What a [`Browser`] reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A service has appeared or changed.
    Found(Service),
    /// A service has been withdrawn, or has expired.
    Gone(Service),
    /// An announcement was refused. What was known under its name stays.
    #[non_exhaustive]
    Refused {
        /// The instance's name.
        name: String,
        /// What is wrong with it.
        cause: Refusal,
    },
}

/// Why an announcement was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Its TXT record is not valid.
    #[error("{0}")]
    Txt(#[from] TxtError),
    /// Its port is zero.
    #[error("its port is 0")]
    NoPort,
    /// All its addresses are wildcard or group addresses, or loopback ones from another machine.
    #[error("it has no address that can be connected to")]
    NoAddress,
    /// The browser is full.
    #[error("{MAX_SERVICES} services are known already")]
    TooMany,
}

/// Looks for discovery controllers of every protocol, and keeps track of up to 1,024.
#[derive(derive_more::Debug)]
#[debug("Browser {{ services: {:?}, .. }}", known.0)]
pub struct Browser {
    responder: Responder,
    subscriptions: [Receiver<ServiceEvent>; 2],
    known: Known,
    /// Reported before anything new.
    pending: VecDeque<Event>,
}

impl Browser {
    /// Starts asking on the named interfaces.
    pub fn start(interfaces: &[String]) -> Result<Self, Error> {
        Self::on(Responder::start(Some(interfaces))?)
    }

    /// Starts asking on all interfaces.
    pub fn start_everywhere() -> Result<Self, Error> {
        Self::on(Responder::start(None)?)
    }

    /// The services that are there now, by name.
    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.known.0.values()
    }

    /// Waits for the next event, under any runtime. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.pending.pop_front() {
                return Ok(event);
            }
            match self.receive().await {
                (_, Some(ServiceEvent::ServiceResolved(resolved))) => {
                    let (name, service) = (&resolved.fullname, Service::of(&resolved));
                    self.pending.extend(self.known.update(name, service));
                }
                (_, Some(ServiceEvent::ServiceRemoved(_, name))) => {
                    self.pending.extend(self.known.0.remove(&name.to_lowercase()).map(Event::Gone));
                }
                (_, Some(_)) => {}
                // Events were missed, so what is still there has to be found again.
                (index, None) => {
                    let name = domain(TYPES[index]);
                    self.subscriptions[index] = self.responder.browse(&name)?;
                    let doubtful = self.known.0.extract_if(.., |key, _| key.ends_with(&name));
                    self.pending.extend(doubtful.map(|(_, service)| Event::Gone(service)));
                }
            }
        }
    }

    fn on(responder: Responder) -> Result<Self, Error> {
        let [first, second] = TYPES.map(|protocol| responder.browse(&domain(protocol)));
        let (known, pending) = Default::default();
        Ok(Self { subscriptions: [first?, second?], responder, known, pending })
    }

    /// An event of either subscription, or `None` if that one has ended.
    async fn receive(&self) -> (usize, Option<ServiceEvent>) {
        let [first, second] = &self.subscriptions;
        let mut waits = [pin!(first.recv_async()), pin!(second.recv_async())];
        poll_fn(|context| {
            for (index, wait) in waits.iter_mut().enumerate() {
                if let Poll::Ready(event) = wait.as_mut().poll(context) {
                    return Poll::Ready((index, event.ok()));
                }
            }
            Poll::Pending
        })
        .await
    }
}

fn domain(protocol: Protocol) -> String {
    format!("{}.local.", protocol.service_type())
}

/// Services by their full names, in lower case.
#[derive(Default)]
struct Known(BTreeMap<String, Service>);

impl Known {
    fn update(&mut self, full_name: &str, service: Result<Service, Refusal>) -> Option<Event> {
        let key = full_name.to_lowercase();
        let has_room = self.0.len() < MAX_SERVICES || self.0.contains_key(&key);
        match service.and_then(|it| if has_room { Ok(it) } else { Err(Refusal::TooMany) }) {
            Ok(service) => {
                let old = self.0.insert(key, service.clone());
                (old.as_ref() != Some(&service)).then_some(Event::Found(service))
            }
            Err(cause) => Some(Event::Refused { name: instance_name_unescaped(full_name), cause }),
        }
    }
}

impl Service {
    fn of(resolved: &ResolvedService) -> Result<Self, Refusal> {
        let pairs = resolved.txt_properties.iter();
        let pairs = pairs.map(|pair| (pair.key().as_bytes(), pair.val().unwrap_or_default()));
        let TxtRecord { protocol, nqn } = TxtRecord::from_pairs(pairs)?;
        if resolved.port == 0 {
            return Err(Refusal::NoPort);
        }
        let addresses = resolved.addresses.iter().filter_map(|ip| usable(ip, resolved.port));
        let mut addresses: Vec<_> = addresses.collect();
        addresses.sort_unstable();
        addresses.dedup();
        addresses.sort_by_key(|it| matches!(it, SocketAddr::V6(it) if it.scope_id() != 0));
        addresses.truncate(MAX_ADDRESSES);
        if addresses.is_empty() {
            return Err(Refusal::NoAddress);
        }
        let central = resolved.live_subtypes.iter().any(|subtype| subtype.starts_with(CENTRAL));
        let name = instance_name_unescaped(&resolved.fullname);
        Ok(Self { name, protocol, nqn, addresses, central })
    }
}

/// A peer must not steer the host to ports that only the host can reach, so a loopback address
/// counts only if it was heard on the loopback interface.
fn usable(scoped: &ScopedIp, port: u16) -> Option<SocketAddr> {
    let heard_on = match scoped {
        ScopedIp::V4(ip) => ip.interface_ids(),
        ScopedIp::V6(ip) => core::slice::from_ref(ip.scope_id()),
        _ => return None,
    };
    let is_local = || heard_on.iter().any(|it| it.get_addrs().iter().any(IpAddr::is_loopback));
    match scoped.to_ip_addr().to_canonical() {
        ip if ip.is_unspecified() || ip.is_multicast() || ip.is_loopback() && !is_local() => None,
        IpAddr::V4(ip) if ip.is_broadcast() => None,
        IpAddr::V6(ip) if ip.is_unicast_link_local() => {
            Some(SocketAddrV6::new(ip, port, 0, heard_on.first()?.index).into())
        }
        ip => Some(SocketAddr::new(ip, port)),
    }
}

#[cfg(test)]
mod tests {
    use mdns_sd::ServiceInfo;

    use super::*;

    fn heard(addresses: &str, port: u16, protocol: &str) -> Result<Service, Refusal> {
        let (domain, pairs) = (domain(Protocol::Tcp), &[("p", protocol)][..]);
        let info = ServiceInfo::new(&domain, "rack.7", "host.local.", addresses, port, pairs);
        Service::of(&info.unwrap().as_resolved_service())
    }

    #[test]
    fn only_addresses_that_lead_to_the_announcer_are_kept() {
        let service = heard("2001:db8::1,0.0.0.0,192.0.2.1,127.0.0.1", 8009, "tcp").unwrap();
        assert_eq!(service.name, "rack.7");
        assert_eq!(format!("{:?}", service.addresses), "[192.0.2.1:8009, [2001:db8::1]:8009]");
        for address in ["127.0.0.1", "::1", "::ffff:127.0.0.1", "224.0.0.1", "255.255.255.255"] {
            assert_eq!(heard(address, 8009, "tcp"), Err(Refusal::NoAddress), "{address}");
        }
        assert_eq!(heard("192.0.2.1", 0, "tcp"), Err(Refusal::NoPort));
    }

    #[test]
    fn a_refused_record_changes_nothing() {
        let (mut known, good) = (Known::default(), heard("192.0.2.1", 8009, "tcp"));
        assert_eq!(known.update("a", good.clone()), good.clone().ok().map(Event::Found));
        assert_eq!(known.update("A", good.clone()), None);
        let cause = Refusal::Txt(TxtError::UnknownProtocol);
        let refused = known.update("a", heard("192.0.2.9", 8009, "fc"));
        assert_eq!(refused, Some(Event::Refused { name: "a".into(), cause }));
        assert!(known.0.values().eq(&good));
    }

    #[test]
    fn the_number_of_services_is_bounded() {
        let (mut known, good) = (Known::default(), heard("192.0.2.1", 8009, "tcp"));
        (0..MAX_SERVICES).for_each(|index| _ = known.update(&format!("{index}"), good.clone()));
        let refused = Event::Refused { name: "more".into(), cause: Refusal::TooMany };
        assert_eq!(known.update("more", good), Some(refused));
        assert!(matches!(known.update("0", heard("192.0.2.2", 1, "tcp")), Some(Event::Found(_))));
    }
}
