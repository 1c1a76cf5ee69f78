//! A scripted NVMe/TCP host, which checks every PDU that the target sends it.

use std::collections::{BTreeMap, BTreeSet};

use nvme_proto::{CommandId, CompletionEntry, Sgl, Status};
use nvmeof_fabrics::tcp::{Codec, Digests, H2cData, Header, IcRequest, R2t, Side};
use nvmeof_tcp::Pipe;

use crate::input::overwrite;
use crate::rig::command::Command;
use crate::rig::ledger::Ledger;
use crate::rig::model::Model;
use crate::rig::socket::Socket;

const MAX_CAPSULE_DATA: usize = 16 << 10;

pub(super) struct Peer {
    pub(super) socket: Socket<Pipe>,
    pub(super) is_reading: bool,
    pub(super) last_completion: Option<CompletionEntry>,
    pub(super) successes: usize,
    codec: Codec,
    ledger: Ledger,
    queue_id: u16,
    /// Whether it has sent something that may break the rules. From then on the target's PDUs must
    /// still be valid, but what they answer is unknown.
    is_wild: bool,
    is_terminated: bool,
    /// Where the last PDU starts in the unsent bytes.
    last_pdu: Option<usize>,
    /// What is left of each R2T.
    requests: Vec<R2t>,
    reads: BTreeMap<u16, Vec<u8>>,
    /// The commands whose data had a wrong digest.
    spoiled: BTreeSet<u16>,
    /// The codec for the target's PDUs, which is established only by its ICResp.
    decoder: Codec,
    request: IcRequest,
}

impl Peer {
    /// Queues the ICReq.
    pub(super) fn new(pipe: Pipe, request: IcRequest) -> Self {
        let mut socket = Socket::new(pipe);
        let decoder: Codec = Codec::new(Side::Host, crc32c::crc32c);
        let mut codec = decoder;
        codec.encode_ic_request(&mut socket.unsent, &request);
        codec.establish(&request, &request.respond(1 << 20)).expect("they agree");
        Self {
            socket,
            is_reading: true,
            last_completion: None,
            successes: 0,
            codec,
            ledger: Ledger::default(),
            queue_id: 0,
            is_wild: false,
            is_terminated: false,
            last_pdu: Some(0),
            requests: Vec::new(),
            reads: BTreeMap::new(),
            spoiled: BTreeSet::new(),
            decoder,
            request,
        }
    }

    pub(super) fn command(&mut self, command: Command, how: Carriage, model: &mut Model) {
        let Some(command) = self.ledger.open(command, model) else { return };
        let (mut entry, length) = (command.entry, command.data.len() as u32);
        let in_capsule = how != Carriage::Requested
            && command.sends_data()
            && command.data.len() <= MAX_CAPSULE_DATA;
        let (sgl, data) = match in_capsule {
            true => (Sgl::InCapsule { offset: 0, length }, &command.data[..]),
            false => (Sgl::Transport { length }, &[][..]),
        };
        entry.set_sgl(sgl.emit());
        self.last_pdu = Some(self.socket.unsent.len());
        self.codec.encode_command(&mut self.socket.unsent, &entry, data.len() as u32);
        if self.socket.append_data(&self.codec, data, how == Carriage::Spoiled) {
            self.spoil(entry.command_id(), model);
        }
    }

    /// Sends up to `limit` bytes for one of the R2Ts, and says whether there was one.
    pub(super) fn data(
        &mut self,
        index: usize,
        limit: u32,
        spoil: bool,
        model: &mut Model,
    ) -> bool {
        let Some(index) = index.checked_rem(self.requests.len()) else { return false };
        let R2t { command_id, tag, offset, length: left, .. } = self.requests.remove(index);
        let length = left.min(limit);
        if length < left {
            self.requests.push(R2t::new(command_id, tag, offset + length, left - length));
        }
        let header = H2cData::new(command_id, tag, offset, length).with_last(length == left);
        self.last_pdu = Some(self.socket.unsent.len());
        self.codec.encode_h2c_data(&mut self.socket.unsent, &header);
        let data = &self.ledger.command(command_id).data[offset as usize..][..length as usize];
        if self.socket.append_data(&self.codec, data, spoil) {
            self.spoil(command_id, model);
        }
        true
    }

    /// Changes the last PDU if it is still unsent, and otherwise sends `patch` as it is.
    pub(super) fn damage(&mut self, offset: usize, patch: &[u8], model: &mut Model) {
        self.go_wild(model);
        let Some(start) = self.last_pdu else { return self.socket.unsent.extend(patch) };
        let pdu = &mut self.socket.unsent[start..];
        let (is_ic_request, header_length) = (pdu[0] == 0, usize::from(pdu[2]).min(pdu.len()));
        overwrite(pdu, offset, patch);
        // Otherwise the digest would stop nearly all damage at the first check.
        if self.codec.digests().contains(Digests::HEADER)
            && !is_ic_request
            && offset < header_length
        {
            let digest = crc32c::crc32c(&pdu[..header_length]);
            overwrite(pdu, header_length, &digest.to_le_bytes());
        }
    }

    pub(super) fn go_wild(&mut self, model: &mut Model) {
        self.is_wild = true;
        model.lose_track();
    }

    /// Sends up to `limit` bytes, takes what has come, and says whether anything moved.
    pub(super) fn pump(&mut self, limit: usize, model: &mut Model) -> bool {
        self.last_pdu = None;
        let moved = self.socket.send(limit) | (self.is_reading && self.socket.receive());
        while let Some((frame, data)) = self.socket.next_pdu(&self.decoder) {
            assert!(!self.is_terminated, "a PDU followed the termination request");
            self.handle(frame.header, data, model);
        }
        moved
    }

    /// Whether the target owes it nothing.
    pub(super) fn is_settled(&self) -> bool {
        self.socket.is_closed || self.is_wild || self.ledger.is_settled()
    }

    fn spoil(&mut self, id: CommandId, model: &mut Model) {
        self.spoiled.insert(id.0);
        self.ledger.doom(id, model);
    }

    fn handle(&mut self, header: Header, data: Vec<u8>, model: &mut Model) {
        match header {
            Header::IcResponse(response) => {
                // After damage only the answer tells what the target saw asked for. Any alignment
                // suits the default one.
                if self.is_wild {
                    self.request = IcRequest::new(response.digests);
                }
                self.decoder.establish(&self.request, &response).expect("it answers the ICReq");
            }
            Header::Termination(reason) => {
                assert!(self.is_wild, "a host that kept the rules was terminated: {reason}");
                self.is_terminated = true;
            }
            _ if self.is_wild => {}
            Header::R2t(r2t) => {
                let command = self.ledger.command(r2t.command_id);
                assert!(command.sends_data(), "an R2T for a command that sends nothing");
                assert!((r2t.offset + r2t.length) as usize <= command.data.len());
                assert!(self.requests.iter().all(|other| other.tag != r2t.tag), "a tag is reused");
                self.requests.push(r2t);
            }
            Header::C2hData(header) => {
                let command = self.ledger.command(header.command_id);
                let read = self.reads.entry(header.command_id.0).or_default();
                assert_eq!(header.offset as usize, read.len());
                read.extend(data);
                assert!(!command.sends_data() && read.len() <= command.data.len());
                assert_eq!(header.last, read.len() == command.data.len());
                if header.success {
                    let mut completion = CompletionEntry::new(header.command_id, Status::SUCCESS);
                    completion.set_sq_id(nvme_proto::QueueId(self.queue_id));
                    self.complete(completion, model);
                }
            }
            Header::Response(completion) => {
                self.queue_id = completion.sq_id().0;
                self.complete(completion, model);
            }
            other => panic!("a target sent {other:?}"),
        }
    }

    fn complete(&mut self, completion: CompletionEntry, model: &mut Model) {
        let id = completion.command_id();
        assert!(self.requests.iter().all(|it| it.command_id != id), "answered before its data");
        let data = self.reads.remove(&id.0).unwrap_or_default();
        let answer = self.ledger.close(completion, data, model);
        if answer.is_success() {
            assert!(!self.spoiled.contains(&id.0), "data with a wrong digest was accepted");
            self.successes += 1;
        }
        self.last_completion = Some(completion);
    }
}

/// How a command's data travels.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Carriage {
    InCapsule,
    Requested,
    /// In the capsule, with a wrong digest.
    Spoiled,
}
