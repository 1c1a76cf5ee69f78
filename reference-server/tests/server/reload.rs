use nvme_proto::nvm::PersistChange;
use nvme_proto::{Lba, Nsid};
use nvmeof_target::Uuid;

use crate::harness::{OPEN_SUBSYSTEM, PORT, Scratch};

fn configure(scratch: &Scratch, top: &str, namespaces: &[&str]) {
    let namespaces = namespaces.iter().map(|it| format!("[[subsystem.namespace]]\n{it}\n"));
    scratch.write(
        "server.toml",
        format!("{top}\n{PORT}{OPEN_SUBSYSTEM}{}", String::from_iter(namespaces)),
    );
}

#[tokio::test]
async fn sighup_adds_grows_and_removes_disks_under_a_connected_host() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    let (memory, file) = ("backend = 'memory:1M'", "backend = 'a.img'");
    configure(&scratch, "", &[memory]);
    let mut server = scratch.serve("--config server.toml");
    let (controller, disk) = server.open(1).await;
    disk.write(Lba(0), &[7; 512]).await.unwrap();

    configure(&scratch, "", &[memory, file]);
    assert!(server.reload().ends_with("configuration applied"));
    assert_eq!(controller.namespace_info(Nsid(2)).await.unwrap().blocks, 2048);
    scratch.disk("a.img", 2 << 20);
    assert!(server.reload().ends_with("configuration applied"));
    assert_eq!(controller.namespace_info(Nsid(2)).await.unwrap().blocks, 4096);

    configure(&scratch, "", &[memory]);
    assert!(server.reload().ends_with("configuration applied"));
    assert_eq!(controller.namespaces().await.unwrap(), [Nsid(1)]);
    assert_eq!(disk.read(Lba(0), 1).await.unwrap()[..], [7; 512]);
    // The file has been let go, so another server can have it.
    scratch.serve("--listen tcp://127.0.0.1:0 --state-dir other a.img");
}

#[tokio::test]
async fn a_file_with_an_error_changes_nothing_and_says_why() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    scratch.disk("b.img", 1 << 20);
    let (a, b) = ("backend = 'a.img'", "backend = 'b.img'");
    configure(&scratch, "", &[a]);
    let mut server = scratch.serve("--config server.toml");
    let (controller, disk) = server.open(1).await;
    disk.write(Lba(0), &[7; 512]).await.unwrap();

    let taken = format!("[[port]]\nlisten = '{}'", server.address);
    for (top, namespaces, cause) in [
        ("[[port", &[a, b][..], "line 1"),
        (&taken, &[a, b], "in use"),
        ("", &[a, b, "backend = '.'"], "it is a directory"),
        ("", &["backend = 'b.img'\nnsid = 1"], "would become another disk"),
        ("", &[a, "backend = './a.img'"], "same backend"),
        ("", &["backend = 'a.img'\ndirect = false", b], "open with other settings"),
    ] {
        configure(&scratch, top, namespaces);
        let line = server.reload();
        assert!(line.contains("not applied") && line.contains(cause), "{line}");
        assert_eq!(controller.namespaces().await.unwrap(), [Nsid(1)]);
        assert_eq!(disk.read(Lba(0), 1).await.unwrap()[..], [7; 512]);
    }
    // No failed attempt has kept the second file.
    configure(&scratch, "", &[a, b]);
    assert!(server.reload().ends_with("configuration applied"));
}

#[tokio::test]
async fn with_flags_sighup_measures_the_disks_again() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    let mut server = scratch.serve("--listen tcp://127.0.0.1:0 a.img");
    scratch.disk("a.img", 2 << 20);
    server.reload();
    assert_eq!(server.open(1).await.1.info().blocks, 4096);
}

#[tokio::test]
async fn a_reload_never_takes_one_memory_disk_for_another() {
    let scratch = Scratch::new();
    let unnamed = "backend = 'memory:1M'";
    let named = "backend = 'memory:1M'\nuuid = '91fdba0d-f87b-4c25-b80f-db7be1418b9e'";
    configure(&scratch, "", &[unnamed, unnamed, named]);
    let mut server = scratch.serve("--config server.toml");
    for nsid in 1..=3 {
        server.open(nsid).await.1.write(Lba(0), &[nsid as u8; 512]).await.unwrap();
    }
    configure(&scratch, "", &[unnamed, &format!("{named}\nnsid = 3")]);
    assert!(server.reload().contains("cannot tell which memory disk"));

    configure(&scratch, "", &[&format!("{unnamed}\nnsid = 2"), &format!("{named}\nnsid = 7")]);
    assert!(server.reload().ends_with("configuration applied"));
    for (nsid, written) in [(2, 2), (7, 3)] {
        assert_eq!(server.open(nsid).await.1.read(Lba(0), 1).await.unwrap()[..], [written; 512]);
    }
}

#[tokio::test]
async fn a_reservation_persists_once_its_disk_is_given_the_uuid_that_it_has() {
    let scratch = Scratch::new();
    configure(&scratch, "", &["backend = 'null:1M'"]);
    let mut server = scratch.serve("--config server.toml");
    let (_controller, disk) = server.open(1).await;
    disk.register(7, PersistChange::Enable).await.unwrap();
    let uuid = Uuid::from_bytes(disk.info().identifiers.uuid.unwrap());
    configure(&scratch, "", &[&format!("backend = 'null:1M'\nuuid = '{uuid}'")]);
    assert!(server.reload().ends_with("configuration applied"));
    drop(server);

    let server = scratch.serve("--config server.toml");
    let registrants = server.open(1).await.1.reservations().await.unwrap().registrants;
    assert_eq!(registrants.iter().map(|it| it.key).collect::<Vec<_>>(), [7]);
}
