//! Running the server in a scratch directory, and connecting to it.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, ExitStatus, Output, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nvmeof_host::{ConnectOptions, Controller, Error, Namespace};
use nvmeof_target::{Address, Nqn, Nsid};
use nvmeof_tcp::Tcp;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use tempfile::TempDir;

pub(crate) const HOST: &str = "nqn.2026-12.example:host";
pub(crate) const KEY: &str = "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:";
pub(crate) const PORT: &str = "[[port]]\nlisten = 'tcp://127.0.0.1:0'\n";
pub(crate) const OPEN_SUBSYSTEM: &str = "[[subsystem]]\nnqn = 'disks'\nallow_any_host = true\n";

/// The working directory and the home of the servers that it runs.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a scratch directory"))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).expect("the directory is writable");
    }

    /// Makes a disk file, or changes its size.
    pub(crate) fn disk(&self, name: &str, size: u64) {
        let file = fs::File::options().create(true).append(true).open(self.path(name));
        file.and_then(|file| file.set_len(size)).expect("the directory is writable");
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect("the file is there")
    }

    pub(crate) fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).expect("the directory is there").flatten();
        let mut names: Vec<_> = entries.map(|it| it.file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reference-server"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command
            .env_clear()
            .env("HOME", self.0.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// What a command that succeeds prints.
    pub(crate) fn run(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().expect("the server was built");
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// The one line with which a command fails.
    pub(crate) fn fail(&self, arguments: &str) -> String {
        one_line(arguments, self.command(arguments).output().expect("the server was built"))
    }

    pub(crate) fn serve(&self, arguments: &str) -> Server {
        Server::start(&mut self.command(&format!("serve {arguments}")))
    }

    /// The one line with which the server refuses to start.
    pub(crate) fn refusal(&self, arguments: &str) -> String {
        let mut child =
            self.command(&format!("serve {arguments}")).spawn().expect("the server was built");
        let mut printed = BufReader::new(child.stdout.take().expect("piped")).lines();
        if let Some(line) = printed.next() {
            _ = child.kill();
            panic!("`{arguments}` started: {line:?}");
        }
        one_line(arguments, child.wait_with_output().expect("it can be waited for"))
    }
}

/// Waits for what the server does by itself.
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn one_line(arguments: &str, output: Output) -> String {
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments}: {message}");
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

/// A server that an upgrade has started. It is killed when this is dropped.
pub(crate) struct Successor {
    pub(crate) pid: u32,
    /// Unlike the id, it can never name another process.
    handle: OwnedFd,
}

impl Successor {
    pub(crate) fn new(pid: u32) -> Self {
        let id = pid.try_into().ok().and_then(Pid::from_raw).expect("a process id");
        Self { pid, handle: pidfd_open(id, PidfdFlags::empty()).expect("it is running") }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        _ = pidfd_send_signal(&self.handle, signal);
    }

    /// Whether all its threads have, and so have closed its descriptors.
    pub(crate) fn has_ended(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid)).map_or(0, Iterator::count);
        self.state() == 'Z' && threads <= 1
    }

    /// Its state in `/proc`, such as `T` if it is stopped. It is `Z` once it has ended.
    pub(crate) fn state(&self) -> char {
        let status = fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap_or_default();
        status.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()).unwrap_or('Z')
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

pub(crate) struct Server {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
    pub(crate) ready: String,
    pub(crate) connect: String,
    pub(crate) address: Address,
    pub(crate) nqn: Nqn,
}

impl Server {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().expect("the server was built");
        let mut printed = BufReader::new(child.stdout.take().expect("piped")).lines();
        let mut log = BufReader::new(child.stderr.take().expect("piped")).lines();
        let mut line = || match printed.next() {
            Some(Ok(line)) => line,
            _ => panic!("it did not start: {:?}", log.by_ref().last()),
        };
        let (ready, connect) = (line(), line());
        let address = ready.strip_prefix("ready on ").and_then(|it| it.split([',', ' ']).next());
        let address = address.and_then(|it| it.parse().ok()).expect("a ready line");
        let nqn = connect.split(' ').skip_while(|word| *word != "-n").nth(1);
        let nqn = nqn.and_then(|it| it.parse().ok()).expect("an NQN");
        Self { child, log, ready, connect, address, nqn }
    }

    pub(crate) async fn connect_as(&self, host: &str) -> Result<Controller, Error> {
        self.connect_with(ConnectOptions::new(host.parse().expect("an NQN"))).await
    }

    pub(crate) async fn connect_with(
        &self,
        mut options: ConnectOptions,
    ) -> Result<Controller, Error> {
        // A test blocks its runtime while it runs a command, and so could not send them in time.
        options.keep_alive = Duration::ZERO;
        Controller::connect(Arc::new(Tcp::default()), self.address, &self.nqn, &options).await
    }

    pub(crate) async fn open(&self, nsid: u32) -> (Controller, Namespace) {
        let controller = self.connect_as(HOST).await.expect("the host is allowed");
        let queue = controller.open_queue(8).await.expect("an I/O queue");
        (controller, queue.namespace(Nsid(nsid)).await.expect("the namespace is there"))
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the server is running");
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// One of its entries in `/proc`.
    pub(crate) fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    /// Whether it has a file open whose path ends in `name`. This needs root.
    pub(crate) fn has_open(&self, name: &str) -> bool {
        let mut descriptors = fs::read_dir(self.proc("fd")).expect("it is running").flatten();
        descriptors.any(|it| fs::read_link(it.path()).is_ok_and(|path| path.ends_with(name)))
    }

    /// Sends SIGHUP, and returns the log line that says how that went.
    pub(crate) fn reload(&mut self) -> String {
        self.signal(Signal::HUP);
        let mut lines = self.log.by_ref().map_while(Result::ok);
        lines.find(|line| line.contains("configuration")).expect("the server is running")
    }

    /// The log, up to and with the next line that has `words`.
    pub(crate) fn log_until(&mut self, words: &str) -> String {
        let mut log = String::new();
        while !log.contains(words) {
            log += &self.log.next().and_then(Result::ok).expect("the server is running");
            log.push('\n');
        }
        log
    }

    pub(crate) fn terminate(self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    pub(crate) fn wait(mut self) -> ExitStatus {
        self.child.wait().expect("it can be waited for")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
