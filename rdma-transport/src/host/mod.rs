//! The host's half: opening a connection.

mod queue;

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::sync::Arc;

use nvme_proto::{CompletionEntry, ControllerId, QueueId, SubmissionEntry};
use nvmeof_fabrics::rdma::{Accept, Request};
use nvmeof_transport::host::QueueOptions;
use nvmeof_transport::{Address, Error};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::queue::Queue;
use crate::ffi::{
    CompletionQueue, Id, IdEvent, QueuePair, Receives, Rejection, Role, SPARE_SENDS, Shape,
};
use crate::manager::{self, HOW_TO_GET_A_DEVICE};

const ATTEMPTS: usize = 3;

pub(crate) async fn connect(
    address: Address,
    options: &QueueOptions,
    wants_windows: Option<bool>,
) -> Result<Queue, Error> {
    if options.tls.is_some() {
        return Err(Error::Unsupported("NVMe/RDMA has no TLS; use tcp://".to_owned()));
    }
    for _ in 0..ATTEMPTS {
        if let Some(queue) = attempt(address, options, wants_windows).await? {
            return Ok(queue);
        }
    }
    Err(refused(&Rejection::Stale))
}

/// Gives `None` if the target had a stale connection, which this attempt has ended.
async fn attempt(
    address: Address,
    options: &QueueOptions,
    wants_windows: Option<bool>,
) -> Result<Option<Queue>, Error> {
    let source = source(address, options)?;
    let mut id = manager::new_id(address)?;
    if let Some(tos) = options.tos {
        id.set_tos(tos)?;
    }
    id.resolve_address(source, address.socket()).map_err(|error| match source {
        Some(source) => Error::Down(format!("no RDMA device has {} ({error})", source.ip())),
        None => no_route(error),
    })?;
    resolved(&mut id).await?;
    id.resolve_route().map_err(no_route)?;
    resolved(&mut id).await?;
    let device = Arc::clone(id.device().ok_or_else(|| no_route(ErrorKind::NotFound.into()))?);

    let depth = options.depth;
    // One receive more than the depth shows up a target that answers too much.
    let receives =
        depth.checked_add(1).filter(|&count| usize::from(count) <= device.max_receives());
    let receives = receives.ok_or_else(|| {
        Error::Unsupported(format!("{} cannot have a queue of depth {depth}", device.name()))
    })?;
    // A command may bind a window, be sent, and close the window.
    let sends = (3 * usize::from(depth) + SPARE_SENDS).min(device.max_sends());
    let takes_data = options.id != QueueId::ADMIN && device.can_gather();
    let capsule_data_size = if takes_data { options.capsule_data_size } else { 0 };
    // If this fails, so may a registration, whose error names the limit.
    let Rlimit { maximum, .. } = getrlimit(Resource::Memlock);
    _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
    let domain = manager::new_domain(&device, options.pool.as_ref(), Role::Host).await?;
    let completions =
        CompletionQueue::new(&device, sends + usize::from(receives), options.id.0.into())?;
    let mut queue_pair = QueuePair::new(
        id,
        &domain,
        &completions.shared,
        Shape {
            sends,
            message_size: SubmissionEntry::SIZE,
            gathers: capsule_data_size > 0,
            receives: Receives::Own { count: receives, size: CompletionEntry::SIZE },
            mappings: depth,
            windows: wants_windows.unwrap_or(!device.is_soft_roce()),
        },
    )?;

    let mut request = Request::new(options.id, depth.into(), depth);
    request.controller_id = options.controller.unwrap_or(ControllerId(0));
    queue_pair.connect(&request.emit(), device.max_reads_answered(), 0).map_err(|error| {
        // siw learns of this within the call.
        let is_refused = error.kind() == ErrorKind::ConnectionRefused;
        if is_refused { refused(&Rejection::NoListener) } else { Error::Io(error) }
    })?;
    match rejection(&mut queue_pair).await? {
        None => Ok(Some(Queue::new(queue_pair, completions, depth, capsule_data_size))),
        Some(Rejection::Stale) => Ok(None),
        Some(rejection) => Err(refused(&rejection)),
    }
}

/// RDMA CM cannot bind to an interface, so one of the interface's addresses stands for it.
fn source(peer: Address, options: &QueueOptions) -> Result<Option<SocketAddr>, Error> {
    let wanted = options.source_for(peer)?;
    let Some(name) = &options.interface else { return Ok(wanted) };
    let peer = peer.socket().ip();
    let fits = |local: &SocketAddr| match wanted {
        Some(wanted) => wanted.ip() == local.ip(),
        None => local.is_ipv4() == peer.is_ipv4(),
    };
    let shared_prefix = |local: &SocketAddr| (bits(local.ip()) ^ bits(peer)).leading_zeros();
    let own = if_addrs::get_if_addrs()?.into_iter().filter(|interface| interface.name == *name);
    let nearest = own.map(socket_of).rev().filter(fits).max_by_key(shared_prefix);
    nearest.map(Some).ok_or_else(|| {
        Error::Down(match wanted {
            Some(wanted) => format!("no interface {name} has the address {}", wanted.ip()),
            None => format!("no interface {name} has an address that can reach {peer}"),
        })
    })
}

fn socket_of(interface: if_addrs::Interface) -> SocketAddr {
    match (interface.ip(), interface.index) {
        (IpAddr::V6(ip), Some(scope)) if ip.is_unicast_link_local() => {
            SocketAddrV6::new(ip, 0, 0, scope).into()
        }
        (ip, _) => (ip, 0).into(),
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

async fn resolved(id: &mut Id) -> Result<(), Error> {
    loop {
        match poll_fn(|cx| id.poll_event(cx)).await? {
            IdEvent::Resolved => return Ok(()),
            IdEvent::Unreachable(error) => return Err(no_route(error)),
            event => manager::ending(event).map_or(Ok(()), Err)?,
        }
    }
}

/// Waits for the target's answer, which is `None` if it accepts.
async fn rejection(queue_pair: &mut QueuePair) -> Result<Option<Rejection>, Error> {
    loop {
        match poll_fn(|cx| queue_pair.poll_event(cx)).await? {
            IdEvent::Established(answer) => {
                return Accept::parse(&answer).map(|_| None).map_err(|fault| {
                    Error::protocol(format!("the target's answer is not NVMe/RDMA: {fault}"))
                });
            }
            IdEvent::Rejected(rejection) => return Ok(Some(rejection)),
            IdEvent::Unreachable(error) => {
                let message = format!("the target does not answer over RDMA: {error}");
                return Err(Error::Io(io::Error::new(error.kind(), message)));
            }
            event => manager::ending(event).map_or(Ok(()), Err)?,
        }
    }
}

fn refused(rejection: &Rejection) -> Error {
    let message = match rejection {
        Rejection::ByTarget(reason) => format!("the target rejected the connection: {reason}"),
        Rejection::NoListener => "connection refused: no NVMe/RDMA target listens there".to_owned(),
        Rejection::Stale => "connection refused: the target keeps a stale connection".to_owned(),
        Rejection::Other(status) => {
            format!("connection refused by the target's connection manager, with status {status}")
        }
    };
    Error::Io(io::Error::new(ErrorKind::ConnectionRefused, message))
}

fn no_route(error: io::Error) -> Error {
    Error::Down(format!("no RDMA device reaches this address ({error}): {HOW_TO_GET_A_DEVICE}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_stands_for_its_address() {
        let source = |url: &str, address: Option<&str>, interface: &str| {
            let mut options = QueueOptions::new(QueueId::ADMIN, 2);
            options.source = address.map(|address| address.parse().unwrap());
            options.interface = Some(interface.to_owned());
            Some(source(url.parse().unwrap(), &options).ok()??.to_string())
        };
        assert_eq!(source("rdma://127.0.0.9", None, "lo").unwrap(), "127.0.0.1:0");
        assert_eq!(source("rdma://[::1]", None, "lo").unwrap(), "[::1]:0");
        assert_eq!(source("rdma://127.0.0.9", Some("127.0.0.1"), "lo").unwrap(), "127.0.0.1:0");
        assert_eq!(source("rdma://127.0.0.9", Some("192.0.2.1"), "lo"), None);
        assert_eq!(source("rdma://127.0.0.9", None, "no-such-name"), None);
    }
}
