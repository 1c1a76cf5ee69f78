//! Only what concerns a stalled disk, a stuck job or a full log waits for it.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nvme_proto::Lba;
use nvmeof_host::Namespace;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::Signal;

use crate::admin::start;
use crate::harness::{HOST, Scratch, Server, until};
use crate::mounts::Mount;

/// Leaves a write in the backend of a frozen disk.
async fn stall(disk: &Namespace) {
    let write = tokio::time::timeout(Duration::from_secs(1), disk.write(Lba(0), &[7; 4096]));
    assert!(write.await.is_err(), "the disk is not frozen");
}

fn until_closed(server: &Server) {
    until("the port is closed", || TcpStream::connect(server.address.socket()).is_err());
}

#[tokio::test]
#[ignore = "needs root"]
async fn only_the_request_that_removes_a_stalled_disk_waits() {
    let scratch = Scratch::new();
    let Some(mount) = Mount::new(&scratch) else { return };
    scratch.disk("mnt/a.img", 1 << 20);
    scratch.disk("b.img", 1 << 20);
    scratch.export("", &["mnt/a.img", "b.img"]);
    let server = scratch.serve("--config a.toml");
    let ((_one, stalled), (_two, healthy)) = (server.open(1).await, server.open(2).await);
    let frozen = mount.freeze();
    stall(&stalled).await;
    let mut removal =
        scratch.command("namespace remove disks 1 --force --config a.toml").spawn().unwrap();
    scratch.wait_for("a.img", "removing");
    healthy.write(Lba(0), &[7; 512]).await.unwrap();
    assert!(scratch.admin("host remove revoked").contains("hosts loses \"revoked\""));
    assert_eq!(scratch.admin_json(&format!("host disconnect {HOST}"))["disconnected"], 2);

    server.signal(Signal::TERM);
    until_closed(&server);
    until("the healthy disk is closed", || !server.has_open("b.img"));
    assert!(removal.try_wait().unwrap().is_none());
    drop(frozen);
    assert!(removal.wait().unwrap().success());
    assert_eq!(server.wait().code(), Some(0));
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_second_signal_ends_a_stop_that_waits_for_a_disk() {
    let scratch = Scratch::new();
    let Some(mount) = Mount::new(&scratch) else { return };
    scratch.disk("mnt/a.img", 1 << 20);
    scratch.export("", &["mnt/a.img"]);
    let mut server = scratch.serve("--config a.toml");
    let (_host, disk) = server.open(1).await;
    let frozen = mount.freeze();
    stall(&disk).await;
    server.signal(Signal::TERM);
    server.log_until("a.img) waits for its last commands");
    server.signal(Signal::TERM);
    server.log_until("stopped by a second signal");
    drop(frozen);
    assert_eq!(server.wait().code(), Some(1));
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_hangs_in_open_holds_up_neither_the_start_nor_other_requests() {
    let scratch = Scratch::new();
    let Some(mount) = Mount::new(&scratch) else { return };
    ["mnt/a.img", "mnt/b.img", "c.img"].iter().for_each(|name| scratch.disk(name, 1 << 20));
    scratch.export("", &["mnt/a.img", "c.img"]);
    let mut server;
    let frozen = mount.freeze();
    server = scratch.serve("--config a.toml");
    assert_eq!(scratch.namespace("a.img")["state"], "stalled");
    scratch.wait_for("c.img", "up");
    let mut adding =
        scratch.command("namespace add disks mnt/b.img --config a.toml").spawn().unwrap();
    server.log_until("a request waits for");
    scratch.admin("reload");
    assert!(scratch.admin("host remove revoked").contains("hosts loses \"revoked\""));

    drop(frozen);
    assert!(adding.wait().unwrap().success());
    scratch.wait_for("a.img", "up");
    scratch.wait_for("b.img", "up");
}

#[test]
fn a_stream_of_signals_starves_no_request() {
    let (scratch, server) = start("");
    let is_answered = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let output = scratch.command("subsystem add more --config a.toml").output();
            is_answered.store(true, Relaxed);
            assert!(output.unwrap().status.success());
        });
        while !is_answered.load(Relaxed) {
            server.signal(Signal::HUP);
            std::thread::sleep(Duration::from_micros(20));
        }
    });
}

#[test]
fn a_setting_that_needs_a_restart_stays_staged_and_blocks_nothing() {
    let (scratch, _server) = start("");
    scratch.write("a.toml", scratch.read("a.toml") + "[limits]\nio_queues = 1\n");
    for command in ["reload", "subsystem add more"] {
        let warnings = scratch.admin_json(command)["warnings"].to_string();
        assert!(
            warnings.contains("`limits` changes only with `upgrade` or a restart"),
            "{warnings}"
        );
    }
    assert!(scratch.admin("subsystem list").contains("more"));
    assert!(scratch.read("a.toml").contains("io_queues = 1"));
}

#[tokio::test]
async fn a_full_log_pipe_stops_neither_io_nor_the_exit() {
    let scratch = Scratch::new();
    let server = scratch.serve("--listen tcp://127.0.0.1:0 --state-dir state memory:1M");
    // This opens the same pipe anew, so the server's end still blocks.
    let mut pipe = std::fs::File::options().write(true).open(server.proc("fd/2")).unwrap();
    fcntl_setfl(&pipe, OFlags::NONBLOCK).unwrap();
    while pipe.write(b".").is_ok() {}
    scratch.admin("reload");
    server.open(1).await.1.write(Lba(0), &[7; 512]).await.unwrap();
    assert_eq!(server.terminate().code(), Some(0));
}
