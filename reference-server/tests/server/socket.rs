//! The admin socket: who finds it, who may use it, and what it makes of bad requests.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::admin::start;
use crate::harness::{OPEN_SUBSYSTEM, PORT, Scratch};

impl Scratch {
    /// Connects by a path that is short wherever the scratch directory is.
    pub(crate) fn socket(&self) -> UnixStream {
        let directory = fs::File::open(self.path("state")).expect("the server has started");
        let number = std::os::fd::AsRawFd::as_raw_fd(&directory);
        UnixStream::connect(format!("/proc/self/fd/{number}/admin.sock")).expect("it listens")
    }

    pub(crate) fn exchange(&self, request: &str) -> String {
        let (mut stream, mut answer) = (self.socket(), Vec::new());
        // The server may answer and close before it has read all.
        _ = stream.write_all(request.as_bytes()).and_then(|()| stream.shutdown(Shutdown::Write));
        _ = stream.read_to_end(&mut answer);
        let answer = String::from_utf8_lossy(&answer).into_owned();
        crate::openapi::assert_described(request, &answer);
        answer
    }
}

pub(crate) fn request(line: &str, body: &str) -> String {
    format!("{line} HTTP/1.1\r\nhost: x\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn it_is_private_replaces_a_stale_one_and_is_removed_at_exit() {
    let (scratch, server) = start("");
    let socket = scratch.path("state/admin.sock");
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);
    drop(server);
    assert!(socket.exists());
    assert!(scratch.fail("status --config a.toml").contains("nothing listens on"));
    let server = scratch.serve("--config a.toml");
    scratch.run("reload --config a.toml");
    assert_eq!(server.terminate().code(), Some(0));
    assert!(!socket.exists());
}

#[test]
fn another_user_is_refused_even_if_the_mode_is_loosened() {
    let (scratch, _server) = start("");
    let open_up =
        |name, mode| fs::set_permissions(scratch.path(name), Permissions::from_mode(mode));
    open_up("", 0o755).and_then(|()| open_up("state", 0o755)).unwrap();
    // That user may be unable to reach the program by its path.
    let program = fs::File::open(env!("CARGO_BIN_EXE_reference-server")).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command.args(["host", "list", "--state-dir", "state"]).current_dir(scratch.path(""));
    for (mode, cause) in [(0o600, "only for the server's user"), (0o666, "no answer")] {
        open_up("state/admin.sock", mode).unwrap();
        let Ok(output) = command.env_clear().uid(65534).output() else {
            return test_support::skip("the program cannot be run as another user");
        };
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn nothing_else_is_replaced_and_only_a_socket_that_was_asked_for_stops_the_start() {
    let (scratch, _server) = start("");
    let too_long = "x".repeat(120);
    for (path, cause) in [
        ("state/admin.sock", "another server is using it"),
        ("a.toml", "something else is there"),
        (&too_long, "cannot make the admin socket"),
    ] {
        scratch.write("b.toml", format!("state_dir = 'b'\nadmin_socket = '{path}'\n{PORT}"));
        let message = scratch.refusal("--config b.toml");
        assert!(message.contains("b.toml, line 2") && message.contains(cause), "{message}");
    }
    scratch.run("reload --config a.toml");

    scratch.write("b/admin.sock", "precious");
    let mut server = scratch.serve("--listen tcp://127.0.0.1:0 --state-dir b");
    server.log_until("cannot make the admin socket");
    assert_eq!(scratch.read("b/admin.sock"), "precious");
}

#[test]
fn commands_find_the_server_that_is_meant() {
    let scratch = Scratch::new();
    let deep = "d".repeat(150);
    for (top, flags) in [
        (String::new(), ""),
        (format!("state_dir = '{deep}'"), &*format!("--state-dir {deep}")),
        ("state_dir = 's'\nadmin_socket = 'my.sock'".to_owned(), "--socket my.sock"),
    ] {
        scratch.write("a.toml", format!("{top}\n{PORT}{OPEN_SUBSYSTEM}"));
        let _server = scratch.serve("--config a.toml");
        if top.is_empty() {
            // With this one missing, the commands would go on to a packaged server.
            scratch.run("reload --state-dir .local/state/reference-server");
        }
        for flags in [flags, "--config ./a.toml"] {
            assert!(scratch.run(&format!("subsystem list {flags}")).contains("disks"));
        }
    }
    let _server = scratch.serve("--config a.toml");
    scratch.write("copy.toml", scratch.read("a.toml"));
    assert!(scratch.fail("subsystem add x --config copy.toml").contains("another configuration"));
}

#[test]
fn bad_requests_get_errors_and_idle_clients_delay_nobody() {
    let (scratch, _server) = start("");
    let (before, mut idle) = (scratch.read("a.toml"), scratch.socket());
    idle.write_all(b"PUT /v1/subsystems/half HTTP/1.1\r\ncontent-length: 9\r\n\r\n{").unwrap();
    for (request, status, cause) in [
        (request("GET /v1/server", ""), 200, "a.toml"),
        (request("GET /status", ""), 404, "\"not_found\""),
        (request("GET /v1/reload", ""), 405, "takes POST"),
        (request("GET /v1/status?interval=nan", ""), 400, "from 0 to 60"),
        (request("PUT /v1/subsystems/%ff", ""), 400, "not UTF-8"),
        (request("PUT /v1/subsystems/%1b%5b2J", ""), 400, "control characters"),
        (request("PUT /v1/subsystems/a", "{"), 400, "not JSON"),
        (request("PUT /v1/subsystems/a", &"[".repeat(9999)), 400, "not JSON"),
        (request("PUT /v1/subsystems/a", r#"{"hosts":7}"#), 422, "`hosts` must be a list"),
        (request("PUT /v1/subsystems/a", &" ".repeat(2 << 20)), 413, "\"too_large\""),
        (request(&format!("GET /v1/{}", "x".repeat(40_000)), ""), 431, ""),
        ("not HTTP\r\n\r\n".to_owned(), 400, ""),
    ] {
        let answer = scratch.exchange(&request);
        let start = format!("HTTP/1.1 {status} ");
        assert!(answer.starts_with(&start) && answer.contains(cause), "{request:.60}: {answer}");
    }
    drop(idle);
    assert!(scratch.exchange(&request("POST /v1/reload", "")).contains("\"changed\": false"));
    assert_eq!(scratch.read("a.toml"), before);
}
