//! What a target has stopped using, it lets go of.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nvmeof_target::{Config, NamespaceConfig};
use nvmeof_transport::memory::MemoryFabric;
use tokio::time::timeout;

use crate::commands::*;
use crate::rig::*;

/// All files share a pool that keeps one thread of each of these names, but not always the same one.
const POOL_THREADS: [&str; 2] = ["nvmeof-file\n", "nvmeof-pool\n"];

/// The target's threads, and all open files.
fn resources() -> BTreeSet<(PathBuf, PathBuf)> {
    let list = |directory| fs::read_dir(directory).unwrap().flatten().map(|entry| entry.path());
    let mut may_stay = BTreeSet::from(POOL_THREADS);
    let threads = list("/proc/self/task").filter_map(|path| {
        let name = fs::read_to_string(path.join("comm")).ok()?;
        let is_ours = name.starts_with("nvmeof-") || name.starts_with("tokio-");
        (is_ours && !may_stay.remove(name.as_str())).then(|| (path, name.into()))
    });
    let files =
        list("/proc/self/fd").filter_map(|path| Some((path.clone(), fs::read_link(path).ok()?)));
    threads.chain(files.filter(|(_, file)| !file.starts_with("/proc"))).collect()
}

/// Waits until all that is held was held `before`, and names what is not.
async fn expect_only(before: &BTreeSet<(PathBuf, PathBuf)>) {
    let released = timeout(Duration::from_secs(60), until(|| resources().is_subset(before))).await;
    assert!(released.is_ok(), "still held: {:?}", &resources() - before);
}

#[test]
fn shutdown_and_drop_leave_no_thread_or_open_file() {
    alone(async {
        let directory = tempfile::tempdir().unwrap();
        let (disk, state) = (directory.path().join("disk"), directory.path().join("state"));
        for engine in engines(directory.path()) {
            for is_dropped in [false, true] {
                let before = resources();
                let namespaces = [NamespaceConfig::new(file(&disk, engine))];
                let mut rig =
                    Rig::start(MemoryFabric::new(), namespaces, Some(&state)).await.unwrap();
                let tcp = rig.add_tcp_port().await;
                let mut host = rig.host(0, tcp).await;
                host.disk.register(1, nvme_proto::nvm::PersistChange::Enable).await.unwrap();
                send(&mut host.raw, [write(0, 256, 1), flush()]).await;
                assert!(!resources().is_subset(&before));
                if is_dropped {
                    drop(rig)
                } else {
                    rig.stop().await
                }
                drop(host);
                expect_only(&before).await;
            }
        }
    });
}

const REMOVALS: [fn(&mut Config); 2] =
    [|it| it.subsystems[0].namespaces.clear(), |it| it.subsystems.clear()];

#[test]
fn a_removed_file_can_be_opened_again_at_once() {
    on_threads(async {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("disk");
        for engine in engines(directory.path()) {
            for removal in REMOVALS.repeat(4) {
                let mut rig = Rig::new(file(&path, engine)).await;
                let mut host = rig.host(0, 0).await;
                send(&mut host.raw, [write(0, 256, 1)]).await;
                rig.change(removal).await;
                file(&path, engine);
                rig.stop().await;
            }
        }
    });
}
