//! Whether an image is still the one that was opened.
//!
//! librbd reads what is missing as zeros, and a removed snapshot as the image's later data. It
//! reports neither, so this asks Ceph.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::RbdName;
use super::connect::Place;
use super::ffi::{Image, Pool};
use super::lease::Lease;

/// In the answer to `snapshot_get`, the snapshot's kind follows two headers of 6 bytes and its id.
const KIND_AT: usize = 20;
const KIND_TRASH: [u8; 4] = 2_u32.to_le_bytes();

/// Its checks fail the lease for good when they find something gone.
pub(super) struct Presence {
    pool: Arc<Pool>,
    lease: Lease,
    place: Place,
    name: String,
    data_pool: i64,
    /// Whether this is a snapshot that librbd reads in part from a parent.
    has_parent: bool,
}

impl Presence {
    pub(super) fn new(
        (pool, image, place): (&Arc<Pool>, &Image, &Place),
        name: &RbdName,
        lease: &Lease,
    ) -> io::Result<Self> {
        Ok(Self {
            pool: Arc::clone(pool),
            lease: lease.clone(),
            place: place.clone(),
            name: name.image.clone(),
            data_pool: image.data_pool(),
            has_parent: place.snapshot.is_some() && image.parent_overlap()? > 0,
        })
    }

    /// If this passes, no read that ended before it began was of data that had been removed.
    pub(super) fn check_data(&self) -> io::Result<()> {
        if !self.pool.cluster.has_pool(self.data_pool)? {
            return Err(self.lease.fail("its data pool was removed"));
        }
        let Some(snapshot) = self.place.snapshot else { return Ok(()) };
        let ask = |method| self.pool.call(&header(&self.place), method, &snapshot.to_le_bytes());
        // Removal begins by moving the snapshot to the trash, before any of its data is let go.
        let info = found(ask(c"snapshot_get"))?;
        if info.is_none_or(|it| it.get(KIND_AT..KIND_AT + 4) == Some(&KIND_TRASH)) {
            return Err(self.lease.fail("the snapshot was removed"));
        }
        // librbd would go on reading from the parent, which may now be removed.
        if self.has_parent && ask(c"parent_overlap_get")?.first() == Some(&0) {
            return Err(io::Error::other("it was flattened"));
        }
        Ok(())
    }

    /// An image may be renamed, as long as no other takes its name.
    pub(super) fn check_name(&self) -> io::Result<()> {
        let named = found(self.pool.read(&format!("rbd_id.{}", self.name), 256))?;
        // The id follows its length. The object is empty for a moment when it is made.
        let cause = match named.as_ref().and_then(|(bytes, _)| bytes.get(4..)) {
            Some(id) if id == self.place.image.as_bytes() => return Ok(()),
            Some(_) => "another image has taken its name",
            None if is_removed(&self.pool, &self.place)? => "the image was removed",
            None if self.pool.has_in_trash(&self.place.image)? => {
                "the image was moved to the trash"
            }
            None => return Ok(()),
        };
        Err(self.lease.fail(cause))
    }
}

pub(super) fn is_removed(pool: &Pool, place: &Place) -> io::Result<bool> {
    Ok(found(pool.read(&header(place), 1))?.is_none())
}

fn header(place: &Place) -> String {
    format!("rbd_header.{}", place.image)
}

/// Turns "not found" into `None`.
pub(super) fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
