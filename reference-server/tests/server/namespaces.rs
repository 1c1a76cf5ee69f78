//! Namespaces with high ids, and those that share a disk.

use std::fs;

use nvme_proto::{Lba, Nsid};

use crate::admin::start;
use crate::harness::{HOST, OPEN_SUBSYSTEM, PORT, Scratch, Server};

#[tokio::test]
async fn any_id_is_served_and_costs_hosts_no_larger_ana_log() {
    let ids = [1, 2049, 70_000, 0xffff_fffe];
    let table = |id| format!("[[subsystem.namespace]]\nnsid = {id}\nbackend = 'memory:1M'\n");
    let (scratch, server) = start(&ids.map(table).concat());
    for id in ids {
        server.open(id).await.1.write(Lba(0), &id.to_le_bytes().repeat(128)).await.unwrap();
    }
    let _successor = scratch.upgrade();
    for id in ids {
        assert_eq!(server.open(id).await.1.read(Lba(0), 1).await.unwrap()[..4], id.to_le_bytes());
    }
    let host = server.connect_as(HOST).await.unwrap();
    assert_eq!(host.namespaces().await.unwrap(), ids.map(Nsid));
    assert_eq!([host.identity().nn.get(), host.identity().mnan.get()], [0xffff_fffe, 2048]);
    assert!(host.namespace_info(Nsid(2050)).await.is_err());
    assert_eq!(scratch.admin("namespace add disks null:1M"), "done: namespace 2\n");
    scratch.admin("namespace remove disks 4294967294 --force");
    assert_eq!(server.connect_as(HOST).await.unwrap().identity().nn.get(), 70_000);

    let many: String = (5000..7049).map(table).collect();
    scratch.write("b.toml", format!("{PORT}{OPEN_SUBSYSTEM}{many}"));
    assert!(scratch.fail("check b.toml").contains("more than 2048 namespaces"));
}

/// The UUID under which `subsystem` shows the file, once it has been read.
async fn uuid_in(server: &mut Server, subsystem: &str) -> Option<[u8; 16]> {
    server.nqn = subsystem.parse().expect("an NQN");
    let (_controller, disk) = server.open(1).await;
    assert_eq!(disk.read(Lba(0), 1).await.expect("it is up")[..], [7; 512]);
    assert!(disk.write(Lba(0), &[0; 512]).await.is_err());
    disk.info().identifiers.uuid
}

#[tokio::test]
async fn subsystems_share_a_file_that_they_only_read_and_each_keeps_its_uuid() {
    let scratch = Scratch::new();
    scratch.write("a.img", [7; 4096]);
    let configure = |names: &[&str]| {
        let disk = "[[subsystem.namespace]]\nbackend = 'a.img'\nread_only = true\n";
        let tables = names.iter().map(|it| OPEN_SUBSYSTEM.replace("disks", it) + disk);
        scratch
            .write("a.toml", format!("state_dir = 'state'\n{PORT}{}", String::from_iter(tables)));
    };
    configure(&["one"]);
    let mut server = scratch.serve("--config a.toml");
    let one = uuid_in(&mut server, "one").await;
    scratch.admin("subsystem add two --allow-any-host");
    scratch.admin("namespace add two a.img --read-only");
    let two = uuid_in(&mut server, "two").await;
    assert!(one != two && one == uuid_in(&mut server, "one").await);
    let message = scratch.admin_fails("namespace add two a.img --read-only=false");
    assert!(message.contains("read_only"), "{message}");

    // Neither their order matters, nor a third that comes while a host is away, nor which one goes.
    let _absent = server.open(1).await;
    drop(server);
    configure(&["three", "two", "one"]);
    scratch.run("check a.toml");
    let mut server = scratch.serve("--config a.toml");
    assert_eq!([uuid_in(&mut server, "one").await, uuid_in(&mut server, "two").await], [one, two]);
    assert!(![one, two].contains(&uuid_in(&mut server, "three").await));
    let (_controller, disk) = server.open(1).await;
    let _successor = scratch.upgrade();
    assert_eq!(disk.read(Lba(0), 1).await.unwrap()[..], [7; 512]);
    assert_eq!([uuid_in(&mut server, "one").await, uuid_in(&mut server, "two").await], [one, two]);
    configure(&["two"]);
    scratch.admin("reload");
    assert_eq!(uuid_in(&mut server, "two").await, two);
}

#[tokio::test]
async fn readers_of_a_path_do_not_get_the_disk_that_has_taken_its_name() {
    let reader = |path| format!("[[subsystem.namespace]]\nbackend = '{path}'\nread_only = true\n");
    // The owner loses its disk, reads the shared path too, or has a path that follows its disk.
    for own in [reader("b.img"), reader("b.img") + &reader("a.img"), reader("stable.img")] {
        let scratch = Scratch::new();
        scratch.write("a.img", [7; 4096]);
        scratch.write("b.img", [8; 4096]);
        fs::hard_link(scratch.path("b.img"), scratch.path("stable.img")).unwrap();
        let tables = [("one", reader("a.img")), ("two", reader("a.img")), ("owner", own.clone())];
        let tables = tables.map(|(name, disks)| OPEN_SUBSYSTEM.replace("disks", name) + &disks);
        scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{}", tables.concat()));
        let mut server = scratch.serve("--config a.toml");
        let mut absent = Vec::new();
        for name in ["one", "two", "owner"] {
            server.nqn = name.parse().unwrap();
            absent.push(server.open(1).await);
        }
        drop(server);
        for (from, to) in [("a.img", "c.img"), ("b.img", "a.img"), ("c.img", "b.img")] {
            fs::rename(scratch.path(from), scratch.path(to)).unwrap();
        }

        let mut server = scratch.serve("--config a.toml");
        for name in ["one", "two"] {
            server.nqn = name.parse().unwrap();
            let host = server.connect_as(HOST).await.unwrap();
            assert_eq!(host.namespaces().await.unwrap(), [], "{name} beside {own}");
        }
        assert!(scratch.admin("status --interval 0").contains("was in use in owner"));
    }
}

#[test]
fn readers_of_a_file_must_open_it_alike() {
    let scratch = Scratch::new();
    scratch.write("a.img", [7; 4096]);
    let disk = "[[subsystem.namespace]]\nbackend = 'a.img'\nread_only = true\n";
    let [one, two] = ["one", "two"].map(|it| OPEN_SUBSYSTEM.replace("disks", it) + disk);
    for setting in ["direct = false", "engine = 'threads'"] {
        scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{one}{two}{setting}\n"));
        for message in [scratch.refusal("--config a.toml"), scratch.fail("check a.toml")] {
            assert!(message.contains("need the same `direct` and `engine`"), "{message}");
        }
    }
}

#[tokio::test]
async fn a_disk_does_not_gain_an_eui64_under_its_host() {
    let (scratch, server) = start("[[subsystem.namespace]]\nbackend = 'null:1M'\n");
    let _host = server.open(1).await;
    scratch.write("a.toml", scratch.read("a.toml") + "eui64 = '00:11:22:33:44:55:66:77'\n");
    for command in ["reload", "upgrade"] {
        let message = scratch.admin_fails(command);
        assert!(message.contains("would become another disk"), "{message}");
    }
}
