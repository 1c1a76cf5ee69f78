//! The central controller's process.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nvmeof_transport::Address;
use tempfile::TempDir;

use crate::Result;

const SETTINGS: &str = r#"
state_dir = "state"

[[port]]
listen = "tcp://127.0.0.1:0"

[[central.target]]
nqn = "nqn.2026-12.example:target-*"
from = ["127.0.0.0/8"]
"#;

/// It is killed when this is dropped.
pub(crate) struct Server {
    child: Child,
    pub(crate) address: Address,
    _directory: TempDir,
}

impl Server {
    /// Starts the `reference-server` that was built together with this program.
    pub(crate) fn start(zones: &str) -> Result<Self> {
        let directory = TempDir::new()?;
        fs::write(directory.path().join("config.toml"), [SETTINGS, zones].concat())?;
        let mut child = Command::new(std::env::current_exe()?.with_file_name("reference-server"))
            .args(["serve", "--config", "config.toml"])
            .current_dir(&directory)
            .env("RUST_LOG", "warn")
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().ok_or("no output")?).read_line(&mut line)?;
        let address = line.strip_prefix("ready on ").ok_or("the server did not start")?.parse()?;
        Ok(Self { child, address, _directory: directory })
    }

    /// The time that its threads have spent on a CPU. Clock ticks would be too coarse.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        let mut total = Duration::ZERO;
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            // A helper thread may end meanwhile.
            let Ok(times) = fs::read_to_string(thread?.path().join("schedstat")) else { continue };
            total += Duration::from_nanos(times.split(' ').next().unwrap_or_default().parse()?);
        }
        Ok(total)
    }

    /// A field of its `status` file, in MiB.
    pub(crate) fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix(field)).ok_or("no such field")?;
        Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>()? / 1024.0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
