//! The directory where a server keeps what must outlast it.
//!
//! Each file is one line, `nvmeof-state <format> <CRC-32C of the rest, in hex>`, and then JSON.

mod machine;
mod store;
mod stored;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::machine::Machine;
pub(crate) use self::machine::boot_id;
use self::store::Files;
pub use self::store::StateStore;
pub(crate) use self::stored::{Stored, Version};
use crate::{Nqn, Uuid};

const MAGIC: &str = "nvmeof-state";
const FORMAT: u32 = 1;
const SERVER_FILE: &str = "server";
const MACHINE_FILE: &str = "machine";
pub(crate) const HISTORY_FILE: &str = "namespaces";
pub(crate) const WRITE_INTENT_FILE: &str = "write-intents";

/// The directory where a server keeps its id, its reservations, and what its hosts rely on: the
/// disk behind each namespace id, and whose writes are not flushed. One server at a time can use it.
#[derive(Clone, Debug)]
pub struct StateDir {
    /// What errors call it.
    path: PathBuf,
    store: Arc<dyn StateStore>,
    server: ServerRecord,
    /// The open directory, which holds the lock.
    lock: Option<Arc<File>>,
}

/// How a [`StateDir`] came to another machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Adoption {
    /// It is the same server, and runs nowhere else. All identifiers stay.
    Moved,
    /// The original may run too. The default NQN and the default UUIDs of local disks change.
    Cloned,
}

/// Why a [`StateDir`] cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// Another process has it.
    #[error("state directory {} is in use by another server; give each its own", .0.display())]
    InUse(PathBuf),
    /// It was last used on another machine, whose disks hosts would take for these.
    /// [`StateDir::adopt`] settles that.
    #[error("state directory {} was last used on a machine with {difference}", path.display())]
    #[non_exhaustive]
    OtherMachine {
        /// The directory.
        path: PathBuf,
        /// What tells the two machines apart.
        difference: &'static str,
    },
    /// A file is not as it was written.
    #[error("state file {} is damaged: {cause}", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A file is in a format that only a later release knows.
    #[error("state file {} has format {format}, which needs a later release", path.display())]
    #[non_exhaustive]
    TooNew {
        /// The file.
        path: PathBuf,
        /// Its format version.
        format: u32,
    },
    /// The operating system reported an error.
    #[error("cannot keep state in {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// The error.
        cause: io::Error,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct ServerRecord {
    id: Uuid,
    /// Whether every host that this server has had was entered in its history.
    #[serde(default)]
    knows_its_hosts: bool,
    /// The id that it had before it was adopted as a clone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cloned_from: Option<Uuid>,
}

impl ServerRecord {
    fn new() -> Self {
        Self { id: Uuid::new_v4(), knows_its_hosts: true, cloned_from: None }
    }
}

impl StateDir {
    /// Opens and locks the directory. At first use it is made, and gets a random server id.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, StateError> {
        let path = path.into();
        let directory = create_durably(&path).map_err(io_error(&path))?;
        let now = Machine::this(&directory);
        let this = Self::lock(path, directory)?;
        let then = this.read::<Machine>(MACHINE_FILE)?;
        let known = match &then {
            Some(then) => now.after(then).map_err(|difference| StateError::OtherMachine {
                path: this.path.clone(),
                difference,
            })?,
            None => now,
        };
        if then.as_ref() != Some(&known) {
            this.write(MACHINE_FILE, &known)?;
        }
        Ok(this)
    }

    /// Opens a directory that has come from another machine, and makes it this machine's.
    pub fn adopt(path: impl Into<PathBuf>, how: Adoption) -> Result<Self, StateError> {
        let path = path.into();
        let directory = File::open(&path).map_err(io_error(&path))?;
        let machine = Machine::this(&directory);
        let mut this = Self::lock(path, directory)?;
        if how == Adoption::Cloned {
            this.server = ServerRecord { cloned_from: Some(this.server.id), ..ServerRecord::new() };
            this.write(SERVER_FILE, &this.server)?;
            // They speak of the original's hosts.
            this.remove(HISTORY_FILE)?;
            this.remove(WRITE_INTENT_FILE)?;
        }
        this.write(MACHINE_FILE, &machine)?;
        Ok(this)
    }

    fn lock(path: PathBuf, directory: File) -> Result<Self, StateError> {
        lock_patiently(&directory).map_err(|error| match error {
            TryLockError::WouldBlock => StateError::InUse(path.clone()),
            TryLockError::Error(cause) => io_error(&path)(cause),
        })?;
        Self::locked(path, directory)
    }

    fn locked(path: PathBuf, directory: File) -> Result<Self, StateError> {
        let directory = Arc::new(directory);
        let store = Files { path: path.clone(), directory: Arc::clone(&directory) };
        Ok(Self { lock: Some(directory), ..Self::load(path, Arc::new(store))? })
    }

    /// Goes on with the `directory` that another process has locked, which must be the one at `path`.
    pub(crate) fn inherit(path: PathBuf, directory: File) -> Result<Self, StateError> {
        let place = |it: fs::Metadata| (it.dev(), it.ino());
        if fs::metadata(&path).map(place).ok() != directory.metadata().map(place).ok() {
            let cause =
                "the running server has another state directory, which only a restart changes";
            return Err(io_error(&path)(io::Error::other(cause)));
        }
        Self::locked(path, directory)
    }

    pub(crate) fn lock_file(&self) -> Option<&File> {
        self.lock.as_deref()
    }

    /// Keeps the same state in `store`. At first use it gets a random server id. This blocks.
    ///
    /// Nothing ties it to one machine, so the caller must see to it that one target at a time has it.
    pub fn in_store(store: Arc<dyn StateStore>) -> Result<Self, StateError> {
        Self::load(PathBuf::new(), store)
    }

    fn load(path: PathBuf, store: Arc<dyn StateStore>) -> Result<Self, StateError> {
        let mut this = Self { path, store, server: ServerRecord::new(), lock: None };
        match this.read(SERVER_FILE)? {
            Some(record) => this.server = record,
            None => this.write(SERVER_FILE, &this.server)?,
        }
        Ok(this)
    }

    /// A subsystem name that no other server has, and that this one keeps.
    pub fn default_nqn(&self) -> Nqn {
        Nqn::from_uuid(self.server.id.into_bytes())
    }

    /// Reads what [`write_extra`](Self::write_extra) last stored under `name`. This blocks.
    pub fn read_extra<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StateError> {
        self.read(&self.extra(name)?)
    }

    /// Keeps a record of the caller's own, as the file `extra-NAME`, with a format version and a
    /// checksum. A name has ASCII letters, digits and hyphens. This blocks until it is durable.
    pub fn write_extra(&self, name: &str, record: &impl Serialize) -> Result<(), StateError> {
        self.write(&self.extra(name)?, record)
    }

    fn extra(&self, name: &str) -> Result<String, StateError> {
        match name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-') {
            true => Ok(format!("extra-{name}")),
            false => Err(io_error(&self.path)(io::ErrorKind::InvalidFilename.into())),
        }
    }

    pub(crate) fn server_id(&self) -> Uuid {
        self.server.id
    }

    pub(crate) fn is_clone(&self) -> bool {
        self.server.cloned_from.is_some()
    }

    pub(crate) fn knows_its_hosts(&self) -> bool {
        self.server.knows_its_hosts
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StateError> {
        let path = self.path.join(name);
        let Some(bytes) = self.store.load(name).map_err(io_error(&path))? else { return Ok(None) };
        let damaged = |cause: &str| self.damaged(name, cause);
        let (format, checksum, body) =
            split_header(&bytes).ok_or_else(|| damaged("its first line is not a header"))?;
        if format > FORMAT {
            return Err(StateError::TooNew { path, format });
        }
        if format != FORMAT || checksum != crc32c::crc32c(body.as_bytes()) {
            return Err(damaged("its header does not match its contents"));
        }
        serde_json::from_str(body).map(Some).map_err(|error| damaged(&error.to_string()))
    }

    /// Replaces a file, atomically and durably.
    pub(crate) fn write(&self, name: &str, record: &impl Serialize) -> Result<(), StateError> {
        let write = || {
            let body = serde_json::to_string_pretty(record)? + "\n";
            let checksum = crc32c::crc32c(body.as_bytes());
            self.store.store(name, format!("{MAGIC} {FORMAT} {checksum:08x}\n{body}").as_bytes())
        };
        write().map_err(io_error(&self.path.join(name)))
    }

    /// Removes a file, durably, if it is there.
    pub(crate) fn remove(&self, name: &str) -> Result<(), StateError> {
        self.store.remove(name).map_err(io_error(&self.path.join(name)))
    }

    pub(crate) fn damaged(&self, name: &str, cause: &str) -> StateError {
        StateError::Damaged { path: self.path.join(name), cause: cause.to_owned() }
    }
}

/// A server that has just been killed keeps its lock until the kernel has cleared it away.
fn lock_patiently(directory: &File) -> Result<(), TryLockError> {
    for _ in 0..50 {
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            result => return result,
        }
    }
    directory.try_lock()
}

fn create_durably(path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|it| !it.exists()).count();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    for parent in path.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    File::open(&path)
}

fn split_header(bytes: &[u8]) -> Option<(u32, u32, &str)> {
    let (header, body) = str::from_utf8(bytes).ok()?.split_once('\n')?;
    let (format, checksum) = header.strip_prefix(MAGIC)?.strip_prefix(' ')?.split_once(' ')?;
    Some((format.parse().ok()?, u32::from_str_radix(checksum, 16).ok()?, body))
}

fn io_error(path: &Path) -> impl Fn(io::Error) -> StateError {
    move |cause| StateError::Io { path: path.to_owned(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_nqn_lasts_and_differs_between_directories() {
        let root = tempfile::tempdir().unwrap();
        let nqn = |name| StateDir::open(root.path().join(name)).unwrap().default_nqn();
        assert_eq!(nqn("a/b"), nqn("a/b"));
        assert_ne!(nqn("a/b"), nqn("c"));
    }

    #[test]
    fn a_second_server_is_refused() {
        let root = tempfile::tempdir().unwrap();
        let _first = StateDir::open(root.path()).unwrap();
        assert!(matches!(StateDir::open(root.path()), Err(StateError::InUse(_))));
    }

    #[test]
    fn any_damage_is_an_error_that_names_the_file_and_leaves_it_alone() {
        let root = tempfile::tempdir().unwrap();
        drop(StateDir::open(root.path()).unwrap());
        let path = root.path().join("server");
        let whole = fs::read(&path).unwrap();
        let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
        let flipped = (0..whole.len()).map(|index| {
            let mut bytes = whole.clone();
            bytes[index] ^= 1;
            bytes
        });
        for bytes in cut.chain(flipped) {
            fs::write(&path, &bytes).unwrap();
            let error = StateDir::open(root.path()).unwrap_err();
            assert!(matches!(&error, StateError::Damaged { path: named, .. } if *named == path));
            assert_eq!(fs::read(&path).unwrap(), bytes);
        }
    }

    #[test]
    fn a_later_format_is_told_from_damage() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("server"), "nvmeof-state 2 00000000\n{}").unwrap();
        assert!(matches!(StateDir::open(root.path()), Err(StateError::TooNew { format: 2, .. })));
    }
}
