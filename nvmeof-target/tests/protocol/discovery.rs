//! The discovery controller.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nvmeof_target::{Address, Config, ControllerId, Hosts, StaticController, SubsystemConfig};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::target::{Fabric, ListenOptions, Listener};
use nvmeof_transport::{Error, async_trait};
use tokio::time::Instant;

use crate::harness::*;

pub(crate) const DISCOVERY_CHANGED: u64 = 0x70_f002;

pub(crate) async fn discoverer(path: Path, host: &str) -> Queue {
    path.enabled(Connect { subsystem: DISCOVERY, host, ..Connect::admin() }).await
}

/// The generation and the number of records.
pub(crate) async fn header(admin: &mut Queue) -> (u64, usize) {
    let data = admin.ok(log(0x70, 20)).await.data;
    assert_eq!(number(&data, 16, 2), 0);
    (number(&data, 0, 8), number(&data, 8, 8) as usize)
}

pub(crate) async fn read_as_libnvme(admin: &mut Queue) -> Vec<u8> {
    let (before, mut entries) = (header(admin).await, Vec::new());
    let size = before.1 * 1024;
    let piece = |at: usize| peek_log(0x70, 4096.min(size - at)).qword(12, 1024 + at as u64);
    for id in (0..size).step_by(4096).map(|at| admin.send(piece(at))).collect::<Vec<_>>() {
        entries.extend(admin.wait(id).await.data);
    }
    assert_eq!(header(admin).await, before);
    entries
}

async fn read_as_spdk(admin: &mut Queue) -> Vec<u8> {
    let first = admin.ok(log(0x70, 1024)).await.data;
    let size = 1024 + number(&first, 8, 8) as usize * 1024;
    let whole = admin.ok(log(0x70, size)).await.data;
    assert_eq!(admin.ok(log(0x70, 8)).await.data, first[..8]);
    // Its other way: pages that run past the end.
    let mut paged = Vec::new();
    for at in (0..size + 4096).step_by(4096) {
        paged.extend(admin.ok(log(0x70, 4096).qword(12, at as u64)).await.data);
    }
    assert!(paged[..size] == whole && paged[size..].iter().all(|&byte| byte == 0));
    whole[1024..].to_vec()
}

/// The port id, controller id and name of each entry for an NVM subsystem.
async fn subsystems(admin: &mut Queue) -> Vec<String> {
    let describe = |entry: &[u8]| {
        format!("{} {:x} {}", number(entry, 4, 2), number(entry, 6, 2), text(&entry[256..512]))
    };
    read_as_libnvme(admin).await.chunks(1024).filter(|entry| entry[2] == 2).map(describe).collect()
}

/// Checks what each port says of 12 subsystems on two ports, of one address family.
async fn twelve_subsystems(ip: &str, family: u8, listen: &str) {
    let mut plan = Plan::tcp();
    let names: Vec<_> = (10..22).map(|index| format!("nqn.2026-12.example:{index}")).collect();
    plan.config.subsystems =
        names.iter().map(|name| SubsystemConfig::new(nqn(name), Hosts::Any)).collect();
    plan.config.ports.iter_mut().for_each(|port| port.address = listen.parse().unwrap());
    let rig = plan.start().await;
    for port in 0..2 {
        let mut admin = discoverer(rig.port(port), HOST).await;
        let entries = read_as_libnvme(&mut admin).await;
        assert!(entries == read_as_spdk(&mut admin).await);
        assert_eq!(entries.len(), 26 * 1024);
        for (index, entry) in entries.chunks(1024).enumerate() {
            let (port, name) = (index / 13, (index % 13).checked_sub(1).map(|it| &*names[it]));
            let (kind, flags) = if name.is_some() { (2, 0) } else { (3, 3) };
            let fixed = [3, family, kind, 4, port as u8 + 1, 0, 0xff, 0xff, 32, 0, flags, 0];
            assert_eq!(entry[..12], fixed);
            assert_eq!(text(&entry[32..64]), rig.address(port).socket().port().to_string());
            let name = name.unwrap_or(DISCOVERY);
            assert_eq!((text(&entry[256..512]), entry[256 + name.len()]), (name, 0));
            assert_eq!((text(&entry[512..768]), entry[768]), (ip, 0));
        }
    }
}

#[test]
fn twelve_subsystems_read_the_same_for_libnvme_and_spdk_on_every_ipv4_port() {
    in_real_time(twelve_subsystems("127.0.0.1", 1, "tcp://127.0.0.1:0"));
}

#[test]
fn twelve_subsystems_read_the_same_for_libnvme_and_spdk_on_every_ipv6_port() {
    match std::net::TcpListener::bind("[::1]:0") {
        Ok(_) => in_real_time(twelve_subsystems("::1", 2, "tcp://[::1]:0")),
        Err(error) => test_support::skip(format!("there is no IPv6 loopback: {error}")),
    }
}

#[test]
fn a_wildcard_port_is_listed_at_the_address_that_the_host_used() {
    simulate(async {
        let mut plan = Plan::memory();
        plan.config.ports[0].address = "loop://0.0.0.0:4420".parse().unwrap();
        plan.config.ports[1].address = "loop://[::]:4420".parse().unwrap();
        let rig = plan.start().await;
        for (via, family, ip) in [("127.0.0.7", 1, "127.0.0.7"), ("[::1]", 2, "::1")] {
            let path = rig.path(format!("loop://{via}:4420").parse().unwrap());
            let entries = read_as_libnvme(&mut discoverer(path, HOST).await).await;
            let found: Vec<_> =
                entries.chunks(1024).map(|it| (it[1], text(&it[512..768]))).collect();
            assert_eq!(found, [(family, ip); 2]);
        }
    });
}

#[test]
fn a_host_sees_only_what_it_may_connect_to_with_its_static_controllers() {
    simulate(async {
        let mut plan = Plan::memory();
        let mut shared = SubsystemConfig::new(nqn("shared"), Hosts::Any);
        let mut fixed = StaticController::new(ControllerId(7), nqn(HOST));
        fixed.port = Some(plan.config.ports[1].address);
        shared.static_controllers.push(fixed);
        plan.config.subsystems = vec![SubsystemConfig::new(nqn("private"), only(HOST)), shared];
        plan.config.ports[1].subsystems = Some([nqn("shared")].into());
        let rig = plan.start().await;
        let own = subsystems(&mut discoverer(rig.port(0), HOST).await).await;
        assert_eq!(own, ["1 ffff shared", "1 ffff private", "2 7 shared"]);
        let others = subsystems(&mut discoverer(rig.port(0), OTHER_HOST).await).await;
        assert_eq!(others, ["1 ffff shared", "2 ffff shared"]);
    });
}

#[test]
fn every_visible_change_moves_the_generation_and_sends_a_notice() {
    simulate(async {
        let mut rig = Rig::start().await;
        let mut admin = discoverer(rig.port(0), HOST).await;
        admin.ok(set_feature(0x0b, 1 << 31)).await;
        type Change = fn(&mut Config);
        let changes: [(Change, usize); 5] = [
            (|it| it.subsystems.push(SubsystemConfig::new(nqn("new"), Hosts::Any)), 6),
            (|it| it.subsystems[1].hosts = only(OTHER_HOST), 4),
            (|it| it.ports[1].subsystems = Some([].into()), 3),
            (|it| it.ports.truncate(1), 2),
            (|it| it.subsystems.clear(), 1),
        ];
        for (change, records) in changes {
            let (before, request) = (header(&mut admin).await, admin.send(event_request()));
            rig.change(|_| ()).await;
            assert!(admin.is_quiet().await);
            assert_eq!(header(&mut admin).await, before);
            rig.change(change).await;
            assert_eq!(admin.wait(request).await.result, DISCOVERY_CHANGED);
            assert_eq!(header(&mut admin).await, (before.0 + 1, records));
        }
    });
}

#[test]
fn a_change_that_a_host_cannot_see_moves_nothing_for_it() {
    simulate(async {
        let mut rig = Rig::start().await;
        let mut admins =
            [discoverer(rig.port(0), HOST).await, discoverer(rig.port(0), OTHER_HOST).await];
        let mut requests = Vec::new();
        for admin in &mut admins {
            admin.ok(set_feature(0x0b, 1 << 31)).await;
            requests.push(admin.send(event_request()));
        }
        let before = header(&mut admins[0]).await;
        rig.change(|it| it.subsystems.push(SubsystemConfig::new(nqn("new"), only(OTHER_HOST))))
            .await;
        assert!(admins[0].is_quiet().await);
        assert_eq!(header(&mut admins[0]).await, before);
        // This one has never read the log.
        assert_eq!(admins[1].wait(requests[1]).await.result, DISCOVERY_CHANGED);
    });
}

#[test]
fn a_change_after_the_header_was_read_outlasts_the_read_that_clears_the_notice() {
    simulate(async {
        let mut rig = Rig::start().await;
        let mut admin = discoverer(rig.port(0), HOST).await;
        admin.ok(set_feature(0x0b, 1 << 31)).await;
        admin.ok(peek_log(0x70, 1024)).await;
        rig.change(|it| it.subsystems.clear()).await;
        admin.ok(log(0x70, 4096).qword(12, 1024)).await;
        assert_eq!(admin.ok(event_request()).await.result, DISCOVERY_CHANGED);
        header(&mut admin).await;
        admin.send(event_request());
        assert!(admin.is_quiet().await);
        let far = admin.ok(log(0x70, 4096).qword(12, u64::MAX - 3)).await.data;
        assert!(far.iter().all(|&byte| byte == 0));
    });
}

/// libnvme takes the same generation with another number of records for an error.
#[test]
fn one_generation_never_has_two_contents() {
    in_real_time(async {
        let mut rig = Plan::tcp().start().await;
        let mut admin = discoverer(rig.port(0), HOST).await;
        // The more there is to a reload, the longer it is half done.
        let hidden = (0..300).map(|it| SubsystemConfig::new(nqn(&format!("z{it}")), only("none")));
        rig.change(|config| config.subsystems.extend(hidden)).await;
        let is_done = AtomicBool::new(false);
        let changing = async {
            for hosts in [only(OTHER_HOST), Hosts::Any].into_iter().cycle().take(40) {
                rig.change(|config| config.subsystems[0].hosts = hosts).await;
            }
            is_done.store(true, SeqCst);
        };
        let reading = async {
            let mut last = header(&mut admin).await;
            while !is_done.load(SeqCst) {
                let next = header(&mut admin).await;
                assert!(next == last || next.0 > last.0, "{last:?} and then {next:?}");
                last = next;
            }
        };
        tokio::join!(changing, reading);
    });
}

#[test]
fn a_discovery_controller_without_kato_lasts_two_minutes_and_takes_keep_alives() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = discoverer(rig.port(0), HOST).await;
        pause(119_000).await;
        admin.ok(keep_alive()).await;
        // Bits of LSP that are not supported are ignored.
        admin.ok(log(0x70, 1024).or(10, 0b111_1100 << 8)).await;
        let last = Instant::now();
        admin.closes().await;
        assert!((120..=150).contains(&last.elapsed().as_secs()), "{:?}", last.elapsed());
    });
}

/// A fabric whose address is not there until the flag is set.
#[derive(Debug)]
struct Late(MemoryFabric, AtomicBool);

#[async_trait]
impl Fabric for Late {
    async fn listen(&self, at: Address, with: &ListenOptions) -> Result<Box<dyn Listener>, Error> {
        match self.1.load(SeqCst) {
            true => self.0.listen(at, with).await,
            false => Err(Error::Down("no such address".into())),
        }
    }
}

#[test]
fn a_port_that_is_down_at_start_comes_up_and_is_announced() {
    simulate(async {
        let fabric = MemoryFabric::new();
        let (mut plan, late) = (Plan::on(&fabric), Arc::new(Late(fabric, false.into())));
        plan.config.ports[1].fabric = late.clone();
        let rig = plan.start().await;
        let mut admin = discoverer(rig.port(0), HOST).await;
        admin.ok(set_feature(0x0b, 1 << 31)).await;
        let request = admin.send(event_request());
        pause(10_000).await;
        assert_eq!(rig.target.ports()[1].down.as_deref(), Some("no such address"));
        assert!(admin.is_quiet().await);
        assert_eq!(header(&mut admin).await.1, 2);

        late.1.store(true, SeqCst);
        assert_eq!(admin.wait(request).await.result, DISCOVERY_CHANGED);
        assert_eq!(header(&mut admin).await.1, 4);
        assert_eq!(rig.target.ports()[1].down, None);
        rig.port(1).host(HOST).await.1.ok(read(1, 0, 1)).await;
    });
}
