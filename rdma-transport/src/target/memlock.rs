//! Shares out the memory that the process may pin.

use nvmeof_transport::{Error, Pool};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::capsule::CAPSULE_SIZE;

const MIN_RECEIVES: usize = 32;
const MAX_RECEIVES: usize = 1024;
/// What a worker leaves at least for the rings of its queue pairs and completion queues.
const MIN_QUEUE_MEMORY: usize = 512 << 10;
const POOL_STEP: usize = 256 << 10;

/// What each worker may pin on each device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MemlockShare {
    /// `None` if there is no limit.
    pub(super) pool_size: Option<usize>,
    pub(super) shared_receives: u16,
}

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
            return Ok(Self { pool_size: None, shared_receives: MAX_RECEIVES as u16 });
        };
        let shares = workers.max(1).saturating_mul(devices.max(1));
        let share = limit / shares;
        let receives = (share / 8 / CAPSULE_SIZE).clamp(MIN_RECEIVES, MAX_RECEIVES);
        let overhead = overhead(receives, share);
        let pool_size = share.saturating_sub(overhead) / POOL_STEP * POOL_STEP;
        if pool_size < Pool::MAX_BUFFER {
            return Err(Error::Unsupported(format!(
                "the memlock limit of {} KiB is too low for RDMA, which needs 2 MiB for each of \
                 {workers} workers on each of {devices} devices; raise it with `ulimit -l \
                 unlimited` or LimitMEMLOCK=infinity, grant CAP_IPC_LOCK, or use fewer cores",
                limit >> 10
            )));
        }
        Ok(Self { pool_size: Some(pool_size), shared_receives: receives as u16 })
    }
}

/// Receives count twice, as they are registered twice while lost ones are recovered.
fn overhead(receives: usize, share: usize) -> usize {
    2 * receives * CAPSULE_SIZE + (share / 4).max(MIN_QUEUE_MEMORY)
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
