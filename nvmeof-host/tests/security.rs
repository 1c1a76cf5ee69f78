//! Authentication and TLS keys against `nvmeof-target`, on the in-memory fabric.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::{Lba, Nsid};
use nvmeof_backends::Memory;
use nvmeof_fabrics::auth::{AuthError, DhGroup, DhchapKey, Hash, Secret};
use nvmeof_fabrics::psk::{ConfiguredKey, Derivation, IdentityVersion};
use nvmeof_host::{
    ConnectOptions, Controller, Error, IoQueue, Multipath, MultipathOptions, PathState, discover,
};
use nvmeof_target::security::HostConfig;
use nvmeof_target::{
    Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig, SubsystemConfig, Target, TlsPolicy,
    Workers,
};
use nvmeof_transport::host::{Connector, Queue, QueueOptions};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::{Address, async_trait};
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

fn nqn(name: &str) -> Nqn {
    format!("nqn.2026-12.example:{name}").parse().unwrap()
}

fn key(seed: u8) -> Option<DhchapKey> {
    DhchapKey::new(Secret::new(&[seed; 32]), Some(Hash::Sha256)).ok()
}

fn tls_key(seed: u8) -> Option<ConfiguredKey> {
    ConfiguredKey::new(&[seed; 48]).ok()
}

/// A target and a host that have host key 1 and controller key 2.
struct Lab {
    fabric: Arc<MemoryFabric>,
    address: Address,
    config: Config,
    target: Target,
    options: ConnectOptions,
}

fn run(tls: TlsPolicy, test: impl AsyncFnOnce(Lab)) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        timeout(Duration::from_secs(3600), test(Lab::start(tls).await)).await.unwrap();
    });
}

impl Lab {
    async fn start(tls: TlsPolicy) -> Self {
        let fabric = Arc::new(MemoryFabric::with_seed(1));
        let address = "loop://127.0.0.1:1".parse().unwrap();
        let disk = NamespaceConfig::new(Arc::new(Memory::new(1 << 20).unwrap()));
        let subsystem = SubsystemConfig::new(nqn("disks"), Hosts::Any).with_namespace(disk);
        let mut port = PortConfig::new(fabric.clone(), address);
        port.tls = tls;
        let mut host = HostConfig::new(nqn("host"));
        (host.dhchap_key, host.dhchap_ctrl_key, host.tls_key) = (key(1), key(2), tls_key(3));
        let mut config = Config::default().with_subsystem(subsystem).with_port(port);
        config.hosts.push(host);
        let mut options = Options::default();
        options.workers = Workers::Local(1);
        let target = Target::start(options, config.clone()).await.unwrap();
        let mut options = ConnectOptions::new(nqn("host"));
        (options.dhchap_key, options.dhchap_ctrl_key) = (key(1), key(2));
        Self { fabric, address, config, target, options }
    }

    async fn connect(&self, change: impl FnOnce(&mut ConnectOptions)) -> Result<Controller, Error> {
        let mut options = self.options.clone();
        change(&mut options);
        Controller::connect(self.fabric.clone(), self.address, &nqn("disks"), &options).await
    }

    async fn change_host(&mut self, change: impl FnOnce(&mut HostConfig)) {
        change(&mut self.config.hosts[0]);
        self.target.apply(self.config.clone()).await.unwrap();
    }
}

async fn moves_data(queue: &IoQueue) {
    let disk = queue.namespace(Nsid(1)).await.unwrap();
    let block = [fastrand::u8(..); 512];
    disk.write(Lba(0), &block).await.unwrap();
    assert_eq!(disk.read(Lba(0), 1).await.unwrap()[..], block);
}

#[test]
fn every_queue_authenticates_one_way_or_mutually() {
    run(TlsPolicy::Off, async |lab| {
        for controller_key in [None, key(2)] {
            let is_mutual = controller_key.is_some();
            let controller = lab.connect(|it| it.dhchap_ctrl_key = controller_key).await.unwrap();
            moves_data(&controller.open_queue(1).await.unwrap()).await;
            let security = controller.security();
            let dhchap = security.dhchap.unwrap();
            assert_eq!((dhchap.hash, dhchap.group), (Hash::Sha256, DhGroup::Ffdhe2048));
            assert_eq!((dhchap.mutual, security.tls), (is_mutual, None));
        }
        let log = discover(lab.fabric.clone(), lab.address, &lab.options).await.unwrap();
        assert!(log.entries.iter().any(|entry| entry.nqn == nqn("disks")));
    });
}

#[test]
fn it_never_settles_for_less_than_it_was_asked_for() {
    type Change = fn(&mut ConnectOptions);
    let cases: [(Change, &str); 9] = [
        (|it| (it.dhchap_key, it.dhchap_ctrl_key) = (None, None), "requires a DH-HMAC-CHAP key"),
        (|it| it.dhchap_key = None, "without a host key"),
        (|it| it.dhchap_key = key(9), "authentication failed"),
        (|it| it.dhchap_ctrl_key = key(9), "same controller key"),
        (|it| it.dhchap_groups = vec![DhGroup::Null], "group"),
        (|it| it.host_nqn = nqn("keyless"), "does not authenticate"),
        (|it| (it.host_nqn, it.concatenate) = (nqn("keyless"), true), "no TLS key can be"),
        (|it| it.concatenate = true, "concatenation"),
        (|it| it.tls_key = tls_key(3), "TLS"),
    ];
    run(TlsPolicy::Off, async |lab| {
        for (change, cause) in cases {
            let error = lab.connect(change).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    });
}

#[test]
fn keys_are_rotated_under_io_and_a_failure_closes_the_controller() {
    run(TlsPolicy::Off, async |mut lab| {
        let mut controller = lab.connect(|_| ()).await.unwrap();
        let queue = controller.open_queue(4).await.unwrap();
        lab.change_host(|host| host.dhchap_key = key(5)).await;
        controller.set_dhchap_keys(key(5).unwrap(), key(2));
        let (admin, again, io, ()) = tokio::join!(
            controller.reauthenticate(),
            controller.reauthenticate(),
            queue.reauthenticate(),
            moves_data(&queue)
        );
        admin.and(again).and(io).unwrap();
        controller.reset().await.unwrap();

        lab.change_host(|host| host.dhchap_ctrl_key = key(6)).await;
        let failure = controller.reauthenticate().await;
        assert!(matches!(failure, Err(Error::Authentication(AuthError::WrongControllerResponse))));
        assert!(controller.open_queue(1).await.is_err());
    });
}

/// A network whose target knows only version 0 identities, as SPDK does.
#[derive(Debug)]
struct OnlyVersion0(Arc<MemoryFabric>, bool);

#[async_trait]
impl Connector for OnlyVersion0 {
    async fn connect(
        &self,
        address: Address,
        options: &QueueOptions,
    ) -> Result<Box<dyn Queue>, nvmeof_transport::Error> {
        match options.tls.as_ref().unwrap().identity().version() {
            IdentityVersion::V0 => self.0.connect(address, options).await,
            _ => Err(nvmeof_transport::Error::Tls("unknown identity".to_owned())),
        }
    }

    fn supports_tls(&self) -> bool {
        self.1
    }
}

#[test]
fn it_finds_the_form_of_the_tls_key_that_the_target_takes() {
    run(TlsPolicy::Required, async |mut lab| {
        let error = lab.connect(|_| ()).await.unwrap_err();
        assert!(error.to_string().contains("requires TLS"), "{error}");
        lab.connect(|it| it.tls_key = tls_key(9)).await.unwrap_err();
        lab.options.tls_key = tls_key(3);
        let form = |controller: &Controller| {
            let security = controller.security();
            (security.tls.unwrap().version(), security.tls_derivation.unwrap())
        };
        let pinned = lab.connect(|it| it.tls_derivation = Some(Derivation::Compat)).await.unwrap();
        assert_eq!(form(&pinned), (IdentityVersion::V1, Derivation::Compat));

        let connect = async |supports_tls| {
            let connector = Arc::new(OnlyVersion0(lab.fabric.clone(), supports_tls));
            Controller::connect(connector, lab.address, &nqn("disks"), &lab.options).await
        };
        assert!(matches!(connect(false).await, Err(Error::Unsupported(_))));
        let controller = connect(true).await.unwrap();
        assert_eq!(form(&controller), (IdentityVersion::V0, Derivation::Rfc));
        moves_data(&controller.open_queue(1).await.unwrap()).await;
    });
}

#[test]
fn concatenation_generates_a_key_and_reauthentication_replaces_it() {
    run(TlsPolicy::Required, async |mut lab| {
        lab.options.concatenate = true;
        let controller = lab.connect(|_| ()).await.unwrap();
        let (first, queue) = (controller.security(), controller.open_queue(1).await.unwrap());
        assert!(first.dhchap.unwrap().mutual && first.tls.as_ref().unwrap().is_generated());
        controller.reauthenticate().await.unwrap();
        assert_ne!(controller.security().tls, first.tls);
        moves_data(&queue).await;
        moves_data(&controller.open_queue(1).await.unwrap()).await;
        discover(lab.fabric.clone(), lab.address, &lab.options).await.unwrap();
    });
}

#[test]
fn a_path_secures_itself_again_when_it_reconnects() {
    run(TlsPolicy::Required, async |mut lab| {
        lab.options.concatenate = true;
        let (options, subsystem) = (MultipathOptions::new(lab.options), nqn("disks"));
        let paths = [lab.address];
        let disk = Multipath::connect(lab.fabric.clone(), &paths, &subsystem, Nsid(1), &options);
        let disk = disk.await.unwrap();
        disk.namespace().write(Lba(0), &[7; 512]).await.unwrap();
        lab.fabric.cut(lab.address);
        sleep(Duration::from_millis(500)).await;
        assert!(matches!(disk.paths()[0].1, PathState::Reconnecting(_)));
        assert_eq!(disk.namespace().read(Lba(0), 1).await.unwrap()[..], [7; 512]);
    });
}
