//! NVMe's commands and data structures.

use arbitrary::Unstructured;
use nvme_proto::admin::*;
use nvme_proto::feature::NumberOfQueues;
use nvme_proto::identify::{
    ControllerList, IdentifyController, IdentifyNamespace, NamespaceIdentifiers, NamespaceList,
};
use nvme_proto::log::{AnaGroupDescriptor, AnaHeader, AnaLog, AnaState};
use nvme_proto::nvm::*;
use nvme_proto::pcie::*;
use nvme_proto::protection::guard;
use nvme_proto::zoned::*;
use nvme_proto::{CompletionEntry, Sgl, SubmissionEntry};
use nvmeof_fabrics::{ConnectResponse, FabricsCommand};
use zerocopy::{IntoBytes, transmute};

use crate::parser::{Parser, accepted, padded, printable, round_trip};
use crate::rig::samples::{admin_runs, io_runs};

pub(super) const ALL: &[Parser] = &[
    Parser { check: command, seeds: commands },
    Parser { check: whole_command, seeds: whole_commands },
    Parser { check: generated, seeds: || vec![vec![1; 64]] },
    Parser { check: ranges, seeds: || vec![[&[1][..], &[0; 127]].concat()] },
    Parser { check: guards, seeds: || vec![b"123456789".to_vec()] },
    Parser { check: completion, seeds: || vec![vec![1; 14]] },
    Parser { check: identify, seeds: || vec![[&[0; 128][..], &[0, 0, 9]].concat()] },
    Parser {
        check: identifiers,
        seeds: || vec![[&[3, 16, 0, 0][..], &[7; 16], &[4, 1, 0, 0, 0]].concat()],
    },
    Parser { check: ana_log, seeds: ana_logs },
    Parser { check: reservations, seeds: || vec![[&[1, 0, 0, 0, 1, 1][..], &[0; 122]].concat()] },
];

fn command(bytes: &[u8]) -> bool {
    let entry: SubmissionEntry = transmute!(padded::<64>(bytes));
    // A command with no struct of its own may drop bits, but none may invent any.
    let check = |emitted: SubmissionEntry| {
        let mut pairs = emitted.as_bytes().iter().zip(entry.as_bytes()).skip(2);
        assert!(emitted.opcode() == entry.opcode() && pairs.all(|(new, old)| new & !old == 0));
        emitted
    };
    if let Some(sgl) = accepted(Sgl::parse(entry.sgl())) {
        assert_eq!(Sgl::parse(&sgl.emit()), Ok(sgl));
    }
    let nvm = accepted(NvmCommand::parse(&entry)).inspect(|it| {
        assert_eq!(NvmCommand::parse(&check(it.emit())), Ok(*it));
        assert!(it.data_length(u32::MAX) < 1 << 48);
    });
    let admin = accepted(AdminCommand::parse(&entry)).inspect(|it| {
        assert_eq!(AdminCommand::parse(&check(it.emit())), Ok(*it));
        assert!(it.data_length() <= Some(16 << 30));
    });
    let fabrics = accepted(FabricsCommand::parse(&entry))
        .inspect(|it| assert_eq!(FabricsCommand::parse(&check(it.emit())), Ok(*it)));
    nvm.is_some() || admin.is_some() || fabrics.is_some()
}

fn commands() -> Vec<Vec<u8>> {
    let commands = admin_runs().into_iter().chain(io_runs(1)).flatten();
    commands.map(|command| command.entry.as_bytes().to_vec()).collect()
}

/// Every command that has a struct emits all that it came with, but for what belongs to its queue.
fn whole_command(bytes: &[u8]) -> bool {
    let entry: SubmissionEntry = transmute!(padded::<64>(bytes));
    let mut bare = entry;
    bare.set_command_id(Default::default());
    bare.set_fuse(Default::default());
    bare.set_sgl(Default::default());
    macro_rules! each {
        ($($type:ty),*) => { [$(accepted(<$type>::parse(&entry)).map(|it| it.emit())),*] };
    }
    let emitted = each! {
        NvmCommand, CopyCommand, WriteUncorrectable, ZoneAppend, ZoneManagementSend,
        ZoneManagementReceive, Identify, GetLogPage, GetFeatures, SetFeatures, Abort,
        CrossControllerReset, NamespaceManagement, NamespaceAttachment, FormatNvm, Sanitize,
        GetLbaStatus, CreateCompletionQueue, CreateSubmissionQueue, DeleteCompletionQueue,
        DeleteSubmissionQueue
    };
    emitted.iter().flatten().inspect(|&it| assert_eq!(*it, bare)).count() > 0
}

fn whole_commands() -> Vec<Vec<u8>> {
    // Dword 10 or 13 has an action, of which 1 or 2 is valid.
    let entry = |(opcode, at, action): (u8, usize, u8)| {
        let mut bytes = vec![0; 64];
        (bytes[0], bytes[at]) = (opcode, action);
        bytes
    };
    let plain = [0x00, 0x01, 0x04, 0x05, 0x0d, 0x15, 0x19, 0x7a, 0x7d, 0x80, 0x84];
    let others = [(0x79, 52, 1), (0x86, 55, 2)];
    plain.into_iter().map(|opcode| (opcode, 40, 1)).chain(others).map(entry).collect()
}

/// Whatever the bytes, the feature `arbitrary` makes commands that parse.
fn generated(bytes: &[u8]) -> bool {
    macro_rules! check {
        ($($type:ty),*) => {$(
            let command: $type = Unstructured::new(bytes).arbitrary().expect("any bytes will do");
            assert_eq!(<$type>::parse(&command.emit()), Ok(command));
        )*};
    }
    check!(NvmCommand, AdminCommand, FabricsCommand, FormatNvm, Sanitize, GetLbaStatus);
    check!(NamespaceManagement, NamespaceAttachment, ZoneManagementSend, ZoneManagementReceive);
    true
}

/// Zone reports and the lists of Get LBA Status.
fn ranges(bytes: &[u8]) -> bool {
    let zones = accepted(ZoneReportHeader::parse(bytes)).inspect(|(header, zones)| {
        assert_eq!(zones.len() as u64, header.nr_zones.get().min(bytes.len() as u64 / 64 - 1));
    });
    let blocks = accepted(LbaStatusHeader::parse(bytes))
        .inspect(|(header, list)| assert_eq!(list.len(), header.nlsd.get() as usize));
    zones.is_some() && blocks.is_some()
}

/// Data followed by its own CRC has a CRC of zero.
fn guards(bytes: &[u8]) -> bool {
    let crc = guard(0, bytes);
    assert_eq!(guard(crc, &crc.to_be_bytes()), 0);
    true
}

fn completion(bytes: &[u8]) -> bool {
    let entry: CompletionEntry = transmute!(padded::<16>(bytes));
    printable(entry.status());
    if let Ok(queues) = NumberOfQueues::parse(entry.dword0()) {
        assert_eq!(queues.emit(), entry.dword0());
    }
    let response = accepted(ConnectResponse::parse(&entry));
    response.inspect(|it| assert_eq!(it.dword0(), entry.dword0())).is_some()
}

fn identify(bytes: &[u8]) -> bool {
    let mut page = [0; 4096];
    crate::input::overwrite(&mut page, 0, bytes);
    let controller: &IdentifyController = zerocopy::transmute_ref!(&page);
    printable(format_args!("{}{}{}", controller.sn, controller.mn, controller.fr));
    let list: &NamespaceList = zerocopy::transmute_ref!(&page);
    assert!(list.iter().take(8).all(|nsid| nsid.0 != 0));
    let controllers: &ControllerList = zerocopy::transmute_ref!(&page);
    let count = usize::from(controllers.numids.get()).min(ControllerList::CAPACITY);
    assert_eq!(controllers.iter().count(), count);
    let namespace: &IdentifyNamespace = zerocopy::transmute_ref!(&page);
    namespace.block_size().inspect(|size| assert!(*size >= 512 && size.is_power_of_two())).is_some()
}

fn identifiers(bytes: &[u8]) -> bool {
    round_trip(bytes, NamespaceIdentifiers::parse, |it| it.emit().as_bytes().to_vec()).is_some()
}

fn ana_log(bytes: &[u8]) -> bool {
    let Some(log) = accepted(AnaLog::parse(bytes)) else { return false };
    let groups: usize = log.groups().map(|group| 32 + 4 * group.namespaces().count()).sum();
    assert!(16 + groups <= bytes.len());
    assert_eq!(log.groups().count(), usize::from(u16::from_le_bytes([bytes[8], bytes[9]])));
    true
}

fn ana_logs() -> Vec<Vec<u8>> {
    let group = AnaGroupDescriptor::new(1, AnaState::OPTIMIZED, 3, 1);
    vec![[AnaHeader::new(3, 1).as_bytes(), group.as_bytes(), &[1, 0, 0, 0]].concat()]
}

fn reservations(bytes: &[u8]) -> bool {
    let basic = accepted(ReportHeader::parse(bytes)).map(|(header, list)| (header, list.len()));
    let extended = accepted(ExtendedReportHeader::parse(bytes)).map(|(it, list)| (it, list.len()));
    for (header, count) in basic.into_iter().chain(extended) {
        assert_eq!(count, usize::from(header.regctl.get()));
    }
    extended.is_some()
}
