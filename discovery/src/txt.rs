//! The TXT record of an `_nvme-disc` service.

use alloc::{format, vec::Vec};

use derive_more::Display;
use nom::combinator::iterator;
use nom::multi::length_data;
use nom::number::complete::le_u8;
use nvmeof_fabrics::{Nqn, NqnError, TransportType};

/// How an announced discovery controller is reached: the value of the key `p`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", self.as_str())]
#[non_exhaustive]
pub enum Protocol {
    /// NVMe/TCP.
    Tcp,
    /// NVMe/RDMA over RoCE.
    Roce,
    /// NVMe/RDMA over iWARP.
    Iwarp,
    /// NVMe/RDMA over either. The specification does not have it, but nvme-stas takes it.
    Rdma,
}

impl Protocol {
    const ALL: [Self; 4] = [Self::Tcp, Self::Roce, Self::Iwarp, Self::Rdma];

    /// The value in the record.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Roce => "roce",
            Self::Iwarp => "iwarp",
            Self::Rdma => "rdma",
        }
    }

    /// The transport to connect with.
    pub const fn transport_type(self) -> TransportType {
        match self {
            Self::Tcp => TransportType::TCP,
            Self::Roce | Self::Iwarp | Self::Rdma => TransportType::RDMA,
        }
    }

    /// The DNS-SD service type that it is announced under.
    pub const fn service_type(self) -> &'static str {
        match self {
            Self::Tcp | Self::Iwarp => "_nvme-disc._tcp",
            Self::Roce | Self::Rdma => "_nvme-disc._udp",
        }
    }
}

/// What the TXT record of a discovery controller says.
///
/// ```
/// use nvmeof_discovery::{Protocol, TxtRecord};
///
/// let record = TxtRecord::parse(b"\x05p=tcp")?;
/// assert_eq!(record.protocol, Protocol::Tcp);
/// assert!(record.nqn.is_discovery());
/// # Ok::<(), nvmeof_discovery::TxtError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TxtRecord {
    /// How to reach it.
    pub protocol: Protocol,
    /// Its subsystem. A record without the key `nqn` means the well-known name.
    pub nqn: Nqn,
}

impl TxtRecord {
    /// A record with both keys.
    pub const fn new(protocol: Protocol, nqn: Nqn) -> Self {
        Self { protocol, nqn }
    }

    /// Reads a record's data: strings of the form `key=value`, each after a byte with its length.
    pub fn parse(data: &[u8]) -> Result<Self, TxtError> {
        let mut strings = iterator::<_, (), _>(data, length_data(le_u8));
        let record = Self::from_pairs(strings.by_ref().map(|string| {
            let mut parts = string.splitn(2, |&byte| byte == b'=');
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
        }));
        if matches!(strings.finish(), Ok(([], ()))) { record } else { Err(TxtError::Truncated) }
    }

    /// Reads keys and values that a DNS library has taken apart. Case does not matter in a key or
    /// in the protocol, the first use of a key counts, and unknown keys are ignored.
    pub fn from_pairs<'a>(
        pairs: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Result<Self, TxtError> {
        let (mut protocol, mut nqn) = (None, None);
        for (key, value) in pairs {
            if key.eq_ignore_ascii_case(b"p") {
                protocol.get_or_insert(value);
            } else if key.eq_ignore_ascii_case(b"nqn") {
                nqn.get_or_insert(value);
            }
        }
        let protocol = protocol.ok_or(TxtError::NoProtocol)?;
        let is_named = |it: &Protocol| protocol.eq_ignore_ascii_case(it.as_str().as_bytes());
        let protocol = Protocol::ALL.into_iter().find(is_named).ok_or(TxtError::UnknownProtocol)?;
        let nqn = match nqn {
            None | Some([]) => Ok(Nqn::discovery()),
            Some(name) => str::from_utf8(name).map_or(Err(NqnError::NotUtf8), str::parse),
        };
        Ok(Self { protocol, nqn: nqn.map_err(TxtError::Nqn)? })
    }

    /// The keys and values to announce. SPDK needs both, even for the well-known name.
    pub fn pairs(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [("p", self.protocol.as_str()), ("nqn", self.nqn.as_str())].into_iter()
    }

    /// The record's data.
    pub fn emit(&self) -> Vec<u8> {
        let mut data = Vec::new();
        for (key, value) in self.pairs() {
            let string = format!("{key}={value}");
            // The longest NQN leaves room for its key.
            data.push(string.len() as u8);
            data.extend(string.bytes());
        }
        data
    }
}

/// Why a TXT record does not describe a discovery controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TxtError {
    /// The data ends within a string.
    #[error("its TXT record ends within a string")]
    Truncated,
    /// The key `p` is missing.
    #[error("its TXT record names no protocol (p=)")]
    NoProtocol,
    /// The key `p` has an unknown value.
    #[error("the protocol in its TXT record is not tcp, roce, iwarp or rdma")]
    UnknownProtocol,
    /// The key `nqn` has a value that is not valid.
    #[error("the name in its TXT record is not valid: {0}")]
    Nqn(NqnError),
}
