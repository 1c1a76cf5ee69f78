//! A listening port.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use nvmeof_discovery::{AddressSubtype, RdmaProvider};
use nvmeof_fabrics::rdma::Reject;
use nvmeof_transport::target::{self, ListenOptions, Listener};
use nvmeof_transport::{Address, Error, async_trait};
use tokio::sync::watch;

use super::incoming::Incoming;
use super::memlock::MemlockShare;
use super::settings::{PortSettings, Settings};
use crate::ffi::{Id, IdEvent, Library};
use crate::manager::{self, HOW_TO_GET_A_DEVICE};

pub(crate) struct Port {
    id: Id,
    /// A wildcard listener is not told when a device is removed, which the kernel may wait for us
    /// to close. So it keeps an id bound to each device that it has served.
    device_watchers: Vec<Id>,
    /// Those of the device that it is bound to.
    gid_changes: Option<watch::Receiver<()>>,
    address: Address,
    provider: RdmaProvider,
    settings: PortSettings,
    last_warning: Option<Instant>,
}

impl Port {
    pub(crate) fn open(
        fabric: &Settings,
        address: Address,
        options: &ListenOptions,
    ) -> Result<Self, Error> {
        let socket = address.socket();
        let mut id = manager::new_id(address)?;
        let memlock = MemlockShare::claim(options.workers, Library::get()?.device_count())?;
        if let Some(tos) = options.tos {
            id.set_tos(tos)?;
        }
        if socket.is_ipv6() {
            id.set_only_v6()?;
        }
        let mut id = id.bind(socket).map_err(bind_error)?;
        // Loopback addresses bind, but to no device.
        if id.device().is_none() && !socket.ip().is_unspecified() {
            return Err(no_device());
        }
        let gid_changes = id.device().map(|device| device.gid_changes());
        if id.device().is_some_and(|device| device.is_iwarp()) {
            check_tcp_port(id.local())?;
        }
        id.listen()?;
        Ok(Self {
            address: Address::new(address.transport(), with_port(socket, id.local().port())),
            provider: provider(&id),
            id,
            device_watchers: Vec::new(),
            gid_changes,
            last_warning: None,
            settings: PortSettings {
                fabric: fabric.clone(),
                max_depth: options.max_depth,
                tos: options.tos,
                memlock,
                has_worker: true,
            },
        })
    }

    async fn next_event(&mut self) -> io::Result<IdEvent> {
        loop {
            let mut gid_changes = self.gid_changes.clone();
            tokio::select! {
                biased;
                event = poll_fn(|cx| self.poll_event(cx)) => return event,
                Some(()) = async { gid_changes.as_mut()?.changed().await.ok() } => {}
            }
            self.gid_changes = gid_changes;
            if self.has_moved() {
                return Ok(IdEvent::AddressMoved);
            }
        }
    }

    /// Whether the address has left our device. The connection manager does not say so when a bond
    /// fails over and keeps its MAC address.
    fn has_moved(&self) -> bool {
        let socket = with_port(self.address.socket(), 0);
        manager::new_id(self.address).is_ok_and(|spare| match spare.bind(socket) {
            Ok(spare) => spare.device().map(Arc::as_ptr) != self.id.device().map(Arc::as_ptr),
            Err(error) => matches!(bind_error(error), Error::Down(_)),
        })
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<IdEvent>> {
        // All that a bound id can hear is that its device or address has gone.
        self.device_watchers
            .retain_mut(|device_watcher| device_watcher.poll_event(cx).is_pending());
        self.id.poll_event(cx)
    }

    /// Logs one rejection a second, since a peer can cause any number.
    fn warn_of_rejection(&mut self, peer: SocketAddr, reason: Reject) {
        if self.last_warning.is_none_or(|last| last.elapsed() >= Duration::from_secs(1)) {
            self.last_warning = Some(Instant::now());
            tracing::warn!("refused {peer} on {}: {reason}", self.address);
        }
    }

    fn watch_device_of(&mut self, connection: &Id) {
        let is_same =
            |id: &Id| id.device().map(Arc::as_ptr) == connection.device().map(Arc::as_ptr);
        if self.id.device().is_none() && !self.device_watchers.iter().any(is_same) {
            let device_watcher = manager::new_id(self.address).ok();
            let device_watcher =
                device_watcher.and_then(|id| id.bind(with_port(connection.local(), 0)).ok());
            self.device_watchers.extend(device_watcher.filter(is_same));
        }
    }
}

#[async_trait]
impl Listener for Port {
    fn address(&self) -> Address {
        self.address
    }

    fn subtype(&self) -> AddressSubtype {
        AddressSubtype::rdma(self.provider)
    }

    fn max_pool_size(&self) -> Option<usize> {
        self.settings.memlock.pool_size
    }

    async fn accept(&mut self) -> Result<Box<dyn target::Incoming>, Error> {
        loop {
            match self.next_event().await? {
                IdEvent::Request(request) => {
                    let request = request?;
                    self.watch_device_of(&request.id);
                    let peer = request.id.peer();
                    match Incoming::screen(request, &self.settings) {
                        Ok(incoming) => return Ok(Box::new(incoming)),
                        Err(reason) => self.warn_of_rejection(peer, reason),
                    }
                    tokio::task::coop::consume_budget().await;
                }
                event => manager::ending(event).map_or(Ok(()), Err)?,
            }
        }
    }
}

fn with_port(mut socket: SocketAddr, port: u16) -> SocketAddr {
    socket.set_port(port);
    socket
}

/// iWARP runs over TCP, and a card would take the traffic of whoever has the TCP port.
fn check_tcp_port(socket: SocketAddr) -> Result<(), Error> {
    match std::net::TcpListener::bind(socket) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(Error::Io(io::Error::new(
            error.kind(),
            "iWARP runs over TCP, and this TCP port is in use; give tcp:// and rdma:// different ports",
        ))),
        _ => Ok(()),
    }
}

fn no_device() -> Error {
    Error::Down(format!("no RDMA device has this address: {HOW_TO_GET_A_DEVICE}"))
}

fn bind_error(error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::EADDRNOTAVAIL) => Error::Down(
            "no interface has this address; add it to the RDMA card's with `ip address add`"
                .to_owned(),
        ),
        Some(libc::ENODEV | libc::ENOENT) => no_device(),
        _ => Error::Io(error),
    }
}

/// The kind of network that a listener is on. That of a wildcard may be several.
fn provider(id: &Id) -> RdmaProvider {
    match id.device() {
        None => RdmaProvider::UNSPECIFIED,
        Some(device) if device.is_iwarp() => RdmaProvider::IWARP,
        Some(device) => {
            let port =
                format!("/sys/class/infiniband/{}/ports/{}", device.name(), id.device_port());
            provider_in_sysfs(Path::new(&port))
        }
    }
}

fn provider_in_sysfs(port: &Path) -> RdmaProvider {
    let read = |file: &str| std::fs::read_to_string(port.join(file)).unwrap_or_default();
    // The table starts with a default GID for each version that the port has. The connection
    // manager prefers version 2.
    let has_v2 = || (0..4).any(|gid| read(&format!("gid_attrs/types/{gid}")).contains("v2"));
    match read("link_layer").trim() {
        "InfiniBand" => RdmaProvider::INFINIBAND,
        "Ethernet" if has_v2() => RdmaProvider::ROCE_V2,
        "Ethernet" => RdmaProvider::ROCE,
        _ => RdmaProvider::UNSPECIFIED,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_provider_follows_the_link_layer_and_the_gid_types() {
        for (link_layer, types, expected) in [
            ("InfiniBand\n", &["IB/RoCE v1\n"][..], RdmaProvider::INFINIBAND),
            ("Ethernet\n", &["IB/RoCE v1\n"], RdmaProvider::ROCE),
            ("Ethernet\n", &["IB/RoCE v1\n", "RoCE v2\n"], RdmaProvider::ROCE_V2),
            ("Unknown\n", &[], RdmaProvider::UNSPECIFIED),
        ] {
            let port = tempfile::tempdir().unwrap();
            fs::write(port.path().join("link_layer"), link_layer).unwrap();
            fs::create_dir_all(port.path().join("gid_attrs/types")).unwrap();
            for (gid, name) in types.iter().enumerate() {
                fs::write(port.path().join(format!("gid_attrs/types/{gid}")), name).unwrap();
            }
            assert_eq!(provider_in_sysfs(port.path()), expected);
        }
    }
}
