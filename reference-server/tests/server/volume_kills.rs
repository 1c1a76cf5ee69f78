//! The server is killed at random moments while it changes volumes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use nvmeof_admin::api::VolumeChange;
use nvmeof_admin::schema::VolumePath;
use nvmeof_admin::{Client, ClientError, Provisioning};
use rustix::process::Signal;

use crate::harness::{Scratch, until};
use crate::mounts::Mount;
use crate::volumes::serve_pool;

const MIB: u64 = 1 << 20;
const KILLS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Expected {
    size: u64,
    reserved: bool,
    /// The byte that fills its first MiB.
    fill: u8,
}

type Model = BTreeMap<VolumePath, Expected>;

/// A change that has to succeed, and what it leads to.
fn choose(random: &mut Rng, model: &Model) -> (VolumeChange, Model) {
    let path = |text: String| text.parse::<VolumePath>().expect("a name");
    let mut next = model.clone();
    let change = loop {
        let volume = path(format!("fast/v{}", random.u8(..4)));
        let snapshot = path(format!("fast/v{}@s", random.u8(..4)));
        let of_snapshot = model.get(&path(format!("fast/{}", snapshot.name.volume())));
        let size = MIB * random.u64(2..12);
        match (random.u8(..6), model.get(&volume), model.get(&snapshot), of_snapshot) {
            (0, None, ..) => {
                let reserved = random.bool();
                next.insert(volume.clone(), Expected { size, reserved, fill: 0 });
                let provisioning =
                    if reserved { Provisioning::Reserved } else { Provisioning::Thin };
                break VolumeChange::Create { volume, size, provisioning, serve: None };
            }
            (1, Some(&old), ..) => {
                next.insert(volume.clone(), Expected { size, ..old });
                break VolumeChange::Resize { volume, size, force: true };
            }
            (2, _, None, Some(&source)) => {
                next.insert(snapshot.clone(), Expected { reserved: false, ..source });
                break VolumeChange::Snapshot(snapshot);
            }
            (3, None, Some(&source), _) => {
                next.insert(volume.clone(), source);
                break VolumeChange::Clone { source: snapshot, volume, serve: None };
            }
            (4, Some(_), ..) if !model.contains_key(&path(format!("{volume}@s"))) => {
                next.remove(&volume);
                break VolumeChange::Delete { volume, force: false };
            }
            (5, _, Some(_), _) => {
                next.remove(&snapshot);
                break VolumeChange::Delete { volume: snapshot, force: false };
            }
            _ => {}
        }
    };
    (change, next)
}

fn file(scratch: &Scratch, volume: &VolumePath) -> PathBuf {
    scratch.path(&format!("mnt/{}.volume", volume.name))
}

/// What the server lists. Each is checked against its file, and no other file may be there.
async fn observe(scratch: &Scratch, client: &Client) -> Model {
    let mut found = Model::new();
    for it in client.pools().await.expect("it answers").remove(0).volumes {
        let (path, name) = (file(scratch, &it.name), it.name.clone());
        let (data, taken) =
            (fs::read(&path).expect("a file"), path.metadata().expect("a file").blocks() * 512);
        let (head, tail) = data.split_at(MIB as usize);
        assert!(head == vec![head[0]; head.len()] && tail == vec![0; tail.len()], "{name} is torn");
        assert!(taken < it.size + MIB, "{name} holds space beyond its end");
        assert!(!it.reserved || taken >= it.size, "{name} is not all reserved");
        found.insert(name, Expected { size: it.size, reserved: it.reserved, fill: head[0] });
    }
    let files = fs::read_dir(scratch.path("mnt")).expect("it is mounted").flatten();
    let files: Vec<_> = files.map(|it| it.file_name()).filter(|it| it != "lost+found").collect();
    assert_eq!(files.len(), found.len(), "{files:?}");
    found
}

async fn kill_at_random(file_system: &str) {
    let (scratch, mut random) = (Scratch::new(), Rng::with_seed(1));
    let Some(_mount) = Mount::of(&scratch, file_system, 320 * MIB) else { return };
    let free = || rustix::fs::statvfs(scratch.path("mnt")).map(|it| it.f_bfree * it.f_frsize);
    let (empty, mut server) = (free().expect("it is mounted"), serve_pool(&scratch, ""));
    let client = Client::connect(scratch.path("state/admin.sock")).await.expect("it listens");
    let mut model = Model::new();
    for _ in 0..KILLS {
        // The last change that ended shows how long one takes, on a slow machine too.
        let (change, next) = choose(&mut random, &model);
        let started = std::time::Instant::now();
        client.change_volume(&change).await.expect("it is valid");
        let span = started.elapsed();
        model = next;
        if let VolumeChange::Create { volume, .. } | VolumeChange::Resize { volume, .. } = &change {
            let (fill, writer) =
                (random.u8(1..), File::options().write(true).open(file(&scratch, volume)));
            writer
                .and_then(|it| {
                    // Until it is synced, what replaces shared data counts twice.
                    it.write_all_at(&vec![fill; MIB as usize], 0).and_then(|()| it.sync_all())
                })
                .expect("there is room");
            model.entry(volume.clone()).and_modify(|it| it.fill = fill);
        }

        let (change, next) = choose(&mut random, &model);
        let delay = span.min(Duration::from_millis(100)).mul_f64(random.f64() * 1.2);
        let killer = tokio::task::spawn_blocking(move || {
            std::thread::sleep(delay);
            server.signal(Signal::KILL);
            server.wait()
        });
        let outcome = client.change_volume(&change).await;
        killer.await.expect("it was killed");
        server = scratch.serve("--config a.toml");
        let found = observe(&scratch, &client).await;
        match outcome {
            Ok(_) => assert_eq!(found, next, "{change} was answered"),
            Err(ClientError::NoAnswer(..)) => {
                assert!(found == next || found == model, "{change}: {found:?}")
            }
            Err(refusal) => panic!("{change}: {refusal}"),
        }
        assert_eq!(
            client.change_volume(&change).await.expect("it can be repeated").changed,
            found != next
        );
        model = next;
    }
    assert_eq!(observe(&scratch, &client).await, model);
    for volume in model.into_keys().rev() {
        client
            .change_volume(&VolumeChange::Delete { volume, force: false })
            .await
            .expect("it is idle");
    }
    until("all the space is back", || free().is_ok_and(|free| free + MIB / 2 > empty));
}

#[tokio::test]
async fn no_kill_leaves_half_a_volume_where_extents_are_shared() {
    kill_at_random("xfs").await;
}

#[tokio::test]
async fn no_kill_leaves_half_a_volume_where_they_are_copied() {
    kill_at_random("ext4").await;
}
