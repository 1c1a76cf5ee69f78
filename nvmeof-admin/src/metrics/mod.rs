//! The endpoint that Prometheus scrapes.

mod exposition;
mod http;
mod process;
mod rdma;
mod space;
mod target;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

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
pub(crate) struct Endpoint(Option<(SocketAddr, AbortOnDropHandle<()>)>);

/// Where the endpoint is about to be. Dropping this changes nothing.
pub(crate) struct Prepared {
    address: Option<SocketAddr>,
    listener: Option<TcpListener>,
}

impl Endpoint {
    /// Finds out whether the endpoint can move to `address`. It needs a runtime.
    pub(crate) fn prepare(&self, address: Option<SocketAddr>) -> Result<Prepared, Error> {
        let Some(new) = address.filter(|&it| Some(it) != self.address()) else {
            return Ok(Prepared { address, listener: None });
        };
        let is_our_port = self.address().is_some_and(|old| old.port() == new.port());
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
        let old = self.0.take().map(|(_, task)| task).inspect(AbortOnDropHandle::abort);
        let Some(address) = address else { return };
        let serve = async move {
            if let Some(old) = old {
                _ = old.await;
            }
            let listener = match listener {
                Some(listener) => listener,
                None => bind_when_possible(address).await,
            };
            let address = listener.local_addr().unwrap_or(address);
            tracing::info!("metrics are at http://{address}/metrics");
            http::serve(listener, move |out| write_with(out, &monitor, &measure())).await;
        };
        self.0 = Some((address, AbortOnDropHandle::new(tokio::spawn(serve))));
    }

    fn address(&self) -> Option<SocketAddr> {
        self.0.as_ref().map(|&(address, _)| address)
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
