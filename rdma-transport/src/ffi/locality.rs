//! Which CPUs are near a card, and so which of its interrupts a thread should use.

use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPUs on the NUMA node of the device with this directory in sysfs. A software one has none.
pub(super) fn local_cpus(device: &Path) -> Vec<usize> {
    let list = std::fs::read_to_string(device.join("device/local_cpulist")).unwrap_or_default();
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU - 1))
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// The completion vector that interrupts the CPU that this thread is pinned to, if that is one of
/// `local_cpus`. Drivers give out their vectors to those CPUs first, in order.
pub(super) fn own_vector(local_cpus: &[usize]) -> Option<usize> {
    let allowed = sched_getaffinity(None).ok().filter(|set| set.count() == 1)?;
    local_cpus.iter().position(|&cpu| allowed.is_set(cpu))
}

#[cfg(test)]
mod tests {
    use rustix::thread::{sched_getcpu, sched_setaffinity};

    use super::*;

    #[test]
    fn the_list_is_read_as_the_kernel_writes_it() {
        let device = tempfile::tempdir().unwrap();
        assert_eq!(local_cpus(device.path()), [0; 0]);
        std::fs::create_dir(device.path().join("device")).unwrap();
        std::fs::write(device.path().join("device/local_cpulist"), "4-6,9,12-13\n").unwrap();
        assert_eq!(local_cpus(device.path()), [4, 5, 6, 9, 12, 13]);
    }

    #[test]
    fn a_pinned_thread_takes_the_vector_of_its_cpu() {
        let pinned = std::thread::spawn(|| {
            let (cpu, mut set) = (sched_getcpu(), CpuSet::new());
            set.set(cpu);
            sched_setaffinity(None, &set).unwrap();
            (own_vector(&[cpu + 1, cpu + 2, cpu]), own_vector(&[cpu + 1]))
        });
        assert_eq!(pinned.join().unwrap(), (Some(2), None));
    }
}
