//! Shares out the memory that the process may pin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nvmeof_transport::{Error, Pool};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::capsule::CAPSULE_SIZE;
use crate::ffi::{Device, SPARE_SENDS, STAGING_SIZE};

const MIN_RECEIVES: usize = 32;
const DEFAULT_RECEIVES: u16 = 4096;
/// What a worker leaves at least for the rings of its queue pairs and completion queues.
const MIN_QUEUE_MEMORY: usize = 512 << 10;
const POOL_STEP: usize = 256 << 10;
const PAGE: usize = 4096;
/// What a work request may take in a completion queue, whose size is rounded up.
const COMPLETION: usize = 128;
/// If fewer queues than this fit on a device, they are made small.
const ENOUGH_QUEUES: usize = 128;
/// A small queue's answers wait for room in its send queue, and its depth is the least that hosts
/// accept if it has receives of its own.
const SMALL_SENDS: usize = 64;
const SMALL_DEPTH: u16 = 32;

/// What each worker may pin on each device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MemlockShare {
    /// Both are `None` if there is no limit.
    pub(super) pool_size: Option<usize>,
    share: Option<usize>,
    shared_receives: u16,
    workers: usize,
}

/// How large and how many the queues on one device may be.
#[derive(Clone, Copy, Debug)]
pub(super) struct QueueBudget {
    pub(super) max_depth: u16,
    /// For each worker.
    pub(super) shared_receives: u16,
    max_sends: usize,
    /// What the queues of all workers may pin together.
    memory: Option<usize>,
}

/// Counts a queue's memory against its device until it is dropped.
pub(super) struct Charge(Arc<Device>, usize);

impl MemlockShare {
    /// Raises the soft limit as far as it goes, and divides it.
    pub(super) fn claim(workers: usize, devices: usize) -> Result<Self, Error> {
        let Rlimit { current, maximum } = getrlimit(Resource::Memlock);
        let raised = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum }).is_ok();
        let limit = if raised { maximum } else { current }.filter(|_| !is_exempt());
        Self::within(limit.and_then(|limit| limit.try_into().ok()), workers, devices)
    }

    /// A pool counts against the limit once for each device that it is registered with.
    fn within(limit: Option<usize>, workers: usize, devices: usize) -> Result<Self, Error> {
        let Some(limit) = limit else {
            return Ok(Self { pool_size: None, share: None, shared_receives: u16::MAX, workers });
        };
        let share = limit / workers.max(1).saturating_mul(devices.max(1));
        let receives = (share / 8 / CAPSULE_SIZE).clamp(MIN_RECEIVES, u16::MAX.into()) as u16;
        let overhead = receive_memory(receives) + (share / 4).max(MIN_QUEUE_MEMORY);
        let pool_size = share.saturating_sub(overhead) / POOL_STEP * POOL_STEP;
        if pool_size < Pool::MAX_BUFFER {
            return Err(Error::Unsupported(format!(
                "the memlock limit of {} KiB is too low for RDMA, which needs 2 MiB for each of \
                 {workers} workers on each of {devices} devices; raise it with `ulimit -l \
                 unlimited` or LimitMEMLOCK=infinity, grant CAP_IPC_LOCK, or use fewer cores",
                limit >> 10
            )));
        }
        Ok(Self {
            pool_size: Some(pool_size),
            share: Some(share),
            shared_receives: receives,
            workers,
        })
    }

    /// Gives the queues on `device` all that its pools and shared receives leave.
    pub(super) fn budget(
        &self,
        device: &Device,
        shared_receives: Option<u16>,
        max_depth: u16,
    ) -> QueueBudget {
        let possible = device.max_shared_receives().min(device.max_completions()) / 2;
        let shared_receives = (shared_receives.unwrap_or(DEFAULT_RECEIVES))
            .min(self.shared_receives)
            .min(possible.try_into().unwrap_or(u16::MAX));
        let pool = self.pool_size.filter(|_| !device.is_iwarp()).unwrap_or(0);
        let left = |share: usize| share - pool - receive_memory(shared_receives);
        let memory = self.share.map(|share| left(share).saturating_mul(self.workers));
        let mut budget =
            QueueBudget { max_depth, shared_receives, max_sends: device.max_sends(), memory };
        if memory.is_some_and(|memory| memory / budget.largest_queue(device) < ENOUGH_QUEUES) {
            budget.max_sends = budget.max_sends.min(SMALL_SENDS);
            if shared_receives == 0 {
                budget.max_depth = max_depth.min(SMALL_DEPTH);
            }
        }
        budget
    }
}

impl QueueBudget {
    /// The length of a send queue, in which a command takes up to two requests.
    pub(super) fn sends(&self, depth: u16) -> usize {
        (2 * usize::from(depth) + SPARE_SENDS).min(self.max_sends)
    }

    pub(super) fn charge(&self, device: &Arc<Device>, depth: u16, own_receives: u16) -> Charge {
        let size = queue_memory(device, self.sends(depth), own_receives);
        device.queue_memory.fetch_add(size, Relaxed);
        Charge(Arc::clone(device), size)
    }

    /// How many I/O queues a new controller should have at most. Linux gives up on a controller if
    /// one of the queues that it was offered is refused. A quarter is left for later hosts.
    pub(super) fn io_queues_to_offer(&self, device: &Device) -> Option<u16> {
        let free = self.memory?.saturating_sub(device.queue_memory.load(Relaxed));
        Some((free / self.largest_queue(device) * 3 / 4).clamp(1, u16::MAX.into()) as u16)
    }

    fn largest_queue(&self, device: &Device) -> usize {
        let own_receives = if self.shared_receives == 0 { self.max_depth + 1 } else { 0 };
        queue_memory(device, self.sends(self.max_depth), own_receives)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.queue_memory.fetch_sub(self.1, Relaxed);
    }
}

/// An upper bound on what a queue pins. The two pages are for its answers and for rounding.
fn queue_memory(device: &Device, sends: usize, own_receives: u16) -> usize {
    let receives = usize::from(own_receives) * (CAPSULE_SIZE + 2 * COMPLETION);
    let staging = if device.is_iwarp() { STAGING_SIZE } else { 0 };
    device.send_ring_size(sends) + sends * COMPLETION + receives + staging + 2 * PAGE
}

/// Shared receives count twice, as they are registered twice while lost ones are recovered.
fn receive_memory(receives: u16) -> usize {
    2 * usize::from(receives) * CAPSULE_SIZE
}

/// CAP_IPC_LOCK lifts the limit, but not for the root of a user namespace.
fn is_exempt() -> bool {
    let in_namespace = std::fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
    !in_namespace
        && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_worker_fits_on_every_device() {
        for (workers, devices) in [(1, 1), (2, 1), (4, 2), (8, 4)] {
            let shares = workers * devices;
            for limit in (2 << 20..64 << 20).step_by(77_777).map(|share| share * shares) {
                let memlock = MemlockShare::within(Some(limit), workers, devices).unwrap();
                let pool = memlock.pool_size.unwrap();
                assert_eq!(Pool::new(pool).size(), pool);
                let rings = 2 * usize::from(memlock.shared_receives) * CAPSULE_SIZE;
                assert!((pool + rings + MIN_QUEUE_MEMORY) * shares <= limit);
            }
        }
    }

    #[test]
    fn too_low_a_limit_is_named_with_its_fix() {
        let Err(Error::Unsupported(message)) = MemlockShare::within(Some(8 << 20), 8, 1) else {
            panic!("8 MiB cannot hold eight pools and their rings");
        };
        for part in ["memlock limit of 8192 KiB", "8 workers", "ulimit -l", "LimitMEMLOCK"] {
            assert!(message.contains(part), "{message}");
        }
    }
}
