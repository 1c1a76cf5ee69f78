use nvme_proto::{Lba, Nsid, Status};
use nvmeof_host::Error;

use crate::harness::{HOST, PORT, Scratch};

const LISTEN: &str = "--listen tcp://127.0.0.1:0";

#[tokio::test]
async fn by_default_it_serves_a_gibibyte_of_memory_and_says_how_to_connect() {
    let scratch = Scratch::new();
    let server = scratch.serve(LISTEN);
    let (port, nqn) = (server.address.socket().port(), &server.nqn);
    assert_eq!(server.ready, format!("ready on tcp://127.0.0.1:{port}"));
    assert_eq!(server.connect, format!("nvme connect -t tcp -a 127.0.0.1 -s {port} -n {nqn}"));
    let (_controller, disk) = server.open(1).await;
    assert_eq!((disk.info().blocks, disk.info().block_size), (1 << 21, 512));
    assert!(scratch.path(".local/state/reference-server/server").exists());
    assert_eq!(server.terminate().code(), Some(0));
}

#[tokio::test]
async fn a_file_keeps_its_data_and_ids_and_memory_gets_new_ones() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    let first = scratch.serve(&format!("{LISTEN} --block-size 4096 a.img memory:1M"));
    let ((_one, file), (_two, memory)) = (first.open(1).await, first.open(2).await);
    file.write(Lba(3), &[7; 4096]).await.unwrap();
    let nqn = first.nqn.clone();
    drop(first);

    // Neither its name nor its position is part of a disk's identity, or decides its id.
    std::fs::rename(scratch.path("a.img"), scratch.path("b.img")).unwrap();
    let second = scratch.serve(&format!("{LISTEN} --block-size 4096 memory:1M b.img"));
    let ((_one, new_memory), (_two, same_file)) = (second.open(2).await, second.open(1).await);
    assert_eq!(second.nqn, nqn);
    assert_eq!(same_file.info().identifiers, file.info().identifiers);
    assert_ne!(new_memory.info().identifiers.uuid, memory.info().identifiers.uuid);
    assert_eq!(same_file.read(Lba(3), 1).await.unwrap()[..], [7; 4096]);
}

#[tokio::test]
async fn two_machines_with_one_command_share_no_name_or_id() {
    let mut seen = Vec::new();
    for scratch in [Scratch::new(), Scratch::new()] {
        scratch.disk("a.img", 1 << 20);
        let server = scratch.serve(&format!("{LISTEN} a.img"));
        seen.push((server.nqn.clone(), server.open(1).await.1.info().identifiers));
    }
    assert_ne!(seen[0].0, seen[1].0);
    assert_ne!(seen[0].1.uuid, seen[1].1.uuid);
    assert_ne!(seen[0].1.nguid, seen[1].1.nguid);
}

#[tokio::test]
async fn only_listed_hosts_get_in_and_a_file_lists_none_by_default() {
    let is_refused = |result| matches!(result, Err(Error::Refused(it)) if it.status().code() == Status::CONNECT_INVALID_HOST);
    let scratch = Scratch::new();
    let server = scratch.serve(&format!("{LISTEN} --allow-host {HOST} null:1T"));
    assert!(server.connect_as(HOST).await.is_ok());
    assert!(is_refused(server.connect_as("nqn.2026-12.example:stranger").await));
    drop(server);

    scratch.write("server.toml", format!("{PORT}[[subsystem]]\nnqn = 'closed'\n"));
    assert!(is_refused(scratch.serve("--config server.toml").connect_as(HOST).await));
}

#[tokio::test]
async fn every_setting_of_a_file_saved_on_windows_reaches_the_host() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("etc")).unwrap();
    scratch.disk("etc/a.img", 1 << 20);
    let text = r#"
        state_dir = "state"
        limits = { io_queues = 3, queue_depth = 64, worker_memory = "8 MiB", poll_microseconds = 10000 }
        [[port]]
        listen = "TCP://[::1]:0"
        tls = "off"
        tos = 104
        ana = { 1 = "inaccessible", 2 = "Non-Optimized" }
        [[subsystem]]
        nqn = "nqn.2026-12.example:datasets"
        hosts = ["nqn.2026-12.example:host"]
        cntlid = [1000, 1999]
        serial = "LAB0001"
        model = "Lab storage"
        [[subsystem.namespace]]
        backend = "a.img"
        nsid = 7
        block_size = 4096
        uuid = "91FDBA0D-F87B-4C25-B80F-DB7BE1418B9E"
        nguid = "none"
        ana_group = 2
        read_only = true
        direct = false
        engine = "threads"
        [[subsystem.namespace]]
        backend = "null:1G"
        hosts = []
    "#;
    scratch.write("etc/server.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let server = scratch.serve("--config etc/server.toml");
    let (controller, disk) = server.open(7).await;
    let (identity, info) = (controller.identity(), disk.info());
    assert_eq!(
        (identity.sn.as_str(), identity.mn.as_str()),
        (Some("LAB0001"), Some("Lab storage"))
    );
    assert_eq!((controller.id().0, identity.maxcmd.get()), (1000, 64));
    assert_eq!(controller.namespaces().await.unwrap(), [Nsid(7)]);
    assert_eq!(
        (info.blocks, info.block_size, info.ana_group, info.read_only),
        (256, 4096, 2, true)
    );
    assert_eq!(
        info.identifiers.uuid,
        Some(0x91fdba0d_f87b_4c25_b80f_db7be1418b9e_u128.to_be_bytes())
    );
    assert_eq!(info.identifiers.nguid, None);
    assert_eq!(disk.read(Lba(0), 1).await.unwrap()[..], [0; 4096]);
    assert!(scratch.path("etc/state/server").exists());
}
