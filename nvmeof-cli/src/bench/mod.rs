//! `nvmeof bench`.

mod compare;
mod html;
mod link;
mod plan;
mod plot;
mod progress;
mod report;
mod stamp;
mod worker;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use nvme_proto::Nsid;
use nvmeof_fabrics::Nqn;
use nvmeof_host::{Controller, NamespaceInfo};
use nvmeof_transport::Address;
use serde::Serialize;
use tokio::sync::{Barrier, mpsc};

use self::link::Link;
use self::plan::Plan;
use self::progress::Counter;
use self::report::{IoStats, Summary};
use crate::remote::SubsystemArgs;
use crate::units::{parse_rate, parse_size, parse_time};
use crate::{Result, output};

const SWEEP_BLOCK_SIZES: [u64; 4] = [4 << 10, 16 << 10, 64 << 10, 128 << 10];
const SWEEP_DEPTHS: [u16; 4] = [1, 4, 16, 64];

#[derive(Debug, Args)]
pub(crate) struct BenchArgs {
    #[command(flatten)]
    subsystem: SubsystemArgs,
    /// More targets, to compare with the first
    #[arg(value_name = "URL", value_parser = Address::resolve)]
    others: Vec<Address>,
    /// The namespace [default: the only one]
    #[arg(long)]
    nsid: Option<u32>,
    /// What to do; randrw is half reads and half writes
    #[arg(long, value_enum, default_value = "randread")]
    pattern: Pattern,
    /// The size of each I/O, or several like 4k,128k [default: 4k]
    #[arg(long, value_name = "SIZE", value_delimiter = ',', value_parser = parse_size)]
    block_size: Vec<u64>,
    /// I/Os in flight on each queue, or several like 1,32 [default: 32]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u16).range(1..))]
    depth: Vec<u16>,
    /// Default to block sizes 4k,16k,64k,128k and depths 1,4,16,64
    #[arg(long)]
    sweep: bool,
    /// How often to measure each case; the median counts [default: 3 with several URLs, else 1]
    #[arg(long, value_parser = value_parser!(u16).range(1..=1000))]
    rounds: Option<u16>,
    /// I/O queues, each with a thread and an equal share of the span
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    queues: u16,
    /// How long each measurement takes [default: 10s, or 1s with several sizes or depths]
    #[arg(long, value_parser = parse_time)]
    time: Option<Duration>,
    /// The span to use, from the start of the namespace [default: all of it]
    #[arg(long, value_parser = parse_size)]
    size: Option<u64>,
    /// Check the data. A writing pattern fills the span first and reads it back last; a reading
    /// one checks what such a run left
    #[arg(long)]
    verify: bool,
    /// Allow a writing pattern, which destroys the data in the span
    #[arg(long)]
    allow_writes: bool,
    /// The rate of the slowest link on the way, like 25G [default: that of this machine's link]
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    link_rate: Option<u32>,
    /// Also write a report with plots, as one HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, derive_more::Display)]
#[display(rename_all = "lowercase")]
#[clap(rename_all = "lower")]
#[serde(rename_all = "lowercase")]
enum Pattern {
    Read,
    Write,
    RandRead,
    RandWrite,
    RandRw,
}

impl Pattern {
    fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::RandRead)
    }

    fn is_random(self) -> bool {
        !matches!(self, Self::Read | Self::Write)
    }
}

/// One block size at one depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Point {
    block_size: u64,
    depth: u16,
}

impl BenchArgs {
    fn block_sizes(&self) -> Vec<u64> {
        choices(&self.block_size, if self.sweep { &SWEEP_BLOCK_SIZES } else { &[4 << 10] })
    }

    fn depths(&self) -> Vec<u16> {
        choices(&self.depth, if self.sweep { &SWEEP_DEPTHS } else { &[32] })
    }

    fn points(&self) -> Vec<Point> {
        let at =
            |block_size| self.depths().into_iter().map(move |depth| Point { block_size, depth });
        self.block_sizes().into_iter().flat_map(at).collect()
    }

    fn rounds(&self) -> u16 {
        self.rounds.unwrap_or(if self.others.is_empty() { 1 } else { 3 })
    }

    fn is_single_run(&self) -> bool {
        self.others.is_empty() && self.points().len() == 1 && self.rounds() == 1
    }

    fn time(&self) -> Duration {
        self.time.unwrap_or(Duration::from_secs(if self.points().len() == 1 { 10 } else { 1 }))
    }

    fn targets(&self) -> Vec<SubsystemArgs> {
        let first = &self.subsystem;
        if self.others.is_empty() {
            return vec![first.clone()];
        }
        let at = |&address| {
            let mut target = first.clone();
            target.remote = first.remote.at(address);
            target
        };
        [first.remote.address].iter().chain(&self.others).map(at).collect()
    }
}

/// Those given, in order and each once, or else the usual ones.
fn choices<T: Copy + Ord>(given: &[T], usual: &[T]) -> Vec<T> {
    let values = if given.is_empty() { usual } else { given };
    values.iter().copied().collect::<BTreeSet<_>>().into_iter().collect()
}

pub(crate) async fn run(args: &BenchArgs, json: bool) -> Result<()> {
    if args.pattern.writes() && !args.allow_writes {
        return Err("this pattern destroys the data on the disk; add --allow-writes".to_owned());
    }
    if args.others.len() >= html::MOST_TARGETS {
        return Err(format!("up to {} URLs can be compared", html::MOST_TARGETS));
    }
    args.html.as_deref().map(html::check_writable).transpose()?;
    let comparison = compare::run(args).await?;
    match &comparison.results[..] {
        [only] if args.is_single_run() => output::print(&only.summary, json)?,
        _ => output::print(&comparison, json)?,
    }
    args.html.as_deref().map_or(Ok(()), |path| html::save(&comparison, path))
}

/// Connects, does `work` on the namespace, and disconnects.
async fn with_disk<T>(
    args: &BenchArgs,
    target: &SubsystemArgs,
    work: impl AsyncFnOnce(&Nqn, &Controller, &NamespaceInfo) -> Result<T>,
) -> Result<T> {
    let (nqn, controller) = target.connect(args.queues).await?;
    let outcome = match choose_namespace(&controller, args.nsid.map(Nsid)).await {
        Ok(disk) => work(&nqn, &controller, &disk).await,
        Err(error) => Err(error),
    };
    // This also ends the workers.
    _ = controller.shutdown().await;
    match outcome {
        Err(error) if !args.others.is_empty() => Err(format!("{}: {error}", target.remote.address)),
        outcome => outcome,
    }
}

/// One measurement, on connections of its own. `step` tells the user which one it is.
async fn run_once(
    args: &BenchArgs,
    target: &SubsystemArgs,
    point: Point,
    link: &Link,
    step: &str,
) -> Result<Summary> {
    let mut threads = Vec::new();
    let summary = with_disk(args, target, async |nqn, controller, disk| {
        let plan = Plan::new(args, point, disk, controller)?;
        let stats = measure(controller, plan, step, &mut threads).await?;
        Ok(Summary::new(controller, nqn, &plan, &stats, link))
    });
    let summary = summary.await?;
    // Their locked memory must be free before the next measurement asks for its own.
    threads.into_iter().for_each(|thread| _ = thread.join());
    Ok(summary)
}

async fn choose_namespace(controller: &Controller, nsid: Option<Nsid>) -> Result<NamespaceInfo> {
    let nsid = match nsid {
        Some(nsid) => nsid,
        None => match controller.namespaces().await.as_deref() {
            Ok(&[only]) => only,
            Ok([]) => return Err("the subsystem has no namespaces".to_owned()),
            Ok(all) => {
                return Err(format!("there are {} namespaces; choose one with --nsid", all.len()));
            }
            Err(error) => return Err(format!("cannot list the namespaces: {error}")),
        },
    };
    controller.namespace_info(nsid).await.map_err(|error| error.to_string())
}

/// Runs a thread for each queue, until all are done or one fails.
async fn measure(
    controller: &Controller,
    plan: Plan,
    step: &str,
    threads: &mut Vec<JoinHandle<()>>,
) -> Result<IoStats> {
    let start = Arc::new(Barrier::new(plan.queues.into()));
    let counters: Vec<Arc<Counter>> = (0..plan.queues).map(|_| Arc::default()).collect();
    let (sender, mut outcomes) = mpsc::unbounded_channel();
    for (index, counter) in (0..).zip(&counters) {
        let job = worker::Job {
            controller: controller.clone(),
            plan,
            index,
            start: Arc::clone(&start),
            counter: Arc::clone(counter),
        };
        threads.push(job.spawn(sender.clone())?);
    }
    drop(sender);
    let collect = async {
        let mut total = IoStats::default();
        for _ in 0..plan.queues {
            total.add(&outcomes.recv().await.ok_or("a worker thread died")??);
        }
        Ok(total)
    };
    tokio::select! {
        total = collect => total,
        never = progress::show(&plan, &counters, step) => match never {},
    }
}
