//! What both sides make of the connection manager's answers.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use nvmeof_fabrics::TransportType;
use nvmeof_transport::{Address, Error, Pool};

use crate::ffi::{Device, Domain, Id, IdEvent, Library, QueuePair, Role};

pub(crate) const HOW_TO_GET_A_DEVICE: &str = "see `rdma link`; load the card's driver and \
    rdma_ucm and install ibverbs-providers, or add a software device with \
    `rdma link add rxe0 type rxe netdev INTERFACE`";

/// A new id for `address`, or what keeps this machine from having one.
pub(crate) fn new_id(address: Address) -> Result<Id, Error> {
    if address.transport() != TransportType::RDMA {
        return Err(Error::Unsupported(format!("{address} is not an rdma:// address")));
    }
    let library = Library::get()?;
    Id::new(library).map_err(|error| match error.kind() {
        _ if library.device_count() == 0 => {
            Error::Down(format!("this machine has no RDMA device: {HOW_TO_GET_A_DEVICE}"))
        }
        ErrorKind::NotFound | ErrorKind::PermissionDenied => Error::Down(format!(
            "{error}; run `modprobe rdma_ucm` and allow access to /dev/infiniband"
        )),
        _ => Error::Io(error),
    })
}

/// Makes a domain on the device's thread, since pinning a pool would stall this one.
pub(crate) async fn new_domain(
    device: &Arc<Device>,
    pool: Option<&Pool>,
    role: Role,
) -> io::Result<Arc<Domain>> {
    let (own, pool) = (Arc::clone(device), pool.cloned());
    device.control.run(move || Domain::new(own, pool, role)).await
}

/// The error that `event` ends a connection with, if it does.
pub(crate) fn ending(event: IdEvent) -> Option<Error> {
    match event {
        IdEvent::Disconnected | IdEvent::Rejected(_) | IdEvent::Unreachable(_) => {
            Some(Error::Closed)
        }
        IdEvent::DeviceRemoved => Some(Error::Down("the RDMA device was removed".to_owned())),
        IdEvent::AddressMoved => {
            Some(Error::Down("the address has left its RDMA device".to_owned()))
        }
        IdEvent::Resolved | IdEvent::Request(_) | IdEvent::Established(_) => None,
    }
}

/// Waits for the connection manager to end an established connection.
pub(crate) fn poll_end(queue_pair: &mut QueuePair, cx: &mut Context<'_>) -> Poll<Error> {
    loop {
        let event = ready!(queue_pair.poll_event(cx));
        if let Some(error) = event.map_or_else(|error| Some(Error::Io(error)), ending) {
            return Poll::Ready(error);
        }
    }
}

/// Remembers that a connection has failed. The cause is told once.
#[derive(Default)]
pub(crate) struct Failure {
    has_failed: bool,
    cause: Option<Error>,
}

impl Failure {
    /// Keeps only the first error, of which later ones are echoes.
    pub(crate) fn record(&mut self, cause: Error) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.cause = Some(cause);
        }
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed
    }

    #[inline]
    pub(crate) fn check(&mut self) -> Result<(), Error> {
        if self.has_failed { Err(self.cause.take().unwrap_or(Error::Closed)) } else { Ok(()) }
    }
}
