//! A change to the volumes of a pool.

use std::fmt;

use crate::schema::VolumePath;
use crate::{Nqn, Provisioning};

/// A change to the volumes of a pool. Making it twice is the same as making it once.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum VolumeChange {
    /// Makes a volume that reads as zeros.
    Create {
        /// Its name.
        volume: VolumePath,
        /// Its size in bytes, a multiple of 512.
        size: u64,
        /// When it takes its space.
        provisioning: Provisioning,
        /// Where to serve it, if anywhere.
        serve: Option<Serve>,
    },
    /// Makes a volume larger, and tells its hosts.
    Resize {
        /// Its name.
        volume: VolumePath,
        /// Its new size in bytes.
        size: u64,
        /// Whether it may shrink, which loses the data at its end.
        force: bool,
    },
    /// Takes a snapshot with this name, unless there is one.
    Snapshot(VolumePath),
    /// Makes a volume that starts with the data of a snapshot in the same pool.
    Clone {
        /// The snapshot.
        source: VolumePath,
        /// The new volume.
        volume: VolumePath,
        /// Where to serve it, if anywhere.
        serve: Option<Serve>,
    },
    /// Deletes a snapshot, or a volume that has none.
    Delete {
        /// Its name.
        volume: VolumePath,
        /// Whether it may be served. Its namespace is then removed first.
        force: bool,
    },
}

/// Where a new volume is served.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Serve {
    /// The subsystem. If there are `hosts`, it is added unless it exists.
    pub subsystem: Nqn,
    /// The hosts that are admitted to it, and that alone see the volume. With none, all the
    /// subsystem's hosts see it.
    pub hosts: Vec<Nqn>,
}

impl Serve {
    /// In `subsystem`, to `hosts`.
    pub fn new(subsystem: Nqn, hosts: Vec<Nqn>) -> Self {
        Self { subsystem, hosts }
    }
}

impl VolumeChange {
    /// The volume or the snapshot that is made, changed or deleted.
    pub fn volume(&self) -> &VolumePath {
        match self {
            Self::Create { volume, .. }
            | Self::Resize { volume, .. }
            | Self::Snapshot(volume)
            | Self::Clone { volume, .. }
            | Self::Delete { volume, .. } => volume,
        }
    }
}

impl fmt::Display for VolumeChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create { volume, size, .. } => write!(f, "create {volume} with {size} bytes"),
            Self::Resize { volume, size, .. } => write!(f, "resize {volume} to {size} bytes"),
            Self::Snapshot(snapshot) => write!(f, "take the snapshot {snapshot}"),
            Self::Clone { source, volume, .. } => write!(f, "clone {source} as {volume}"),
            Self::Delete { volume, .. } => write!(f, "delete {volume}"),
        }
    }
}
