//! Running `spdk_nvme_perf`, and reading its report.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nvmeof_benchmarks::{CLIENT_CORE, HOST_NQN, NQN, Result, Server};

use super::cell::{Cell, Set};
use super::servers::Stage;

/// How often the server's CPU time is read.
const WINDOW: Duration = Duration::from_millis(100);

/// One run.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) iops: f64,
    pub(super) p99_micros: f64,
    /// The server's own CPU time for one I/O, polling included.
    pub(super) cpu_micros: f64,
}

pub(super) struct Perf<'a> {
    pub(super) program: &'a Path,
    pub(super) stage: &'a Stage,
}

impl Perf<'_> {
    /// Writes every block once, so that no read is of a hole or of the kernel's page of zeros.
    pub(super) fn fill(&self, server: &Server) -> Result<()> {
        let cell = Cell { writes: true, kibibytes: 128, depth: 8, connections: 1 };
        let mut command = self.command(server, cell);
        command.args(["--io-pattern", "write", "--number-ios", "100%", "--time", "60"]);
        report_of(command.output()?).map(drop)
    }

    pub(super) fn measure(&self, server: &Server, cell: Cell, seconds: u32) -> Result<Sample> {
        let mut command = self.command(server, cell);
        command.args(["--io-pattern", if cell.writes { "randwrite" } else { "randread" }]);
        command.args(["--time", &seconds.to_string(), "--enable-sw-latency-tracking"]);
        let client = command.spawn()?;
        let (output, shares) = std::thread::scope(|scope| {
            let output = scope.spawn(|| client.wait_with_output());
            let (mut shares, mut last) = (Vec::new(), (Instant::now(), server.cpu_seconds()?));
            while !output.is_finished() {
                std::thread::sleep(WINDOW);
                let now = (Instant::now(), server.cpu_seconds()?);
                shares.push((now.1 - last.1) / (now.0 - last.0).as_secs_f64());
                last = now;
            }
            Result::Ok((output.join().map_err(|_| "cannot wait for the client")??, shares))
        })?;
        // The client connects before its seconds of load and disconnects after, so they are the busiest.
        let loaded = Duration::from_secs(seconds.into()).div_duration_f64(WINDOW) as usize - 1;
        let busiest = shares.windows(loaded).map(|run| run.iter().sum()).fold(0.0, f64::max);
        let share = busiest / loaded as f64;
        let report = report_of(output)?;
        let (iops, p99_micros) = figures(&report).ok_or(format!("no figures in:\n{report}"))?;
        // It also counts the I/Os that were in flight when its time was up.
        let iops = iops - f64::from(cell.depth * cell.connections) / f64::from(seconds);
        Ok(Sample { iops, p99_micros, cpu_micros: share * 1e6 / iops })
    }

    fn command(&self, server: &Server, cell: Cell) -> Command {
        let socket = server.address.socket();
        let (ip, port) = (socket.ip(), socket.port());
        let target = format!(
            "trtype:TCP adrfam:IPv4 traddr:{ip} trsvcid:{port} subnqn:{NQN} hostnqn:{HOST_NQN}"
        );
        let mut command = Command::new(self.program);
        command.args(["-r", &target, "--core-mask", &format!("[{CLIENT_CORE}]"), "--no-huge"]);
        let numbers = [
            ("--hugemem-size", 256 + cell.connections),
            ("--io-size", cell.kibibytes << 10),
            ("--io-depth", cell.depth * cell.connections),
            ("--num-qpairs", cell.connections),
        ];
        for (flag, number) in numbers {
            command.args([flag, &number.to_string()]);
        }
        match self.stage.set {
            Set::Digests => command.args(["--enable-tcp-hdgst", "--enable-tcp-ddgst"]),
            Set::Tls => command.args(["-S", "ssl", "--psk-path"]).arg(self.stage.key_file()),
            _ => &mut command,
        };
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

/// What the client printed, if it met no error.
fn report_of(output: std::process::Output) -> Result<String> {
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    // It logs the end of its own queues as an error, with any target.
    let is_error = |line: &str| line.contains("*ERROR*") && !line.contains(",DISCONNECTED] CQ");
    if !output.status.success() || errors.lines().any(is_error) {
        return Err(format!("spdk_nvme_perf failed ({}):\n{report}{errors}", output.status).into());
    }
    Ok(report.into_owned())
}

/// The IOPS and the 99th percentile in microseconds.
fn figures(report: &str) -> Option<(f64, f64)> {
    let first_number_after = |label| {
        let line = report.lines().find(|line| line.trim_start().starts_with(label))?;
        line.split_once(':')?.1.split_whitespace().next()?.trim_end_matches("us").parse().ok()
    };
    Some((first_number_after("Total")?, first_number_after("99.00000%")?))
}

#[test]
fn the_figures_are_the_total_and_the_99th_percentile() {
    let report = "Total : 1250.50 4.88 7.1\n 98.00000% :  9.000us\n 99.00000% :  11.250us\n";
    assert_eq!(figures(report), Some((1250.5, 11.25)));
    assert_eq!(figures("Total : 1250.50"), None);
}
