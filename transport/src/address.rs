//! Where a port is, by its IP address or by its name.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use derive_more::Display;
use nvmeof_fabrics::TransportType;

use crate::interface::Interface;

const SCHEMES: [(&str, TransportType); 3] = [
    ("tcp", TransportType::TCP),
    ("rdma", TransportType::RDMA),
    ("loop", TransportType::INTRA_HOST),
];

/// A transport and an IP address and port on it, written like `tcp://192.0.2.1:4420`.
///
/// The schemes are `tcp`, `rdma` and, for fabrics inside one machine, `loop`. The port defaults to
/// 4420. A link-local address names its interface, as in `tcp://[fe80::1%eth0]:4420`. For a host
/// name, use a [`Url`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
#[display("{}://{}", self.scheme(), self.authority())]
pub struct Address {
    transport: TransportType,
    /// It has a scope only if no interface had that number.
    socket: SocketAddr,
    interface: Option<Interface>,
}

/// Why some text is not an [`Address`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// There is no `://`.
    #[error("{0:?} names no transport; write it like tcp://127.0.0.1:4420")]
    NoScheme(String),
    /// The scheme is not one that we know.
    #[error("unknown transport {0:?}; use tcp or rdma")]
    UnknownScheme(String),
    /// What follows the scheme is not an IP address and port.
    #[error("{0:?} is not an IP address and port, like 127.0.0.1:4420 or [::1]:4420")]
    BadSocket(String),
    /// A host name has no address.
    #[non_exhaustive]
    #[error("cannot look up {name:?}: {cause}")]
    Unresolved {
        /// The name and port.
        name: String,
        /// What the resolver said.
        cause: String,
    },
}

impl Address {
    /// The port that IANA assigns to NVMe over Fabrics.
    pub const DEFAULT_PORT: u16 = 4420;

    /// The address `socket` on `transport`.
    pub fn new(transport: TransportType, mut socket: SocketAddr) -> Self {
        let mut interface = None;
        if let SocketAddr::V6(socket) = &mut socket
            && socket.scope_id() != 0
            && let Some(found) = Interface::numbered(socket.scope_id())
        {
            socket.set_scope_id(0);
            interface = Some(found);
        }
        Self { transport, socket, interface }
    }

    /// Parses a URL that may have a host name in place of the IP address, and takes its first
    /// address. The look-up blocks, as that of [`Url::lookup`] does not.
    pub fn resolve(url: &str) -> Result<Self, AddressError> {
        Ok(url.parse::<Url>()?.resolve()?[0])
    }

    /// The transport.
    pub fn transport(&self) -> TransportType {
        self.transport
    }

    /// The transport's name, as in the URL and for `nvme connect -t`.
    pub fn scheme(&self) -> &'static str {
        let known = SCHEMES.iter().find(|(_, transport)| *transport == self.transport);
        known.map_or("unknown", |(name, _)| name)
    }

    /// The IP address and port, with the number that its interface has now.
    pub fn socket(&self) -> SocketAddr {
        let mut socket = self.socket;
        if let (SocketAddr::V6(socket), Some(interface)) = (&mut socket, self.interface) {
            socket.set_scope_id(interface.index());
        }
        socket
    }

    /// The interface of a link-local address: its name, or a number that none had.
    pub fn interface(&self) -> Option<String> {
        match (self.interface, self.socket) {
            (Some(interface), _) => Some(interface.name().to_owned()),
            (None, SocketAddr::V6(it)) if it.scope_id() != 0 => Some(it.scope_id().to_string()),
            _ => None,
        }
    }

    /// The IP address with its interface, like `fe80::1%eth0`, as for `nvme connect -a`.
    pub fn host(&self) -> String {
        let ip = self.socket.ip();
        self.interface().map_or(ip.to_string(), |interface| format!("{ip}%{interface}"))
    }

    /// What follows `://` in its URL.
    pub fn authority(&self) -> String {
        match self.socket {
            SocketAddr::V4(socket) => socket.to_string(),
            SocketAddr::V6(socket) => format!("[{}]:{}", self.host(), socket.port()),
        }
    }

    /// Its URL, in which an interface that was given by its number has that in place of its name.
    pub fn as_given(&self) -> String {
        match (self.socket, self.interface.and_then(|it| it.given_number)) {
            (SocketAddr::V6(mut socket), Some(number)) => {
                socket.set_scope_id(number);
                format!("{}://{socket}", self.scheme())
            }
            _ => self.to_string(),
        }
    }

    /// The same, as it is meant in what came from `peer`. A link-local address that names no
    /// interface is on the link that it came by.
    #[must_use]
    pub fn heard_from(mut self, peer: Self) -> Self {
        if self.interface().is_none()
            && let (SocketAddr::V6(own), SocketAddr::V6(theirs)) = (&mut self.socket, peer.socket)
            && own.ip().is_unicast_link_local()
        {
            own.set_scope_id(theirs.scope_id());
            self.interface = peer.interface;
        }
        self
    }

    /// Whether it is link-local and names no interface, so that no socket can use it as it is.
    pub fn lacks_interface(&self) -> bool {
        matches!(self.socket, SocketAddr::V6(it) if it.ip().is_unicast_link_local())
            && self.interface().is_none()
    }
}

/// An [`Address`] that may have a host name in place of its IP address, like `tcp://storage-1:4420`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Url {
    /// With a name, its IP address is unspecified.
    address: Address,
    name: Option<String>,
}

impl Url {
    /// Asks the system's resolver, on one of tokio's blocking threads. It gives at least one address,
    /// in the order to try them.
    pub async fn lookup(&self) -> Result<Vec<Address>, AddressError> {
        if self.name.is_none() {
            return self.resolve();
        }
        let url = self.clone();
        let found = tokio::task::spawn_blocking(move || url.resolve()).await;
        found.unwrap_or_else(|cause| Err(self.unresolved(cause)))
    }

    /// The address as it is written. With a host name, its IP address is 0.0.0.0.
    pub fn address(&self) -> Address {
        self.address
    }

    fn resolve(&self) -> Result<Vec<Address>, AddressError> {
        let Some(name) = &self.name else { return Ok(vec![self.address]) };
        let sockets = (name.as_str(), self.address.socket.port()).to_socket_addrs();
        let sockets = sockets.map_err(|cause| self.unresolved(cause))?;
        let found: Vec<_> = sockets.map(|it| Address::new(self.address.transport, it)).collect();
        if found.is_empty() { Err(self.unresolved("it has no address")) } else { Ok(found) }
    }

    fn unresolved(&self, cause: impl ToString) -> AddressError {
        let (name, port) = (self.name.as_deref().unwrap_or_default(), self.address.socket.port());
        AddressError::Unresolved { name: format!("{name}:{port}"), cause: cause.to_string() }
    }
}

impl From<Address> for Url {
    fn from(address: Address) -> Self {
        Self { address, name: None }
    }
}

impl FromStr for Url {
    type Err = AddressError;

    fn from_str(url: &str) -> Result<Self, AddressError> {
        let (transport, rest) = split_scheme(url)?;
        let error = match parse_authority(transport, rest) {
            Ok(address) => return Ok(address.into()),
            Err(error) => error,
        };
        let (name, port) = match rest.split_once(':') {
            None => (rest, Ok(Address::DEFAULT_PORT)),
            Some((name, port)) => (name, port.parse()),
        };
        let is_name = !name.is_empty()
            && name.parse::<IpAddr>().is_err()
            && name.chars().all(|it| it.is_alphanumeric() || "-._".contains(it));
        let (true, Ok(port)) = (is_name, port) else { return Err(error) };
        let address = Address::new(transport, (Ipv4Addr::UNSPECIFIED, port).into());
        Ok(Self { address, name: Some(name.to_owned()) })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(name) = &self.name else { return self.address.fmt(f) };
        write!(f, "{}://{name}:{}", self.address.scheme(), self.address.socket.port())
    }
}

#[cfg(feature = "serde")]
macro_rules! serde_as_text {
    ($($type:ty),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

#[cfg(feature = "serde")]
serde_as_text!(Address, Url);

fn split_scheme(url: &str) -> Result<(TransportType, &str), AddressError> {
    let (scheme, rest) =
        url.trim().split_once("://").ok_or_else(|| AddressError::NoScheme(url.to_owned()))?;
    let known = SCHEMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme));
    let (_, transport) = known.ok_or_else(|| AddressError::UnknownScheme(scheme.to_owned()))?;
    Ok((*transport, rest.strip_suffix('/').unwrap_or(rest)))
}

fn parse_authority(transport: TransportType, text: &str) -> Result<Address, AddressError> {
    let named = text.split_once('%').and_then(|(ip, rest)| {
        let (name, port) = rest.split_once(']')?;
        let socket = parse_socket(&format!("{ip}]{port}")).ok().filter(SocketAddr::is_ipv6)?;
        Some(Address { transport, socket, interface: Some(Interface::named(name)?) })
    });
    named.map_or_else(|| parse_socket(text).map(|socket| Address::new(transport, socket)), Ok)
}

fn parse_socket(text: &str) -> Result<SocketAddr, AddressError> {
    // A bare IPv6 address is refused: `::1:4420` could be read in two ways.
    let without_port = || format!("{text}:{}", Address::DEFAULT_PORT).parse();
    let socket: SocketAddr = text
        .parse()
        .or_else(|_| without_port())
        .map_err(|_| AddressError::BadSocket(text.to_owned()))?;
    Ok(match socket.ip().to_canonical() {
        ip @ IpAddr::V4(_) => SocketAddr::new(ip, socket.port()),
        IpAddr::V6(_) => socket,
    })
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(url: &str) -> Result<Self, AddressError> {
        let (transport, rest) = split_scheme(url)?;
        parse_authority(transport, rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_parse_as_people_write_them() {
        for (written, meant) in [
            ("tcp://127.0.0.1:4420", "tcp://127.0.0.1:4420"),
            ("TCP://127.0.0.1", "tcp://127.0.0.1:4420"),
            (" rdma://192.0.2.1:8009/ ", "rdma://192.0.2.1:8009"),
            ("tcp://[::1]", "tcp://[::1]:4420"),
            ("tcp://[fe80::1%99999]:1", "tcp://[fe80::1%99999]:1"),
            ("rdma://[FE80::1%enp1s0f0.100]", "rdma://[fe80::1%enp1s0f0.100]:4420"),
            ("tcp://[::ffff:127.0.0.1]:1", "tcp://127.0.0.1:1"),
        ] {
            assert_eq!(written.parse::<Address>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn errors_name_the_bad_part() {
        use AddressError::*;
        let error = |url: &str| url.parse::<Address>().unwrap_err();
        assert_eq!(error("127.0.0.1:4420"), NoScheme("127.0.0.1:4420".into()));
        assert_eq!(error("fc://x"), UnknownScheme("fc".into()));
        assert_eq!(error("tcp://::1:4420"), BadSocket("::1:4420".into()));
        assert_eq!(error("tcp://127.0.0.1:70000"), BadSocket("127.0.0.1:70000".into()));
        assert_eq!(error("tcp://localhost"), BadSocket("localhost".into()));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn an_interface_is_kept_by_its_name() {
        let parse = |url: &str| url.parse::<Address>();
        let named = parse("tcp://[fe80::1%lo]:1").unwrap();
        assert_eq!(named.socket(), "[fe80::1%1]:1".parse().unwrap());
        assert_eq!(parse("tcp://[fe80::1%1]:1"), Ok(named));
        assert_eq!(Address::new(TransportType::TCP, named.socket()).host(), "fe80::1%lo");
        assert_eq!("tcp://[fe80::1%lo]:1".parse(), Ok(Url::from(named)));
        let heard = |url| parse(url).unwrap().heard_from(named).to_string();
        assert_eq!(heard("tcp://[fe80::2]:2"), "tcp://[fe80::2%lo]:2");
        assert_eq!(heard("tcp://[2001:db8::2]:2"), "tcp://[2001:db8::2]:2");
        for bad in ["[fe80::1%]", "[fe80::1%a b]", "[fe80::1%sixteen-letters0]", "[192.0.2.1%lo]"] {
            assert_eq!(parse(&format!("tcp://{bad}")), Err(AddressError::BadSocket(bad.into())));
        }
    }

    #[test]
    fn resolve_takes_host_names() {
        let socket = Address::resolve("tcp://localhost").unwrap().socket();
        assert_eq!((socket.ip().is_loopback(), socket.port()), (true, 4420));
    }

    #[tokio::test]
    async fn a_url_keeps_its_name_until_it_is_looked_up() {
        let url: Url = "rdma://localhost:9".parse().unwrap();
        assert_eq!(url.to_string(), "rdma://localhost:9");
        let first = url.lookup().await.unwrap()[0];
        assert!(first.socket().ip().is_loopback());
        assert_eq!((first.scheme(), first.socket().port()), ("rdma", 9));
        for bad in ["tcp://", "tcp://a b", "tcp://a:70000", "tcp://::1:4420", "tcp://127.0.0.1:+1"]
        {
            assert!(matches!(bad.parse::<Url>(), Err(AddressError::BadSocket(_))), "{bad}");
        }
    }

    #[cfg(feature = "serde")]
    #[test]
    fn serde_uses_the_text() {
        let (address, url): (Address, Url) =
            serde_json::from_str(r#"["tcp://[::1]", "tcp://storage-1"]"#).unwrap();
        let text = serde_json::to_string(&(address, url)).unwrap();
        assert_eq!(text, r#"["tcp://[::1]:4420","tcp://storage-1:4420"]"#);
        assert!(serde_json::from_str::<Address>(r#""tcp://storage-1""#).is_err());
    }
}
