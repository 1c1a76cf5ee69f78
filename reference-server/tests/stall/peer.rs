//! A raw NVMe/TCP connection, which goes as far as it is told and no further.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use nvme_proto::register::Property;
use nvme_proto::{CommandId, CompletionEntry, ControllerId, QueueId, Sgl, SubmissionEntry};
use nvmeof_fabrics::tcp::{COMMON_HEADER_SIZE, Codec, Header, IcRequest, Side};
use nvmeof_fabrics::{Connect, ConnectData, FabricsCommand, HostId, PropertySize};

use crate::{QUEUE_DEPTH, SUBSYSTEM, nqn};

/// CC with the enable bit, and the entry sizes that every host uses.
const ENABLE: u64 = 0x0046_0001;
const IC_RESPONSE_LEN: usize = 128;

pub(crate) struct Peer {
    stream: TcpStream,
    codec: Codec,
    next_id: u16,
}

impl Peer {
    pub(crate) fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).expect("the server listens");
        let patience = Some(Duration::from_secs(30));
        stream.set_nodelay(true).and(stream.set_read_timeout(patience)).expect("socket options");
        // Digests stay off, so no checksum is ever computed.
        Self { stream, codec: Codec::new(Side::Host, |_| 0), next_id: 0 }
    }

    pub(crate) fn ic_request(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.codec.encode_ic_request(&mut bytes, &IcRequest::default());
        bytes
    }

    /// Sends the ICReq. Nothing waits for an answer until it has to, so that thousands of
    /// connections are quick to set up on a busy machine.
    pub(crate) fn initialize(&mut self) {
        self.send(&self.ic_request());
        let request = IcRequest::default();
        self.codec.establish(&request, &request.respond(0)).expect("they agree");
    }

    /// Asks for a queue with no keep-alive timeout.
    pub(crate) fn connect(&mut self, host: &str, controller_id: ControllerId, queue: u16) {
        self.initialize();
        let command = FabricsCommand::Connect(Connect::new(QueueId(queue), QUEUE_DEPTH as u32));
        let (host_nqn, subsystem_nqn) = (nqn(host), nqn(SUBSYSTEM));
        let mut data = ConnectData::new(HostId([1; 16]), host_nqn, subsystem_nqn);
        data.controller_id = controller_id;
        self.submit(command.emit(), &data.emit());
    }

    /// Waits for the Connect to succeed, and returns its result.
    pub(crate) fn connected(&mut self) -> u32 {
        self.stream.read_exact(&mut [0; IC_RESPONSE_LEN]).expect("an ICResp");
        self.success().dword0()
    }

    pub(crate) fn enable(&mut self) {
        let (property, size) = (Property::CC, PropertySize::Four);
        self.submit(FabricsCommand::PropertySet { property, size, value: ENABLE }.emit(), &[]);
        self.success();
    }

    pub(crate) fn submit(&mut self, entry: SubmissionEntry, data: &[u8]) {
        let capsule = self.capsule(entry, data);
        self.send(&capsule);
    }

    /// A command with `data` in its capsule.
    pub(crate) fn capsule(&mut self, entry: SubmissionEntry, data: &[u8]) -> Vec<u8> {
        let length = data.len() as u32;
        [&self.header(entry, Sgl::InCapsule { offset: 0, length }, length), data].concat()
    }

    /// A command whose `length` bytes travel in data PDUs.
    pub(crate) fn request(&mut self, entry: SubmissionEntry, length: usize) -> Vec<u8> {
        self.header(entry, Sgl::Transport { length: length as u32 }, 0)
    }

    pub(crate) fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).expect("the connection is open");
    }

    /// Sends as much as the socket takes without waiting.
    pub(crate) fn offer(&mut self, bytes: &[u8]) {
        self.stream.set_nonblocking(true).expect("socket options");
        _ = self.stream.write_all(bytes);
    }

    /// Whether the server has closed the connection. Whatever it sent is thrown away.
    pub(crate) fn is_closed(&mut self) -> bool {
        self.stream.set_nonblocking(true).expect("socket options");
        let end = self.stream.read_to_end(&mut Vec::new());
        !end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn header(&mut self, mut entry: SubmissionEntry, sgl: Sgl, data_length: u32) -> Vec<u8> {
        entry.set_command_id(CommandId(self.next_id));
        entry.set_sgl(sgl.emit());
        self.next_id += 1;
        let mut bytes = Vec::new();
        self.codec.encode_command(&mut bytes, &entry, data_length);
        bytes
    }

    fn success(&mut self) -> CompletionEntry {
        let mut pdu = [0; COMMON_HEADER_SIZE + CompletionEntry::SIZE];
        self.stream.read_exact(&mut pdu).expect("the server answers");
        match self.codec.decode(&pdu).map(|frame| frame.map(|frame| frame.header)) {
            Ok(Some(Header::Response(completion))) if completion.status().is_success() => {
                completion
            }
            other => panic!("the server answered {other:?}"),
        }
    }
}
