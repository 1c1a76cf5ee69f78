//! The registry, with any peers, policies and times.
//!
//! A refused registration changes nothing, no peer changes another's entries, limits hold, a host
//! sees only its zones, every change has a new version, and in the end all expires.

use std::time::Instant;

use nvmeof_cdc::{Policy, Registry, Role, Source};
use nvmeof_discovery::{Entry, HostEntry, KeyType, Registration, SubsystemType};
use nvmeof_fabrics::TransportType;
use nvmeof_target::Address;
use nvmeof_target::discovery::{Peer, SessionId};

use super::world::*;
use crate::input::{Input, Script};
use crate::parser::{accepted, printable};
use crate::rig::nqn;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Manage,
    /// The peer departs, and another takes its place.
    Replace,
    Wait,
    SetPolicy,
    Mirror,
    Lose,
    Forget,
}

use Step::*;
const STEPS: &[Step] = &[Manage, Replace, Wait, SetPolicy, Mirror, Lose, Forget];

/// All that can be seen from outside.
#[derive(Debug, PartialEq)]
struct Sight {
    version: u64,
    logs: Vec<(Vec<Entry>, Vec<HostEntry>)>,
    /// Each registrant's name, role and number of entries.
    registrants: Vec<(String, Role, usize)>,
}

fn peer(session: u64, bits: u8) -> Peer {
    let address =
        Address::new(TransportType::TCP, socket(ADDRESSES[usize::from(bits >> 2 & 3) % 3]));
    let mut peer = Peer::new(SessionId(session), nqn(PEERS[usize::from(bits & 3)]), address);
    peer.authenticated = bits & 0x10 != 0;
    peer
}

fn look(registry: &mut Registry, policy: &Policy, observers: &[Peer]) -> Sight {
    let log = |peer: &Peer| {
        let entries: Vec<_> = registry.subsystems(peer).iter().cloned().collect();
        for (index, entry) in entries.iter().enumerate() {
            assert!(is_zoned(policy, &peer.nqn, &entry.nqn), "{} sees {}", peer.nqn, entry.nqn);
            assert_eq!(entry.subsystem_type, SubsystemType::NVM);
            let is_same =
                |other: &Entry| other.key(KeyType::Address) == entry.key(KeyType::Address);
            assert!(!entries[..index].iter().any(is_same), "an entry is listed twice");
            if let Some(ip) = entry.socket_address().map(|it| it.ip().to_canonical()) {
                let is_local = peer.address.socket().ip().is_loopback();
                assert!(!ip.is_unspecified() && (is_local || !ip.is_loopback()), "{ip} is listed");
            }
        }
        let hosts: Vec<_> = registry.hosts(peer).iter().cloned().collect();
        let is_target = policy.targets.iter().any(|permit| permit.nqn.matches(&peer.nqn));
        assert!(is_target || hosts.iter().all(|it| it.nqn == peer.nqn), "a host sees another");
        (entries, hosts)
    };
    let logs = observers.iter().map(log).collect();
    let registrants = registry.registrants().into_iter().map(|it| (it.name, it.role, it.entries));
    let registrants: Vec<_> = registrants.collect();
    let sum = |of_hosts: bool| -> usize {
        registrants.iter().filter(|it| (it.1 == Role::Host) == of_hosts).map(|it| it.2).sum()
    };
    assert!(sum(false) <= MAX_ENTRIES && sum(true) <= MAX_HOST_ENTRIES, "a limit is exceeded");
    Sight { version: registry.version(), logs, registrants }
}

pub(super) fn run(mut input: Input<'_>) -> bool {
    let (mut policy, mut now) = (policy(0), Instant::now());
    let mut registry = Registry::new(policy.clone());
    let observers = [0b1000, 0b0001, 0b0011].map(|bits| peer(0, bits));
    let mut sessions = 1..;
    let mut next_session = || sessions.next().expect("they do not run out");
    let mut peers = [0b0000, 0b0001, 0b0110, 0b1_0000].map(|bits| peer(next_session(), bits));
    let source = |name, session| Source::new(name, SessionId(session), socket(ADDRESSES[0]).ip());
    let mut sources = ["one", "two"].map(|name| source(name, next_session()));

    let mut any_succeeded = false;
    let mut before = look(&mut registry, &policy, &observers);
    while let Some(step) = input.step(STEPS) {
        let index = input.below(peers.len());
        let (sender, pulled) = (&mut peers[index], &mut sources[index % 2]);
        let mut is_refused = false;
        match step {
            Manage => {
                let (task, data) = registration(&mut input, sender.nqn.as_str());
                let Some(parsed) = accepted(Registration::parse(task, &data)) else { continue };
                is_refused = registry.manage(sender, parsed).map_err(printable).is_err();
                any_succeeded |= !is_refused;
            }
            Replace => {
                registry.departed(sender, now);
                *sender = peer(next_session(), input.byte());
            }
            Wait => {
                now += input.duration();
                registry.expire(now);
                assert!(registry.next_expiry().is_none_or(|due| due > now));
            }
            SetPolicy => {
                policy = super::world::policy(input.byte());
                registry.set_policy(policy.clone());
            }
            Mirror => is_refused = registry.mirror(pulled, entries(&mut input)).is_err(),
            Lose => {
                registry.lost(pulled, now);
                pulled.session = SessionId(next_session());
            }
            Forget => registry.forget(&pulled.name),
        }
        let after = look(&mut registry, &policy, &observers);
        assert!(!is_refused || after == before, "a refused registration changed something");
        assert!(after.logs == before.logs || after.version > before.version, "a silent change");
        if step == Manage {
            let of_others = |sight: &Sight| {
                let others = sight.registrants.iter().filter(|it| it.0 != sender.nqn.as_str());
                others.cloned().collect::<Vec<_>>()
            };
            assert_eq!(of_others(&after), of_others(&before), "a peer changed another's entries");
        }
        before = after;
    }

    peers.iter().for_each(|peer| registry.departed(peer, now));
    sources.iter().for_each(|source| registry.lost(source, now));
    registry.expire(now + EXPIRY);
    let left = look(&mut registry, &policy, &observers);
    assert!(left.registrants.is_empty() && left.logs.iter().all(|log| *log == (vec![], vec![])));
    any_succeeded
}

pub(super) fn seeds(start: &Script) -> Vec<Script> {
    let on = |script: Script, step, peer| script.step(STEPS, step).byte(peer);
    let mut seeds = Vec::new();
    for run in runs() {
        let all =
            |script, peer| run.iter().fold(script, |it, one| on(it, Manage, peer).array(&one.0));
        let rivals = all(all(all(start.clone(), 0), 2), 3);
        seeds.push(on(on(rivals, SetPolicy, 0).byte(0b1011), Replace, 3).byte(2));
        let pulled = on(on(all(start.clone(), 0), Mirror, 0).chunk(&[0, 1, 0xe]), Lose, 0);
        seeds.push(on(on(on(pulled, Replace, 0).byte(0), Wait, 0).byte(200), Forget, 0));
    }
    seeds
}
