//! Storage that another process has open, and hands over with its locks.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Parcel;

/// The bytes of the parcel of a file or device.
const LABEL: &[u8] = b"file";

/// A file system and an inode, or a device and no inode.
type Key = (u64, Option<u64>);

/// The files and devices of the process that this one takes over from. Clones share them.
///
/// Opening a path that leads to one of them takes it out, and goes on with it. Its locks are thus
/// never let go of. The others are closed with the last clone.
#[derive(Clone, Debug, Default)]
pub struct Inherited(Option<Arc<Mutex<HashMap<Key, File>>>>);

impl Inherited {
    /// Those that are among `parcels`, which [`Backend::begin_handover`](crate::Backend::begin_handover)
    /// has made. This blocks.
    pub fn new<'a>(parcels: impl IntoIterator<Item = &'a Parcel>) -> io::Result<Self> {
        let parcels = parcels.into_iter().filter(|it| it.bytes() == LABEL);
        let files = parcels.filter_map(Parcel::descriptor).map(|descriptor| {
            let file = File::from(descriptor.try_clone()?);
            Ok((key(&file.metadata()?), file))
        });
        Ok(Self(Some(Arc::new(Mutex::new(files.collect::<io::Result<_>>()?)))))
    }

    /// Closes those that have not been taken out.
    pub fn close(&self) {
        drop(self.0.as_ref().map(|files| std::mem::take(&mut *files.lock())));
    }

    pub(super) fn take(&self, found: &Metadata) -> Option<File> {
        self.0.as_ref()?.lock().remove(&key(found))
    }
}

impl PartialEq for Inherited {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Eq for Inherited {}

pub(super) fn pack(file: &File) -> io::Result<Parcel> {
    Ok(Parcel::new(LABEL).with_descriptor(file.try_clone()?))
}

fn key(metadata: &Metadata) -> Key {
    match metadata.is_file() {
        true => (metadata.dev(), Some(metadata.ino())),
        false => (metadata.rdev(), None),
    }
}
