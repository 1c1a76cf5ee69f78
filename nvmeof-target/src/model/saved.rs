//! The records of a handover. Later releases read them, so a field keeps its name and meaning, and
//! a new one has a default. Any other change needs a new format number.
//!
//! They hold no key: each of those is a parcel of its own, which is wiped.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use nvmeof_fabrics::auth::{DhGroup, Hash, KeyId};
use nvmeof_fabrics::psk::Identity;
use nvmeof_io::Parcel;
use nvmeof_transport::target::QueueInfo;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::identity::Fingerprint;
use super::namespace::Usage;
use super::security::{Dhchap, Security};
use super::{history, marks, reservation, write_intent};
use crate::{Address, HostId, Nqn, Uuid};

/// What the new process gets ready for. Its parts are the embedder's own parcel, the state
/// directory, one with a part for each port, and one with a part for each namespace.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) format: u32,
    pub(crate) server_id: Option<Uuid>,
    pub(crate) connections: usize,
    pub(crate) uptime: Duration,
    pub(crate) discovery_generation: u64,
    pub(crate) history: history::Record,
    pub(crate) ports: Vec<Port>,
    pub(crate) namespaces: Vec<Namespace>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Port {
    pub(crate) id: u16,
    /// As it is configured.
    pub(crate) address: Address,
    pub(crate) tos: Option<u8>,
    pub(crate) ana: BTreeMap<u32, u8>,
    pub(crate) is_handed_over: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Namespace {
    pub(crate) subsystem: Nqn,
    pub(crate) nsid: u32,
    pub(crate) is_up: bool,
    pub(crate) is_hidden: bool,
    pub(crate) storage: Option<Fingerprint>,
    pub(crate) volatile_id: Option<Uuid>,
    pub(crate) uuid: Uuid,
    pub(crate) nguid: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) eui64: Option<[u8; 8]>,
    pub(crate) block_size: u32,
    pub(crate) blocks: u64,
    pub(crate) ana_group: u32,
    pub(crate) read_only: bool,
    /// `None` if all see it.
    pub(crate) hosts: Option<Vec<Nqn>>,
}

/// All that was still changing until the pause. Its parts are one with a part for each generated
/// key, and one with a part for each [`Controller`].
#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    /// The time since the machine started, from which all ages count.
    pub(crate) taken: Duration,
    /// The upper half of every CIRN.
    pub(crate) cirn_prefix: u64,
    /// A digest of what the discovery logs are made of.
    pub(crate) discovery_digest: Uuid,
    pub(crate) history: history::Record,
    pub(crate) write_intents: BTreeMap<Uuid, write_intent::DiskRecord>,
    pub(crate) stats: Stats,
    pub(crate) subsystems: Vec<Subsystem>,
}

/// What the new process has not kept of the [`State`], since its configuration does not admit it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Excluded {
    pub(crate) controllers: usize,
    pub(crate) connections: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stats {
    pub(crate) faults: BTreeMap<String, u64>,
    pub(crate) accepted: u64,
    pub(crate) buffer_waits: u64,
    pub(crate) buffer_wait_micros: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Subsystem {
    pub(crate) nqn: Nqn,
    pub(crate) last_dynamic_id: Option<u16>,
    pub(crate) past_usage: Usage,
    pub(crate) namespaces: BTreeMap<u32, NamespaceState>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NamespaceState {
    pub(crate) uuid: Uuid,
    pub(crate) reservations: Reservations,
    pub(crate) marks: marks::Record,
    pub(crate) usage: Usage,
    /// For each host and operation: bytes, errors, the time throttled, the time taken, and then
    /// the buckets of latency.
    pub(crate) meters: Vec<(Option<Nqn>, Vec<Vec<u64>>)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reservations {
    /// With whether they persist. `None` if the backend keeps them.
    pub(crate) state: Option<(reservation::Record, bool)>,
    pub(crate) version: u64,
    /// The victims of Preempt and Abort, each with the version that preempted it.
    pub(crate) aborted: VecDeque<(HostId, u64)>,
}

/// Its parts are its [`Queue`]s, the admin queue first.
#[derive(Serialize, Deserialize)]
pub(crate) struct Controller {
    pub(crate) subsystem: Nqn,
    pub(crate) port: u16,
    pub(crate) id: u16,
    pub(crate) is_static: bool,
    pub(crate) host_nqn: Nqn,
    pub(crate) host_id: HostId,
    pub(crate) age: Duration,
    pub(crate) security: SecurityLevel,
    /// CIU and CIRN.
    pub(crate) instance: (u8, u64),
    pub(crate) keep_alive: KeepAlive,
    /// CC and CSTS.
    pub(crate) properties: (u32, u32),
    pub(crate) write_cache: bool,
    pub(crate) features: Features,
    pub(crate) aens: Aens,
    /// How many there have been, and the entries of the log.
    pub(crate) errors: (u64, Vec<Layout>),
    /// ICID, CIU and CIRN of each, and whether it was still in progress.
    pub(crate) cross_resets: Vec<(u16, u8, u64, bool)>,
    pub(crate) attachment: Option<Attachment>,
    /// For the discovery log and the host log: the generation, and the last one that was read.
    pub(crate) discovery: Option<[(u64, Option<u64>); 2]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeepAlive {
    pub(crate) timeout: Option<Duration>,
    pub(crate) since_command: Duration,
    pub(crate) since_keep_alive: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Features {
    /// The feature, its selector and its value.
    pub(crate) values: Vec<(u8, u32, u32)>,
    /// What the host set, and how long ago.
    pub(crate) timestamp: Option<(u64, Duration)>,
    pub(crate) host_behavior: Option<Layout>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Aens {
    pub(crate) enabled: u32,
    pub(crate) pending: Vec<u32>,
    pub(crate) masked: Vec<u32>,
    pub(crate) changed_namespaces: Vec<u32>,
    pub(crate) ana_changes: u64,
    pub(crate) notifications: Vec<Layout>,
    pub(crate) notification_count: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub(crate) path: String,
    pub(crate) speaks_for_path: bool,
    pub(crate) has_lost_one: bool,
    pub(crate) listing: history::Generation,
}

/// Its one part is its fabric's.
#[derive(Serialize, Deserialize)]
pub(crate) struct Queue {
    pub(crate) id: u16,
    pub(crate) peer: Address,
    pub(crate) fabric: Fabric,
    pub(crate) security: SecurityLevel,
    /// The identity of the generated key that it keeps.
    pub(crate) generated_key: Option<String>,
    /// `None` if the host wants no head pointers.
    pub(crate) size: Option<u16>,
    pub(crate) head: u16,
    pub(crate) commands: Vec<Command>,
}

/// One that has had no effect yet.
#[derive(Serialize, Deserialize)]
pub(crate) struct Command {
    pub(crate) tag: u16,
    pub(crate) entry: Layout,
    /// How many bytes its SGL describes, or the status that it has to fail with.
    pub(crate) length: Result<usize, u16>,
    pub(crate) progress: Progress,
    /// The version of its namespace's reservations when it was given access.
    pub(crate) granted: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    /// The head of the queue has yet to pass it.
    Held,
    Waiting,
    /// The host has been asked for its data.
    Fetching,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Fabric {
    local: Address,
    max_depth: u16,
    max_io_queues: Option<u16>,
    capsule_data_size: usize,
    batch_size: usize,
    keyed_sgls: bool,
    is_polled: bool,
    tls: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SecurityLevel {
    tls: Option<String>,
    /// The ids of the hash and the group, and whether it was mutual.
    dhchap: Option<(u8, u8, bool)>,
    awaits_tls: bool,
    /// The digests of the keys that it has proved.
    dhchap_key: Option<u64>,
    tls_key: Option<u64>,
}

/// A structure of the specification, as little-endian words.
#[derive(Serialize, Deserialize)]
pub(crate) struct Layout(Vec<u64>);

impl Layout {
    pub(crate) fn of(structure: &(impl IntoBytes + Immutable)) -> Self {
        Self(structure.as_bytes().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    pub(crate) fn read<T: FromBytes>(&self) -> io::Result<T> {
        let bytes = Vec::from_iter(self.0.iter().flat_map(|word| word.to_le_bytes()));
        T::read_from_bytes(&bytes).map_err(|_| Parcel::malformed("a structure has another size"))
    }
}

impl Fabric {
    pub(crate) fn of(info: &QueueInfo) -> Self {
        Self {
            local: info.local,
            max_depth: info.max_depth,
            max_io_queues: info.max_io_queues,
            capsule_data_size: info.capsule_data_size,
            batch_size: info.batch_size,
            keyed_sgls: info.keyed_sgls,
            is_polled: info.is_polled,
            tls: info.tls.as_ref().map(Identity::to_string),
        }
    }

    /// Without what only Connect needs.
    pub(crate) fn read(&self) -> io::Result<QueueInfo> {
        let mut info = QueueInfo::new(self.local, self.max_depth.max(1));
        (info.max_io_queues, info.capsule_data_size) = (self.max_io_queues, self.capsule_data_size);
        (info.batch_size, info.keyed_sgls) = (self.batch_size, self.keyed_sgls);
        (info.is_polled, info.tls) = (self.is_polled, self.tls.as_ref().map(identity).transpose()?);
        Ok(info)
    }
}

impl SecurityLevel {
    pub(crate) fn of(security: &Security) -> Self {
        Self {
            tls: security.tls.as_ref().map(Identity::to_string),
            dhchap: security.dhchap.map(|it| (it.hash.id(), it.group.id(), it.mutual)),
            awaits_tls: security.awaits_tls,
            dhchap_key: security.dhchap_key.map(|it| it.0),
            tls_key: security.tls_key.map(|it| it.0),
        }
    }

    pub(crate) fn read(&self) -> io::Result<Security> {
        let dhchap = |(hash, group, mutual)| match Hash::from_id(hash).zip(DhGroup::from_id(group))
        {
            Some((hash, group)) => Ok(Dhchap { hash, group, mutual }),
            None => Err(Parcel::malformed("a hash or a group is unknown")),
        };
        Ok(Security {
            tls: self.tls.as_ref().map(identity).transpose()?,
            dhchap: self.dhchap.map(dhchap).transpose()?,
            awaits_tls: self.awaits_tls,
            dhchap_key: self.dhchap_key.map(KeyId),
            tls_key: self.tls_key.map(KeyId),
        })
    }
}

pub(crate) fn identity(text: impl AsRef<[u8]>) -> io::Result<Identity> {
    Identity::parse(text.as_ref()).map_err(io::Error::other)
}
