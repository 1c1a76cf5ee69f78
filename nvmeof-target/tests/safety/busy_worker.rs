//! A worker that a polled fabric keeps busy still serves what waits for its runtime.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use nvme_proto::{CompletionEntry, Lba};
use nvmeof_backends::{Backend, Handle, Sharing, Standing, Tenure, async_trait};
use nvmeof_discovery::AddressSubtype;
use nvmeof_target::{
    AnaGroup, Config, Hosts, NamespaceConfig, Nsid, Options, PortConfig, SubsystemConfig, Target,
    Workers,
};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::target::{
    Event, Fabric, Incoming, ListenOptions, Listener, Queue, QueueInfo, Tag,
};
use nvmeof_transport::{Address, Buffer, Error, Payload, Pool};

use crate::rig::{DISK_SIZE, Rig, address, memory, on_threads, subsystem_nqn};

/// A fabric that says, as RDMA does, that its queues do not need the runtime.
#[derive(Debug)]
struct Polled<T>(T);

#[async_trait]
impl Fabric for Polled<MemoryFabric> {
    async fn listen(
        &self,
        address: Address,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error> {
        Ok(Box::new(Polled(self.0.listen(address, options).await?)))
    }
}

#[async_trait]
impl Listener for Polled<Box<dyn Listener>> {
    fn address(&self) -> Address {
        self.0.address()
    }

    fn subtype(&self) -> AddressSubtype {
        self.0.subtype()
    }

    async fn accept(&mut self) -> Result<Box<dyn Incoming>, Error> {
        Ok(Box::new(Polled(self.0.accept().await?)))
    }
}

#[async_trait(?Send)]
impl Incoming for Polled<Box<dyn Incoming>> {
    fn peer(&self) -> Address {
        self.0.peer()
    }

    async fn establish(self: Box<Self>, pool: &Pool) -> Result<Box<dyn Queue>, Error> {
        Ok(Box::new(Polled(self.0.establish(pool).await?)))
    }
}

impl Queue for Polled<Box<dyn Queue>> {
    fn info(&self) -> QueueInfo {
        let mut info = self.0.info();
        info.is_polled = true;
        info
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        self.0.poll_event(cx)
    }

    fn fetch(&mut self, tag: Tag, buffer: Buffer) -> Option<Buffer> {
        self.0.fetch(tag, buffer)
    }

    fn complete(&mut self, tag: Tag, completion: CompletionEntry, data: Option<Payload>) {
        self.0.complete(tag, completion, data);
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_flush(cx)
    }
}

/// A disk for which every step takes many round trips.
#[derive(Debug)]
struct Remote;

/// Each waits for a poll of the reactor. At ten of those a second, this would outlast the test.
async fn round_trips() {
    for _ in 0..1500 {
        tokio::task::yield_now().await;
    }
}

#[async_trait(?Send)]
impl Backend for Remote {
    fn size(&self) -> u64 {
        DISK_SIZE
    }

    async fn open(&self) -> io::Result<Handle> {
        round_trips().await;
        memory().open().await
    }

    fn sharing(&self) -> Option<Arc<dyn Sharing>> {
        Some(Arc::new(Self))
    }
}

#[async_trait]
impl Sharing for Remote {
    fn standing(&self) -> Standing {
        Standing::Owner
    }

    async fn enter(&self) -> io::Result<Tenure> {
        round_trips().await;
        Ok(Tenure::new(()))
    }

    fn note(&self) -> Option<Arc<[u8]>> {
        Some(Arc::default())
    }

    async fn store_note(&self, _note: Vec<u8>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn changed(&self, _seen: u64) -> u64 {
        std::future::pending().await
    }
}

#[test]
fn a_remote_disk_is_opened_and_entered() {
    on_threads(async {
        let (fabric, mut options) = (MemoryFabric::new(), Options::default());
        options.workers = Workers::Threads(1);
        options.limits.poll_time = Duration::from_millis(10);
        let mut subsystem = SubsystemConfig::new(subsystem_nqn(), Hosts::Any);
        subsystem.namespaces.push(NamespaceConfig::new(memory()));
        let port = PortConfig::new(Arc::new(Polled(fabric.clone())), address(0));
        let config = Config::default().with_port(port).with_subsystem(subsystem);
        let target = Target::start(options, config.clone()).await.unwrap();
        let mut rig = Rig { fabric, target, config };
        let (busy, other) = (rig.host(0, 0).await, rig.host(1, 0).await);

        let load = async {
            loop {
                busy.disk.read(Lba(0), 1).await.unwrap();
            }
        };
        let add_and_use = async {
            let mut remote = NamespaceConfig::new(Arc::new(Remote));
            remote.ana_group = AnaGroup::new(2).unwrap();
            rig.change_namespaces(|disks| disks.push(remote)).await;
            let queue = other.controller.open_queue(4).await.unwrap();
            queue.namespace(Nsid(2)).await.unwrap().flush().await
        };
        tokio::select! {
            flushed = add_and_use => flushed.unwrap(),
            () = load => {}
        }
    });
}
