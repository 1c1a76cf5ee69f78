//! The storage behind SPDK's names for it.

use std::collections::{BTreeMap, BTreeSet};

use nvmeof_target::Uuid;

use super::Calls;
use crate::Error;
use crate::import::convert::disks::{self, BlockSize, identifier};
use crate::import::convert::machine::{Machine, Storage};
use crate::import::convert::node::Node;
use crate::import::convert::report::{Report, plain};
use crate::schema::{BackendName, Size};

const METHODS: [(&str, Kind); 6] = [
    ("bdev_aio_create", Kind::File),
    ("bdev_uring_create", Kind::File),
    ("bdev_xnvme_create", Kind::File),
    ("bdev_malloc_create", Kind::Volatile("memory")),
    ("bdev_null_create", Kind::Volatile("null")),
    ("bdev_rbd_create", Kind::Image),
];

/// The settings of those that change neither their data nor their identity.
const TUNING: [&str; 16] = [
    "conserve_cpu",
    "dif_is_head_of_md",
    "dif_pi_format",
    "dif_type",
    "fallocate",
    "io_mechanism",
    "md_interleave",
    "nowait",
    "numa_id",
    "optimal_io_boundary",
    "optimal_write_size",
    "physical_block_size",
    "preferred_unmap_alignment",
    "preferred_unmap_granularity",
    "preferred_write_alignment",
    "preferred_write_granularity",
];

#[derive(Clone, Copy)]
enum Kind {
    File,
    Volatile(&'static str),
    Image,
}

pub(super) struct Bdevs<'a> {
    known: BTreeMap<String, (Kind, Node)>,
    /// The names of the NVMe controllers that SPDK drives, each of which has a bdev `NAMEn1` and so on.
    drives: BTreeSet<String>,
    /// From `--backend`.
    given: &'a [(String, BackendName)],
    used: BTreeSet<String>,
    machine: &'a dyn Machine,
}

/// A bdev in our terms.
pub(super) struct Bdev {
    pub(super) backend: String,
    /// The same, before a link was put in its place.
    pub(super) path: String,
    pub(super) block_size: BlockSize,
    pub(super) uuid: Option<Uuid>,
    pub(super) read_only: bool,
    /// Why it cannot be served, if it cannot.
    pub(super) obstacle: Option<String>,
}

impl<'a> Bdevs<'a> {
    pub(super) fn read(
        calls: &mut Calls,
        given: &'a [(String, BackendName)],
        machine: &'a dyn Machine,
    ) -> Result<Self, Error> {
        let mut known = BTreeMap::new();
        for (method, kind) in METHODS {
            for mut node in calls.take(method)? {
                let Some(name) = node.text("name") else { continue };
                node.place = format!("bdev {}", plain(&name));
                if let Some((_, twin)) = known.insert(name, (kind, node)) {
                    return Err(twin.fault("it is listed twice"));
                }
            }
        }
        let drives = calls.take("bdev_nvme_attach_controller")?.into_iter();
        let drives = drives.filter_map(|mut it| it.text("name")).collect();
        Ok(Self { known, drives, given, used: BTreeSet::new(), machine })
    }

    /// Takes the bdev `name` for the namespace at `place`.
    pub(super) fn take(
        &mut self,
        name: &str,
        place: &str,
        report: &mut Report,
    ) -> Result<Bdev, Error> {
        let is_drive = name.rsplit_once('n').is_some_and(|(drive, _)| self.drives.contains(drive));
        let given = self.given.iter().rfind(|it| it.0 == name).map(|it| it.1.to_string());
        let mut bdev = match self.known.remove(name) {
            Some((kind, node)) => describe(kind, node, given.is_some(), report)?,
            None => {
                let bdev = foreign(name, is_drive);
                Bdev { obstacle: bdev.obstacle.filter(|_| given.is_none()), ..bdev }
            }
        };
        if !self.used.insert(name.to_owned()) {
            bdev.obstacle = Some(format!("another namespace has bdev {} too", plain(name)));
            return Ok(bdev);
        }
        bdev.backend = given.unwrap_or(bdev.backend);
        bdev.path.clone_from(&bdev.backend);
        if let Some(size) = self.machine.given_block_size(&bdev.backend) {
            bdev.block_size = BlockSize::Bytes(size);
        }
        if bdev.obstacle.is_none() && bdev.backend.starts_with('/') {
            self.look_at(&mut bdev, place, report);
        }
        Ok(bdev)
    }

    fn look_at(&self, bdev: &mut Bdev, place: &str, report: &mut Report) {
        let storage = self.machine.storage(&bdev.backend);
        if bdev.block_size == BlockSize::OfDevice && matches!(storage, Storage::File(_)) {
            bdev.block_size = BlockSize::Unknown("is a file, and has none of its own");
        }
        match storage {
            Storage::Device => {
                let path = std::mem::take(&mut bdev.backend);
                bdev.backend = disks::stable_path(place, path, self.machine, report);
            }
            Storage::File(_) => {}
            Storage::Unknown => {
                report.warn(place, format!("{} is no file or device here", plain(&bdev.backend)));
            }
        }
    }

    /// Refuses a `--backend` that has stood in for nothing.
    pub(super) fn finish(self) -> Result<(), Error> {
        match self.given.iter().find(|it| !self.used.contains(&it.0)) {
            Some((name, _)) => {
                Err(format!("--backend names {name:?}, which is no namespace's bdev_name").into())
            }
            None => Ok(()),
        }
    }
}

/// One that only SPDK can open.
fn foreign(name: &str, is_drive: bool) -> Bdev {
    let name = plain(name);
    let (obstacle, block_size) = match is_drive {
        true => {
            ("is on a drive that SPDK has taken; give that back to the kernel", BlockSize::OfDevice)
        }
        false => (
            "is of a kind that only SPDK can read, such as a logical volume or a RAID; copy its data \
             to a file or device",
            BlockSize::Unknown("stands in for a bdev that the file does not describe"),
        ),
    };
    let obstacle =
        Some(format!("bdev {name} {obstacle}, and name that with --backend {name}=PATH"));
    Bdev {
        backend: String::new(),
        path: String::new(),
        block_size,
        uuid: None,
        read_only: false,
        obstacle,
    }
}

fn describe(
    kind: Kind,
    mut node: Node,
    is_replaced: bool,
    report: &mut Report,
) -> Result<Bdev, Error> {
    let size = node.parsed::<u32>("block_size", "a size")?.filter(|&it| it > 0).map(u64::from);
    let mut obstacle = None;
    let backend = match kind {
        Kind::File => {
            let path: String = node.required("filename", "a path")?;
            obstacle = disks::check_absolute("filename", &path).err().filter(|_| !is_replaced);
            path
        }
        Kind::Volatile(kind) => {
            let blocks: u64 = node.required("num_blocks", "a number")?;
            let bytes = blocks.checked_mul(size.unwrap_or(512));
            if kind == "memory" && !is_replaced {
                report
                    .warn(&node.place, "its data is in SPDK's memory, so hosts will find it empty");
            }
            format!("{kind}:{}", Size(bytes.ok_or_else(|| node.fault("it is too large"))?))
        }
        Kind::Image => {
            let pool: String = node.required("pool_name", "a name")?;
            let image: String = node.required("rbd_name", "a name")?;
            if node.text("user_id").or(node.text("cluster_name")).is_some() {
                report.warn(
                    &node.place,
                    "its Ceph user and cluster are not carried; set them in [ceph]",
                );
            }
            let parts = [Some(pool), node.text("namespace_name"), Some(image)];
            let parts: Vec<_> = parts.into_iter().flatten().collect();
            if !is_replaced && parts.iter().any(|it| it.contains(['/', '@'])) {
                obstacle = Some("the name of its pool, namespace or image has / or @".to_owned());
            }
            format!("rbd:{}", parts.join("/"))
        }
    };
    if node.parsed::<u32>("md_size", "a size")?.is_some_and(|it| it > 0) {
        obstacle = Some("its blocks have metadata, which the server cannot keep".to_owned());
    } else if size.is_some_and(|it| ![512, 1024, 2048, 4096].contains(&it)) {
        obstacle = Some("a block size is 512, 1024, 2048 or 4096".to_owned());
    }
    let (uuid, read_only) =
        (identifier(&mut node, "uuid")?, node.switch("readonly")? | node.switch("read_only")?);
    node.ignore(&TUNING);
    // Such as encryption, or the monitors of another cluster.
    if let Some(name) = node.untaken().next()
        && !is_replaced
        && !matches!(kind, Kind::Volatile(_))
    {
        let (name, bdev) = (plain(name), &node.place);
        obstacle.get_or_insert(format!(
            "{name} may change which data {bdev} has; name its data with --backend"
        ));
    }
    node.finish(&[], report);
    Ok(Bdev {
        backend,
        path: String::new(),
        block_size: size.map_or(BlockSize::OfDevice, BlockSize::Bytes),
        uuid,
        read_only,
        obstacle,
    })
}
