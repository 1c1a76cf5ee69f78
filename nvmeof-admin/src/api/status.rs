//! What a server is doing: the answer to `GET /v1/status`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use crate::schema::{BackendName, VolumePath, as_setting};
use crate::{Address, AnaState, ControllerId, Name, Nqn, Nsid, Uuid};

/// Counters by operation: `read`, `write`, `flush` and `other`.
pub type Io = BTreeMap<String, Counters>;

answers! {
    "Status"

    /// What a server is doing.
    pub struct Status {
        /// The time since its start.
        uptime_seconds: u64,
        /// Its ports.
        ports: Vec<Port>,
        /// Its subsystems, by name.
        subsystems: Vec<Subsystem>,
        /// The hosts that are connected for discovery.
        discovery_controllers: Vec<Controller>,
        /// Its discovery service.
        discovery: Discovery,
        /// How often each kind of error has happened.
        errors: BTreeMap<String, u64>,
        /// Its data buffers.
        buffers: Buffers,
        /// Its pools, as they were last measured.
        #[serde(default)]
        pools: Vec<Pool>,
    }

    /// A pool and its volumes. What could not be measured is `None`.
    pub struct Pool {
        /// Its name.
        name: Name,
        /// Why it cannot be read, if it cannot.
        down: Option<String>,
        /// The size of its storage in bytes.
        size: Option<u64>,
        /// What is used of that, also by others on the same storage.
        allocated: Option<u64>,
        /// What its volumes can still take.
        free: Option<u64>,
        /// The sizes of its volumes, added up. Thin ones can make that more than its size.
        provisioned: u64,
        /// Its volumes by name, each followed by its snapshots.
        volumes: Vec<Volume>,
    }

    /// A volume or a snapshot.
    pub struct Volume {
        /// Its name.
        name: VolumePath as "as_setting",
        /// Its size in bytes.
        size: u64,
        /// How much of that has space in the pool. What is shared counts for each that shares it.
        allocated: Option<u64>,
        /// How much of the rest the pool has room for. A snapshot has `None`.
        free: Option<u64>,
        /// Whether it took all its space when it was made.
        reserved: bool,
        /// The snapshot that it was cloned from, which may be gone.
        origin: Option<VolumePath> as "as_setting",
    }

    /// How a port is doing.
    pub struct Port {
        /// Its address, with the real port number.
        address: Address as "as_setting",
        /// Why it is not listening, if it is not.
        down: Option<String>,
        /// Whether the path has been ended for good.
        retired: bool,
        /// How many connections it has.
        connections: usize,
    }

    /// A subsystem and who uses it.
    pub struct Subsystem {
        /// Its name.
        nqn: Nqn as "as_setting",
        /// Its disks by id, and then those that are still being removed.
        namespaces: Vec<Namespace>,
        /// The hosts that are connected.
        controllers: Vec<Controller>,
    }

    /// A namespace as hosts see it, and what they have done with it.
    pub struct Namespace {
        /// Its id.
        nsid: Nsid as "as_setting",
        /// Its storage. This can be missing in the middle of a change.
        backend: Option<BackendName> as "as_setting",
        /// What hosts know it by.
        uuid: Uuid as "as_setting",
        /// Its size in bytes.
        size: u64,
        /// How much of that takes space, if it is a file or a volume.
        allocated: Option<u64>,
        /// How much of the rest its file system or pool has room for.
        free: Option<u64>,
        /// The size of its blocks in bytes.
        block_size: u32,
        /// Its ANA group.
        ana_group: u32,
        /// The ANA state that hosts are told through each port that serves it.
        #[serde(default)]
        paths: Vec<Path>,
        /// Whether writes are refused, by a setting or by its storage.
        read_only: bool,
        /// `up`, `missing`, `in_use`, `changed`, `failed`, `stalled` or `removing`.
        state: String,
        /// Why it is down, and what to do about it.
        down: Option<String>,
        /// The hosts whose writes may have been lost.
        lost_writes: Vec<Nqn> as "as_setting",
        /// The I/O of all hosts together.
        io: Io,
        /// That of each.
        hosts: Vec<HostIo>,
    }

    /// The way to a namespace through one port.
    pub struct Path {
        /// The port's address.
        port: Address as "as_setting",
        /// That of the namespace's group, unless it is down or another gateway owns it.
        ana_state: AnaState as "as_setting",
    }

    /// What one host has done with a namespace.
    pub struct HostIo {
        /// Its name. `None` stands for all that came after the most that are counted by name.
        host: Option<Nqn> as "as_setting",
        /// Its I/O.
        io: Io,
    }

    /// One operation, since the namespace was added.
    pub struct Counters {
        /// Commands that succeeded.
        commands: u64,
        /// The bytes that they moved.
        bytes: u64,
        /// Commands that failed.
        errors: u64,
        /// How long commands have waited for a rate limit, added up.
        #[serde(default)]
        throttled_seconds: f64,
        /// It is there if an interval was asked for.
        rate: Option<Rate>,
    }

    /// One operation, during the interval.
    pub struct Rate {
        /// Commands that succeeded, in a second.
        commands_per_second: f64,
        /// The bytes that they moved, in a second.
        bytes_per_second: f64,
        /// The mean time from reading a command to answering it.
        mean_latency_seconds: Option<f64>,
    }

    /// One host's association with one subsystem, through one port.
    pub struct Controller {
        /// Its id.
        cntlid: ControllerId as "as_setting",
        /// The name that the host gave.
        host: Nqn as "as_setting",
        /// The identifier that the host gave.
        host_id: Uuid as "as_setting",
        /// Where its admin queue comes from.
        peer: SocketAddr,
        /// The address that the host connected to.
        port: Address as "as_setting",
        /// How it is secured, for people.
        security: String,
        /// Whether it uses TLS.
        tls: bool,
        /// Whether the host has proved a key.
        authenticated: bool,
        /// Whether that key is `current`, `old` but still accepted, or `replaced`.
        key: Option<String>,
        /// How many I/O queues it has.
        io_queues: usize,
        /// How many of its commands were malformed, out of range or not permitted.
        #[serde(default)]
        invalid_commands: u64,
        /// The last of them and why it failed, for people.
        last_invalid_command: Option<String>,
        /// How long it has been connected.
        connected_seconds: u64,
    }

    /// The data buffers of all workers.
    pub struct Buffers {
        /// Their size.
        bytes: usize,
        /// The part that commands hold.
        bytes_in_use: usize,
        /// How many commands have had to wait for one.
        waits: u64,
    }

    /// How discovery is doing.
    pub struct Discovery {
        /// The service's own name, once it has started.
        nqn: Option<Nqn> as "as_setting",
        /// The central controllers that this server registers with.
        register: Vec<Link>,
        /// The controllers whose logs it copies.
        pull: Vec<Link>,
        /// Who has registered here, if this is a central controller.
        registrations: Option<Vec<Registration>>,
    }

    /// A connection to another discovery controller.
    pub struct Link {
        /// That controller's URL.
        address: String,
        /// Whether it works.
        up: bool,
        /// The same for people, with the cause if it does not.
        state: String,
    }

    /// What a central controller has from one host or target.
    pub struct Registration {
        /// `host`, `target` or `pulled`.
        kind: String,
        /// Whose it is.
        name: String,
        /// Where it came from.
        address: Option<IpAddr>,
        /// What its owner calls itself.
        label: String,
        /// Whether its owner proved a key.
        authenticated: bool,
        /// Whether its owner is still there. If not, it is about to expire.
        connected: bool,
        /// How many entries it has.
        entries: usize,
    }
}
