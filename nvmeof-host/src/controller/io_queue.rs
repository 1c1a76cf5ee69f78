//! An I/O queue that tasks share.

use nvme_proto::identify::FabricsCommands;
use nvme_proto::{QueueId, SubmissionEntry};
use nvmeof_fabrics::FabricsCommand;
use nvmeof_transport::Buffer;
use nvmeof_transport::host::Response;

use crate::error::successful;
use crate::queue::{Failure, SharedQueue};
use crate::{Controller, Error, RawQueue};

/// An I/O queue that many tasks can use at once. Commands beyond its depth wait their turn.
///
/// Clones refer to the same queue, which closes with the last of them. A target may then close
/// the whole controller, unless [`disconnect`](Self::disconnect) came first.
#[derive(Clone, Debug)]
pub struct IoQueue {
    pub(crate) shared: SharedQueue,
    controller: Controller,
    id: QueueId,
    depth: u16,
}

impl IoQueue {
    pub(super) fn new(queue: RawQueue, controller: Controller) -> Self {
        let (id, depth) = (queue.id(), queue.depth());
        Self { shared: SharedQueue::spawn(queue, controller.association()), controller, id, depth }
    }

    /// The queue's number.
    pub fn id(&self) -> QueueId {
        self.id
    }

    /// The most commands that are outstanding at once.
    pub fn depth(&self) -> u16 {
        self.depth
    }

    /// The controller that it belongs to.
    pub fn controller(&self) -> &Controller {
        &self.controller
    }

    /// Sends any command, with the data to send or the room to receive it. A status that is not
    /// a success is a response like any other.
    pub async fn execute(&self, entry: SubmissionEntry, data: Buffer) -> Result<Response, Error> {
        Ok(self.shared.execute(entry, data).await?)
    }

    /// Like [`execute`](Self::execute), for two commands that it fuses.
    pub async fn execute_fused(
        &self,
        commands: [(SubmissionEntry, Buffer); 2],
    ) -> Result<[Response; 2], Error> {
        Ok(self.fuse(commands).await?)
    }

    pub(crate) async fn fuse(
        &self,
        commands: [(SubmissionEntry, Buffer); 2],
    ) -> Result<[Response; 2], Failure> {
        if self.depth < 2 {
            return Err(Error::InvalidRequest("fused commands need a depth of 2".to_owned()).into());
        }
        self.shared.execute_fused(commands).await
    }

    /// Authenticates this queue again, while commands go on. A failure closes the controller.
    pub async fn reauthenticate(&self) -> Result<(), Error> {
        self.controller.reauthenticate_queue(self.shared.clone(), self.id).await
    }

    /// Deletes this queue and leaves the controller's others working.
    pub async fn disconnect(&self) -> Result<(), Error> {
        if !self.controller.identity().ofcs.contains(FabricsCommands::DISCONNECT) {
            return Err(Error::Unsupported("the controller has no Disconnect command".to_owned()));
        }
        let response = self.execute(FabricsCommand::Disconnect.emit(), Buffer::default()).await?;
        successful(response).map(drop)
    }
}
