//! Finding and opening one file, device, image or volume. Whatever looks at storage here blocks.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use nvmeof_backends::extension::Opcode;
use nvmeof_backends::{
    Backend, DirectIo, Engine, File, FileOptions, Inherited, Null, Passthrough, PassthroughOptions,
    Rbd, RbdOptions,
};
use nvmeof_target::NamespaceConfig;
use nvmeof_target::status::{Outage, OutageKind};

use crate::Error;
use crate::schema::{self, BackendName, Ceph, Namespace, Pool, Settings};

/// How far to go with a disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Open,
    /// Put a stand-in in its place, if its path leads to a disk.
    Look,
    /// Put a stand-in in its place.
    Trust,
}

/// What a name leads to at one moment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Location {
    File {
        device: u64,
        inode: u64,
    },
    Device(u64),
    /// An NVMe namespace that is passed through, by the number of the node that names it.
    Drive(u64),
    /// An image, which stays the same one while it is open, or a path that was not looked at.
    Named(BackendName),
}

/// Why a disk cannot be opened.
#[derive(Clone, PartialEq, Eq, Debug, thiserror::Error)]
#[error("{}", outage.message)]
pub(crate) struct OpenError {
    pub(crate) outage: Outage,
    /// Whether a setting is to blame, so that waiting will not help.
    pub(crate) is_misconfigured: bool,
}

/// All that it takes to open a disk.
#[derive(Clone)]
pub(crate) struct DiskOptions {
    pub(crate) name: BackendName,
    file: FileOptions,
    drive: PassthroughOptions,
    /// As it is written, and as images are opened with it.
    ceph: Arc<(Ceph, RbdOptions)>,
    /// That of a volume, if it is configured.
    pool: Option<Pool>,
}

impl DiskOptions {
    /// Makes the options of any namespace in `all`.
    pub(crate) fn within(all: &Settings) -> impl Fn(&Namespace) -> Self + use<> {
        let ceph = Arc::new((all.ceph.clone(), super::ceph::options(all)));
        let pools = all.pools.clone();
        move |it| {
            let pool = match &it.backend {
                BackendName::Volume(volume) => pools.iter().find(|it| it.name == volume.pool),
                _ => None,
            };
            // Only new volumes follow it, so it may change while others are open.
            let pool = pool.map(|pool| Pool { data_pool: None, ..pool.clone() });
            Self {
                name: it.backend.clone(),
                file: file_options(it),
                drive: drive_options(it),
                ceph: Arc::clone(&ceph),
                pool,
            }
        }
    }

    /// Whether a disk that is open with these can be served with `wanted`.
    pub(crate) fn check_suits(&self, wanted: &Self) -> Result<(), OpenError> {
        let (has, wants, name) = (&self.file, &wanted.file, &wanted.name);
        let suits = (has.direct, has.engine) == (wants.direct, wants.engine)
            && (wants.read_only || !has.read_only);
        let opcodes = |it: &PassthroughOptions| (it.admin_opcodes.clone(), it.io_opcodes.clone());
        match wanted.path() {
            _ if self.name == *name && self.pool != wanted.pool => Err(OpenError::misconfigured(
                format!("{name} is open, so its [[pool]] has to stay; remove its namespace first"),
            )),
            Some(_) if opcodes(&self.drive) != opcodes(&wanted.drive) => {
                Err(OpenError::misconfigured(format!(
                    "{name} is open with other `admin_opcodes` or `io_opcodes`; remove its \
                     namespace, and then add it again"
                )))
            }
            Some(_) if !suits => Err(OpenError::misconfigured(format!(
                "{name} is open with other settings for `direct`, `engine` or `read_only`; remove \
                 its namespace, and then add it again"
            ))),
            None if self.ceph.0 != wanted.ceph.0 => Err(OpenError::misconfigured(format!(
                "{name} is open, so [ceph] changes only with an upgrade or a restart"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether another namespace on the same disk can have `other`. The disk is opened only once.
    pub(crate) fn check_alike(&self, other: &Self) -> Result<(), OpenError> {
        if (self.file.direct, self.file.engine) == (other.file.direct, other.file.engine) {
            return Ok(());
        }
        Err(OpenError::misconfigured(format!(
            "all namespaces on {} need the same `direct` and `engine`",
            other.name
        )))
    }

    pub(crate) fn locate(&self) -> Result<Location, OpenError> {
        let Some(path) = &self.path() else {
            return Ok(Location::Named(self.name.clone()));
        };
        let message = |cause: &str| format!("cannot open {}: {cause}", path.display());
        match fs::metadata(path) {
            Ok(it) if matches!(self.name, BackendName::Nvme(_)) => match it.rdev() {
                0 => Err(OpenError::misconfigured(message("it is not a device"))),
                number => Ok(Location::Drive(number)),
            },
            Ok(it) if it.is_file() => Ok(Location::File { device: it.dev(), inode: it.ino() }),
            Ok(it) if it.file_type().is_block_device() => Ok(Location::Device(it.rdev())),
            Ok(it) => Err(OpenError::misconfigured(message(match it.is_dir() {
                true => "it is a directory, not a regular file or block device",
                false => "it is not a regular file or block device",
            }))),
            Err(cause) => Err(OpenError::of(cause.kind(), message(&cause.to_string()))),
        }
    }

    pub(crate) fn open(&self, inherited: &Inherited) -> Result<Arc<dyn Backend>, OpenError> {
        let mut this = self.clone();
        (this.file.inherited, this.drive.inherited) = (inherited.clone(), inherited.clone());
        this.open_backend()
    }

    fn open_backend(&self) -> Result<Arc<dyn Backend>, OpenError> {
        match &self.name {
            BackendName::Path(path) => {
                let file = File::open(path, &self.file);
                let file = file.map_err(|error| OpenError::of(error.kind(), error))?;
                let (engine, direct) = (file.engine(), file.is_direct());
                tracing::debug!(%engine, direct, "opened {}", path.display());
                Ok(Arc::new(file))
            }
            BackendName::Nvme(path) => {
                let drive = Passthrough::open(path, &self.drive);
                Ok(Arc::new(drive.map_err(|error| OpenError::of(error.kind(), error))?))
            }
            BackendName::Rbd(image) => {
                let image = image.parse().map_err(OpenError::misconfigured)?;
                // Even a key or an option that is refused can be put right in the cluster.
                let image = Rbd::open(&image, &self.ceph.1);
                Ok(Arc::new(image.map_err(|error| OpenError::of(ErrorKind::NotFound, error))?))
            }
            BackendName::Volume(volume) => {
                let no_pool = || format!("there is no [[pool]] named {}", volume.pool);
                let pool = self.pool().ok_or_else(|| OpenError::misconfigured(no_pool()))?;
                pool.open(&volume.name).map_err(|error| {
                    let kind = match error.kind() {
                        nvmeof_volumes::ErrorKind::InUse => ErrorKind::ResourceBusy,
                        nvmeof_volumes::ErrorKind::Unsupported => ErrorKind::Unsupported,
                        nvmeof_volumes::ErrorKind::Storage if self.path().is_some() => {
                            ErrorKind::Other
                        }
                        _ => ErrorKind::NotFound,
                    };
                    OpenError::of(kind, format!("pool {}: {error}", volume.pool))
                })
            }
            name => Err(OpenError::misconfigured(format!("{name} is no file, device or image"))),
        }
    }

    fn pool(&self) -> Option<nvmeof_volumes::Pool> {
        self.pool.as_ref().map(|pool| super::pool::open(pool, &self.file, &self.ceph.1))
    }

    /// Its file or device, unless it is in Ceph.
    fn path(&self) -> Option<PathBuf> {
        match &self.name {
            BackendName::Path(path) | BackendName::Nvme(path) => Some(path.clone()),
            BackendName::Volume(volume) => self.pool()?.path(&volume.name),
            _ => None,
        }
    }
}

impl Location {
    pub(crate) fn is_device(&self) -> bool {
        matches!(self, Self::Device(_) | Self::Drive(_))
    }

    /// A namespace on `backend`, which is here.
    pub(crate) fn namespace(&self, backend: Arc<dyn Backend>) -> NamespaceConfig {
        let mut namespace = NamespaceConfig::new(backend);
        // What a file needs for O_DIRECT changes when it moves, and its blocks must not.
        namespace.block_size = (!self.is_device()).then_some(512);
        namespace
    }
}

impl OpenError {
    pub(crate) fn of(kind: ErrorKind, message: impl ToString) -> Self {
        let outage = match kind {
            ErrorKind::NotFound | ErrorKind::NotConnected => OutageKind::Missing,
            ErrorKind::ResourceBusy => OutageKind::InUse,
            _ => OutageKind::Failed,
        };
        let is_misconfigured = kind == ErrorKind::Unsupported;
        Self { outage: Outage::new(outage, message), is_misconfigured }
    }

    fn misconfigured(message: impl ToString) -> Self {
        Self::of(ErrorKind::Unsupported, message)
    }
}

/// Gives the disks of `all` one after another, as far as `access` goes.
pub(super) fn one_by_one(
    all: &Settings,
    access: Access,
) -> impl FnMut(&Namespace) -> Result<NamespaceConfig, Error> {
    let options = DiskOptions::within(all);
    let mut seen: HashMap<_, (DiskOptions, _)> = HashMap::new();
    move |settings| {
        let options = options(settings);
        let location = match access {
            Access::Trust => Location::Named(options.name.clone()),
            Access::Open | Access::Look => options.locate()?,
        };
        let backend = match (seen.get(&location), &options.name, &location) {
            (Some((earlier, backend)), ..) => {
                earlier.check_alike(&options)?;
                Arc::clone(backend)
            }
            _ if access == Access::Open => options.open(&Inherited::default())?,
            (None, BackendName::Path(path), Location::File { .. }) => {
                stand_in(settings, fs::metadata(path)?.len())?
            }
            _ => stand_in(settings, u64::MAX)?,
        };
        seen.insert(location.clone(), (options, Arc::clone(&backend)));
        Ok(location.namespace(backend))
    }
}

pub(super) fn stand_in(settings: &Namespace, size: u64) -> io::Result<Arc<dyn Backend>> {
    let (name, block) = (&settings.backend, settings.block_size.map_or(512, |size| size.0));
    if size < block {
        let cause = format!("{name} has {size} bytes, less than one block of {block}");
        return Err(io::Error::other(cause));
    }
    Ok(Arc::new(Null::new(size)))
}

fn drive_options(settings: &Namespace) -> PassthroughOptions {
    let opcodes = |list: &Option<Vec<u8>>| list.iter().flatten().copied().map(Opcode).collect();
    let mut options = PassthroughOptions::default();
    options.read_only = settings.read_only;
    options.admin_opcodes = opcodes(&settings.admin_opcodes);
    options.io_opcodes = opcodes(&settings.io_opcodes);
    options
}

fn file_options(settings: &Namespace) -> FileOptions {
    let mut options = FileOptions::default();
    options.read_only = settings.read_only;
    options.engine = match settings.engine {
        None | Some(schema::Engine::Auto) => Engine::Auto,
        Some(schema::Engine::IoUring) => Engine::IoUring,
        Some(schema::Engine::Threads) => Engine::Threads,
    };
    options.direct = match settings.direct {
        None => DirectIo::Auto,
        Some(true) => DirectIo::On,
        Some(false) => DirectIo::Off,
    };
    options
}
