//! `nvmeof identify`.

use std::fmt;

use nvme_proto::Nsid;
use nvme_proto::identify::{
    ControllerType, FabricsCommands, FusedOperations, IdentifyController, MultipathCapabilities,
    OptionalNvmCommands, WriteCache,
};
use nvmeof_fabrics::Nqn;
use nvmeof_host::{Controller, Error, NamespaceInfo};
use serde::Serialize;
use uuid::Uuid;

use crate::Result;
use crate::output::{Report, fact};
use crate::remote::SubsystemArgs;
use crate::units::show_size;

#[derive(Serialize)]
pub(crate) struct Identity {
    nqn: String,
    model: String,
    serial: String,
    firmware: String,
    nvme_version: String,
    controller_id: u16,
    max_transfer_bytes: u64,
    max_depth: u16,
    io_queues: u16,
    features: Vec<&'static str>,
    security: Protection,
    namespaces: Vec<Disk>,
}

/// What protects a controller's connections.
#[derive(Default, Serialize)]
pub(crate) struct Protection {
    /// The cipher suite.
    tls: Option<String>,
    /// The hash and the group.
    dhchap: Option<String>,
    is_mutual: bool,
}

impl Protection {
    pub(crate) fn of(controller: &Controller) -> Self {
        let security = controller.security();
        Self {
            tls: security.tls.map(|identity| identity.suite().to_string()),
            dhchap: security.dhchap.map(|it| format!("{}, {}", it.hash, it.group)),
            is_mutual: security.dhchap.is_some_and(|it| it.mutual),
        }
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = if self.is_mutual { "mutual" } else { "one-way" };
        match (&self.tls, &self.dhchap) {
            (None, None) => write!(f, "no authentication or encryption"),
            (Some(suite), None) => write!(f, "TLS ({suite})"),
            (None, Some(how)) => write!(f, "{way} DH-HMAC-CHAP ({how}), no encryption"),
            (Some(suite), Some(how)) => write!(f, "TLS ({suite}) and {way} DH-HMAC-CHAP ({how})"),
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Disk {
    Usable(Usable),
    Unusable { nsid: u32, error: String },
}

#[derive(Serialize)]
struct Usable {
    nsid: u32,
    size_bytes: u64,
    blocks: u64,
    block_size: u32,
    read_only: bool,
    uuid: Option<String>,
    nguid: Option<String>,
    eui64: Option<String>,
    ana_group: Option<u32>,
}

pub(crate) async fn run(args: &SubsystemArgs) -> Result<Identity> {
    // Asking for every queue there could be shows how many the controller has.
    let (nqn, controller) = args.connect(u16::MAX).await?;
    let namespaces = disks(&controller).await;
    _ = controller.shutdown().await;
    let namespaces = namespaces.map_err(|error| format!("cannot list the namespaces: {error}"))?;
    Ok(Identity::new(&nqn, &controller, namespaces))
}

async fn disks(controller: &Controller) -> std::result::Result<Vec<Disk>, Error> {
    let mut disks = Vec::new();
    if controller.identity().cntrltype == ControllerType::DISCOVERY {
        return Ok(disks);
    }
    for nsid @ Nsid(number) in controller.namespaces().await? {
        disks.push(match controller.namespace_info(nsid).await {
            Ok(info) => Disk::Usable(Usable::new(&info)),
            Err(error @ (Error::Unsupported(_) | Error::NoNamespace(_) | Error::Status(_))) => {
                Disk::Unusable { nsid: number, error: error.to_string() }
            }
            Err(error) => return Err(error),
        });
    }
    Ok(disks)
}

fn features(identity: &IdentifyController) -> Vec<&'static str> {
    let has = |command| identity.oncs.contains(command);
    let features = [
        ("write-cache", identity.vwc.contains(WriteCache::PRESENT)),
        ("deallocate", has(OptionalNvmCommands::DATASET_MANAGEMENT)),
        ("write-zeroes", has(OptionalNvmCommands::WRITE_ZEROES)),
        ("compare", has(OptionalNvmCommands::COMPARE)),
        ("compare-and-write", identity.fuses.contains(FusedOperations::COMPARE_AND_WRITE)),
        ("verify", has(OptionalNvmCommands::VERIFY)),
        ("copy", has(OptionalNvmCommands::COPY)),
        ("reservations", has(OptionalNvmCommands::RESERVATIONS)),
        ("ana", identity.cmic.contains(MultipathCapabilities::ANA)),
        ("disconnect", identity.ofcs.contains(FabricsCommands::DISCONNECT)),
    ];
    features.into_iter().filter_map(|(name, present)| present.then_some(name)).collect()
}

impl Identity {
    fn new(nqn: &Nqn, controller: &Controller, namespaces: Vec<Disk>) -> Self {
        let identity = controller.identity();
        Self {
            nqn: nqn.to_string(),
            model: identity.mn.to_string(),
            serial: identity.sn.to_string(),
            firmware: identity.fr.to_string(),
            nvme_version: controller.version().to_string(),
            controller_id: controller.id().0,
            max_transfer_bytes: controller.max_transfer() as u64,
            max_depth: controller.max_depth(),
            io_queues: controller.io_queues(),
            features: features(identity),
            security: Protection::of(controller),
            namespaces,
        }
    }
}

impl Usable {
    fn new(info: &NamespaceInfo) -> Self {
        let ids = &info.identifiers;
        Self {
            nsid: info.nsid.0,
            size_bytes: info.blocks.saturating_mul(info.block_size.into()),
            blocks: info.blocks,
            block_size: info.block_size,
            read_only: info.read_only,
            uuid: ids.uuid.map(|id| Uuid::from_bytes(id).to_string()),
            nguid: ids.nguid.map(|id| format!("{:032x}", u128::from_be_bytes(id))),
            eui64: ids.eui64.map(|id| format!("{:016x}", u64::from_be_bytes(id))),
            ana_group: (info.ana_group != 0).then_some(info.ana_group),
        }
    }

    fn lines(&self) -> Vec<String> {
        let Self { nsid, blocks, block_size, .. } = self;
        let size =
            format!("{} ({blocks} blocks of {block_size} bytes)", show_size(self.size_bytes));
        let mut lines = vec![format!("Namespace {nsid}"), fact("size", size)];
        lines.extend(self.read_only.then(|| fact("access", "read-only")));
        for (name, id) in [("UUID", &self.uuid), ("NGUID", &self.nguid), ("EUI-64", &self.eui64)] {
            lines.extend(id.as_ref().map(|id| fact(name, id)));
        }
        lines.extend(self.ana_group.map(|group| fact("ANA group", group)));
        lines
    }
}

impl Report for Identity {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![
            self.nqn.clone(),
            fact("model", &self.model),
            fact("serial", &self.serial),
            fact("firmware", &self.firmware),
            fact("NVMe version", &self.nvme_version),
            fact("controller", self.controller_id),
            fact("I/O queues", format!("{}, up to {} deep", self.io_queues, self.max_depth)),
            fact("transfers", format!("up to {}", show_size(self.max_transfer_bytes))),
            fact("features", self.features.join(" ")),
            fact("security", &self.security),
        ];
        for disk in &self.namespaces {
            lines.push(String::new());
            match disk {
                Disk::Usable(disk) => lines.extend(disk.lines()),
                Disk::Unusable { nsid, error } => {
                    lines.extend([format!("Namespace {nsid}"), fact("unusable", error)]);
                }
            }
        }
        lines
    }
}
