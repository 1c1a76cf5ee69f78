//! The endpoint that Prometheus scrapes.

mod exposition;
mod http;
mod process;
mod rdma;
mod space;
mod target;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nvmeof_target::handover::Parcel;
use nvmeof_target::status::Monitor;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::task::AbortOnDropHandle;

use self::exposition::Page;
pub(crate) use self::space::{FileSpace, Space};
use crate::Error;

const RDMA_DEVICES: &str = "/sys/class/infiniband";
const BACKLOG: u32 = 128;
const BIND_AGAIN: Duration = Duration::from_secs(1);

/// Serves metrics where the last configuration said, until it is dropped.
#[derive(Default)]
pub(crate) struct Endpoint {
    running: Option<Running>,
    /// That of the server before, with the address that it was asked for.
    inherited: Option<(SocketAddr, TcpListener)>,
}

struct Running {
    address: SocketAddr,
    /// It is set once the address could be had.
    listener: Arc<OnceLock<TcpListener>>,
    task: AbortOnDropHandle<()>,
}

/// Where the endpoint is about to be. Dropping this changes nothing.
pub(crate) struct Prepared {
    address: Option<SocketAddr>,
    listener: Option<TcpListener>,
}

impl Endpoint {
    pub(crate) fn pack(&self) -> io::Result<Parcel> {
        match self.running.as_ref().and_then(|it| Some((it.address, it.listener.get()?))) {
            Some((address, listener)) => {
                Ok(Parcel::of(&address)?.with_descriptor(listener.as_fd().try_clone_to_owned()?))
            }
            None => Ok(Parcel::default()),
        }
    }

    pub(crate) fn inherit(&mut self, mut parcel: Parcel) -> io::Result<()> {
        if let Ok(listener) = parcel.take_descriptor() {
            self.inherited = Some((parcel.record()?, TcpListener::from_std(listener.into())?));
        }
        Ok(())
    }

    /// Finds out whether the endpoint can move to `address`. It needs a runtime.
    pub(crate) fn prepare(&mut self, address: Option<SocketAddr>) -> Result<Prepared, Error> {
        let inherited = self.inherited.take();
        let old = self.address().or(inherited.as_ref().map(|it| it.0));
        if let Some((_, listener)) = inherited.filter(|it| Some(it.0) == address) {
            return Ok(Prepared { address, listener: Some(listener) });
        }
        let Some(new) = address.filter(|&it| Some(it) != self.address()) else {
            return Ok(Prepared { address, listener: None });
        };
        let is_our_port = old.is_some_and(|old| old.port() == new.port());
        let listener = match bind(new) {
            Ok(listener) => Some(listener),
            // Disks must not go unserved at boot because this network comes up later.
            Err(cause) if cause.kind() == ErrorKind::AddrNotAvailable => None,
            // A wildcard overlaps the address that it replaces.
            Err(cause) if cause.kind() == ErrorKind::AddrInUse && is_our_port => None,
            Err(cause) => return Err(format!("cannot serve metrics on {new}: {cause}").into()),
        };
        Ok(Prepared { address, listener })
    }

    /// `measure` is called on a thread that may block.
    pub(crate) fn commit(
        &mut self,
        Prepared { address, listener }: Prepared,
        monitor: Monitor,
        measure: impl Fn() -> Space + Clone + Send + Sync + 'static,
    ) {
        if address == self.address() {
            return;
        }
        let old = self.running.take().map(|it| it.task).inspect(AbortOnDropHandle::abort);
        let Some(address) = address else { return };
        let shared = Arc::new(OnceLock::new());
        let slot = Arc::clone(&shared);
        let serve = async move {
            if let Some(old) = old {
                _ = old.await;
            }
            let listener = match listener {
                Some(listener) => listener,
                None => bind_when_possible(address).await,
            };
            let listener = slot.get_or_init(|| listener);
            let address = listener.local_addr().unwrap_or(address);
            tracing::info!("metrics are at http://{address}/metrics");
            http::serve(listener, move |out| write_with(out, &monitor, &measure())).await;
        };
        let task = AbortOnDropHandle::new(tokio::spawn(serve));
        self.running = Some(Running { address, listener: shared, task });
    }

    fn address(&self) -> Option<SocketAddr> {
        self.running.as_ref().map(|it| it.address)
    }
}

/// Writes the metrics of this process, its target and the RDMA ports in Prometheus's text format.
/// This blocks.
pub fn write(out: &mut dyn io::Write, monitor: &Monitor) -> io::Result<()> {
    write_with(out, monitor, &Space::default())
}

fn write_with(out: &mut dyn io::Write, monitor: &Monitor, space: &Space) -> io::Result<()> {
    let (page, status) = (&mut Page(out), monitor.snapshot());
    process::write(page)?;
    target::write(page, &status)?;
    space::write(page, space, &status)?;
    rdma::write(page, Path::new(RDMA_DEVICES))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn bind_when_possible(address: SocketAddr) -> TcpListener {
    let mut has_warned = false;
    loop {
        match bind(address) {
            Ok(listener) => return listener,
            Err(_) if has_warned => {}
            Err(cause) => tracing::warn!("cannot serve metrics on {address} yet: {cause}"),
        }
        has_warned = true;
        tokio::time::sleep(BIND_AGAIN).await;
    }
}
