//! Which worker serves which connection.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nvmeof_io::Load;
use parking_lot::Mutex;

use crate::config::Workers;

/// A worker with less load than this serves its queues as fast as another would.
const BUSY: f32 = 0.7;
/// A move must leave both workers under this much of the load that the busy one had.
const RELIEF: f32 = 0.9;
/// How long the loads of two workers take to show that a queue has moved between them.
const SETTLING: Duration = Duration::from_millis(600);

/// The connections and the load of each worker.
pub(crate) struct Balancer {
    pub(crate) loads: Vec<Load>,
    /// The CPU of each worker, if they are pinned.
    cores: Vec<usize>,
    workers: Mutex<Vec<Counts>>,
}

#[derive(Clone, Default)]
struct Counts {
    connections: usize,
    /// Its connections that are not known to be admin queues, in all and by the host's address.
    io_queues: usize,
    by_host: HashMap<IpAddr, usize>,
    last_move: Option<Instant>,
}

/// Counts a connection against its worker until it is dropped.
pub(crate) struct Assignment {
    balancer: Arc<Balancer>,
    worker: usize,
    /// `None` for an admin queue.
    host: Option<IpAddr>,
}

impl Balancer {
    pub(crate) fn new(workers: &Workers) -> Arc<Self> {
        let cores = if let Workers::Pinned(cores) = workers { cores.clone() } else { Vec::new() };
        let workers = workers.count();
        let loads = (0..workers).map(|_| Load::default()).collect();
        Arc::new(Self { loads, cores, workers: Mutex::new(vec![Counts::default(); workers]) })
    }

    /// Chooses the worker for a new connection from `host`, whose card is `near` these CPUs.
    pub(crate) fn assign(self: &Arc<Self>, host: IpAddr, near: &[usize]) -> Assignment {
        self.assign_under(host, near, &self.measure())
    }

    /// Its controller is not known before Connect, so it is the host's queues that are spread.
    fn assign_under(self: &Arc<Self>, host: IpAddr, near: &[usize], loads: &[f32]) -> Assignment {
        let mut workers = self.workers.lock();
        let rank = |&worker: &usize| {
            let Counts { connections, io_queues, by_host, .. } = &workers[worker];
            let is_far = self.cores.get(worker).is_some_and(|core| !near.contains(core));
            // Smaller differences in load are noise.
            (by_host.get(&host), (loads[worker] * 4.0) as u8, is_far, io_queues, connections)
        };
        let worker = (0..workers.len()).min_by_key(rank).unwrap_or_default();
        workers[worker].add(Some(host));
        Assignment { balancer: Arc::clone(self), worker, host: Some(host) }
    }

    fn measure(&self) -> Vec<f32> {
        self.loads.iter().map(Load::get).collect()
    }
}

impl Counts {
    fn add(&mut self, host: Option<IpAddr>) {
        self.connections += 1;
        if let Some(host) = host {
            self.io_queues += 1;
            *self.by_host.entry(host).or_default() += 1;
        }
    }

    fn remove(&mut self, host: Option<IpAddr>) {
        self.connections -= 1;
        if let Some(host) = host {
            self.io_queues -= 1;
            if let Some(count @ 2..) = self.by_host.remove(&host) {
                self.by_host.insert(host, count - 1);
            }
        }
    }
}

impl Assignment {
    pub(crate) fn worker(&self) -> usize {
        self.worker
    }

    /// Says that the connection is an admin queue, which brings next to no load.
    pub(crate) fn note_admin(&mut self) {
        *self = self.like(self.worker, None);
    }

    /// Counts the same connection against another worker.
    pub(crate) fn moved_to(&self, worker: usize) -> Self {
        self.like(worker, self.host)
    }

    fn like(&self, worker: usize, host: Option<IpAddr>) -> Self {
        self.balancer.workers.lock()[worker].add(host);
        Self { balancer: Arc::clone(&self.balancer), worker, host }
    }

    /// A worker that should have this queue, which brings `share` of its own worker's load.
    pub(crate) fn better_worker(&self, share: f32) -> Option<usize> {
        let is_busy = self.balancer.loads[self.worker].get() >= BUSY;
        is_busy.then(|| relief(&self.balancer.measure(), self.worker, share))?
    }

    /// Whether it may move to `worker` now. For a while no other queue of either worker then may.
    pub(crate) fn claim_move(&self, worker: usize, now: Instant) -> bool {
        let (mut workers, both) = (self.balancer.workers.lock(), [self.worker, worker]);
        let is_settled = |&it: &usize| workers[it].last_move.is_none_or(|at| now - at >= SETTLING);
        let may = both.iter().all(is_settled);
        if may {
            both.into_iter().for_each(|it| workers[it].last_move = Some(now));
        }
        may
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.balancer.workers.lock()[self.worker].remove(self.host);
    }
}

/// The idlest worker, if giving it `share` of the load of `from` evens them out.
fn relief(loads: &[f32], from: usize, share: f32) -> Option<usize> {
    let (to, least) = loads.iter().enumerate().min_by(|a, b| a.1.total_cmp(b.1))?;
    let (own, moved) = (loads[from], loads[from] * share);
    ((own - moved).max(least + moved) < own * RELIEF).then_some(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The workers of the I/O queues of a new controller of this host.
    fn connect(
        balancer: &Arc<Balancer>,
        all: &mut Vec<Assignment>,
        (host, queues): (u8, usize),
        loads: &[f32],
    ) -> Vec<usize> {
        let assign = || balancer.assign_under([192, 0, 2, host].into(), &[], loads);
        all.push_mut(assign()).note_admin();
        (0..queues).map(|_| all.push_mut(assign()).worker()).collect()
    }

    #[test]
    fn admin_queues_do_not_push_the_io_queues_together() {
        for hosts in [[1, 1, 1, 1], [1, 2, 3, 4]] {
            let (balancer, mut all) = (Balancer::new(&Workers::Threads(2)), Vec::new());
            let workers = hosts.map(|host| connect(&balancer, &mut all, (host, 1), &[0.0; 2])[0]);
            assert_eq!(workers.iter().sum::<usize>(), 2, "{workers:?}");
        }
    }

    #[test]
    fn a_host_gets_the_idlest_workers_first_and_then_all_alike() {
        let (balancer, mut all) = (Balancer::new(&Workers::Threads(3)), Vec::new());
        assert_eq!(connect(&balancer, &mut all, (1, 6), &[0.9, 0.0, 0.5]), [1, 2, 0, 1, 2, 0]);
    }

    #[test]
    fn workers_near_the_card_come_first_unless_they_are_busier() {
        let (balancer, mut all) = (Balancer::new(&Workers::Pinned(vec![0, 8, 9])), Vec::new());
        let mut assign = |host: u8, loads: [f32; 3]| {
            all.push_mut(balancer.assign_under([192, 0, 2, host].into(), &[8, 9], &loads)).worker()
        };
        assert_eq!([1, 1, 1, 2, 3].map(|host| assign(host, [0.0; 3])), [1, 2, 0, 1, 2]);
        assert_eq!(assign(4, [0.0, 0.5, 0.5]), 0);
    }

    #[test]
    fn nothing_is_kept_of_connections_that_have_ended() {
        let (balancer, mut all) = (Balancer::new(&Workers::Threads(2)), Vec::new());
        connect(&balancer, &mut all, (1, 5), &[0.0; 2]);
        all.iter_mut().for_each(|it| *it = it.moved_to(1));
        drop(all);
        for Counts { connections, io_queues, by_host, .. } in &*balancer.workers.lock() {
            assert_eq!((*connections, *io_queues, by_host.len()), (0, 0, 0));
        }
    }

    #[test]
    fn a_queue_moves_only_if_that_evens_the_workers_out() {
        let to = |share| relief(&[1.0, 0.6, 0.2], 0, share);
        assert_eq!([0.05, 0.2, 0.6, 0.8, 1.0].map(to), [None, Some(2), Some(2), None, None]);
        assert_eq!(relief(&[1.0, 0.9], 0, 0.2), None);
        assert_eq!(relief(&[1.0], 0, 0.5), None);
    }

    #[test]
    fn one_queue_moves_at_a_time_between_any_two_workers() {
        let (balancer, now) = (Balancer::new(&Workers::Threads(4)), Instant::now());
        let [a, b, c] = [(); 3].map(|()| balancer.assign([192, 0, 2, 1].into(), &[]));
        assert!(a.claim_move(3, now));
        assert_eq!([a.claim_move(1, now), b.claim_move(3, now)], [false; 2]);
        assert!(b.claim_move(c.worker(), now));
        assert!(a.claim_move(3, now + SETTLING));
    }
}
