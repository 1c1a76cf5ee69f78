//! Opening a namespace, and what it says of itself.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use nvme_proto::admin::{AdminCommand, Identify};
use nvme_proto::identify::{
    Cns, CommandSetId, IdentifyController, IdentifyNamespace, NvmNamespace, OptionalNvmCommands,
};
use nvme_proto::log::{CommandEffects, LogId, LogSupport, SmartLog, SupportedLogPages};
use nvme_proto::zoned::ZonedNamespace;
use nvme_proto::{Nsid, Opcode};
use rustix::fs::{major, minor};
use zerocopy::FromBytes;

use super::super::error::Cause;
use super::super::sysfs::Device;
use super::super::watch::Change;
use super::super::{DirectIo, Engine, File, FileOptions, nvme_ioctl};
use super::PassthroughOptions;
use super::layout::Layout;
use crate::Backend as _;
use crate::extension::Claim;

pub(super) const PAGE_SIZE: usize = 4096;
const FIRST_VENDOR_OPCODE: Opcode = Opcode(0x80);
const SELF_TEST_LOG: LogId = LogId(0x06);
const ENDURANCE_GROUP_LOG: LogId = LogId(0x09);

#[derive(Debug)]
pub(super) struct Drive {
    pub(super) block: File,
    pub(super) generic: fs::File,
    pub(super) nsid: Nsid,
    pub(super) layout: Layout,
    /// The most bytes that Linux lets one command move.
    pub(super) max_transfer: usize,
    pub(super) controller: Box<IdentifyController>,
    pub(super) namespace: Box<IdentifyNamespace>,
    pub(super) nvm: Box<NvmNamespace>,
    /// With the most bytes in a Zone Append.
    pub(super) zoned: Option<(Box<ZonedNamespace>, usize)>,
    pub(super) claims: Vec<Claim>,
}

impl Drive {
    pub(super) fn open(path: &Path, options: &PassthroughOptions) -> Result<Self, Cause> {
        if let Some(opcode) = options.io_opcodes.first().filter(|&&it| it < FIRST_VENDOR_OPCODE) {
            return Err(Cause::NotVendorOpcode(opcode.0));
        }
        let number = number_of(path)?;
        let file_options = FileOptions {
            keep_allocated: false,
            inherited: options.inherited.clone(),
            read_only: options.read_only,
            direct: DirectIo::On,
            engine: Engine::IoUring,
        };
        let block = File::open_path(format!("/dev/nvme{number}").as_ref(), &file_options)?;
        let mut access = fs::File::options();
        let generic =
            access.read(true).write(!options.read_only).open(format!("/dev/ng{number}"))?;
        // A container may have nodes under other names than the kernel's.
        let device =
            Device::numbered(block.disk.device).filter(|it| it.name() == format!("nvme{number}"));
        let is_pair = name_of(&generic.metadata()?) == Some(format!("ng{number}"));
        let device = device.filter(|_| is_pair).ok_or(Cause::NotNvme)?;
        let attribute = |name| device.attribute(name)?.parse::<usize>().ok();
        let [Some(nsid), Some(kibibytes), Some(segments)] =
            ["nsid", "queue/max_hw_sectors_kb", "queue/max_segments"].map(attribute)
        else {
            return Err(Cause::NotNvme);
        };
        // Pages need not be next to each other, and a buffer may start inside one.
        let max_transfer = (kibibytes << 10).min(segments.saturating_sub(1).max(1) * PAGE_SIZE);
        let nsid = Nsid(nsid as u32);
        let (namespace, nvm) = read_format(&generic, nsid).map_err(Cause::Identify)?;
        let zoned = match attribute("queue/zone_append_max_bytes") {
            _ if device.attribute("queue/zoned").is_none_or(|it| it == "none") => None,
            limit => {
                let zones =
                    identify(&generic, Cns::COMMAND_SET_NAMESPACE, nsid, CommandSetId::ZONED);
                Some((zones.map_err(Cause::Identify)?, limit.unwrap_or(0).min(max_transfer)))
            }
        };
        let layout = Layout::of(&namespace, &nvm);
        let layout = layout.filter(|it| it.block_size == block.block_size() as usize);
        let controller = identify(&generic, Cns::CONTROLLER, Nsid::NONE, CommandSetId::NVM);
        let mut drive = Self {
            layout: layout.ok_or(Cause::NotNvme)?,
            controller: controller.map_err(Cause::Identify)?,
            claims: Vec::new(),
            block,
            generic,
            nsid,
            max_transfer,
            namespace,
            nvm,
            zoned,
        };
        drive.claims = drive.io_claims().chain(drive.log_claims()).collect();
        let changes = CommandEffects::CHANGES_BLOCKS;
        drive.claims.extend(options.admin_opcodes.iter().map(|&it| Claim::Admin(it, changes)));
        drive.claims.extend(options.io_opcodes.iter().map(|&it| Claim::Io(it, changes)));
        Ok(drive)
    }

    /// What is not claimed goes through the block device, which knows neither zones nor metadata.
    fn io_claims(&self) -> impl Iterator<Item = Claim> {
        let (oncs, is_zoned) = (self.controller.oncs.get(), self.zoned.is_some());
        let is_special = is_zoned || self.layout.metadata_size > 0;
        let (reads, writes) = (CommandEffects::empty(), CommandEffects::CHANGES_BLOCKS);
        let all = [
            (Opcode::READ, reads, true),
            (Opcode::WRITE, writes, true),
            (Opcode::COMPARE, reads, is_special || oncs.contains(OptionalNvmCommands::COMPARE)),
            (Opcode::VERIFY, reads, is_special),
            (Opcode::WRITE_ZEROES, writes, is_special),
            (Opcode::COPY, writes, is_special),
            (
                Opcode::WRITE_UNCORRECTABLE,
                writes,
                oncs.contains(OptionalNvmCommands::WRITE_UNCORRECTABLE),
            ),
            (Opcode::ZONE_APPEND, writes, is_zoned),
            (Opcode::ZONE_MANAGEMENT_SEND, writes, is_zoned),
            (Opcode::ZONE_MANAGEMENT_RECEIVE, reads, is_zoned),
        ];
        all.into_iter().filter(|it| it.2).map(|(opcode, effects, _)| Claim::Io(opcode, effects))
    }

    /// The error, telemetry and event logs are left out, since they tell of other namespaces' I/O.
    fn log_claims(&self) -> impl Iterator<Item = Claim> {
        let read = |log, length| nvme_ioctl::read_log(&self.generic, log, length).ok();
        let may_read = read(LogId::SMART, size_of::<SmartLog>()).is_some();
        let listed = read(LogId::SUPPORTED_LOG_PAGES, size_of::<SupportedLogPages>());
        let listed = listed.and_then(|page| SupportedLogPages::read_from_bytes(&page).ok());
        let optional = [SELF_TEST_LOG, ENDURANCE_GROUP_LOG, LogId::SANITIZE_STATUS];
        let optional = optional.into_iter().chain((0xc0..=0xff).map(LogId)).filter(move |log| {
            let is_listed = |page: &SupportedLogPages| {
                page.logs[usize::from(log.0)].get().contains(LogSupport::SUPPORTED)
            };
            listed.as_ref().is_none_or(is_listed)
        });
        let all = [LogId::SMART, LogId::FIRMWARE_SLOT].into_iter().chain(optional);
        all.filter(move |_| may_read).map(Claim::Log)
    }

    /// Fails the disk for good if someone has given it another format. This blocks.
    pub(super) fn look_at_format(&self) {
        let now = read_format(&self.generic, self.nsid);
        if now.is_ok_and(|(it, nvm)| Layout::of(&it, &nvm) != Some(self.layout)) {
            self.block.disk.watch.record(Change::Format);
        }
    }
}

/// What follows `ng` or `nvme` in the kernel's name for a namespace, such as `0n1`.
fn number_of(path: &Path) -> Result<String, Cause> {
    let name = name_of(&fs::metadata(path)?).ok_or(Cause::NotNvme)?;
    let number = name.strip_prefix("ng").or(name.strip_prefix("nvme")).ok_or(Cause::NotNvme)?;
    let (controller, namespace) = number.split_once('n').ok_or(Cause::NotNvme)?;
    let is_whole = controller.parse::<u32>().is_ok() && namespace.parse::<u32>().is_ok();
    is_whole.then(|| number.to_owned()).ok_or(Cause::NotNvme)
}

fn name_of(node: &fs::Metadata) -> Option<String> {
    let kind = if node.file_type().is_char_device() { "char" } else { "block" };
    let link = format!("/sys/dev/{kind}/{}:{}", major(node.rdev()), minor(node.rdev()));
    Some(Device(fs::canonicalize(link).ok()?).name())
}

fn read_format(
    generic: &fs::File,
    nsid: Nsid,
) -> io::Result<(Box<IdentifyNamespace>, Box<NvmNamespace>)> {
    let namespace = identify(generic, Cns::NAMESPACE, nsid, CommandSetId::NVM)?;
    // Drives from before NVMe 2.0 lack it, and all that it describes.
    let nvm = identify(generic, Cns::COMMAND_SET_NAMESPACE, nsid, CommandSetId::NVM);
    Ok((namespace, nvm.unwrap_or_default()))
}

fn identify<T: FromBytes>(
    generic: &fs::File,
    cns: Cns,
    nsid: Nsid,
    csi: CommandSetId,
) -> io::Result<Box<T>> {
    let mut fields = Identify::new(cns, nsid);
    fields.csi = csi;
    let data = nvme_ioctl::read(generic, AdminCommand::Identify(fields))?;
    T::read_from_bytes(&data).map(Box::new).map_err(|_| io::ErrorKind::InvalidData.into())
}
