//! Each example runs, and does what it should.

#[path = "../custom_fabric/channels.rs"]
mod channels;

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nvme_proto::log::LogId;
use nvme_proto::nvm::{PersistChange, ReservationType};
use nvme_proto::{Opcode, SubmissionEntry};
use nvmeof_backends::Buffer;
use nvmeof_host::{ConnectOptions, Controller, Error, Lba, Namespace, Nsid, Status};
use nvmeof_tcp::Tcp;

const FAULTY_DISK: &str = env!("CARGO_BIN_EXE_faulty-disk");
const FREE_PORT: &str = "tcp://127.0.0.1:0";

fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().expect("the example was built");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// An example that serves until it is dropped.
struct Server {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    url: String,
}

impl Server {
    fn start(program: &str, arguments: &[&str]) -> Self {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().expect("it was built");
        let output = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        let mut server = Self { process, output, url: String::new() };
        server.url = server.line().strip_prefix("serving on ").expect("it says where").to_owned();
        server
    }

    fn line(&mut self) -> String {
        self.output.next().expect("it runs").expect("it prints text")
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().expect("it is piped"), "{line}").expect("it reads");
    }

    fn faulty(arguments: &[&str]) -> Self {
        Self::start(FAULTY_DISK, &[&["--listen", FREE_PORT], arguments].concat())
    }

    async fn disk(&self, name: &str) -> Result<Namespace, Error> {
        self.connect(name).await?.open_queue(8).await?.namespace(Nsid(1)).await
    }

    async fn connect(&self, name: &str) -> Result<Controller, Error> {
        let nqn = |name| format!("nqn.2026-12.example:{name}").parse().expect("an NQN");
        let (tcp, address) = (Arc::new(Tcp::default()), self.url.parse().expect("a URL"));
        let mut options = ConnectOptions::new(nqn("host"));
        // A busy machine must not fail these tests.
        options.keep_alive = Duration::ZERO;
        Controller::connect(tcp, address, &nqn(name), &options).await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn status_of<T>(outcome: Result<T, Error>) -> Status {
    outcome.map_or_else(|error| error.status().expect("a status").code(), |_| Status::SUCCESS)
}

#[test]
fn decode() {
    let printed = output_of(env!("CARGO_BIN_EXE_decode"), &[]);
    let (commands, log) = printed.split_once("\n\n").expect("two parts");
    let count = |text| commands.lines().filter(|line| line.contains(text)).count();
    assert_eq!(count("HEADER | DATA"), 1, "{commands}");
    assert_eq!(count("keep_alive_timeout: 5s"), 1, "{commands}");
    assert_eq!(count("log: DISCOVERY"), 3, "{commands}");
    assert_eq!(
        log.lines().collect::<Vec<_>>(),
        [
            "discovery log, generation 1",
            "  tcp 127.0.0.1 port 4420: nqn.2014-08.org.nvmexpress:uuid:\
             7a676abb-6dea-5a23-85f4-17e18216b5fe (current discovery)",
            "  tcp 127.0.0.1 port 4420: nqn.2026-12.example:datasets (nvm)",
        ]
    );
}

#[test]
fn embedded_target() {
    let printed = output_of(env!("CARGO_BIN_EXE_embedded-target"), &[]);
    let end = "namespace 2 has 2048 blocks\nnamespace 1 still starts with 42\n";
    assert!(printed.ends_with(end), "{printed}");
}

#[tokio::test]
async fn custom_backend() -> Result<(), Error> {
    let server = Server::start(env!("CARGO_BIN_EXE_custom-backend"), &[FREE_PORT]);
    let disk = server.disk("sparse").await?;
    disk.write(Lba(1 << 30), &[7; 1024]).await?;
    // The backend says nothing of Write Zeroes.
    disk.write_zeroes(Lba(1 << 30), 1, false).await?;
    assert_eq!(disk.read(Lba(1 << 30), 3).await?[..], [[0; 512], [7; 512], [0; 512]].concat());
    Ok(())
}

#[test]
fn the_shortest_are_under_60_lines() {
    assert!(include_str!("../custom_backend.rs").lines().count() < 60);
    assert!(include_str!("../vendor_command.rs").lines().count() < 60);
}

#[tokio::test]
async fn vendor_command() -> Result<(), Error> {
    let server = Server::start(env!("CARGO_BIN_EXE_vendor-command"), &[FREE_PORT]);
    let controller = server.connect("vendor").await?;
    for (amount, status) in
        [(40, Status::SUCCESS), (0, Status::INVALID_FIELD), (2, Status::SUCCESS)]
    {
        let mut add = SubmissionEntry::new(Opcode(0xc0));
        add.set_cdw10(amount);
        let response = controller.execute(add, Buffer::default()).await?;
        assert_eq!(response.completion.status().code(), status);
    }
    assert_eq!(*controller.log::<[u8; 8]>(LogId(0xc0), Nsid::NONE).await?, 42u64.to_le_bytes());
    Ok(())
}

#[tokio::test]
async fn proxy_passes_a_reservation_conflict_through() -> Result<(), Error> {
    let far = Server::start(env!("CARGO_BIN_EXE_custom-backend"), &[FREE_PORT]);
    let arguments = [&far.url, "nqn.2026-12.example:sparse", FREE_PORT];
    let proxy = Server::start(env!("CARGO_BIN_EXE_proxy"), &arguments);
    let (direct, proxied) = (far.disk("sparse").await?, proxy.disk("proxy").await?);
    proxied.write(Lba(3), &[1; 512]).await?;
    direct.register(1, PersistChange::Keep).await?;
    direct.acquire(1, ReservationType::WriteExclusive).await?;
    assert_eq!(status_of(proxied.write(Lba(3), &[2; 512]).await), Status::RESERVATION_CONFLICT);
    assert_eq!(status_of(proxied.flush().await), Status::RESERVATION_CONFLICT);
    assert_eq!(proxied.read(Lba(3), 1).await?[..], [1; 512]);
    Ok(())
}

#[tokio::test]
async fn control_plane() -> Result<(), Error> {
    let mut server = Server::start(env!("CARGO_BIN_EXE_control-plane"), &[FREE_PORT]);
    let (host, volume) = ("nqn.2026-12.example:host", "nqn.2026-12.example:a");
    for answer in ["volumes: 1".to_owned(), format!("error: subsystem {volume} is listed twice")] {
        server.tell(&format!("create a 2 {host}"));
        assert_eq!(server.line(), answer);
    }
    let disk = server.disk("a").await?;
    assert_eq!(disk.info().blocks, 4096);
    assert_eq!(server.line(), format!("{host} connected to {volume}"));
    server.tell("delete a");
    let mut lines = [server.line(), server.line()];
    lines.sort();
    assert_eq!(lines, [format!("{host} left {volume}"), "volumes: 0".to_owned()]);
    Ok(())
}

#[test]
fn custom_fabric() {
    let printed = output_of(env!("CARGO_BIN_EXE_custom-fabric"), &[]);
    assert_eq!(printed, "read \"channels\" from loop://127.0.0.1:4420\n");
}

#[tokio::test]
async fn custom_fabric_conforms() {
    let (fabric, address) = (channels::Channels::default(), "loop://127.0.0.1:4420".parse());
    nvmeof_transport::conformance::run(&fabric, &fabric, address.expect("a URL")).await;
}

#[tokio::test]
async fn discover_and_read() -> Result<(), Error> {
    let server = Server::start(env!("CARGO_BIN_EXE_custom-backend"), &[FREE_PORT]);
    server.disk("sparse").await?.write(Lba(0), &[0xab, 0xcd].repeat(256)).await?;
    assert_eq!(
        output_of(env!("CARGO_BIN_EXE_discover-and-read"), &[&server.url]),
        "nqn.2026-12.example:sparse\n  \
         namespace 1: 2147483648 blocks of 512 bytes, [ab, cd, ab, cd]...\n"
    );
    Ok(())
}

#[tokio::test]
async fn faulty_disk_fails_every_nth_chosen_operation() -> Result<(), Error> {
    let file = tempfile::NamedTempFile::new().expect("a file");
    file.as_file().set_len(1 << 20).expect("room");
    let path = file.path().to_str().expect("a plain path");
    let server = Server::faulty(&[path, "--on", "write", "--fail-every", "3"]);
    let disk = server.disk("faulty").await?;
    for (value, kept) in (1..).zip([1, 2, 2, 4, 5, 5]) {
        let expected = if value == kept { Status::SUCCESS } else { Status::WRITE_FAULT };
        assert_eq!(status_of(disk.write(Lba(0), &[value; 4096]).await), expected);
        assert_eq!(disk.read(Lba(0), 1).await?[0], kept);
    }
    assert_eq!(std::fs::read(path).expect("the file")[..4096], [5; 4096]);
    Ok(())
}

#[tokio::test]
async fn faulty_disk_gives_the_statuses_that_its_help_names() -> Result<(), Error> {
    for (name, read, flush) in [
        ("media", Status::UNRECOVERED_READ_ERROR, Status::WRITE_FAULT),
        ("path", Status::INTERNAL_PATH_ERROR, Status::WRITE_FAULT),
        ("full", Status::CAPACITY_EXCEEDED, Status::CAPACITY_EXCEEDED),
    ] {
        let server = Server::faulty(&["--fail-every", "1", "--status", name]);
        let disk = server.disk("faulty").await?;
        assert_eq!(status_of(disk.read(Lba(0), 1).await), read);
        assert_eq!(status_of(disk.flush().await), flush);
    }
    Ok(())
}

#[tokio::test]
async fn faulty_disk_delays_one_operation_and_not_the_next() -> Result<(), Error> {
    let server = Server::faulty(&["--delay", "1000", "--delay-every", "2"]);
    let disk = server.disk("faulty").await?;
    disk.flush().await?;
    let start = Instant::now();
    let timed_read = async || disk.read(Lba(0), 1).await.map(|_| start.elapsed());
    let (second, third) = tokio::try_join!(timed_read(), timed_read())?;
    assert!(second >= Duration::from_secs(1) && third < second, "{second:?}, {third:?}");
    Ok(())
}

#[tokio::test]
async fn faulty_disk_admits_only_the_hosts_named() {
    let server = Server::faulty(&["--allow-host", "nqn.2026-12.example:another"]);
    assert_eq!(status_of(server.disk("faulty").await), Status::CONNECT_INVALID_HOST);
}

#[test]
fn faulty_disk_is_not_open_to_a_network_by_default() {
    // The missing file would stop it before it listened, if the check did not.
    let arguments = ["--listen", "tcp://192.0.2.1", "/nonexistent"];
    let output = Command::new(FAULTY_DISK).args(arguments).output().expect("it was built");
    assert_eq!(output.stderr, b"error: an address beyond loopback needs --allow-host\n");
    assert_eq!(output.status.code(), Some(1));
}
