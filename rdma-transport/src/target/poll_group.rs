//! What the queues of one worker share on one device, and the task that polls for them all.
//!
//! It is made for the first queue and released with the last, so a device that serves nobody holds
//! nothing of ours.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::mem::take;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Poll, Waker};

use nvme_proto::CompletionEntry;
use nvmeof_transport::{Error, Pool, Worker};
use tokio::sync::{Mutex, OnceCell, mpsc, watch};
use tokio::task::spawn_local;

use super::capsule::CAPSULE_SIZE;
use super::link::{Limits, Link};
use super::memlock::{Charge, QueueBudget};
use super::poller::{SharedCq, State};
use super::retire::{self, Departure};
use super::settings::{PortSettings, Settings};
use crate::ffi::{
    CompletionQueue, Device, Domain, Id, QueuePair, Receives, Role, Shape, SharedReceives,
};
use crate::manager;
use crate::statistics::Counters;

/// The groups of one worker.
type PollGroups = RefCell<Vec<Weak<PollGroup>>>;

pub(super) struct PollGroup {
    /// Empty while the pool is being registered.
    state: OnceCell<RefCell<State>>,
    counters: Arc<Counters>,
    fabric: Settings,
    pub(super) device: Arc<Device>,
    pool: Pool,
    /// Held while a queue joins.
    joining: Mutex<()>,
    /// What its queues share has failed, so new ones start another group.
    is_broken: Cell<bool>,
}

/// A link's place in a group. Dropping it ends the connection.
pub(super) struct Attachment {
    link: Rc<RefCell<Link>>,
    /// Dropped after `link`.
    membership: Rc<Membership>,
}

/// What a queue pair takes of its group, until it has been destroyed.
pub(super) struct Membership {
    pub(super) group: Rc<PollGroup>,
    cq: usize,
    claim: usize,
    shares_receives: bool,
    _charge: Charge,
}

impl PollGroup {
    /// The group that the queues of `worker` share.
    pub(super) async fn of(
        worker: &Worker,
        device: &Arc<Device>,
        pool: &Pool,
        port: &PortSettings,
        budget: &QueueBudget,
    ) -> io::Result<Rc<Self>> {
        let groups = worker.local(PollGroups::default);
        groups.borrow_mut().retain(|group| group.strong_count() > 0);
        let known = groups.borrow().iter().filter_map(Weak::upgrade).find(|group| {
            Arc::ptr_eq(&group.device, device)
                && Arc::ptr_eq(&group.fabric.counters, &port.fabric.counters)
                && group.fabric.shared_receives == port.fabric.shared_receives
                && group.pool == *pool
                && !group.is_broken.get()
        });
        let group = known.unwrap_or_else(|| {
            let group = Rc::new(Self {
                state: OnceCell::new(),
                counters: port.fabric.counters.counters(),
                fabric: port.fabric.clone(),
                device: Arc::clone(device),
                pool: pool.clone(),
                joining: Mutex::new(()),
                is_broken: Cell::new(false),
            });
            groups.borrow_mut().push(Rc::downgrade(&group));
            group
        });
        group.state.get_or_try_init(|| group.start(worker, port, budget)).await?;
        Ok(group)
    }

    async fn start(
        self: &Rc<Self>,
        worker: &Worker,
        port: &PortSettings,
        budget: &QueueBudget,
    ) -> io::Result<RefCell<State>> {
        let Self { device, pool, .. } = &**self;
        let failures = device.failures();
        let domain = match (device.is_iwarp(), port.has_worker) {
            (true, _) => None,
            (_, true) => Some(manager::new_domain(device, Some(pool), Role::Target).await?),
            (_, false) => Some(port.fabric.common_domain(device, pool).await?),
        };
        // A queue that is alone gets receives and a completion queue of just its own size.
        let count = if port.has_worker { budget.shared_receives } else { 0 };
        let mut shared = None;
        if let Some(domain) = domain.clone().filter(|_| count > 0) {
            let made =
                device.control.run(move || SharedReceives::new(&domain, count, CAPSULE_SIZE));
            let explain =
                |error: &_| tracing::debug!(%error, "each RDMA queue gets its own receives");
            shared = made.await.inspect_err(explain).ok();
        }
        let (departures, departed) = mpsc::unbounded_channel();
        worker.spawn_poller(run(Rc::downgrade(self), worker.clone()));
        let watching = watch_failures(Rc::downgrade(self), failures);
        spawn_local(async {
            tokio::select! { () = retire::run(departed) => {}, () = watching => {} }
        });
        Ok(RefCell::new(State {
            links: BTreeMap::new(),
            listed: Vec::new(),
            cqs: Vec::new(),
            shared,
            domain,
            // Drivers add one entry and round up to a power of two.
            cq_size: (8 * usize::from(count)).next_power_of_two() - 1,
            task: Waker::noop().clone(),
            departures,
        }))
    }

    /// Gives `id` a queue pair that is ready to be accepted.
    pub(super) async fn attach(
        this: &Rc<Self>,
        id: Id,
        limits: Limits,
        budget: &QueueBudget,
        tos: Option<u8>,
    ) -> io::Result<Attachment> {
        let _turn = this.joining.lock().await;
        let (domain, shared) = {
            let State { domain, shared, .. } = &*this.state().borrow();
            let shared = shared.as_ref().filter(|shared| shared.has_room());
            (domain.clone(), shared.map(|shared| Arc::clone(&shared.queue)))
        };
        let (sends, shares_receives) = (budget.sends(limits.depth), shared.is_some());
        // One more than the depth, so that a host that exceeds it is seen to.
        let count = if shares_receives { 0 } else { limits.depth + 1 };
        let claim = sends + usize::from(count);
        let cq = this.claim_completions(claim).await?;
        let _charge = budget.charge(&this.device, limits.depth, count);
        let membership = Membership { group: Rc::clone(this), cq, claim, shares_receives, _charge };
        let shape = Shape {
            sends,
            message_size: CompletionEntry::SIZE,
            gathers: false,
            receives: shared.map_or(Receives::Own { count, size: CAPSULE_SIZE }, Receives::Shared),
            mappings: 0,
            windows: false,
        };
        let completions = Arc::clone(&this.state().borrow().cqs[cq].completions.shared);
        let device = Arc::clone(&this.device);
        let create = move || {
            let domain = domain.map_or_else(|| Domain::new(device, None, Role::Target), Ok)?;
            let mut queue_pair = QueuePair::new(id, &domain, &completions, shape)?;
            queue_pair.make_ready(limits.reads, tos).map(|()| queue_pair)
        };
        let queue_pair = this.device.control.run(create).await?;
        // An earlier queue pair of the same number may have left completions.
        this.drain();
        let number = queue_pair.number();
        let link = Rc::new(RefCell::new(Link::new(queue_pair, limits)));
        this.state().borrow_mut().links.insert(number, Rc::clone(&link));
        Ok(Attachment { link, membership: Rc::new(membership) })
    }

    /// Sets `claim` entries of a completion queue aside, and says of which.
    async fn claim_completions(&self, claim: usize) -> io::Result<usize> {
        let (shared, size) = {
            let State { cqs, shared, cq_size, .. } = &mut *self.state().borrow_mut();
            if let Some(cq) = cqs.iter().position(|cq| cq.unclaimed >= claim) {
                cqs[cq].unclaimed -= claim;
                return Ok(cq);
            }
            // Any CQ might get the completions of all the shared receives.
            let shared = shared.as_ref().map_or(0, SharedReceives::len);
            (shared, (*cq_size).min(self.device.max_completions()).max(shared + claim))
        };
        let (device, vector) = (Arc::clone(&self.device), self.device.next_vector());
        let create = move || CompletionQueue::new(&device, size, vector);
        let completions = self.device.control.run(create).await?;
        let cqs = &mut self.state().borrow_mut().cqs;
        cqs.push(SharedCq { completions, unclaimed: size - shared - claim });
        Ok(cqs.len() - 1)
    }

    /// Collects what has completed, and has the poller follow up. That meets any error again.
    pub(super) fn drain(&self) {
        let state = &mut *self.state().borrow_mut();
        _ = state.drain(&self.counters);
        state.task.wake_by_ref();
    }

    fn fail(&self, error: &io::Error) {
        self.is_broken.set(true);
        for link in self.state().borrow().links.values() {
            link.borrow_mut().fail(Error::Io(io::Error::new(error.kind(), error.to_string())));
        }
    }

    fn state(&self) -> &RefCell<State> {
        self.state.get().expect("a group is handed out only once it has started")
    }
}

impl Drop for PollGroup {
    fn drop(&mut self) {
        if let Some(State { cqs, shared, domain, task, .. }) =
            self.state.get_mut().map(RefCell::get_mut)
        {
            self.device.control.destroy((take(cqs), take(shared), take(domain)));
            task.wake_by_ref();
        }
    }
}

/// Ends the connections that the device says have failed. One that shares its receives and has no
/// request posted gets no completion to tell it.
async fn watch_failures(group: Weak<PollGroup>, mut failures: watch::Receiver<()>) {
    while failures.changed().await.is_ok()
        && let Some(group) = group.upgrade()
    {
        // A completion names the cause better.
        group.drain();
        let State { links, cqs, shared, .. } = &*group.state().borrow();
        let of_cq = cqs.iter().find_map(|cq| cq.completions.failure());
        if let Some(error) = of_cq.or_else(|| shared.as_ref()?.failure()) {
            group.fail(&error);
        }
        for mut link in links.values().map(|link| link.borrow_mut()) {
            if let Some(error) = link.queue_pair.failure() {
                link.fail(Error::Io(error));
            }
        }
    }
}

/// The group's poller. It ends when the group is dropped.
async fn run(group: Weak<PollGroup>, worker: Worker) {
    poll_fn(|cx| {
        let Some(group) = group.upgrade() else { return Poll::Ready(()) };
        let polled = group.state().borrow_mut().poll(cx, &worker, &group.counters);
        polled.unwrap_or_else(|error| group.fail(&error));
        Poll::Pending
    })
    .await;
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
    fn drop(&mut self) {
        let state = &mut *self.membership.group.state().borrow_mut();
        self.link.borrow_mut().fail(Error::Closed);
        state.links.remove(&self.link.borrow().queue_pair.number());
        // If the worker's tasks have ended, the queue pair is destroyed with these fields.
        let (link, membership) = (Rc::clone(&self.link), Rc::clone(&self.membership));
        _ = state.departures.send(Departure { link, membership });
    }
}

impl Drop for Membership {
    /// Some drivers leave the completions of a queue pair that is destroyed, and those need room.
    fn drop(&mut self) {
        self.group.drain();
        let state = &mut *self.group.state().borrow_mut();
        state.cqs[self.cq].unclaimed += self.claim;
        if let Some(shared) = state.shared.as_mut().filter(|_| self.shares_receives) {
            shared.note_departure();
        }
    }
}
