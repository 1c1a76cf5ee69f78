//! A namespace of an NVMe drive, whose own commands hosts use.

mod commands;
mod drive;
mod layout;
mod ring;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use nvme_proto::Opcode;

use self::drive::Drive;
use super::{FileError, Inherited};
use crate::extension::Extension;
use crate::{Backend, Handle, Worker};

/// How to open a [`Passthrough`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassthroughOptions {
    /// Whether to refuse all changes.
    pub read_only: bool,
    /// The admin commands that reach the drive, such as Sanitize. By default none does.
    pub admin_opcodes: BTreeSet<Opcode>,
    /// The vendor's I/O commands that reach the drive, from 80h. By default none does.
    pub io_opcodes: BTreeSet<Opcode>,
    /// The storage of the process that this one takes over from.
    pub inherited: Inherited,
}

/// A namespace of an NVMe drive, served on io_uring commands. It needs Linux 5.19.
///
/// Hosts get the drive's command set, which may be the zoned one, its format with any metadata and
/// protection information, its statuses, and its health and vendor logs. Linux gives logs and admin
/// commands only to a process with `CAP_SYS_ADMIN`, and before 6.2 the I/O commands too.
///
/// Metadata always travels at the end of each block, since fabrics have no other way. Flush, discard
/// and the exclusive claim go through the namespace's block device, as those of a
/// [`File`](super::File) do, and it has the same identity as that.
///
/// # Listed commands
///
/// A command that can reach beyond the namespace is refused unless the options list it. It then
/// counts as a write. Format NVM may erase the namespace, but not change its format. Nothing says
/// how many bytes a vendor's command moves, so **listing one trusts hosts with this machine's
/// memory**, as it does with the drive.
#[derive(Debug)]
pub struct Passthrough(Arc<Drive>);

impl Passthrough {
    /// Opens the namespace whose generic device, such as `/dev/ng0n1`, or block device is `path`.
    ///
    /// It is refused if [`File::open`](super::File::open) refuses the block device. This blocks.
    pub fn open(path: impl AsRef<Path>, options: &PassthroughOptions) -> Result<Self, FileError> {
        let path = path.as_ref();
        let drive = Drive::open(path, options).map_err(|cause| FileError::new(path, cause))?;
        Ok(Self(Arc::new(drive)))
    }
}

#[async_trait(?Send)]
impl Backend for Passthrough {
    fn size(&self) -> u64 {
        self.0.block.size()
    }

    async fn open(&self) -> io::Result<Handle> {
        self.open_on(&Worker::new()).await
    }

    async fn open_on(&self, worker: &Worker) -> io::Result<Handle> {
        ring::Ring::of(worker)?;
        self.0.block.open_on(worker).await
    }

    fn inner(&self) -> Option<&dyn Backend> {
        Some(&self.0.block)
    }

    fn refresh_size(&self) -> io::Result<()> {
        self.0.look_at_format();
        self.0.block.refresh_size()
    }

    fn extension(&self) -> Option<Arc<dyn Extension>> {
        Some(Arc::new(commands::Commands(Arc::clone(&self.0))))
    }
}
