//! Discovery logs, registrations and announcements.

use nvmeof_cdc::{Network, Pattern};
use nvmeof_discovery::{
    AddressSubtype, DiscoveryForm, DiscoveryTask, Entity, Entry, Header, HostDiscoveryForm,
    HostEntry, HostLog, KeyType, Log, RdmaProvider, Registered, Registration, TxtRecord,
};

use crate::input::{Input, Script};
use crate::parser::{Parser, accepted, printable, round_trip, text_round_trip, texts};
use crate::rig::samples::host_id;
use crate::rig::{HOSTS, SUBSYSTEM, nqn};

pub(super) const ALL: &[Parser] = &[
    Parser { check: log, seeds: logs },
    Parser { check: host_log, seeds: host_logs },
    Parser { check: registration, seeds: registrations },
    Parser { check: text_round_trip::<Pattern>, seeds: || texts(&["nqn.2026-12.example:*"]) },
    Parser {
        check: |it| round_trip(it, TxtRecord::parse, TxtRecord::emit).is_some(),
        seeds: || texts(&["\x05p=tcp\x09nqn=disks", "\x06P=RoCE\x01x"]),
    },
    Parser { check: network, seeds: || texts(&["192.0.2.0/24", "2001:db8::/32"]) },
];

const TASKS: &[DiscoveryTask] =
    &[DiscoveryTask::Register, DiscoveryTask::Deregister, DiscoveryTask::Update];

/// Up to eight entries, which would be a long input if it were spelled out.
fn expand(input: &mut Input<'_>) -> Vec<u8> {
    let length = input.u16() % 10_000;
    input.sparse(length.into())
}

fn shrink(script: Script, bytes: &[u8]) -> Vec<u8> {
    script.u16(bytes.len() as u16).sparse(bytes).0
}

fn log(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    let bytes = expand(&mut input);
    let emit = |log: &Log| log.page(DiscoveryForm::EXTENDED).emit();
    let Some(log) = round_trip(&bytes, Log::parse, emit) else { return false };
    let header = Header::parse(&bytes).expect("the whole log parsed");
    assert_eq!(header.entry_count, log.entries.len() as u64);
    for entry in &log.entries {
        printable(format_args!("{}{}{}", entry.nqn, entry.address, entry.service_id));
        printable(entry.attributes.label().unwrap_or_default());
        _ = (entry.key(KeyType::Address), entry.socket_address(), entry.fc_address());
    }

    let page = log.page(header.form());
    assert_eq!(page.header().log_size(), Some(page.size()));
    let (offset, mut piece) = (usize::from(input.u16()), vec![0xee; 8 * usize::from(input.byte())]);
    page.read_at(offset as u64, &mut piece);
    let mut whole = page.emit();
    whole.resize(whole.len().max(offset + piece.len()), 0);
    assert!(piece == whole[offset..][..piece.len()], "a piece differs from the whole");
    true
}

fn entries() -> Vec<Entry> {
    let at = |transport, socket: &str| {
        Entry::ip(transport, socket.parse().expect("an address"), nqn(SUBSYSTEM))
    };
    let mut labelled = at(AddressSubtype::rdma(RdmaProvider::ROCE_V2), "[2001:db8::1]:4420");
    labelled.attributes.push_label("rack 7").expect("it is short");
    let port = "nn-0x20000090fa942779:pn-0x10000090fa942779".parse().expect("an address");
    vec![at(AddressSubtype::TCP, "192.0.2.1:4420"), labelled, Entry::fibre_channel(port, nqn("fc"))]
}

fn hosts() -> Vec<HostEntry> {
    let ip = "192.0.2.9".parse().expect("an address");
    vec![HostEntry::ip(AddressSubtype::TCP, ip, nqn(HOSTS[0]), host_id(0))]
}

fn logs() -> Vec<Vec<u8>> {
    let log = Log::new(1, entries());
    let seed = |form| [shrink(Script::default(), &log.page(form).emit()), vec![0, 6, 200]].concat();
    [DiscoveryForm::empty(), DiscoveryForm::EXTENDED].map(seed).into()
}

fn host_log(bytes: &[u8]) -> bool {
    let emit = |log: &HostLog| log.page(HostDiscoveryForm::empty()).emit();
    round_trip(&expand(&mut Input::new(bytes)), HostLog::parse, emit).is_some()
}

fn host_logs() -> Vec<Vec<u8>> {
    let log = HostLog::new(1, hosts());
    vec![shrink(Script::default(), &log.page(HostDiscoveryForm::empty()).emit())]
}

fn registration(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    let task = input.choice(TASKS);
    let parse = |bytes: &[u8]| Registration::parse(task, bytes);
    let parsed = round_trip(&expand(&mut input), parse, Registration::emit);
    parsed
        .inspect(|it| printable(format_args!("{}{}", it.entity.name, it.entity.version)))
        .is_some()
}

fn registrations() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for &task in TASKS {
        let direct = |first| Registered::direct(entries()[first..][..2].to_vec());
        for entries in [direct(0), direct(1), Registered::Host(hosts())] {
            let registration = Registration::new(task, Entity::new(nqn(HOSTS[0])), entries);
            seeds.push(shrink(Script::default().step(TASKS, task), &registration.emit()));
        }
    }
    seeds
}

fn network(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Some(network) = accepted(text.parse::<Network>()) else { return false };
    let address = text.split('/').next().and_then(|it| it.parse().ok()).expect("it has an address");
    assert!(network.contains(address));
    true
}
