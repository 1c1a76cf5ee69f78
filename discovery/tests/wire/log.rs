//! The basic log page.

use nvme_proto::AsciiError;
use nvme_proto::ControllerId;
use nvmeof_discovery::*;
use nvmeof_fabrics::{AddressFamily, NqnError, PortId, TransportType};
use proptest::{collection::vec, prelude::*};

use crate::{entry, record, seeded};

fn log_of(count: u16) -> Log {
    let entries = (0..count).map(|port| entry(AddressSubtype::TCP, &format!("192.0.2.1:{port}")));
    Log::new(0x0102, entries.collect())
}

#[test]
fn tcp_entry_layout() {
    let mut entry = entry(AddressSubtype::tcp(TcpSecurity::TLS_1_3), "192.0.2.1:8009");
    entry.subsystem_type = SubsystemType::CURRENT_DISCOVERY;
    entry.requirements = TransportRequirements::SECURE_CHANNEL_REQUIRED
        | TransportRequirements::SQ_FLOW_CONTROL_OPTIONAL;
    entry.port_id = PortId(0x0102);
    entry.controller_id = ControllerId(0x0304);
    entry.admin_queue_size = 0x0506;
    entry.flags = EntryFlags::DUPLICATE_INFORMATION | EntryFlags::PERSISTENT_CONNECTIONS;
    let bytes = record(&[
        (0, &[3, 1, 3, 5, 2, 1, 4, 3, 6, 5, 3, 0]),
        (32, b"8009"),
        (256, b"disks"),
        (512, b"192.0.2.1"),
        (768, &[2]),
    ]);
    assert_eq!(entry.emit(), bytes);
    assert_eq!(Entry::parse(&bytes), Ok(entry));
}

#[test]
fn rdma_entry_layout() {
    let mut entry = entry(AddressSubtype::rdma(RdmaProvider::ROCE_V2), "[2001:db8::1]:4420");
    if let AddressSubtype::Rdma { partition_key, .. } = &mut entry.transport {
        *partition_key = 0x8001;
    }
    let bytes = record(&[
        (0, &[1, 2, 2, 0, 0, 0, 0xff, 0xff, 32]),
        (32, b"4420"),
        (256, b"disks"),
        (512, b"2001:db8::1"),
        (768, &[1, 4, 1, 0, 0, 0, 0, 0, 1, 0x80]),
    ]);
    assert_eq!(entry.emit(), bytes);
    assert_eq!(Entry::parse(&bytes), Ok(entry));
}

#[test]
fn fibre_channel_entry_layout() {
    let text = "nn-0x20000090fa942779:pn-0x10000090fa942779";
    let entry = Entry::fibre_channel(text.parse().unwrap(), "disks".parse().unwrap());
    let start = [2, 4, 2, 0, 0, 0, 0xff, 0xff, 32];
    let bytes = record(&[(0, &start), (32, b"none"), (256, b"disks"), (512, text.as_bytes())]);
    assert_eq!(entry.emit(), bytes);
    assert_eq!((entry.fc_address(), entry.socket_address()), (text.parse().ok(), None));
    assert_eq!(Entry::parse(&bytes), Ok(entry));
}

#[test]
fn each_field_of_a_filter_picks() {
    let mut log = log_of(1);
    log.entries.push(entry(AddressSubtype::rdma(RdmaProvider::IWARP), "[2001:db8::1]:4420"));
    (log.entries[1].nqn, log.entries[1].port_id) = ("other".parse().unwrap(), PortId(2));
    log.entries[1].subsystem_type = SubsystemType::REFERRAL;
    let edits: [fn(&mut Filter); 5] = [
        |it| it.transport_type = Some(TransportType::RDMA),
        |it| it.address_family = Some(AddressFamily::IPV6),
        |it| it.subsystem_type = Some(SubsystemType::REFERRAL),
        |it| it.nqn = "other".parse().ok(),
        |it| it.port_id = Some(PortId(2)),
    ];
    for edit in edits {
        let mut filter = Filter::default();
        assert_eq!(log.matching(&filter).count(), 2);
        edit(&mut filter);
        assert!(log.matching(&filter).eq(&log.entries[1..]), "{filter:?}");
    }
}

#[test]
fn unknown_values_survive() {
    let start = [0x42, 0x43, 0x44, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0xff];
    let bytes = record(&[(0, &start), (256, b"disks"), (768, &[0xaa; 256])]);
    let entry = Entry::parse(&bytes).unwrap();
    assert_eq!((entry.transport_type(), entry.socket_address()), (TransportType(0x42), None));
    assert_eq!(entry.emit(), bytes);
}

#[test]
fn text_may_be_padded_with_spaces_or_fill_its_field() {
    let bytes = record(&[(32, &[b'7'; 32]), (256, b"disks"), (512, &[b' '; 256]), (512, b"::1")]);
    let entry = Entry::parse(&bytes).unwrap();
    assert_eq!((entry.address.as_str(), entry.service_id.as_str()), ("::1", &*"7".repeat(32)));
    assert_eq!("7".repeat(33).parse::<ServiceId>(), Err(AsciiError::TooLong { limit: 32 }));
}

#[test]
fn ip_addresses_are_given_as_a_peer_can_use_them() {
    for (local, family, listed) in [
        ("[::ffff:192.0.2.1]:4420", AddressFamily::IPV4, "192.0.2.1:4420"),
        ("[fe80::1%3]:4420", AddressFamily::IPV6, "[fe80::1]:4420"),
    ] {
        let entry = entry(AddressSubtype::TCP, local);
        assert_eq!(entry.address_family, family);
        assert_eq!(entry.socket_address(), Some(listed.parse().unwrap()));
    }
}

#[test]
fn requirements_have_their_bits() {
    use TransportRequirements as Treq;
    let mut bytes = entry(AddressSubtype::TCP, "192.0.2.1:4420").emit();
    for (treq, expected) in [
        (0x08, Treq::ZERO_HOST_ID),
        (0x10, Treq::AUTHENTICATION_REQUIRED),
        (0x21, Treq::CONCATENATION_REQUIRED | Treq::SECURE_CHANNEL_REQUIRED),
    ] {
        bytes[3] = treq;
        assert_eq!(Entry::parse(&bytes).unwrap().requirements, expected);
    }
}

#[test]
fn page_layout() {
    let log = log_of(1);
    let bytes = [record(&[(0, &[2, 1]), (8, &[1])]), log.entries[0].emit()].concat();
    assert_eq!((log.emit(), log.size()), (bytes.clone(), 2048));
    assert_eq!(Log::parse(&bytes), Ok(log));
}

#[test]
fn the_header_parses_from_20_bytes() {
    let bytes = log_of(12).emit();
    let header = Header::parse(&bytes[..20]).unwrap();
    assert_eq!(header, Header::new(0x0102, 12));
    assert_eq!(header.log_size(), Some(13 * 1024));
    assert_eq!(Header::parse(&bytes[..19]), Err(LogError::ShortHeader(19)));
    assert_eq!(Header::parse(&record(&[(16, &[1])])), Err(LogError::RecordFormat(1)));
}

#[test]
fn a_count_beyond_the_bytes_is_refused() {
    for claimed in [3, 1 << 40, 1 << 54, u64::MAX] {
        let mut bytes = log_of(2).emit();
        bytes[8..16].copy_from_slice(&claimed.to_le_bytes());
        assert_eq!(Log::parse(&bytes), Err(LogError::MissingEntries { claimed, present: 2 }));
        assert_eq!(Header::parse(&bytes).unwrap().log_size().is_some(), claimed < 1 << 54);
    }
}

#[test]
fn a_bad_entry_is_named() {
    for (offset, cause) in [
        (32, EntryError::ServiceId(AsciiError::NotPrintable)),
        (256, EntryError::Nqn(NqnError::ControlCharacter)),
        (512, EntryError::Address(AsciiError::NotPrintable)),
    ] {
        let mut bytes = log_of(2).emit();
        bytes[2048 + offset] = 0x1b;
        assert_eq!(Log::parse(&bytes), Err(LogError::Entry { index: 1, cause }));
    }
}

#[test]
fn a_lenient_reader_names_a_bad_entry_and_keeps_the_others() {
    let whole = log_of(3);
    for (form, size) in [(DiscoveryForm::empty(), 1024), (DiscoveryForm::EXTENDED, 1032)] {
        let mut bytes = whole.page(form).emit();
        bytes[1024 + size + 256..][..4].copy_from_slice(b"a\x1bb\0");
        let log = Log::parse_leniently(&bytes).unwrap();
        assert_eq!(log.entries, [whole.entries[0].clone(), whole.entries[2].clone()]);
        let [odd] = &log.odd[..] else { panic!("{log:?}") };
        assert_eq!((odd.index, odd.nqn.as_str(), odd.hidden), (1, "a?b", 0));
        assert_eq!(odd.address, whole.entries[1].address);
    }
    let mut bytes = whole.page(DiscoveryForm::EXTENDED).emit();
    bytes[1024 + 1032 + 1024..][..4].copy_from_slice(&8_u32.to_le_bytes());
    let log = Log::parse_leniently(&bytes).unwrap();
    assert_eq!(log.entries, whole.entries[..1]);
    assert!(log.odd[0].to_string().contains("is left out with the 1 after it"), "{log:?}");
}

#[test]
fn far_offsets_read_zeros() {
    for offset in [1 << 32, 1 << 42, u64::MAX] {
        let mut out = [0xff; 2000];
        log_of(2).read_at(offset, &mut out);
        assert_eq!(out, [0; 2000]);
    }
}

prop_compose! {
    fn any_entry()(
        transport in 0..5_u8,
        fields in any::<[u8; 11]>(),
        service_id in "[ -~]{0,32}",
        nqn in "[ -~]{1,223}",
        address in "[ -~]{0,256}",
        subtype in any::<[u8; 16]>(),
    ) -> Entry {
        let bytes = record(&[
            (0, &[transport]),
            (1, &fields),
            (32, service_id.as_bytes()),
            (256, nqn.as_bytes()),
            (512, address.as_bytes()),
            (768, &subtype),
        ]);
        Entry::parse(&bytes).expect("its text is printable")
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn logs_round_trip(generation: u64, entries in vec(any_entry(), 0..4), extra in 0..2048_usize) {
        let log = Log::new(generation, entries);
        prop_assert_eq!(Log::parse(&[log.emit(), vec![0; extra]].concat()), Ok(log));
    }

    #[test]
    fn pieces_match_the_whole(count in 0..13_u16, offset in 0..15_000_usize, len in 0..5000_usize) {
        let log = log_of(count);
        let mut whole = log.header().emit().to_vec();
        whole.extend(log.entries.iter().flat_map(Entry::emit));
        whole.resize(20_000, 0);
        let mut piece = vec![0xff; len];
        log.read_at(offset as u64, &mut piece);
        prop_assert_eq!(&piece, &whole[offset..offset + len]);
    }

    #[test]
    fn damaged_logs_fail_or_round_trip(
        edits in vec((0..3072_usize, any::<u8>()), 0..64),
        len in prop_oneof![0..3072_usize, Just(3072)],
    ) {
        let mut bytes = log_of(2).emit();
        for (offset, byte) in edits {
            bytes[offset] = byte;
        }
        if let Ok(log) = Log::parse(&bytes[..len]) {
            prop_assert!(log.entries.len() <= len / Entry::SIZE);
            prop_assert_eq!(Log::parse(&log.emit()), Ok(log));
        }
    }

    #[test]
    fn arbitrary_bytes_fail_or_round_trip(bytes in vec(any::<u8>(), 1024)) {
        prop_assert!(Log::parse(&bytes).is_err());
        if let Ok(entry) = Entry::parse(&bytes.try_into().unwrap()) {
            prop_assert_eq!(Entry::parse(&entry.emit()), Ok(entry));
        }
    }
}
