//! The commands that a host has outstanding, and what the target may do with each.

use std::ops::Range;

use nvme_proto::{CommandId, CompletionEntry, Status};
use nvmeof_fabrics::tcp::{C2hData, PduError, R2t};
use nvmeof_transport::Buffer;
use nvmeof_transport::host::Response;

use crate::send::{Mark, Store};

/// A table of commands by id.
#[derive(Default)]
pub(super) struct Commands(Vec<Option<Command>>);

pub(super) struct Command {
    pub(super) data: Buffer,
    pub(super) flow: Flow,
    /// Where the next C2HData or R2T must start.
    offset: usize,
    saw_last: bool,
    /// Whether every data digest so far was right.
    pub(super) intact: bool,
    /// The end of the last PDU that was queued for it.
    pub(super) queued_to: Mark,
    completion: Option<CompletionEntry>,
}

/// Which data PDUs a command has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    None,
    FromTarget,
    /// A message whose length only the target knows. The rest of the buffer is zeroed.
    MessageFromTarget,
    ToTarget,
}

impl Flow {
    #[inline]
    pub(super) fn is_from_target(self) -> bool {
        matches!(self, Self::FromTarget | Self::MessageFromTarget)
    }
}

/// A part of a command's data that waits to be sent.
pub(super) struct Piece {
    pub(super) id: CommandId,
    pub(super) range: Range<usize>,
}

impl Commands {
    #[inline]
    pub(super) fn contains(&self, id: CommandId) -> bool {
        matches!(self.0.get(usize::from(id.0)), Some(Some(_)))
    }

    #[inline]
    pub(super) fn insert(&mut self, id: CommandId, data: Buffer, flow: Flow, queued_to: Mark) {
        let index = usize::from(id.0);
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        let (offset, saw_last, intact, completion) = (0, false, true, None);
        self.0[index] =
            Some(Command { data, flow, offset, saw_last, intact, queued_to, completion });
    }

    /// The command, unless it has been answered.
    #[inline]
    pub(super) fn unanswered(&mut self, id: CommandId) -> Option<&mut Command> {
        self.0.get_mut(usize::from(id.0))?.as_mut().filter(|command| command.completion.is_none())
    }

    /// Checks a C2HData, and counts its data as received.
    #[inline]
    pub(super) fn accept_data(&mut self, data: &C2hData) -> Result<(), PduError> {
        let command =
            self.advance(data.command_id, Flow::is_from_target, data.offset, data.length)?;
        if std::mem::replace(&mut command.saw_last, data.last) {
            return Err(PduError::LastFlag);
        }
        if data.success { command.check_whole(data.command_id) } else { Ok(()) }
    }

    /// Checks an R2T, and counts its data as asked for.
    pub(super) fn accept_r2t(&mut self, r2t: &R2t) -> Result<&mut Command, PduError> {
        self.advance(r2t.command_id, |flow| flow == Flow::ToTarget, r2t.offset, r2t.length)
    }

    #[inline]
    fn advance(
        &mut self,
        id: CommandId,
        fits: impl Fn(Flow) -> bool,
        offset: u32,
        length: u32,
    ) -> Result<&mut Command, PduError> {
        let command = self.unanswered(id).filter(|command| fits(command.flow));
        let command = command.ok_or(PduError::UnknownCommand(id))?;
        // The codec has seen that this does not overflow.
        let end = (offset + length) as usize;
        if end > command.data.len() {
            return Err(PduError::OutOfRange);
        }
        if offset as usize != command.offset {
            return Err(PduError::NotContiguous(offset));
        }
        command.offset = end;
        Ok(command)
    }

    /// Checks a completion, and keeps it for [`Self::take_response`].
    #[inline]
    pub(super) fn answer(&mut self, mut completion: CompletionEntry) -> Result<&Command, PduError> {
        let id = completion.command_id();
        let command = self.unanswered(id).ok_or(PduError::UnknownResponse(id))?;
        if completion.status().is_success() {
            command.check_whole(id)?;
            if command.flow == Flow::MessageFromTarget {
                command.data[command.offset..].fill(0);
            }
            if !command.intact {
                completion.set_status(Status::TRANSIENT_TRANSPORT_ERROR);
            }
        }
        command.completion = Some(completion);
        Ok(command)
    }

    /// Removes a command that has been answered. None of its pieces may be unsent.
    #[inline]
    pub(super) fn take_response(&mut self, id: CommandId) -> Option<Response> {
        let command = self.0.get_mut(usize::from(id.0))?.take()?;
        Some(Response::new(command.completion?, command.data))
    }
}

impl Command {
    /// A read that succeeds without all its data would pass the buffer's old bytes off as new.
    #[inline]
    fn check_whole(&self, id: CommandId) -> Result<(), PduError> {
        let is_short = self.flow == Flow::FromTarget && self.offset < self.data.len();
        if is_short { Err(PduError::ShortRead(id)) } else { Ok(()) }
    }
}

impl Store<Piece> for Commands {
    #[inline]
    fn bytes<'a>(&'a self, piece: &'a Piece) -> &'a [u8] {
        let command = self.0[usize::from(piece.id.0)].as_ref();
        &command.expect("a command stays until its pieces are sent").data[piece.range.clone()]
    }
}
