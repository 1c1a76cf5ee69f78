//! The thread that keeps one queue full.

use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use nvme_proto::nvm::NvmCommand;
use nvmeof_host::{Controller, RawQueue};
use nvmeof_transport::host::Response;
use nvmeof_transport::{Buffer, Pool};
use tokio::sync::{Barrier, mpsc};

use super::Pattern;
use super::plan::Plan;
use super::progress::{Counter, Phase};
use super::report::IoStats;
use super::stamp::{self, Version};
use crate::Result;

/// Set in an extent's generation while it has an I/O in flight.
const BUSY: u32 = 1 << 31;

pub(super) struct Job {
    pub(super) controller: Controller,
    pub(super) plan: Plan,
    pub(super) index: u16,
    /// Lets all queues start the timed phase together.
    pub(super) start: Arc<Barrier>,
    pub(super) counter: Arc<Counter>,
}

impl Job {
    /// Starts a thread that reports once, and ends when the controller closes.
    pub(super) fn spawn(
        self,
        outcomes: mpsc::UnboundedSender<Result<IoStats>>,
    ) -> Result<JoinHandle<()>> {
        let thread = std::thread::Builder::new().name(format!("queue-{}", self.index + 1));
        let work = move || match crate::runtime() {
            Ok(runtime) => runtime.block_on(self.run(outcomes)),
            Err(error) => _ = outcomes.send(Err(error)),
        };
        thread.spawn(work).map_err(|error| format!("cannot start a thread: {error}"))
    }

    async fn run(&self, outcomes: mpsc::UnboundedSender<Result<IoStats>>) {
        let mut worker = match Worker::new(self).await {
            Ok(worker) => worker,
            Err(error) => return drop(outcomes.send(Err(error))),
        };
        _ = outcomes.send(self.phases(&mut worker).await);
        drop(outcomes);
        // A target may take a closed queue for the end of the controller, which others still use.
        self.controller.closed().await;
    }

    async fn phases(&self, worker: &mut Worker<'_>) -> Result<IoStats> {
        if self.plan.tracks_writes() {
            worker.run(Phase::Fill, Pattern::Write).await?;
        }
        tokio::select! {
            _ = self.start.wait() => {}
            error = self.controller.closed() => return Err(error.to_string()),
        }
        let mut stats = worker.run(Phase::Measure, self.plan.pattern).await?;
        if self.plan.tracks_writes() {
            worker.run(Phase::ReadBack, Pattern::Read).await?;
        }
        stats.verified = worker.verified;
        Ok(stats)
    }
}

/// An I/O in flight.
#[derive(Clone, Copy)]
struct InFlight {
    extent: u64,
    is_write: bool,
    since: Instant,
}

struct Worker<'a> {
    plan: &'a Plan,
    counter: &'a Counter,
    queue: RawQueue,
    idle_buffers: Vec<Buffer>,
    /// Indexed by command id.
    in_flight: Vec<InFlight>,
    share: Range<u64>,
    /// Where a sequential pattern goes next.
    next: u64,
    random: fastrand::Rng,
    /// For each extent of the share, how often it has been written. Empty unless that is tracked.
    generations: Vec<u32>,
    verified: u64,
}

impl<'a> Worker<'a> {
    async fn new(job: &'a Job) -> Result<Self> {
        let (plan, share) = (&job.plan, job.plan.share(job.index));
        let pool = Pool::new(plan.pool_size());
        let queue = job.controller.open_raw_queue(plan.depth, Some(&pool)).await;
        let queue = queue.map_err(|error| format!("cannot open an I/O queue: {error}"))?;

        let mut random = fastrand::Rng::new();
        let buffer = |_| {
            let permit = pool.quota().try_acquire(plan.io_size());
            let mut buffer = permit.expect("the pool is sized for these").into_buffer();
            random.fill(&mut buffer);
            buffer
        };
        let tracked = if plan.tracks_writes() { share.end - share.start } else { 0 };
        Ok(Self {
            plan,
            counter: &job.counter,
            idle_buffers: (0..queue.depth()).map(buffer).collect(),
            in_flight: vec![
                InFlight { extent: 0, is_write: false, since: Instant::now() };
                queue.depth().into()
            ],
            queue,
            next: share.start,
            share,
            random,
            generations: vec![0; tracked as usize],
            verified: 0,
        })
    }

    /// Runs for the planned time if this is the measurement, and otherwise over the share once.
    async fn run(&mut self, phase: Phase, pattern: Pattern) -> Result<IoStats> {
        let (mut stats, start) = (IoStats::default(), Instant::now());
        let (mut unsent, deadline) = match phase {
            Phase::Measure => (u64::MAX, start.checked_add(self.plan.time)),
            Phase::Fill | Phase::ReadBack => (self.share.end - self.share.start, None),
        };
        self.next = self.share.start;
        self.counter.begin(phase);
        // One look at the clock ends one I/O and starts the next.
        let mut now = start;
        loop {
            while unsent > 0
                && deadline.is_none_or(|deadline| now < deadline)
                && let Some(buffer) = self.idle_buffers.pop()
            {
                self.submit(pattern, buffer, now);
                unsent -= 1;
            }
            if self.queue.outstanding() == 0 {
                stats.elapsed = now - start;
                return Ok(stats);
            }
            let response =
                self.queue.reap().await.map_err(|error| format!("I/O failed: {error}"))?;
            now = Instant::now();
            let in_flight = self.finish(response)?;
            stats.record(in_flight.is_write, now - in_flight.since);
            self.counter.set(stats.ios());
        }
    }

    #[inline]
    fn submit(&mut self, pattern: Pattern, mut buffer: Buffer, since: Instant) {
        let is_write =
            if pattern == Pattern::RandRw { self.random.bool() } else { pattern.writes() };
        let mut extent =
            if pattern.is_random() { self.random.u64(self.share.clone()) } else { self.next };
        if self.plan.verify {
            extent = self.prepare(extent, is_write, &mut buffer);
        }
        self.next = self.after(extent);
        let io = self.plan.io(extent);
        let command = if is_write { NvmCommand::Write(io) } else { NvmCommand::Read(io) };
        let id = self.queue.submit(command.emit(), buffer).expect("each buffer has a slot");
        self.in_flight[usize::from(id.0)] = InFlight { extent, is_write, since };
    }

    /// Claims the first idle extent from `extent` on, and readies the buffer for it.
    fn prepare(&mut self, mut extent: u64, is_write: bool, buffer: &mut Buffer) -> u64 {
        while self.generation(extent).is_some_and(|generation| *generation & BUSY != 0) {
            extent = self.after(extent);
        }
        if let Some(generation) = self.generation(extent) {
            *generation = (*generation + u32::from(is_write)) | BUSY;
        }
        match self.version(extent).filter(|_| is_write) {
            Some(version) => {
                stamp::fill(buffer, self.plan.lba_size, self.plan.io(extent).lba, version)
            }
            // Or a read that delivers nothing could pass on what the buffer held.
            None => buffer.fill(0),
        }
        extent
    }

    #[inline]
    fn finish(&mut self, Response { completion, data, .. }: Response) -> Result<InFlight> {
        let in_flight = self.in_flight[usize::from(completion.command_id().0)];
        let (lba, status) = (self.plan.io(in_flight.extent).lba, completion.status());
        if !status.is_success() {
            let action = if in_flight.is_write { "writing" } else { "reading" };
            return Err(format!("{action} block {lba} failed: {status}"));
        }
        if self.plan.verify {
            if !in_flight.is_write {
                stamp::check(&data, self.plan.lba_size, lba, self.version(in_flight.extent))
                    .map_err(|fault| format!("verification failed: {fault}"))?;
                self.verified += 1;
            }
            if let Some(generation) = self.generation(in_flight.extent) {
                *generation &= !BUSY;
            }
        }
        self.idle_buffers.push(data);
        Ok(in_flight)
    }

    #[inline]
    fn after(&self, extent: u64) -> u64 {
        if extent + 1 == self.share.end { self.share.start } else { extent + 1 }
    }

    fn generation(&mut self, extent: u64) -> Option<&mut u32> {
        self.generations.get_mut((extent - self.share.start) as usize)
    }

    fn version(&mut self, extent: u64) -> Option<Version> {
        let generation = u64::from(*self.generation(extent)? & !BUSY);
        Some(Version { run: self.plan.run_id, generation })
    }
}
