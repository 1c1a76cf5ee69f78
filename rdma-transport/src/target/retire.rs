//! Destroys the queue pairs of connections that have ended, without holding up their worker.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout_at};

use super::link::Link;
use super::poll_group::{Membership, PollGroup};
use crate::ffi::QueuePair;

/// How long a card may take to say that a queue pair has completed its last shared receive.
const LAST_WQE_TIMEOUT: Duration = Duration::from_secs(1);

/// A connection that has ended. Dropping this destroys its queue pair on the spot.
pub(super) struct Departure {
    pub(super) link: Rc<RefCell<Link>>,
    /// Dropped after `link`.
    pub(super) membership: Rc<Membership>,
}

/// Runs until the group is dropped.
pub(super) async fn run(mut departures: UnboundedReceiver<Departure>) {
    let mut batch = Vec::new();
    while departures.recv_many(&mut batch, usize::MAX).await > 0 {
        let (links, memberships): (Vec<_>, Vec<_>) =
            batch.drain(..).map(|Departure { link, membership }| (link, membership)).unzip();
        let links = links.into_iter().filter_map(Rc::into_inner);
        let queue_pairs = links.map(|link| link.into_inner().queue_pair).collect();
        // After an error they have been dropped.
        _ = destroy(&memberships[0].group, queue_pairs).await;
    }
}

async fn destroy(group: &PollGroup, mut queue_pairs: Vec<QueuePair>) -> io::Result<()> {
    let control = &group.device.control;
    let disconnect = move || {
        queue_pairs.iter_mut().for_each(QueuePair::disconnect);
        Ok(queue_pairs)
    };
    let queue_pairs = control.run(disconnect).await?;
    // Otherwise a shared receive that one has taken would never complete.
    let deadline = Instant::now() + LAST_WQE_TIMEOUT;
    for queue_pair in &queue_pairs {
        _ = timeout_at(deadline, queue_pair.last_wqe()).await;
    }
    // Some drivers discard the completions of a queue pair that is destroyed.
    group.drain();
    control.destroy(queue_pairs);
    control.run(|| Ok(())).await
}
