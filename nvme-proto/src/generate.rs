//! Commands from a fuzzer's bytes. Each takes 64 of them, so a mutation changes one field.

use arbitrary::{Arbitrary, Error, Result, Unstructured};
use zerocopy::IntoBytes;

use crate::admin::*;
use crate::nvm::*;
use crate::pcie::*;
use crate::zoned::*;
use crate::{CommandError, Opcode, Psdt, SubmissionEntry};

/// Parses an entry with one of `opcodes`, after stepping each reserved value on to a valid one.
fn valid<T>(
    input: &mut Unstructured<'_>,
    opcodes: &[Opcode],
    parse: fn(&SubmissionEntry) -> Result<T, CommandError>,
) -> Result<T> {
    let mut entry = SubmissionEntry::arbitrary(input)?;
    entry.set_opcode(opcodes[usize::from(entry.opcode().0) % opcodes.len()]);
    // A target on a fabric would refuse most commands for this alone.
    entry.set_psdt(Psdt::Sgl);
    // No command has more than two bytes that can be wrong.
    for _ in 0..=2 * 256 {
        match parse(&entry) {
            Ok(command) => return Ok(command),
            Err(error) => {
                let byte = &mut entry.as_mut_bytes()[usize::from(error.offset)];
                *byte = byte.wrapping_add(1);
            }
        }
    }
    Err(Error::IncorrectFormat)
}

macro_rules! commands {
    ($($type:ty: $($opcode:ident)*;)*) => {$(
        impl Arbitrary<'_> for $type {
            fn arbitrary(input: &mut Unstructured<'_>) -> Result<Self> {
                valid(input, &[$(Opcode::$opcode),*], Self::parse)
            }
        }
    )*};
}

commands! {
    NvmCommand: READ WRITE COMPARE VERIFY FLUSH WRITE_ZEROES DATASET_MANAGEMENT COPY
        RESERVATION_REGISTER RESERVATION_ACQUIRE RESERVATION_RELEASE RESERVATION_REPORT;
    AdminCommand: IDENTIFY GET_LOG_PAGE GET_FEATURES SET_FEATURES ABORT ASYNC_EVENT_REQUEST
        KEEP_ALIVE DISCOVERY_INFORMATION_MANAGEMENT CROSS_CONTROLLER_RESET;
    CopyCommand: COPY;
    WriteUncorrectable: WRITE_UNCORRECTABLE;
    NamespaceManagement: NAMESPACE_MANAGEMENT;
    NamespaceAttachment: NAMESPACE_ATTACHMENT;
    FormatNvm: FORMAT_NVM;
    Sanitize: SANITIZE;
    GetLbaStatus: GET_LBA_STATUS;
    ZoneManagementSend: ZONE_MANAGEMENT_SEND;
    ZoneManagementReceive: ZONE_MANAGEMENT_RECEIVE;
    ZoneAppend: ZONE_APPEND;
    CreateCompletionQueue: CREATE_IO_CQ;
    CreateSubmissionQueue: CREATE_IO_SQ;
    DeleteCompletionQueue: DELETE_IO_CQ;
    DeleteSubmissionQueue: DELETE_IO_SQ;
}
