//! Starting the programs under test, and reading what they use.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nvmeof_transport::Address;

use crate::{HOST_NQN, NQN, Result};

/// A program that was built together with this one.
pub(crate) fn sibling(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

pub(crate) fn on_core(core: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core.to_string()]).arg(program);
    command
}

/// A running server, which is killed when this is dropped.
pub(crate) struct Server {
    child: Child,
    pub(crate) address: Address,
}

impl Server {
    /// Starts `command`, and waits for its `ready` line.
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.env("RUST_LOG", "warn").stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().ok_or("no output")?).read_line(&mut line)?;
        let address = line.strip_prefix("ready on ").ok_or("the server did not start")?.parse()?;
        Ok(Self { child, address })
    }

    /// The time that all its threads have spent on a CPU, in user space and in the kernel.
    pub(crate) fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let times = after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
        let ticks = times.sum::<std::result::Result<f64, _>>()?;
        Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
    }

    /// The most memory that it has had resident, in MiB.
    pub(crate) fn peak_memory(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    /// Runs `nvmeof bench` against it, and returns how many I/Os that made and in what time.
    pub(crate) fn load(&self, mut client: Command, arguments: &str) -> Result<(f64, f64)> {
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

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
