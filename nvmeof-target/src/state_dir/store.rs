//! Where the records of a [`StateDir`](super::StateDir) are kept.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

/// Keeps a target's state somewhere other than in a directory, such as in a database.
///
/// Names are short, and have only ASCII letters, digits and hyphens. The methods may block, and are
/// never called on a worker thread. Only one target at a time may use a store.
pub trait StateStore: Debug + Send + Sync + 'static {
    /// What was last stored under `name`, if anything was.
    fn load(&self, name: &str) -> io::Result<Option<Vec<u8>>>;

    /// Replaces what is stored under `name`, whole or not at all, and returns once that is durable.
    fn store(&self, name: &str, bytes: &[u8]) -> io::Result<()>;

    /// Removes `name` if it is there, and returns once that is durable.
    fn remove(&self, name: &str) -> io::Result<()>;
}

/// A file for each name.
#[derive(Debug)]
pub(super) struct Files {
    pub(super) path: PathBuf,
    /// Holds the lock, and is what gets synced after a rename.
    pub(super) directory: Arc<File>,
}

impl StateStore for Files {
    fn load(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        match fs::read(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    fn store(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let staged = self.path.join(format!("{name}.new"));
        let mut file = File::create(&staged)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&staged, self.path.join(name))?;
        self.directory.sync_all()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => self.directory.sync_all(),
        }
    }
}
