//! What the queues of one worker share on one device, and the task that polls for them all.
//!
//! It is made for the first queue and released with the last, so a device that serves nobody holds
//! nothing of ours.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use nvme_proto::CompletionEntry;
use nvmeof_transport::{Error, Pool, Worker};
use tokio::sync::OnceCell;

use super::capsule::CAPSULE_SIZE;
use super::link::{Limits, Link};
use super::settings::{PortSettings, Settings};
use crate::ffi::{
    CompletionQueue, Device, Domain, Id, QueuePair, Receives, Role, Shape, SharedReceives,
};
use crate::manager;
use crate::statistics::Counters;

/// Room in a send queue for finished requests that no completion has told of yet.
const SPARE_SENDS: usize = 32;

/// The groups of one worker.
type PollGroups = RefCell<Vec<Weak<PollGroup>>>;

pub(super) struct PollGroup {
    /// Empty while the pool is being registered.
    state: OnceCell<RefCell<State>>,
    counters: Arc<Counters>,
    fabric: Settings,
    device: Arc<Device>,
    pool: Pool,
}

struct State {
    /// By queue pair number.
    links: BTreeMap<u32, Rc<RefCell<Link>>>,
    /// The links whose arrivals may hold receives.
    listed: Vec<u32>,
    /// Not every device can resize a completion queue, so a full one gets a neighbour.
    cqs: Vec<SharedCq>,
    shared: Option<SharedReceives>,
    domain: Arc<Domain>,
    cq_size: usize,
    task: Waker,
}

struct SharedCq {
    completions: CompletionQueue,
    /// Entries that no work request could need. An overflow would end all its connections.
    unclaimed: usize,
}

/// A link's place in a group. Dropping it destroys the queue pair.
pub(super) struct Attachment {
    link: Rc<RefCell<Link>>,
    /// Dropped after `link`.
    membership: Membership,
}

struct Membership {
    group: Rc<PollGroup>,
    cq: usize,
    claim: usize,
    shares_receives: bool,
}

impl PollGroup {
    /// The group that the queues of `worker` share.
    pub(super) async fn of(
        worker: &Worker,
        device: &Arc<Device>,
        pool: &Pool,
        port: &PortSettings,
    ) -> io::Result<Rc<Self>> {
        let groups = worker.local(PollGroups::default);
        groups.borrow_mut().retain(|group| group.strong_count() > 0);
        let known = groups.borrow().iter().filter_map(Weak::upgrade).find(|group| {
            Arc::ptr_eq(&group.device, device)
                && Arc::ptr_eq(&group.fabric.counters, &port.fabric.counters)
                && group.fabric.avoids_shared_receives == port.fabric.avoids_shared_receives
                && group.pool == *pool
        });
        let group = known.unwrap_or_else(|| {
            let group = Rc::new(Self {
                state: OnceCell::new(),
                counters: port.fabric.counters.counters(),
                fabric: port.fabric.clone(),
                device: Arc::clone(device),
                pool: pool.clone(),
            });
            groups.borrow_mut().push(Rc::downgrade(&group));
            group
        });
        let start = || async {
            let domain = match port.has_worker {
                true => manager::new_domain(device, Some(pool), Role::Target).await?,
                false => port.fabric.common_domain(device, pool).await?,
            };
            let state = State::new(domain, port);
            worker.spawn_poller(run(Rc::downgrade(&group), worker.clone()));
            Ok::<_, io::Error>(RefCell::new(state))
        };
        group.state.get_or_try_init(start).await?;
        Ok(group)
    }

    /// Gives `id` a queue pair whose receives are posted.
    pub(super) fn attach(this: &Rc<Self>, id: Id, limits: Limits) -> io::Result<Attachment> {
        let state = &mut *this.state().borrow_mut();
        let sends = (2 * usize::from(limits.depth) + SPARE_SENDS).min(this.device.max_requests());
        let shares_receives = state.shared.as_ref().is_some_and(SharedReceives::has_room);
        // One more than the depth, so that a host that exceeds it is seen to.
        let own_receives = limits.depth + 1;
        let claim = sends + if shares_receives { 0 } else { own_receives.into() };
        let cq = state.cq_with_room(claim)?;
        let shape = Shape {
            sends,
            message_size: CompletionEntry::SIZE,
            gathers: false,
            receives: match &state.shared {
                Some(shared) if shares_receives => Receives::Shared(shared),
                _ => Receives::Own { count: own_receives, size: CAPSULE_SIZE },
            },
            mappings: 0,
            windows: false,
        };
        let queue_pair = QueuePair::new(id, &state.domain, &state.cqs[cq].completions, &shape)?;
        state.cqs[cq].unclaimed -= claim;
        let number = queue_pair.number();
        let link = Rc::new(RefCell::new(Link::new(queue_pair, limits)));
        state.links.insert(number, Rc::clone(&link));
        // The CQ may be new, and not armed.
        state.task.wake_by_ref();
        Ok(Attachment {
            link,
            membership: Membership { group: Rc::clone(this), cq, claim, shares_receives },
        })
    }

    fn state(&self) -> &RefCell<State> {
        self.state.get().expect("a group is handed out only once it has started")
    }
}

/// The group's poller. It ends when the group is dropped.
async fn run(group: Weak<PollGroup>, worker: Worker) {
    poll_fn(|cx| {
        let Some(group) = group.upgrade() else { return Poll::Ready(()) };
        let state = &mut *group.state().borrow_mut();
        state.task.clone_from(cx.waker());
        if let Err(error) = state.poll(cx, &worker, &group.counters) {
            for link in state.links.values() {
                link.borrow_mut().fail(Error::Io(io::Error::new(error.kind(), error.to_string())));
            }
        }
        Poll::Pending
    })
    .await;
}

impl State {
    fn new(domain: Arc<Domain>, port: &PortSettings) -> Self {
        let device = domain.device();
        // A queue that is alone gets receives and a completion queue of just its own size.
        let allowed = if port.has_worker { port.memlock.shared_receives } else { 0 };
        let possible = device.max_shared_receives().min(device.max_completions() / 2);
        let count = allowed.min(possible.try_into().unwrap_or(u16::MAX));
        let shares = count > 0 && !port.fabric.avoids_shared_receives;
        let shared = shares.then(|| SharedReceives::new(&domain, count, CAPSULE_SIZE));
        let shared = shared.transpose().unwrap_or_else(|error| {
            tracing::debug!(%error, "each RDMA queue gets its own receives");
            None
        });
        Self {
            links: BTreeMap::new(),
            listed: Vec::new(),
            cqs: Vec::new(),
            shared,
            // Drivers add one entry and round up to a power of two.
            cq_size: (8 * usize::from(allowed)).next_power_of_two() - 1,
            domain,
            task: Waker::noop().clone(),
        }
    }

    fn cq_with_room(&mut self, claim: usize) -> io::Result<usize> {
        static CQS_MADE: AtomicUsize = AtomicUsize::new(0);
        if let Some(cq) = self.cqs.iter().position(|cq| cq.unclaimed >= claim) {
            return Ok(cq);
        }
        // Any CQ might get the completions of all the shared receives.
        let shared = self.shared.as_ref().map_or(0, SharedReceives::len);
        let device = self.domain.device();
        let size = self.cq_size.min(device.max_completions()).max(shared + claim);
        let completions = CompletionQueue::new(device, size, CQS_MADE.fetch_add(1, Relaxed))?;
        self.cqs.push(SharedCq { completions, unclaimed: size - shared });
        Ok(self.cqs.len() - 1)
    }

    /// Polls, and arranges for the next time: after the worker's other tasks, or after a sleep.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        worker: &Worker,
        counters: &Counters,
    ) -> io::Result<()> {
        self.give_receives_back(counters)?;
        loop {
            if self.drain(counters)? {
                cx.waker().wake_by_ref();
                return Ok(());
            }
            if worker.is_busy_polling() {
                return Ok(());
            }
            let mut is_asleep = true;
            for cq in &mut self.cqs {
                is_asleep &= cq.completions.poll_sleep(cx)?.is_pending();
            }
            if is_asleep {
                counters.sleeps.add(1);
                return Ok(());
            }
        }
    }

    /// The queues that the last poll woke have had their round, and keep no receive any longer.
    fn give_receives_back(&mut self, counters: &Counters) -> io::Result<()> {
        for number in self.listed.drain(..) {
            if let Some(link) = self.links.get(&number) {
                let mut link = link.borrow_mut();
                link.is_listed = false;
                link.set_arrivals_aside();
            }
        }
        if let Some(shared) = &mut self.shared {
            counters.receive_doorbells.add(shared.post()?.into());
        }
        Ok(())
    }

    /// Hands every completion to its link, and says whether there was any.
    fn drain(&mut self, counters: &Counters) -> io::Result<bool> {
        let mut found = false;
        for cq in &mut self.cqs {
            found |= cq.completions.drain(|completion| {
                let number = completion.queue_pair();
                let link = self.links.get(&number).map(|link| link.borrow_mut());
                match (&mut self.shared, link) {
                    (Some(shared), link) if shared.issued(&completion) => {
                        let capsule = shared.complete(completion);
                        let Some(mut link) = link else { return };
                        link.receive(capsule, counters);
                        if !std::mem::replace(&mut link.is_listed, true) {
                            self.listed.push(number);
                        }
                    }
                    (_, Some(mut link)) => link.complete(completion, counters),
                    (_, None) => {}
                }
            })?;
        }
        if found && let Some(shared) = &mut self.shared {
            match shared.audit() {
                Ok(recovered) => counters.recovered_receives.add(recovered as u64),
                // It tries again later, and meanwhile new queues bring their own receives.
                Err(error) => tracing::debug!(%error, "cannot recover lost RDMA receives"),
            }
        }
        Ok(found)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.task.wake_by_ref();
    }
}

impl Attachment {
    #[inline]
    pub(super) fn link(&self) -> &RefCell<Link> {
        &self.link
    }

    #[inline]
    pub(super) fn counters(&self) -> &Counters {
        &self.membership.group.counters
    }
}

impl Drop for Attachment {
    /// Some drivers discard the completions of a queue pair that is destroyed, so they are
    /// collected first.
    fn drop(&mut self) {
        let state = &mut *self.membership.group.state().borrow_mut();
        let mut link = self.link.borrow_mut();
        link.fail(Error::Closed);
        state.links.remove(&link.queue_pair.number());
        // The task meets the same error on its next poll.
        _ = state.drain(self.counters());
    }
}

impl Drop for Membership {
    /// Other drivers leave them, and they must be gone before the pair's number is used again.
    fn drop(&mut self) {
        let state = &mut *self.group.state().borrow_mut();
        _ = state.drain(&self.group.counters);
        state.cqs[self.cq].unclaimed += self.claim;
        if let Some(shared) = state.shared.as_mut().filter(|_| self.shares_receives) {
            shared.note_departure();
        }
        state.task.wake_by_ref();
    }
}
