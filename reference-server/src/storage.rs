//! Opening backends, and keeping them open from one configuration to the next.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use nvmeof_backends::{Backend, DirectIo, Engine, File, FileOptions, Memory, Null};
use nvmeof_target::{Nqn, Nsid};

use crate::Error;
use crate::settings::{BackendName, Namespace};

/// The backends of one configuration.
#[derive(Default)]
pub(crate) struct Storage(HashMap<Key, Opened>);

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
        let key = match *name {
            BackendName::Path(ref path) => key_of(path)?,
            _ if settings.direct.is_some() || settings.engine.is_some() => {
                return Err("`direct` and `engine` are only for files and devices".into());
            }
            BackendName::Memory(size) => Key::Memory { subsystem, nsid, size },
            BackendName::Null(size) => Key::Null { subsystem, nsid, size },
        };
        let opened = match (self.0.get(&key).or(running.0.get(&key)), name) {
            (Some(opened), BackendName::Path(path)) if !opened.suits(&options) => {
                return Err(format!(
                    "{} is open with other settings for `direct`, `engine` or `read_only`; remove \
                     its namespace, and then add it again",
                    path.display()
                )
                .into());
            }
            (Some(opened), _) => opened.clone(),
            (None, _) => Opened { backend: open(name, &options)?, options },
        };
        // What a file needs for O_DIRECT changes when it moves, and its blocks must not.
        let block_size = (!matches!(key, Key::Device(_))).then_some(512);
        Ok((Arc::clone(&self.0.entry(key).or_insert(opened).backend), block_size))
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
