//! Checking a host's commands, and sending them to the drive.
//!
//! A drive moves as many bytes as a command's fields say, whatever buffer it has been given. So each
//! command that gets here has its length checked against those fields.
#![allow(unsafe_code)]

use std::io;
use std::mem::take;
use std::sync::Arc;

use async_trait::async_trait;
use nvme_proto::admin::{AdminCommand, FormatNvm, Identify};
use nvme_proto::identify::{
    Cns, CommandSetId, ControllerAttributes, IdentifyController, IdentifyNamespace,
    OptionalAdminCommands,
};
use nvme_proto::log::LogId;
use nvme_proto::nvm::{CopyCommand, CopyFormat};
use nvme_proto::protection::MetadataCapabilities;
use nvme_proto::zoned::{SendAction, ZoneManagementReceive, ZoneManagementSend, ZonedController};
use nvme_proto::{Direction, Nsid, Opcode, Status, SubmissionEntry};
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::super::disk::Disk;
use super::super::nvme_ioctl;
use super::drive::{Drive, PAGE_SIZE};
use super::ring::{Buffers, Ring};
use crate::Buffer;
use crate::extension::{Claim, Extension, Request};

/// Protection Information Action, in dword 12 of a block command.
const PRACT: u32 = 1 << 29;
/// The bit of FLBAS that puts metadata at the end of each block.
const EXTENDED_BLOCKS: u8 = 1 << 4;

#[derive(Debug)]
pub(super) struct Commands(pub(super) Arc<Drive>);

#[async_trait(?Send)]
impl Extension for Commands {
    fn claims(&self) -> Vec<Claim> {
        self.0.claims.clone()
    }

    fn command_set(&self) -> CommandSetId {
        if self.0.zoned.is_some() { CommandSetId::ZONED } else { CommandSetId::NVM }
    }

    async fn execute(&self, request: &mut Request<'_>) -> io::Result<u64> {
        let block = &self.0.block;
        block.disk.watch.check()?;
        let outcome = match request.claim {
            Claim::Io(..) => self.io(request).await,
            _ => self.admin(request).await,
        };
        let Some(errno) = outcome.as_ref().err().and_then(Errno::from_io_error) else {
            return outcome;
        };
        let diagnose = move |disk: &Disk| {
            disk.diagnose(&errno.into());
            Ok(())
        };
        block.inquire(diagnose).await?;
        block.disk.watch.check()?;
        Err(match errno {
            // Linux has cancelled it, as it does when it resets the drive.
            Errno::INTR | Errno::CANCELED => io::Error::new(io::ErrorKind::TimedOut, errno),
            Errno::INVAL => refusal(Status::INVALID_FIELD),
            _ => errno.into(),
        })
    }

    fn identify(&self, command: &Identify, data: &mut [u8]) {
        let drive = &self.0;
        match (command.cns, command.csi, &drive.zoned) {
            (Cns::NAMESPACE, ..) => edit(data, |it| self.describe_namespace(it)),
            (Cns::CONTROLLER, ..) => edit(data, |it| self.describe_controller(it)),
            (Cns::COMMAND_SET_NAMESPACE, CommandSetId::NVM, _) => {
                data.copy_from_slice(drive.nvm.as_bytes());
            }
            (Cns::COMMAND_SET_NAMESPACE, CommandSetId::ZONED, Some((zones, _))) => {
                data.copy_from_slice(zones.as_bytes());
            }
            (Cns::COMMAND_SET_CONTROLLER, CommandSetId::ZONED, Some((_, limit))) => {
                // Zero means no limit, and other drives of the subsystem may have set one.
                let own = (limit / PAGE_SIZE).max(2).ilog2() as u8;
                edit(data, |it: &mut ZonedController| {
                    it.zasl = if it.zasl == 0 { own } else { own.min(it.zasl) };
                });
            }
            _ => {}
        }
    }
}

fn edit<T: FromBytes + IntoBytes + zerocopy::KnownLayout>(data: &mut [u8], edit: impl Fn(&mut T)) {
    _ = T::mut_from_bytes(data).map(edit);
}

fn refusal(status: Status) -> io::Error {
    io::Error::other(status.with_do_not_retry())
}

fn require(holds: bool, otherwise: Status) -> io::Result<()> {
    if holds { Ok(()) } else { Err(refusal(otherwise)) }
}

impl Commands {
    fn describe_namespace(&self, it: &mut IdentifyNamespace) {
        let own = &self.0.namespace;
        (it.nlbaf, it.flbas, it.lbaf) = (own.nlbaf, own.flbas, own.lbaf);
        (it.dpc, it.dps, it.dlfeat, it.noiob) = (own.dpc, own.dps, own.dlfeat, own.noiob);
        if self.0.layout.metadata_size > 0 {
            it.flbas |= EXTENDED_BLOCKS;
            it.mc = MetadataCapabilities::EXTENDED_BLOCKS.bits();
        }
    }

    fn describe_controller(&self, it: &mut IdentifyController) {
        let own = &self.0.controller;
        if self.0.layout.has_wide_guard {
            it.ctratt.set(it.ctratt.get() | ControllerAttributes::EXTENDED_LBA_FORMATS);
        }
        for claim in &self.0.claims {
            let ability = match claim {
                Claim::Admin(Opcode::FORMAT_NVM, _) => OptionalAdminCommands::FORMAT,
                Claim::Admin(Opcode::FIRMWARE_COMMIT, _) => OptionalAdminCommands::FIRMWARE,
                Claim::Admin(Opcode::SANITIZE, _) => {
                    it.sanicap = own.sanicap;
                    continue;
                }
                _ => continue,
            };
            it.oacs.set(it.oacs.get() | ability & own.oacs.get());
        }
    }

    async fn io(&self, request: &mut Request<'_>) -> io::Result<u64> {
        let (drive, mut entry) = (&self.0, request.entry);
        entry.set_nsid(drive.nsid);
        let invalid = |_| refusal(Status::INVALID_FIELD);
        let length = match entry.opcode() {
            Opcode::ZONE_MANAGEMENT_RECEIVE => {
                let mut fields = ZoneManagementReceive::parse(&entry).map_err(invalid)?;
                require(
                    fields.length <= request.data.len() as u64,
                    Status::DATA_SGL_LENGTH_INVALID,
                )?;
                // A partial report says how many zones it has, so hosts go on from there.
                if fields.partial {
                    fields.length = fields.length.min((drive.max_transfer / 64 * 64) as u64);
                }
                entry = fields.emit();
                fields.length as usize
            }
            Opcode::ZONE_MANAGEMENT_SEND => {
                let action = ZoneManagementSend::parse(&entry).map_err(invalid)?.action;
                let zones =
                    drive.zoned.as_ref().filter(|_| action == SendAction::SetDescriptorExtension);
                let index = usize::from(drive.namespace.format_index());
                zones.map_or(0, |(it, _)| usize::from(it.lbafe[index].zdes) * 64)
            }
            Opcode::COPY => {
                let fields = CopyCommand::parse(&entry).map_err(invalid)?;
                // The other formats name namespaces, by the drive's ids.
                let own = [CopyFormat::SAME_NAMESPACE, CopyFormat::SAME_NAMESPACE_WIDE];
                require(own.contains(&fields.format), Status::INVALID_FIELD)?;
                fields.data_length() as usize
            }
            Opcode(0x80..) => request.data.len(),
            _ => return self.on_blocks(entry, request).await,
        };
        require(length <= request.data.len(), Status::DATA_SGL_LENGTH_INVALID)?;
        let ring = Ring::of(request.worker)?;
        let mut buffers = Buffers { data: take(&mut request.data), metadata: Buffer::default() };
        // SAFETY: `length` is what the command moves. For a vendor's, the operator has vouched.
        let outcome = unsafe { ring.run(drive, &entry, &mut buffers, 0..length, 0..0) }.await;
        request.data = buffers.data;
        outcome
    }

    /// Runs a command that names a run of blocks, in as many parts as the drive needs.
    async fn on_blocks(
        &self,
        mut entry: SubmissionEntry,
        request: &mut Request<'_>,
    ) -> io::Result<u64> {
        let (drive, layout, direction) = (&self.0, self.0.layout, entry.direction());
        if layout.protection_type == 0 {
            entry.set_cdw12(entry.cdw12() & !PRACT);
        }
        let blocks = (entry.cdw12() & 0xffff) as usize + 1;
        let moved_metadata = layout.moved_metadata(entry.cdw12() & PRACT != 0);
        // Compare has no PRACT, and drives differ in what they make of one.
        let is_plain = entry.opcode() != Opcode::COMPARE || moved_metadata == layout.metadata_size;
        require(is_plain, Status::INVALID_PROTECTION_INFORMATION)?;
        let on_fabric =
            if direction == Direction::None { 0 } else { layout.block_size + moved_metadata };
        require(request.data.len() == blocks * on_fabric, Status::DATA_SGL_LENGTH_INVALID)?;
        let most = (drive.max_transfer / (layout.block_size + layout.metadata_size)).max(1);
        require(blocks <= most || entry.opcode() != Opcode::ZONE_APPEND, Status::INVALID_FIELD)?;

        let ring = Ring::of(request.worker)?;
        let is_separate = on_fabric > layout.block_size && !layout.is_extended;
        let (data, metadata) = match is_separate {
            true => layout.separate(&request.data),
            false => (take(&mut request.data), Buffer::default()),
        };
        let (data_step, metadata_step) = (data.len() / blocks, metadata.len() / blocks);
        let (mut buffers, mut result) = (Buffers { data, metadata }, 0);
        for start in (0..blocks).step_by(most) {
            let end = blocks.min(start + most);
            let part = layout.part_of(&entry, start as u32, (end - start) as u32);
            let data = start * data_step..end * data_step;
            let metadata = start * metadata_step..end * metadata_step;
            // SAFETY: these are the bytes that the part's blocks have in the drive's format.
            result = unsafe { ring.run(drive, &part, &mut buffers, data, metadata) }.await?;
        }
        if !is_separate {
            request.data = buffers.data;
        } else if direction == Direction::ControllerToHost {
            layout.interleave(&buffers.data, &buffers.metadata, &mut request.data);
        }
        Ok(result)
    }

    async fn admin(&self, request: &mut Request<'_>) -> io::Result<u64> {
        let (drive, mut entry) = (Arc::clone(&self.0), request.entry);
        if ![Nsid::NONE, Nsid::BROADCAST].contains(&entry.nsid()) {
            entry.set_nsid(drive.nsid);
        }
        let length = match (entry.opcode(), AdminCommand::parse(&entry)) {
            (_, Ok(AdminCommand::GetLogPage(mut fields))) => {
                // Its events are for this machine's driver, and few drives keep SMART by namespace.
                fields.retain_event = true;
                if [LogId::SMART, LogId::FIRMWARE_SLOT].contains(&fields.log) {
                    fields.nsid = Nsid::BROADCAST;
                }
                entry = AdminCommand::GetLogPage(fields).emit();
                fields.length
            }
            (Opcode::FORMAT_NVM, _) => {
                entry = self.same_format(&entry)?;
                0
            }
            (Opcode::FIRMWARE_IMAGE_DOWNLOAD, _) => (u64::from(entry.cdw10()) + 1) * 4,
            (Opcode::SECURITY_SEND | Opcode::SECURITY_RECEIVE, _) => entry.cdw11().into(),
            _ => 0,
        };
        require(length <= request.data.len() as u64, Status::DATA_SGL_LENGTH_INVALID)?;
        require(request.data.len() <= drive.max_transfer, Status::INVALID_FIELD)?;
        // A command of unknown length gets room for the most that the drive is ever asked to move.
        let room = match entry.direction() {
            Direction::None => 0,
            _ if length > 0 => request.data.len(),
            _ => drive.max_transfer,
        };
        let mut data = Buffer::zeroed(room);
        data[..request.data.len()].copy_from_slice(&request.data);
        let run = move |_: &_| {
            // SAFETY: `data` holds what the command moves. For a vendor's, the operator has vouched.
            unsafe { nvme_ioctl::admin(&drive.generic, &entry, &mut data) }.map(|it| (it, data))
        };
        let (result, data) = self.0.block.inquire(run).await?;
        let length = request.data.len();
        request.data.copy_from_slice(&data[..length]);
        Ok(result)
    }

    /// A Format NVM of this namespace alone. Other hosts would not know of another format.
    fn same_format(&self, entry: &SubmissionEntry) -> io::Result<SubmissionEntry> {
        let own = &self.0.namespace;
        let mut fields = FormatNvm::parse(entry).map_err(|_| refusal(Status::INVALID_FIELD))?;
        let protection = fields.protection.0 | u8::from(fields.protection_first) << 3;
        let is_same = fields.format_index() == own.format_index() && protection == own.dps;
        require(is_same, Status::INVALID_FORMAT)?;
        (fields.nsid, fields.extended_blocks) = (self.0.nsid, own.has_extended_blocks());
        Ok(fields.emit())
    }
}
