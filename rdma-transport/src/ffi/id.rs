//! RDMA CM ids: the sockets of RDMA. Each has an event channel to itself.

use std::ffi::c_int;
use std::io;
use std::mem::ManuallyDrop;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use nvmeof_fabrics::rdma::Reject;
use socket2::SockAddr;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::sys::*;
use super::{Device, Library, check, created, failed, set_nonblocking};

const RESOLVE_TIMEOUT_MS: c_int = 3000;
const BACKLOG: c_int = 1024;
/// Reject reasons of InfiniBand's connection manager.
const INVALID_SERVICE_ID: c_int = 8;
const STALE_CONNECTION: c_int = 10;

/// Something that the connection manager reports.
pub(crate) enum IdEvent {
    /// The address or the route is known.
    Resolved,
    /// A peer wants to connect, or did but we lacked the resources to hear it out.
    Request(io::Result<ConnectRequest>),
    /// The connection is up. This holds the peer's private data.
    Established(Vec<u8>),
    Rejected(Rejection),
    /// The peer cannot be found, or does not answer.
    Unreachable(io::Error),
    Disconnected,
    DeviceRemoved,
    /// The address has moved to another device, as when a bond fails over.
    AddressMoved,
}

/// Why the peer, or its connection manager, refused a connection.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    ByTarget(Reject),
    NoListener,
    /// It still has a connection to an earlier queue pair of our number, which it ends now.
    Stale,
    /// A reject reason of InfiniBand's connection manager, or a negative error number.
    Other(c_int),
}

impl Rejection {
    fn new(status: c_int, private_data: &[u8]) -> Self {
        match (status, Reject::parse(private_data)) {
            (STALE_CONNECTION, _) => Self::Stale,
            (_, Some(reason)) => Self::ByTarget(reason),
            _ if status == INVALID_SERVICE_ID || status == -libc::ECONNREFUSED => Self::NoListener,
            _ => Self::Other(status),
        }
    }
}

/// A peer's wish to connect.
pub(crate) struct ConnectRequest {
    pub(crate) id: Id,
    pub(crate) private_data: Vec<u8>,
    /// How many RDMA READs the peer can answer at a time.
    pub(crate) reads_answered: u8,
}

struct Channel {
    library: &'static Library,
    raw: NonNull<rdma_event_channel>,
}

impl Channel {
    fn new(library: &'static Library) -> io::Result<Self> {
        // SAFETY: the call has no preconditions.
        let raw = unsafe { (library.rdma_create_event_channel)() };
        let channel = Self { library, raw: created("open the RDMA connection manager", raw)? };
        set_nonblocking(channel.fd())?;
        Ok(channel)
    }

    fn fd(&self) -> RawFd {
        // SAFETY: the channel is alive.
        unsafe { self.raw.as_ref().fd }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the one id that used the channel has been destroyed.
        unsafe { (self.library.rdma_destroy_event_channel)(self.raw.as_ptr()) }
    }
}

/// Owns an id and its channel, and nothing else.
pub(super) struct RawId {
    raw: NonNull<rdma_cm_id>,
    channel: Channel,
}

// SAFETY: librdmacm ties neither ids nor channels to a thread.
unsafe impl Send for RawId {}

impl RawId {
    pub(super) fn library(&self) -> &'static Library {
        self.channel.library
    }

    pub(super) fn fields(&self) -> &rdma_cm_id {
        // SAFETY: the id is alive, and changes only in calls that borrow its owner mutably.
        unsafe { self.raw.as_ref() }
    }
}

impl Drop for RawId {
    fn drop(&mut self) {
        // SAFETY: its queue pair is gone, and every event was acknowledged when it was taken.
        unsafe { (self.library().rdma_destroy_id)(self.raw.as_ptr()) };
    }
}

/// A listener, or one end of a connection.
pub(crate) struct Id {
    raw: ManuallyDrop<RawId>,
    device: Option<Arc<Device>>,
    /// Made at the first poll, so that it belongs to the runtime that the id ends up in.
    readiness: Option<AsyncFd<RawFd>>,
    /// What the peer is told if its request is dropped without being accepted.
    pub(super) refusal: Option<Reject>,
}

impl Id {
    pub(crate) fn new(library: &'static Library) -> io::Result<Self> {
        let channel = Channel::new(library)?;
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is alive, and `RawId` keeps it so for as long as the id.
        check("create an RDMA CM id", unsafe {
            (library.rdma_create_id)(
                channel.raw.as_ptr(),
                &raw mut raw,
                ptr::null_mut(),
                RDMA_PS_TCP,
            )
        })?;
        Ok(Self::wrap(RawId { raw: created("create an RDMA CM id", raw)?, channel }))
    }

    fn wrap(raw: RawId) -> Self {
        Self { raw: ManuallyDrop::new(raw), device: None, readiness: None, refusal: None }
    }

    pub(super) fn as_ptr(&mut self) -> *mut rdma_cm_id {
        self.raw.raw.as_ptr()
    }

    /// The device that the id is bound to. A wildcard listener has none.
    pub(crate) fn device(&self) -> Option<&Arc<Device>> {
        self.device.as_ref()
    }

    /// The number of the port on that device.
    pub(crate) fn device_port(&self) -> u8 {
        self.raw.fields().port_num
    }

    pub(crate) fn local(&self) -> SocketAddr {
        socket_address(&self.raw.fields().source)
    }

    pub(crate) fn peer(&self) -> SocketAddr {
        socket_address(&self.raw.fields().destination)
    }

    pub(crate) fn set_tos(&mut self, tos: u8) -> io::Result<()> {
        self.set_option("set the type of service", RDMA_OPTION_ID_TOS, tos)
    }

    /// Keeps an IPv6 listener from taking IPv4 connections too.
    pub(crate) fn set_only_v6(&mut self) -> io::Result<()> {
        self.set_option::<c_int>("listen on IPv6 alone", RDMA_OPTION_ID_AFONLY, 1)
    }

    fn set_option<T>(&mut self, action: &str, name: c_int, value: T) -> io::Result<()> {
        let (set, value) = (self.raw.library().rdma_set_option, ptr::from_ref(&value).cast());
        // SAFETY: the id is alive, and the value is as long as we say.
        check(action, unsafe { set(self.as_ptr(), RDMA_OPTION_ID, name, value, size_of::<T>()) })
    }

    /// Binds a new id. The error is the bare one of the system.
    pub(crate) fn bind(mut self, address: SocketAddr) -> io::Result<Self> {
        let (bind, address) = (self.raw.library().rdma_bind_addr, SockAddr::from(address));
        // SAFETY: the id is alive, and the address is whole.
        if unsafe { bind(self.as_ptr(), address.as_ptr().cast()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        self.find_device()?;
        Ok(self)
    }

    pub(crate) fn listen(&mut self) -> io::Result<()> {
        // SAFETY: the id is alive.
        check("listen", unsafe { (self.raw.library().rdma_listen)(self.as_ptr(), BACKLOG) })
    }

    /// Starts to look for the device that leads to `peer`, from `source` if one is given.
    pub(crate) fn resolve_address(
        &mut self,
        source: Option<SocketAddr>,
        peer: SocketAddr,
    ) -> io::Result<()> {
        let (resolve, peer) = (self.raw.library().rdma_resolve_addr, SockAddr::from(peer));
        let source = source.map(SockAddr::from);
        let source = source.as_ref().map_or(ptr::null(), |source| source.as_ptr().cast());
        // SAFETY: the id is alive, the addresses are whole, and the source may be null.
        check("resolve the address", unsafe {
            resolve(self.as_ptr(), source, peer.as_ptr().cast(), RESOLVE_TIMEOUT_MS)
        })
    }

    /// Starts to look for a route, once the address is resolved.
    pub(crate) fn resolve_route(&mut self) -> io::Result<()> {
        if self.device.is_none() {
            return Err(io::ErrorKind::NotConnected.into());
        }
        let resolve = self.raw.library().rdma_resolve_route;
        // SAFETY: the id is alive and has a device.
        check("resolve the route", unsafe { resolve(self.as_ptr(), RESOLVE_TIMEOUT_MS) })
    }

    /// Answers a connection request with `reason`.
    pub(crate) fn reject(mut self, reason: Reject) {
        self.refusal = Some(reason);
    }

    pub(crate) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<IdEvent>> {
        loop {
            let readiness = match &mut self.readiness {
                Some(readiness) => readiness,
                empty => {
                    let fd = self.raw.channel.fd();
                    // SAFETY: the channel stays open until `drop` has cleared `readiness`.
                    empty
                        .insert(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
                }
            };
            let mut guard = ready!(readiness.poll_read_ready(cx))?;
            let Ok(notice) = guard.try_io(|_| take_notice(&mut self.raw)) else { continue };
            let notice = notice.map_err(|error| failed("read an RDMA CM event", error))?;
            if let Some(event) = self.interpret(notice)? {
                return Poll::Ready(Ok(event));
            }
        }
    }

    fn interpret(&mut self, notice: Notice) -> io::Result<Option<IdEvent>> {
        let Notice { kind, status, private_data, reads_answered, new_id } = notice;
        if let Some(new_id) = new_id {
            let request = new_id.and_then(|mut id| {
                id.find_device()?;
                Ok(ConnectRequest { id, private_data, reads_answered })
            });
            return Ok(Some(IdEvent::Request(request)));
        }
        Ok(Some(match kind {
            RDMA_CM_EVENT_ADDR_RESOLVED | RDMA_CM_EVENT_ROUTE_RESOLVED => {
                self.find_device()?;
                IdEvent::Resolved
            }
            RDMA_CM_EVENT_ADDR_ERROR
            | RDMA_CM_EVENT_ROUTE_ERROR
            | RDMA_CM_EVENT_CONNECT_ERROR
            | RDMA_CM_EVENT_UNREACHABLE => IdEvent::Unreachable(match status {
                ..-1 => io::Error::from_raw_os_error(status.saturating_abs()),
                _ => io::ErrorKind::HostUnreachable.into(),
            }),
            RDMA_CM_EVENT_ESTABLISHED => IdEvent::Established(private_data),
            RDMA_CM_EVENT_REJECTED => IdEvent::Rejected(Rejection::new(status, &private_data)),
            RDMA_CM_EVENT_DISCONNECTED => IdEvent::Disconnected,
            RDMA_CM_EVENT_ADDR_CHANGE => IdEvent::AddressMoved,
            RDMA_CM_EVENT_DEVICE_REMOVAL => {
                self.device.iter().for_each(|device| device.mark_removed());
                IdEvent::DeviceRemoved
            }
            _ => return Ok(None),
        }))
    }

    fn find_device(&mut self) -> io::Result<()> {
        if self.device.is_none() {
            self.device = Device::acquire(&self.raw)?;
        }
        Ok(())
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        if let Some(reason) = self.refusal {
            // SAFETY: the id is alive.
            unsafe { reject(self.raw.library(), self.as_ptr(), reason) };
        }
        self.readiness = None;
        // SAFETY: the field is not used again.
        let mut raw = unsafe { ManuallyDrop::take(&mut self.raw) };
        if let Some(device) = &self.device {
            // The owner may have given up on an error that came just before this news.
            let mut unread = std::iter::from_fn(|| take_notice(&mut raw).ok()).take(8);
            if unread.any(|notice| notice.kind == RDMA_CM_EVENT_DEVICE_REMOVAL) {
                device.mark_removed();
            }
            device.release(raw);
        }
    }
}

/// A copy of an event that has been acknowledged.
struct Notice {
    kind: u32,
    status: c_int,
    private_data: Vec<u8>,
    reads_answered: u8,
    new_id: Option<io::Result<Id>>,
}

fn take_notice(id: &mut RawId) -> io::Result<Notice> {
    let library = id.library();
    let mut raw = ptr::null_mut();
    // SAFETY: the channel is alive and does not block.
    if unsafe { (library.rdma_get_cm_event)(id.channel.raw.as_ptr(), &raw mut raw) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the event and its private data are valid until it is acknowledged, after the copy.
    let (event, private_data) = unsafe {
        let event = raw.read();
        let private_data = NonNull::new(event.conn.private_data.cast_mut()).map(|start| {
            std::slice::from_raw_parts(start.as_ptr(), event.conn.private_data_len.into()).to_vec()
        });
        (library.rdma_ack_cm_event)(raw);
        (event, private_data.unwrap_or_default())
    };
    let new_id = NonNull::new(event.id).filter(|_| event.event == RDMA_CM_EVENT_CONNECT_REQUEST);
    Ok(Notice {
        kind: event.event,
        status: event.status,
        private_data,
        // The connection manager has already turned the peer's numbers to our point of view.
        reads_answered: event.conn.initiator_depth,
        // SAFETY: a connection request hands us a new id.
        new_id: new_id.map(|raw| unsafe { adopt(library, raw) }),
    })
}

/// Moves the id of a connection request from the listener's channel to one of its own.
///
/// # Safety
///
/// `raw` is alive, has no unacknowledged event, and has no other owner.
unsafe fn adopt(library: &'static Library, raw: NonNull<rdma_cm_id>) -> io::Result<Id> {
    let moved = Channel::new(library).and_then(|channel| {
        // SAFETY: both are alive.
        let result = unsafe { (library.rdma_migrate_id)(raw.as_ptr(), channel.raw.as_ptr()) };
        check("take over a connection request", result)?;
        let mut id = Id::wrap(RawId { raw, channel });
        id.refusal = Some(Reject::NO_RESOURCES);
        Ok(id)
    });
    // SAFETY: after a failure nothing else owns the id.
    moved.inspect_err(|_| unsafe {
        reject(library, raw.as_ptr(), Reject::NO_RESOURCES);
        (library.rdma_destroy_id)(raw.as_ptr());
    })
}

/// # Safety
///
/// `id` is alive.
unsafe fn reject(library: &Library, id: *mut rdma_cm_id, reason: Reject) {
    // SAFETY: the data is as long as we say. A failure means that the peer has gone.
    unsafe { (library.rdma_reject)(id, reason.emit().as_ptr(), Reject::SIZE as u8) };
}

fn socket_address(storage: &libc::sockaddr_storage) -> SocketAddr {
    let start = ptr::from_ref(storage);
    match c_int::from(storage.ss_family) {
        libc::AF_INET => {
            // SAFETY: the storage is large enough and aligned for any address, and initialised.
            let v4 = unsafe { start.cast::<libc::sockaddr_in>().read() };
            (v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into()
        }
        libc::AF_INET6 => {
            // SAFETY: as above.
            let v6 = unsafe { start.cast::<libc::sockaddr_in6>().read() };
            let ip = std::net::Ipv6Addr::from(v6.sin6_addr.s6_addr);
            let scope = if ip.is_unicast_link_local() { v6.sin6_scope_id } else { 0 };
            SocketAddrV6::new(ip, u16::from_be(v6.sin6_port), 0, scope).into()
        }
        _ => (Ipv4Addr::UNSPECIFIED, 0).into(),
    }
}
