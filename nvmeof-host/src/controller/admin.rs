//! Admin commands.

use std::time::Duration;

use nvme_proto::admin::{Abort, AdminCommand, GetFeatures, GetLogPage, Identify, SetFeatures};
use nvme_proto::identify::{Cns, NamespaceList};
use nvme_proto::log::LogId;
use nvme_proto::register::Property;
use nvme_proto::{CommandId, Nsid, QueueId, SubmissionEntry};
use nvmeof_fabrics::{FabricsCommand, PropertySize};
use nvmeof_transport::Buffer;
use nvmeof_transport::host::Response;
use zerocopy::FromBytes;

use crate::error::successful;
use crate::queue::{Association, SharedQueue};
use crate::{Controller, Error, RawQueue};

/// A controller that lists more namespaces than this is taken to be broken.
const MAX_NAMESPACES: usize = 1 << 16;
/// The most that one call reads of a log.
const MAX_LOG_SIZE: u64 = 64 << 20;

/// The admin queue. It works before there is a [`Controller`], and keeps none open.
#[derive(Clone)]
pub(super) struct Admin {
    pub(super) queue: SharedQueue,
    pub(super) timeout: Duration,
}

impl Admin {
    pub(super) fn new(queue: RawQueue, association: &Association, timeout: Duration) -> Self {
        Self { queue: SharedQueue::spawn(queue, association), timeout }
    }

    async fn checked(&self, entry: SubmissionEntry, data: Buffer) -> Result<Response, Error> {
        successful(self.queue.execute(entry, data).await?)
    }

    /// Sends a command, with room for whatever data it returns.
    pub(super) async fn send(&self, command: AdminCommand) -> Result<Response, Error> {
        let data = match command.data_length() {
            None | Some(0) => Buffer::default(),
            Some(length) => Buffer::zeroed(length as usize),
        };
        self.checked(command.emit(), data).await
    }

    pub(super) async fn property(&self, property: Property) -> Result<u64, Error> {
        let command = FabricsCommand::PropertyGet { property, size: size(property) };
        Ok(self.checked(command.emit(), Buffer::default()).await?.completion.result())
    }

    pub(super) async fn set_property(&self, property: Property, value: u64) -> Result<(), Error> {
        let command = FabricsCommand::PropertySet { property, size: size(property), value };
        self.checked(command.emit(), Buffer::default()).await.map(drop)
    }

    pub(super) async fn identify<T: FromBytes>(
        &self,
        cns: Cns,
        nsid: Nsid,
    ) -> Result<Box<T>, Error> {
        view(&self.send(AdminCommand::Identify(Identify::new(cns, nsid))).await?.data)
    }
}

fn size(property: Property) -> PropertySize {
    if property.size() == Some(8) { PropertySize::Eight } else { PropertySize::Four }
}

fn view<T: FromBytes>(bytes: &[u8]) -> Result<Box<T>, Error> {
    let (value, _) = T::read_from_prefix(bytes).map_err(|_| {
        Error::InvalidRequest(format!("{} bytes are too few for the type asked for", bytes.len()))
    })?;
    Ok(Box::new(value))
}

impl Controller {
    /// Sends any admin command, with the data to send or the room to receive it. A status that is
    /// not a success is a response like any other.
    pub async fn execute(&self, entry: SubmissionEntry, data: Buffer) -> Result<Response, Error> {
        Ok(self.0.admin.queue.execute(entry, data).await?)
    }

    /// Reads a property.
    pub async fn property(&self, property: Property) -> Result<u64, Error> {
        self.0.admin.property(property).await
    }

    /// Writes a property.
    pub async fn set_property(&self, property: Property, value: u64) -> Result<(), Error> {
        self.0.admin.set_property(property, value).await
    }

    /// Sends Identify, and reads its data as a `T` from [`nvme_proto::identify`].
    pub async fn identify<T: FromBytes>(&self, cns: Cns, nsid: Nsid) -> Result<Box<T>, Error> {
        self.0.admin.identify(cns, nsid).await
    }

    /// The active namespaces, in ascending order.
    pub async fn namespaces(&self) -> Result<Vec<Nsid>, Error> {
        let mut found = Vec::new();
        let mut last = Nsid::NONE;
        loop {
            let page: Box<NamespaceList> = self.identify(Cns::ACTIVE_NAMESPACES, last).await?;
            for nsid in page.iter() {
                if nsid <= last || nsid == Nsid::BROADCAST {
                    return Err(Error::Protocol(format!("it lists namespace {nsid} after {last}")));
                }
                found.push(nsid);
                last = nsid;
            }
            if found.len() > MAX_NAMESPACES {
                return Err(Error::Protocol(format!("it lists over {MAX_NAMESPACES} namespaces")));
            }
            if page.iter().count() < NamespaceList::CAPACITY || last.0 == Nsid::BROADCAST.0 - 1 {
                return Ok(found);
            }
        }
    }

    /// Reads a log of fixed size as a `T` from [`nvme_proto::log`].
    pub async fn log<T: FromBytes>(&self, log: LogId, nsid: Nsid) -> Result<Box<T>, Error> {
        view(&self.read_log(GetLogPage::new(log, nsid, size_of::<T>() as u64)).await?)
    }

    /// Reads up to 64 MiB of a log, in as many commands as it takes. Only the last of them clears
    /// the log's event.
    pub async fn read_log(&self, request: GetLogPage) -> Result<Vec<u8>, Error> {
        let piece_size = self.max_transfer() as u64;
        let limit = if request.offset_is_index { piece_size } else { MAX_LOG_SIZE };
        if request.length > limit || request.offset.checked_add(request.length).is_none() {
            return Err(Error::InvalidRequest(format!("a log read is limited to {limit} bytes")));
        }
        let mut bytes = Vec::new();
        for start in (0..request.length).step_by(self.max_transfer()) {
            let mut piece = request;
            piece.offset += start;
            piece.length = piece_size.min(request.length - start);
            piece.retain_event |= start + piece.length < request.length;
            let response = self.0.admin.send(AdminCommand::GetLogPage(piece)).await?;
            bytes.extend(response.data.iter().take(piece.length as usize));
        }
        Ok(bytes)
    }

    /// Reads a feature: its value, and its data if it has any.
    pub async fn feature(&self, request: GetFeatures) -> Result<(u32, Buffer), Error> {
        let response = self.0.admin.send(AdminCommand::GetFeatures(request)).await?;
        Ok((response.completion.dword0(), response.data))
    }

    /// Sets a feature, and returns the command's result. Most features have no `data`.
    pub async fn set_feature(&self, request: SetFeatures, data: &[u8]) -> Result<u32, Error> {
        let entry = AdminCommand::SetFeatures(request).emit();
        Ok(self.0.admin.checked(entry, Buffer::copy_of(data)).await?.completion.dword0())
    }

    /// Asks for a command that [`RawQueue::submit`] named to be aborted, and says whether it was.
    /// Either way that command still gets its response.
    pub async fn abort(&self, queue: QueueId, command: CommandId) -> Result<bool, Error> {
        let abort = AdminCommand::Abort(Abort::new(queue, command));
        Ok(self.0.admin.send(abort).await?.completion.dword0() & Abort::NOT_ABORTED == 0)
    }
}
