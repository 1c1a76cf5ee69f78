//! What hosts that outlive the target find when they come back.

mod identity;
mod lost_writes;
mod random;
mod wrong_disk;

use std::fs;
use std::path::Path;

use nvme_proto::Status;
use nvmeof_host::{Controller, RawQueue};
use nvmeof_target::status::NamespaceStatus;
use nvmeof_target::{NamespaceConfig, Nsid};
use nvmeof_transport::memory::MemoryFabric;
use tempfile::TempDir;

use crate::model::Model;
use crate::rig::Rig;

/// What a command gets on a namespace that is down. The host may try another path.
const DOWN: Status = Status::INTERNAL_PATH_ERROR;

/// How a target ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Restart,
    Reboot,
    Crash,
    PowerCut,
}

/// A running target with its state directory.
struct Server {
    rig: Rig,
    state: TempDir,
}

/// A host as it is just after it has reconnected: it has looked at no namespace.
struct Association {
    controller: Controller,
    queue: RawQueue,
}

impl Server {
    async fn new(namespaces: impl IntoIterator<Item = NamespaceConfig>) -> Self {
        Self::start(tempfile::tempdir().unwrap(), namespaces).await
    }

    async fn start(state: TempDir, namespaces: impl IntoIterator<Item = NamespaceConfig>) -> Self {
        let rig = Rig::start(MemoryFabric::new(), namespaces, Some(state.path())).await.unwrap();
        Self { rig, state }
    }

    /// Returns the state directory as the next start finds it, and leaves `disks` so too.
    async fn end(self, how: End, disks: &mut [Model]) -> TempDir {
        let Self { rig, state } = self;
        let mut freeze = || {
            disks.iter_mut().for_each(|it| *it = it.reopened(how == End::PowerCut));
            copy_of(state.path())
        };
        let left = if let End::Restart | End::Reboot = how {
            _ = rig.target.shutdown().await;
            freeze()
        } else {
            let left = freeze();
            _ = rig.target.shutdown().await;
            left
        };
        if let End::Reboot | End::PowerCut = how {
            rewrite(&left.path().join("write-intents"), |it| it["boot_id"] = "earlier".into());
        }
        left
    }

    async fn restart(self, namespaces: impl IntoIterator<Item = NamespaceConfig>) -> Self {
        Self::start(self.end(End::Restart, &mut []).await, namespaces).await
    }

    async fn connect(&self, host: usize, port: usize) -> Association {
        let controller = self.rig.connect(host, port).await.unwrap();
        let queue = controller.open_raw_queue(32, None).await.unwrap();
        Association { controller, queue }
    }

    fn namespaces(&self) -> Vec<NamespaceStatus> {
        self.rig.target.monitor().snapshot().subsystems.remove(0).namespaces
    }

    fn ids(&self) -> Vec<u32> {
        self.namespaces().iter().map(|it| it.nsid.0).collect()
    }

    /// Why the first namespace is down.
    fn outage(&self) -> Option<String> {
        self.namespaces().remove(0).down.map(|it| it.message)
    }

    async fn accept(&self, nsid: u32) -> bool {
        self.rig.target.accept(&crate::rig::subsystem_nqn(), Nsid(nsid)).await.unwrap()
    }
}

fn unnumbered(disk: &Model) -> NamespaceConfig {
    NamespaceConfig::new(disk.backend())
}

fn numbered(nsid: u32, disk: &Model) -> NamespaceConfig {
    let mut namespace = unnumbered(disk);
    namespace.nsid = Some(Nsid(nsid));
    namespace
}

fn copy_of(state: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    let files = fs::read_dir(state).unwrap().map(|it| it.unwrap().path());
    for file in files.filter(|it| it.extension().is_none()) {
        fs::copy(&file, copy.path().join(file.file_name().unwrap())).unwrap();
    }
    copy
}

/// Changes a state file, if it has been written.
fn rewrite(path: &Path, edit: impl FnOnce(&mut serde_json::Value)) {
    let Ok(text) = fs::read_to_string(path) else { return };
    let mut record = serde_json::from_str(text.split_once('\n').unwrap().1).unwrap();
    edit(&mut record);
    let body = record.to_string();
    let checksum = crc32c::crc32c(body.as_bytes());
    fs::write(path, format!("nvmeof-state 1 {checksum:08x}\n{body}")).unwrap();
}
