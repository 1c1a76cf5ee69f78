//! What a backend's answers mean for the host.

use std::io;

use nvme_proto::Status;
use nvmeof_backends::Tenure;

use crate::command::extension::chosen_status;
use crate::command::{Channel, Request};
use crate::completion::Failure;

/// Waits until this server owns the disk, if others share it, and knows its reservations.
pub(super) async fn own(
    request: Request<'_>,
    channel: &Channel,
) -> Result<Option<Tenure>, Failure> {
    let namespace = channel.namespace();
    let Some(sharing) = &namespace.sharing else { return Ok(None) };
    // A host that has given up must not make this server take the disk from another.
    request.context.check_alive()?;
    let inaccessible = |cause| Failure::retryable(Status::ANA_INACCESSIBLE).because(cause);
    let tenure = sharing.enter().await.map_err(inaccessible)?;
    namespace.reservations.catch_up().map_err(Failure::path_error)?;
    Ok(Some(tenure))
}

/// The status code type of media and data integrity errors.
const MEDIA_ERROR: u8 = 2;

/// Whether the storage has failed, rather than refused or answered the command.
fn is_fault(status: Status) -> bool {
    match status.code() {
        Status::COMPARE_FAILURE | Status::ACCESS_DENIED => false,
        Status::INTERNAL_ERROR | Status::DATA_TRANSFER_ERROR | Status::CAPACITY_EXCEEDED => true,
        other => other.code_type() >= MEDIA_ERROR,
    }
}

/// What a backend was asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    Read,
    Write,
    /// A flush, or a write that had to be durable.
    Sync,
}

impl Attempt {
    /// Turns an error of the backend into a status, and logs and counts it.
    #[inline]
    pub(super) fn judge<T>(self, channel: &Channel, result: io::Result<T>) -> Result<T, Failure> {
        result.map_err(|error| self.failure(channel, &error).because(error))
    }

    /// A sync must not be sent again: another try or path could succeed without the lost data.
    fn pass_on(self, status: Status) -> Status {
        match self {
            Self::Sync if status.is_path_error() => Status::WRITE_FAULT.with_do_not_retry(),
            Self::Sync => status.with_do_not_retry(),
            Self::Read | Self::Write => status,
        }
    }

    #[cold]
    fn failure(self, channel: &Channel, error: &io::Error) -> Failure {
        use io::ErrorKind::*;
        let (nsid, namespace) = (channel.export.nsid, channel.namespace());
        if error.kind() == NotConnected && channel.is_shared() {
            // The backend has said why. It has no cache, so even a sync can go to another server.
            return Failure::retryable(Status::INTERNAL_PATH_ERROR);
        }
        if error.kind() == NotConnected {
            namespace.suspect();
        }
        let chosen = chosen_status(error).map(|status| self.pass_on(status));
        if let Some(refusal) = chosen.filter(|&status| !is_fault(status)) {
            return Failure::retryable(refusal);
        }
        if let (Self::Sync, Some(intents)) = (self, &namespace.intents) {
            intents.note_sync(true);
        }
        throttled!(error, "{self:?} failed on namespace {nsid} ({}): {error}", namespace.uuid);
        if let Some(status) = chosen {
            if status.code_type() == MEDIA_ERROR {
                channel.counters().count_media_error();
            }
            return Failure::retryable(status);
        }
        match error.kind() {
            StorageFull | QuotaExceeded => Failure::do_not_retry(Status::CAPACITY_EXCEEDED),
            ReadOnlyFilesystem => Failure::do_not_retry(Status::NAMESPACE_WRITE_PROTECTED),
            // Another path may do better. Never for a sync: that path would not have the lost data,
            // and would report success.
            TimedOut | NotConnected | OutOfMemory if self != Self::Sync => {
                Failure::retryable(Status::INTERNAL_PATH_ERROR)
            }
            _ => {
                channel.counters().count_media_error();
                Failure::do_not_retry(match self {
                    Self::Read => Status::UNRECOVERED_READ_ERROR,
                    Self::Write | Self::Sync => Status::WRITE_FAULT,
                })
            }
        }
    }
}
