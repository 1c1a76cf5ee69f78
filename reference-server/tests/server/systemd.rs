//! Notifications, and stopping in the middle of a reload.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::harness::{HOST, OPEN_SUBSYSTEM, PORT, Scratch, Server};
use crate::socket::request;

/// Stands in for systemd.
struct Manager {
    socket: UnixDatagram,
    _directory: tempfile::TempDir,
}

impl Manager {
    fn start(scratch: &Scratch) -> (Self, Server) {
        let directory = tempfile::tempdir().expect("a directory with a short path");
        let path = directory.path().join("notify");
        let socket = UnixDatagram::bind(&path).expect("the directory is writable");
        socket.set_read_timeout(Some(Duration::from_secs(60))).expect("it is not zero");
        scratch.write("a.toml", format!("state_dir = 'state'\n{PORT}{OPEN_SUBSYSTEM}"));
        let server =
            Server::start(scratch.command("serve --config a.toml").env("NOTIFY_SOCKET", path));
        let this = Self { socket, _directory: directory };
        assert_eq!(this.next(), "READY=1\n");
        (this, server)
    }

    fn next(&self) -> String {
        let mut message = [0; 256];
        let length = self.socket.recv(&mut message).expect("a notification");
        String::from_utf8_lossy(&message[..length]).into_owned()
    }
}

/// Turns the file into a pipe, on which a reload waits for as long as the result lives.
fn hold_reloads(scratch: &Scratch) -> File {
    let path = scratch.path("a.toml");
    fs::remove_file(&path).expect("it is there");
    mknodat(CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).expect("a pipe can be made");
    File::options().read(true).write(true).open(path).expect("it is there")
}

#[test]
fn systemd_hears_of_readiness_of_each_reload_and_of_the_stop() {
    let scratch = Scratch::new();
    let (manager, mut server) = Manager::start(&scratch);
    scratch.run("reload --state-dir state");
    server.log_until("configuration applied");
    scratch.write("a.toml", "broken");
    assert!(server.reload().contains("not applied"));
    for _ in 0..2 {
        assert!(manager.next().starts_with("RELOADING=1\nMONOTONIC_USEC="));
        assert_eq!(manager.next(), "READY=1\n");
    }
    assert_eq!(server.terminate().code(), Some(0));
    assert_eq!(manager.next(), "STOPPING=1\n");
}

#[test]
fn an_upgrade_names_the_new_main_process_and_is_no_stop() {
    let scratch = Scratch::new();
    let (manager, server) = Manager::start(&scratch);
    let successor = scratch.upgrade();
    assert_eq!(manager.next(), format!("MAINPID={}\n", successor.pid));
    assert_eq!(server.wait().code(), Some(0));
    successor.signal(rustix::process::Signal::TERM);
    assert_eq!(manager.next(), "STOPPING=1\n");
}

#[tokio::test]
async fn a_reload_that_is_stuck_holds_up_neither_a_disconnect_nor_sigterm() {
    let scratch = Scratch::new();
    let (manager, server) = Manager::start(&scratch);
    let _host = server.connect_as(HOST).await.unwrap();
    let (_file, [mut reloading, mut late]) =
        (hold_reloads(&scratch), [scratch.socket(), scratch.socket()]);
    reloading.write_all(request("POST /v1/reload", "").as_bytes()).unwrap();
    assert!(manager.next().starts_with("RELOADING=1"));
    late.write_all(request("PUT /v1/subsystems/late", "").as_bytes()).unwrap();
    assert_eq!(scratch.admin_json(&format!("host disconnect {HOST}"))["disconnected"], 1);

    assert_eq!(server.terminate().code(), Some(0));
    assert_eq!(manager.next(), "STOPPING=1\n");
    for mut stream in [reloading, late] {
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.contains("\"stopping\""), "{answer}");
    }
    manager.socket.set_nonblocking(true).unwrap();
    assert!(manager.socket.recv(&mut [0; 256]).is_err(), "it said that it was ready again");
}
