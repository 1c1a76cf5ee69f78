//! Trying the target. This only reads, and goes to no address that the target names.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nvme_proto::register::Property;
use nvme_proto::{ControllerId, Lba, Nsid, Status};
use nvmeof_discovery::{Entry, Log, SubsystemType};
use nvmeof_fabrics::{ConnectParameter, Nqn, TransportType};
use nvmeof_host::{ConnectOptions, Controller, Error};
use nvmeof_transport::host::{Connector, Queue, QueueOptions};
use nvmeof_transport::{Address, Error as TransportError, async_trait};
use socket2::{Domain, Socket, Type};

use crate::identify::Protection;
use crate::machine::kernel::Destination;
use crate::remote::{SubsystemArgs, url};

const SAMPLES: usize = 200;
const SAMPLING_TIME: Duration = Duration::from_millis(300);
/// Several of the largest frames.
const LARGE_READ: u32 = 64 << 10;

pub(super) struct Probe {
    pub(super) host_nqn: Nqn,
    pub(super) discovery: Result<Listing, Fault>,
    /// The payload of a TCP segment, which is what the smaller MTU of the two ends allows.
    pub(super) segment_size: Option<u32>,
    pub(super) visit: Option<Result<Visit, Fault>>,
}

/// The gist of a discovery log.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) subsystems_here: usize,
    /// Where else it points, for subsystems or for more discovery.
    pub(super) elsewhere: Vec<Address>,
}

pub(super) struct Visit {
    pub(super) nqn: Nqn,
    pub(super) model: String,
    pub(super) security: Protection,
    /// Of a command that touches no disk.
    pub(super) round_trip: Result<Latency, Fault>,
    /// Unless there is no namespace.
    pub(super) reads: Option<Result<Reads, Fault>>,
}

pub(super) struct Reads {
    pub(super) nsid: Nsid,
    pub(super) one_block: Latency,
    /// How many bytes one large read brought.
    pub(super) large: Result<usize, Fault>,
}

#[derive(Clone, Copy)]
pub(super) struct Latency {
    pub(super) median: Duration,
    pub(super) worst: Duration,
}

pub(super) struct Fault {
    pub(super) kind: FaultKind,
    pub(super) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FaultKind {
    /// This machine cannot run the transport.
    Local,
    Unreachable,
    NotListening,
    /// The peer hung up, or does not speak the protocol.
    Garbled,
    /// The transport's small handshake went through, and then an answer did not come.
    Stalled,
    HostNotAllowed,
    NoSuchSubsystem,
    Security,
    Other,
}

impl Fault {
    fn new(error: &Error, address: Address, was_reached: bool) -> Self {
        let kind = match error {
            Error::Refused(refusal)
                if refusal.parameter() == Some(ConnectParameter::SUBSYSTEM_NQN) =>
            {
                FaultKind::NoSuchSubsystem
            }
            _ if error.is(Status::CONNECT_INVALID_HOST) => FaultKind::HostNotAllowed,
            _ if error.is(Status::AUTHENTICATION_REQUIRED) => FaultKind::Security,
            Error::Authentication(_) => FaultKind::Security,
            Error::Unsupported(lack) if lack.contains("DH-HMAC-CHAP") || lack.contains("TLS") => {
                FaultKind::Security
            }
            Error::Timeout { .. } if was_reached => FaultKind::Stalled,
            Error::Timeout { .. } => FaultKind::Unreachable,
            Error::Transport(error) => match &**error {
                TransportError::Unsupported(_) => FaultKind::Local,
                TransportError::Tls(_) => FaultKind::Security,
                // An RDMA target hangs up when the packets that it sends again are lost too.
                TransportError::Closed if address.transport() == TransportType::RDMA => {
                    FaultKind::Stalled
                }
                TransportError::Down(_) => FaultKind::Unreachable,
                TransportError::Io(error) => match error.kind() {
                    ErrorKind::ConnectionRefused => FaultKind::NotListening,
                    ErrorKind::TimedOut if was_reached => FaultKind::Stalled,
                    ErrorKind::TimedOut
                    | ErrorKind::HostUnreachable
                    | ErrorKind::NetworkUnreachable => FaultKind::Unreachable,
                    ErrorKind::OutOfMemory
                    | ErrorKind::AddrNotAvailable
                    | ErrorKind::PermissionDenied => FaultKind::Local,
                    _ => FaultKind::Other,
                },
                _ => FaultKind::Garbled,
            },
            _ => FaultKind::Other,
        };
        Self { kind, message: crate::remote::without_address(error) }
    }

    /// Whether asking for another subsystem at the same address would end the same way.
    pub(super) fn is_about_the_path(&self) -> bool {
        use FaultKind::{Local, NotListening, Stalled, Unreachable};
        matches!(self.kind, Local | Unreachable | NotListening | Stalled)
    }
}

/// Remembers whether the transport has ever come up.
#[derive(Debug)]
struct TrackingConnector {
    connector: Arc<dyn Connector>,
    has_reached: AtomicBool,
}

#[async_trait]
impl Connector for TrackingConnector {
    async fn connect(
        &self,
        address: Address,
        options: &QueueOptions,
    ) -> Result<Box<dyn Queue>, TransportError> {
        let queue = self.connector.connect(address, options).await?;
        self.has_reached.store(true, Relaxed);
        Ok(queue)
    }

    fn supports_tls(&self) -> bool {
        self.connector.supports_tls()
    }
}

pub(super) async fn run(target: &SubsystemArgs) -> crate::Result<Probe> {
    let (address, mut options) = (target.remote.address, target.remote.options()?);
    let tracker = Arc::new(TrackingConnector {
        connector: target.remote.connector()?,
        has_reached: false.into(),
    });
    let fault = |error: Error| Fault::new(&error, address, tracker.has_reached.load(Relaxed));

    let log = nvmeof_host::discover(tracker.clone(), address, &options).await.map_err(fault);
    let is_dead_end = log.as_ref().is_err_and(Fault::is_about_the_path);
    let entry = log
        .iter()
        .flat_map(|log| offered(log, address))
        .find(|entry| target.nqn.as_ref().is_none_or(|nqn| entry.nqn == *nqn));
    options.io_queues = 1;
    options.controller_id = (target.controller_id.map(ControllerId))
        .or(entry.map(|entry| entry.controller_id))
        .unwrap_or(options.controller_id);
    let visit = match target.nqn.as_ref().or(entry.map(|entry| &entry.nqn)) {
        Some(nqn) if !is_dead_end => {
            Some(visit(tracker.clone(), address, nqn, &options).await.map_err(fault))
        }
        _ => None,
    };

    let has_segments =
        address.transport() == TransportType::TCP && tracker.has_reached.load(Relaxed);
    let destination = Destination::new(address, &options);
    Ok(Probe {
        segment_size: has_segments
            .then(|| segment_size(&destination, options.connect_timeout).ok())
            .flatten(),
        host_nqn: options.host_nqn,
        discovery: log.map(|log| Listing::new(&log, address)),
        visit,
    })
}

/// Whether an entry is for `address`. Some targets list the wildcard that they listen on.
fn is_at(entry: &Entry, address: Address) -> bool {
    url(entry, address).is_some_and(|url| {
        let (listed, given) = (url.socket(), address.socket());
        url.transport() == address.transport()
            && listed.port() == given.port()
            && (listed.ip() == given.ip() || listed.ip().is_unspecified())
    })
}

fn offered(log: &Log, address: Address) -> impl Iterator<Item = &Entry> {
    let subsystems = log.entries.iter().filter(|entry| entry.subsystem_type == SubsystemType::NVM);
    subsystems.filter(move |entry| is_at(entry, address))
}

impl Listing {
    fn new(log: &Log, address: Address) -> Self {
        let leads_on = |entry: &&Entry| {
            matches!(entry.subsystem_type, SubsystemType::NVM | SubsystemType::REFERRAL)
                && !is_at(entry, address)
        };
        let elsewhere = log.entries.iter().filter(leads_on).filter_map(|it| url(it, address));
        Self { subsystems_here: offered(log, address).count(), elsewhere: elsewhere.collect() }
    }
}

async fn visit(
    connector: Arc<dyn Connector>,
    address: Address,
    nqn: &Nqn,
    options: &ConnectOptions,
) -> Result<Visit, Error> {
    let controller = Controller::connect(connector, address, nqn, options).await?;
    let fault = |error| Fault::new(&error, address, true);
    let round_trip = time(async || controller.property(Property::CSTS).await.map(drop)).await;
    let reads = reads(&controller).await.map_err(fault).transpose();
    _ = controller.shutdown().await;
    let model = controller.identity().mn.to_string();
    let security = Protection::of(&controller);
    Ok(Visit { nqn: nqn.clone(), model, security, round_trip: round_trip.map_err(fault), reads })
}

async fn reads(controller: &Controller) -> Result<Option<Reads>, Error> {
    let Some(&nsid) = controller.namespaces().await?.first() else { return Ok(None) };
    let disk = controller.open_queue(1).await?.namespace(nsid).await?;
    let one_block = time(async || disk.read(Lba(0), 1).await.map(drop)).await?;
    let info = disk.info();
    let blocks = LARGE_READ.div_ceil(info.block_size.max(1)).min(info.max_blocks);
    let large = disk.read(Lba(0), info.blocks.min(blocks.into()) as u32).await;
    let large = large
        .map(|data| data.len())
        .map_err(|error| Fault::new(&error, controller.address(), true));
    Ok(Some(Reads { nsid, one_block, large }))
}

async fn time(command: impl AsyncFn() -> Result<(), Error>) -> Result<Latency, Error> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || times.len() < SAMPLES && start.elapsed() < SAMPLING_TIME {
        let sent = Instant::now();
        command().await?;
        times.push(sent.elapsed());
    }
    times.sort();
    Ok(Latency { median: times[times.len() / 2], worst: times[times.len() - 1] })
}

fn segment_size(destination: &Destination, timeout: Duration) -> io::Result<u32> {
    let socket = Socket::new(Domain::for_address(destination.address), Type::STREAM, None)?;
    if let Some(interface) = &destination.interface {
        socket.bind_device(Some(interface.as_bytes()))?;
    }
    if let Some(source) = destination.source {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    socket.connect_timeout(&destination.address.into(), timeout)?;
    socket.tcp_mss()
}
