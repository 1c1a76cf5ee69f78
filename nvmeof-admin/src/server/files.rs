//! How much space the plain files that are served take, and what their file systems have left.
//!
//! They are measured only when somebody asks, so an idle server stays asleep.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nvmeof_io::Offload;
use nvmeof_volumes::Capacity;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::disks::Disks;
use crate::metrics::FileSpace;
use crate::schema::BackendName;

/// A file system that takes longer keeps its last figures.
const PATIENCE: Duration = Duration::from_secs(1);

/// Clones share the files.
#[derive(Clone, Default)]
pub(super) struct Files {
    state: watch::Sender<State>,
    offload: Offload,
}

#[derive(Default)]
struct State {
    /// The paths and inodes on each device.
    open: HashMap<u64, Vec<(PathBuf, u64)>>,
    /// The devices that are being measured, so that one that stalls takes only one thread.
    busy: HashSet<u64>,
    last: HashMap<u64, Vec<(String, FileSpace)>>,
}

impl Files {
    pub(super) fn follow(&self, disks: &Disks) {
        let mut open = HashMap::<_, Vec<_>>::new();
        for (path, device, inode) in disks.files() {
            open.entry(device).or_default().push((path.clone(), inode));
        }
        self.state.send_modify(|state| {
            state.last.retain(|device, _| open.contains_key(device));
            state.open = open;
        });
    }

    /// By the names of their backends.
    pub(super) async fn measure(&self) -> HashMap<String, FileSpace> {
        let mut calls = JoinSet::new();
        self.state.send_modify(|State { open, busy, .. }| {
            for (&device, files) in open.iter().filter(|(device, _)| busy.insert(**device)) {
                let (Self { state, offload }, files) = (self.clone(), files.clone());
                // The task is never cancelled, or its device would stay busy.
                calls.spawn(tokio::spawn(async move {
                    let found = offload.run(move || measure_all(device, &files)).await;
                    state.send_modify(|state| {
                        state.busy.remove(&device);
                        state.last.insert(device, found);
                    });
                }));
            }
        });
        _ = timeout(PATIENCE, calls.join_all()).await;
        self.state.borrow().last.values().flatten().cloned().collect()
    }
}

/// A file that is no longer under its path is left out.
fn measure_all(device: u64, files: &[(PathBuf, u64)]) -> Vec<(String, FileSpace)> {
    let measure = |path: &Path, inode| {
        let file = path.metadata().ok().filter(|it| (it.dev(), it.ino()) == (device, inode))?;
        let storage = Capacity::of_file_system(path).ok()?;
        let allocated = file.blocks().saturating_mul(512).min(file.len());
        Some(FileSpace { allocated, storage_size: storage.size, storage_free: storage.free })
    };
    let named = |(path, inode): &(PathBuf, u64)| {
        Some((BackendName::Path(path.clone()).to_string(), measure(path, *inode)?))
    };
    files.iter().filter_map(named).collect()
}
