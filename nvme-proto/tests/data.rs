//! Data structures, feature values and properties, pinned to literal values.

use nvme_proto::event::{AsyncEvent, EventType};
use nvme_proto::feature::*;
use nvme_proto::identify::*;
use nvme_proto::log::*;
use nvme_proto::nvm::*;
use nvme_proto::register::*;
use nvme_proto::*;
use zerocopy::IntoBytes;

#[test]
fn ascii_is_padded_checked_and_escaped() {
    let text = Ascii::<6>::new("a b").unwrap();
    assert_eq!((text.as_bytes(), text.as_str()), (&b"a b   "[..], Some("a b")));
    assert_eq!(Ascii::<2>::new("abc"), Err(AsciiError::TooLong { limit: 2 }));
    assert_eq!(Ascii::<8>::new("é"), Err(AsciiError::NotPrintable));
    let garbled: Ascii<6> = zerocopy::transmute!(*b"a\x1b\xff \0\0");
    assert_eq!((garbled.as_str(), garbled.to_string().as_str()), (None, r"a\x1b\xff"));
}

#[test]
fn flags_are_little_endian_and_keep_unknown_bits() {
    let mut controller = IdentifyController::default();
    assert_eq!(controller.as_bytes(), [0; 4096]);
    controller.oncs = (OptionalNvmCommands::COPY | OptionalNvmCommands::WRITE_ZEROES).into();
    controller.oaes.set(OptionalEvents::DISCOVERY_CHANGE | OptionalEvents::from_bits_retain(1));
    assert_eq!(controller.as_bytes()[520..522], [0x08, 0x01]);
    assert_eq!(controller.as_bytes()[92..96], [1, 0, 0, 0x80]);
    assert_eq!(format!("{:?}", controller.oaes), "OptionalEvents(DISCOVERY_CHANGE | 0x1)");
}

#[test]
fn the_block_size_follows_the_format_in_use() {
    let mut namespace = IdentifyNamespace::default();
    assert_eq!(namespace.block_size(), None);
    namespace.lbaf[1] = LbaFormat::new(512).unwrap();
    namespace.lbaf[33] = LbaFormat::new(4096).unwrap();
    assert_eq!(namespace.as_bytes()[132..136], [0, 0, 9, 0]);
    namespace.flbas = 0x51;
    for (nlbaf, size) in [(0, None), (1, Some(512)), (32, None), (33, Some(4096))] {
        namespace.nlbaf = nlbaf;
        assert_eq!(namespace.block_size(), size);
    }
    assert_eq!([0, 256, 520, 1536].map(LbaFormat::new), [None; 4]);
}

#[test]
fn namespace_descriptors() {
    let mut identifiers = NamespaceIdentifiers::default();
    (identifiers.eui64, identifiers.nguid) = (Some([0xe; 8]), Some([0xa; 16]));
    identifiers.uuid = Some([0xb; 16]);
    identifiers.csi = Some(CommandSetId::ZONED);
    let mut wire = [
        &[1, 8, 0, 0][..],
        &[0xe; 8],
        &[2, 16, 0, 0],
        &[0xa; 16],
        &[3, 16, 0, 0],
        &[0xb; 16],
        &[4, 1, 0, 0, 2],
    ]
    .concat();
    let after_unknown = [&[9, 2, 0, 0, 1, 1][..], &wire].concat();
    assert_eq!(NamespaceIdentifiers::parse(&after_unknown), Ok(identifiers));
    assert!(matches!(NamespaceIdentifiers::parse(&wire[..20]), Err(DataError::Truncated { .. })));
    wire.resize(4096, 0);
    assert_eq!(identifiers.emit().as_bytes(), wire);
    assert_eq!(
        NamespaceIdentifiers::parse(&[3, 1, 0, 0, 0]),
        Err(DataError::DescriptorLength { kind: 3, length: 1 })
    );
}

#[test]
fn namespace_lists_hold_1024_entries() {
    let list: NamespaceList = (1..2000).map(Nsid).collect();
    assert_eq!(list.as_bytes()[4092..], [0, 4, 0, 0]);
    for count in [0, 2, 1024] {
        let changed: ChangedNamespaces = (1..=count).map(Nsid).collect();
        assert!(changed.namespaces().unwrap().eq((1..=count).map(Nsid)));
    }
    let changed: ChangedNamespaces = (1..=1025).map(Nsid).collect();
    assert!(changed.namespaces().is_none());
    assert_eq!(changed.as_bytes()[..8], [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0]);
}

#[test]
fn ana_log() {
    #[rustfmt::skip]
    let wire = [
        9, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0,
        1, 0, 0, 0, 2, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0,
        3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        5, 0, 0, 0, 6, 0, 0, 0,
        4, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0,
        0xf1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    ];
    assert_eq!(AnaHeader::new(9, 2).as_bytes(), &wire[..16]);
    assert_eq!(AnaGroupDescriptor::new(1, AnaState::INACCESSIBLE, 7, 2).as_bytes(), &wire[16..48]);
    let log = AnaLog::parse(&wire).unwrap();
    let groups: Vec<_> = log
        .groups()
        .map(|group| {
            (group.id(), group.state(), group.change_count(), group.namespaces().collect())
        })
        .collect();
    assert_eq!(log.change_count(), 9);
    assert_eq!(
        groups,
        [
            (1, AnaState::INACCESSIBLE, 7, vec![Nsid(5), Nsid(6)]),
            (4, AnaState::OPTIMIZED, 8, vec![])
        ]
    );
    for length in 0..wire.len() {
        assert!(AnaLog::parse(&wire[..length]).is_err(), "{length} bytes");
    }
    let errors = [1, 2, 3, 4, 15].map(|state| AnaState(state).path_error().map(|status| status.0));
    assert_eq!(errors, [None, None, Some(0x302), Some(0x301), Some(0x303)]);
}

#[test]
fn health_logs() {
    let mut entry = ErrorEntry::default();
    entry.set_status(Status::INVALID_FIELD.with_do_not_retry());
    assert_eq!(entry.as_bytes()[12..14], [0x04, 0x80]);
    assert_eq!(entry.status(), Status(0x4002));
    assert_eq!([0, 512, 512_000, 512_512].map(SmartLog::data_units), [0, 1, 1, 2]);
}

#[test]
fn ranges() {
    let range = DatasetRange::new(Lba(0x0102), 8);
    assert_eq!(range.as_bytes(), [0, 0, 0, 0, 8, 0, 0, 0, 2, 1, 0, 0, 0, 0, 0, 0]);
    let range = CopyRange::new(Lba(0x0102), BlockCount::MAX);
    assert_eq!(range.as_bytes()[8..20], [2, 1, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0, 0]);
    assert_eq!((range.lba(), range.blocks().get()), (Lba(0x0102), 65536));
}

#[test]
fn reservation_reports() {
    let mut wire = [0; 128];
    wire[..10].copy_from_slice(&[7, 0, 0, 0, 5, 1, 0, 0, 0, 1]);
    wire[40] = 0xaa;
    wire[72] = 0xbb;
    let (header, short) = ReportHeader::parse(&wire).unwrap();
    assert_eq!(header.reservation_type(), Some(ReservationType::WriteExclusiveAllRegistrants));
    assert_eq!((short.len(), short[0].rkey.get()), (1, 0xaa));
    let (_, extended) = ExtendedReportHeader::parse(&wire).unwrap();
    assert_eq!((extended.len(), extended[0].rkey.get()), (1, 0xbb));
    assert!(ReportHeader::parse(&wire[..47]).is_err());
    assert!(ExtendedReportHeader::parse(&wire[..127]).is_err());
}

#[test]
fn feature_values() {
    let queues = NumberOfQueues { submission: 4, completion: 65535 };
    assert_eq!((queues.emit(), NumberOfQueues::parse(0xfffe_0003)), (0xfffe_0003, Ok(queues)));
    assert_eq!(NumberOfQueues::parse(0xffff), Err(CommandError::invalid_field(44)));
    assert_eq!(NumberOfQueues::parse(0xffff_0000), Err(CommandError::invalid_field(46)));
    let threshold = TemperatureThreshold(0).with_kelvins(0x157).with_sensor(2);
    assert_eq!(threshold.with_threshold_type(ThresholdType::UNDER).0, 0x0012_0157);
    assert_eq!(Arbitration(0).with_burst(0xff).with_high_weight(3).0, 0x0300_0007);
    assert_eq!(ErrorRecovery(0).with_time_limit(5).with_deallocated_error(true).0, 0x1_0005);
}

#[test]
fn events() {
    for (event, event_type, information, log) in [
        (AsyncEvent::NAMESPACE_CHANGED, EventType::NOTICE, 0, LogId::CHANGED_NAMESPACES),
        (AsyncEvent::ANA_CHANGED, EventType::NOTICE, 3, LogId::ANA),
        (AsyncEvent::DISCOVERY_CHANGED, EventType::NOTICE, 0xf0, LogId::DISCOVERY),
        (AsyncEvent::SMART_TEMPERATURE, EventType::SMART, 1, LogId::SMART),
        (
            AsyncEvent::RESERVATION_LOG_AVAILABLE,
            EventType::IO_COMMAND_SPECIFIC,
            0,
            LogId::RESERVATION_NOTIFICATION,
        ),
    ] {
        assert_eq!(
            (event.event_type(), event.information(), event.log()),
            (event_type, information, log)
        );
    }
}

#[test]
fn properties() {
    let cap = Capabilities(0).with_mqes(127).with_contiguous_queues(true).with_timeout(15);
    let cap = cap.with_nvm_command_set(true).with_io_command_sets(true).with_ready_with_media(true);
    assert_eq!(cap.0, 0x0800_0820_0f01_007f);
    let cc = Configuration(0x0046_4061);
    assert_eq!((cc.enable(), cc.iosqes(), cc.iocqes()), (true, 6, 4));
    assert_eq!(
        (cc.command_sets(), cc.shutdown()),
        (CommandSetSelection::ALL_SUPPORTED, Shutdown::NORMAL)
    );
    assert_eq!(cc.with_enable(false).0, 0x0046_4060);
    assert_eq!(ControllerStatus(0).with_ready(true).with_shutdown(ShutdownStatus::COMPLETE).0, 9);
    assert_eq!(Version::new(2, 1, 3), Version(0x0002_0103));
    assert_eq!(Version(0x0001_0400).to_string(), "1.4.0");
}

#[test]
fn integers_are_little_endian_and_unaligned() {
    use nvme_proto::{Le16, Le32, Le64, Le128};

    assert_eq!(Le16::new(0x0102).as_bytes(), [2, 1]);
    assert_eq!(Le32::new(0x0102_0304).as_bytes(), [4, 3, 2, 1]);
    assert_eq!(Le64::new(1 << 56 | 2).as_bytes(), [2, 0, 0, 0, 0, 0, 0, 1]);
    let mut wide: Le128 = zerocopy::transmute!(*b"\x07\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01");
    assert_eq!(wide.get(), 1 << 120 | 7);
    wide.set(258);
    assert_eq!(format!("{wide} {wide:#x?}"), "258 0x102");
    assert_eq!(align_of::<Le128>(), 1);
}

#[test]
fn the_guard_is_the_t10_crc_and_the_tuple_is_big_endian() {
    use nvme_proto::protection::{ProtectionTuple, guard};
    assert_eq!(guard(0, b"123456789"), 0xd0db);
    assert_eq!(guard(guard(0, b"1234"), b"56789"), 0xd0db);
    assert_eq!(
        ProtectionTuple::new(0x0102, 0x0304, 0x0506_0708).as_bytes(),
        [1, 2, 3, 4, 5, 6, 7, 8]
    );
}

#[test]
fn a_zone_report_holds_what_fitted() {
    use nvme_proto::zoned::{ZoneDescriptor, ZoneReportHeader, ZoneState};
    let zone = ZoneDescriptor::new(nvme_proto::Lba(8), 4, nvme_proto::Lba(9), ZoneState::FULL);
    assert_eq!(zone.as_bytes()[..2], [2, 0xe0]);
    let report = [&[9][..], &[0; 63], zone.as_bytes(), &[0; 63]].concat();
    let (header, zones) = ZoneReportHeader::parse(&report).unwrap();
    assert_eq!((header.nr_zones.get(), zones), (9, &[zone][..]));
    assert!(ZoneReportHeader::parse(&report[..63]).is_err());
}

#[test]
fn a_controller_list_starts_with_its_count() {
    use nvme_proto::ControllerId;
    let mut list: ControllerList = [0, 7].map(ControllerId).into_iter().collect();
    assert_eq!(list.as_bytes()[..8], [2, 0, 0, 0, 7, 0, 0, 0]);
    assert!(list.iter().eq([0, 7].map(ControllerId)));
    list.numids.set(u16::MAX);
    assert_eq!(list.iter().count(), ControllerList::CAPACITY);
}

#[test]
fn a_timestamp_has_48_bits() {
    let timestamp = Timestamp::new(0x0807_0605_0403_0201);
    assert_eq!(timestamp.as_bytes(), [1, 2, 3, 4, 5, 6, 0, 0]);
    assert_eq!(timestamp.milliseconds(), 0x0605_0403_0201);
}
