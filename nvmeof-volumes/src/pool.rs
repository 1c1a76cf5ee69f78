//! A pool, and the rules that keep a slip from losing data.

use std::path::PathBuf;
use std::sync::Arc;

use nvmeof_backends::Backend;

use crate::dry_run::DryRun;
use crate::record::Origin;
use crate::store::{Found, Store};
use crate::{Capacity, Error, ErrorKind, Name, Provisioning, Volume, VolumeName};

const SECTOR: u64 = 512;

/// Where volumes are kept. Making one touches no storage, and every method blocks.
///
/// Each change returns whether there was anything to do, so it is safe to repeat. It is durable when
/// it returns. If the process is killed first, it has happened whole or not at all, and the next
/// change or [`list`](Self::list) frees the space that it had taken. Threads and processes may share
/// a pool.
#[derive(Debug)]
pub struct Pool(Arc<dyn Store>);

impl Pool {
    /// The pool in a directory, which must exist. It leaves alone all files but its own.
    #[cfg(feature = "directory")]
    pub fn directory(path: impl Into<PathBuf>) -> Self {
        Self::directory_with(path, nvmeof_backends::FileOptions::default())
    }

    /// The same, with the options that [`open`](Self::open) gives to files.
    #[cfg(feature = "directory")]
    pub fn directory_with(path: impl Into<PathBuf>, options: nvmeof_backends::FileOptions) -> Self {
        Self(Arc::new(crate::directory::Directory { path: path.into(), options }))
    }

    /// The pool in the Ceph pool `name`, whose volumes keep their data in `data_pool` if there is
    /// one. It leaves alone all images but its own.
    ///
    /// What a killed process had begun is cleared up by the next one with its
    /// [gateway name](nvmeof_backends::RbdOptions::gateway), or by any that deletes that volume.
    #[cfg(feature = "ceph")]
    pub fn ceph(name: &str, data_pool: Option<&str>, options: nvmeof_backends::RbdOptions) -> Self {
        Self(Arc::new(crate::ceph::Ceph::new(name, data_pool, options)))
    }

    /// The same pool, in which each change is checked and says whether there is anything to do, but
    /// is not made. What only the storage can refuse, such as a lack of space, is not found.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self(Arc::new(DryRun(Arc::clone(&self.0))))
    }

    /// Makes a volume that reads as zeros. Its `size` is a multiple of 512 bytes.
    pub fn create(
        &self,
        name: &VolumeName,
        size: u64,
        provisioning: Provisioning,
    ) -> Result<bool, Error> {
        let (volume, reserved) = (volume(name)?, provisioning == Provisioning::Reserved);
        check_size(size)?;
        let _turn = self.0.take_turn()?;
        let difference = match self.0.find(name)? {
            None => return self.0.create(volume, size, reserved).map(|()| true),
            Some(old) if old.record.origin.is_some() => "is a clone".to_owned(),
            Some(old) if old.size != size => format!("has {} bytes", old.size),
            Some(old) if old.record.reserved == reserved => return Ok(false),
            Some(_) => if reserved { "is thin" } else { "is reserved" }.to_owned(),
        };
        Err(ErrorKind::Exists.because(format!("{name} exists, and {difference}")))
    }

    /// Makes a volume larger. What is new reads as zeros. A backend that is open has the new size
    /// after [`Backend::refresh_size`].
    pub fn grow(&self, name: &VolumeName, size: u64) -> Result<bool, Error> {
        self.set_size(name, size, false)
    }

    /// Makes a volume larger or smaller. What is beyond `size` is lost, and a backend that is open
    /// then fails all I/O.
    pub fn resize(&self, name: &VolumeName, size: u64) -> Result<bool, Error> {
        self.set_size(name, size, true)
    }

    /// Takes the snapshot `NAME@SNAPSHOT`, unless it exists. It is what a loss of power at one moment
    /// would have left, and has every write that had completed before this call.
    ///
    /// A directory that cannot share extents makes a copy, and refuses while the volume is in use.
    pub fn snapshot(&self, name: &VolumeName) -> Result<bool, Error> {
        let snapshot = snapshot(name)?;
        let _turn = self.0.take_turn()?;
        self.get(&name.volume().clone().into())?;
        match self.0.find(name)? {
            Some(_) => Ok(false),
            None => self.0.snapshot(name.volume(), snapshot).map(|()| true),
        }
    }

    /// Makes a thin volume that starts with the data of a snapshot. It has an identity of its own,
    /// and the snapshot and its volume may be deleted before it.
    pub fn clone_snapshot(&self, source: &VolumeName, name: &VolumeName) -> Result<bool, Error> {
        let (_, volume) = (snapshot(source)?, volume(name)?);
        let _turn = self.0.take_turn()?;
        let origin = Origin { name: source.clone(), id: self.get(source)?.record.id };
        match self.0.find(name)? {
            None => self.0.clone_snapshot(origin, volume).map(|()| true),
            Some(old) if old.record.origin == Some(origin) => Ok(false),
            Some(_) => Err(ErrorKind::Exists
                .because(format!("{name} exists, and is no clone of the present {source}"))),
        }
    }

    /// Deletes a snapshot, or a volume that has none. It refuses what is in use, though Ceph cannot
    /// tell that of a snapshot.
    pub fn delete(&self, name: &VolumeName) -> Result<bool, Error> {
        let _turn = self.0.take_turn()?;
        let exists = self.0.find(name)?.is_some();
        self.check_has_no_snapshots(name)?;
        self.0.delete(name).map(|()| exists)
    }

    /// Fails with [`ErrorKind::HasSnapshots`] if [`delete`](Self::delete) would, for a caller that
    /// has to know before it stops serving the volume.
    pub fn check_has_no_snapshots(&self, name: &VolumeName) -> Result<(), Error> {
        let Ok(volume) = volume(name) else { return Ok(()) };
        match self.0.snapshots(volume)?.iter().min() {
            None => Ok(()),
            Some(first) => Err(ErrorKind::HasSnapshots
                .because(format!("{name} still has snapshots, such as {name}@{first}"))),
        }
    }

    /// All volumes by name, each followed by its snapshots.
    pub fn list(&self) -> Result<Vec<Volume>, Error> {
        let mut all = self.0.list()?;
        all.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(all)
    }

    /// How full it is. `None` means that Ceph has no manager to say so.
    pub fn capacity(&self) -> Result<Option<Capacity>, Error> {
        self.0.capacity()
    }

    /// Opens a volume to be served. A snapshot is read-only.
    pub fn open(&self, name: &VolumeName) -> Result<Arc<dyn Backend>, Error> {
        self.get(name)?;
        self.0.open(name)
    }

    /// The file that a volume has or would have, if the pool is a directory. This does not block.
    pub fn path(&self, name: &VolumeName) -> Option<PathBuf> {
        self.0.path(name)
    }

    fn set_size(&self, name: &VolumeName, size: u64, may_shrink: bool) -> Result<bool, Error> {
        let volume = volume(name)?;
        check_size(size)?;
        let _turn = self.0.take_turn()?;
        match self.get(name)? {
            old if old.size == size => Ok(false),
            old if old.size > size && !may_shrink => Err(ErrorKind::WouldShrink.because(format!(
                "{name} has {} bytes, so it would lose all after the first {size}",
                old.size
            ))),
            old => self.0.resize(volume, &old, size).map(|()| true),
        }
    }

    fn get(&self, name: &VolumeName) -> Result<Found, Error> {
        let what = if name.snapshot().is_some() { "snapshot" } else { "volume" };
        let missing = || ErrorKind::NotFound.because(format!("there is no {what} {name}"));
        self.0.find(name)?.ok_or_else(missing)
    }
}

fn volume(name: &VolumeName) -> Result<&Name, Error> {
    match name.snapshot() {
        None => Ok(name.volume()),
        Some(_) => {
            Err(ErrorKind::Invalid.because(format!("{name} names a snapshot, not a volume")))
        }
    }
}

fn snapshot(name: &VolumeName) -> Result<&Name, Error> {
    let cause = || format!("{name} names no snapshot; write {name}@SNAPSHOT");
    name.snapshot().ok_or_else(|| ErrorKind::Invalid.because(cause()))
}

fn check_size(size: u64) -> Result<(), Error> {
    if size > 0 && size.is_multiple_of(SECTOR) && i64::try_from(size).is_ok() {
        return Ok(());
    }
    let cause =
        format!("a size is a multiple of {SECTOR} bytes, above 0 and below 8 EiB, not {size}");
    Err(ErrorKind::Invalid.because(cause))
}
