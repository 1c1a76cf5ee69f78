//! Opening backends, and keeping them open from one configuration to the next.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nvmeof_backends::{
    Backend, DirectIo, Engine, File, FileOptions, Memory, Null, Rbd, RbdOptions,
};
use nvmeof_target::{Config, Nqn, Nsid, Uuid};

use super::ceph;
use crate::Error;
use crate::schema::{self, BackendName, Ceph, Namespace, Settings};

/// The backends of one configuration.
#[derive(Clone, Default)]
pub(crate) struct Storage {
    opened: HashMap<Key, Opened>,
    /// As it is written, and as images are opened with it.
    ceph: Option<(Ceph, RbdOptions)>,
}

/// How far to go with a backend that is not open yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Open,
    /// Put a stand-in in its place, if its path leads to a disk.
    Look,
    /// Put a stand-in in its place.
    Trust,
}

/// What makes a backend the same one as before. For one that is opened it is never a path, which
/// can change its meaning.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Unseen(PathBuf),
    File {
        device: u64,
        inode: u64,
    },
    Device(u64),
    /// An open image stays the same one, whatever it is renamed to.
    Rbd(String),
    /// Memory or null. A new one may have no id yet.
    Volatile {
        subsystem: Nqn,
        nsid: Option<Nsid>,
        name: BackendName,
    },
}

impl Key {
    fn volatile(subsystem: &Nqn, settings: &Namespace) -> Self {
        let (subsystem, name) = (subsystem.clone(), settings.backend.clone());
        Self::Volatile { subsystem, nsid: settings.nsid, name }
    }
}

#[derive(Clone)]
struct Opened {
    backend: Arc<dyn Backend>,
    options: FileOptions,
    uuid: Option<Uuid>,
}

impl Storage {
    /// Storage for `settings`, with nothing open yet.
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { ceph: Some((settings.ceph.clone(), ceph::options(settings))), ..Self::default() }
    }

    /// The backend of a namespace, from `running` if it is open there, and its default block size.
    pub(crate) fn open(
        &mut self,
        running: &Self,
        subsystem: &Nqn,
        settings: &Namespace,
        access: Access,
    ) -> Result<(Arc<dyn Backend>, Option<u32>), Error> {
        let (name, options) = (&settings.backend, options(settings));
        let uuid = settings.uuid;
        let key = match *name {
            BackendName::Path(ref path) if access == Access::Trust => Key::Unseen(path.clone()),
            BackendName::Path(ref path) => key_of(path)?,
            _ if settings.direct.is_some() || settings.engine.is_some() => {
                return Err("`direct` and `engine` are only for files and devices".into());
            }
            BackendName::Rbd(ref image) => Key::Rbd(image.clone()),
            BackendName::Memory(_) | BackendName::Null(_) => Key::volatile(subsystem, settings),
        };
        let block_size = settings.block_size.map_or(512, |size| size.0);
        let opened = match (self.opened.get(&key).or_else(|| running.find(&key, uuid)), name) {
            (Some(opened), BackendName::Path(path)) if !opened.suits(&options) => {
                return Err(format!(
                    "{} is open with other settings for `direct`, `engine` or `read_only`; remove \
                     its namespace, and then add it again",
                    path.display()
                )
                .into());
            }
            (Some(_), BackendName::Rbd(_)) if running.has_other_ceph(self, &key) => {
                return Err(format!("{name} is open, so [ceph] changes only with a restart").into());
            }
            (Some(opened), _) => Opened { uuid, ..opened.clone() },
            (None, _) if access == Access::Open => {
                Opened { backend: self.open_new(name, &options)?, options, uuid }
            }
            (None, _) => Opened { backend: stand_in(name, access, block_size)?, options, uuid },
        };
        // What a file needs for O_DIRECT changes when it moves, and its blocks must not.
        let block_size = (!matches!(key, Key::Device(_))).then_some(512);
        let backend = Arc::clone(&opened.backend);
        if !name.is_volatile() {
            self.opened.entry(key).or_insert(opened);
        }
        Ok((backend, block_size))
    }

    /// Keeps the memory and null of `config` under the ids that `settings` now have for them.
    pub(crate) fn keep_volatile(&mut self, settings: &Settings, config: &Config) {
        for (settings, subsystem) in settings.subsystems.iter().zip(&config.subsystems) {
            let namespaces = settings.namespaces.iter().zip(&subsystem.namespaces);
            for (settings, namespace) in namespaces.filter(|it| it.0.backend.is_volatile()) {
                let (backend, uuid) = (Arc::clone(&namespace.backend), namespace.uuid);
                let opened = Opened { backend, options: options(settings), uuid };
                self.opened.insert(Key::volatile(&subsystem.nqn, settings), opened);
            }
        }
    }

    /// The namespaces whose memory is open here and not in `other`.
    pub(crate) fn memory_not_in(&self, other: &Self) -> Vec<(Nqn, Nsid)> {
        let address = |opened: &Opened| Arc::as_ptr(&opened.backend).addr();
        let shared: HashSet<_> = other.opened.values().map(address).collect();
        let own = self.opened.iter().filter(|(_, opened)| !shared.contains(&address(opened)));
        let memory = own.filter_map(|(key, _)| match key {
            Key::Volatile { subsystem, nsid, name } if name.is_memory() => {
                Some((subsystem.clone(), (*nsid)?))
            }
            _ => None,
        });
        memory.collect()
    }

    fn has_other_ceph(&self, next: &Self, key: &Key) -> bool {
        let both = self.ceph.as_ref().zip(next.ceph.as_ref());
        self.opened.contains_key(key) && both.is_some_and(|(old, new)| old.0 != new.0)
    }

    fn open_new(&self, name: &BackendName, file: &FileOptions) -> Result<Arc<dyn Backend>, Error> {
        Ok(match name {
            BackendName::Memory(size) => Arc::new(Memory::new(*size)?),
            BackendName::Null(size) => Arc::new(Null::new(*size)),
            BackendName::Rbd(image) => {
                let (_, options) = self.ceph.as_ref().ok_or("there are no settings yet")?;
                Arc::new(Rbd::open(&image.parse()?, options)?)
            }
            BackendName::Path(path) => {
                let file = File::open(path, file)?;
                let (engine, direct) = (file.engine(), file.is_direct());
                tracing::debug!(%engine, direct, "opened {}", path.display());
                Arc::new(file)
            }
        })
    }

    /// Memory follows its `uuid` to another place, and is never found at its old one under another.
    fn find(&self, key: &Key, uuid: Option<Uuid>) -> Option<&Opened> {
        let Key::Volatile { name: name @ BackendName::Memory(_), .. } = key else {
            return self.opened.get(key);
        };
        let moved = self.opened.iter().find(|(old, opened)| {
            matches!(old, Key::Volatile { name: old, .. } if old == name)
                && uuid.is_some()
                && opened.uuid == uuid
        });
        let stayed = || self.opened.get(key).filter(|it| it.uuid.is_none() || it.uuid == uuid);
        moved.map(|(_, opened)| opened).or_else(stayed)
    }
}

impl Opened {
    fn suits(&self, wanted: &FileOptions) -> bool {
        let has = &self.options;
        (has.direct, has.engine) == (wanted.direct, wanted.engine)
            && (wanted.read_only || !has.read_only)
    }
}

fn options(settings: &Namespace) -> FileOptions {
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

fn key_of(path: &Path) -> Result<Key, Error> {
    let found =
        fs::metadata(path).map_err(|cause| format!("cannot open {}: {cause}", path.display()))?;
    Ok(match found.file_type().is_block_device() {
        true => Key::Device(found.rdev()),
        false => Key::File { device: found.dev(), inode: found.ino() },
    })
}

fn stand_in(name: &BackendName, access: Access, block: u64) -> Result<Arc<dyn Backend>, Error> {
    let size = match name {
        BackendName::Memory(size) | BackendName::Null(size) => *size,
        BackendName::Rbd(_) => u64::MAX,
        BackendName::Path(_) if access == Access::Trust => u64::MAX,
        BackendName::Path(path) => match fs::metadata(path)? {
            found if found.is_file() => found.len(),
            found if found.file_type().is_block_device() => u64::MAX,
            _ => return Err(format!("{name} is not a regular file or block device").into()),
        },
    };
    if size < block {
        return Err(format!("{name} has {size} bytes, less than one block of {block}").into());
    }
    Ok(Arc::new(Null::new(size)))
}
