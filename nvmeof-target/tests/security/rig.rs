//! A target with keys, and the raw host of the protocol tests with keys of its own.

#[allow(dead_code)]
#[path = "../protocol/harness/command.rs"]
mod command;
#[allow(dead_code)]
#[path = "../protocol/harness/host.rs"]
mod host;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use nvmeof_backends::Memory;
use nvmeof_fabrics::auth::{
    AuthError, Authenticated, Credentials, Entropy, FailureReason, HostSettings, HostTransaction,
    Secret, SecureChannel,
};
use nvmeof_fabrics::psk::{Derivation, IdentityVersion, Psk};
use nvmeof_target::security::{ConfiguredKey, DhGroup, DhchapKey, Hash, HostConfig};
use nvmeof_target::status::Fault;
use nvmeof_target::{
    Address, Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig, SubsystemConfig, Target,
    TlsPolicy, Workers,
};
use nvmeof_transport::host::{Connector, QueueOptions};
use nvmeof_transport::memory::MemoryFabric;
use tokio::runtime::Builder;
use tokio::task::LocalSet;

pub(crate) use self::command::*;
pub(crate) use self::host::{Path, Queue};

pub(crate) const SUBSYSTEM: &str = "nqn.2026-12.example:disks";
pub(crate) const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";
/// These two have keys.
pub(crate) const HOST: &str = "nqn.2026-12.example:host";
pub(crate) const OTHER_HOST: &str = "nqn.2026-12.example:other";
pub(crate) const KEYLESS_HOST: &str = "nqn.2026-12.example:keyless";
/// The numbers of keys.
pub(crate) const HOST_KEY: u8 = 1;
pub(crate) const OTHER_HOST_KEY: u8 = 2;
pub(crate) const CONTROLLER_KEY: u8 = 3;
pub(crate) const NEW_KEY: u8 = 4;
/// AUTHREQ.
pub(crate) const ATR: u64 = 2;
pub(crate) const ASCR: u64 = 4;
pub(crate) const REFUSED: Verdict = Err(AuthError::Refused(FailureReason::FAILED));

pub(crate) type Verdict = Result<Authenticated, AuthError>;

/// Runs a test whose clock moves only when nothing else can.
pub(crate) fn simulate(test: impl Future<Output = ()>) {
    let runtime = Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let limited = async { tokio::time::timeout(Duration::from_secs(86_400), test).await };
    LocalSet::new().block_on(&runtime, limited).expect("the test hangs");
}

pub(crate) async fn pause(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub(crate) fn nqn(name: &str) -> Nqn {
    name.parse().unwrap()
}

fn number(bytes: &[u8], offset: usize, size: usize) -> u64 {
    bytes[offset..offset + size].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

pub(crate) fn key(number: u8) -> DhchapKey {
    DhchapKey::new(Secret::new(&[number; 32]), None).unwrap()
}

pub(crate) fn tls_key(number: u8) -> ConfiguredKey {
    ConfiguredKey::new(&[number; 32]).unwrap()
}

/// What `host` offers with this key. A version 0 identity says nothing about the key.
pub(crate) fn psk(number: u8, host: &str, subsystem: &str) -> Psk {
    let (host, subsystem) = (nqn(host), nqn(subsystem));
    tls_key(number).derive(&host, &subsystem, IdentityVersion::V0, Derivation::Rfc).unwrap()
}

pub(crate) fn send(message: Vec<u8>) -> Command {
    fabrics(5).dword(10, 0xe901_0100).dword(11, message.len() as u32).data(message)
}

pub(crate) fn receive(length: u32) -> Command {
    fabrics(6).dword(10, 0xe901_0100).dword(11, length).length(length as usize)
}

/// What a host authenticates with.
#[derive(Clone)]
pub(crate) struct Keys(pub(crate) Credentials, pub(crate) HostSettings);

impl Keys {
    pub(crate) fn new(number: u8) -> Self {
        Self(Credentials::new(nqn(HOST), nqn(SUBSYSTEM), key(number)), HostSettings::default())
    }

    pub(crate) fn right() -> Self {
        Self::new(HOST_KEY)
    }

    pub(crate) fn mutual(mut self, number: u8) -> Self {
        self.0.controller_key = Some(key(number));
        self
    }

    pub(crate) fn asking(mut self, channel: SecureChannel) -> Self {
        self.1.secure_channel = channel;
        self
    }

    pub(crate) fn start(&self) -> HostTransaction {
        let entropy = Entropy::new(getrandom::fill).unwrap();
        HostTransaction::new(self.0.clone(), self.1.clone(), 7, entropy)
    }
}

impl Queue {
    /// Sends the host's next message, and fetches the answer if one is due.
    pub(crate) async fn step(&mut self, host: &mut HostTransaction) {
        self.ok(send(host.next_message().unwrap())).await;
        if host.outcome().is_none() {
            host.handle_message(&self.ok(receive(4096)).await.data);
        }
    }

    pub(crate) async fn finish(&mut self, mut host: HostTransaction) -> Verdict {
        while host.outcome().is_none() {
            self.step(&mut host).await;
        }
        host.outcome().unwrap().cloned()
    }

    pub(crate) async fn authenticate(&mut self, keys: &Keys) -> Verdict {
        self.finish(keys.start()).await
    }

    /// Writes a block and reads it back.
    pub(crate) async fn works(&mut self) {
        let byte = fastrand::u8(1..);
        self.ok(write(1, 0, 1, byte)).await;
        assert_eq!(self.ok(read(1, 0, 1)).await.data, [byte; 512]);
    }
}

impl Path {
    /// A queue whose Connect has succeeded with this AUTHREQ.
    pub(crate) async fn apply(&self, connect: Connect<'_>, demands: u64) -> Queue {
        let mut queue = self.open(connect.queue).await.unwrap();
        let result = queue.ok(connect.command()).await.result;
        assert_eq!(result >> 16, demands);
        queue.controller = result as u16;
        queue
    }

    pub(crate) async fn pass(&self, connect: Connect<'_>, keys: &Keys) -> Queue {
        let mut queue = self.apply(connect, ATR).await;
        queue.authenticate(keys).await.unwrap();
        queue
    }

    /// An admin queue and I/O queue 1, which have authenticated.
    pub(crate) async fn host_with(&self, keys: &Keys) -> (Queue, Queue) {
        let mut admin = self.pass(Connect::admin(), keys).await;
        admin.ok(configure(ENABLE)).await;
        let io = self.pass(Connect::io(admin.controller, 1), keys).await;
        (admin, io)
    }
}

#[derive(Debug)]
struct Secured(MemoryFabric, Psk);

#[async_trait]
impl Connector for Secured {
    async fn connect(
        &self,
        address: Address,
        options: &QueueOptions,
    ) -> Result<Box<dyn nvmeof_transport::host::Queue>, nvmeof_transport::Error> {
        let mut options = options.clone();
        options.tls = Some(self.1.clone());
        self.0.connect(address, &options).await
    }
}

pub(crate) struct Rig {
    pub(crate) target: Target,
    pub(crate) config: Config,
    fabric: MemoryFabric,
}

impl Rig {
    /// One port, one disk that is open to all, and two hosts with keys for DH-HMAC-CHAP.
    pub(crate) async fn start_from(options: Options, change: impl FnOnce(&mut Config)) -> Self {
        let fabric = MemoryFabric::new();
        let port = PortConfig::new(Arc::new(fabric.clone()), "loop://[::1]:1".parse().unwrap());
        let disk = NamespaceConfig::new(Arc::new(Memory::new(1 << 20).unwrap()));
        let subsystem = SubsystemConfig::new(nqn(SUBSYSTEM), Hosts::Any).with_namespace(disk);
        let mut config = Config::default().with_port(port).with_subsystem(subsystem);
        for (name, number) in [(HOST, HOST_KEY), (OTHER_HOST, OTHER_HOST_KEY)] {
            let mut host = HostConfig::new(nqn(name));
            (host.dhchap_key, host.dhchap_ctrl_key) =
                (Some(key(number)), Some(key(CONTROLLER_KEY)));
            (host.dhchap_hash, host.dhchap_group) = (Hash::Sha256, DhGroup::Null);
            config.hosts.push(host);
        }
        change(&mut config);
        Self { target: Target::start(options, config.clone()).await.unwrap(), config, fabric }
    }

    pub(crate) async fn start_on(workers: Workers, change: impl FnOnce(&mut Config)) -> Self {
        Self::start_from(Options::default().with_workers(workers), change).await
    }

    pub(crate) async fn start_with(change: impl FnOnce(&mut Config)) -> Self {
        Self::start_on(Workers::Local(1), change).await
    }

    pub(crate) async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    /// The two hosts have only TLS keys.
    pub(crate) async fn with_tls(policy: TlsPolicy) -> Self {
        Self::start_with(|config| {
            config.ports[0].tls = policy;
            for (host, number) in config.hosts.iter_mut().zip([HOST_KEY, OTHER_HOST_KEY]) {
                *host = HostConfig::new(host.nqn.clone());
                host.tls_key = Some(tls_key(number));
            }
        })
        .await
    }

    pub(crate) fn plain(&self) -> Path {
        Path { connector: Arc::new(self.fabric.clone()), address: self.target.ports()[0].address }
    }

    pub(crate) fn secured(&self, key: Psk) -> Path {
        Path { connector: Arc::new(Secured(self.fabric.clone(), key)), ..self.plain() }
    }

    /// With the TLS key of [`HOST`].
    pub(crate) fn tls(&self) -> Path {
        self.secured(psk(HOST_KEY, HOST, SUBSYSTEM))
    }

    pub(crate) async fn change(&mut self, change: impl FnOnce(&mut Config)) {
        change(&mut self.config);
        self.target.apply(self.config.clone()).await.unwrap();
    }

    /// Each controller's number of I/O queues, and how it is secured.
    pub(crate) fn controllers(&self) -> Vec<String> {
        let controllers = self.target.monitor().snapshot().subsystems.remove(0).controllers;
        controllers.iter().map(|it| format!("{} {}", it.io_queues, it.security)).collect()
    }

    pub(crate) fn faults(&self) -> Vec<(Fault, u64)> {
        self.target.monitor().snapshot().faults.into_iter().filter(|it| it.1 > 0).collect()
    }
}
