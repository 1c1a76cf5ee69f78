//! What the server remembers for hosts that outlive it, and the commands that settle doubts.

use std::fs;

use nvme_proto::{Lba, Nsid};
use nvmeof_host::Controller;
use serde_json::Value;

use crate::harness::{HOST, OPEN_SUBSYSTEM, PORT, Scratch, Server};

const FLAGS: &str = "--listen tcp://127.0.0.1:0 --state-dir state";

fn configure(scratch: &Scratch, namespaces: &[&str]) {
    let namespaces = namespaces.iter().map(|it| format!("[[subsystem.namespace]]\n{it}\n"));
    let namespaces = String::from_iter(namespaces);
    scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{OPEN_SUBSYSTEM}{namespaces}"));
}

fn with_disks() -> Scratch {
    let scratch = Scratch::new();
    ["a.img", "b.img", "c.img"].into_iter().for_each(|name| scratch.disk(name, 1 << 20));
    scratch
}

fn first_namespace(scratch: &Scratch) -> Value {
    let status = scratch.run("status --interval 0 --json --state-dir state");
    serde_json::from_str::<Value>(&status).expect("JSON")["subsystems"][0]["namespaces"][0].take()
}

async fn listed(server: &Server) -> (Controller, Vec<u32>) {
    let host = server.connect_as(HOST).await.expect("the host is allowed");
    let ids = host.namespaces().await.expect("a list").iter().map(|id| id.0).collect();
    (host, ids)
}

#[tokio::test]
async fn one_file_after_another_is_served_at_once_under_an_id_that_no_host_holds() {
    let scratch = with_disks();
    for (disk, nsid) in [("a.img", 1), ("b.img", 2), ("a.img", 1), ("memory:1M", 3)] {
        let server = scratch.serve(&format!("{FLAGS} {disk}"));
        let (_host, ids) = listed(&server).await;
        assert_eq!(ids, [nsid], "{disk}");
        assert!(server.terminate().success());
    }
}

#[tokio::test]
async fn a_swapped_file_is_down_with_its_cause_until_it_is_accepted() {
    for engine in ["auto", "threads"] {
        let scratch = with_disks();
        configure(&scratch, &[&format!("backend = 'a.img'\nnsid = 1\nengine = '{engine}'")]);
        let server = scratch.serve("--config a.toml");
        let _absent = server.open(1).await;
        drop(server);
        fs::rename(scratch.path("b.img"), scratch.path("a.img")).unwrap();

        let mut server = scratch.serve("--config a.toml");
        let log = server.log_until("a.img) is down");
        let table = scratch.run("status --interval 0 --config a.toml");
        let warnings = scratch.command("reload --config a.toml").output().unwrap().stderr;
        for text in [log, table, String::from_utf8(warnings).unwrap()] {
            assert!(text.contains("other storage") && text.contains(HOST), "{text}");
            assert!(text.contains("`namespace accept`"), "{text}");
        }
        assert_eq!(first_namespace(&scratch)["state"], "changed");
        assert!(listed(&server).await.1.is_empty());

        assert!(
            scratch.fail("namespace accept disks 2 --config a.toml").contains("no namespace 2")
        );
        let accept = || scratch.run("namespace accept disks 1 --config a.toml");
        let dry = scratch.run("namespace accept disks 1 --dry-run --config a.toml");
        assert!(dry.starts_with("would accept namespace 1 of disks"), "{dry}");
        assert!(accept().starts_with("accepted namespace 1 of disks"));
        assert_eq!(accept(), "there was nothing to accept\n");
        assert_eq!(first_namespace(&scratch)["state"], "up");
        server.open(1).await.1.write(Lba(0), &[7; 512]).await.unwrap();
    }
}

#[tokio::test]
async fn a_request_means_the_id_that_a_disk_has_and_writes_that_out() {
    let scratch = with_disks();
    configure(&scratch, &["backend = 'a.img'", "backend = 'b.img'"]);
    let server = scratch.serve("--config a.toml");
    let _absent = server.open(1).await;
    drop(server);
    configure(&scratch, &["backend = 'b.img'"]);
    let _server = scratch.serve("--config a.toml");

    let admin = |command| scratch.run(&format!("namespace {command} --config a.toml"));
    assert!(admin("remove disks 1 --if-exists").contains("nothing was removed"));
    assert_eq!(admin("add disks b.img --write-cache=false"), "done: namespace 2\n");
    assert!(scratch.read("a.toml").ends_with("'b.img'\nnsid = 2\nwrite_cache = false\n"));
    assert!(admin("remove disks 2").starts_with("removed namespace 2 of disks"));
    assert_eq!(admin("add disks c.img"), "done: namespace 3\n");
    assert!(scratch.read("a.toml").contains("nsid = 3\n"));
}

#[tokio::test]
async fn a_truncated_file_shows_as_failed_and_is_still_doubted_after_a_restart() {
    let scratch = with_disks();
    let server = scratch.serve(&format!("{FLAGS} a.img"));
    let (_host, disk) = server.open(1).await;
    scratch.disk("a.img", 1 << 16);
    disk.read(Lba(1024), 1).await.unwrap_err();
    assert_eq!(first_namespace(&scratch)["state"], "failed");
    drop(server);
    let _server = scratch.serve(&format!("{FLAGS} a.img"));
    assert!(first_namespace(&scratch)["down"].as_str().unwrap().contains("shrunk"));
}

#[tokio::test]
async fn memory_is_not_lost_to_a_change_of_something_else() {
    let scratch = with_disks();
    let (file, memory) = ("backend = 'a.img'", "backend = 'memory:1M'");
    configure(&scratch, &[file, memory]);
    let mut server = scratch.serve("--config a.toml");
    let (controller, disk) = server.open(2).await;
    disk.write(Lba(0), &[7; 512]).await.unwrap();

    // An editor has saved half of the file.
    configure(&scratch, &[file]);
    let before = scratch.read("a.toml");
    for request in ["subsystem add other", "namespace remove disks 1 --force"] {
        let refusal = scratch.fail(&format!("{request} --config a.toml"));
        assert!(refusal.contains("namespace 2 of disks is memory that holds data"), "{refusal}");
        assert_eq!(scratch.read("a.toml"), before);
        server.log_until("not applied");
    }
    configure(&scratch, &[file, "backend = 'memory:2M'"]);
    assert!(server.reload().contains("holds data"));
    // Its position changes.
    configure(&scratch, &[memory]);
    assert!(server.reload().ends_with("configuration applied"));
    assert_eq!(controller.namespaces().await.unwrap(), [Nsid(2)]);
    assert_eq!(disk.read(Lba(0), 1).await.unwrap()[..], [7; 512]);
}

#[tokio::test]
async fn memory_disks_that_differ_only_in_their_hosts_keep_their_data_in_any_order() {
    let scratch = Scratch::new();
    let (own, other) = (
        format!("backend = 'memory:1M'\nhosts = ['{HOST}']"),
        "backend = 'memory:1M'\nhosts = ['other']",
    );
    configure(&scratch, &[&own, other]);
    let mut server = scratch.serve("--config a.toml");
    let (_host, disk) = server.open(1).await;
    disk.write(Lba(0), &[7; 512]).await.unwrap();
    for namespaces in [&[other, &own][..], &[&own]] {
        configure(&scratch, namespaces);
        assert!(server.reload().ends_with("configuration applied"));
        assert_eq!(disk.read(Lba(0), 1).await.unwrap()[..], [7; 512]);
    }
}

/// Runs the server as on a machine with this id, which is in a mount namespace of its own.
fn on_machine(scratch: &Scratch, id: char, arguments: &str) -> std::process::Command {
    scratch.write("machine-id", id.to_string().repeat(32));
    let mut command = std::process::Command::new("unshare");
    let script = r#"mount --bind machine-id /etc/machine-id && exec "$@""#;
    command.args(["--mount", "sh", "-c", script, "-", env!("CARGO_BIN_EXE_reference-server")]);
    command.args(arguments.split_whitespace()).current_dir(scratch.path(""));
    command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped());
    command
}

#[tokio::test]
#[ignore = "needs root, to show the server another machine id"]
async fn a_clone_serves_nothing_until_it_is_adopted_and_a_restarted_container_is_no_clone() {
    let scratch = with_disks();
    let serve = |state| format!("serve --listen tcp://127.0.0.1:0 --state-dir {state} a.img");
    let identify = async |id, state| {
        let server = Server::start(&mut on_machine(&scratch, id, &serve(state)));
        let identifiers = server.open(1).await.1.info().identifiers;
        (server.nqn.clone(), identifiers.uuid)
    };
    let original = identify('1', "state").await;
    assert_eq!(identify('2', "state").await, original);

    for how in ["moved", "cloned"] {
        let mut copy = std::process::Command::new("cp");
        assert!(
            copy.args(["-a", "state", how])
                .current_dir(scratch.path(""))
                .status()
                .unwrap()
                .success()
        );
        let refusal = on_machine(&scratch, '3', &serve(how)).output().unwrap();
        let message = String::from_utf8(refusal.stderr).unwrap();
        assert!(
            message.contains("another /etc/machine-id") && message.contains("--cloned"),
            "{message}"
        );

        let adopt = format!("adopt --state-dir {how} --{how}");
        assert!(on_machine(&scratch, '3', &adopt).output().unwrap().status.success());
        let (nqn, uuid) = identify('3', how).await;
        assert_eq!([nqn == original.0, uuid == original.1], [how == "moved"; 2]);
    }
}
