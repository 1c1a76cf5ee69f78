//! Targets, a central controller and hosts together, on a clock that only moves when all wait.

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::Status;
use nvme_proto::event::AsyncEvent;
use nvmeof_cdc::{Central, Link, LinkState, Puller, Registrar};
use nvmeof_discovery::{DiscoveryForm, HostDiscoveryForm, HostEntry, SubsystemType};
use nvmeof_fabrics::HostId;
use nvmeof_host::{ConnectOptions, Controller};
use nvmeof_target::security::HostConfig;
use nvmeof_target::{Config, Hosts, Options, PortConfig, SubsystemConfig, Target, Workers};
use nvmeof_transport::memory::MemoryFabric;
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

use crate::*;

const CENTRAL: &str = "loop://127.0.0.1:8009";

fn simulate(test: impl AsyncFnOnce(Cluster)) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().start_paused(true).build().unwrap();
    let test = async { timeout(Duration::from_secs(3600), test(Cluster::default())).await };
    LocalSet::new().block_on(&runtime, test).expect("the test hangs");
}

async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

#[derive(Default)]
struct Cluster(Arc<MemoryFabric>);

impl Cluster {
    fn config(&self, listen: &str, subsystems: &str) -> Config {
        let subsystem = |name| SubsystemConfig::new(nqn(name), Hosts::Any);
        let port = PortConfig::new(self.0.clone(), listen.parse().unwrap());
        let mut config = Config::default().with_port(port);
        config.subsystems = subsystems.split_whitespace().map(subsystem).collect();
        config
    }

    async fn start(config: Config) -> Target {
        let mut options = Options::default();
        options.workers = Workers::Local(1);
        Target::start(options, config).await.unwrap()
    }

    async fn target(&self, listen: &str, subsystems: &str) -> Target {
        Self::start(self.config(listen, subsystems)).await
    }

    fn central_config(&self, central: &Arc<Central>) -> Config {
        let mut config = self.config(CENTRAL, "");
        config.discovery.directory = Some(central.clone());
        config
    }

    async fn central(&self, policy: Policy) -> (Target, Arc<Central>) {
        let central = Central::new(policy);
        tokio::spawn(Arc::clone(&central).run());
        (Self::start(self.central_config(&central)).await, central)
    }

    fn link(&self, url: &str, name: &str) -> Link {
        Link::new(self.0.clone(), url, ConnectOptions::new(nqn(name)))
    }

    fn register(&self, target: &Target, name: &str) -> Registrar {
        Registrar::start(self.link(CENTRAL, name), target.offer(), "rack 1")
    }

    async fn try_connect(
        &self,
        options: &ConnectOptions,
    ) -> Result<Controller, nvmeof_host::Error> {
        Controller::connect(self.0.clone(), CENTRAL.parse().unwrap(), &Nqn::discovery(), options)
            .await
    }

    async fn host(&self, name: &str) -> Controller {
        self.try_connect(&ConnectOptions::new(nqn(name))).await.unwrap()
    }
}

async fn log(host: &Controller) -> String {
    let entries = host.discovery_log().await.unwrap().entries;
    describe(entries.iter().filter(|it| it.subsystem_type == SubsystemType::NVM))
}

/// Follows notices, and only those, until the log is `expected`.
async fn becomes(host: &Controller, expected: &str) {
    let mut last = String::new();
    while timeout(Duration::from_secs(100), host.next_event()).await.is_ok() {
        last = log(host).await;
        if last == expected {
            return;
        }
    }
    panic!("no more notices came, at {last:?} and not {expected:?}");
}

async fn is_quiet(host: &Controller) -> bool {
    timeout(Duration::from_secs(45), host.next_event()).await.is_err()
}

#[test]
fn only_the_hosts_that_a_change_concerns_hear_of_it() {
    simulate(async |cluster| {
        let (_server, _) = cluster.central(policy(&[("gpu", "a b"), ("backup", "c")])).await;
        let (gpu, backup) = (cluster.host("gpu").await, cluster.host("backup").await);
        let before = backup.discovery_log().await.unwrap();
        let target = cluster.target("loop://0.0.0.0:1", "a hidden").await;
        let registrar = cluster.register(&target, "target-1");
        becomes(&gpu, "a@127.0.0.1:1").await;
        assert!(is_quiet(&gpu).await);
        assert_eq!(registrar.state(), LinkState::Up(2));

        target.apply(cluster.config("loop://0.0.0.0:1", "b hidden")).await.unwrap();
        becomes(&gpu, "b@127.0.0.1:1").await;
        registrar.withdraw().await;
        assert_eq!(log(&gpu).await, "");
        assert!(is_quiet(&backup).await);
        assert_eq!(backup.discovery_log().await.unwrap(), before);
    });
}

#[test]
fn a_target_registers_again_after_either_side_restarts_and_expires_when_it_has_gone() {
    simulate(async |cluster| {
        let target = cluster.target("loop://127.0.0.2:1", "a b").await;
        let registrar = cluster.register(&target, "target-1");
        for _ in 0..2 {
            seconds(100).await;
            assert!(matches!(registrar.state(), LinkState::Down(_)));
            let (server, _) = cluster.central(policy(&[("*", "*")])).await;
            seconds(3).await;
            assert_eq!(log(&cluster.host("gpu").await).await, "a@127.0.0.2:1 b@127.0.0.2:1");
            server.shutdown().await.unwrap();
        }

        let (_server, central) = cluster.central(policy(&[("*", "*")])).await;
        seconds(3).await;
        let gpu = cluster.host("gpu").await;
        drop(registrar);
        target.shutdown().await.unwrap();
        becomes(&gpu, "a@127.0.0.2:1! b@127.0.0.2:1!").await;
        let target = cluster.target("loop://127.0.0.2:1", "a").await;
        let registrar = cluster.register(&target, "target-1");
        becomes(&gpu, "a@127.0.0.2:1 b@127.0.0.2:1!").await;
        becomes(&gpu, "a@127.0.0.2:1").await;
        assert_eq!(central.registrants()[0].label, "rack 1");
        drop(registrar);
        becomes(&gpu, "").await;
        assert_eq!(central.registrants(), []);
    });
}

#[test]
fn a_refused_subsystem_keeps_no_other_out_and_a_reload_drops_nothing() {
    simulate(async |cluster| {
        let mut narrow = policy(&[("*", "*")]);
        narrow.targets[0].subsystems = patterns("b");
        let (server, central) = cluster.central(narrow).await;
        let (gpu, target) =
            (cluster.host("gpu").await, cluster.target("loop://127.0.0.2:1", "a b").await);
        let registrar = cluster.register(&target, "target-1");
        becomes(&gpu, "b@127.0.0.2:1").await;
        server.apply(cluster.central_config(&central)).await.unwrap();
        assert!(is_quiet(&gpu).await);
        let LinkState::Refused(cause) = registrar.state() else { panic!("{}", registrar.state()) };
        assert!(cause.starts_with("a: Operation Denied"), "{cause}");
        central.set_policy(policy(&[("*", "*")]));
        becomes(&gpu, "a@127.0.0.2:1 b@127.0.0.2:1").await;

        // Without its directory it is a direct controller, and the counter still moves forward.
        let before = gpu.discovery_log().await.unwrap().generation;
        server.apply(cluster.config(CENTRAL, "")).await.unwrap();
        becomes(&gpu, "").await;
        assert!(cluster.host("new").await.discovery_log().await.unwrap().generation > before);
    });
}

#[test]
fn a_direct_controller_is_not_taken_for_a_central_one() {
    simulate(async |cluster| {
        let target = cluster.target(CENTRAL, "a").await;
        let registrar = cluster.register(&target, "target-1");
        seconds(1).await;
        assert_eq!(registrar.state().to_string(), "down: it is not a central discovery controller");
    });
}

#[test]
fn a_pulled_target_is_followed_through_changes_and_restarts() {
    simulate(async |cluster| {
        let ((_server, central), url) =
            (cluster.central(policy(&[("*", "*")])).await, "loop://127.0.0.3:1");
        let gpu = cluster.host("gpu").await;
        let puller = Puller::start(cluster.link(url, "central"), central, patterns("k*"));
        seconds(10).await;
        let target = cluster.target(url, "k1 unwanted").await;
        becomes(&gpu, "k1@127.0.0.3:1").await;
        target.apply(cluster.config(url, "k2")).await.unwrap();
        timeout(Duration::from_secs(1), becomes(&gpu, "k2@127.0.0.3:1")).await.unwrap();
        target.shutdown().await.unwrap();
        becomes(&gpu, "").await;
        let _target = cluster.target(url, "k3").await;
        becomes(&gpu, "k3@127.0.0.3:1").await;
        assert_eq!(puller.state(), LinkState::Up(1));
        puller.withdraw().await;
        assert_eq!(log(&gpu).await, "");
    });
}

#[test]
fn a_target_hears_of_hosts_and_reads_them_in_the_host_log() {
    simulate(async |cluster| {
        let (_server, _) = cluster.central(policy(&[("gpu", "*")])).await;
        let (target, gpu) = (cluster.host("target-1").await, cluster.host("gpu").await);
        let any = "0.0.0.0".parse().unwrap();
        let mut entry = HostEntry::ip(AddressSubtype::TCP, any, nqn("gpu"), HostId([7; 16]));
        entry.attributes.push_label("row 4").unwrap();
        let entries = Registered::Host(vec![entry.clone()]);
        let mut command =
            Registration::new(DiscoveryTask::Register, Entity::new(nqn("gpu")), entries);
        let refusal = target.register(&command).await.unwrap_err().status().unwrap();
        assert_eq!(refusal.code(), Status::OPERATION_DENIED);

        for (task, count) in [(DiscoveryTask::Register, 1), (DiscoveryTask::Deregister, 0)] {
            command.task = task;
            gpu.register(&command).await.unwrap();
            assert_eq!(target.next_event().await.unwrap(), AsyncEvent::HOST_DISCOVERY_CHANGED);
            let hosts =
                target.host_discovery_log(HostDiscoveryForm::empty()).await.unwrap().entries;
            assert_eq!(hosts.len(), count);
            for host in hosts {
                assert_eq!(host.attributes, entry.attributes);
                assert!(host.ip_address().unwrap().is_loopback());
            }
        }
    });
}

#[test]
fn a_log_of_many_pieces_reads_the_same_from_any_offset_in_both_forms() {
    simulate(async |cluster| {
        let (server, central) = cluster.central(policy(&[("*", "s1*"), ("*", "s*")])).await;
        let mut config = cluster.central_config(&central);
        config.subsystems = cluster.config(CENTRAL, "own-1 own-2").subsystems;
        server.apply(config).await.unwrap();
        let labelled = |index: usize| {
            let mut entry = entry(&format!("s{index}@192.0.2.1:1"));
            entry.attributes.push_label(&"x".repeat(1 + index * 3)).unwrap();
            entry
        };
        let mut command = command(DiscoveryTask::Register, "");
        command.entries = Registered::direct((0..70).map(labelled).collect());
        let host = cluster.host("target-1").await;
        host.register(&command).await.unwrap();

        for form in [DiscoveryForm::empty(), DiscoveryForm::EXTENDED] {
            let log = host.discovery_log_as(form).await.unwrap();
            assert_eq!(log.entries.len(), 73);
            assert_eq!(log.entries.contains(&labelled(42)), form == DiscoveryForm::EXTENDED);
            let mut whole = log.page(form).emit();
            let size = whole.len() as u32;
            whole[20..24].copy_from_slice(&size.to_le_bytes());
            whole.resize(whole.len() + 9000, 0);
            for (offset, length) in
                (0..size as usize + 2000).step_by(764).zip([4, 1028, 5000].repeat(99))
            {
                let id = nvme_proto::log::LogId::DISCOVERY;
                let mut read =
                    nvme_proto::admin::GetLogPage::new(id, nvme_proto::Nsid::NONE, length as u64);
                (read.offset, read.specific_parameter) = (offset as u64, form.bits());
                let found = host.read_log(read).await.unwrap();
                assert!(
                    found == whole[offset..][..length],
                    "{length} bytes at {offset} of {form:?}"
                );
            }
        }
    });
}

#[test]
fn a_peer_that_need_not_prove_its_key_to_read_the_log_must_to_register() {
    simulate(async |cluster| {
        let (server, central) = cluster.central(policy(&[("*", "*")])).await;
        let mut keys = HostConfig::new(nqn("target-1"));
        keys.dhchap_key =
            "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:".parse().ok();
        keys.dhchap_discovery = false;
        server.apply(cluster.central_config(&central).with_host(keys)).await.unwrap();
        let peer = cluster.host("target-1").await;
        let refusal = peer.register(&command(DiscoveryTask::Register, "a@192.0.2.1:1")).await;
        assert_eq!(refusal.unwrap_err().status().unwrap().code(), Status::OPERATION_DENIED);
        assert_eq!(log(&peer).await, "");
    });
}
