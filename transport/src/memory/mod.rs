//! A fabric inside one process, for tests and simulations.
//!
//! It holds a target to the contract of [`target::Queue`](crate::target::Queue): a call that the
//! contract forbids panics. The host's half checks nothing, so a test can send any command.
//!
//! In place of TLS it compares the two sides' keys, under the port's policy.

mod delay;
mod host_queue;
mod link;
mod listener;
mod target_queue;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use nvmeof_fabrics::TransportType;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use self::delay::Chance;
use self::host_queue::HostQueue;
use self::link::{Link, Wire};
use self::listener::{MemoryListener, Request};
use crate::host::{self, Connector, QueueOptions};
use crate::target::{Fabric, ListenOptions, Listener};
use crate::{Address, Error};

/// The most data that a capsule carries.
const CAPSULE_DATA_SIZE: usize = 8192;
/// Where the search for a free port starts.
const FIRST_PICKED_PORT: u16 = 49152;

/// A network of `loop://` addresses. Clones refer to the same network.
///
/// It is both a [`Fabric`] and a [`Connector`], and its two ends may be on different threads.
#[derive(Clone, Debug, Default)]
pub struct MemoryFabric(Arc<Mutex<Network>>);

#[derive(Debug, Default)]
struct Network {
    chance: Chance,
    ports: Vec<Port>,
    links: Vec<Weak<Link>>,
    held: Vec<SocketAddr>,
    unreachable: Vec<SocketAddr>,
    last_peer_port: u16,
}

#[derive(Debug)]
struct Port {
    socket: SocketAddr,
    requests: mpsc::UnboundedSender<Request>,
}

impl MemoryFabric {
    /// A network that delivers everything at once and in order.
    pub fn new() -> Self {
        Self::default()
    }

    /// A network that delays and reorders as RDMA does.
    ///
    /// Commands and completions keep their order. Fetches finish in any order, buffers come back
    /// some time after their completion, and only some of the writes that fit travel in the
    /// capsule. On one thread with tokio's clock paused, a seed always gives the same run.
    pub fn with_seed(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Network { chance: Chance::seeded(seed), ..Network::default() })))
    }

    /// Breaks the connections to `address`. Both ends see them close.
    pub fn cut(&self, address: Address) {
        self.0.lock().each_wire(address, Wire::cut);
    }

    /// Breaks the connections to `address` so that only the hosts see them close.
    ///
    /// The target still receives and can fetch what was sent, and its answers are lost. A later
    /// [`cut`](Self::cut) tells it.
    pub fn cut_silently(&self, address: Address) {
        self.0.lock().each_wire(address, Wire::cut_silently);
    }

    /// Says whether new connections to `address` get through. Open ones are not affected.
    pub fn set_reachable(&self, address: Address, reachable: bool) {
        set_listed(&mut self.0.lock().unreachable, address, !reachable);
    }

    /// Keeps the data of I/O commands to `address` from arriving until [`release`](Self::release).
    ///
    /// The commands arrive, with no data in their capsules, and their fetches wait. Admin and
    /// Fabrics commands are not held, so hosts can still connect.
    pub fn hold(&self, address: Address) {
        self.set_held(address, true);
    }

    /// Ends a [`hold`](Self::hold).
    pub fn release(&self, address: Address) {
        self.set_held(address, false);
    }

    /// How many fetches wait for the [`release`](Self::release) of `address`.
    pub fn held_fetches(&self, address: Address) -> usize {
        let mut count = 0;
        self.0.lock().each_wire(address, |wire| count += wire.held_fetches);
        count
    }

    fn set_held(&self, address: Address, held: bool) {
        let mut network = self.0.lock();
        set_listed(&mut network.held, address, held);
        network.each_wire(address, |wire| wire.set_held(held));
    }
}

impl Network {
    fn each_wire(&self, address: Address, mut action: impl FnMut(&mut Wire)) {
        for link in self.links.iter().filter_map(Weak::upgrade) {
            if covers(address.socket(), link.local.socket()) {
                action(&mut link.wire.lock());
            }
        }
    }

    fn bind(&mut self, wanted: SocketAddr) -> io::Result<SocketAddr> {
        self.ports.retain(|port| !port.requests.is_closed());
        let numbers = match wanted.port() {
            0 => FIRST_PICKED_PORT..=u16::MAX,
            number => number..=number,
        };
        let clash = |a, b| covers(a, b) || covers(b, a);
        numbers
            .map(|number| SocketAddr::new(wanted.ip(), number))
            .find(|&socket| !self.ports.iter().any(|port| clash(port.socket, socket)))
            .ok_or_else(|| io::ErrorKind::AddrInUse.into())
    }

    /// Offers a connection to the listener. The receiver learns whether it was established.
    fn dial(
        &mut self,
        address: Address,
        options: &QueueOptions,
    ) -> io::Result<(HostQueue, oneshot::Receiver<()>)> {
        let socket = address.socket();
        if self.unreachable.iter().any(|&listed| covers(listed, socket)) {
            return Err(io::ErrorKind::HostUnreachable.into());
        }
        self.ports.retain(|port| !port.requests.is_closed());
        let port = self.ports.iter().find(|port| covers(port.socket, socket));
        let port = port.ok_or(io::ErrorKind::ConnectionRefused)?;

        self.last_peer_port = self.last_peer_port.checked_add(1).unwrap_or(1);
        let peer = SocketAddr::new(socket.ip(), self.last_peer_port);
        let link = Arc::new(Link::new(address, Address::new(address.transport(), peer), options));
        link.wire.lock().set_held(self.held.iter().any(|&listed| covers(listed, socket)));
        self.links.retain(|link| link.strong_count() > 0);
        self.links.push(Arc::downgrade(&link));

        let (established, answer) = oneshot::channel();
        let (chance, key) = (self.chance.fork(), options.tls.clone());
        let request = Request { link: Arc::clone(&link), chance, key, established };
        port.requests.send(request).map_err(|_| io::ErrorKind::ConnectionRefused)?;
        Ok((HostQueue::new(link, self.chance.fork()), answer))
    }
}

/// Whether `pattern`, which may be a wildcard, stands for `socket`.
fn covers(pattern: SocketAddr, socket: SocketAddr) -> bool {
    pattern.port() == socket.port()
        && (pattern.ip() == socket.ip()
            || pattern.ip().is_unspecified() && pattern.is_ipv4() == socket.is_ipv4())
}

fn set_listed(list: &mut Vec<SocketAddr>, address: Address, listed: bool) {
    list.retain(|&socket| socket != address.socket());
    list.extend(listed.then_some(address.socket()));
}

fn check_scheme(address: Address) -> Result<(), Error> {
    if address.transport() == TransportType::INTRA_HOST {
        return Ok(());
    }
    Err(Error::Unsupported("the in-memory fabric only has loop:// addresses".to_owned()))
}

#[async_trait]
impl Fabric for MemoryFabric {
    async fn listen(
        &self,
        address: Address,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error> {
        check_scheme(address)?;
        let mut network = self.0.lock();
        let socket = network.bind(address.socket())?;
        let (sender, requests) = mpsc::unbounded_channel();
        network.ports.push(Port { socket, requests: sender });
        let address = Address::new(address.transport(), socket);
        let (max_depth, tls) = (options.max_depth, options.tls.clone());
        Ok(Box::new(MemoryListener { address, max_depth, tls, requests }))
    }

    fn supports_tls(&self) -> bool {
        true
    }
}

#[async_trait]
impl Connector for MemoryFabric {
    async fn connect(
        &self,
        address: Address,
        options: &QueueOptions,
    ) -> Result<Box<dyn host::Queue>, Error> {
        check_scheme(address)?;
        let (queue, established) = self.0.lock().dial(address, options)?;
        established.await.map_err(|_| match options.tls {
            Some(_) => Error::Tls("the target refused the TLS handshake".to_owned()),
            None => Error::Closed,
        })?;
        Ok(Box::new(queue))
    }

    fn supports_tls(&self) -> bool {
        true
    }
}
