//! Calling an extension.

use std::error::Error;
use std::io;

use nvme_proto::{Direction, Status};
use nvmeof_backends::Handle;
use nvmeof_backends::extension::{self, Claim};
use nvmeof_io::{Buffer, Permit};

use super::{Command, LiveQueue, Request};
use crate::completion::{Failure, Reply, field};
use crate::model::extension::Installed;

/// How large a buffer the command needs, which may be zero.
pub(super) fn buffer_size(command: &Command) -> Result<usize, Failure> {
    command.check_length(0)?;
    match command.entry.direction() {
        Direction::None => Ok(0),
        Direction::Bidirectional if command.length > 0 => Err(Failure::invalid_field(field::SGL)),
        _ => Ok(command.length),
    }
}

/// The host's data, or zeros for the answer.
pub(super) async fn data(request: Request<'_>, permit: Option<Permit>) -> Result<Buffer, Failure> {
    match (permit, request.command().entry.direction()) {
        (None, _) => Ok(Buffer::default()),
        (Some(permit), Direction::HostToController) => request.receive_into(permit).await,
        (Some(permit), _) => {
            let mut buffer = permit.into_buffer();
            buffer.fill(0);
            Ok(buffer)
        }
    }
}

/// Runs a command that has been submitted.
pub(super) async fn call(
    (request, queue): (Request<'_>, &LiveQueue),
    (installed, claim): (&Installed, Claim),
    disk: Option<&Handle>,
    data: Buffer,
) -> io::Result<Reply> {
    let (entry, length) = (request.command().entry, data.len());
    let mut call = extension::Request::new(claim, entry, data, request.context.worker());
    (call.host, call.controller) = (queue.controller.host.nqn.as_str(), queue.controller.id);
    call.disk = disk;
    let result = installed.extension.execute(&mut call).await?;
    if entry.direction() != Direction::ControllerToHost || length == 0 {
        Ok(Reply::result(result))
    } else if call.data.len() == length {
        Ok(Reply { result, ..Reply::data(call.data) })
    } else {
        Err(io::Error::other("the extension returned a buffer of another length"))
    }
}

/// The status that a backend or an extension has chosen for `error`, with no flag but DNR.
#[cold]
pub(super) fn chosen_status(error: &io::Error) -> Option<Status> {
    let mut next = error.get_ref().map(|it| it as &(dyn Error + 'static));
    while let Some(cause) = next {
        if let Some(status) = cause.downcast_ref::<Status>().filter(|it| !it.is_success()) {
            let code = status.code();
            return Some(if status.do_not_retry() { code.with_do_not_retry() } else { code });
        }
        next = match cause.downcast_ref::<io::Error>() {
            // Its `source` would skip what it holds.
            Some(nested) => nested.get_ref().map(|it| it as _),
            None => cause.source(),
        };
    }
    None
}

/// What the error of an admin command means for the host.
pub(super) fn admin_failure(error: io::Error) -> Failure {
    let status = chosen_status(&error).unwrap_or_else(|| {
        throttled!(warn, "an extension has failed an admin command: {error}");
        Status::INTERNAL_ERROR.with_do_not_retry()
    });
    Failure::retryable(status).because(error)
}
