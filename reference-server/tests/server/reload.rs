use nvme_proto::{Lba, Nsid};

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
        ("cores = [0]", &[a, b], "only with a restart"),
        (&taken, &[a, b], "in use"),
        ("", &[a, b, "backend = 'c.img'"], "c.img: No such file"),
        ("", &[b], "would become another disk"),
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
