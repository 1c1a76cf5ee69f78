//! Ranges of IP addresses.

use std::net::IpAddr;
use std::str::FromStr;

use derive_more::Display;
use ipnet::IpNet;

/// An IP address, or a network like `192.0.2.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
pub struct Network(IpNet);

/// Text that is not a [`Network`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an IP address or a network, like 192.0.2.1 or 192.0.2.0/24")]
pub struct NetworkError(String);

impl Network {
    /// Whether `address` is in it. An IPv4-mapped address counts as IPv4.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl FromStr for Network {
    type Err = NetworkError;

    fn from_str(text: &str) -> Result<Self, NetworkError> {
        let ip = |text: &str| Some(text.parse::<IpAddr>().ok()?.to_canonical());
        let network = match text.split_once('/') {
            Some((address, length)) => {
                ip(address).and_then(|ip| IpNet::new(ip, length.parse().ok()?).ok())
            }
            None => ip(text).map(IpNet::from),
        };
        network.map(Self).ok_or_else(|| NetworkError(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn networks_hold_their_own_addresses_only() {
        for (network, address, expected) in [
            ("192.0.2.1", "192.0.2.1", true),
            ("192.0.2.1", "192.0.2.0", false),
            ("192.0.2.0/25", "::ffff:192.0.2.127", true),
            ("192.0.2.0/25", "192.0.2.128", false),
            ("0.0.0.0/0", "2001:db8::1", false),
            ("::/0", "2001:db8::1", true),
            ("2001:db8::/32", "2001:db9::", false),
        ] {
            let found = network.parse::<Network>().unwrap().contains(address.parse().unwrap());
            assert_eq!(found, expected, "{address} in {network}");
        }
        for text in ["192.0.2.0/33", "192.0.2.0/", "storage", ""] {
            assert_eq!(text.parse::<Network>(), Err(NetworkError(text.into())));
        }
    }
}
