//! One command while it runs, and how it ends.

use std::future::poll_fn;
use std::task::Poll;

use nvme_proto::{CommandError, Status, SubmissionEntry};
use nvmeof_fabrics::FabricsError;
use nvmeof_transport::target::Tag;
use nvmeof_transport::{Budget, Buffer, Payload, Pool, Reservation};

use super::Connection;
use super::state::Phase;

/// The most data that one command can move (MDTS).
pub(crate) const MAX_TRANSFER: usize = Pool::MAX_BUFFER;

/// Where fields are in a submission entry, for the error log.
pub(crate) mod field {
    pub(crate) const FLAGS: u8 = 1;
    pub(crate) const NSID: u8 = 4;
    pub(crate) const SGL: u8 = 24;
    pub(crate) const CDW10: u8 = 40;
    pub(crate) const CDW11: u8 = 44;
    pub(crate) const CDW12: u8 = 48;
    pub(crate) const CDW14: u8 = 56;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Command {
    /// First, so that it is aligned and quick to copy.
    pub(crate) entry: SubmissionEntry,
    pub(crate) tag: Tag,
    /// How many bytes its SGL describes.
    pub(crate) length: usize,
}

pub(crate) type Outcome = Result<Reply, Failure>;

#[derive(Default)]
pub(crate) struct Reply {
    pub(crate) result: u64,
    pub(crate) data: Option<Payload>,
}

impl Reply {
    pub(crate) fn result(result: impl Into<u64>) -> Self {
        Self { result: result.into(), data: None }
    }

    #[inline]
    pub(crate) fn data(data: impl Into<Payload>) -> Self {
        Self { result: 0, data: Some(data.into()) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    pub(crate) result: u32,
    /// The byte of the command that is at fault.
    pub(crate) offset: Option<u8>,
}

impl Failure {
    /// The host may send the command again, here or on another path.
    pub(crate) const fn passing(status: Status) -> Self {
        Self { status, result: 0, offset: None }
    }

    /// Sending it again would not help.
    pub(crate) const fn lasting(status: Status) -> Self {
        Self::passing(status.with_do_not_retry())
    }

    /// The field at `offset` is wrong.
    pub(crate) const fn at(status: Status, offset: u8) -> Self {
        Self { offset: Some(offset), ..Self::lasting(status) }
    }

    pub(crate) const fn invalid_field(offset: u8) -> Self {
        Self::at(Status::INVALID_FIELD, offset)
    }

    pub(crate) const INVALID_NAMESPACE: Self = Self::at(Status::INVALID_NAMESPACE, field::NSID);
    pub(crate) const BAD_LENGTH: Self = Self::at(Status::DATA_SGL_LENGTH_INVALID, field::SGL);
    pub(crate) const OUT_OF_SEQUENCE: Self = Self::lasting(Status::COMMAND_SEQUENCE_ERROR);
}

impl From<CommandError> for Failure {
    fn from(error: CommandError) -> Self {
        Self::at(error.status, error.offset)
    }
}

impl From<FabricsError> for Failure {
    fn from(error: FabricsError) -> Self {
        Self { result: error.dword0(), ..Self::passing(error.status()) }
    }
}

/// A command together with the connection that it came on.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) command: &'a Command,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn budget(self) -> &'a Budget {
        self.connection.lanes.budget(self.command.entry.nsid())
    }

    /// Checks that the SGL has room for `needed` bytes, and is within the limit.
    pub(crate) fn check_length(self, needed: u64) -> Result<(), Failure> {
        if needed > MAX_TRANSFER as u64 || self.command.length > MAX_TRANSFER {
            Err(Failure::invalid_field(field::SGL))
        } else if needed > self.command.length as u64 {
            Err(Failure::BAD_LENGTH)
        } else {
            Ok(())
        }
    }

    /// Gets the host's data. Its length has been checked, and is not zero.
    pub(crate) async fn receive(self) -> Result<Buffer, Failure> {
        self.receive_into(self.budget().reserve(self.command.length).await).await
    }

    pub(crate) async fn receive_into(self, room: Reservation) -> Result<Buffer, Failure> {
        let tag = self.command.tag;
        if let Some(filled) = self.connection.fetch(tag, room.into_buffer()) {
            return Ok(filled);
        }
        // The connection resumes this command itself when the data is there.
        let arrived =
            poll_fn(|_| self.connection.take_data(tag).map_or(Poll::Pending, Poll::Ready));
        arrived.await.map_err(Failure::passing)
    }

    /// Answers with what `fill` writes over zeros. The reply is as long as the SGL, since hosts
    /// take a shorter one for a protocol error; `fill` gets only the `length` that was asked for.
    pub(crate) async fn reply_with(
        self,
        length: u64,
        fill: impl FnOnce(&mut [u8]) -> Result<u32, Failure>,
    ) -> Outcome {
        self.check_length(length)?;
        if self.command.length == 0 {
            return fill(&mut []).map(Reply::result);
        }
        let mut buffer = self.budget().reserve(self.command.length).await.into_buffer();
        buffer.fill(0);
        let result = fill(&mut buffer[..length as usize])?;
        Ok(Reply { result: result.into(), ..Reply::data(buffer) })
    }

    /// Says that the command now waits for storage, and no longer for its host.
    #[inline]
    pub(crate) fn wait_for_storage(self) {
        self.connection.advance(self.command.tag, Phase::Locking);
    }

    /// Passes the point of no return: from here the command runs to its end, even if its
    /// connection dies. Fails if that has happened already.
    #[inline]
    pub(crate) fn submit(self) -> Result<(), Failure> {
        self.connection.check_alive()?;
        self.connection.advance(self.command.tag, Phase::Submitted);
        Ok(())
    }
}

/// Copies as much of `source` as fits to the start of `out`.
pub(crate) fn copy_prefix(out: &mut [u8], source: &[u8]) {
    let length = out.len().min(source.len());
    out[..length].copy_from_slice(&source[..length]);
}
