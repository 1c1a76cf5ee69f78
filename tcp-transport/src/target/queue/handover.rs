//! A connection on its way to another process, at whichever byte it has got to.
//!
//! Its parcel has a [`Record`] and the socket. The parts are the state of TLS, the input that is
//! unread, the output that is unsent, and then the data that has come for each command.

use std::io;

use nvme_proto::CommandId;
use nvmeof_fabrics::tcp::{Alignment, Digests, IcRequest, Side};
use nvmeof_transport::target::{Detached, Queue, QueueInfo, Tag};
use nvmeof_transport::{Buffer, Error, Parcel, Pool, Worker};
use serde::{Deserialize, Serialize};

use super::TargetQueue;
use crate::channel::Channel;
use crate::connection::{Body, Connection};
use crate::memory::{Memory, Peer, Shared};
use crate::send::SelfContained;
use crate::socket::{Kernel, Socket};
use crate::target::MAX_H2C_DATA;
use crate::target::commands::{Commands, State, Transfer};
use crate::tls::Records;

#[derive(Serialize, Deserialize)]
struct Record {
    digests: u8,
    /// That of the data that is sent to the host, in bytes.
    alignment: usize,
    max_h2c_data: u32,
    flow_control: bool,
    is_active: bool,
    has_tls: bool,
    commands: Vec<CommandRecord>,
}

#[derive(Serialize, Deserialize)]
struct CommandRecord {
    tag: u16,
    id: u16,
    /// Without one, any data that the command has came in its capsule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    transfer: Option<TransferRecord>,
}

#[derive(Serialize, Deserialize)]
struct TransferRecord {
    length: usize,
    intact: bool,
    /// The bytes of the transfer that an H2CData has, if that has begun and not ended.
    arriving: Option<(usize, usize)>,
}

impl TargetQueue {
    pub(super) fn pack(&self) -> io::Result<Option<Parcel>> {
        let Connection { codec, input, output, channel, .. } = &self.connection;
        let Some(socket) = channel.socket.duplicate()? else { return Ok(None) };
        let tls = channel.tls().map(Records::pack).transpose()?;
        let (commands, data): (_, Vec<_>) =
            self.commands.iter().map(|(tag, id, state)| self.pack_command(tag, id, state)).unzip();
        let record = Record {
            digests: codec.digests().bits(),
            alignment: self.request.alignment.bytes(),
            max_h2c_data: codec.max_h2c_data(),
            flow_control: self.flow_control,
            is_active: channel.memory.peer == Peer::Active,
            has_tls: tls.is_some(),
            commands,
        };
        let (unread, unsent) = (input.unread(), output.unsent(&SelfContained));
        let parts = [tls.unwrap_or_default(), Parcel::new(unread), Parcel::new(unsent)];
        Ok(Some(Parcel::of(&record)?.with_descriptor(socket).with_parts(parts).with_parts(data)))
    }

    fn pack_command(&self, tag: Tag, id: CommandId, state: &State) -> (CommandRecord, Parcel) {
        let record = |it: &Transfer, body: Option<&Body>| TransferRecord {
            length: it.buffer.len(),
            intact: it.intact,
            arriving: body.map(|body| (body.range.start, body.range.end)),
        };
        let (transfer, data) = match (state, &self.arriving) {
            (_, Some((owner, it, body))) if *owner == tag => {
                (Some(record(it, Some(body))), &it.buffer[..body.filled_to])
            }
            (State::Receiving(it), _) => (Some(record(it, None)), &it.buffer[..it.offset]),
            (State::SetAside(it), _) => (None, &it.data[..]),
            (State::Plain, _) => (None, self.capsule_data(tag).unwrap_or_default()),
        };
        (CommandRecord { tag: tag.0, id: id.0, transfer }, Parcel::new(data))
    }

    fn unpack_command(
        &mut self,
        tag: Tag,
        transfer: TransferRecord,
        data: &[u8],
    ) -> io::Result<()> {
        let TransferRecord { length, intact, arriving } = transfer;
        let (start, end) = arriving.unwrap_or((data.len(), data.len()));
        if ![start, data.len(), end, length, Pool::MAX_BUFFER].is_sorted() {
            return Err(Parcel::malformed("a transfer is out of range"));
        }
        let mut buffer = Buffer::zeroed(length);
        buffer[..data.len()].copy_from_slice(data);
        let transfer = Transfer { buffer, offset: end, intact };
        self.connection.input.expect_transfer(length);
        self.transfers += 1;
        if arriving.is_some() {
            let has_digest = self.connection.codec.digests().contains(Digests::DATA);
            let body = Body { range: start..end, filled_to: data.len(), has_digest };
            self.arriving = Some((tag, transfer, body));
        } else {
            self.commands.replace(tag, State::Receiving(transfer));
        }
        Ok(())
    }
}

/// A connection from another process, which has no worker yet.
pub(crate) struct HandedOver {
    pub(crate) parcel: Parcel,
    pub(crate) info: QueueInfo,
}

impl Detached for HandedOver {
    fn attach(self: Box<Self>, worker: &Worker) -> Result<Box<dyn Queue>, Error> {
        let Self { mut parcel, info } = *self;
        let (record, [tls, unread, unsent]): (Record, _) = (parcel.record()?, parcel.take_first()?);
        let peer = if record.is_active { Peer::Active } else { Peer::Authenticated };
        let memory = Memory { shared: Shared::of(worker), peer };
        let tls = record.has_tls.then(|| Records::unpack(tls)).transpose()?;
        let socket = Socket::Kernel(Kernel::inherit(parcel.take_descriptor()?)?);
        let mut connection = Connection::new(Side::Controller, Channel::new(socket, memory, tls));

        let mut request = IcRequest::new(Digests::from_bits_truncate(record.digests));
        request.alignment = Alignment::new(record.alignment)
            .ok_or_else(|| Parcel::malformed("no PDU has that alignment"))?;
        let response = request.respond(record.max_h2c_data.min(MAX_H2C_DATA));
        connection.codec.establish(&request, &response).map_err(Error::protocol)?;
        connection.input.refill(unread.bytes())?;
        if !unsent.bytes().is_empty() {
            let unsent = Buffer::copy_of(unsent.bytes());
            let length = unsent.len();
            connection.output.attach(unsent.into(), length, false);
        }

        let outstanding = record.commands.iter().map(|it| (Tag(it.tag), CommandId(it.id)));
        let commands = Commands::with(info.max_depth, outstanding)?;
        let mut queue = TargetQueue::new(connection, request, info);
        (queue.commands, queue.flow_control) = (commands, record.flow_control);
        for (CommandRecord { tag, transfer, .. }, data) in
            record.commands.into_iter().zip(parcel.parts())
        {
            match (transfer, data.bytes()) {
                (Some(transfer), data) => queue.unpack_command(Tag(tag), transfer, data)?,
                (None, []) => {}
                (None, data) => {
                    let data = queue.in_capsule.set_aside(data, &queue.connection.channel.memory);
                    queue.commands.replace(Tag(tag), State::SetAside(data));
                }
            }
        }
        Ok(Box::new(queue))
    }
}
