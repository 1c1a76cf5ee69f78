//! The configuration file as a whole, and the tables that concern the server itself.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::hint::hint;
use super::{BackendName, Central, Cores, Discovery, Host, Pool, Port, Referral, Size, Subsystem};
use crate::{Name, Nqn, TlsPolicy};

tables! {
    /// All that a configuration file holds.
    pub struct Settings {
        /// Where the server keeps what must outlast it.
        state_dir: Option<PathBuf>,
        /// The path of the admin socket.
        admin_socket: Option<PathBuf>,
        /// The CPUs to pin a worker to.
        cores: Option<Cores>,
        /// Where to serve metrics.
        metrics: Option<SocketAddr>,
        /// How much hosts may ask for.
        limits: Limits,
        /// How RDMA cards are used.
        rdma: Rdma,
        /// How Ceph is reached.
        ceph: Ceph,
        /// Where volumes are kept.
        pools as "pool": Vec<Pool>,
        /// Where it listens.
        ports as "port": Vec<Port>,
        /// What hosts can connect to.
        subsystems as "subsystem": Vec<Subsystem>,
        /// The hosts that have keys or rate limits.
        hosts as "host": Vec<Host>,
        /// Its own discovery service.
        discovery: Discovery,
        /// The other discovery services that it shows.
        referrals as "referral": Vec<Referral>,
        /// Makes it a central discovery controller.
        central: Option<Central>,
    }

    /// `[limits]`. The defaults are those of [`nvmeof_target::Limits`].
    pub struct Limits {
        /// Queues on all ports together.
        connections: Option<usize>,
        /// I/O queues of a controller.
        io_queues: Option<u16>,
        /// Commands outstanding on a queue.
        queue_depth: Option<u16>,
        /// Data buffers for each worker and transport.
        worker_memory: Option<Size>,
        /// The part of those that one connection may hold.
        connection_memory: Option<Size>,
        /// The time from accepting a connection to the end of its Connect.
        connect_timeout_seconds: Option<u32>,
        /// How long a host may sit on buffers while others wait for some.
        stall_timeout_seconds: Option<u32>,
        /// How long a busy worker looks for more work.
        poll_microseconds: Option<u32>,
    }

    /// `[rdma]`, for `rdma://` ports.
    pub struct Rdma {
        /// How many receives the queues of a worker share on a device.
        shared_receives: Option<u16>,
        /// Whether to answer by Send with Invalidate if the host asks and the card can.
        send_with_invalidate: Option<bool>,
    }

    /// `[ceph]`, for `rbd:` backends and pools in Ceph.
    pub struct Ceph {
        /// This gateway's name, which no other may have.
        gateway: Option<String>,
        /// Ceph's own configuration file.
        config: Option<PathBuf>,
        /// The Ceph user.
        user: Option<String>,
        /// That user's keyring.
        keyring: Option<PathBuf>,
        /// The addresses of the monitors.
        monitors: Option<Vec<String>>,
    }
}

// The URL that Prometheus shows for the address will do too.
value!(
    SocketAddr,
    Kind::Single("ADDRESS"),
    |json, at| {
        let text = at.text(json)?.trim();
        let url = text.to_ascii_lowercase();
        let bare = url.trim_start_matches("http://").trim_end_matches("/metrics");
        let cause = format!("{text:?} is not an IP address and port, like 127.0.0.1:9420");
        let scoped = format!("tcp://{text}").parse::<crate::Address>().ok();
        let scoped = scoped.filter(|_| text.contains('%') && text.contains("]:"));
        let socket = bare.trim_end_matches('/').parse().ok().or(scoped.map(|it| it.socket()));
        socket.ok_or_else(|| at.invalid(cause))
    },
    |it| it.to_string().into()
);

impl Settings {
    /// The subsystems that `port` serves. `None` means all.
    pub fn served_by(&self, port: &Port) -> Option<Vec<Nqn>> {
        port.subsystems.clone().or_else(|| self.narrowed(port))
    }

    /// Every local user can reach a plain loopback port, so it must not be a way around TLS. If it
    /// has no list, and TLS is required elsewhere for some subsystems, these are the others.
    pub(crate) fn narrowed(&self, port: &Port) -> Option<Vec<Nqn>> {
        let is_loopback = port.listen.socket().ip().to_canonical().is_loopback();
        if !is_loopback || port.tls != TlsPolicy::Off || port.subsystems.is_some() {
            return None;
        }
        let needs_tls = |nqn| {
            let mut strict = self.ports.iter().filter(|port| port.tls == TlsPolicy::Required);
            strict.any(|port| port.subsystems.as_ref().is_none_or(|list| list.contains(nqn)))
        };
        let names = self.subsystems.iter().map(|subsystem| &subsystem.nqn);
        let rest: Vec<_> = names.filter(|&nqn| !needs_tls(nqn)).cloned().collect();
        (rest.len() < self.subsystems.len()).then_some(rest)
    }

    /// The pool with this name, or else a message that says there is none.
    pub(crate) fn pool(&self, name: &Name) -> Result<&Pool, String> {
        self.pools.iter().find(|it| it.name == *name).ok_or_else(|| {
            let known = self.pools.iter().map(|pool| pool.name.as_str());
            format!("there is no [[pool]] named {name}{}", hint(name.as_str(), known))
        })
    }

    /// Whether `backend` is in Ceph.
    pub(crate) fn is_image(&self, backend: &BackendName) -> bool {
        match backend {
            BackendName::Volume(it) => self.pool(&it.pool).is_ok_and(|pool| pool.ceph.is_some()),
            other => matches!(other, BackendName::Rbd(_)),
        }
    }

    /// The subsystem with this name and its index, or else a message that says there is none.
    pub(crate) fn subsystem(&self, nqn: &Nqn) -> Result<(usize, &Subsystem), String> {
        self.subsystems.iter().enumerate().find(|(_, it)| it.nqn == *nqn).ok_or_else(|| {
            let known = self.subsystems.iter().map(|subsystem| subsystem.nqn.as_str());
            format!("there is no subsystem {nqn}{}", hint(nqn.as_str(), known))
        })
    }
}
