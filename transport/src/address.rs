//! Where a port is, and its URL form.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use derive_more::Display;
use nvmeof_fabrics::TransportType;

const SCHEMES: [(&str, TransportType); 3] = [
    ("tcp", TransportType::TCP),
    ("rdma", TransportType::RDMA),
    ("loop", TransportType::INTRA_HOST),
];

/// A transport and an IP address and port on it, written like `tcp://192.0.2.1:4420`.
///
/// The schemes are `tcp`, `rdma` and, for fabrics inside one machine, `loop`. The port defaults to
/// 4420.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
#[display("{}://{socket}", self.scheme())]
pub struct Address {
    transport: TransportType,
    socket: SocketAddr,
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
    pub fn new(transport: TransportType, socket: SocketAddr) -> Self {
        Self { transport, socket }
    }

    /// Parses a URL that may have a host name in place of the IP address. The look-up blocks.
    pub fn resolve(url: &str) -> Result<Self, AddressError> {
        let (transport, rest) = split_scheme(url)?;
        let socket = parse_socket(rest).or_else(|error| {
            let name = match rest.split_once(':') {
                None => format!("{rest}:{}", Self::DEFAULT_PORT),
                Some((_, port)) if port.parse::<u16>().is_ok() => rest.to_owned(),
                Some(_) => return Err(error),
            };
            let cause = match name.to_socket_addrs().map(|mut found| found.next()) {
                Ok(Some(socket)) => return Ok(socket),
                Ok(None) => "it has no address".to_owned(),
                Err(error) => error.to_string(),
            };
            Err(AddressError::Unresolved { name, cause })
        })?;
        Ok(Self { transport, socket })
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

    /// The IP address and port.
    pub fn socket(&self) -> SocketAddr {
        self.socket
    }
}

fn split_scheme(url: &str) -> Result<(TransportType, &str), AddressError> {
    let (scheme, rest) =
        url.trim().split_once("://").ok_or_else(|| AddressError::NoScheme(url.to_owned()))?;
    let known = SCHEMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme));
    let (_, transport) = known.ok_or_else(|| AddressError::UnknownScheme(scheme.to_owned()))?;
    Ok((*transport, rest.strip_suffix('/').unwrap_or(rest)))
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
        Ok(Self { transport, socket: parse_socket(rest)? })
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
            ("tcp://[fe80::1%2]:1", "tcp://[fe80::1%2]:1"),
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

    #[test]
    fn resolve_takes_host_names() {
        let socket = Address::resolve("tcp://localhost").unwrap().socket();
        assert_eq!((socket.ip().is_loopback(), socket.port()), (true, 4420));
    }
}
