//! The commands that change and show a running server.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::process::Stdio;

use nvme_proto::{Lba, Nsid};
use nvmeof_host::ConnectOptions;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::{Value, json};

use crate::harness::{HOST, KEY, OPEN_SUBSYSTEM, PORT, Scratch, Server};

const ACL: &str = "system.posix_acl_access";
const NULL: &str = "[[subsystem.namespace]]\nbackend = 'null:1M'\n";

/// A server whose file has a port, the open subsystem `disks`, and then `more`.
pub(crate) fn start(more: &str) -> (Scratch, Server) {
    let scratch = Scratch::new();
    scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{OPEN_SUBSYSTEM}{more}"));
    let server = scratch.serve("--config a.toml");
    (scratch, server)
}

impl Scratch {
    pub(crate) fn admin(&self, arguments: &str) -> String {
        self.run(&format!("{arguments} --state-dir state"))
    }

    pub(crate) fn admin_json(&self, arguments: &str) -> Value {
        let printed = self.admin(&format!("{arguments} --json"));
        let printed = serde_json::from_str(&printed).expect("it is JSON");
        crate::openapi::assert_printed_is_described(arguments, &printed);
        printed
    }

    pub(crate) fn admin_fails(&self, arguments: &str) -> String {
        self.fail(&format!("{arguments} --state-dir state"))
    }
}

#[tokio::test]
async fn changes_reach_hosts_can_be_repeated_and_survive_a_restart() {
    let (scratch, mut server) = start("");
    scratch.disk("a.img", 1 << 20);
    for (command, printed) in [
        (
            "subsystem add lab/1%?# --serial LAB1 --cntlid 100 199",
            "added subsystem lab/1%?#: cntlid = [100, 199], serial = \"LAB1\"\n",
        ),
        (
            &format!("host add {HOST} --subsystem lab/1%?#"),
            &*format!("changed subsystem lab/1%?#: hosts gains {HOST:?}\n"),
        ),
        ("namespace add lab/1%?# memory:1M", "done: namespace 1\n"),
        ("namespace add lab/1%?# a.img --block-size 4K --ana-group 2", "done: namespace 2\n"),
        (
            "port add tcp://127.0.0.2:0 --subsystem disks --tos 8",
            "added port tcp://127.0.0.2:0: subsystems = [\"disks\"], tos = 8\n",
        ),
        (
            "port ana tcp://127.0.0.1:0 inaccessible",
            "changed port tcp://127.0.0.1:0: ana.1 = \"inaccessible\" (was unset)\n",
        ),
        (
            "subsystem remove disks",
            "changed port tcp://127.0.0.2:0: subsystems loses \"disks\"\nremoved subsystem disks: allow_any_host = true\n",
        ),
    ] {
        assert_eq!(scratch.admin(command), printed);
        let file = scratch.read("a.toml");
        assert_eq!(scratch.admin_json(command)["changed"], false, "{command}");
        assert_eq!(scratch.read("a.toml"), file);
    }
    let lists = || {
        ["port", "subsystem", "namespace", "host"].map(|it| scratch.admin(&format!("{it} list")))
    };
    let before = lists();
    assert_eq!(
        before[0],
        "PORT               TLS  TOS  ANA             RETIRED  SUBSYSTEMS\n\
         tcp://127.0.0.1:0  off  -    1=inaccessible  no       all\n\
         tcp://127.0.0.2:0  off  8    -               no       -\n"
    );
    server.nqn = "lab/1%?#".parse().unwrap();
    let (controller, disk) = server.open(2).await;
    assert_eq!((controller.id().0, controller.identity().sn.as_str()), (100, Some("LAB1")));
    disk.write(Lba(0), &[7; 4096]).await.unwrap();
    assert_eq!(server.terminate().code(), Some(0));

    let mut server = scratch.serve("--config a.toml");
    server.nqn = "lab/1%?#".parse().unwrap();
    assert_eq!(lists(), before);
    assert_eq!(server.open(2).await.1.read(Lba(0), 1).await.unwrap()[..], [7; 4096]);
    let controller = server.connect_as(HOST).await.unwrap();
    let on_lost_path =
        async { controller.open_queue(8).await?.namespace(Nsid(1)).await?.read(Lba(0), 1).await };
    assert!(on_lost_path.await.is_err());
    scratch.admin("port remove tcp://127.0.0.2:0");
    assert_eq!(scratch.admin_json("status --interval 0")["ports"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn removing_a_namespace_loses_no_data_and_renumbers_no_other() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    let disks = ["a.img", "memory:1M"].map(|it| NULL.replace("null:1M", it)).concat();
    scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{OPEN_SUBSYSTEM}{disks}"));
    let server = scratch.serve("--config a.toml");
    let ((controller, file), (_other, memory)) = (server.open(1).await, server.open(2).await);
    file.write(Lba(0), &[1; 512]).await.unwrap();
    memory.write(Lba(0), &[2; 512]).await.unwrap();

    scratch.admin("namespace remove disks 1 --force");
    assert_eq!(controller.namespaces().await.unwrap(), [Nsid(2)]);
    let data = fs::read(scratch.path("a.img")).unwrap();
    assert_eq!((data.len(), &data[..512]), (1 << 20, &[1; 512][..]));
    assert!(scratch.admin_fails("namespace remove disks 2").contains("lost; use --force"));
    assert!(scratch.admin_fails("subsystem remove disks").contains("use --force"));
    assert_eq!(memory.read(Lba(0), 1).await.unwrap()[..], [2; 512]);
    assert_eq!(scratch.admin("namespace add disks null:1M"), "done: namespace 3\n");
    assert_eq!(scratch.admin("namespace add disks a.img"), "done: namespace 1\n");
    scratch.admin("namespace remove disks 2 --force");
    assert_eq!(controller.namespaces().await.unwrap(), [Nsid(1), Nsid(3)]);
}

#[tokio::test]
async fn a_change_that_cannot_be_applied_changes_neither_file_nor_server() {
    let (scratch, server) = start(NULL);
    scratch.disk("held.img", 1 << 20);
    let _other = scratch.serve("--listen tcp://127.0.0.1:0 --state-dir other held.img");
    let (controller, _disk) = server.open(1).await;
    let state = || {
        let modified = fs::metadata(scratch.path("a.toml")).unwrap().modified().unwrap();
        (scratch.read("a.toml"), modified, scratch.files(), scratch.admin_json("subsystem list"))
    };
    let before = state();
    for (command, cause) in [
        // These two fail only once the file has been replaced.
        (&*format!("port add {}", server.address), "in use"),
        ("namespace add disks null:1M --block-size 4096", "would become another disk"),
        ("namespace add disks missing.img", "missing.img: No such file"),
        ("namespace add disks held.img", "in use"),
        ("namespace add disks null:2M --nsid 0", "from 1 to 4294967294"),
        ("namespace add disk null:2M", "did you mean `disks`?"),
        ("port remove tcp://127.0.0.1:0", "is the only port"),
        ("host add x --dhchap-key DHHC-1:00:c2VjcmV0:", "dhchap_key"),
    ] {
        let message = scratch.admin_fails(command);
        assert!(message.contains(cause) && !message.contains("c2VjcmV0"), "{command}: {message}");
        assert_eq!(state(), before, "{command}");
    }
    fs::set_permissions(scratch.path("a.toml"), Permissions::from_mode(0o444)).unwrap();
    assert!(scratch.admin_fails("namespace add disks null:2M").contains("it is read-only"));
    assert_eq!(state(), before);
    assert_eq!(controller.namespaces().await.unwrap(), [Nsid(1)]);
}

#[test]
fn the_file_keeps_its_mode_owner_link_line_endings_and_comments() {
    let scratch = Scratch::new();
    let text =
        format!("\u{feff}# Ours.\nstate_dir = 'state' # Here.\n{PORT}{OPEN_SUBSYSTEM}{NULL}");
    scratch.write("real.toml", text.replace('\n', "\r\n"));
    let real = scratch.path("real.toml");
    symlink("real.toml", scratch.path("a.toml")).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    if chown(&real, Some(12), Some(34)).is_err() {
        test_support::skip("giving the file another owner needs root");
    }
    // The owner, user 56 and the mask, and nothing for the group or others.
    let entries = [[0x6_0001, !0], [0x4_0002, 56], [0x04, !0], [0x4_0010, !0], [0x20, !0]];
    let acl =
        Vec::from_iter([2u32].iter().chain(entries.as_flattened()).flat_map(|it| it.to_le_bytes()));
    if setxattr(&real, ACL, &acl, XattrFlags::empty()).is_err() {
        test_support::skip("this file system has no ACLs");
    }
    let access = || {
        let (found, mut acl) = (fs::metadata(&real).unwrap(), [0; 64]);
        _ = getxattr(&real, ACL, &mut acl);
        (found.mode(), found.uid(), found.gid(), acl)
    };
    let (before, _server) = (access(), scratch.serve("--config a.toml"));

    scratch.admin("subsystem add more");
    let expected = format!("{text}nsid = 1\n\n[[subsystem]]\nnqn = \"more\"\n");
    assert_eq!(scratch.read("real.toml"), expected.replace('\n', "\r\n"));
    assert!(scratch.path("a.toml").is_symlink());
    assert_eq!(access(), before);
    assert_eq!(scratch.files(), ["a.toml", "real.toml", "state"]);
}

#[test]
fn edits_by_hand_are_kept_and_reload_says_what_is_wrong_with_them() {
    let memory = NULL.replace("null", "memory");
    let (scratch, _server) = start(&memory.repeat(2));
    let text = scratch.read("a.toml");
    for (edited, cause) in [
        (format!("{text}[[subsystem]]\nnqm = 'x'"), "a.toml, line 12: unknown setting `nqm`"),
        (format!("{text}[[subsystem"), "a.toml, line 11"),
        (text.replacen(&memory, "", 1), "cannot tell which memory disk"),
    ] {
        scratch.write("a.toml", &edited);
        for command in ["reload", "subsystem add by-command"] {
            let message = scratch.fail(&format!("{command} --config a.toml"));
            assert!(message.contains(cause), "{message}");
            assert_eq!(scratch.read("a.toml"), edited);
        }
    }
    scratch.write("a.toml", format!("{text}[[subsystem]]\nnqn = 'by-hand'\n"));
    let outcome = scratch.admin_json("subsystem add by-command");
    assert!(outcome["warnings"][0].as_str().unwrap().ends_with("by hand are applied too"));
    let status = scratch.admin_json("status --interval 0");
    let names: Vec<_> =
        status["subsystems"].as_array().unwrap().iter().map(|it| &it["nqn"]).collect();
    assert_eq!(names, ["by-command", "by-hand", "disks"]);
    assert_eq!(scratch.admin_json("reload"), json!({ "changed": false, "warnings": [] }));
}

#[test]
fn a_change_that_does_less_than_it_seems_to_gets_a_warning() {
    let (scratch, _server) = start("");
    let warning = |command| scratch.admin_json(command)["warnings"][0].to_string();
    scratch.admin(&format!("host add gpu-1 --dhchap-key {KEY}"));
    assert!(warning("host remove gpu-1").contains("is locked out"));
    // No machine has this address, which is kept for documentation.
    assert!(warning("port add tcp://203.0.113.77:0").contains("is down"));
}

#[test]
fn concurrent_changes_are_all_made() {
    let (scratch, _server) = start("");
    // Each of 12 disks is asked for twice.
    let adding = (0..24).map(|index| {
        let command = format!("namespace add disks null:{}M --state-dir state", 1 + index % 12);
        scratch.command(&command).stdout(Stdio::null()).spawn().unwrap()
    });
    for mut child in adding.collect::<Vec<_>>() {
        assert!(child.wait().unwrap().success());
    }
    let listed = scratch.admin_json("namespace list disks");
    assert_eq!(listed.as_array().unwrap().len(), 12);
    let in_file: Value = serde_json::from_str(&scratch.run("check a.toml --json")).unwrap();
    assert_eq!(in_file["subsystems"][0]["namespaces"], listed);
}

#[tokio::test]
async fn a_key_goes_in_is_demanded_and_never_comes_out() {
    let (scratch, mut server) = start("");
    scratch.admin("subsystem add disks --allow-host other");
    let mut adding = scratch.command(&format!(
        "host add {HOST} --subsystem disks --dhchap-key - --dhchap-group null --state-dir state"
    ));
    let mut adding =
        adding.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    write!(adding.stdin.take().unwrap(), "{KEY}\r\n").unwrap();
    assert!(adding.wait().unwrap().success());

    assert!(server.connect_as(HOST).await.is_err());
    let mut options = ConnectOptions::new(HOST.parse().unwrap());
    options.dhchap_key = Some(KEY.parse().unwrap());
    let connect = || server.connect_with(options.clone());
    let controller = connect().await.unwrap();
    let mut host = json!({ "nqn": HOST, "subsystems": ["disks"], "keys": ["dhchap_key"] });
    host["key_digest"] = "9ef2313c1ae270af".into();
    assert_eq!(scratch.admin_json("host list")[0], host);
    let status = scratch.admin_json("status --interval 0");
    assert_eq!(status["subsystems"][0]["controllers"][0]["authenticated"], true);

    scratch.admin(&format!("host remove {HOST}"));
    controller.closed().await;
    assert!(connect().await.is_err() && server.connect_as(HOST).await.is_err());
    let shown = [status.to_string(), scratch.read("a.toml"), server.log_until("removed host")];
    assert!(!shown.concat().contains(&KEY[10..30]));
}

#[tokio::test]
async fn status_shows_who_does_what_in_plain_text_and_a_host_can_be_disconnected() {
    let (scratch, mut server) = start(NULL);
    let (name, escaped) = ("evil\u{202e}\u{200b}", r"evil\u{202e}\u{200b}");
    let controller = server.connect_as(name).await.unwrap();
    let disk = controller.open_queue(8).await.unwrap().namespace(Nsid(1)).await.unwrap();
    disk.write(Lba(0), &[0; 1024]).await.unwrap();
    let watch = |flags: &str| {
        let mut command =
            scratch.command(&format!("status --interval 0.5 --state-dir state {flags}"));
        tokio::task::spawn_blocking(move || String::from_utf8(command.output().unwrap().stdout))
    };
    let (tables, json) = (watch(""), watch("--json"));
    while !(tables.is_finished() && json.is_finished()) {
        disk.read(Lba(0), 8).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
    let (tables, json) = (tables.await.unwrap().unwrap(), json.await.unwrap().unwrap());
    assert!(tables.is_ascii() && json.is_ascii());
    assert!(tables.contains(&format!("by {escaped}")) && tables.contains("null:1MiB"), "{tables}");

    let status: Value = serde_json::from_str(&json).unwrap();
    let (seen, io) = (
        &status["subsystems"][0]["controllers"][0],
        &status["subsystems"][0]["namespaces"][0]["io"],
    );
    assert_eq!([&seen["host"], &seen["port"]], [name, &server.address.to_string()]);
    assert_eq!([&seen["io_queues"], &io["write"]["commands"], &io["write"]["bytes"]], [1, 1, 1024]);
    let rate = |operation: &str, of: &str| io[operation]["rate"][of].as_f64().unwrap();
    let size = rate("read", "bytes_per_second") / rate("read", "commands_per_second");
    assert!((3000.0..5000.0).contains(&size), "{size}");
    assert_eq!(rate("write", "commands_per_second"), 0.0);

    let disconnect = |flags| {
        scratch.admin_json(&format!("host disconnect {name} {flags}"))["disconnected"].clone()
    };
    assert_eq!(disconnect("--subsystem other --if-exists"), 0);
    assert_eq!(disconnect("--subsystem disks"), 1);
    controller.closed().await;
    let log = server.log_until("disconnecting");
    assert!(log.is_ascii() && log.contains(escaped), "{log}");
}

#[tokio::test]
async fn status_shows_the_ana_state_of_each_path() {
    let grouped = format!("{NULL}ana_group = 2\n");
    let (scratch, server) =
        start(&[NULL, NULL, &grouped, &NULL.replace("null:1M", "gone.img")].concat());
    scratch.admin("port ana tcp://127.0.0.1:0 non-optimized --group 2");
    scratch.admin("port add tcp://127.0.0.2:0 --discovery-only");
    let status = scratch.admin_json("status --interval 0");
    let path = json!({ "port": server.address.to_string(), "ana_state": "non-optimized" });
    assert_eq!(status["subsystems"][0]["namespaces"][2]["paths"], json!([path]));
    let text = scratch.admin("status --interval 0");
    let rows = text.lines().filter_map(|it| it.strip_prefix(&format!("  {}", server.address)));
    let rows: Vec<_> = rows.map(|it| Vec::from_iter(it.split_whitespace()).join(" ")).collect();
    assert_eq!(rows, ["inaccessible 1 4", "non-optimized 2 3", "optimized 1 1-2"]);
}

#[tokio::test]
async fn invalid_commands_are_traced_to_their_host_in_few_lines() {
    let (scratch, mut server) = start(NULL);
    let ((_controller, disk), _innocent) = (server.open(1).await, server.connect_as("other").await);
    scratch.admin("namespace add disks null:1M --read-only");
    for _ in 0..300 {
        disk.write(Lba(7), &[0; 512]).await.unwrap_err();
    }
    let status = scratch.admin_json("status --interval 0");
    let counts =
        [0, 1].map(|it| status["subsystems"][0]["controllers"][it]["invalid_commands"].clone());
    assert_eq!(counts, [300, 0]);
    let last = "I/O opcode 01h, nsid 1, cdw10-12 7h 0h 0h";
    assert!(
        scratch
            .admin("status --interval 0")
            .contains(&format!("300 invalid commands, last {last}"))
    );
    let log = server.log_until("invalid command 256 ");
    let lines: Vec<_> = log.lines().filter(|it| it.contains("invalid command")).collect();
    assert!(
        lines.len() == 10 && lines.iter().all(|it| it.contains(HOST) && it.contains(last)),
        "{log}"
    );
}

#[test]
fn a_server_that_was_started_with_flags_shows_its_status_and_refuses_changes() {
    let scratch = Scratch::new();
    let server = scratch.serve("--listen tcp://127.0.0.1:0 --state-dir state");
    assert!(scratch.admin("status --interval 0").contains(&format!("Subsystem {}", server.nqn)));
    assert!(scratch.admin_fails("subsystem add more").contains("started with flags"));
    scratch.admin("reload");
}

#[test]
fn man_pages_and_completions_are_generated() {
    let scratch = Scratch::new();
    scratch.run("generate out");
    assert!(scratch.read("out/man/reference-server-namespace-add.1").contains(r"\-\-ana\-group"));
    assert!(scratch.read("out/completions/reference-server.bash").contains("--dhchap-key-file"));
    assert!(!scratch.run("--help").contains("generate"));
}
