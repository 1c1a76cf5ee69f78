//! An established connection, as the target sees it.

use std::ops::Range;
use std::task::{Context, Poll, Waker, ready};

use nvme_proto::{CompletionEntry, Status, SubmissionEntry};
use nvmeof_fabrics::tcp::{C2hData, Frame, Header, PduError, R2t, TransferTag};
use nvmeof_transport::target::{Event, Queue, QueueInfo, Tag};
use nvmeof_transport::{Buffer, Error, Payload};

use super::commands::{Commands, State, Transfer};
use super::sgl::{self, Location};
use crate::CAPSULE_DATA_SIZE;
use crate::connection::{Body, Connection};
use crate::send::SelfContained;
use crate::spare::Spare;

/// The most that one answer needs beside its payload: a padded C2HData header, a data digest and a
/// response with its digest.
const MAX_ANSWER_OVERHEAD: usize = 128 + 4 + 28;

pub(super) struct TargetQueue {
    connection: Connection<Payload>,
    info: QueueInfo,
    commands: Commands,
    /// The last command, and where in the input its data still lies.
    capsule: Option<(Tag, Range<usize>)>,
    /// The H2CData that is partly here.
    arriving: Option<(Tag, Transfer, Body)>,
    /// Whom to wake when the host has read enough for us to read again.
    held_back: Option<Waker>,
    flow_control: bool,
}

impl TargetQueue {
    pub(super) fn new(connection: Connection<Payload>, info: QueueInfo) -> Self {
        Self {
            connection,
            commands: Commands::new(info.max_depth),
            info,
            capsule: None,
            arriving: None,
            held_back: None,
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

    /// Waits for the rest of a capsule, and consumes it.
    #[inline(always)]
    fn poll_command(
        &mut self,
        cx: &mut Context<'_>,
        frame: &Frame,
        entry: SubmissionEntry,
    ) -> Poll<Result<Event, Error>> {
        let connection = &mut self.connection;
        if frame.data_len > CAPSULE_DATA_SIZE {
            let rule = PduError::CapsuleTooLong(frame.data_len);
            return Poll::Ready(Err(connection.terminate(rule)));
        }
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
        Poll::Ready(Ok(Event::Command { tag, entry, length }))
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
            let data = transfer.intact.then_some(transfer.buffer);
            Some(Event::Data { tag, data: data.ok_or(Status::TRANSIENT_TRANSPORT_ERROR) })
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
            let data = Spare::copy_of(self.connection.input.consumed(range));
            self.commands.replace(tag, State::SetAside(data));
        }
        loop {
            if let Some(event) = ready!(self.poll_arriving(cx))? {
                return Poll::Ready(Ok(event));
            }
            if self.is_backlogged() {
                self.held_back = Some(cx.waker().clone());
                return Poll::Pending;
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

    fn capsule_data(&self, tag: Tag) -> Option<&[u8]> {
        let (_, range) = self.capsule.as_ref().filter(|(owner, _)| *owner == tag)?;
        Some(self.connection.input.consumed(range.clone()))
    }

    fn fetch(&mut self, tag: Tag, mut buffer: Buffer) -> Option<Buffer> {
        if let Some(range) = self.take_capsule(tag) {
            buffer.copy_from_slice(self.connection.input.consumed(range));
            return Some(buffer);
        }
        if let State::SetAside(data) = self.commands.replace(tag, State::Plain) {
            buffer.copy_from_slice(&data);
            return Some(buffer);
        }
        let Connection { codec, input, output, .. } = &mut self.connection;
        let (command_id, length) = (self.commands.id(tag), buffer.len() as u32);
        let r2t = R2t { command_id, tag: TransferTag(tag.0), offset: 0, length };
        codec.encode_r2t(output.headers(), &r2t);
        input.expect_transfer(buffer.len());
        self.commands.replace(tag, State::Receiving(Transfer { buffer, offset: 0, intact: true }));
        None
    }

    fn complete(&mut self, tag: Tag, completion: CompletionEntry, data: Option<Payload>) {
        self.take_capsule(tag);
        let command_id = self.commands.id(tag);
        self.commands.remove(tag);
        let Connection { codec, output, .. } = &mut self.connection;
        if let Some(data) = data {
            let success = !self.flow_control
                && completion.status() == Status::SUCCESS
                && completion.result() == 0;
            let (length, digest) = (data.len(), codec.data_digest(&data));
            let header =
                C2hData { command_id, offset: 0, length: length as u32, last: true, success };
            codec.encode_c2h_data(output.headers(), &header);
            output.attach(data, length, digest);
            if success {
                return;
            }
        }
        codec.encode_response(output.headers(), &completion);
    }

    fn disable_flow_control(&mut self) {
        self.flow_control = false;
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let flushed = self.connection.poll_flush(cx, &SelfContained);
        self.settle();
        if !self.is_backlogged()
            && let Some(waker) = self.held_back.take()
        {
            waker.wake();
        }
        flushed
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // No more data will be taken, so other connections may have these buffers now.
        (self.capsule, self.arriving) = (None, None);
        self.commands = Commands::new(0);
        let closed = self.connection.poll_close(cx, &SelfContained);
        self.settle();
        closed
    }
}
