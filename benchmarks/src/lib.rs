//! What the benchmarks share: starting the programs under test, and reading what they use.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nvmeof_host::{ConnectOptions, Controller, Namespace, Nsid};
use nvmeof_tcp::Tcp;
use nvmeof_transport::Address;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

/// Any error ends a benchmark.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The subsystem that is measured.
pub const NQN: &str = "nqn.2026-12.example:bench";
/// The host that measures it.
pub const HOST_NQN: &str = "nqn.2026-12.example:bench-host";
/// Where a pinned server runs.
pub const SERVER_CORE: usize = 0;
/// Where a pinned client runs.
pub const CLIENT_CORE: usize = 1;

/// A program that was built together with this one.
pub fn sibling(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

/// The lines that make a port require the TLS key in `file` of [`HOST_NQN`]. A missing file is made.
pub fn require_tls(file: &Path) -> Result<String> {
    if !file.exists() {
        let key = Command::new(sibling("nvmeof")?).args(["keygen", "tls"]).output()?.stdout;
        fs::write(file, key.trim_ascii())?;
        fs::set_permissions(file, fs::Permissions::from_mode(0o600))?;
    }
    Ok(format!("tls = 'required'\n[[host]]\nnqn = '{HOST_NQN}'\ntls_key_file = {file:?}"))
}

/// Keeps the calling thread, and the programs that it starts, on [`CLIENT_CORE`].
pub fn become_client() -> Result<()> {
    let mut cores = CpuSet::new();
    cores.set(CLIENT_CORE);
    Ok(sched_setaffinity(None, &cores)?)
}

/// A command that runs `program` on one core.
pub fn on_core(core: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core.to_string()]).arg(program);
    command
}

/// Lets this process, and those that it starts, have as many connections as they may.
pub fn allow_many_files() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// A running server, which is killed when this is dropped.
#[derive(Debug)]
pub struct Server {
    child: Child,
    /// Where it listens.
    pub address: Address,
}

impl Server {
    /// Starts `command`, and waits for its `ready` line.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.env("RUST_LOG", "warn").stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().ok_or("no output")?).read_line(&mut line)?;
        let address = line.strip_prefix("ready on ").ok_or("the server did not start")?.parse()?;
        Ok(Self { child, address })
    }

    /// Starts a server that prints no such line, and waits until it listens on `address`.
    pub fn start_silent(command: &mut Command, address: SocketAddr, log: &Path) -> Result<Self> {
        let output = fs::File::create(log)?;
        let address: Address = format!("tcp://{address}").parse()?;
        let child = command.stdout(output.try_clone()?).stderr(output).spawn()?;
        let mut server = Self { child, address };
        while TcpStream::connect(address.socket()).is_err() {
            if server.child.try_wait()?.is_some() {
                return Err(format!("{command:?} ended:\n{}", fs::read_to_string(log)?).into());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(server)
    }

    /// Keeps it off the CPU until the result is dropped.
    pub fn pause(&self) -> Result<Pause<'_>> {
        kill_process(Pid::from_child(&self.child), Signal::STOP)?;
        Ok(Pause(self))
    }

    /// The time that all its threads have spent on a CPU, in user space and in the kernel.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let clock =
            nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(self.child.id() as i32))?;
        Ok(Duration::from(clock.now()?).as_secs_f64())
    }

    /// The most memory that it has had resident, in MiB.
    pub fn peak_memory(&self) -> Result<f64> {
        self.mebibytes("VmHWM:")
    }

    /// The memory that it has resident now, in MiB.
    pub fn memory(&self) -> Result<f64> {
        self.mebibytes("VmRSS:")
    }

    /// How many threads it has now.
    pub fn threads(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/task", self.child.id()))?.count())
    }

    /// Stops it in order, and waits for that.
    pub fn terminate(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let status = self.child.wait()?;
        if status.success() {
            Ok(())
        } else {
            Err(format!("the server ended with {status}").into())
        }
    }

    fn mebibytes(&self, label: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix(label)).ok_or("no such size")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// Connects `hosts` controllers with `queues` I/O queues each, and gives the disk on each queue.
    pub async fn open_disks(&self, hosts: usize, queues: usize) -> Result<Vec<Namespace>> {
        let (options, nqn) = (ConnectOptions::new(HOST_NQN.parse()?), NQN.parse()?);
        let mut disks = Vec::new();
        for _ in 0..hosts {
            let tcp = Arc::new(Tcp::default());
            let controller = Controller::connect(tcp, self.address, &nqn, &options).await?;
            for _ in 0..queues {
                disks.push(controller.open_queue(128).await?.namespace(Nsid(1)).await?);
            }
        }
        Ok(disks)
    }

    /// Runs `nvmeof bench` against it, and returns how many I/Os that made and in what time.
    pub fn load(&self, mut client: Command, arguments: &str) -> Result<(f64, f64)> {
        client.args(["bench", &self.address.to_string(), "--nqn", NQN, "--host-nqn", HOST_NQN]);
        client.args(["--json", "--allow-writes"]).args(arguments.split_whitespace());
        let output = client.stderr(Stdio::inherit()).output()?;
        if !output.status.success() {
            return Err("the client failed".into());
        }
        let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        let number = |name| report[name].as_f64().ok_or("the client's report lacks a field");
        Ok((number("ios")?, number("seconds")?))
    }
}

/// A stopped server, which goes on when this is dropped.
#[derive(Debug)]
pub struct Pause<'a>(&'a Server);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.0.child), Signal::CONT);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
