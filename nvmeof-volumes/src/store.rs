//! What each kind of pool does. The rules that all share are in [`Pool`](crate::Pool).

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use nvmeof_backends::Backend;

use crate::record::{Origin, Record};
use crate::{Capacity, Error, Name, Volume, VolumeName};

/// A volume or a snapshot that exists.
pub(crate) struct Found {
    pub(crate) size: u64,
    pub(crate) record: Record,
}

/// It is held from when a change looks at the pool until it has ended.
pub(crate) type Turn<'a> = Box<dyn Debug + 'a>;

/// Each change is whole or absent after a crash, and durable when it returns. None replaces what
/// exists.
pub(crate) trait Store: Debug + Send + Sync {
    /// Waits for other changes, and clears up after any that was cut short.
    fn take_turn(&self) -> Result<Turn<'_>, Error>;

    fn find(&self, name: &VolumeName) -> Result<Option<Found>, Error>;

    /// It also clears up after a change that was cut short, unless another is under way.
    fn list(&self) -> Result<Vec<Volume>, Error>;

    fn snapshots(&self, volume: &Name) -> Result<Vec<Name>, Error>;

    fn capacity(&self) -> Result<Option<Capacity>, Error>;

    fn create(&self, name: &Name, size: u64, reserved: bool) -> Result<(), Error>;

    fn resize(&self, name: &Name, old: &Found, size: u64) -> Result<(), Error>;

    fn snapshot(&self, volume: &Name, snapshot: &Name) -> Result<(), Error>;

    fn clone_snapshot(&self, origin: Origin, name: &Name) -> Result<(), Error>;

    /// It is also called for a name that was not found.
    fn delete(&self, name: &VolumeName) -> Result<(), Error>;

    fn open(&self, name: &VolumeName) -> Result<Arc<dyn Backend>, Error>;

    fn path(&self, _name: &VolumeName) -> Option<PathBuf> {
        None
    }
}
