//! The data of Discovery Information Management.

use nvme_proto::Status;
use nvmeof_discovery::DiscoveryTask::{Deregister, Register, Update};
use nvmeof_discovery::*;
use nvmeof_fabrics::{HostId, NqnError, PortId};
use proptest::{collection::vec, prelude::*};

use crate::{entry, record, seeded};

/// As libnvme fills it: no address, and a symbolic name that is padded with spaces.
fn from_linux() -> Vec<u8> {
    let header = [0x28, 0x08, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 1, 0, 0, 0, 0x5f, 0];
    [
        &record(&[(0, &header), (24, b"gpu"), (280, b"node-1"), (536, b"Linux 6.12")])[..],
        &record(&[(0, &[3, 1]), (256, b"gpu")]),
        &[0x28, 0x04, 0, 0, 2, 0, 0, 0, 1, 0, 16, 0],
        &[9; 16],
        b"\x02\0\x08\0rack7   ",
    ]
    .concat()
}

fn from_target(task: DiscoveryTask, count: u16) -> Registration {
    let entries = (1..=count).map(|port| entry(AddressSubtype::TCP, &format!("192.0.2.1:{port}")));
    let entity = Entity::new("store".parse().unwrap());
    Registration::new(task, entity, Registered::direct(entries.collect()))
}

fn edited(mut bytes: Vec<u8>, offset: usize, value: &[u8]) -> Vec<u8> {
    bytes[offset..][..value.len()].copy_from_slice(value);
    bytes
}

#[test]
fn what_linux_sends() {
    let mut registration = Registration::parse(Register, &from_linux()).unwrap();
    assert_eq!(registration.emit(), from_linux());
    let Entity { id, name, version, .. } = &registration.entity;
    assert_eq!([id.as_str(), name.as_str(), version.as_str()], ["gpu", "node-1", "Linux 6.12"]);

    registration.resolve_addresses("2001:db8::7".parse().unwrap());
    let Registered::Host(hosts) = registration.entries else { panic!("{registration:?}") };
    let [host] = &hosts[..] else { panic!("{hosts:?}") };
    assert_eq!(host.ip_address(), "2001:db8::7".parse().ok());
    assert_eq!(host.attributes.host_id(), Some(HostId([9; 16])));
    assert_eq!(host.attributes.label(), Some("rack7"));
}

#[test]
fn the_quirks_of_linux_are_accepted() {
    let update = Registration::parse(Update, &from_linux()).unwrap();
    assert!(
        matches!(&update.entries, Registered::Host(hosts) if hosts.len() == 2 && hosts[0] == hosts[1])
    );
    let odd_version = edited(from_linux(), 541, b"\n\xc3");
    let entity = Registration::parse(Register, &odd_version).unwrap().entity;
    assert_eq!(entity.version.as_str(), "Linux??.12");
}

#[test]
fn direct_and_central_layouts() {
    let mut direct = from_target(Register, 1);
    let Registered::Direct { entries, key_type, port_local } = &mut direct.entries else {
        panic!()
    };
    (*key_type, *port_local) = (KeyType::PortId, true);
    let fields = [1, 0, 2, 0, 1, 0, 0x3f, 0];
    let header = record(&[(0, &[0, 8]), (8, &[1]), (16, &fields), (24, b"store")]);
    let bytes = [header, entries[0].emit()].concat();
    assert_eq!(direct.emit(), bytes);
    assert_eq!(Registration::parse(Register, &[bytes, vec![7; 100]].concat()), Ok(direct));

    let bytes = edited(from_linux(), 18, &[3]);
    let central = Registration::parse(Deregister, &bytes).unwrap();
    assert!(matches!(central.entries, Registered::Central(_)));
    assert_eq!(central.emit(), bytes);
}

#[test]
fn one_label_makes_all_entries_extended() {
    let mut registration = from_target(Register, 2);
    let Registered::Direct { entries, .. } = &mut registration.entries else { panic!() };
    entries[1].attributes.push_label("fast").unwrap();
    let bytes = registration.emit();
    assert_eq!((bytes[16], bytes.len()), (2, 1024 + 1032 + 1040));
    assert_eq!(Registration::parse(Register, &bytes), Ok(registration));
}

#[test]
fn each_broken_rule_has_its_error_and_status() {
    use RegistrationError as E;
    let (field, information) = (Status::INVALID_FIELD, Status::INVALID_DISCOVERY_INFORMATION);
    let entry = |cause| E::Entry { index: 0, cause };
    let host = |offset, value: &[u8]| edited(from_linux(), offset, value);
    let target = |offset, value: &[u8]| edited(from_target(Register, 2).emit(), offset, value);
    let odd = AttributeError::Length { kind: AttributeType::ASCII_LABEL, length: 5 };
    let with_host_id = edited(edited(host(18, &[2]), 1026, &[2]), 1056, b"4420");
    for (bytes, error, status) in [
        (vec![0; 1023], E::ShortHeader(1023), field),
        (host(0, &[0x2c]), E::Length { claimed: 2092, present: 2088 }, field),
        (host(0, &[0, 0]), E::Length { claimed: 0, present: 2088 }, field),
        (target(8, &[1]), E::Length { claimed: 3072, present: 2048 }, field),
        (host(8, &[0]), E::EntryCount(0), field),
        (host(8, &[1, 4]), E::TooManyEntries(1025), Status::INSUFFICIENT_DISCOVERY_RESOURCES),
        (host(8, &[2]), E::Entry { index: 1, cause: EntryError::Truncated }, information),
        (host(16, &[1]), E::EntryFormat(1), field),
        (host(18, &[4]), E::EntityType(4), field),
        (host(20, &[1]), E::PortLocal(1), field),
        (host(22, &[0x3f]), E::KeyType(0x3f), field),
        (host(24, &[0]), E::EntityId(NqnError::Empty), information),
        (host(1028, &[1]), entry(EntryError::SubsystemField), information),
        (host(1056, b"4420"), entry(EntryError::SubsystemField), information),
        (host(1536, b"gpu.example"), entry(EntryError::AddressForm), information),
        (host(2056, &[9]), entry(EntryError::NoHostId), information),
        (host(2078, &[5]), entry(odd.into()), field),
        (with_host_id, entry(EntryError::UnexpectedHostId), information),
        (target(1025, &[2]), entry(EntryError::AddressForm), information),
        (target(1025, &[4]), entry(EntryError::AddressForm), information),
        (target(1026, &[0]), entry(EntryError::SubsystemType(0)), information),
        (target(1056, b"0"), entry(EntryError::NotAPort), information),
    ] {
        assert_eq!(Registration::parse(Register, &bytes), Err(error));
        assert_eq!(error.status(), status.with_do_not_retry(), "{error}");
    }
    for count in [1, 3] {
        let bytes = from_target(Update, count).emit();
        assert_eq!(Registration::parse(Update, &bytes), Err(E::EntryCount(count.into())));
    }
}

#[test]
fn an_entry_that_only_names_another_needs_only_its_key() {
    let bytes = edited(from_target(Update, 2).emit(), 1026, &[0]);
    assert!(Registration::parse(Update, &bytes).is_ok());
    assert!(Registration::parse(Deregister, &bytes).is_ok());
    assert!(Registration::parse(Update, &edited(bytes, 2050, &[0])).is_err());
}

#[test]
fn a_key_has_the_fields_that_its_type_names() {
    let first = entry(AddressSubtype::TCP, "[2001:db8::1]:4420");
    type Edit = fn(&mut Entry);
    let edits: [(Edit, [bool; 2]); 7] = [
        (|it| it.address = "2001:DB8:0::1".parse().unwrap(), [true, true]),
        (|it| it.admin_queue_size = 64, [true, true]),
        (|it| it.address = "2001:db8::2".parse().unwrap(), [false, true]),
        (|it| it.port_id = PortId(2), [true, false]),
        (|it| it.service_id = 4421.into(), [false, false]),
        (|it| it.nqn = "other".parse().unwrap(), [false, false]),
        (|it| it.transport = AddressSubtype::tcp(TcpSecurity::TLS_1_3), [false, false]),
    ];
    for (edit, expected) in edits {
        let mut second = first.clone();
        edit(&mut second);
        let same = [KeyType::Address, KeyType::PortId].map(|by| first.key(by) == second.key(by));
        assert_eq!(same, expected, "{second:?}");
    }
}

#[test]
fn long_lists_are_split_but_an_update_is_not() {
    let counts = |task, count, size| {
        from_target(task, count).split(size).map(|part| part.entries.count()).collect::<Vec<_>>()
    };
    assert_eq!(counts(Register, 7, 4096), [3, 3, 1]);
    assert_eq!(counts(Register, 1025, usize::MAX), [1024, 1]);
    assert_eq!(counts(Register, 2, 0), [1, 1]);
    assert_eq!(counts(Update, 2, 0), [2]);
    assert_eq!(counts(Register, 0, 4096), []);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damaged_registrations_fail_or_round_trip(
        edits in vec((prop_oneof![0..28_usize, 1024..1040_usize, 2048..2088_usize], 0..6_u8), 0..3),
        task in prop_oneof![Just(Register), Just(Deregister), Just(Update)],
    ) {
        let bytes = edits.iter().fold(from_linux(), |bytes, &(at, byte)| edited(bytes, at, &[byte]));
        if let Ok(registration) = Registration::parse(task, &bytes) {
            prop_assert_eq!(Registration::parse(task, &registration.emit()), Ok(registration));
        }
    }
}
