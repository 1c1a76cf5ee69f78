//! Replacing the program while hosts stay connected.

mod formats;
mod kills;
mod load;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use nvme_proto::Lba;
use nvme_proto::nvm::{PersistChange, ReservationType};
use nvmeof_host::ConnectOptions;
use nvmeof_tcp::Tcp;
use rustix::process::Signal;

use self::load::Load;
use crate::admin::start;
use crate::harness::{HOST, KEY, Scratch, Server, Successor, until};
use crate::metrics::{free_address, scrape};

const PROGRAM: &str = env!("CARGO_BIN_EXE_reference-server");
const TLS_KEY: &str = "NVMeTLSkey-1:01:jYqD57hbsRXB9dgz2BzOiKnRaoquFbhU9hUdXV1lENoLvJv/:";
/// A file and memory, which a [`Load`] shares among its hosts.
const DISKS: &str = "[[subsystem.namespace]]\nbackend = 'a.img'\n\
                     [[subsystem.namespace]]\nbackend = 'memory:16MiB'\n";

impl Scratch {
    pub(crate) fn upgrade(&self) -> Successor {
        Successor::new(self.admin_json("upgrade")["pid"].as_u64().expect("a process id") as u32)
    }

    fn script(&self, name: &str, text: &str) {
        self.write(name, format!("#!/bin/sh\n{text}\n"));
        fs::set_permissions(self.path(name), Permissions::from_mode(0o755)).expect("it is there");
    }

    fn make_private(&self, name: &str) {
        fs::set_permissions(self.path(name), Permissions::from_mode(0o600)).expect("it is there");
    }

    fn is_locked(&self, name: &str) -> bool {
        File::open(self.path(name)).expect("it is there").try_lock().is_err()
    }
}

/// A server with [`DISKS`], and keys for the hosts `dhchap`, `concat` and `tls`.
fn start_with_disks(first_lines: &str) -> (Scratch, Server) {
    let scratch = Scratch::new();
    scratch.disk("a.img", 16 << 20);
    scratch.write(
        "a.toml",
        format!(
            "state_dir = 'state'\n{first_lines}
            [[port]]\nlisten = 'tcp://127.0.0.1:0'\ntls = 'optional'
            [[host]]\nnqn = 'dhchap'\ndhchap_key = '{KEY}'
            [[host]]\nnqn = 'concat'\ndhchap_key = '{KEY}'
            [[host]]\nnqn = 'tls'\ntls_key = '{TLS_KEY}'
            [[subsystem]]\nnqn = 'disks'\nallow_any_host = true\n{DISKS}"
        ),
    );
    scratch.make_private("a.toml");
    let server = Server::start(
        scratch
            .command("serve --config a.toml")
            .env("RUST_LOG", "info,nvmeof_target::control::handover=debug"),
    );
    (scratch, server)
}

fn host(name: &str) -> (Tcp, ConnectOptions) {
    let mut options = ConnectOptions::new(name.parse().expect("an NQN"));
    options.dhchap_key = ["dhchap", "concat"].contains(&name).then(|| KEY.parse().expect("a key"));
    options.tls_key = (name == "tls").then(|| TLS_KEY.parse().expect("a key"));
    (options.concatenate, options.sq_flow_control) = (name == "concat", name != "digests");
    options.keep_alive = std::time::Duration::ZERO;
    let has_digests = name == "digests";
    (Tcp::default().with_header_digest(has_digests).with_data_digest(has_digests), options)
}

#[test]
fn busy_hosts_of_every_kind_notice_nothing() {
    let (scratch, server) = start_with_disks("");
    let load = Load::start(&server, &["plain", "digests", "dhchap", "tls", "concat"]);
    let mut successors = Vec::new();
    for _ in 0..8 {
        load.goes_on();
        successors.push(scratch.upgrade());
        assert!(scratch.is_locked("a.img") && scratch.is_locked("state"));
    }
    load.goes_on();
    load.finish().expect("no connection broke");
    assert_eq!(server.wait().code(), Some(0));

    let last = successors.pop().unwrap();
    until("the earlier ones have ended", || successors.iter().all(Successor::has_ended));
    last.signal(Signal::TERM);
    until("the last has ended", || last.has_ended());
    assert!(!scratch.is_locked("a.img") && !scratch.path("state/admin.sock").exists());
}

#[tokio::test]
async fn it_applies_what_needed_a_restart_and_keeps_the_rest() {
    let metrics = free_address("127.0.94.22");
    let (scratch, server) = start_with_disks(&format!("metrics = '{metrics}'\ncores = [0]"));
    let (_controller, disk) = server.open(1).await;
    disk.register(5, PersistChange::Keep).await.unwrap();
    disk.acquire(5, ReservationType::WriteExclusive).await.unwrap();
    disk.write(Lba(0), &[1; 512]).await.unwrap();
    let (tcp, options) = host("concat");
    let keyed = nvmeof_host::Controller::connect(
        std::sync::Arc::new(tcp),
        server.address,
        &server.nqn,
        &options,
    );
    let keyed = keyed.await.unwrap();
    let security =
        || scratch.admin_json("status --interval 0")["subsystems"][0]["controllers"][1].clone();
    let before = security();

    let text = scratch.read("a.toml").replace("cores = [0]", "admin_socket = 'new.sock'");
    scratch.write("a.toml", text + "[limits]\nqueue_depth = 32\n");
    let printed = scratch.admin("upgrade");
    assert!(printed.contains("has taken over 3 connections"), "{printed}");
    let about =
        nvmeof_admin::Client::connect(scratch.path("new.sock")).await.unwrap().about().await;
    let successor = Successor::new(about.unwrap().pid);
    assert!(printed.contains(&format!("process {} ", successor.pid)), "{printed}");
    assert!(!scratch.path("state/admin.sock").exists());

    let other = server.connect_as("other").await.unwrap();
    assert_eq!(other.capabilities().mqes(), 31);
    let theirs = other.open_queue(8).await.unwrap().namespace(nvme_proto::Nsid(1)).await.unwrap();
    assert!(theirs.write(Lba(0), &[2; 512]).await.is_err());
    disk.write(Lba(1), &[3; 512]).await.unwrap();
    disk.flush().await.unwrap();
    // A further queue needs the key that was generated for the first.
    keyed.open_queue(8).await.unwrap();
    let status: serde_json::Value =
        serde_json::from_str(&scratch.run("status --interval 0 --json --socket new.sock")).unwrap();
    let after = &status["subsystems"][0]["controllers"][1];
    assert_eq!((&after["security"], &after["key"]), (&before["security"], &before["key"]));
    let series = format!(
        r#"nvmeof_io_commands_total{{subsystem="disks",nsid="1",host="{HOST}",op="write"}} 2"#
    );
    assert!(scrape(metrics).contains(&series));
}

#[tokio::test]
async fn it_counts_the_hosts_that_the_new_configuration_disconnects() {
    let list = format!("hosts = ['{HOST}']");
    let key = format!("[[host]]\nnqn = 'other'\ndhchap_key = '{KEY}'\n[[subsystem]]");
    for (old, new, connections, disconnected) in [
        ("allow_any_host = true", &*list, 2, 1),
        ("[[subsystem]]", &*key, 2, 1),
        ("tls = 'optional'", "tls = 'optional'\ntos = 32", 0, 2),
    ] {
        let (scratch, server) = start_with_disks("");
        let (_controller, disk) = server.open(1).await;
        let _other = server.connect_as("other").await.unwrap();
        scratch.write("a.toml", scratch.read("a.toml").replace(old, new));

        let outcome = scratch.admin_json("upgrade");
        let _successor = Successor::new(outcome["pid"].as_u64().unwrap() as u32);
        assert_eq!(outcome["disconnected"], disconnected, "{new}");
        let says = |field: &str, words: String| outcome[field].to_string().contains(&words);
        assert!(says("changes", format!("taken over {connections} connections")), "{outcome}");
        assert!(says("warnings", format!("{disconnected} controllers were disc")), "{outcome}");
        assert_eq!(disk.read(Lba(0), 1).await.is_ok(), connections > 0, "{new}");
    }
}

#[tokio::test]
async fn a_server_that_was_started_with_flags_keeps_its_memory() {
    let scratch = Scratch::new();
    let server =
        scratch.serve("--state-dir state --listen tcp://127.0.0.1:0 memory:1M null:1M memory:1M");
    let (first, second) = (server.open(1).await, server.open(3).await);
    first.1.write(Lba(7), &[1; 512]).await.unwrap();
    second.1.write(Lba(7), &[2; 512]).await.unwrap();
    let _successors = [scratch.upgrade(), scratch.upgrade()];
    assert_eq!(first.1.read(Lba(7), 1).await.unwrap()[..], [1; 512]);
    assert_eq!(second.1.read(Lba(7), 1).await.unwrap()[..], [2; 512]);
    scratch.admin("reload");
    assert_eq!(server.open(3).await.1.info(), second.1.info());
}

#[test]
fn the_old_program_carries_on_and_says_why() {
    let (scratch, server) = start_with_disks("");
    let (load, good) = (Load::start(&server, &["plain", "tls"]), scratch.read("a.toml"));
    let fails = |arguments: &str, cause: &str| {
        let error = scratch.admin_fails(&format!("upgrade {arguments}"));
        assert!(error.contains("the server carries on") && error.contains(cause), "{error}");
        assert!(scratch.is_locked("a.img"));
        load.goes_on();
    };
    fails("--program missing", "No such file");
    scratch.script("dies", "exit 3");
    fails("--program dies", "exit status: 3");
    scratch.script("chatty", "echo 'this is not the program that was meant' >&0; exec sleep 60");
    fails("--program chatty", "no handover");
    scratch.write("later.bin", formats::message("\"hello\"", "[7,8]"));
    scratch.script("later", "cat later.bin >&0; exec sleep 60");
    fails("--program later", "does not understand state of format 1");
    fs::set_permissions(scratch.path("dies"), Permissions::from_mode(0o757)).unwrap();
    fails("--program dies", "every user may write to it");

    for (text, cause) in [
        (format!("misspelt = 1\n{good}"), "a.toml, line 1"),
        (good.replace("'state'", "'other'"), "another state directory"),
        (good.replace("16MiB", "32MiB"), "namespace 2 of disks"),
        (good.replace("'a.img'", "'b.img'\nnsid = 1"), "would be down"),
        (format!("{good}[limits]\nconnections = 2\n"), "the 2 connections"),
    ] {
        scratch.write("a.toml", text);
        fails("", cause);
    }
    scratch.write("a.toml", good);
    let _successor = scratch.upgrade();
    load.goes_on();
    load.finish().expect("no connection broke");
}

#[test]
fn a_program_that_is_found_on_the_path_has_to_be_trusted_too() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("bin")).unwrap();
    let mut command = scratch.command("serve --state-dir state --listen tcp://127.0.0.1:0 null:1M");
    let _server = Server::start(command.arg0("server").env("PATH", scratch.path("bin")));
    // This one is beside the server, where no shell would look.
    scratch.script("server", "exit 4");
    scratch.script("bin/server", "exit 3");
    assert!(scratch.admin_fails("upgrade").contains("exit status: 3"));
    fs::set_permissions(scratch.path("bin/server"), Permissions::from_mode(0o757)).unwrap();
    assert!(scratch.admin_fails("upgrade").contains("every user may write to it"));
}

#[test]
fn a_program_that_hangs_is_given_up_and_killed() {
    let (scratch, _server) = start("");
    scratch.script("hangs", "echo $$ >pid; exec sleep 600");
    assert!(scratch.admin_fails("upgrade --program hangs").contains("did not answer within 10 s"));
    let process = format!("/proc/{}", scratch.read("pid").trim());
    until("it has been killed", || !fs::exists(&process).unwrap());
}

#[tokio::test]
async fn a_disk_that_has_failed_is_not_served_again_by_an_upgrade() {
    let (scratch, server) = start_with_disks("");
    let (_controller, disk) = server.open(1).await;
    disk.write(Lba(0), &[1; 512]).await.unwrap();
    scratch.disk("a.img", 0);
    scratch.disk("a.img", 16 << 20);
    assert!(scratch.admin_fails("upgrade").contains("truncated"));
    assert!(disk.read(Lba(0), 1).await.is_err());
}
