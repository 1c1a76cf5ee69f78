//! The disk. Read and Write are a backend's, and the three zone commands are an extension's.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use nvme_proto::Lba;
use nvme_proto::zerocopy::{FromBytes, IntoBytes};
use nvme_proto::zoned::{
    OptionalZonedCommands, ReceiveAction, SendAction, ZoneAppend, ZoneDescriptor,
    ZoneManagementReceive, ZoneManagementSend, ZoneReportHeader, ZoneState, ZonedNamespace,
};
use nvmeof_target::extension::{
    Claim, Cns, CommandEffects, CommandSetId, Extension, Identify, Opcode, Request,
};
use nvmeof_target::{Backend, BlockIo, Buffer, Handle, Status, async_trait};

const BLOCK: usize = 4096;
const ZONE_BLOCKS: u64 = 1024;
const ZONE: usize = ZONE_BLOCKS as usize * BLOCK;

#[derive(Clone, Debug)]
pub(crate) struct Zoned(Arc<[Mutex<Zone>]>);

#[derive(Debug)]
struct Zone {
    state: ZoneState,
    /// All that lies before the write pointer.
    data: Vec<u8>,
}

fn refuse<T>(status: Status) -> io::Result<T> {
    Err(io::Error::other(status.with_do_not_retry()))
}

impl Zone {
    /// Writes `data` at the write pointer, and returns where that was.
    fn append(&mut self, data: &[u8]) -> io::Result<usize> {
        let start = self.data.len();
        match self.state {
            ZoneState::FULL => return refuse(Status::ZONE_IS_FULL),
            _ if start + data.len() > ZONE => return refuse(Status::ZONE_BOUNDARY_ERROR),
            _ if start + data.len() == ZONE => self.state = ZoneState::FULL,
            ZoneState::EXPLICITLY_OPEN => {}
            _ => self.state = ZoneState::IMPLICITLY_OPEN,
        }
        self.data.extend(data);
        Ok(start)
    }

    /// With `is_one_of_all` the action passes over the zones that it does not apply to.
    fn apply(&mut self, action: SendAction, is_one_of_all: bool) -> io::Result<()> {
        self.state = match (action, self.state) {
            (SendAction::Reset, _) => {
                self.data = Vec::new();
                ZoneState::EMPTY
            }
            (SendAction::Open, state) if is_one_of_all && state != ZoneState::CLOSED => state,
            (_, state @ (ZoneState::EMPTY | ZoneState::FULL)) if is_one_of_all => state,
            (SendAction::Finish, _) => ZoneState::FULL,
            (SendAction::Open, state) if state != ZoneState::FULL => ZoneState::EXPLICITLY_OPEN,
            (SendAction::Close, state) if ![ZoneState::EMPTY, ZoneState::FULL].contains(&state) => {
                ZoneState::CLOSED
            }
            _ => return refuse(Status::INVALID_ZONE_STATE_TRANSITION),
        };
        Ok(())
    }
}

impl Zoned {
    pub(crate) fn new(zones: usize) -> Self {
        let empty = |_| Mutex::new(Zone { state: ZoneState::EMPTY, data: Vec::new() });
        Self((0..zones).map(empty).collect())
    }

    fn zone(&self, index: u64) -> io::Result<MutexGuard<'_, Zone>> {
        let zone = self.0.get(index as usize).map(|it| it.lock().expect("no holder panics"));
        zone.map_or_else(|| refuse(Status::LBA_OUT_OF_RANGE), Ok)
    }

    fn zone_that_starts_at(&self, lba: Lba) -> io::Result<MutexGuard<'_, Zone>> {
        match lba.0 % ZONE_BLOCKS {
            0 => self.zone(lba.0 / ZONE_BLOCKS),
            _ => refuse(Status::INVALID_FIELD),
        }
    }

    fn report(&self, command: &ZoneManagementReceive) -> io::Result<Vec<u8>> {
        let first = command.lba.0 / ZONE_BLOCKS;
        let mut zones = Vec::new();
        for index in first..(self.0.len() as u64).max(first + 1) {
            let (zone, start) = (self.zone(index)?, index * ZONE_BLOCKS);
            let pointer = Lba(start + (zone.data.len() / BLOCK) as u64);
            if command.filter.matches(zone.state) {
                zones.push(ZoneDescriptor::new(Lba(start), ZONE_BLOCKS, pointer, zone.state));
            }
        }
        if command.partial {
            zones.truncate((command.length as usize / ZoneDescriptor::SIZE).saturating_sub(1));
        }
        let mut header = ZoneReportHeader::default();
        header.nr_zones = (zones.len() as u64).into();
        Ok([header.as_bytes(), zones.as_bytes()].concat())
    }
}

#[async_trait(?Send)]
impl Backend for Zoned {
    fn size(&self) -> u64 {
        (self.0.len() * ZONE) as u64
    }

    fn block_size(&self) -> u32 {
        BLOCK as u32
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(self.clone()))
    }

    fn extension(&self) -> Option<Arc<dyn Extension>> {
        Some(Arc::new(self.clone()))
    }
}

impl BlockIo for Zoned {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        for (at, out) in (offset..).step_by(BLOCK).zip(buffer.chunks_mut(BLOCK)) {
            let (zone, start) = (self.zone(at / ZONE as u64)?, at as usize % ZONE);
            out.copy_from_slice(zone.data.get(start..start + BLOCK).unwrap_or(&[0; BLOCK]));
        }
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        let mut zone = self.zone(offset / ZONE as u64)?;
        if zone.state != ZoneState::FULL && offset as usize % ZONE != zone.data.len() {
            return refuse(Status::ZONE_INVALID_WRITE);
        }
        zone.append(&data).map(drop)
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

#[async_trait(?Send)]
impl Extension for Zoned {
    fn command_set(&self) -> CommandSetId {
        CommandSetId::ZONED
    }

    fn claims(&self) -> Vec<Claim> {
        vec![
            Claim::Io(Opcode::ZONE_APPEND, CommandEffects::CHANGES_BLOCKS),
            Claim::Io(Opcode::ZONE_MANAGEMENT_SEND, CommandEffects::CHANGES_BLOCKS),
            Claim::Io(Opcode::ZONE_MANAGEMENT_RECEIVE, CommandEffects::empty()),
        ]
    }

    fn identify(&self, command: &Identify, data: &mut [u8]) {
        if (command.cns, command.csi) == (Cns::COMMAND_SET_NAMESPACE, CommandSetId::ZONED)
            && let Ok(it) = ZonedNamespace::mut_from_bytes(data)
        {
            (it.mar, it.mor) = (ZonedNamespace::NO_LIMIT.into(), ZonedNamespace::NO_LIMIT.into());
            it.ozcs.set(OptionalZonedCommands::READ_ACROSS_ZONES);
            it.lbafe[0].zsze = ZONE_BLOCKS.into();
        }
    }

    async fn execute(&self, request: &mut Request<'_>) -> io::Result<u64> {
        if let Ok(ZoneAppend { io, .. }) = ZoneAppend::parse(&request.entry) {
            if io.blocks.bytes(BLOCK as u32) != request.data.len() as u64 {
                return refuse(Status::DATA_SGL_LENGTH_INVALID);
            }
            let start = self.zone_that_starts_at(io.lba)?.append(&request.data)?;
            Ok(io.lba.0 + (start / BLOCK) as u64)
        } else if let Ok(command) = ZoneManagementSend::parse(&request.entry) {
            if !command.select_all {
                return self
                    .zone_that_starts_at(command.lba)?
                    .apply(command.action, false)
                    .map(|()| 0);
            }
            let mut all = 0..self.0.len() as u64;
            all.try_for_each(|index| self.zone(index)?.apply(command.action, true)).map(|()| 0)
        } else if let Ok(command) = ZoneManagementReceive::parse(&request.entry)
            && command.action == ReceiveAction::Report
        {
            request.reply(&self.report(&command)?)
        } else {
            refuse(Status::INVALID_FIELD)
        }
    }
}
