//! The `volume` commands, and volumes as namespaces.

use std::fs;

use nvme_proto::nvm::DatasetRange;
use nvme_proto::{Lba, Nsid, Status};
use serde_json::{Value, json};

use crate::admin::start;
use crate::harness::{HOST, OPEN_SUBSYSTEM, PORT, Scratch, Server, until};
use crate::mounts::Mount;

const MIB: u64 = 1 << 20;
/// Its directory is `mnt`, where a [`Mount`] goes.
pub(crate) const POOL: &str = "[[pool]]\nname = 'fast'\npath = 'mnt'\n";

pub(crate) fn serve_pool(scratch: &Scratch, more: &str) -> Server {
    fs::create_dir_all(scratch.path("mnt")).expect("the directory is writable");
    scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{POOL}{OPEN_SUBSYSTEM}{more}"));
    scratch.serve("--config a.toml")
}

fn pool(scratch: &Scratch) -> Value {
    scratch.admin_json("volume list")[0].clone()
}

pub(crate) fn names(scratch: &Scratch) -> Vec<String> {
    let volumes = pool(scratch)["volumes"].as_array().cloned().expect("a list");
    volumes.iter().map(|it| it["name"].as_str().expect("a name").to_owned()).collect()
}

#[tokio::test]
async fn a_served_volume_is_snapshotted_grown_cloned_and_trimmed() {
    let scratch = Scratch::new();
    let Some(_mount) = Mount::of(&scratch, "xfs", 320 * MIB) else { return };
    let server = serve_pool(&scratch, "");
    let create = "volume create fast/data --size 4M --subsystem disks";
    assert_eq!(scratch.admin(create), "done: namespace 1\n");
    assert_eq!(scratch.admin(create), "already there: namespace 1\n");
    let (controller, disk) = server.open(1).await;
    disk.write(Lba(0), &vec![7; MIB as usize]).await.unwrap();
    scratch.admin("volume snapshot fast/data@monday");
    disk.write(Lba(0), &[8; 4096]).await.unwrap();

    scratch.admin("volume resize fast/data --size 1T");
    controller.next_event().await.unwrap();
    assert_eq!(controller.namespace_info(Nsid(1)).await.unwrap().blocks, 1 << 31);

    scratch.admin("volume clone fast/data@monday fast/trial --subsystem disks");
    scratch.admin("namespace add disks volume:fast/data@monday");
    let ((_clone_host, clone), (_host, snapshot)) = (server.open(2).await, server.open(3).await);
    clone.write(Lba(8), &[9; 4096]).await.unwrap();
    assert_eq!(*snapshot.read(Lba(0), 16).await.unwrap(), [7; 8192]);
    let refused = snapshot.write(Lba(0), &[9; 512]).await.unwrap_err();
    assert_eq!(refused.status().unwrap().code(), Status::NAMESPACE_WRITE_PROTECTED);
    assert_ne!(clone.info().identifiers.uuid, disk.info().identifiers.uuid);

    disk.deallocate(&[DatasetRange::new(Lba(0), 8192)]).await.unwrap();
    let listed = pool(&scratch);
    let data = &listed["volumes"][0];
    assert!(data["allocated"].as_u64().unwrap() < MIB, "{listed}");
    assert_eq!(
        (&data["free"], &listed["provisioned"]),
        (&listed["free"], &json!((1 << 40) + 4 * MIB))
    );

    scratch.admin("volume delete fast/data@monday --force");
    scratch.admin("volume delete fast/data --force");
    assert_eq!(*clone.read(Lba(0), 16).await.unwrap(), *[[7; 4096], [9; 4096]].concat());
    let (uuid, table) = (clone.info().identifiers.uuid, scratch.admin("volume list"));
    assert!(table.contains("fast/trial  4.0 MiB") && table.contains("clone of fast/data@monday"));
    assert_eq!(server.terminate().code(), Some(0));
    let server = scratch.serve("--config a.toml");
    assert_eq!(server.open(2).await.1.info().identifiers.uuid, uuid);
}

#[tokio::test]
async fn a_slip_is_refused_with_its_cause_and_changes_nothing() {
    let scratch = Scratch::new();
    let server = serve_pool(&scratch, "");
    scratch.admin("volume create fast/a --size 2M");
    scratch.admin("volume snapshot fast/a@s");
    scratch.admin("namespace add disks volume:fast/a");
    scratch.admin("volume create fast/b --size 2M --subsystem disks");
    let before = (scratch.read("a.toml"), names(&scratch));
    for (command, cause) in [
        ("volume create fast/../a --size 1M", "starts with a letter or a digit"),
        ("volume create a --size 1M", "POOL/NAME"),
        ("volume create fsat/c --size 1M", "there is no pool fsat; did you mean `fast`?"),
        ("volume create fast/c --size 1000", "a multiple of 512 bytes"),
        ("volume create fast/c@s --size 1M", "names a snapshot"),
        ("volume create fast/a --size 1M", "a exists, and has 2097152 bytes"),
        ("volume create fast/c --size 1000T --reserve", "the pool has only"),
        ("volume create fast/c --size 1M --subsystem absent", "there is no subsystem absent"),
        ("volume create fast/c --size 1M --host a", "--subsystem"),
        ("volume resize fast/a --size 1M", "use --force"),
        ("volume resize fast/c --size 1M", "there is no volume c"),
        ("volume snapshot fast/a", "names no snapshot"),
        ("volume clone fast/a fast/c", "names no snapshot"),
        ("volume clone other/a@s fast/c", "has to be in pool other"),
        ("volume clone fast/a@s fast/b", "b exists"),
        ("volume delete fast/b", "is served as namespace 2 of disks; use --force"),
        ("volume delete fast/a --force", "still has snapshots, such as a@s"),
        ("namespace add disks volume:fast/c", "No such file"),
        ("namespace add disks volume:slow/a", "there is no [[pool]] named slow"),
    ] {
        let message = scratch.admin_fails(command);
        assert!(message.contains(cause), "{command}: {message}");
    }
    assert_eq!((scratch.read("a.toml"), names(&scratch)), before);

    let (_controller, disk) = server.open(2).await;
    scratch.admin("volume resize fast/b --size 1M --force");
    assert!(disk.read(Lba(0), 1).await.is_err(), "a host must not go on with half a disk");
}

#[tokio::test]
async fn a_host_that_is_given_a_volume_sees_nothing_else() {
    let scratch = Scratch::new();
    let mut server = serve_pool(&scratch, "");
    let give =
        |name, host| format!("volume create fast/{name} --size 1M --subsystem lab --host {host}");
    for (name, host) in [("a", HOST), ("b", "second"), ("b", "third")] {
        scratch.admin(&give(name, host));
    }
    assert_eq!(scratch.admin_json(&give("b", "second"))["changed"], false);
    server.nqn = "lab".parse().unwrap();
    for (host, nsid) in [(HOST, 1), ("second", 2), ("third", 2)] {
        assert_eq!(
            server.connect_as(host).await.unwrap().namespaces().await.unwrap(),
            [Nsid(nsid)]
        );
    }
    scratch.admin("namespace add lab null:1M");
    assert!(scratch.admin_fails(&give("c", "fourth")).contains("would also see namespace 3"));
    assert!(server.connect_as("fourth").await.is_err());
    assert_eq!(names(&scratch), ["fast/a", "fast/b"]);
}

#[tokio::test]
async fn status_shows_that_a_sparse_file_has_less_room_than_its_hosts_think() {
    let scratch = Scratch::new();
    let Some(_mount) = Mount::new(&scratch) else { return };
    let server = serve_pool(&scratch, "");
    scratch.disk("mnt/plain.img", 1 << 30);
    scratch.admin("namespace add disks mnt/plain.img");
    server.open(1).await.1.write_fua(Lba(0), &vec![7; MIB as usize]).await.unwrap();
    until("it is measured", || {
        let disk = &scratch.admin_json("status --interval 0")["subsystems"][0]["namespaces"][0];
        let is_within =
            |field: &str, most| disk[field].as_u64().is_some_and(|it| (MIB..most).contains(&it));
        is_within("allocated", 2 * MIB) && is_within("free", 32 * MIB)
    });
}

#[test]
fn a_pool_that_is_missing_is_down_until_it_is_there() {
    let (scratch, _server) = start(POOL);
    assert!(pool(&scratch)["down"].as_str().unwrap().contains("No such file"));
    assert!(scratch.admin_fails("volume create fast/a --size 1M").contains("No such file"));
    fs::create_dir(scratch.path("mnt")).unwrap();
    scratch.admin("volume create fast/a --size 1M");
    until("status has it", || scratch.admin("status --interval 0").contains("  1.0 MiB      "));
}

#[test]
fn a_frozen_pool_holds_up_only_its_own_changes() {
    let scratch = Scratch::new();
    let Some(mount) = Mount::new(&scratch) else { return };
    fs::create_dir(scratch.path("other")).unwrap();
    let server = serve_pool(&scratch, "[[pool]]\nname = 'other'\npath = 'other'\n");
    let frozen = mount.freeze();
    let mut stuck =
        scratch.command("volume create fast/a --size 1M --state-dir state").spawn().unwrap();
    until("the pool is locked", || server.has_open("mnt"));
    scratch.admin("volume create other/a --size 1M --subsystem disks");
    scratch.admin("status --interval 0");
    assert!(names(&scratch).is_empty() && stuck.try_wait().unwrap().is_none());
    drop(frozen);
    assert!(stuck.wait().unwrap().success());
    assert_eq!(names(&scratch), ["fast/a"]);
}

#[test]
fn check_finds_the_errors_of_pools() {
    let scratch = Scratch::new();
    for (pool, cause) in [
        ("name = 'b'", "line 7: pool b needs `path` or `ceph`"),
        ("name = 'b'\npath = 'b'\nceph = 'b'", "line 9: pool b has both"),
        ("name = 'b'\npath = 'b'\ndata_pool = 'b'", "only for a pool in Ceph"),
        ("name = 'b'\nceph = 'a/b'", "not the name of a Ceph pool"),
        ("name = 'fast'\npath = 'b'", "two pools named fast"),
        ("name = 'b'\npath = 'mnt'", "pools fast and b are the same"),
        ("name = 'a/b'\npath = 'b'", "ASCII letters"),
    ] {
        scratch.write("a.toml", format!("{PORT}{POOL}[[pool]]\n{pool}\n"));
        let message = scratch.fail("check a.toml");
        assert!(message.contains(cause), "{pool}: {message}");
    }
}
