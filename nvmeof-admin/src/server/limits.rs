//! The settings that are fixed when the server starts.

use nvmeof_target::Options;
use rustix::process::{Resource, getrlimit};

use super::disks::lasting;
use crate::compose;
use crate::schema::{Fault, Place, Settings};

/// Descriptors that are open however little is served, beside those of each worker.
const BASE_DESCRIPTORS: usize = 32;
const WORKER_DESCRIPTORS: usize = 8;
/// A Ceph client has event loops of its own, and a socket for each daemon that it talks to.
const IMAGE_DESCRIPTORS: usize = 64;

/// The target's options. Hosts get at most three quarters of the descriptors that are free, which
/// leaves the rest to the admin socket, the state directory and disks that are added later.
pub(super) fn options(settings: &Settings) -> Options {
    let mut options = compose::options(settings);
    let disks = lasting(settings).map(|(_, it)| settings.is_image(&it.backend));
    let disks = disks.chain(settings.pools.iter().map(|pool| pool.ceph.is_some()));
    let disks = disks.map(|is_in_ceph| if is_in_ceph { IMAGE_DESCRIPTORS } else { 1 });
    let needed = BASE_DESCRIPTORS
        + WORKER_DESCRIPTORS * options.workers.count()
        + settings.ports.len()
        + disks.sum::<usize>();
    let limit = getrlimit(Resource::Nofile).current.and_then(|it| usize::try_from(it).ok());
    let free = limit.unwrap_or(usize::MAX).saturating_sub(needed);
    // One controller needs an admin queue and an I/O queue.
    options.limits.connections = options.limits.connections.min((free / 4 * 3).max(2));
    options
}

/// Puts the `running` values of these settings into `new`, with a warning for each that differed.
pub(super) fn keep(running: &Settings, new: &mut Settings) -> Vec<Fault> {
    let differences = [
        ("state_dir", running.state_dir != new.state_dir),
        ("admin_socket", running.admin_socket != new.admin_socket),
        ("cores", running.cores != new.cores),
        ("limits", compose::limits(running) != compose::limits(new)),
        ("rdma", running.rdma != new.rdma),
    ];
    new.state_dir.clone_from(&running.state_dir);
    new.admin_socket.clone_from(&running.admin_socket);
    new.cores.clone_from(&running.cores);
    new.limits.clone_from(&running.limits);
    new.rdma.clone_from(&running.rdma);
    let staged = differences.into_iter().filter(|(_, differs)| *differs);
    let warning = |name| {
        let upgrade = if name == "state_dir" { "" } else { "`upgrade` or " };
        format!("`{name}` changes only with {upgrade}a restart, and stays as it was")
    };
    staged.map(|(name, _)| Place::of(name).fault(warning(name))).collect()
}
