//! The files of every release still open, and mean what they meant.
//!
//! Each folder in `tests/releases` has, beside key files:
//!
//! | File | What it is |
//! |---|---|
//! | `every-setting.toml`, `listed.json` | A configuration, and what `check --json` made of it |
//! | `served.toml`, `state` | Another, and the state directory that the server wrote under it |
//! | `seen.txt` | What hosts then saw |
//! | `attribute.txt` | The name and value of the attribute in which the server kept a file's id |

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use nvme_proto::nvm::{PersistChange, ReservationType};
use nvme_proto::{Lba, Nsid};
use nvmeof_host::{ConnectOptions, Controller, Namespace, discover};
use nvmeof_tcp::Tcp;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::ioctl::{self, Opcode, Updater, opcode};
use serde_json::Value;
use uuid::Uuid;

use crate::harness::{HOST, Scratch, Server};

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases");
const OTHER_HOST: &str = "nqn.2014-08.org.nvmexpress:uuid:7d1f3c60-52ab-4e98-8c07-e4a95b2d0f13";
const STRANGER: &str = "nqn.2026-12.example:stranger";
const SERVE_BY_FLAGS: &str = "--listen tcp://127.0.0.1:0 --state-dir state disk.img";
const LIST: &str = "check --skip-disks --json every-setting.toml";

#[test]
fn every_setting_of_each_release_is_still_understood() {
    for release in releases() {
        let scratch = copy_of(&release);
        let parse = |text: String| serde_json::from_str(&text).unwrap();
        let place = format!("{}/listed.json ", release.display());
        assert_within(&parse(scratch.read("listed.json")), &parse(scratch.run(LIST)), &place);
    }
}

#[tokio::test]
async fn hosts_find_the_identifiers_and_reservations_of_each_release() {
    for release in releases() {
        let scratch = copy_of(&release);
        copy_files(&release.join("state"), &scratch.path("state"));
        assert_eq!(seen(&scratch).await, scratch.read("seen.txt"), "{}", release.display());
    }
}

/// A file's UUID depends on its inode too, so it cannot be recorded. This repeats its derivation.
#[tokio::test]
async fn a_file_keeps_the_uuid_that_each_release_gave_it() {
    const SPACE: Uuid = Uuid::from_u128(0x6e76_6d65_6f66_4e53_9c1d_52a7_0b8e_43f6);
    for release in releases() {
        let scratch = copy_of(&release);
        let (path, attribute) = (scratch.path("disk.img"), scratch.read("attribute.txt"));
        let (name, id) = attribute.trim_end().split_once('=').unwrap();
        let stored = setxattr(&path, name, id.as_bytes(), XattrFlags::CREATE);
        let Some(inode) = stored.ok().and_then(|()| describe_inode(&path)) else {
            return test_support::skip("this needs a file system like ext4 or XFS");
        };
        let expected = Uuid::new_v5(&SPACE, format!("file={id} {inode}").as_bytes());
        let (_host, disk) = scratch.serve(SERVE_BY_FLAGS).open(1).await;
        assert_eq!(disk.info().identifiers.uuid, Some(expected.into_bytes()));
    }
}

/// This also leaves what it wrote in `target/tmp/release`, for the next release's folder.
#[tokio::test]
async fn this_version_has_a_folder_and_opens_what_it_writes() {
    let release = Path::new(RELEASES).join(env!("CARGO_PKG_VERSION"));
    assert!(release.is_dir(), "there is no {}; see CONTRIBUTING.md", release.display());
    let scratch = copy_of(&release);
    let server = scratch.serve("--config served.toml");
    reserve(&server).await;
    let before = describe_subsystem(&server).await;
    assert!(server.terminate().success());
    let seen = seen(&scratch).await;
    assert!(seen.starts_with(&before), "before a restart:\n{before}\nafter it:\n{seen}");

    let recorded = Path::new(env!("CARGO_TARGET_TMPDIR")).join("release");
    _ = fs::remove_dir_all(&recorded);
    copy_files(&scratch.path("state"), &recorded.join("state"));
    fs::write(recorded.join("seen.txt"), seen).unwrap();
    fs::write(recorded.join("listed.json"), scratch.run(LIST)).unwrap();
    let (name, mut id) = ("user.nvmeof.id", [0; 64]);
    if let Ok(length) = getxattr(scratch.path("disk.img"), name, &mut id) {
        let line = format!("{name}={}\n", id[..length].escape_ascii());
        fs::write(recorded.join("attribute.txt"), line).unwrap();
    }
}

fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(RELEASES).expect("the fixtures are there");
    let all: Vec<_> = entries.map(|it| it.expect("a folder").path()).collect();
    assert!(all.iter().any(|it| it.ends_with("0.1.0")), "no release may be dropped");
    all
}

/// A release's files without its state directory, and an empty disk.
fn copy_of(release: &Path) -> Scratch {
    let scratch = Scratch::new();
    copy_files(release, &scratch.path(""));
    scratch.disk("disk.img", 1 << 20);
    scratch
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).expect("the directory is writable");
    let entries = fs::read_dir(from).expect("the directory is there").flatten();
    for file in entries.filter(|it| it.path().is_file()) {
        fs::copy(file.path(), to.join(file.file_name())).expect("the directory is writable");
    }
}

/// A later release may add fields, but neither drop nor change one.
fn assert_within(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (name, old) in old {
                let place = format!("{place}.{name}");
                let new = new.get(name).unwrap_or_else(|| panic!("{place} is gone"));
                assert_within(old, new, &place);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                assert_within(old, new, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

async fn open(server: &Server, host: &str, nsid: Nsid) -> (Controller, Namespace) {
    let controller = server.connect_as(host).await.expect("the host is allowed");
    let queue = controller.open_queue(8).await.expect("an I/O queue");
    (controller, queue.namespace(nsid).await.expect("the namespace is there"))
}

/// Makes a reservation with one holder, and one that all registrants hold.
async fn reserve(server: &Server) {
    for (nsid, kind) in [
        (Nsid(1), ReservationType::WriteExclusive),
        (Nsid(5), ReservationType::ExclusiveAccessAllRegistrants),
    ] {
        // The second key is too large for a reader that takes JSON's numbers as floats.
        for (host, key) in [(HOST, 0x1234), (OTHER_HOST, u64::MAX - 1)] {
            let (_host, disk) = open(server, host, nsid).await;
            disk.register(key, PersistChange::Enable).await.expect("a registration");
            if host == OTHER_HOST {
                disk.acquire(key, kind).await.expect("a reservation");
            }
        }
    }
}

/// Serves the directory by its file and then by flags, and describes all that hosts remember.
async fn seen(scratch: &Scratch) -> String {
    let server = scratch.serve("--config served.toml");
    let mut text = describe_subsystem(&server).await;
    let options = ConnectOptions::new(HOST.parse().expect("an NQN"));
    let log = discover(Arc::new(Tcp::default()), server.address, &options).await;
    for entry in log.expect("a log").entries {
        text += &format!("discovered {}\n", entry.nqn);
    }
    assert!(server.terminate().success());
    text + &format!("default NQN {}\n", scratch.serve(SERVE_BY_FLAGS).nqn)
}

async fn describe_subsystem(server: &Server) -> String {
    let host = server.connect_as(HOST).await.expect("the host is allowed");
    let (serial, model) = (host.identity().sn, host.identity().mn);
    let mut text = format!("subsystem {}, serial {serial}, model {model}\n", server.nqn);
    for nsid in host.namespaces().await.expect("a list") {
        text += &describe_namespace(server, nsid).await;
    }
    text
}

async fn describe_namespace(server: &Server, nsid: Nsid) -> String {
    let show =
        |id: Option<[u8; 16]>| id.map_or("none".into(), |id| Uuid::from_bytes(id).to_string());
    let (_host, disk) = open(server, OTHER_HOST, nsid).await;
    let (info, report) = (disk.info(), disk.reservations().await.expect("a report"));
    let mut text = format!("namespace {nsid}, {} blocks of {}\n", info.blocks, info.block_size);
    let (uuid, nguid) = (show(info.identifiers.uuid), show(info.identifiers.nguid));
    text += &format!("  UUID {uuid}, NGUID {nguid}\n");
    let kind = report.reservation.map_or(0, ReservationType::code);
    let (generation, persists) = (report.generation, report.persists);
    text += &format!("  reservation type {kind}, generation {generation}, persists {persists}\n");
    for it in report.registrants {
        let (host, key, holds) = (it.host_id, it.key, it.holds_reservation);
        text += &format!("  host {host}, key {key:#x}, holds {holds}\n");
    }
    let block = vec![7; info.block_size as usize];
    for host in [HOST, OTHER_HOST, STRANGER] {
        let (_host, disk) = open(server, host, nsid).await;
        let reads = disk.read(Lba(0), 1).await.is_ok();
        let writes = disk.write(Lba(0), &block).await.is_ok();
        text += &format!("  {host} reads {reads}, writes {writes}\n");
    }
    text
}

/// `None` where the file's name has more or less in it: on Btrfs and ZFS, or with no birth time.
fn describe_inode(path: &Path) -> Option<String> {
    const BTRFS_AND_ZFS: [u32; 2] = [0x9123_683e, 0x2fc1_2fc1];
    const FS_IOC_GETVERSION: Opcode = opcode::read::<std::ffi::c_long>(b'v', 1);
    let file = File::open(path).expect("the disk is there");
    let metadata = file.metadata().expect("the disk is there");
    let kind = rustix::fs::fstatfs(&file).expect("the disk is there").f_type as u32;
    let born = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos();
    let mut generation = [0u32; 2];
    #[expect(unsafe_code, reason = "nothing safe reads an inode's generation")]
    // SAFETY: the request writes at most a `long`, for which `generation` has room.
    let _ = unsafe { ioctl::ioctl(&file, Updater::<FS_IOC_GETVERSION, _>::new(&mut generation)) };
    let text = format!("inode={} born={born} generation={}", metadata.ino(), generation[0]);
    (!BTRFS_AND_ZFS.contains(&kind)).then_some(text)
}
