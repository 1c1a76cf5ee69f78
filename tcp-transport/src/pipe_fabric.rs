//! NVMe/TCP with no socket.

use std::collections::HashMap;
use std::future::{pending, ready};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use nvmeof_transport::host::{Connector, Queue, QueueOptions};
use nvmeof_transport::target::{Fabric, Incoming, ListenOptions, Listener};
use nvmeof_transport::{Address, Error, async_trait};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::Tcp;
use crate::memory::SharedByThread;
use crate::pipe::Pipe;
use crate::socket::Socket;
use crate::target::{Accepted, Stream};

/// NVMe/TCP over [`Pipe`]s in memory: the code of [`Tcp`], digests and TLS included, without the kernel.
///
/// A target that listens on it can be driven by any bytes, which is what a fuzzer needs. With
/// `Workers::Local` and tokio's clock paused, all of it runs on one thread and no timeout costs time.
/// Clones share their ports, and addresses are only names.
///
/// ```
/// use nvmeof_tcp::PipeFabric;
/// use nvmeof_transport::Pool;
/// use nvmeof_transport::target::{Fabric, ListenOptions};
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (fabric, address) = (PipeFabric::default(), "tcp://127.0.0.1:4420".parse()?);
/// // A `Target` does this part, given `PortConfig::new(Arc::new(fabric.clone()), address)`.
/// let mut port = fabric.listen(address, &ListenOptions::default()).await?;
///
/// let mut ic_request = [0; 128];
/// (ic_request[2], ic_request[4]) = (128, 128);
/// let mut pipe = fabric.open(address)?;
/// pipe.write_all(&ic_request).await?;
/// let _queue = port.accept().await?.establish(&Pool::new(1 << 20)).await?;
/// assert_eq!(pipe.read_u8().await?, 1, "the type of an ICResp");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct PipeFabric {
    tcp: Tcp,
    ports: Arc<Mutex<HashMap<Address, UnboundedSender<Pipe>>>>,
}

impl PipeFabric {
    /// A fabric whose hosts ask for what those of `tcp` do.
    pub fn new(tcp: Tcp) -> Self {
        Self { tcp, ports: Arc::default() }
    }

    /// Connects to a port, and gives the host's end before anything has been sent.
    ///
    /// # Errors
    /// [`ErrorKind::ConnectionRefused`] if nothing listens on exactly that address.
    pub fn open(&self, address: Address) -> io::Result<Pipe> {
        let (near, far) = Pipe::pair();
        let sent = self.ports.lock().get(&address).and_then(|port| port.send(far).ok());
        sent.map(|()| near).ok_or(ErrorKind::ConnectionRefused.into())
    }
}

#[async_trait]
impl Fabric for PipeFabric {
    async fn listen(
        &self,
        address: Address,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error> {
        let mut ports = self.ports.lock();
        ports.retain(|_, port| !port.is_closed());
        let numbers = match address.socket().port() {
            0 => 1..=u16::MAX,
            number => number..=number,
        };
        let at = |number| {
            Address::new(address.transport(), SocketAddr::new(address.socket().ip(), number))
        };
        let address = numbers.map(at).find(|address| !ports.contains_key(address));
        let address = address.ok_or(Error::Io(ErrorKind::AddrInUse.into()))?;
        let (sender, arrivals) = unbounded_channel();
        ports.insert(address, sender);
        let (options, shared) = (options.clone(), self.tcp.shared.clone());
        Ok(Box::new(Port { address, arrivals, options, shared }))
    }

    fn supports_tls(&self) -> bool {
        cfg!(feature = "tls")
    }
}

#[async_trait]
impl Connector for PipeFabric {
    async fn connect(
        &self,
        address: Address,
        options: &QueueOptions,
    ) -> Result<Box<dyn Queue>, Error> {
        self.tcp.connect_by(|| ready(self.open(address).map(Socket::Pipe)), options).await
    }

    fn supports_tls(&self) -> bool {
        cfg!(feature = "tls")
    }
}

struct Port {
    address: Address,
    arrivals: UnboundedReceiver<Pipe>,
    options: ListenOptions,
    shared: SharedByThread,
}

#[async_trait]
impl Listener for Port {
    fn address(&self) -> Address {
        self.address
    }

    async fn accept(&mut self) -> Result<Box<dyn Incoming>, Error> {
        // Once the fabric has been dropped, nobody can connect.
        let Some(pipe) = self.arrivals.recv().await else { return pending().await };
        Ok(Box::new(Accepted {
            stream: Stream::Pipe(pipe),
            local: self.address,
            peer: self.address,
            options: self.options.clone(),
            shared: self.shared.clone(),
        }))
    }
}
