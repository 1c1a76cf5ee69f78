//! Running the server in a scratch directory, and connecting to it.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::sync::Arc;

use nvmeof_host::{ConnectOptions, Controller, Error, Namespace};
use nvmeof_target::{Address, Nqn, Nsid};
use nvmeof_tcp::Tcp;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub(crate) const HOST: &str = "nqn.2026-12.example:host";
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

    fn spawn(&self, arguments: &str) -> Child {
        Command::new(env!("CARGO_BIN_EXE_reference-server"))
            .arg("serve")
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env_clear()
            .env("HOME", self.0.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the server was built")
    }

    pub(crate) fn serve(&self, arguments: &str) -> Server {
        let mut child = self.spawn(arguments);
        let mut printed = BufReader::new(child.stdout.take().expect("piped")).lines();
        let mut log = BufReader::new(child.stderr.take().expect("piped")).lines();
        let mut line = || match printed.next() {
            Some(Ok(line)) => line,
            _ => panic!("it did not start: {:?}", log.by_ref().last()),
        };
        let (ready, connect) = (line(), line());
        let address = ready.strip_prefix("ready on ").and_then(|it| it.split([',', ' ']).next());
        let address = address.and_then(|it| it.parse().ok()).expect("a ready line");
        let nqn = connect.rsplit(' ').next().and_then(|it| it.parse().ok()).expect("an NQN");
        Server { child, log, ready, connect, address, nqn }
    }

    /// The one line with which the server refuses to start.
    pub(crate) fn refusal(&self, arguments: &str) -> String {
        let mut child = self.spawn(arguments);
        let mut printed = BufReader::new(child.stdout.take().expect("piped")).lines();
        if let Some(line) = printed.next() {
            _ = child.kill();
            panic!("`{arguments}` started: {line:?}");
        }
        let output = child.wait_with_output().expect("it can be waited for");
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments}: {message}");
        assert_eq!(message.lines().count(), 1, "{message}");
        message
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
    pub(crate) async fn connect_as(&self, host: &str) -> Result<Controller, Error> {
        let options = ConnectOptions::new(host.parse().expect("an NQN"));
        Controller::connect(Arc::new(Tcp::default()), self.address, &self.nqn, &options).await
    }

    pub(crate) async fn open(&self, nsid: u32) -> (Controller, Namespace) {
        let controller = self.connect_as(HOST).await.expect("the host is allowed");
        let queue = controller.open_queue(8).await.expect("an I/O queue");
        (controller, queue.namespace(Nsid(nsid)).await.expect("the namespace is there"))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the server is running");
    }

    /// Sends SIGHUP, and returns the log line that says how that went.
    pub(crate) fn reload(&mut self) -> String {
        self.signal(Signal::HUP);
        let mut lines = self.log.by_ref().map_while(Result::ok);
        lines.find(|line| line.contains("configuration")).expect("the server is running")
    }

    pub(crate) fn terminate(mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.child.wait().expect("it can be waited for")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
