//! Managing the images of a Ceph pool.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use serde_json::Value;

use super::RbdOptions;
use super::connect::{explain, join};
use super::ffi::{Image, Pool};
use super::presence::found;
use super::record::MAX_SIZE;

/// A connection to a Ceph pool, to make and remove its images. [`Rbd`](super::Rbd) serves them.
///
/// Every method blocks, for as long as the cluster does not answer, and so does dropping it.
pub struct RbdPool {
    pool: Arc<Pool>,
    name: String,
    data_pool: Option<String>,
}

/// An image that is open to be looked at or changed, and not for I/O. Every method blocks.
pub struct RbdImage(Image);

/// A snapshot of an [`RbdImage`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RbdSnapshot {
    /// Its name, without that of the image.
    pub name: String,
    /// A number that no other snapshot in the pool has or had.
    pub id: u64,
    /// The size of the image when it was taken.
    pub size: u64,
}

impl RbdPool {
    /// Connects to the pool `name`. New images keep their data in `data_pool`, if there is one.
    pub fn connect(name: &str, data_pool: Option<&str>, options: &RbdOptions) -> io::Result<Self> {
        let cluster = Arc::new(join(options).map_err(io::Error::other)?);
        let pool = Pool::named(cluster, name, "");
        let pool = Arc::new(pool.map_err(|error| io::Error::other(explain("Ceph pool", &error)))?);
        Ok(Self { pool, name: name.to_owned(), data_pool: data_pool.map(str::to_owned) })
    }

    /// The names of its images, among them those whose removal has not ended.
    pub fn images(&self) -> io::Result<Vec<String>> {
        self.pool.image_names()
    }

    /// Opens an image, or gives `None` if there is none of that name.
    pub fn open(&self, name: &str, read_only: bool) -> io::Result<Option<RbdImage>> {
        Ok(found(Image::named(Arc::clone(&self.pool), name, read_only))?.map(RbdImage))
    }

    /// Makes an image that gateways can serve, and that reads as zeros.
    pub fn create(&self, name: &str, size: u64) -> io::Result<()> {
        self.pool.create_image(name, size, self.data_pool.as_deref())
    }

    /// Makes an image that starts as `snapshot` of `parent`. Both may be removed before it.
    pub fn clone_snapshot(&self, parent: &str, snapshot: &str, name: &str) -> io::Result<()> {
        self.pool.clone_image((parent, snapshot), name, self.data_pool.as_deref())
    }

    /// Removes an image if it is there, with what gateways have stored beside it. It fails with
    /// [`ErrorKind::ResourceBusy`] while a client has it open.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        // One that was made or removed only in part does not open.
        let id = self.open(name, true).ok().flatten().and_then(|image| image.id().ok());
        found(self.pool.remove_image(name))?;
        let objects =
            id.iter().flat_map(|id| [format!("nvmeof.{id}"), format!("nvmeof.{id}.terms")]);
        objects.into_iter().try_for_each(|it| found(self.pool.remove_object(&it)).map(drop))
    }

    /// Reads a small object, and replaces it with what `change` returns, if anything. If another
    /// client changes it meanwhile, `change` is called again. One that is not there reads as empty.
    pub fn update_object(
        &self,
        name: &str,
        mut change: impl FnMut(&[u8]) -> io::Result<Option<Vec<u8>>>,
    ) -> io::Result<()> {
        loop {
            let (old, version) = found(self.pool.read(name, MAX_SIZE))?.unzip();
            match change(&old.unwrap_or_default())? {
                Some(new) if new.len() >= MAX_SIZE => return Err(ErrorKind::FileTooLarge.into()),
                Some(new) if !self.pool.replace(name, version, &new)? => {}
                _ => return Ok(()),
            }
        }
    }

    /// How many bytes of data the pool holds and how many more it can take, within its quota. `None`
    /// means that no Ceph manager has reported on it.
    pub fn used_and_free(&self) -> io::Result<Option<(u64, u64)>> {
        let command = cr#"{"prefix":"df","detail":"detail","format":"json"}"#;
        let report = serde_json::from_slice(&self.pool.cluster.command(command)?)?;
        Ok(used_and_free(&report, self.data_pool.as_ref().unwrap_or(&self.name)))
    }
}

fn used_and_free(report: &Value, pool: &str) -> Option<(u64, u64)> {
    let stats = &report["pools"].as_array()?.iter().find(|it| it["name"] == pool)?["stats"];
    let (used, free) = (stats["stored"].as_u64()?, stats["max_avail"].as_u64()?);
    let quota = stats["quota_bytes"].as_u64().filter(|&quota| quota > 0);
    Some((used, quota.map_or(free, |quota| quota.saturating_sub(used).min(free))))
}

impl RbdImage {
    /// What Ceph knows it by, whatever it is called.
    pub fn id(&self) -> io::Result<String> {
        self.0.id()
    }

    /// Its size in bytes.
    pub fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    /// The bytes of its objects that exist, with those that it shares with a parent.
    pub fn allocated(&self) -> io::Result<u64> {
        self.0.allocated()
    }

    /// Whether any client has it open for writing, as this one has unless it is read-only. Ceph
    /// counts a client that was killed for another 30 seconds.
    pub fn is_watched(&self) -> io::Result<bool> {
        Ok(!self.0.watchers()?.is_empty())
    }

    /// Changes its size. A gateway that serves it does the work, and tells its hosts.
    pub fn resize(&self, size: u64, may_shrink: bool) -> io::Result<()> {
        self.0.resize(size, may_shrink)
    }

    /// Its snapshots.
    pub fn snapshots(&self) -> io::Result<Vec<RbdSnapshot>> {
        let all = self.0.snapshots()?.into_iter();
        Ok(all.map(|(id, size, name)| RbdSnapshot { name, id, size }).collect())
    }

    /// Takes a snapshot, which has every write that has completed.
    pub fn create_snapshot(&self, name: &str) -> io::Result<()> {
        self.0.create_snapshot(name)
    }

    /// Removes a snapshot. Ceph keeps its data for as long as a clone needs it.
    pub fn remove_snapshot(&self, name: &str) -> io::Result<()> {
        self.0.remove_snapshot(name)
    }

    /// The text that is stored with it under `key`. A clone starts with that of its parent.
    pub fn metadata(&self, key: &str) -> io::Result<Option<String>> {
        found(self.0.metadata(key))
    }

    /// Stores up to 4,095 bytes of text with it.
    pub fn set_metadata(&self, key: &str, value: &str) -> io::Result<()> {
        self.0.set_metadata(key, value)
    }
}

impl fmt::Debug for RbdPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RbdPool").field(&self.name).finish()
    }
}

impl fmt::Debug for RbdImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RbdImage").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quota_bounds_what_is_free() {
        let pool = |name, quota| json!({ "name": name, "stats": { "stored": 30, "max_avail": 100, "quota_bytes": quota } });
        let report = json!({ "pools": [pool("open", 0), pool("capped", 50), pool("over", 20)] });
        let found = ["open", "capped", "over", "other"].map(|it| used_and_free(&report, it));
        assert_eq!(found, [Some((30, 100)), Some((30, 20)), Some((30, 0)), None]);
    }
}
