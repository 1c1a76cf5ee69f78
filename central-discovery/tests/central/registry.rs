//! The rules of the registry.

use std::time::{Duration, Instant};

use nvme_proto::Status;
use nvmeof_cdc::{Refusal, Registry, Source};
use nvmeof_discovery::DiscoveryTask::{Deregister, Register, Update};
use nvmeof_discovery::{HostEntry, KeyType, SubsystemType, TcpSecurity};
use nvmeof_fabrics::HostId;
use nvmeof_target::discovery::{Peer, SessionId};

use crate::*;

const MINUTE: Duration = Duration::from_secs(60);

pub(crate) fn peer(session: u64, name: &str, ip: &str) -> Peer {
    Peer::new(SessionId(session), nqn(name), format!("tcp://{ip}:50000").parse().unwrap())
}

fn seen_by(registry: &mut Registry, host: &str) -> String {
    describe(registry.subsystems(&peer(0, host, "192.0.2.99")).iter())
}

/// An open registry, in which `target-a` has `a@192.0.2.1:1`.
fn one_target() -> (Registry, Peer) {
    let (mut registry, a) =
        (Registry::new(policy(&[("*", "*")])), peer(1, "target-a", "192.0.2.1"));
    registry.manage(&a, command(Register, "a@192.0.2.1:1")).unwrap();
    (registry, a)
}

#[track_caller]
fn refused(registry: &mut Registry, peer: &Peer, command: Registration) -> Refusal {
    let state = |it: &mut Registry| (it.version(), it.registrants(), seen_by(it, "host"));
    let before = state(registry);
    let refusal = registry.manage(peer, command).unwrap_err();
    assert_eq!(state(registry), before);
    refusal
}

fn about_host(name: &str, ip: &str) -> Registration {
    let entry = HostEntry::ip(AddressSubtype::TCP, ip.parse().unwrap(), nqn(name), HostId([1; 16]));
    Registration::new(Register, Entity::new(nqn(name)), Registered::Host(vec![entry]))
}

#[test]
fn entries_are_registered_updated_and_deregistered() {
    let (mut registry, a) = one_target();
    for (task, list, expected) in [
        (Register, "c@0.0.0.0:1 b@192.0.2.7:1", "a@192.0.2.1:1 b@192.0.2.7:1 c@192.0.2.1:1"),
        (Update, "b@192.0.2.7:1 b@192.0.2.8:2", "a@192.0.2.1:1 b@192.0.2.8:2 c@192.0.2.1:1"),
        (Deregister, "a@192.0.2.1:1 c@0.0.0.0:1 never@192.0.2.1:1", "b@192.0.2.8:2"),
    ] {
        registry.manage(&a, command(task, list)).unwrap();
        assert_eq!(seen_by(&mut registry, "host"), expected);
    }
    let version = registry.version();
    registry.manage(&a, command(Register, "b@192.0.2.8:2")).unwrap();
    assert_eq!(registry.version(), version);
}

#[test]
fn an_entry_that_is_known_by_its_port_can_change_its_address() {
    let (mut registry, a) = one_target();
    for (task, list, expected) in
        [(Register, "a@192.0.2.5:1", "a@192.0.2.5:1"), (Deregister, "a@192.0.2.6:1", "")]
    {
        let mut command = command(task, list);
        let (entries, key_type) = (entries(list), KeyType::PortId);
        command.entries = Registered::Direct { entries, key_type, port_local: false };
        registry.manage(&a, command).unwrap();
        assert_eq!(seen_by(&mut registry, "host"), expected);
    }
}

#[test]
fn a_bad_entry_refuses_its_whole_command() {
    let (mut registry, a) = one_target();
    for (task, list, expected) in [
        (Register, "b@192.0.2.1:1 b@192.0.2.1:1", Refusal::Repeated(nqn("b"))),
        (Register, "b@192.0.2.1:1 c@127.0.0.1:1", Refusal::UselessAddress(nqn("c"))),
        (Register, "b@192.0.2.1:1 c@224.0.0.1:1", Refusal::UselessAddress(nqn("c"))),
        (Update, "a@192.0.2.1:1 a@192.0.2.1:0", Refusal::UselessAddress(nqn("a"))),
        (Update, "b@192.0.2.1:1 b@192.0.2.1:2", Refusal::NothingToUpdate),
        (Update, "a@192.0.2.1:1", Refusal::NothingToUpdate),
    ] {
        assert_eq!(refused(&mut registry, &a, command(task, list)), expected);
        assert_eq!(expected.status().code(), Status::INVALID_DISCOVERY_INFORMATION);
    }
}

#[test]
fn only_permitted_peers_register_and_only_what_they_are_permitted() {
    assert_eq!(
        Registry::new(Policy::default())
            .manage(&peer(1, "a", "192.0.2.1"), command(Register, "a@192.0.2.1:1")),
        Err(Refusal::TargetNotPermitted)
    );
    let mut policy = policy(&[("*", "*")]);
    policy.targets[0].from = Some(vec!["192.0.2.0/28".parse().unwrap()]);
    (policy.targets[0].authenticated, policy.targets[0].subsystems) = (true, patterns("a*"));
    let mut registry = Registry::new(policy);
    let proven = |name, ip| {
        let mut peer = peer(1, name, ip);
        peer.authenticated = true;
        peer
    };
    let good = proven("target-a", "192.0.2.1");
    for bad in [
        peer(1, "target-a", "192.0.2.1"),
        proven("host", "192.0.2.1"),
        proven("target-a", "192.0.2.16"),
    ] {
        let refusal = refused(&mut registry, &bad, command(Register, "a@192.0.2.1:1"));
        assert_eq!(refusal, Refusal::TargetNotPermitted);
    }
    let refusal = refused(&mut registry, &good, command(Register, "a@192.0.2.1:1 b@192.0.2.1:1"));
    assert_eq!(refusal, Refusal::SubsystemNotPermitted(nqn("b")));
    assert_eq!(refusal.status().code(), Status::OPERATION_DENIED);
    registry.manage(&good, command(Register, "a@192.0.2.1:1")).unwrap();
}

#[test]
fn nobody_changes_the_entries_of_another() {
    let (mut registry, _) = one_target();
    let mut with_tls = command(Register, "");
    let mut shadow = entry("a@192.0.2.1:1");
    shadow.transport = AddressSubtype::tcp(TcpSecurity::TLS_1_3);
    shadow.service_id = "01".parse().unwrap();
    with_tls.entries = Registered::direct(vec![shadow]);
    // The second has only borrowed the name.
    for other in [peer(2, "target-b", "192.0.2.1"), peer(3, "target-a", "192.0.2.2")] {
        let own = format!("own@192.0.2.2:{}", other.session.0);
        registry.manage(&other, command(Register, &own)).unwrap();
        for attempt in [
            command(Register, "b@192.0.2.2:1 a@192.0.2.1:1"),
            command(Deregister, &format!("{own} a@192.0.2.1:1")),
            command(Update, "a@192.0.2.1:1 a@192.0.2.2:1"),
            command(Update, &format!("{own} a@192.0.2.1:1")),
            with_tls.clone(),
        ] {
            assert_eq!(refused(&mut registry, &other, attempt), Refusal::Taken(nqn("a")));
        }
    }
    // One that proves the name may, and then the unproven one may not.
    let mut proven = peer(4, "target-a", "192.0.2.2");
    proven.authenticated = true;
    registry.manage(&proven, command(Register, "a@192.0.2.1:1")).unwrap();
    let unproven = peer(1, "target-a", "192.0.2.1");
    let refusal = refused(&mut registry, &unproven, command(Deregister, "a@192.0.2.1:1"));
    assert_eq!(refusal, Refusal::Taken(nqn("a")));
}

#[test]
fn limits_hold_and_lowering_one_removes_nothing() {
    let ((mut registry, a), mut policy) = (one_target(), policy(&[("*", "*")]));
    (policy.limits.entries_per_target, policy.limits.entries) = (2, 3);
    registry.set_policy(policy.clone());
    let (b, two) = (peer(2, "target-b", "192.0.2.2"), "b@192.0.2.2:1 b@192.0.2.2:2");
    assert_eq!(refused(&mut registry, &a, command(Register, two)), Refusal::PeerLimit(2));
    registry.manage(&b, command(Register, two)).unwrap();
    let refusal = refused(&mut registry, &a, command(Register, "a@192.0.2.1:2"));
    assert_eq!(refusal, Refusal::Full(3));
    assert_eq!(refusal.status().code(), Status::INSUFFICIENT_DISCOVERY_RESOURCES);

    (policy.limits.entries_per_target, policy.limits.entries) = (1, 1);
    policy.limits.entries_per_host = 1;
    registry.set_policy(policy);
    registry.manage(&b, command(Register, two)).unwrap();
    assert_eq!(seen_by(&mut registry, "host"), format!("a@192.0.2.1:1 {two}"));
    let host = peer(3, "host", "192.0.2.9");
    registry.manage(&host, about_host("host", "192.0.2.9")).unwrap();
    assert_eq!(
        refused(&mut registry, &host, about_host("host", "192.0.2.10")),
        Refusal::PeerLimit(1)
    );
}

#[test]
fn after_a_restart_what_is_registered_again_stays_and_the_rest_expires() {
    let ((mut registry, a), start) = (one_target(), Instant::now());
    registry.manage(&a, command(Register, "old@192.0.2.1:1")).unwrap();
    assert_eq!(registry.next_expiry(), None);
    registry.departed(&a, start);
    assert_eq!(seen_by(&mut registry, "host"), "a@192.0.2.1:1! old@192.0.2.1:1!");
    registry.manage(&peer(2, "target-a", "192.0.2.1"), command(Register, "a@192.0.2.1:1")).unwrap();
    assert_eq!(registry.next_expiry(), Some(start + MINUTE));
    assert!(registry.expire(start + MINUTE - Duration::from_nanos(1)).is_empty());
    assert_eq!(seen_by(&mut registry, "host"), "a@192.0.2.1:1 old@192.0.2.1:1!");
    assert_eq!(registry.expire(start + MINUTE), ["target-a"]);
    assert_eq!((&*seen_by(&mut registry, "host"), registry.next_expiry()), ("a@192.0.2.1:1", None));
}

#[test]
fn a_dead_connection_that_is_noticed_late_takes_nothing_with_it() {
    let (mut registry, a) = one_target();
    let version = registry.version();
    registry.manage(&peer(2, "target-a", "192.0.2.1"), command(Register, "a@192.0.2.1:1")).unwrap();
    registry.departed(&a, Instant::now());
    assert_eq!((registry.version(), registry.next_expiry()), (version, None));
}

#[test]
fn zones_say_who_sees_what_and_a_change_leaves_other_hosts_sections_alone() {
    let zones = [("gpu-*", "data-*"), ("gpu-1 backup", "scratch data-1")];
    let (mut registry, a) = (Registry::new(policy(&zones)), peer(1, "target-a", "192.0.2.1"));
    let all = "data-1@192.0.2.1:1 data-2@192.0.2.1:1 scratch@192.0.2.1:1 secret@192.0.2.1:1";
    registry.manage(&a, command(Register, all)).unwrap();
    for (host, expected) in [
        ("gpu-1", "data-2 data-1 scratch"),
        ("gpu-2", "data-2 data-1"),
        ("backup", "data-1 scratch"),
        ("stranger", ""),
        ("target-a", ""),
    ] {
        assert_eq!(seen_by(&mut registry, host).replace("@192.0.2.1:1", ""), expected);
    }

    let backup = peer(0, "backup", "192.0.2.9");
    let before = registry.subsystems(&backup).sections;
    registry.manage(&a, command(Register, "data-3@192.0.2.1:1")).unwrap();
    registry.set_policy(policy(&[("auditor", "secret"), zones[0], zones[1]]));
    assert_eq!(registry.subsystems(&backup).sections, before);
    assert_eq!(seen_by(&mut registry, "auditor"), "secret@192.0.2.1:1");
}

#[test]
fn loopback_entries_stay_on_this_machine_and_referrals_are_not_passed_on() {
    let (mut registry, local) =
        (Registry::new(policy(&[("*", "*")])), peer(1, "target-a", "127.0.0.1"));
    let (mut command, mut list) =
        (command(Register, ""), entries("a@0.0.0.0:1 other@192.0.2.1:8009"));
    list[1].subsystem_type = SubsystemType::REFERRAL;
    command.entries = Registered::direct(list);
    registry.manage(&local, command).unwrap();
    assert_eq!(describe(registry.subsystems(&local).iter()), "a@127.0.0.1:1");
    assert_eq!(seen_by(&mut registry, "host"), "");
}

#[test]
fn a_new_policy_removes_only_what_it_no_longer_permits() {
    let (mut registry, a) = one_target();
    registry.manage(&a, command(Register, "b@192.0.2.1:1")).unwrap();
    for name in ["host", "guest"] {
        registry.manage(&peer(2, name, "192.0.2.9"), about_host(name, "0.0.0.0")).unwrap();
    }
    let mut policy = policy(&[("host", "*")]);
    policy.targets[0].subsystems = patterns("b");
    registry.set_policy(policy);
    assert_eq!(seen_by(&mut registry, "host"), "b@192.0.2.1:1");
    let names: Vec<_> = registry.registrants().into_iter().map(|it| it.name).collect();
    assert_eq!(names, ["target-a", "host"]);
}

#[test]
fn zoned_hosts_register_themselves_and_only_targets_see_them_all() {
    let mut registry = Registry::new(policy(&[("gpu-*", "*")]));
    let (one, two) = (peer(1, "gpu-1", "192.0.2.1"), peer(2, "gpu-2", "192.0.2.2"));
    registry.manage(&one, about_host("gpu-1", "0.0.0.0")).unwrap();
    registry.manage(&two, about_host("gpu-2", "0.0.0.0")).unwrap();
    let (stranger, target) = (peer(3, "other", "192.0.2.3"), peer(4, "target-a", "192.0.2.4"));
    let refusal = refused(&mut registry, &stranger, about_host("other", "0.0.0.0"));
    assert_eq!(refusal, Refusal::HostNotPermitted);
    let refusal = refused(&mut registry, &two, about_host("gpu-1", "192.0.2.1"));
    assert_eq!(refusal, Refusal::OtherHost(nqn("gpu-1")));

    let hosts = |registry: &mut Registry, peer| -> Vec<_> {
        registry.hosts(peer).iter().map(|it| format!("{} {}", it.nqn, it.address)).collect()
    };
    assert_eq!(hosts(&mut registry, &target), ["gpu-1 192.0.2.1", "gpu-2 192.0.2.2"]);
    assert_eq!(hosts(&mut registry, &two), ["gpu-2 192.0.2.2"]);
    assert!(hosts(&mut registry, &stranger).is_empty());
    let now = Instant::now();
    registry.departed(&one, now);
    registry.expire(now + MINUTE);
    assert_eq!(hosts(&mut registry, &target), ["gpu-2 192.0.2.2"]);
}

#[test]
fn a_pulled_log_replaces_the_last_but_not_what_others_registered() {
    let (mut registry, _) = one_target();
    let source =
        |name, session| Source::new(name, SessionId(session), "192.0.2.2".parse().unwrap());
    let log = "a@192.0.2.1:1 k@0.0.0.0:1 k@192.0.2.2:1 k@127.0.0.1:1 old@192.0.2.2:1";
    assert_eq!(registry.mirror(&source("first", 1), entries(log)), Ok(2));
    assert_eq!(registry.mirror(&source("first", 1), entries("k@192.0.2.2:1")), Ok(1));
    assert_eq!(seen_by(&mut registry, "host"), "a@192.0.2.1:1 k@192.0.2.2:1");

    // A second address of the same target takes over only when the first has failed.
    assert_eq!(registry.mirror(&source("second", 2), entries("k@192.0.2.2:1")), Ok(0));
    registry.lost(&source("first", 1), Instant::now());
    assert_eq!(seen_by(&mut registry, "host"), "a@192.0.2.1:1 k@192.0.2.2:1!");
    assert_eq!(registry.mirror(&source("second", 2), entries("k@192.0.2.2:1")), Ok(1));
    assert_eq!(registry.next_expiry(), None);
    registry.forget("second");
    assert_eq!(seen_by(&mut registry, "host"), "a@192.0.2.1:1");
}

#[test]
fn a_name_alone_registers_neither_a_target_nor_a_host() {
    let mut strict = Policy::default();
    strict.targets.push(Permit::new("target-*".parse().unwrap()));
    strict.zones.push(Zone::new(patterns("*"), patterns("*")));
    strict.hosts_from = vec!["192.0.2.0/28".parse().unwrap()];
    let mut registry = Registry::new(strict.clone());
    for (name, command, refusal) in [
        ("target-a", command(Register, "a@192.0.2.16:1"), Refusal::TargetNotPermitted),
        ("far", about_host("far", "192.0.2.16"), Refusal::HostNotProven),
    ] {
        let mut peer = peer(1, name, "192.0.2.16");
        assert_eq!(refused(&mut registry, &peer, command.clone()), refusal);
        peer.authenticated = true;
        registry.manage(&peer, command).unwrap();
    }
    registry.manage(&peer(2, "near", "192.0.2.2"), about_host("near", "192.0.2.2")).unwrap();

    let mut target = peer(3, "target-b", "192.0.2.3");
    assert_eq!(registry.hosts(&target).iter().count(), 0);
    target.authenticated = true;
    assert_eq!(registry.hosts(&target).iter().count(), 2);
    strict.hosts_from.clear();
    registry.set_policy(strict);
    assert!(registry.hosts(&target).iter().map(|host| host.nqn.as_str()).eq(["far"]));
}
