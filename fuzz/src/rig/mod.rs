//! A real target on a paused clock, and what the stateful fuzz targets need to question it.

pub(crate) mod command;
mod disk;
pub(crate) mod keys;
pub(crate) mod ledger;
pub(crate) mod model;
mod pools;
pub(crate) mod queue;
pub(crate) mod samples;
pub(crate) mod socket;
pub(crate) mod tamper;

use std::sync::Arc;
use std::time::Duration;

use nvmeof_backends::{Backend, BlockIo, Memory};
use nvmeof_target::{
    Address, Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig, SubsystemConfig, Target,
    Workers,
};
use nvmeof_transport::Buffer;
use nvmeof_transport::target::Fabric;
use tokio::runtime::Builder;
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

use self::disk::SlowDisk;
use self::model::{DISK_SIZE, Model};
use self::pools::Pools;

pub(crate) const SUBSYSTEM: &str = "nqn.2026-12.example:disks";
pub(crate) const HOSTS: [&str; 2] = ["nqn.2026-12.example:a", "nqn.2026-12.example:b"];
pub(crate) const LOOP: &str = "loop://127.0.0.1:4420";
/// The most commands that are outstanding on a queue.
pub(crate) const DEPTH: u16 = 32;
/// Longer than the target waits for a fused pair, a stalled host or a closing connection.
pub(crate) const PATIENCE: Duration = Duration::from_secs(12);

/// Runs `run` on a clock that moves only when nothing else can, so a hang fails at once.
pub(crate) fn simulate<T>(run: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_all().start_paused(true).build();
    let limited = async { timeout(Duration::from_secs(24 * 3600), run).await.expect("it hangs") };
    LocalSet::new().block_on(&runtime.expect("a runtime"), limited)
}

/// Lets everything run that can.
pub(crate) async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

pub(crate) fn nqn(name: &str) -> Nqn {
    name.parse().expect("a valid NQN")
}

/// A target with two workers and the smallest pools. Namespace 1 is memory, which is served in
/// line, and namespace 2 is a disk that makes commands wait.
pub(crate) struct Rig {
    pub(crate) target: Target,
    pub(crate) config: Config,
    pub(crate) slow_disk: SlowDisk,
    pub(crate) model: Model,
    disks: [Arc<dyn Backend>; 2],
    pools: Pools,
}

impl Rig {
    pub(crate) async fn start(
        fabric: impl Fabric,
        address: &str,
        adjust: impl FnOnce(&mut Config),
    ) -> Self {
        let (slow_disk, pools) = (SlowDisk::default(), Pools::default());
        let memory = Memory::new(DISK_SIZE as u64).expect("a little memory");
        let disks: [Arc<dyn Backend>; 2] = [Arc::new(memory), Arc::new(slow_disk.clone())];
        let mut subsystem = SubsystemConfig::new(nqn(SUBSYSTEM), Hosts::Any);
        subsystem.namespaces = disks.clone().map(NamespaceConfig::new).into();
        let port = PortConfig::new(pools.watch(fabric), address.parse().expect("an address"));
        let mut config = Config::default().with_port(port).with_subsystem(subsystem);
        adjust(&mut config);

        let mut options = Options::default();
        options.workers = Workers::Local(2);
        options.limits.worker_memory = 1 << 20;
        options.limits.queue_depth = DEPTH;
        let target = Target::start(options, config.clone()).await.expect("the target starts");
        Self { target, config, slow_disk, model: Model::default(), disks, pools }
    }

    pub(crate) fn address(&self) -> Address {
        self.target.ports()[0].address
    }

    pub(crate) fn connections(&self) -> usize {
        self.target.ports().iter().map(|port| port.connections).sum()
    }

    /// Checks what must hold once every host has gone.
    pub(crate) async fn finish(self) {
        self.slow_disk.stall(false);
        sleep(PATIENCE).await;
        assert_eq!(self.connections(), 0, "a connection outlived its host");
        self.pools.assert_full();
        for (index, disk) in self.disks.iter().enumerate() {
            let handle = disk.open().await.expect("the disk opens");
            let contents = handle.read(0, Buffer::zeroed(DISK_SIZE)).await.expect("it is readable");
            self.model.check_contents(index, &contents);
        }
        self.target.shutdown().await.expect("the target stops");
    }
}
