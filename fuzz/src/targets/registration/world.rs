//! The few names and addresses that registrations are made of, so that they often collide.

use std::net::SocketAddr;
use std::time::Duration;

use nvmeof_cdc::{Permit, Policy, Zone};
use nvmeof_discovery::{
    AddressSubtype, DiscoveryTask, Entity, Entry, HostEntry, KeyType, RdmaProvider, Registered,
    Registration, SubsystemType,
};
use nvmeof_fabrics::{Nqn, PortId};

use crate::input::{Input, Script, overwrite};
use crate::rig::samples::host_id;
use crate::rig::{HOSTS, nqn};

/// The first may register subsystems, and both may register themselves.
pub(super) const PEERS: [&str; 4] = [HOSTS[0], HOSTS[1], "target-2", "stranger"];
pub(super) const ADDRESSES: [&str; 4] =
    ["192.0.2.1:4420", "[2001:db8::2]:4420", "127.0.0.1:4420", "0.0.0.0:4420"];
const SUBSYSTEMS: [&str; 4] = ["open-1", "open-2", "private", "unzoned"];
pub(super) const TASKS: &[DiscoveryTask] =
    &[DiscoveryTask::Register, DiscoveryTask::Deregister, DiscoveryTask::Update];
pub(super) const EXPIRY: Duration = Duration::from_secs(20);
pub(super) const MAX_ENTRIES: usize = 6;
pub(super) const MAX_HOST_ENTRIES: usize = 3;

pub(super) fn socket(text: &str) -> SocketAddr {
    text.parse().expect("an address")
}

/// The bits of `choices` each narrow the widest policy.
pub(super) fn policy(choices: u8) -> Policy {
    let chosen = |bit: u8| choices >> bit & 1 == 1;
    let pattern = |text: &str| text.parse().expect("a pattern");
    let mut policy = Policy::default();
    policy.targets = vec![Permit::new(pattern(PEERS[0])), Permit::new(pattern("target-*"))];
    let anywhere = ["0.0.0.0/0", "::/0"].map(|it| it.parse().expect("a network")).to_vec();
    policy.targets.iter_mut().for_each(|permit| permit.from = Some(anywhere.clone()));
    policy.hosts_from = anywhere;
    policy.targets[0].authenticated = chosen(0);
    if chosen(4) {
        policy.targets[0].from = None;
    }
    if chosen(1) {
        policy.targets[1].subsystems = vec![pattern("open-*")];
    }
    if chosen(2) {
        policy.targets[1].from = Some(vec!["192.0.2.0/24".parse().expect("a network")]);
    }
    policy.zones = vec![
        Zone::new(vec![pattern("nqn.*")], vec![pattern("open-*")]),
        Zone::new(vec![pattern(PEERS[0])], vec![pattern("private"), pattern("open-1")]),
    ];
    policy.zones.truncate(2 - usize::from(chosen(3)));
    policy.expiry = EXPIRY;
    (policy.limits.entries, policy.limits.entries_per_target) = (MAX_ENTRIES, 4);
    (policy.limits.host_entries, policy.limits.entries_per_host) = (MAX_HOST_ENTRIES, 2);
    policy
}

pub(super) fn is_zoned(policy: &Policy, host: &Nqn, subsystem: &Nqn) -> bool {
    policy.zones.iter().any(|zone| {
        zone.hosts.iter().any(|it| it.matches(host))
            && zone.subsystems.iter().any(|it| it.matches(subsystem))
    })
}

/// Up to four entries, a byte each.
pub(super) fn entries(input: &mut Input<'_>) -> Vec<Entry> {
    let entry = |&bits: &u8| {
        let field = |shift: u8, mask: u8| usize::from(bits >> shift & mask);
        let transports = [AddressSubtype::TCP, AddressSubtype::rdma(RdmaProvider::ROCE_V2)];
        let (name, address) = (nqn(SUBSYSTEMS[field(0, 3)]), socket(ADDRESSES[field(2, 3)]));
        let mut entry = Entry::ip(transports[field(4, 1)].clone(), address, name);
        entry.port_id = PortId(field(5, 1) as u16);
        entry.subsystem_type = [SubsystemType::NVM, SubsystemType::REFERRAL][field(6, 1)];
        if field(7, 1) == 1 {
            entry.attributes.push_label("rack 7").expect("it is short");
        }
        entry
    };
    input.chunk().iter().take(4).map(entry).collect()
}

/// The task and the data of a command from `sender`, which may be patched anywhere.
pub(super) fn registration(input: &mut Input<'_>, sender: &str) -> (DiscoveryTask, Vec<u8>) {
    let (task, kind, entries) = (input.choice(TASKS), input.below(4), entries(input));
    let host = |entry: &Entry| {
        let ip = entry.socket_address().expect("it has one").ip();
        let name = if entry.port_id.0 == 0 { sender } else { PEERS[1] };
        HostEntry::ip(entry.transport.clone(), ip, nqn(name), host_id(0))
    };
    let entries = match kind {
        0 => Registered::direct(entries),
        1 => Registered::Direct { entries, key_type: KeyType::PortId, port_local: true },
        2 => Registered::Host(entries.iter().map(host).collect()),
        _ => Registered::Central(entries.iter().map(host).collect()),
    };
    let mut data = Registration::new(task, Entity::new(nqn(sender)), entries).emit();
    overwrite(&mut data, input.u16().into(), input.chunk());
    (task, data)
}

/// Runs of what [`registration`] reads. The first of each is one that the first peer may send.
pub(super) fn runs() -> Vec<Vec<Script>> {
    use DiscoveryTask::*;
    let one = |task, kind, entries: &[u8]| {
        Script::default().step(TASKS, task).byte(kind).chunk(entries).u16(900).chunk(&[0])
    };
    let by_kind = |kind| {
        vec![
            one(Register, kind, &[0, 5]),
            one(Update, kind, &[0, 0x8e]),
            one(Register, kind, &[1, 2, 3, 0x10]),
            one(Deregister, kind, &[5]),
        ]
    };
    [0, 1, 2].map(by_kind).into()
}
