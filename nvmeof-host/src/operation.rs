//! An I/O command in a form that can be sent more than once.

use nvme_proto::nvm::{BlockCommand, NvmCommand};
use nvme_proto::{Status, SubmissionEntry};
use nvmeof_transport::Buffer;

use crate::error::successful;
use crate::queue::Failure;
use crate::{Error, IoQueue};

#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    /// A command with the data that it sends, which may be none.
    Send(NvmCommand, &'a [u8]),
    /// A command that returns this many bytes.
    Receive(NvmCommand, usize),
    CompareAndWrite {
        io: BlockCommand,
        expected: &'a [u8],
        data: &'a [u8],
    },
}

/// What an operation does if it runs late, or twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It changes nothing that a host can read.
    None,
    /// It leaves the same blocks each time, but could undo a newer write.
    Repeatable,
    /// A second run could do or report something else.
    Once,
}

impl Operation<'_> {
    pub(crate) fn effect(&self) -> Effect {
        use NvmCommand::{Compare, DatasetManagement, Flush, Verify, Write, WriteZeroes};
        match self {
            Self::Receive(..) | Self::Send(Compare(_) | Verify(_) | Flush(_), _) => Effect::None,
            Self::Send(Write(_) | WriteZeroes(_) | DatasetManagement(_), _) => Effect::Repeatable,
            Self::Send(..) | Self::CompareAndWrite { .. } => Effect::Once,
        }
    }

    /// Whether it can change blocks in a way that only a flush makes durable.
    pub(crate) fn needs_flush(&self) -> bool {
        use NvmCommand::{Copy, DatasetManagement, Write, WriteZeroes};
        match self {
            Self::Send(Write(io), _) => !io.fua,
            Self::Send(WriteZeroes(_) | DatasetManagement(_) | Copy(_), _) => true,
            Self::Send(..) | Self::Receive(..) => false,
            Self::CompareAndWrite { .. } => true,
        }
    }

    pub(crate) fn is_flush(&self) -> bool {
        matches!(self, Self::Send(NvmCommand::Flush(_), _))
    }

    /// Sends it once, and returns its buffer.
    pub(crate) async fn attempt(self, queue: &IoQueue) -> Result<Buffer, Failure> {
        let (entry, data) = match self {
            Self::Send(command, data) => with_data(command, data),
            Self::Receive(command, length) => (command.emit(), Buffer::zeroed(length)),
            Self::CompareAndWrite { io, expected, data } => {
                let compare = with_data(NvmCommand::Compare(io), expected);
                let responses =
                    queue.fuse([compare, with_data(NvmCommand::Write(io), data)]).await?;
                fused_outcome(responses.map(|response| response.completion.status()))?;
                return Ok(Buffer::default());
            }
        };
        Ok(successful(queue.shared.execute(entry, data).await?)?.data)
    }
}

fn with_data(command: NvmCommand, data: &[u8]) -> (SubmissionEntry, Buffer) {
    (command.emit(), if data.is_empty() { Buffer::default() } else { Buffer::copy_of(data) })
}

/// The status of the half that is at fault, rather than of the one aborted because of it.
fn fused_outcome([compare, write]: [Status; 2]) -> Result<(), Error> {
    let is_bystander = |status: Status| {
        [Status::SUCCESS, Status::ABORTED_FAILED_FUSED, Status::ABORTED_MISSING_FUSED]
            .contains(&status.code())
    };
    match (compare.is_success(), write.is_success()) {
        (true, true) => Ok(()),
        (false, true) => Err(Error::Protocol(format!("it wrote after a fused {compare}"))),
        (_, false) if is_bystander(compare) => Err(Error::Status(write)),
        (_, false) => Err(Error::Status(compare)),
    }
}
