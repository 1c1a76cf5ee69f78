//! The host's side of a connection.

mod commands;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, Waker, ready};

use nvme_proto::{
    CommandId, CompletionEntry, Direction, Opcode, QueueId, Sgl, Status, SubmissionEntry,
};
use nvmeof_fabrics::FabricsCommand;
use nvmeof_fabrics::tcp::{C2hData, Digests, H2cData, Header, IcRequest, PduError, R2t, Side};
use nvmeof_transport::host::{Queue, QueueOptions, Response};
use nvmeof_transport::{Buffer, Error};

use self::commands::{Commands, Flow, Piece};
use crate::channel::Channel;
use crate::connection::{Body, Connection};
use crate::memory::Memory;
use crate::send::Mark;
use crate::socket::Socket;
use crate::tls;

/// The data that every controller takes in the capsule of an admin or Fabrics command.
const ADMIN_CAPSULE_DATA_SIZE: usize = 8192;
/// The submission queue head in a completion that reports none.
const NO_SQ_HEAD: u16 = 0xffff;

pub(crate) struct HostQueue {
    connection: Connection<Piece>,
    id: QueueId,
    depth: u16,
    capsule_data_size: usize,
    commands: Commands,
    /// The C2HData that is partly here.
    arriving: Option<(C2hData, Body)>,
    /// Commands that were answered before all their PDUs had left. Those are still sent, to keep
    /// the stream whole, and the responses wait for that.
    answered_early: VecDeque<(CommandId, Mark)>,
    /// Whom to wake when one of those responses is ready.
    waker: Option<Waker>,
    has_failed: bool,
    /// The cause, until it has been reported.
    failure: Option<Error>,
}

impl HostQueue {
    /// `dial` makes a connection, and may be asked for a second one.
    pub(crate) async fn connect<F: Future<Output = io::Result<Socket>>>(
        dial: impl Fn() -> F,
        request: &IcRequest,
        options: &QueueOptions,
        memory: Memory,
    ) -> Result<Self, Error> {
        let channel = open_channel(dial, options, memory).await?;
        let mut queue = Self {
            connection: Connection::new(Side::Host, channel),
            id: options.id,
            depth: options.depth,
            capsule_data_size: options.capsule_data_size,
            commands: Commands::default(),
            arriving: None,
            answered_early: VecDeque::new(),
            waker: None,
            has_failed: false,
            failure: None,
        };
        if let Err(error) = queue.initialize(request).await {
            if tls::is_alert(queue.connection.input.unread()) {
                return Err(Error::Tls("the target requires TLS on this port".to_owned()));
            }
            queue.fail(error);
            return Err(poll_fn(|cx| queue.poll_failure(cx)).await);
        }
        Ok(queue)
    }

    /// Sends the ICReq and checks its answer.
    async fn initialize(&mut self, request: &IcRequest) -> Result<(), Error> {
        let connection = &mut self.connection;
        connection.codec.encode_ic_request(connection.output.headers(), request);
        poll_fn(|cx| connection.poll_flush(cx, &self.commands)).await?;
        let frame = poll_fn(|cx| connection.poll_frame(cx)).await?;
        let Header::IcResponse(response) = frame.header else {
            return Err(connection.terminate_out_of_sequence());
        };
        connection
            .codec
            .establish(request, &response)
            .map_err(|rule| connection.terminate(rule))?;
        connection.input.consume(frame.pdu_len());
        Ok(())
    }

    fn fits_in_capsule(&self, entry: &SubmissionEntry, length: usize) -> bool {
        let is_io = self.id != QueueId::ADMIN && entry.opcode() != Opcode::FABRICS;
        length <= if is_io { self.capsule_data_size } else { ADMIN_CAPSULE_DATA_SIZE }
    }

    #[inline]
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>> {
        loop {
            if self.is_early_answer_ready()
                && let Some((id, _)) = self.answered_early.pop_front()
                && let Some(response) = self.commands.take_response(id)
            {
                return Poll::Ready(Ok(response));
            }
            let response = match self.arriving {
                Some(_) => ready!(self.poll_arriving(cx))?,
                None => ready!(self.poll_header(cx))?,
            };
            if let Some(response) = response {
                return Poll::Ready(Ok(response));
            }
        }
    }

    #[inline]
    fn poll_header(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Response>, Error>> {
        let frame = ready!(self.connection.poll_frame(cx))?;
        let handled = match frame.header {
            Header::Response(completion) => self.answer(completion),
            Header::R2t(r2t) => self.send_data(&r2t).map(|()| None),
            Header::C2hData(data) => {
                self.commands.accept_data(&data).map_err(|rule| self.connection.terminate(rule))?;
                let body = self.connection.start_body(&frame, data.offset as usize);
                self.arriving = Some((data, body));
                return Poll::Ready(Ok(None));
            }
            _ => return Poll::Ready(Err(self.connection.terminate_out_of_sequence())),
        };
        let response = handled.map_err(|rule| self.connection.terminate(rule))?;
        self.connection.input.consume(frame.pdu_len());
        Poll::Ready(Ok(response))
    }

    /// Takes the rest of the C2HData that is arriving. Gives a response if it stands for one.
    #[inline]
    fn poll_arriving(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Response>, Error>> {
        if let Some((data, body)) = &mut self.arriving
            && let Some(command) = self.commands.unanswered(data.command_id)
        {
            command.intact &= ready!(self.connection.poll_body(cx, body, &mut command.data))?;
        }
        let Some((data, _)) = self.arriving.take().filter(|(data, _)| data.success) else {
            return Poll::Ready(Ok(None));
        };
        let mut completion = CompletionEntry::new(data.command_id, Status::SUCCESS);
        completion.set_sq_id(self.id);
        completion.set_sq_head(NO_SQ_HEAD);
        Poll::Ready(self.answer(completion).map_err(Error::protocol))
    }

    #[inline]
    fn answer(&mut self, completion: CompletionEntry) -> Result<Option<Response>, PduError> {
        let command = self.commands.answer(completion)?;
        if command.flow.is_from_target() {
            self.connection.input.end_transfer(command.data.len());
        }
        if self.connection.output.has_sent(command.queued_to) {
            return Ok(self.commands.take_response(completion.command_id()));
        }
        self.answered_early.push_back((completion.command_id(), command.queued_to));
        Ok(None)
    }

    #[inline]
    fn is_early_answer_ready(&self) -> bool {
        self.answered_early.front().is_some_and(|&(_, mark)| self.connection.output.has_sent(mark))
    }

    /// Queues the H2CData PDUs that answer `r2t`.
    fn send_data(&mut self, r2t: &R2t) -> Result<(), PduError> {
        let Connection { codec, output, .. } = &mut self.connection;
        let command = self.commands.accept_r2t(r2t)?;
        if !output.has_sent(command.queued_to) {
            return Err(PduError::TooManyR2ts);
        }
        let R2t { command_id, tag, mut offset, .. } = *r2t;
        let (end, has_digest) = (offset + r2t.length, codec.digests().contains(Digests::DATA));
        while offset < end {
            let length = codec.max_h2c_data().min(end - offset);
            let header =
                H2cData::new(command_id, tag, offset, length).with_last(offset + length == end);
            codec.encode_h2c_data(output.headers(), &header);
            let range = offset as usize..(offset + length) as usize;
            output.attach(Piece { id: command_id, range }, length as usize, has_digest);
            offset += length;
        }
        command.queued_to = output.mark();
        Ok(())
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        (self.has_failed, self.failure) = (true, Some(error));
    }

    /// Gives the cause of the failure, once the target has been told of a rule that it broke.
    #[cold]
    fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        if self.connection.is_terminating() {
            ready!(self.connection.poll_close(cx, &self.commands));
        }
        Poll::Ready(self.failure.take().unwrap_or(Error::Closed))
    }
}

impl Drop for HostQueue {
    /// With answers unread, closing alone would be a reset, which ends the whole association.
    fn drop(&mut self) {
        _ = self.connection.channel.socket.shut_down();
    }
}

impl Queue for HostQueue {
    fn submit(&mut self, mut entry: SubmissionEntry, data: Buffer) {
        if self.has_failed {
            return;
        }
        let id = entry.command_id();
        if id.0 >= self.depth || self.commands.contains(id) {
            return self.fail(misuse(format!("command id {id} is in use or beyond the queue")));
        }
        let Ok(length) = u32::try_from(data.len()) else {
            return self.fail(misuse(format!("{} bytes are too many for a command", data.len())));
        };
        let (flow, in_capsule) = match entry.direction() {
            _ if length == 0 => (Flow::None, false),
            Direction::HostToController if self.fits_in_capsule(&entry, data.len()) => {
                (Flow::None, true)
            }
            Direction::HostToController => (Flow::ToTarget, false),
            Direction::ControllerToHost if fetches_message(&entry) => {
                (Flow::MessageFromTarget, false)
            }
            Direction::ControllerToHost => (Flow::FromTarget, false),
            _ => (Flow::None, false),
        };

        let Connection { codec, input, output, .. } = &mut self.connection;
        if in_capsule {
            entry.set_sgl(Sgl::InCapsule { offset: 0, length }.emit());
            codec.encode_command(output.headers(), &entry, length);
            let has_digest = codec.digests().contains(Digests::DATA);
            output.attach(Piece { id, range: 0..data.len() }, data.len(), has_digest);
        } else {
            entry.set_sgl(Sgl::Transport { length }.emit());
            codec.encode_command(output.headers(), &entry, 0);
        }
        if flow.is_from_target() {
            input.expect_transfer(data.len());
        }
        self.commands.insert(id, data, flow, output.mark());
    }

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>> {
        if !self.has_failed {
            match self.poll_next(cx) {
                Poll::Ready(Ok(response)) => return Poll::Ready(Ok(response)),
                Poll::Ready(Err(error)) => self.fail(error),
                Poll::Pending => {
                    if !self.answered_early.is_empty() {
                        self.waker = Some(cx.waker().clone());
                    }
                    return Poll::Pending;
                }
            }
        }
        self.poll_failure(cx).map(Err)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.has_failed {
            return self.poll_failure(cx).map(Err);
        }
        let flushed = self.connection.poll_flush(cx, &self.commands);
        self.has_failed = matches!(flushed, Poll::Ready(Err(_)));
        if self.is_early_answer_ready()
            && let Some(waker) = self.waker.take()
        {
            waker.wake();
        }
        flushed
    }
}

async fn open_channel<F: Future<Output = io::Result<Socket>>>(
    dial: impl Fn() -> F,
    options: &QueueOptions,
    memory: Memory,
) -> Result<Channel, Error> {
    let mut socket = dial().await?;
    let Some(key) = &options.tls else { return Ok(Channel::new(socket, memory, None)) };
    let suite = key.identity().suite();
    let records = match (tls::connect(&mut socket, key, suite).await, suite.stand_in()) {
        // A handshake can offer a key for only one hash.
        (Err(refusal @ Error::Tls(_)), Some(stand_in)) => {
            socket = dial().await?;
            tls::connect(&mut socket, key, stand_in).await.map_err(|_| refusal)?
        }
        (outcome, _) => outcome?,
    };
    Ok(Channel::new(socket, memory, Some(records)))
}

/// The length of an Authentication Receive is only a limit, and SPDK sends no more than the message.
#[inline]
fn fetches_message(entry: &SubmissionEntry) -> bool {
    entry.opcode() == Opcode::FABRICS
        && matches!(FabricsCommand::parse(entry), Ok(FabricsCommand::AuthenticationReceive { .. }))
}

fn misuse(message: String) -> Error {
    Error::Io(io::Error::new(io::ErrorKind::InvalidInput, message))
}
