//! A task that owns a queue, so that other tasks can share it.

use std::future::poll_fn;
use std::task::{Context, Poll};

use nvme_proto::{CommandId, SubmissionEntry};
use nvmeof_transport::Buffer;
use nvmeof_transport::host::Response;
use tokio::sync::{mpsc, oneshot};

use super::{Association, QueueFull, RawQueue};
use crate::Error;

/// A handle on a queue. The queue closes when the last one is dropped.
#[derive(Clone, Debug)]
pub(crate) struct SharedQueue {
    requests: mpsc::Sender<Request>,
    association: Association,
}

/// Why a command did not succeed.
#[derive(Debug, derive_more::From)]
pub(crate) enum Failure {
    /// The queue works, and this is the command's own fault or answer.
    #[from]
    Final(Error),
    /// The queue ended before the command was sent.
    Unsent(Error),
    /// The queue ended, and the target may have the command.
    Unanswered(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Final(error) | Failure::Unsent(error) | Failure::Unanswered(error)) = failure;
        error
    }
}

type Reply = oneshot::Sender<Result<Response, Failure>>;

#[derive(Debug)]
enum Request {
    Single((SubmissionEntry, Buffer), Reply),
    Fused([(SubmissionEntry, Buffer); 2], [Reply; 2]),
}

impl SharedQueue {
    pub(crate) fn spawn(queue: RawQueue, association: &Association) -> Self {
        let (sender, requests) = mpsc::channel(queue.depth().into());
        let replies = (0..queue.depth()).map(|_| None).collect();
        tokio::spawn(Driver { queue, requests, next: None, replies }.run());
        Self { requests: sender, association: association.clone() }
    }

    pub(crate) async fn execute(
        &self,
        entry: SubmissionEntry,
        data: Buffer,
    ) -> Result<Response, Failure> {
        let (reply, response) = oneshot::channel();
        self.send(Request::Single((entry, data), reply)).await?;
        response.await.unwrap_or_else(|_| Err(self.abandoned()))
    }

    /// The queue must be at least two deep.
    pub(crate) async fn execute_fused(
        &self,
        commands: [(SubmissionEntry, Buffer); 2],
    ) -> Result<[Response; 2], Failure> {
        let ((first_reply, first), (second_reply, second)) =
            (oneshot::channel(), oneshot::channel());
        self.send(Request::Fused(commands, [first_reply, second_reply])).await?;
        let first = first.await.map_err(|_| self.abandoned())??;
        Ok([first, second.await.map_err(|_| self.abandoned())??])
    }

    async fn send(&self, request: Request) -> Result<(), Failure> {
        self.requests.send(request).await.map_err(|_| Failure::Unsent(self.cause()))
    }

    /// The driver's runtime went away, and nobody knows how far the command got.
    fn abandoned(&self) -> Failure {
        Failure::Unanswered(self.cause())
    }

    fn cause(&self) -> Error {
        self.association.cause().unwrap_or(Error::Closed)
    }
}

struct Driver {
    queue: RawQueue,
    requests: mpsc::Receiver<Request>,
    /// The request that waits for room.
    next: Option<Request>,
    /// Indexed by command id.
    replies: Vec<Option<Reply>>,
}

impl Driver {
    async fn run(mut self) {
        let error = poll_fn(|cx| self.poll_failure(cx)).await;
        let Self { queue, mut requests, next, replies } = self;
        // The connection closes before anyone hears, and sends the command elsewhere.
        drop(queue);
        for reply in replies.into_iter().flatten() {
            _ = reply.send(Err(Failure::Unanswered(error.clone())));
        }
        let refuse = |(Request::Single(_, reply) | Request::Fused(_, [reply, _]))| {
            _ = reply.send(Err(Failure::Unsent(error.clone())));
        };
        next.into_iter().for_each(refuse);
        requests.close();
        while let Some(request) = requests.recv().await {
            refuse(request);
        }
    }

    fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        loop {
            if let Err(error) = self.submit_requests(cx) {
                return Poll::Ready(error);
            }
            let response = match std::task::ready!(self.queue.poll_reap(cx)) {
                Ok(response) => response,
                Err(error) => return Poll::Ready(error),
            };
            if let Some(reply) = self.reply(response.completion.command_id()).take() {
                _ = reply.send(Ok(response));
            }
        }
    }

    /// Submits requests in order until there are none, or one does not fit.
    fn submit_requests(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        loop {
            let request = match self.next.take() {
                Some(request) => request,
                None => match self.requests.poll_recv(cx) {
                    Poll::Ready(request) => request.ok_or(Error::Closed)?,
                    Poll::Pending => return Ok(()),
                },
            };
            let (is_cancelled, size) = match &request {
                Request::Single(_, reply) => (reply.is_closed(), 1),
                Request::Fused(_, [reply, _]) => (reply.is_closed(), 2),
            };
            if is_cancelled {
                continue;
            }
            if self.queue.room() < size {
                self.next = Some(request);
                return Ok(());
            }
            self.submit(request).expect("there is room");
        }
    }

    fn submit(&mut self, request: Request) -> Result<(), QueueFull> {
        match request {
            Request::Single((entry, data), reply) => {
                let id = self.queue.submit(entry, data)?;
                *self.reply(id) = Some(reply);
            }
            Request::Fused(commands, replies) => {
                for (id, reply) in self.queue.submit_fused(commands)?.into_iter().zip(replies) {
                    *self.reply(id) = Some(reply);
                }
            }
        }
        Ok(())
    }

    fn reply(&mut self, id: CommandId) -> &mut Option<Reply> {
        &mut self.replies[usize::from(id.0)]
    }
}
