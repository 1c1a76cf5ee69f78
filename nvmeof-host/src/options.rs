//! Who the host is, and how it connects.

use std::net::IpAddr;
use std::time::Duration;

use nvme_proto::ControllerId;
use nvmeof_fabrics::auth::{DhGroup, DhchapKey, Hash};
use nvmeof_fabrics::psk::{ConfiguredKey, Derivation, IdentityVersion};
use nvmeof_fabrics::{HostId, Nqn};
use uuid::Uuid;

/// Who the host is, and how it connects.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// The host's name, which access lists go by.
    pub host_nqn: Nqn,
    /// The host's identifier, which reservations go by. The default is the UUID in `host_nqn`, or
    /// else one derived from that name.
    pub host_id: HostId,
    /// The controller to ask for. The default is a new, dynamic one.
    pub controller_id: ControllerId,
    /// How long either side waits for a sign of life: 5 s, or zero for no keep-alive.
    pub keep_alive: Duration,
    /// Whether completions report the submission queue's head, as they do by default. Without
    /// that a TCP target can answer a read with one PDU.
    pub sq_flow_control: bool,
    /// How many I/O queues to ask the controller for: 64. It may grant fewer.
    pub io_queues: u16,
    /// The time limit for opening one queue: 10 s.
    pub connect_timeout: Duration,
    /// The time limit for a command that has been sent: 30 s. It is noticed up to a quarter late.
    pub command_timeout: Duration,
    /// The host's DH-HMAC-CHAP key, for every queue on which the target asks for it.
    pub dhchap_key: Option<DhchapKey>,
    /// The key that the target must prove that it has. One that does not authenticate is refused.
    pub dhchap_ctrl_key: Option<DhchapKey>,
    /// The hashes that the target may choose from: all.
    pub dhchap_hashes: Vec<Hash>,
    /// The Diffie-Hellman groups that the target may choose from: all.
    pub dhchap_groups: Vec<DhGroup>,
    /// The key to secure every connection with, by TLS.
    pub tls_key: Option<ConfiguredKey>,
    /// The form of that key's identity. By default version 1 is tried, and then version 0.
    pub tls_identity: Option<IdentityVersion>,
    /// How that key is derived. By default each way is tried, the standard one first.
    pub tls_derivation: Option<Derivation>,
    /// Whether to use TLS with a key that authentication generates: secure channel concatenation.
    pub concatenate: bool,
    /// Whether to concatenate as the Linux target before 6.18 expects, and not as is standard.
    pub legacy_concatenation: bool,
    /// The address of this machine to connect from.
    pub source: Option<IpAddr>,
    /// The name of the network interface to connect through.
    pub interface: Option<String>,
    /// The DSCP and ECN bits of the packets that the host sends.
    pub tos: Option<u8>,
}

impl ConnectOptions {
    /// The defaults, for the host of this name.
    pub fn new(host_nqn: Nqn) -> Self {
        let name = host_nqn.as_str();
        let named = name.rsplit_once(":uuid:").and_then(|(_, uuid)| uuid.parse().ok());
        let derived = || HostId(Uuid::new_v5(&Uuid::NAMESPACE_URL, name.as_bytes()).into_bytes());
        Self {
            host_id: named.unwrap_or_else(derived),
            host_nqn,
            controller_id: ControllerId::DYNAMIC,
            keep_alive: Duration::from_secs(5),
            sq_flow_control: true,
            io_queues: 64,
            connect_timeout: Duration::from_secs(10),
            command_timeout: Duration::from_secs(30),
            dhchap_key: None,
            dhchap_ctrl_key: None,
            dhchap_hashes: Hash::ALL.into(),
            dhchap_groups: DhGroup::ALL.into(),
            tls_key: None,
            tls_identity: None,
            tls_derivation: None,
            concatenate: false,
            legacy_concatenation: false,
            source: None,
            interface: None,
            tos: None,
        }
    }
}

/// How a [`Multipath`](crate::Multipath) connects and fails over.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MultipathOptions {
    /// How each path connects.
    pub connect: ConnectOptions,
    /// The depth of each path's one I/O queue: 64.
    pub depth: u16,
    /// The pause before a lost path is tried again: 1 s.
    pub reconnect_delay: Duration,
    /// How long a command keeps looking for a path that works: 60 s.
    pub failover_timeout: Duration,
    /// The longest that a write which was lost with its path waits to be sent again or reported.
    ///
    /// A target that has not noticed the loss can still carry the write out, over newer data. The
    /// wait ends as soon as a Cross-Controller Reset on another path has ruled that out. The
    /// default, `None`, follows TP 4129: two keep-alive timeouts, or three if the controller's
    /// timer is traffic based, and its command quiesce time. With no keep-alive it is
    /// `failover_timeout`.
    pub fence_time: Option<Duration>,
}

impl MultipathOptions {
    /// The defaults, for paths that connect in this way.
    pub fn new(connect: ConnectOptions) -> Self {
        Self {
            connect,
            depth: 64,
            reconnect_delay: Duration::from_secs(1),
            failover_timeout: Duration::from_secs(60),
            fence_time: None,
        }
    }
}
