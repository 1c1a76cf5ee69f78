//! Padded ASCII fields.

use alloc::string::{String, ToString};
use core::{net::IpAddr, str::FromStr};

use derive_more::{AsRef, Display};
use nvme_proto::AsciiError;
use nvmeof_fabrics::AddressFamily;
use nvmeof_fabrics::fc::FcAddress;

/// A transport address (TRADDR), such as `192.0.2.1`.
pub type TransportAddress = Text<256>;

/// A transport service id (TRSVCID), such as `4420`.
pub type ServiceId = Text<32>;

/// Printable ASCII that fits a field of `N` bytes. Trailing spaces are padding, and are dropped.
#[derive(
    Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display, derive_more::Debug, AsRef,
)]
#[as_ref(str)]
#[debug("{_0:?}")]
pub struct Text<const N: usize>(String);

impl<const N: usize> Text<N> {
    /// The text, without padding.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// As much of `text` as fits, with `?` for each byte that is not printable ASCII. A NUL ends it.
    pub fn lossy(text: impl AsRef<[u8]>) -> Self {
        let bytes = text.as_ref().iter().take(N).take_while(|&&byte| byte != 0);
        let printable = |&byte| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '?' };
        Self(bytes.map(printable).collect::<String>().trim_end_matches(' ').into())
    }

    /// Whether there is no text.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Targets pad with spaces, NULs or both.
    pub(crate) fn from_field(field: &[u8; N]) -> Result<Self, AsciiError> {
        let len = field.iter().position(|&byte| byte == 0).unwrap_or(N);
        str::from_utf8(&field[..len]).map_err(|_| AsciiError::NotPrintable)?.parse()
    }

    /// Pads with NULs, as the Linux target does, so that a host that reads a C string is right too.
    pub(crate) fn to_field(&self) -> [u8; N] {
        let mut field = [0; N];
        field[..self.0.len()].copy_from_slice(self.0.as_bytes());
        field
    }
}

impl TransportAddress {
    pub(crate) fn of_ip(ip: IpAddr) -> (AddressFamily, Self) {
        let ip = ip.to_canonical();
        (if ip.is_ipv4() { AddressFamily::IPV4 } else { AddressFamily::IPV6 }, ip.into())
    }

    pub(crate) fn ip(&self, family: AddressFamily) -> Option<IpAddr> {
        match family {
            AddressFamily::IPV4 => self.0.parse().ok().map(IpAddr::V4),
            // Linux's target adds the name of its own interface, which means nothing to a peer.
            AddressFamily::IPV6 => self.0.split('%').next()?.parse().ok().map(IpAddr::V6),
            _ => None,
        }
    }

    pub(crate) fn fc(&self, family: AddressFamily) -> Option<FcAddress> {
        self.0.parse().ok().filter(|_| family == AddressFamily::FIBRE_CHANNEL)
    }

    /// One spelling for each address, or `None` if this is no address of that family. Text of a
    /// family that this crate does not know stays as it is.
    pub(crate) fn canonical(&self, family: AddressFamily) -> Option<Self> {
        match family {
            AddressFamily::IPV4 | AddressFamily::IPV6 => self.ip(family).map(Self::from),
            AddressFamily::FIBRE_CHANNEL => self.fc(family).map(Self::from),
            _ => Some(self.clone()),
        }
    }
}

impl ServiceId {
    /// What a transport without service ids reports.
    pub(crate) fn none() -> Self {
        Self("none".into())
    }
}

impl<const N: usize> FromStr for Text<N> {
    type Err = AsciiError;

    fn from_str(text: &str) -> Result<Self, AsciiError> {
        let text = text.trim_end_matches(' ');
        if text.len() > N {
            Err(AsciiError::TooLong { limit: N })
        } else if !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            Err(AsciiError::NotPrintable)
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl From<IpAddr> for TransportAddress {
    fn from(address: IpAddr) -> Self {
        Self(address.to_string())
    }
}

impl From<FcAddress> for TransportAddress {
    fn from(address: FcAddress) -> Self {
        Self(address.to_string())
    }
}

impl From<u16> for ServiceId {
    fn from(port: u16) -> Self {
        Self(port.to_string())
    }
}
