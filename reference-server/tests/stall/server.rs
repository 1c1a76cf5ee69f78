//! The server under test, its limits, and what the kernel says that it uses.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use nvmeof_target::Address;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use tempfile::TempDir;

pub(crate) struct Server {
    child: Child,
    directory: TempDir,
    pub(crate) address: Address,
}

impl Server {
    pub(crate) fn start(configuration: &str) -> Self {
        let directory = tempfile::tempdir().expect("a scratch directory");
        let path = directory.path();
        fs::write(path.join("config.toml"), configuration).expect("it is writable");
        let mut child = Command::new(env!("CARGO_BIN_EXE_reference-server"))
            .args(["serve", "--config", "config.toml"])
            .current_dir(path)
            .env_clear()
            .stdout(Stdio::piped())
            .stderr(File::create(path.join("log")).expect("it is writable"))
            .spawn()
            .expect("the server was built");
        let mut ready = String::new();
        _ = BufReader::new(child.stdout.as_mut().expect("piped")).read_line(&mut ready);
        let address = ready.split([',', ' ', '\n']).find_map(|word| word.parse().ok());
        let Some(address) = address else {
            _ = (child.kill(), child.wait());
            panic!("it did not start: {:?}", fs::read_to_string(path.join("log")));
        };
        Self { child, directory, address }
    }

    pub(crate) fn limit(&self, resource: Resource, limit: usize) {
        let limit = Rlimit { current: Some(limit as u64), maximum: Some(limit as u64) };
        prlimit(Some(Pid::from_child(&self.child)), resource, limit).expect("it can be lowered");
    }

    pub(crate) fn reload(&self, configuration: &str) {
        fs::write(self.directory.path().join("config.toml"), configuration)
            .expect("it is writable");
        kill_process(Pid::from_child(&self.child), Signal::HUP).expect("the server runs");
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).expect("it is readable")
    }

    /// A line of `/proc/PID/status`, in bytes.
    pub(crate) fn memory(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()));
        let status = status.expect("the process is there");
        let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let kib = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<usize>().ok());
        kib.unwrap_or_else(|| panic!("the server died:\n{}", self.log())) << 10
    }

    pub(crate) fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).expect("the process is there").count()
    }

    /// The bytes that wait in the kernel's buffers of the server's sockets, in both directions.
    pub(crate) fn socket_memory(&self) -> usize {
        let table = fs::read_to_string("/proc/net/tcp").expect("the kernel lists its sockets");
        let local = format!("0100007F:{:04X}", self.address.socket().port());
        let queued = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().take(5).collect();
            let sizes = fields[4].split(':').filter_map(|it| usize::from_str_radix(it, 16).ok());
            if fields[1] == local { sizes.sum() } else { 0 }
        };
        table.lines().skip(1).map(queued).sum()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
