//! The commands that have failed on a controller.

use std::collections::VecDeque;
use std::{fmt, io};

use nvme_proto::log::ErrorEntry;
use nvme_proto::nvm::NvmCommand;
use nvme_proto::{Opcode, QueueId, SubmissionEntry};
use zerocopy::IntoBytes;

use crate::completion::Failure;
use crate::model::saved::Layout;

#[derive(Default)]
pub(crate) struct ErrorLog {
    /// Newest first.
    entries: VecDeque<ErrorEntry>,
    count: u64,
    /// The last of those that were the host's fault.
    pub(crate) last_invalid: Option<Invalid>,
}

/// A command that was malformed, out of range or not permitted.
#[derive(Clone)]
pub(crate) struct Invalid {
    /// Which of its controller's it is, from 1.
    pub(crate) number: u64,
    queue: QueueId,
    command: SubmissionEntry,
    failure: Failure,
}

impl Invalid {
    /// The first few are, and then ever fewer, so that one host cannot crowd out the others.
    pub(crate) fn is_worth_logging(&self) -> bool {
        self.number <= 4 || self.number.is_power_of_two()
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, command, failure, .. } = self;
        let kind = if *queue == QueueId::ADMIN { "admin" } else { "I/O" };
        write!(f, "{kind} opcode {:02x}h, ", command.opcode().0)?;
        if command.opcode() != Opcode::FABRICS {
            write!(f, "nsid {}, ", command.nsid().0)?;
        }
        let (cdw10, cdw11, cdw12) = (command.cdw10(), command.cdw11(), command.cdw12());
        write!(f, "cdw10-12 {cdw10:x}h {cdw11:x}h {cdw12:x}h: {failure}")
    }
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

    pub(crate) fn note_invalid(
        &mut self,
        queue: QueueId,
        command: &SubmissionEntry,
        failure: &Failure,
    ) -> &Invalid {
        let number = self.last_invalid.as_ref().map_or(1, |it| it.number + 1);
        self.last_invalid.insert(Invalid {
            number,
            queue,
            command: *command,
            failure: failure.clone(),
        })
    }

    pub(super) fn save(&self) -> (u64, Vec<Layout>) {
        (self.count, self.entries.iter().map(Layout::of).collect())
    }

    pub(super) fn restore((count, entries): &(u64, Vec<Layout>)) -> io::Result<Self> {
        let entries = entries.iter().map(Layout::read).collect::<Result<_, _>>()?;
        Ok(Self { entries, count: *count, last_invalid: None })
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
