//! Extended entries, the host discovery log, and pages over shared entries.

use std::cell::Cell;
use std::sync::Arc;

use nvmeof_discovery::*;
use nvmeof_fabrics::HostId;
use proptest::{collection::vec, prelude::*};

use crate::{entry, record, seeded};

/// Labels of every length, and none.
fn labelled(count: usize) -> Log {
    let entries = (0..count).map(|index| {
        let mut entry = entry(AddressSubtype::TCP, &format!("192.0.2.1:{index}"));
        if index % 11 != 0 {
            entry.attributes.push_label(&"x".repeat(index % 11)).unwrap();
        }
        entry
    });
    Log::new(1, entries.collect())
}

#[test]
fn extended_page_layout() {
    let mut log = labelled(1);
    log.entries[0].attributes.push_label("rack7").unwrap();
    log.entries[0].attributes.push_label("é").unwrap();
    log.entries[0].attributes.push(AttributeType(0xff01), &[1, 2, 3, 4]).unwrap();
    let bytes = [
        &record(&[(0, &[1]), (8, &[1]), (18, &[3]), (20, &[0x24, 0x08])])[..],
        &log.entries[0].emit(),
        &[0x24, 0x04, 0, 0, 3, 0, 0, 0],
        b"\x02\0\x08\0rack7\0\0\0",
        b"\x03\0\x04\0\xc3\xa9\0\0",
        &[0x01, 0xff, 4, 0, 1, 2, 3, 4],
    ]
    .concat();
    let form = DiscoveryForm::EXTENDED | DiscoveryForm::PORT_LOCAL;
    assert_eq!(log.page(form).emit(), bytes);
    let header = Header::parse(&bytes).unwrap();
    assert_eq!((header.form(), header.log_size()), (form, Some(2084)));
    assert_eq!(log.entries[0].attributes.label(), Some("rack7"));
    assert_eq!(Log::parse(&bytes), Ok(log));
}

#[test]
fn host_page_layout() {
    let (ip, nqn) = ("::ffff:192.0.2.7".parse().unwrap(), "gpu".parse().unwrap());
    let mut host = HostEntry::ip(AddressSubtype::TCP, ip, nqn, HostId([9; 16]));
    host.flags = EntryFlags::NO_CDC_CONNECTIVITY;
    let log = HostLog::new(5, vec![host]);
    assert_eq!(HostLog::parse(&log.emit()).as_ref(), Ok(&log));
    let mut bytes = [
        &record(&[(0, &[5]), (8, &[1]), (18, &[1]), (20, &[0x1c, 0x08])])[..],
        &record(&[(0, &[3, 1]), (10, &[4]), (256, b"gpu"), (512, b"192.0.2.7")]),
        &[0x1c, 0x04, 0, 0, 1, 0, 0, 0, 1, 0, 16, 0],
        &[9; 16],
    ]
    .concat();
    assert_eq!(log.page(HostDiscoveryForm::ALL_HOSTS).emit(), bytes);
    assert_eq!(HostLog::parse(&bytes), Ok(log));

    bytes[2056] = 9;
    assert_eq!(
        HostLog::parse(&bytes),
        Err(LogError::Entry { index: 0, cause: EntryError::NoHostId })
    );
}

#[test]
fn an_extended_page_may_mix_both_forms() {
    let log = labelled(2);
    let [plain, named] = [0, 1].map(|index| log.entries[index].clone());
    let extended = &Page::new(1, DiscoveryForm::EXTENDED, vec![&named]).emit()[Header::SIZE..];
    let body = [&plain.emit()[..], extended, &plain.emit()].concat();
    for length in [0, (Header::SIZE + body.len()) as u32] {
        let mut header = Header::new(1, 3);
        header.flags = 1;
        header.length = length;
        let parsed = Log::parse(&[&header.emit()[..], &body, &[0; 2000]].concat()).unwrap();
        assert_eq!(parsed.entries, [plain.clone(), named.clone(), plain.clone()]);
    }
}

#[test]
fn lengths_that_contradict_each_other_are_refused() {
    let entry = |cause| LogError::Entry { index: 1, cause };
    let (kind, second) = (AttributeType::ASCII_LABEL, 1024 + 1032);
    for (offset, value, error) in [
        (20, &[0, 8][..], LogError::Length { length: 2048, entries: 2 }),
        (23, &[1], LogError::Length { length: 0x0100_0c18, entries: 2 }),
        (20, &[0x14], LogError::MissingEntries { claimed: 2, present: 1 }),
        (second + 1024, &[4], entry(EntryError::Length(1028))),
        (second + 1028, &[0], entry(EntryError::Length(1040))),
        (second + 1028, &[2], entry(EntryError::Length(1040))),
        (second + 1034, &[3], entry(AttributeError::Length { kind, length: 3 }.into())),
        (second + 1036, &[0x1b], entry(AttributeError::Label.into())),
    ] {
        let mut bytes = labelled(2).page(DiscoveryForm::EXTENDED).emit();
        bytes[offset..][..value.len()].copy_from_slice(value);
        assert_eq!(Log::parse(&bytes), Err(error), "at {offset}");
    }
}

#[test]
fn a_refused_attribute_changes_nothing() {
    let mut attributes = Attributes::default();
    attributes.push(AttributeType::HOST_ID, &[1; 16]).unwrap();
    let (before, kind) = (attributes.clone(), AttributeType::ASCII_LABEL);
    assert_eq!(
        attributes.push(AttributeType::HOST_ID, &[2; 16]),
        Err(AttributeError::SecondHostId)
    );
    assert_eq!(attributes.push_label(""), Err(AttributeError::Length { kind, length: 0 }));
    let long = "x".repeat(257);
    assert_eq!(attributes.push_label(&long), Err(AttributeError::Length { kind, length: 260 }));
    assert_eq!(attributes.push(AttributeType(9), &[0; 3044]), Err(AttributeError::TooLarge));
    assert_eq!(attributes, before);
    assert_eq!(attributes.push(AttributeType(9), &[0; 3040]), Ok(()));
}

/// Every other entry of a shared table. It counts how many are looked at.
struct View {
    table: Arc<[Entry]>,
    looks: Cell<usize>,
}

impl Records for View {
    type Record = Entry;

    fn count(&self) -> usize {
        self.table.len() / 2
    }

    fn record(&self, index: usize) -> Option<&Entry> {
        self.looks.update(|looks| looks + 1);
        self.table.get(2 * index)
    }
}

#[test]
fn a_read_looks_only_at_entries_near_its_range() {
    let view = View { table: labelled(4000).entries.into(), looks: Cell::new(0) };
    for (form, most) in [(DiscoveryForm::empty(), 6), (DiscoveryForm::EXTENDED, 38)] {
        let page = Page::new(1, form, &view);
        let mut pieces = vec![0; page.size() as usize];
        for (index, piece) in pieces.chunks_mut(4096).enumerate() {
            view.looks.set(0);
            page.read_at(4096 * index as u64, piece);
            assert!(view.looks.get() <= most, "{} at piece {index}", view.looks.get());
        }
        let ports = Log::parse(&pieces).unwrap().entries.into_iter().map(|it| it.service_id);
        assert!(ports.eq((0..4000).step_by(2).map(ServiceId::from)));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn pieces_match_the_whole(count in 0..80_usize, offset in 0..90_000_usize, len in 0..5000_usize) {
        let log = labelled(count);
        let page = log.page(DiscoveryForm::EXTENDED);
        let mut whole = page.emit();
        prop_assert_eq!(&Log::parse(&whole).unwrap(), &log);
        whole.resize(95_000, 0);
        let mut piece = vec![0xff; len];
        page.read_at(offset as u64, &mut piece);
        prop_assert_eq!(&piece, &whole[offset..offset + len]);
    }

    #[test]
    fn damaged_pages_fail_or_round_trip(
        edits in vec((prop_oneof![8..24_usize, 2048..2056_usize, 3080..3096_usize], any::<u8>()), 0..3),
    ) {
        let mut bytes = labelled(3).page(DiscoveryForm::EXTENDED).emit();
        for (offset, byte) in edits {
            bytes[offset] = byte;
        }
        if let Ok(log) = Log::parse(&bytes) {
            prop_assert_eq!(Log::parse(&log.page(DiscoveryForm::EXTENDED).emit()), Ok(log));
        }
    }
}
