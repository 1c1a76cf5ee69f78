//! An established connection, as the target sees it.

mod handover;

use std::io;
use std::ops::Range;
use std::task::{Context, Poll, Waker, ready};

use nvme_proto::{CompletionEntry, Status, SubmissionEntry};
use nvmeof_fabrics::tcp::{C2hData, Digests, Frame, Header, IcRequest, PduError, R2t, TransferTag};
use nvmeof_transport::target::{Detached, Event, Queue, QueueInfo, Tag};
use nvmeof_transport::{Buffer, Error, Parcel, Payload, Worker};

pub(crate) use self::handover::HandedOver;
use super::commands::{Commands, State, Transfer};
use super::in_capsule::InCapsule;
use super::sgl::{self, Location};
use crate::CAPSULE_DATA_SIZE;
use crate::connection::{Body, Connection};
use crate::memory::{Peer, Shared};
use crate::send::SelfContained;

/// The most that one answer needs beside its payload: a padded C2HData header, a data digest and a
/// response with its digest.
const MAX_ANSWER_OVERHEAD: usize = 128 + 4 + 28;
/// A host connects and authenticates one command at a time.
const UNAUTHENTICATED_DEPTH: usize = 8;
/// A host is active once this much has been sent to it or fetched from it: more than sockets hide.
const ACTIVE_AFTER: u64 = 2 << 20;

/// A payload may borrow from its thread, so a queue between two workers has `()` for them.
pub(super) struct TargetQueue<P = Payload> {
    connection: Connection<P>,
    /// What the host asked for when it connected.
    request: IcRequest,
    info: QueueInfo,
    commands: Commands,
    /// The last command, and where in the input its data still lies.
    capsule: Option<(Tag, Range<usize>)>,
    /// The H2CData that is partly here.
    arriving: Option<(Tag, Transfer, Body)>,
    /// Whom to wake when the host has read enough for us to read again.
    held_back: Option<Waker>,
    in_capsule: InCapsule,
    /// Whom to wake when the target has got on with the commands that it has, and what those were.
    paused: Option<(Waker, Load)>,
    /// How many R2Ts wait for their data.
    transfers: usize,
    fetched: u64,
    flow_control: bool,
}

/// Commands that are outstanding, whether too much is set aside for them, and their transfers.
type Load = (usize, bool, usize);

impl<P> TargetQueue<P> {
    /// Makes it one for other payloads and another task, if it has nothing to send.
    fn recast<Q>(mut self) -> Option<TargetQueue<Q>> {
        self.in_capsule.stop_waiting();
        let Self {
            request,
            info,
            commands,
            capsule,
            arriving,
            in_capsule,
            transfers,
            fetched,
            flow_control,
            ..
        } = self;
        Some(TargetQueue {
            connection: self.connection.recast()?,
            held_back: None,
            paused: None,
            request,
            info,
            commands,
            capsule,
            arriving,
            in_capsule,
            transfers,
            fetched,
            flow_control,
        })
    }
}

impl Detached for TargetQueue<()> {
    fn attach(mut self: Box<Self>, worker: &Worker) -> Result<Box<dyn Queue>, Error> {
        self.connection.channel.memory.shared = Shared::of(worker);
        self.connection.channel.socket = self.connection.channel.socket.move_here()?;
        Ok(Box::new(self.recast::<Payload>().ok_or(Error::Closed)?))
    }
}

impl TargetQueue {
    pub(super) fn new(
        connection: Connection<Payload>,
        request: IcRequest,
        info: QueueInfo,
    ) -> Self {
        Self {
            connection,
            request,
            commands: Commands::new(info.max_depth),
            info,
            capsule: None,
            arriving: None,
            held_back: None,
            in_capsule: InCapsule::default(),
            paused: None,
            transfers: 0,
            fetched: 0,
            flow_control: true,
        }
    }

    /// Whether more answers are unsent than a full queue can have. Only a host that sends without
    /// reading gets here, so holding its input back cannot deadlock one that keeps the rules.
    #[inline]
    fn is_backlogged(&self) -> bool {
        let (output, depth) = (&self.connection.output, usize::from(self.info.max_depth));
        output.unsent_payloads() > depth
            || output.unsent_header_bytes() > depth * MAX_ANSWER_OVERHEAD
    }

    /// Stops reading from a host that does not read. Few may keep a large buffer for that.
    #[cold]
    fn hold_back(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        if self.connection.input.is_large() && self.connection.channel.memory.is_scarce() {
            return Poll::Ready(Err(self.connection.terminate(PduError::QueueOverflow)));
        }
        self.in_capsule.stop_waiting();
        self.held_back = Some(cx.waker().clone());
        Poll::Pending
    }

    fn load(&self) -> Load {
        (self.commands.outstanding(), self.in_capsule.is_full(), self.transfers)
    }

    /// Waits until there is memory for one more command.
    #[cold]
    fn poll_room(&mut self, cx: &mut Context<'_>, has_data: bool) -> Poll<()> {
        let memory = &self.connection.channel.memory;
        let is_full = memory.peer == Peer::Unauthenticated
            && self.commands.outstanding() >= UNAUTHENTICATED_DEPTH;
        let needs_room = has_data && self.in_capsule.is_full();
        if is_full
            || needs_room && self.in_capsule.poll_room(cx, memory, self.transfers > 0).is_pending()
        {
            self.paused = Some((cx.waker().clone(), self.load()));
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Waits for the rest of a capsule, and consumes it.
    #[inline(always)]
    fn poll_command(
        &mut self,
        cx: &mut Context<'_>,
        frame: &Frame,
        entry: SubmissionEntry,
    ) -> Poll<Result<Event, Error>> {
        if frame.data_len > CAPSULE_DATA_SIZE {
            let rule = PduError::CapsuleTooLong(frame.data_len);
            return Poll::Ready(Err(self.connection.terminate(rule)));
        }
        if self.connection.channel.memory.peer == Peer::Unauthenticated || self.in_capsule.is_full()
        {
            ready!(self.poll_room(cx, frame.data_len > 0));
        }
        let connection = &mut self.connection;
        ready!(connection.poll_buffered(cx, frame.pdu_len()))?;
        let tag =
            self.commands.insert(entry.command_id()).map_err(|rule| connection.terminate(rule))?;

        let (data, rest) = connection.input.unread()[frame.data_offset..].split_at(frame.data_len);
        let location = if connection.is_intact(data, rest) {
            sgl::locate(&entry, data.len())
        } else {
            Err(Status::TRANSIENT_TRANSPORT_ERROR)
        };
        let data_start = connection.input.consume(frame.pdu_len()) + frame.data_offset;
        let length = location.map(|location| match location {
            Location::DataPdus(length) => length,
            Location::Capsule(part) => {
                self.capsule = Some((tag, data_start + part.start..data_start + part.end));
                part.len() as u32
            }
        });
        Poll::Ready(Ok(Event::command(tag, entry, length)))
    }

    /// Takes the rest of the H2CData that is arriving, if one is. Gives an event if it ends its
    /// transfer.
    #[inline]
    fn poll_arriving(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event>, Error>> {
        let Some((_, transfer, body)) = &mut self.arriving else { return Poll::Ready(Ok(None)) };
        transfer.intact &= ready!(self.connection.poll_body(cx, body, &mut transfer.buffer))?;
        Poll::Ready(Ok(self.arriving.take().and_then(|(tag, transfer, _)| {
            if transfer.offset < transfer.buffer.len() {
                self.commands.replace(tag, State::Receiving(transfer));
                return None;
            }
            self.connection.input.end_transfer(transfer.buffer.len());
            self.transfers -= 1;
            self.fetched += transfer.buffer.len() as u64;
            let data = transfer.intact.then_some(transfer.buffer);
            Some(Event::data(tag, data.ok_or(Status::TRANSIENT_TRANSPORT_ERROR)))
        })))
    }

    #[inline]
    fn take_capsule(&mut self, tag: Tag) -> Option<Range<usize>> {
        self.capsule.take_if(|(owner, _)| *owner == tag).map(|(_, range)| range)
    }

    /// Ends the loans of all that is unsent, since the host may take any time to read it.
    fn settle(&mut self) {
        self.connection.output.payloads_mut().for_each(Payload::settle);
    }
}

impl Queue for TargetQueue {
    fn info(&self) -> QueueInfo {
        self.info.clone()
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        if let Some((tag, range)) = self.capsule.take() {
            // The memory that it waits for may be freed by an H2CData that is behind it.
            let data = self.connection.input.consumed(range);
            let data = self.in_capsule.set_aside(data, &self.connection.channel.memory);
            self.commands.replace(tag, State::SetAside(data));
        }
        loop {
            if let Some(event) = ready!(self.poll_arriving(cx))? {
                return Poll::Ready(Ok(event));
            }
            if self.is_backlogged() {
                return self.hold_back(cx);
            }
            let frame = ready!(self.connection.poll_frame(cx))?;
            match frame.header {
                Header::Command(entry) => return self.poll_command(cx, &frame, entry),
                Header::H2cData(data) => {
                    let taken = self.commands.take_transfer(&data);
                    let (tag, transfer) = taken.map_err(|rule| self.connection.terminate(rule))?;
                    let body = self.connection.start_body(&frame, data.offset as usize);
                    self.arriving = Some((tag, transfer, body));
                }
                _ => return Poll::Ready(Err(self.connection.terminate_out_of_sequence())),
            }
        }
    }

    fn expect_event(&mut self) -> bool {
        self.connection.channel.socket.expect_input();
        true
    }

    fn capsule_data(&self, tag: Tag) -> Option<&[u8]> {
        let (_, range) = self.capsule.as_ref().filter(|(owner, _)| *owner == tag)?;
        Some(self.connection.input.consumed(range.clone()))
    }

    fn fetch(&mut self, tag: Tag, mut buffer: Buffer) -> Option<Buffer> {
        if let Some(range) = self.take_capsule(tag) {
            buffer.copy_from_slice(self.connection.input.consumed(range));
            return Some(buffer);
        }
        if let State::SetAside(set_aside) = self.commands.replace(tag, State::Plain) {
            buffer.copy_from_slice(&set_aside.data);
            self.in_capsule.release(set_aside);
            return Some(buffer);
        }
        let Connection { codec, input, output, .. } = &mut self.connection;
        let (command_id, length) = (self.commands.id(tag), buffer.len() as u32);
        let r2t = R2t::new(command_id, TransferTag(tag.0), 0, length);
        codec.encode_r2t(output.headers(), &r2t);
        input.expect_transfer(buffer.len());
        self.transfers += 1;
        self.commands.replace(tag, State::Receiving(Transfer { buffer, offset: 0, intact: true }));
        None
    }

    fn complete(&mut self, tag: Tag, completion: CompletionEntry, data: Option<Payload>) {
        self.take_capsule(tag);
        let (command_id, state) = self.commands.remove(tag);
        if let State::SetAside(set_aside) = state {
            self.in_capsule.release(set_aside);
        }
        let Connection { codec, output, .. } = &mut self.connection;
        if let Some(data) = data.filter(|data| !data.is_empty()) {
            let success = !self.flow_control
                && completion.status() == Status::SUCCESS
                && completion.result() == 0;
            let (length, has_digest) = (data.len(), codec.digests().contains(Digests::DATA));
            let header =
                C2hData::new(command_id, 0, length as u32).with_last(true).with_success(success);
            codec.encode_c2h_data(output.headers(), &header);
            output.attach(data, length, has_digest);
            if success {
                return;
            }
        }
        codec.encode_response(output.headers(), &completion);
    }

    fn authenticated(&mut self) {
        let peer = &mut self.connection.channel.memory.peer;
        if *peer == Peer::Unauthenticated {
            *peer = Peer::Authenticated;
        }
    }

    fn disable_flow_control(&mut self) {
        self.flow_control = false;
    }

    fn holds_others_up(&self) -> bool {
        self.in_capsule.holds_others_up()
    }

    fn can_detach(&self) -> bool {
        true
    }

    fn detach(self: Box<Self>) -> Option<Box<dyn Detached>> {
        Some(Box::new(self.recast::<()>()?))
    }

    fn hand_over(&self) -> io::Result<Option<Parcel>> {
        self.pack()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let flushed = self.connection.poll_flush(cx, &SelfContained);
        self.settle();
        if !self.is_backlogged()
            && let Some(waker) = self.held_back.take()
        {
            waker.wake();
        }
        if self.paused.as_ref().is_some_and(|(_, load)| *load != self.load())
            && let Some((waker, _)) = self.paused.take()
        {
            waker.wake();
        }
        let Connection { channel, output, .. } = &mut self.connection;
        if channel.memory.peer == Peer::Authenticated
            && output.total_sent() + self.fetched > ACTIVE_AFTER
        {
            channel.memory.peer = Peer::Active;
            channel.socket.limit_unsent(0)?;
        }
        flushed
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // No more data will be taken, so other connections may have these buffers now.
        (self.capsule, self.arriving) = (None, None);
        (self.commands, self.in_capsule) = (Commands::new(0), InCapsule::default());
        let closed = self.connection.poll_close(cx, &SelfContained);
        self.settle();
        closed
    }
}
