//! The port under test, and the memory of its two ends.

use std::rc::Rc;
use std::time::Duration;

use nvme_proto::{ControllerId, QueueId};
use nvmeof_fabrics::{Connect, FabricsCommand};

use super::pair::Pair;
use crate::host::{Connector, QueueOptions};
use crate::target::{Fabric, ListenOptions, Listener};
use crate::{Address, Buffer, Pool, Worker};

pub(super) const ADMIN_DEPTH: u16 = 32;
pub(super) const IO_DEPTH: u16 = 64;
const POOL_SIZE: usize = 16 << 20;

pub(super) struct Rig<'a> {
    pub(super) connector: &'a dyn Connector,
    pub(super) listener: Box<dyn Listener>,
    pub(super) buffers: Rc<Buffers>,
    worker: Worker,
    capsule_data_size: usize,
}

pub(super) struct Buffers {
    pub(super) host: Pool,
    pub(super) target: Pool,
}

impl<'a> Rig<'a> {
    pub(super) async fn new(
        fabric: &dyn Fabric,
        connector: &'a dyn Connector,
        address: Address,
    ) -> Self {
        let options =
            ListenOptions { max_depth: IO_DEPTH, pool_size: POOL_SIZE, ..ListenOptions::default() };
        let listener = fabric.listen(address, &options).await.expect("the fabric listens");
        assert_ne!(listener.address().socket().port(), 0, "the listener reports its real port");
        assert_eq!(listener.subtype().transport_type(), address.transport());

        let size = listener.max_pool_size().unwrap_or(POOL_SIZE).min(POOL_SIZE);
        let buffers = Rc::new(Buffers { host: Pool::new(size), target: Pool::new(size) });
        let mut rig =
            Self { connector, listener, buffers, worker: Worker::new(), capsule_data_size: 0 };
        // A real host learns this from Identify, on the admin queue.
        rig.capsule_data_size = rig.admin().await.info.capsule_data_size;
        rig
    }

    pub(super) async fn admin(&mut self) -> Pair {
        self.open(QueueOptions::new(QueueId::ADMIN, ADMIN_DEPTH)).await
    }

    /// I/O queue 1, which sends in the capsule whatever fits.
    pub(super) async fn io(&mut self) -> Pair {
        self.io_with(QueueId(1), self.capsule_data_size).await
    }

    pub(super) async fn io_with(&mut self, id: QueueId, capsule_data_size: usize) -> Pair {
        let mut options = QueueOptions::new(id, IO_DEPTH);
        options.controller = Some(ControllerId(1));
        options.capsule_data_size = capsule_data_size;
        options.pool = Some(self.buffers.host.clone());
        self.open(options).await
    }

    /// Opens a queue and carries a Connect over it.
    async fn open(&mut self, options: QueueOptions) -> Pair {
        let address = self.listener.address();
        let connect = async { self.connector.connect(address, &options).await.expect("connect") };
        let establish = async {
            let incoming = self.listener.accept().await.expect("accept");
            assert_eq!(incoming.peer().transport(), address.transport());
            incoming.establish_on(&self.buffers.target, &self.worker).await.expect("establish")
        };
        let (host, target) = tokio::join!(biased; connect, establish);

        let mut pair = Pair::new(host, target, Rc::clone(&self.buffers));
        assert_eq!(pair.info.local, address);
        assert!(pair.info.max_depth >= IO_DEPTH);
        assert_eq!(pair.info.capsule_data_size % 16, 0);
        assert!(pair.info.agreed.is_none_or(|agreed| agreed == (options.id, options.depth)));
        let connect = FabricsCommand::Connect(Connect::new(options.id, options.depth.into()));
        pair.round_trip(connect.emit(), 1024).await;
        pair.target.queue().authenticated();
        pair
    }
}

impl Buffers {
    pub(super) fn for_host(&self, bytes: &[u8]) -> Buffer {
        take(&self.host, bytes)
    }

    pub(super) fn for_target(&self, bytes: &[u8]) -> Buffer {
        take(&self.target, bytes)
    }

    /// Waits until no buffer is in use. A fabric may tear a dropped queue down in the background.
    pub(super) async fn all_come_back(&self) {
        for _ in 0..2000 {
            if self.host.quota().held() + self.target.quota().held() == 0 {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        panic!("dropped queues keep buffers: host {:?}, target {:?}", self.host, self.target);
    }
}

fn take(pool: &Pool, bytes: &[u8]) -> Buffer {
    if bytes.is_empty() {
        return Buffer::default();
    }
    let permit = pool.quota().try_acquire(bytes.len()).expect("the fabric gives buffers back");
    let mut buffer = permit.into_buffer();
    buffer.copy_from_slice(bytes);
    buffer
}
