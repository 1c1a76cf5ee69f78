//! Seeded properties: arbitrary bytes never panic, and what parses survives being encoded again.

use nvme_proto::admin::AdminCommand;
use nvme_proto::feature::NumberOfQueues;
use nvme_proto::identify::{CommandSetId, IdentifyNamespace, NamespaceIdentifiers};
use nvme_proto::log::AnaLog;
use nvme_proto::nvm::{ExtendedReportHeader, NvmCommand, ReportHeader};
use nvme_proto::{Ascii, Sgl, SubmissionEntry};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::{IntoBytes, transmute};

/// Favours small values, without which lengths and enumerations would seldom be valid.
fn byte() -> impl Strategy<Value = u8> {
    prop_oneof![3 => Just(0), 2 => 0..7u8, 1 => any::<u8>()]
}

/// Whether `emitted` sets no bit that `original` lacks. The flags byte is not the command's.
fn invents_nothing(emitted: &SubmissionEntry, original: &SubmissionEntry) -> bool {
    let mut pairs = emitted.as_bytes().iter().zip(original.as_bytes()).skip(2);
    emitted.opcode() == original.opcode() && pairs.all(|(new, old)| new & !old == 0)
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
                prop_assert!(invents_nothing(&command.emit(), &entry));
                prop_assert!(command.data_length(u32::MAX) < 1 << 48);
            }
            if let Ok(command) = AdminCommand::parse(&entry) {
                prop_assert_eq!(AdminCommand::parse(&command.emit()), Ok(command));
                prop_assert!(invents_nothing(&command.emit(), &entry));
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
