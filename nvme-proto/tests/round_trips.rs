//! Seeded properties: arbitrary bytes never panic, and what parses survives being encoded again.

use nvme_proto::admin::*;
use nvme_proto::feature::NumberOfQueues;
use nvme_proto::identify::{CommandSetId, IdentifyNamespace, NamespaceIdentifiers};
use nvme_proto::log::AnaLog;
use nvme_proto::nvm::*;
use nvme_proto::pcie::*;
use nvme_proto::zoned::*;
use nvme_proto::{Ascii, Sgl, SubmissionEntry};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::{IntoBytes, transmute};

/// Favours small values, without which lengths and enumerations would seldom be valid.
fn byte() -> impl Strategy<Value = u8> {
    prop_oneof![3 => Just(0), 2 => 0..7u8, 1 => any::<u8>()]
}

/// `entry` without what belongs to its queue: the identifier, FUSE and the data pointer.
fn bare(mut entry: SubmissionEntry) -> SubmissionEntry {
    entry.set_command_id(Default::default());
    entry.set_fuse(Default::default());
    entry.set_sgl(Default::default());
    entry
}

/// What each type that accepts `entry` emits.
fn emitted(entry: &SubmissionEntry) -> impl Iterator<Item = SubmissionEntry> {
    macro_rules! each {
        ($($type:ty),*) => { [$(<$type>::parse(entry).ok().map(|it| it.emit())),*] };
    }
    let all = each! {
        NvmCommand, CopyCommand, WriteUncorrectable, ZoneAppend, ZoneManagementSend,
        ZoneManagementReceive, Identify, GetLogPage, GetFeatures, SetFeatures, Abort,
        CrossControllerReset, NamespaceManagement, NamespaceAttachment, FormatNvm, Sanitize,
        GetLbaStatus, CreateCompletionQueue, CreateSubmissionQueue, DeleteCompletionQueue,
        DeleteSubmissionQueue
    };
    all.into_iter().flatten()
}

#[test]
fn every_command_keeps_every_bit() {
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    let mut accepted = std::collections::BTreeSet::new();
    for _ in 0..256 {
        let noise: [u8; 64] = runner.rng().random();
        // Dwords 10 and 13 hold the codes that can be reserved.
        let mut tame = noise;
        for index in [40, 41, 43, 52, 53, 55] {
            tame[index] %= 3;
        }
        for (opcode, mut bytes) in (0..=0x86).flat_map(|op| [(op, noise), (op, tame)]) {
            bytes[0] = opcode;
            let entry: SubmissionEntry = transmute!(bytes);
            for emitted in emitted(&entry) {
                assert_eq!(emitted, bare(entry));
                accepted.insert(opcode);
            }
        }
    }
    assert_eq!(accepted.len(), 22, "{accepted:x?}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(0x4e56_4d65),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn commands(noise: [u8; 64], sparse in prop::collection::vec(byte(), 64)) {
        let sparse: [u8; 64] = sparse.try_into().unwrap();
        for (opcode, mut bytes) in (0..=255).flat_map(|op| [(op, noise), (op, sparse)]) {
            bytes[0] = opcode;
            let entry: SubmissionEntry = transmute!(bytes);
            if let Ok(command) = NvmCommand::parse(&entry) {
                prop_assert_eq!(NvmCommand::parse(&command.emit()), Ok(command));
                prop_assert!(command.data_length(u32::MAX) < 1 << 48);
            }
            if let Ok(command) = AdminCommand::parse(&entry) {
                prop_assert_eq!(AdminCommand::parse(&command.emit()), Ok(command));
                prop_assert!(command.data_length() <= Some(16 << 30));
            }
        }
    }

    #[test]
    fn sgls(mut bytes: [u8; 16]) {
        for identifier in 0..=255 {
            bytes[15] = identifier;
            if let Ok(sgl) = Sgl::parse(&transmute!(bytes)) {
                prop_assert_eq!(Sgl::parse(&sgl.emit()), Ok(sgl));
            }
        }
    }

    #[test]
    fn queue_counts(submission in 1..=u16::MAX, completion in 1..=u16::MAX) {
        let queues = NumberOfQueues { submission, completion };
        prop_assert_eq!(NumberOfQueues::parse(queues.emit()), Ok(queues));
    }

    #[test]
    fn identifiers(eui64: Option<[u8; 8]>, ids: [Option<[u8; 16]>; 2], csi: Option<u8>) {
        let [nguid, uuid] = ids;
        let mut identifiers = NamespaceIdentifiers::default();
        (identifiers.eui64, identifiers.nguid, identifiers.uuid) = (eui64, nguid, uuid);
        identifiers.csi = csi.map(CommandSetId);
        prop_assert_eq!(NamespaceIdentifiers::parse(identifiers.emit().as_bytes()), Ok(identifiers));
    }

    #[test]
    fn variable_data_never_yields_more_than_it_holds(bytes in prop::collection::vec(byte(), 0..300)) {
        if let Ok(log) = AnaLog::parse(&bytes) {
            let groups: usize = log.groups().map(|group| 32 + 4 * group.namespaces().len()).sum();
            prop_assert!(16 + groups <= bytes.len());
        }
        if let Ok((header, registrants)) = ReportHeader::parse(&bytes) {
            prop_assert_eq!(registrants.len(), usize::from(header.regctl.get()));
        }
        if let Ok((header, registrants)) = ExtendedReportHeader::parse(&bytes) {
            prop_assert_eq!(registrants.len(), usize::from(header.regctl.get()));
        }
        if let Ok((header, zones)) = ZoneReportHeader::parse(&bytes) {
            prop_assert!(zones.len() as u64 <= header.nr_zones.get() && 64 + 64 * zones.len() <= bytes.len());
        }
        if let Ok((header, ranges)) = LbaStatusHeader::parse(&bytes) {
            prop_assert_eq!(ranges.len(), header.nlsd.get() as usize);
        }
        if let Ok(found) = NamespaceIdentifiers::parse(&bytes) {
            prop_assert_eq!(NamespaceIdentifiers::parse(found.emit().as_bytes()), Ok(found));
        }
    }

    #[test]
    fn any_block_size_is_valid_or_absent(nlbaf: u8, flbas: u8, lbads: u8) {
        let mut namespace = IdentifyNamespace::default();
        (namespace.nlbaf, namespace.flbas) = (nlbaf, flbas);
        namespace.lbaf.iter_mut().for_each(|format| format.lbads = lbads);
        prop_assert!(namespace.block_size().is_none_or(|size| size >= 512 && size.ilog2() == lbads.into()));
    }

    #[test]
    fn any_text_displays_as_printable(bytes: [u8; 8]) {
        let text: Ascii<8> = transmute!(bytes);
        prop_assert!(text.to_string().bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    }
}
