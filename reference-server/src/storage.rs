//! Opening backends, and keeping them open from one configuration to the next.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use nvmeof_backends::{Backend, DirectIo, Engine, File, FileOptions, Memory, Null};
use nvmeof_target::{Nqn, Nsid, Uuid};

use crate::Error;
use crate::settings::{BackendName, Namespace, Parsed};

/// The backends of one configuration.
#[derive(Default)]
pub(crate) struct Storage {
    opened: HashMap<Key, Opened>,
    /// The memory disks that nothing but their position names, in order.
    unnamed: HashMap<Nqn, Vec<Unnamed>>,
}

/// All that tells one such disk from the next: its id, its size and who sees it.
type Unnamed = (Nsid, u64, Option<Vec<Parsed<Nqn>>>);

/// What makes a backend the same one as before. It is never a path, which can change its meaning.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    File { device: u64, inode: u64 },
    Device(u64),
    Memory { subsystem: Nqn, nsid: Nsid, size: u64 },
    Null { subsystem: Nqn, nsid: Nsid, size: u64 },
}

#[derive(Clone)]
struct Opened {
    backend: Arc<dyn Backend>,
    options: FileOptions,
    uuid: Option<Uuid>,
}

impl Storage {
    /// The backend of a namespace, from `running` if it is open there, and its default block size.
    pub(crate) fn open(
        &mut self,
        running: &Self,
        (subsystem, nsid): (&Nqn, Nsid),
        settings: &Namespace,
    ) -> Result<(Arc<dyn Backend>, Option<u32>), Error> {
        let (name, subsystem, options) =
            (&settings.backend.0, subsystem.clone(), options(settings));
        let uuid = settings.uuid.as_ref().map(|uuid| uuid.0);
        let key = match *name {
            BackendName::Path(ref path) => key_of(path)?,
            _ if settings.direct.is_some() || settings.engine.is_some() => {
                return Err("`direct` and `engine` are only for files and devices".into());
            }
            BackendName::Memory(size) => {
                if settings.nsid.is_none() && uuid.is_none() {
                    let unnamed = self.unnamed.entry(subsystem.clone()).or_default();
                    unnamed.push((nsid, size, settings.hosts.clone()));
                }
                Key::Memory { subsystem, nsid, size }
            }
            BackendName::Null(size) => Key::Null { subsystem, nsid, size },
        };
        let opened = match (self.opened.get(&key).or_else(|| running.find(&key, uuid)), name) {
            (Some(opened), BackendName::Path(path)) if !opened.suits(&options) => {
                return Err(format!(
                    "{} is open with other settings for `direct`, `engine` or `read_only`; remove \
                     its namespace, and then add it again",
                    path.display()
                )
                .into());
            }
            (Some(opened), _) => Opened { uuid, ..opened.clone() },
            (None, _) => Opened { backend: open(name, &options)?, options, uuid },
        };
        // What a file needs for O_DIRECT changes when it moves, and its blocks must not.
        let block_size = (!matches!(key, Key::Device(_))).then_some(512);
        Ok((Arc::clone(&self.opened.entry(key).or_insert(opened).backend), block_size))
    }

    /// Memory follows its `uuid` to another place, and is never found at its old one under another.
    fn find(&self, key: &Key, uuid: Option<Uuid>) -> Option<&Opened> {
        let Key::Memory { size, .. } = key else { return self.opened.get(key) };
        let moved = self.opened.iter().find(|(old, opened)| {
            matches!(old, Key::Memory { size: old, .. } if old == size)
                && uuid.is_some()
                && opened.uuid == uuid
        });
        let stayed = || self.opened.get(key).filter(|it| it.uuid.is_none() || it.uuid == uuid);
        moved.map(|(_, opened)| opened).or_else(stayed)
    }

    /// Refuses a change after which it is not clear which memory disk is which.
    pub(crate) fn check_follows(&self, running: &Self) -> Result<(), Error> {
        for (subsystem, new) in &self.unnamed {
            let old = running.unnamed.get(subsystem).map_or(&[][..], Vec::as_slice);
            if new.len() != old.len() && !new.starts_with(old) {
                return Err(format!(
                    "cannot tell which memory disk of {subsystem} is which; give each the nsid \
                     that it has now"
                )
                .into());
            }
        }
        Ok(())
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
    options.engine = settings.engine.as_ref().map_or(Engine::Auto, |name| name.0.0);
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

fn open(name: &BackendName, options: &FileOptions) -> Result<Arc<dyn Backend>, Error> {
    Ok(match name {
        BackendName::Memory(size) => Arc::new(Memory::new(*size)?),
        BackendName::Null(size) => Arc::new(Null::new(*size)),
        BackendName::Path(path) => {
            let file = File::open(path, options)?;
            let (engine, direct) = (file.engine(), file.is_direct());
            tracing::debug!(%engine, direct, "opened {}", path.display());
            Arc::new(file)
        }
    })
}
