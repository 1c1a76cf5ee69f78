//! The network interface of a link-local address.

use std::fmt;
use std::hash::{Hash, Hasher};

/// An interface by its name. Its number changes from boot to boot, and it may come only later.
#[derive(Clone, Copy, Eq)]
pub(crate) struct Interface {
    name: [u8; 15],
    /// The number that it was given by, which does not make it another interface.
    pub(crate) given_number: Option<u32>,
}

impl Interface {
    /// The number of an interface that is not there. The kernel answers it with "no such device".
    const ABSENT: u32 = i32::MAX as u32;

    /// Takes the names that Linux does, as far as they can stand in a URL and are not numbers.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let is_name = name.bytes().all(|it| it.is_ascii_graphic() && !b"/:%[]".contains(&it))
            && !name.bytes().all(|it| it.is_ascii_digit());
        let mut padded = [0; _];
        padded.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        is_name.then_some(Self { name: padded, given_number: None })
    }

    pub(crate) fn numbered(index: u32) -> Option<Self> {
        Some(Self { given_number: Some(index), ..Self::named(&system::name(index)?)? })
    }

    pub(crate) fn name(&self) -> &str {
        str::from_utf8(&self.name).unwrap_or_default().trim_end_matches('\0')
    }

    pub(crate) fn index(&self) -> u32 {
        system::index(self.name()).unwrap_or(Self::ABSENT)
    }
}

impl PartialEq for Interface {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Hash for Interface {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::unix::net::UnixDatagram;

    use rustix::net::netdevice;

    pub(super) fn index(name: &str) -> Option<u32> {
        netdevice::name_to_index(UnixDatagram::unbound().ok()?, name).ok()
    }

    pub(super) fn name(index: u32) -> Option<String> {
        netdevice::index_to_name(UnixDatagram::unbound().ok()?, index).ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::net::{SocketAddr, ToSocketAddrs};

    pub(super) fn index(name: &str) -> Option<u32> {
        match (format!("fe80::1%{name}"), 0).to_socket_addrs().ok()?.next()? {
            SocketAddr::V6(socket) => Some(socket.scope_id()).filter(|&index| index != 0),
            SocketAddr::V4(_) => None,
        }
    }

    pub(super) fn name(_: u32) -> Option<String> {
        None
    }
}
