//! NVMe's commands and data structures.

use nvme_proto::admin::AdminCommand;
use nvme_proto::feature::NumberOfQueues;
use nvme_proto::identify::{
    IdentifyController, IdentifyNamespace, NamespaceIdentifiers, NamespaceList,
};
use nvme_proto::log::{AnaGroupDescriptor, AnaHeader, AnaLog, AnaState};
use nvme_proto::nvm::{ExtendedReportHeader, NvmCommand, ReportHeader};
use nvme_proto::{CompletionEntry, Sgl, SubmissionEntry};
use nvmeof_fabrics::{ConnectResponse, FabricsCommand};
use zerocopy::{IntoBytes, transmute};

use crate::parser::{Parser, accepted, padded, printable, round_trip};
use crate::rig::samples::{admin_runs, io_runs};

pub(super) const ALL: &[Parser] = &[
    Parser { check: command, seeds: commands },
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
