//! What the queues of one thread share on one device, and the task that polls for them all.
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
use nvmeof_transport::internal::polling::{self, Subscription};
use nvmeof_transport::{Error, Pool};
use tokio::sync::OnceCell;

use super::capsule::CAPSULE_SIZE;
use super::incoming::Terms;
use super::link::{Limits, Link};
use crate::ffi::{
    CompletionQueue, Device, Domain, Id, QueuePair, Receives, Role, Shape, SharedReceives,
};
use crate::statistics::Counters;
use crate::{Rdma, manager};

/// Room in a send queue for finished requests that no completion has told of yet.
const SPARE_SENDS: usize = 32;

thread_local! {
    static WORKERS: RefCell<Vec<Weak<Worker>>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Worker {
    /// Empty while the pool is being registered.
    state: OnceCell<RefCell<State>>,
    counters: Arc<Counters>,
    fabric: Rdma,
    device: Arc<Device>,
    pool: Pool,
}

struct State {
    /// By queue pair number.
    links: BTreeMap<u32, Rc<RefCell<Link>>>,
    /// The links whose arrivals may hold receives.
    listed: Vec<u32>,
    /// Not every device can resize a completion queue, so a full one gets a neighbour.
    lanes: Vec<Lane>,
    shared: Option<SharedReceives>,
    domain: Arc<Domain>,
    lane_size: usize,
    task: Waker,
}

struct Lane {
    completions: CompletionQueue,
    /// Entries that no work request could need. An overflow would end all its connections.
    unclaimed: usize,
}

/// A link's place on a worker. Dropping it destroys the queue pair.
pub(super) struct Attachment {
    link: Rc<RefCell<Link>>,
    /// Dropped after `link`.
    seat: Seat,
}

struct Seat {
    worker: Rc<Worker>,
    lane: usize,
    claim: usize,
    shares_receives: bool,
}

impl Worker {
    pub(super) async fn of_this_thread(
        device: &Arc<Device>,
        pool: &Pool,
        terms: &Terms,
    ) -> io::Result<Rc<Self>> {
        let worker = WORKERS.with_borrow_mut(|workers| {
            workers.retain(|worker| worker.strong_count() > 0);
            let known = workers.iter().filter_map(Weak::upgrade).find(|worker| {
                Arc::ptr_eq(&worker.device, device)
                    && Arc::ptr_eq(&worker.fabric.tally, &terms.fabric.tally)
                    && worker.fabric.avoids_shared_receives == terms.fabric.avoids_shared_receives
                    && worker.pool == *pool
            });
            known.unwrap_or_else(|| {
                let worker = Rc::new(Self {
                    state: OnceCell::new(),
                    counters: terms.fabric.tally.counters(),
                    fabric: terms.fabric.clone(),
                    device: Arc::clone(device),
                    pool: pool.clone(),
                });
                workers.push(Rc::downgrade(&worker));
                worker
            })
        });
        let start = || async {
            let domain = manager::new_domain(device, Some(pool), Role::Target).await?;
            let state = State::new(domain, terms);
            tokio::task::spawn_local(run(Rc::downgrade(&worker)));
            Ok::<_, io::Error>(RefCell::new(state))
        };
        worker.state.get_or_try_init(start).await?;
        Ok(worker)
    }

    /// Gives `id` a queue pair whose receives are posted.
    pub(super) fn attach(this: &Rc<Self>, id: Id, limits: Limits) -> io::Result<Attachment> {
        let state = &mut *this.state().borrow_mut();
        let sends = (2 * usize::from(limits.depth) + SPARE_SENDS).min(this.device.max_requests());
        let shares_receives = state.shared.as_ref().is_some_and(SharedReceives::has_room);
        // One more than the depth, so that a host that exceeds it is seen to.
        let own_receives = limits.depth + 1;
        let claim = sends + if shares_receives { 0 } else { own_receives.into() };
        let lane = state.lane_with_room(claim)?;
        let shape = Shape {
            sends,
            message_size: CompletionEntry::SIZE,
            gathers: false,
            receives: match &state.shared {
                Some(shared) if shares_receives => Receives::Shared(shared),
                _ => Receives::Own { count: own_receives, size: CAPSULE_SIZE },
            },
            exposures: 0,
            windows: false,
        };
        let queue_pair = QueuePair::new(id, &state.domain, &state.lanes[lane].completions, &shape)?;
        state.lanes[lane].unclaimed -= claim;
        let number = queue_pair.number();
        let link = Rc::new(RefCell::new(Link::new(queue_pair, limits)));
        state.links.insert(number, Rc::clone(&link));
        // The lane may be new, and not armed.
        state.task.wake_by_ref();
        Ok(Attachment {
            link,
            seat: Seat { worker: Rc::clone(this), lane, claim, shares_receives },
        })
    }

    fn state(&self) -> &RefCell<State> {
        self.state.get().expect("a worker is handed out only once it has started")
    }
}

/// The worker's task. It ends when the worker is dropped.
async fn run(worker: Weak<Worker>) {
    let _turns = Subscription::for_this_task().await;
    poll_fn(|cx| {
        let Some(worker) = worker.upgrade() else { return Poll::Ready(()) };
        let state = &mut *worker.state().borrow_mut();
        state.task.clone_from(cx.waker());
        if let Err(error) = state.take_turn(cx, &worker.counters) {
            for link in state.links.values() {
                link.borrow_mut().fail(Error::Io(io::Error::new(error.kind(), error.to_string())));
            }
        }
        Poll::Pending
    })
    .await;
}

impl State {
    fn new(domain: Arc<Domain>, terms: &Terms) -> Self {
        let device = domain.device();
        let allowed = terms.allowance.shared_receives;
        let possible = device.max_shared_receives().min(device.max_completions() / 2);
        let count = allowed.min(possible.try_into().unwrap_or(u16::MAX));
        let shares = count > 0 && !terms.fabric.avoids_shared_receives;
        let shared = shares.then(|| SharedReceives::new(&domain, count, CAPSULE_SIZE));
        let shared = shared.transpose().unwrap_or_else(|error| {
            tracing::debug!(%error, "each RDMA queue gets its own receives");
            None
        });
        Self {
            links: BTreeMap::new(),
            listed: Vec::new(),
            lanes: Vec::new(),
            shared,
            // Drivers add one entry and round up to a power of two.
            lane_size: (8 * usize::from(allowed)).next_power_of_two() - 1,
            domain,
            task: Waker::noop().clone(),
        }
    }

    fn lane_with_room(&mut self, claim: usize) -> io::Result<usize> {
        static LANES_MADE: AtomicUsize = AtomicUsize::new(0);
        if let Some(lane) = self.lanes.iter().position(|lane| lane.unclaimed >= claim) {
            return Ok(lane);
        }
        // Any lane might get the completions of all the shared receives.
        let shared = self.shared.as_ref().map_or(0, SharedReceives::len);
        let device = self.domain.device();
        let size = self.lane_size.min(device.max_completions()).max(shared + claim);
        let completions = CompletionQueue::new(device, size, LANES_MADE.fetch_add(1, Relaxed))?;
        self.lanes.push(Lane { completions, unclaimed: size - shared });
        Ok(self.lanes.len() - 1)
    }

    /// Polls, and arranges for the next turn: after the thread's other tasks, or after a sleep.
    fn take_turn(&mut self, cx: &mut Context<'_>, counters: &Counters) -> io::Result<()> {
        self.give_receives_back(counters)?;
        loop {
            if self.drain(counters)? {
                cx.waker().wake_by_ref();
                return Ok(());
            }
            if polling::is_on() {
                return Ok(());
            }
            let mut is_asleep = true;
            for lane in &mut self.lanes {
                is_asleep &= lane.completions.poll_sleep(cx)?.is_pending();
            }
            if is_asleep {
                counters.sleeps.add(1);
                return Ok(());
            }
        }
    }

    /// The queues that the last turn woke have had their round, and keep no receive any longer.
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
        for lane in &mut self.lanes {
            found |= lane.completions.drain(|completion| {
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
        &self.seat.worker.counters
    }
}

impl Drop for Attachment {
    /// Some drivers discard the completions of a queue pair that is destroyed, so they are
    /// collected first.
    fn drop(&mut self) {
        let state = &mut *self.seat.worker.state().borrow_mut();
        let mut link = self.link.borrow_mut();
        link.fail(Error::Closed);
        state.links.remove(&link.queue_pair.number());
        // The task meets the same error on its next turn.
        _ = state.drain(self.counters());
    }
}

impl Drop for Seat {
    /// Other drivers leave them, and they must be gone before the pair's number is used again.
    fn drop(&mut self) {
        let state = &mut *self.worker.state().borrow_mut();
        _ = state.drain(&self.worker.counters);
        state.lanes[self.lane].unclaimed += self.claim;
        if let Some(shared) = state.shared.as_mut().filter(|_| self.shares_receives) {
            shared.note_departure();
        }
        state.task.wake_by_ref();
    }
}
