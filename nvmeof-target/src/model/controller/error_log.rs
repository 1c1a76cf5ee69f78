//! The commands that have failed on a controller.

use std::collections::VecDeque;

use nvme_proto::log::ErrorEntry;
use nvme_proto::nvm::NvmCommand;
use nvme_proto::{Opcode, QueueId, SubmissionEntry};
use zerocopy::IntoBytes;

use crate::completion::Failure;

#[derive(Default)]
pub(crate) struct ErrorLog {
    /// Newest first.
    entries: VecDeque<ErrorEntry>,
    count: u64,
}

impl ErrorLog {
    pub(crate) const CAPACITY: usize = 64;

    pub(crate) fn record(&mut self, queue: QueueId, command: &SubmissionEntry, failure: &Failure) {
        self.count += 1;
        let mut entry = ErrorEntry::default();
        entry.error_count = self.count.into();
        entry.sqid = queue.0.into();
        entry.cmdid = command.command_id().0.into();
        entry.set_status(failure.status);
        let location = failure.offset.map_or(ErrorEntry::NOT_APPLICABLE, u16::from);
        entry.parameter_error_location = location.into();
        if command.opcode() != Opcode::FABRICS {
            entry.nsid = command.nsid().0.into();
        }
        if queue != QueueId::ADMIN
            && let Ok(NvmCommand::Read(io) | NvmCommand::Write(io) | NvmCommand::Compare(io)) =
                NvmCommand::parse(command)
        {
            entry.lba = io.lba.0.into();
        }
        self.entries.truncate(Self::CAPACITY - 1);
        self.entries.push_front(entry);
    }

    /// How many errors there have ever been.
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    pub(crate) fn page(&self) -> Vec<u8> {
        let mut page: Vec<u8> =
            self.entries.iter().flat_map(IntoBytes::as_bytes).copied().collect();
        page.resize(Self::CAPACITY * ErrorEntry::SIZE, 0);
        page
    }
}
