//! A target to test, a raw host, and a disk that can be watched.

mod command;
mod disk;
mod host;

use std::sync::Arc;
use std::time::Duration;

use nvmeof_target::status::Fault;
use nvmeof_target::{
    Address, Config, Hosts, Limits, NamespaceConfig, Nqn, Options, PortConfig, StateDir,
    SubsystemConfig, Target, Workers,
};
use nvmeof_tcp::Tcp;
use nvmeof_transport::host::Connector;
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::target::Fabric;
use tokio::runtime::Builder;
use tokio::task::LocalSet;

pub(crate) use self::command::*;
pub(crate) use self::disk::{BLOCKS, Disk};
pub(crate) use self::host::{Path, Queue};

pub(crate) const SUBSYSTEM: &str = "nqn.2026-12.example:disks";
pub(crate) const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";
pub(crate) const HOST: &str = "nqn.2026-12.example:host";
pub(crate) const OTHER_HOST: &str = "nqn.2026-12.example:other";
pub(crate) const MIB: usize = 1 << 20;

/// Runs a test whose clock moves only when nothing else can.
pub(crate) fn simulate(test: impl Future<Output = ()>) {
    run(true, Duration::from_secs(24 * 3600), test);
}

pub(crate) fn in_real_time(test: impl Future<Output = ()>) {
    run(false, Duration::from_secs(120), test);
}

fn run(paused: bool, limit: Duration, test: impl Future<Output = ()>) {
    let runtime = Builder::new_current_thread().enable_all().start_paused(paused).build().unwrap();
    let limited = async { tokio::time::timeout(limit, test).await.expect("the test hangs") };
    LocalSet::new().block_on(&runtime, limited);
}

pub(crate) async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub(crate) fn nqn(name: &str) -> Nqn {
    name.parse().unwrap()
}

pub(crate) fn only(host: &str) -> Hosts {
    Hosts::Only([nqn(host)].into())
}

/// The little-endian number of `size` bytes at `offset`.
pub(crate) fn number(bytes: &[u8], offset: usize, size: usize) -> u64 {
    bytes[offset..offset + size].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// A text field without its padding.
pub(crate) fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap().trim_end_matches([' ', '\0'])
}

/// A target before it starts: two ports, one worker, and a subsystem with two disks.
pub(crate) struct Plan {
    pub(crate) limits: Limits,
    pub(crate) workers: Workers,
    pub(crate) state_dir: Option<StateDir>,
    pub(crate) config: Config,
    pub(crate) disks: Vec<Disk>,
    connector: Arc<dyn Connector>,
}

impl Plan {
    pub(crate) fn on(fabric: &MemoryFabric) -> Self {
        let ports = ["loop://127.0.0.1:4420", "loop://127.0.0.1:4421"];
        Self::new(Arc::new(fabric.clone()), ports, Workers::Local(1))
    }

    pub(crate) fn memory() -> Self {
        Self::on(&MemoryFabric::new())
    }

    /// Its hosts use both digests.
    pub(crate) fn tcp() -> Self {
        let tcp = Tcp::default().with_header_digest(true).with_data_digest(true);
        Self::new(Arc::new(tcp), ["tcp://127.0.0.1:0"; 2], Workers::Threads(1))
    }

    fn new(fabric: Arc<impl Fabric + Connector>, ports: [&str; 2], workers: Workers) -> Self {
        let subsystem = SubsystemConfig::new(nqn(SUBSYSTEM), Hosts::Any);
        let mut config = Config::default().with_subsystem(subsystem);
        config.ports = ports.map(|at| PortConfig::new(fabric.clone(), at.parse().unwrap())).into();
        let (limits, state_dir, disks) = Default::default();
        Self { limits, workers, state_dir, config, disks, connector: fabric }
            .with_disk()
            .with_disk()
    }

    pub(crate) fn with_disk(mut self) -> Self {
        let disk = Disk::default();
        self.subsystem().namespaces.push(NamespaceConfig::new(Arc::new(disk.clone())));
        self.disks.push(disk);
        self
    }

    /// Leaves room for one command of the largest size.
    pub(crate) fn with_tiny_pool(mut self) -> Self {
        self.limits.worker_memory = MIB;
        self
    }

    pub(crate) fn subsystem(&mut self) -> &mut SubsystemConfig {
        &mut self.config.subsystems[0]
    }

    pub(crate) async fn start(self) -> Rig {
        let mut options = Options::default();
        (options.workers, options.limits) = (self.workers, self.limits);
        options.state_dir = self.state_dir;
        let target = Target::start(options, self.config.clone()).await.unwrap();
        Rig { target, config: self.config, disks: self.disks, connector: self.connector }
    }
}

pub(crate) struct Rig {
    pub(crate) target: Target,
    pub(crate) config: Config,
    pub(crate) disks: Vec<Disk>,
    connector: Arc<dyn Connector>,
}

impl Rig {
    pub(crate) async fn start() -> Self {
        Plan::memory().start().await
    }

    pub(crate) fn address(&self, port: usize) -> Address {
        self.target.ports()[port].address
    }

    pub(crate) fn path(&self, address: Address) -> Path {
        Path { connector: Arc::clone(&self.connector), address }
    }

    pub(crate) fn port(&self, index: usize) -> Path {
        self.path(self.address(index))
    }

    pub(crate) fn connections(&self) -> usize {
        self.target.ports().iter().map(|port| port.connections).sum()
    }

    pub(crate) fn faults(&self, kind: Fault) -> u64 {
        self.target.monitor().snapshot().faults.iter().find(|(it, _)| *it == kind).unwrap().1
    }

    /// The admin queue of an enabled controller.
    pub(crate) async fn admin(&self) -> Queue {
        self.port(0).enabled(Connect::admin()).await
    }

    /// An admin queue and I/O queue 1.
    pub(crate) async fn host(&self) -> (Queue, Queue) {
        self.port(0).host(HOST).await
    }

    pub(crate) async fn change(&mut self, change: impl FnOnce(&mut Config)) {
        change(&mut self.config);
        self.target.apply(self.config.clone()).await.unwrap();
    }
}

/// Get LBA Status of namespace 1, with `room` for so many runs. Returns the completion condition,
/// and the first block and length of each run.
pub(crate) async fn lba_status(
    admin: &mut Queue,
    action: u32,
    first: u64,
    blocks: u32,
    room: usize,
) -> (u8, Vec<(u64, u64)>) {
    let length = 8 + 16 * room;
    let asked = command(0x86).nsid(1).qword(10, first).dword(12, length as u32 / 4 - 1);
    let list = admin.ok(asked.dword(13, action << 24 | blocks).length(length)).await.data;
    let runs = list[8..].chunks(16).take(number(&list, 0, 4) as usize);
    (list[4], runs.map(|it| (number(it, 0, 8), number(it, 8, 4) + 1)).collect())
}
