//! `nvmeof bench`.

mod plan;
mod progress;
mod report;
mod stamp;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use nvme_proto::Nsid;
use nvmeof_host::{Controller, NamespaceInfo};
use serde::Serialize;
use tokio::sync::{Barrier, mpsc};

use self::plan::Plan;
use self::progress::Counter;
use self::report::{Summary, Tally};
use crate::Result;
use crate::remote::SubsystemArgs;
use crate::units::{parse_size, parse_time};

#[derive(Debug, Args)]
pub(crate) struct BenchArgs {
    #[command(flatten)]
    subsystem: SubsystemArgs,
    /// The namespace [default: the only one]
    #[arg(long)]
    nsid: Option<u32>,
    /// What to do; randrw is half reads and half writes
    #[arg(long, value_enum, default_value = "randread")]
    pattern: Pattern,
    /// The size of each I/O
    #[arg(long, value_name = "SIZE", default_value = "4k", value_parser = parse_size)]
    block_size: u64,
    /// I/Os in flight on each queue
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    depth: u16,
    /// I/O queues, each with a thread and an equal share of the span
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    queues: u16,
    /// How long to measure
    #[arg(long, default_value = "10s", value_parser = parse_time)]
    time: Duration,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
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

pub(crate) async fn run(args: &BenchArgs) -> Result<Summary> {
    if args.pattern.writes() && !args.allow_writes {
        return Err("this pattern destroys the data on the disk; add --allow-writes".to_owned());
    }
    let (nqn, controller) = args.subsystem.connect(args.queues).await?;
    let outcome = async {
        let disk = choose_namespace(&controller, args.nsid.map(Nsid)).await?;
        let plan = Plan::new(args, &disk, controller.max_depth(), controller.io_queues())?;
        let tally = measure(&controller, plan).await?;
        Ok(Summary::new(controller.address(), &nqn, &plan, &tally))
    };
    let outcome = outcome.await;
    // This also ends the workers.
    _ = controller.shutdown().await;
    outcome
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
async fn measure(controller: &Controller, plan: Plan) -> Result<Tally> {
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
        job.spawn(sender.clone())?;
    }
    drop(sender);
    let collect = async {
        let mut total = Tally::default();
        for _ in 0..plan.queues {
            total.add(&outcomes.recv().await.ok_or("a worker thread died")??);
        }
        Ok(total)
    };
    tokio::select! {
        total = collect => total,
        never = progress::show(&plan, &counters) => match never {},
    }
}
