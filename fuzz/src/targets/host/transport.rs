//! The NVMe/TCP host, against any PDUs.
//!
//! Every PDU of the host is valid and carries the data that was submitted. A response is for an
//! outstanding command, and a read that succeeds holds exactly the bytes that were sent for it, all
//! with the right digest.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::TcpListener;
use std::task::Poll;

use nvme_proto::{CommandId, CompletionEntry, Opcode, QueueId, Status, SubmissionEntry};
use nvmeof_fabrics::TransportType;
use nvmeof_fabrics::tcp::{
    Alignment, C2hData, Codec, Digests, Header, IcRequest, R2t, Side, TransferTag,
};
use nvmeof_tcp::Tcp;
use nvmeof_transport::host::{Connector, Queue, QueueOptions, Response};
use nvmeof_transport::{Address, Buffer};
use tokio::time::timeout;

use crate::input::{Input, Script, overwrite};
use crate::rig::socket::Socket;
use crate::rig::{PATIENCE, settle};

const DEPTH: u16 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Submit,
    Respond,
    SendData,
    AskForData,
    /// Changes bytes that are queued, or adds some.
    Damage,
    /// Sends so many of them.
    Flush,
}

use Step::*;
const STEPS: &[Step] = &[Submit, Respond, SendData, AskForData, Damage, Flush];
const OPCODES: &[Opcode] = &[Opcode::READ, Opcode::WRITE, Opcode::FLUSH];

/// Both ends of the connection.
struct Duel {
    host: Option<Box<dyn Queue>>,
    socket: Socket,
    codec: Codec,
    /// The opcode and length of each outstanding command.
    outstanding: BTreeMap<u16, (Opcode, usize)>,
    /// How much intact data has been sent for each command id, over all its uses.
    delivered: BTreeMap<u16, usize>,
    /// Whether the stream was damaged, so that it is unknown what the host read in it.
    is_wild: bool,
    any_succeeded: bool,
}

/// The data of a command. No byte is zero, and each depends on its place.
fn pattern(id: u16, offset: usize, length: usize) -> Vec<u8> {
    let period: Vec<u8> =
        (0..251).map(|at| ((offset + at + usize::from(id)) % 251) as u8 + 1).collect();
    let mut bytes = period.repeat(length / period.len() + 1);
    bytes.truncate(length);
    bytes
}

pub(super) async fn run(mut input: Input<'_>) -> bool {
    let Some(mut duel) = Duel::start(&mut input).await else { return false };
    while let Some(step) = input.step(STEPS) {
        let command_id = CommandId(input.below(usize::from(DEPTH) + 1) as u16);
        let (codec, socket) = (&duel.codec, &mut duel.socket);
        match step {
            Submit => duel.submit(command_id, input.choice(OPCODES), input.u16().into()),
            Respond => {
                let completion = CompletionEntry::new(command_id, Status(input.u16() >> 1));
                codec.encode_response(&mut socket.unsent, &completion);
            }
            SendData => {
                let (offset, length, flags) = (input.u32(), input.u16().max(1), input.byte());
                let [last, success, spoil] = [1, 2, 4].map(|bit| flags & bit != 0);
                let header = C2hData::new(command_id, offset, length.into())
                    .with_last(last)
                    .with_success(success);
                codec.encode_c2h_data(&mut socket.unsent, &header);
                let mut data = pattern(command_id.0, offset as usize, length.into());
                let digest = codec.data_digest(&data);
                if spoil && digest.is_some() {
                    data[0] = 0;
                } else {
                    *duel.delivered.entry(command_id.0).or_default() += data.len();
                }
                socket.unsent.extend(data);
                socket.unsent.extend(digest.into_iter().flatten());
            }
            AskForData => {
                let (tag, offset, length) = (TransferTag(input.u16()), input.u32(), input.u32());
                codec.encode_r2t(&mut socket.unsent, &R2t::new(command_id, tag, offset, length));
            }
            Damage => {
                duel.is_wild = true;
                match (input.byte().into(), input.chunk()) {
                    (offset, patch) if offset < socket.unsent.len() => {
                        overwrite(&mut socket.unsent, offset, patch);
                    }
                    (_, patch) => socket.unsent.extend(patch),
                }
            }
            Flush => duel.exchange(input.u16().into()).await,
        }
    }
    duel.exchange(usize::MAX).await;
    duel.any_succeeded
}

impl Duel {
    async fn start(input: &mut Input<'_>) -> Option<Self> {
        let digests = Digests::from_bits_truncate(input.byte());
        let [for_host, for_target] =
            [(); 2].map(|()| Alignment::new(4 + 4 * input.below(32)).expect("in range"));
        let mut request = IcRequest::new(digests);
        request.alignment = for_host;
        let mut response = request.respond(4096);
        response.alignment = for_target;
        let mut codec: Codec = Codec::new(Side::Controller, crc32c::crc32c);
        let mut greeting = Vec::new();
        codec.encode_ic_response(&mut greeting, &response);
        overwrite(&mut greeting, input.byte().into(), input.chunk());
        if let Ok(Some(frame)) = Codec::new(Side::Host, |_| 0).decode(&greeting)
            && let Header::IcResponse(changed) = frame.header
        {
            response = changed;
        }

        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let address = Address::new(TransportType::TCP, listener.local_addr().expect("it is bound"));
        let tcp = Tcp::default()
            .with_header_digest(digests.contains(Digests::HEADER))
            .with_data_digest(digests.contains(Digests::DATA))
            .with_data_alignment(for_host);
        let mut options = QueueOptions::new(QueueId(1), DEPTH);
        options.capsule_data_size = 4096;
        let (host, mut socket) = tokio::join!(
            biased;
            timeout(PATIENCE, tcp.connect(address, &options)),
            async {
                let mut socket = Socket::kernel(listener.accept().expect("the host connects").0);
                socket.unsent = greeting;
                socket.send(usize::MAX);
                socket
            }
        );
        let host = Some(host.ok()?.ok()?);
        socket.receive();
        let (frame, _) = socket.next_pdu(&codec)?;
        assert_eq!(frame.header, Header::IcRequest(request));
        codec.establish(&request, &response).expect("the host took a valid ICResp");
        let (outstanding, delivered) = Default::default();
        let (is_wild, any_succeeded) = (false, false);
        Some(Self { host, socket, codec, outstanding, delivered, is_wild, any_succeeded })
    }

    fn submit(&mut self, id: CommandId, opcode: Opcode, length: usize) {
        let is_free = id.0 < DEPTH && !self.outstanding.contains_key(&id.0);
        let Some(host) = self.host.as_mut().filter(|_| is_free) else { return };
        let mut entry = SubmissionEntry::new(opcode);
        entry.set_command_id(id);
        let data = match opcode {
            Opcode::READ => Buffer::zeroed(length),
            Opcode::WRITE => Buffer::copy_of(&pattern(id.0, 0, length)),
            _ => Buffer::default(),
        };
        self.outstanding.insert(id.0, (opcode, data.len()));
        host.submit(entry, data);
    }

    /// Sends up to `limit` bytes, and lets the host act on them.
    async fn exchange(&mut self, limit: usize) {
        self.run_host().await;
        self.socket.send(limit);
        loop {
            settle().await;
            self.run_host().await;
            if !self.socket.receive() {
                return;
            }
            while let Some((frame, data)) = self.socket.next_pdu(&self.codec) {
                let (id, offset) = match frame.header {
                    Header::Command(entry) => (entry.command_id(), 0),
                    Header::H2cData(header) => (header.command_id, header.offset as usize),
                    _ => continue,
                };
                assert!(data == pattern(id.0, offset, data.len()), "the host sent other data");
            }
        }
    }

    async fn run_host(&mut self) {
        while let Some(host) = &mut self.host {
            match poll_fn(|cx| Poll::Ready((host.poll_response(cx), host.poll_flush(cx)))).await {
                (Poll::Ready(Ok(response)), _) => self.check(&response),
                (Poll::Ready(Err(_)), _) | (_, Poll::Ready(Err(_))) => self.host = None,
                _ => return,
            }
        }
    }

    fn check(&mut self, Response { completion, data, .. }: &Response) {
        let id = completion.command_id().0;
        let (opcode, length) = self.outstanding.remove(&id).expect("the command is outstanding");
        assert_eq!(data.len(), length, "another buffer came back");
        if opcode == Opcode::WRITE {
            assert!(**data == pattern(id, 0, length), "the target changed a write's buffer");
        }
        if completion.status().is_success() {
            self.any_succeeded = true;
            if opcode == Opcode::READ && !self.is_wild {
                let delivered = self.delivered.entry(id).or_default();
                *delivered = delivered.checked_sub(length).expect("the read's data was sent");
                assert!(**data == pattern(id, 0, length), "a read succeeded with wrong data");
            }
        }
    }
}

pub(super) fn seeds(start: &Script) -> Vec<Script> {
    let on = |script: Script, step, id| script.step(STEPS, step).byte(id);
    let submit =
        |script, id, opcode, length| on(script, Submit, id).step(OPCODES, opcode).u16(length);
    let data =
        |script, offset, length, flags| on(script, SendData, 0).u32(offset).u16(length).byte(flags);
    let ask = |script, offset, length| on(script, AskForData, 1).u16(5).u32(offset).u32(length);
    let flush = |script, limit| on(script, Flush, 0).u16(limit);
    let succeed = |script, id| on(script, Respond, id).u16(0);
    let mut seeds = Vec::new();
    for format in [[0, 0, 0], [3, 3, 7]] {
        let start = start.clone().array(&format).byte(0).chunk(&[]);
        let reading = submit(start.clone(), 0, Opcode::READ, 4096);
        seeds.push(data(reading.clone(), 0, 4096, 3));
        seeds.push(succeed(data(flush(data(reading, 0, 1024, 0), 100), 1024, 3072, 1), 0));
        let writing = submit(start.clone(), 1, Opcode::WRITE, 16384);
        let asked = flush(ask(flush(ask(writing, 0, 8192), 999), 8192, 8192), 999);
        seeds.push(succeed(asked, 1));
        let done = flush(succeed(submit(start, 2, Opcode::WRITE, 512), 2), 999);
        seeds.push(data(submit(done.clone(), 0, Opcode::READ, 512), 0, 512, 7));
        seeds.push(on(succeed(done, 2), Damage, 0).byte(0).chunk(&[3]));
    }
    seeds
}
