//! Subsystems and their namespaces.

use std::collections::{BTreeMap, BTreeSet};

use nvmeof_target::{AnaGroup, ControllerId, Nqn, Nsid};
use toml_edit::Array;

use super::disks::{self, BlockSize, Disk, Disks, identifier};
use super::machine::{Machine, Storage};
use super::node::{Node, Uncarried};
use super::report::{Report, plain};
use super::text::Table;
use crate::Error;

const KERNEL_MODEL: &str = "Linux";
const NAMES: [&str; 3] = ["device_path", "device_uuid", "device_nguid"];
const KERNEL_QUEUES: u16 = 128;
/// A file has the blocks of its inode, up to this size. A device that is opened as a file has these.
const FILE_BLOCK: u64 = 4096;
const UNCARRIED: [Uncarried; 6] = [
    ("attr_firmware", &[], "the server reports its own version"),
    ("attr_ieee_oui", &["0", "0x000000"], "the server reports none"),
    ("attr_pi_enable", &["0"], "the server has no protection information"),
    ("attr_subsys_vendor_id", &["0", "0x0"], "the server reports none"),
    ("attr_vendor_id", &["0", "0x0"], "the server reports none"),
    ("attr_version", &["2.0"], "the server is an NVMe 2.0 controller"),
];
const UNCARRIED_OF_NAMESPACE: [Uncarried; 1] =
    [("p2pmem", &["0"], "the server moves data through its own memory")];

pub(super) struct Subsystem {
    /// Whether any host can connect to it.
    pub(super) is_open: bool,
    pub(super) ana_groups: BTreeSet<AnaGroup>,
    io_queues: u16,
}

#[derive(Default)]
pub(super) struct Subsystems {
    pub(super) text: String,
    pub(super) carried: BTreeMap<Nqn, Subsystem>,
    pub(super) disks: Disks,
}

impl Subsystems {
    /// `linked` are those that are on some port.
    pub(super) fn read(
        root: &mut Node,
        linked: &BTreeSet<&Nqn>,
        machine: &dyn Machine,
        report: &mut Report,
    ) -> Result<Self, Error> {
        let name = |nqn: &Nqn| format!("subsystem {}", plain(nqn.as_str()));
        let mut nodes = Vec::from_iter(root.children_by("subsystems", ("nqn", "an NQN"), name)?);
        // Of two that share a disk, one that hosts can reach should keep it.
        nodes.sort_by_key(|(nqn, _)| !linked.contains(nqn));

        let mut this = Self::default();
        for (nqn, mut node) in nodes {
            if is_passthrough(&mut node)? {
                let reason = "it is left out: passthru is not supported for a whole controller; \
                              serve each of its namespaces as `nvme:/dev/ngXnY` instead";
                report.warn(&node.place, reason);
                continue;
            }
            let (table, mut subsystem) = subsystem(&nqn, &mut node, report)?;
            this.text += &table.into_text();
            if !linked.contains(&nqn) {
                report.note(&node.place, "it is on no port, so no host can reach it");
                subsystem.is_open = false;
            }
            let name = |nsid: &u32| format!("namespace {nsid} of {}", plain(nqn.as_str()));
            for (nsid, namespace) in node.children_by("namespaces", ("nsid", "a number"), name)? {
                subsystem.ana_groups.extend(this.add(Nsid(nsid), namespace, machine, report)?);
            }
            node.finish(&UNCARRIED, report);
            this.carried.insert(nqn, subsystem);
        }
        Ok(this)
    }

    /// Adds a namespace to the last subsystem, and returns its ANA group if it is served.
    fn add(
        &mut self,
        nsid: Nsid,
        mut node: Node,
        machine: &dyn Machine,
        report: &mut Report,
    ) -> Result<Option<AnaGroup>, Error> {
        // The kernel prints a path that was never set in this way.
        let path = node.text("device_path").filter(|path| path != "(null)").unwrap_or_default();
        let (storage, asks_for_buffers) = (machine.storage(&path), node.switch("buffered_io")?);
        let is_device = match storage {
            Storage::Unknown => path.starts_with("/dev/") && !path.starts_with("/dev/shm/"),
            known => matches!(known, Storage::Device),
        };
        let is_buffered = asks_for_buffers && (!is_device || machine.buffers_devices());
        let block_size = match (machine.given_block_size(&path), storage) {
            (Some(size), _) | (_, Storage::File(Some(size))) => {
                BlockSize::Bytes(size.clamp(512, FILE_BLOCK))
            }
            _ if is_device && !asks_for_buffers => BlockSize::OfDevice,
            (_, Storage::Device) if is_buffered => BlockSize::Bytes(FILE_BLOCK),
            (_, Storage::Device) => BlockSize::OfDevice,
            (_, Storage::File(None)) => {
                BlockSize::Unknown("is on a file system that does not show it")
            }
            (_, Storage::Unknown) => BlockSize::Unknown("cannot be looked at here"),
        };
        self.disks.paths.insert(path.clone());
        let path = match storage {
            Storage::Device => disks::stable_path(&node.place, path, machine, report),
            _ => path,
        };
        let (uuid, nguid) =
            (identifier(&mut node, "device_uuid")?, identifier(&mut node, "device_nguid")?);
        let disk = Disk { backend: path, uuid, nguid, eui64: None, block_size };
        // nvmetcli saves 0 where the kernel has no ANA.
        let group = node.parsed::<u32>("ana_grpid", "a number")?.unwrap_or(1).max(1);
        let mut table = disk.table(nsid, group);
        table.set_if_some("direct", is_buffered.then_some(false));

        if !node.switch("enable")? {
            report.note(&node.place, "it is not enabled, so it is written as a comment");
            self.text += &table.into_comment("it was not enabled");
            return Ok(None);
        }
        let claimed = disks::check_absolute(NAMES[0], &disk.backend)
            .and_then(|()| self.disks.claim(&node.place, (nsid, group), &disk, NAMES, None));
        if let Err(reason) = claimed {
            report.warn(&node.place, format!("it is written as a comment: {reason}"));
            self.text += &table.into_comment(&reason);
            return Ok(None);
        }
        warn_of_gaps(&node.place, &disk, storage, report);
        if node.switch("resv_enable")? {
            let lost = "resv_enable holds here too, but reservations that hosts have now are not \
                        carried; they must register again";
            report.warn(&node.place, lost);
        }
        self.text += &table.into_text();
        self.disks.serve(&node.place, disk, report);
        node.finish(&UNCARRIED_OF_NAMESPACE, report);
        Ok(AnaGroup::new(group))
    }

    /// The one limit that stands for every subsystem's, unless it is the usual one.
    pub(super) fn io_queues(&self, report: &mut Report) -> Option<u16> {
        let most = self.carried.values().map(|subsystem| subsystem.io_queues).max()?;
        for (nqn, subsystem) in self.carried.iter().filter(|(_, it)| it.io_queues != most) {
            let (place, own) = (format!("subsystem {}", plain(nqn.as_str())), subsystem.io_queues);
            let text = format!("attr_qid_max ({own}) is not carried: all subsystems have {most}");
            report.note(&place, text);
        }
        (most != KERNEL_QUEUES).then_some(most)
    }
}

fn is_passthrough(subsystem: &mut Node) -> Result<bool, Error> {
    let mut is_enabled = subsystem.switch("passthru_enable")?;
    for mut passthrough in subsystem.children("passthru")? {
        is_enabled |= passthrough.switch("enable")?;
    }
    Ok(is_enabled)
}

fn subsystem(nqn: &Nqn, node: &mut Node, report: &mut Report) -> Result<(Table, Subsystem), Error> {
    let mut table = Table::new("[[subsystem]]");
    table.set("nqn", nqn.as_str());

    let hosts = node.names::<Nqn>("allowed_hosts")?;
    let mut is_open = node.switch("attr_allow_any_host")?;
    if is_open && !hosts.is_empty() {
        let reason =
            "attr_allow_any_host is not carried: the kernel refuses it beside allowed_hosts";
        report.note(&node.place, reason);
        is_open = false;
    }
    match is_open {
        true => table.set("allow_any_host", true),
        false => table.set_list("hosts", hosts),
    }

    let usual = [1, ControllerId::MAX.0];
    let range = [
        node.parsed("attr_cntlid_min", "a controller id")?.unwrap_or(usual[0]),
        node.parsed("attr_cntlid_max", "a controller id")?.unwrap_or(usual[1]).min(usual[1]),
    ];
    if range != usual {
        table.set("cntlid", Array::from_iter(range.map(i64::from)));
    }
    match node.text("attr_serial") {
        Some(serial) => table.set("serial", serial),
        None => report.note(&node.place, "it has no attr_serial, so the server derives one"),
    }
    table.set("model", node.text("attr_model").as_deref().unwrap_or(KERNEL_MODEL));

    let io_queues = node.parsed("attr_qid_max", "a number of queues")?.unwrap_or(KERNEL_QUEUES);
    Ok((table, Subsystem { is_open, ana_groups: BTreeSet::new(), io_queues }))
}

fn warn_of_gaps(place: &str, disk: &Disk, storage: Storage, report: &mut Report) {
    if disk.uuid.is_none() {
        let changes = "it has no device_uuid, so hosts that are connected will drop the disk; the \
                       live configfs tree has the one that the kernel made up";
        report.warn(place, changes);
    }
    if let Storage::Unknown = storage {
        report.warn(place, format!("{} is no file or device here", plain(&disk.backend)));
    }
}
