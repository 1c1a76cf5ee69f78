//! What hosts and files can make the server spend.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::admin::start;
use crate::harness::{KEY, PORT, Scratch, Server, until};

/// Runs the server's program under a `ulimit`.
fn limited(scratch: &Scratch, limit: &str, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit {limit} && exec "$0" {arguments}"#)]);
    command.arg(env!("CARGO_BIN_EXE_reference-server")).current_dir(scratch.path(""));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[test]
fn hosts_cannot_take_the_descriptors_that_a_change_needs() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    scratch.export("", &[]);
    let mut server = Server::start(&mut limited(&scratch, "-n 200", "serve --config a.toml"));
    server.log_until("leaves room for only");
    let connect = |_| TcpStream::connect(server.address.socket()).unwrap();
    let mut hosts: Vec<_> = (0..250).map(connect).collect();
    assert_eq!(hosts[249].read(&mut [0]).unwrap_or(0), 0);
    assert_eq!(scratch.admin("namespace add disks a.img"), "done: namespace 1\n");
}

#[test]
fn a_server_with_healthy_files_and_memory_sleeps() {
    let scratch = Scratch::new();
    scratch.disk("a.img", 1 << 20);
    scratch.export("", &["a.img", "memory:1M"]);
    let server = scratch.serve("--config a.toml");
    let switches = || {
        let status = fs::read_to_string(server.proc("status")).unwrap();
        status.lines().find(|it| it.starts_with("voluntary_ctxt_switches")).unwrap().to_owned()
    };
    until("the main thread sleeps through two retry intervals", || {
        let before = switches();
        std::thread::sleep(Duration::from_millis(2500));
        switches() == before
    });
}

#[test]
fn a_pipe_is_refused_wherever_a_file_is_named() {
    let scratch = Scratch::new();
    mknodat(CWD, scratch.path("pipe"), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
    for command in ["check pipe", "serve --config pipe", "import-nvmetcli pipe"] {
        assert!(scratch.fail(command).contains("a pipe that nothing writes to"), "{command}");
    }
    scratch.write("a.toml", format!("{PORT}[[host]]\nnqn = 'a'\ndhchap_key_file = 'pipe'"));
    assert!(scratch.fail("check a.toml").contains("not a regular file"));
    scratch.export("", &["pipe"]);
    assert!(scratch.fail("check a.toml").contains("not a regular file"));
}

#[test]
fn a_file_of_nonsense_is_refused_in_little_memory() {
    let scratch = Scratch::new();
    for (head, unit, count) in [
        ("a = [", "{a.a=1},", 500_000),
        ("a = [", "{a.a=1},", 32_000),
        ("a = [", "1,", 500_000),
        ("", "=\n", 500_000),
        ("#", "\x01", 4_000_000),
        ("", "[[a]]\n", 700_000),
    ] {
        scratch.write("a.toml", [head, &unit.repeat(count), "]"].concat());
        let output = limited(&scratch, "-d 200000", "check a.toml").output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{count} times {unit}");
    }
}

#[test]
fn a_change_cannot_make_the_file_too_large_to_read() {
    let (scratch, _server) = start("");
    let text = scratch.read("a.toml");
    let text = format!("#{}\n{text}", "x".repeat((16 << 20) - text.len() - 10));
    scratch.write("a.toml", &text);
    assert!(scratch.admin_fails("subsystem add more").contains("larger than 16 MiB"));
    assert!(scratch.read("a.toml") == text);
    scratch.admin("reload");
}

#[test]
fn each_of_many_warnings_has_its_line() {
    let scratch = Scratch::new();
    let hosts =
        (0..1000).map(|it| format!("[[host]]\nnqn = 'nqn.{it}'\ndhchap_key_file = 'key'\n"));
    scratch.write("a.toml", String::from_iter(hosts) + PORT);
    scratch.write("key", KEY);
    let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
    fs::set_permissions(scratch.path("key"), readable).unwrap();
    let warnings = scratch.command("check a.toml").output().unwrap().stderr;
    let warnings = String::from_utf8(warnings).unwrap();
    assert_eq!(warnings.lines().count(), 1000);
    for (host, warning) in (1..).zip(warnings.lines()) {
        assert!(warning.contains(&format!("line {}: every user", 3 * host)), "{warning}");
    }
}
