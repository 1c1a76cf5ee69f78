use std::iter::from_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use super::*;
use crate::Pool;

const MIB: usize = 1 << 20;

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

struct Request(Acquire, Arc<Woken>);

impl Request {
    fn new(quota: &Quota, amount: usize) -> Self {
        Self(quota.acquire(amount), Arc::new(Woken(true.into())))
    }

    fn waiting(quota: &Quota, amount: usize) -> Self {
        let mut request = Self::new(quota, amount);
        assert!(request.poll().is_none());
        request
    }

    /// Polls it only if it has been woken, as a runtime does.
    fn poll_or(&mut self, reserve: impl FnOnce() -> Option<Permit>) -> Option<Permit> {
        let waker = self.1.0.swap(false, SeqCst).then(|| Waker::from(Arc::clone(&self.1)))?;
        match self.0.poll_or(&mut Context::from_waker(&waker), reserve) {
            Poll::Ready(permit) => Some(permit),
            Poll::Pending => None,
        }
    }

    fn poll(&mut self) -> Option<Permit> {
        self.poll_or(|| None)
    }
}

fn fill(quota: &Quota) -> Vec<Permit> {
    from_fn(|| quota.try_acquire(1)).collect()
}

#[test]
fn a_request_over_the_limit_waits_for_its_own_permits() {
    let root = Quota::new(16);
    let (greedy, other) = (root.child(1), root.child(1));
    let held = greedy.try_acquire(1).unwrap();
    let mut request = Request::waiting(&greedy, 1);
    let others = other.try_acquire(1).unwrap();
    assert!(!other.holds_up_others_than(&other) && !greedy.holds_up_others_than(&greedy));
    drop(others);
    assert!(!request.1.0.load(SeqCst));
    drop(held);
    assert!(request.poll().is_some());
}

#[test]
fn each_quota_that_stalls_leaves_half_of_what_it_found() {
    let root = Quota::new(64);
    let held = [(); 5].map(|()| fill(&root.child(64)));
    assert_eq!(held.each_ref().map(Vec::len), [32, 16, 8, 4, 2]);
}

#[test]
fn busy_siblings_end_up_with_equal_shares() {
    let root = Quota::new(90);
    let quotas = [(); 2].map(|()| root.child(90));
    let mut held = quotas.each_ref().map(fill);
    for side in [0, 1].repeat(50) {
        held[side].pop();
        held[side].extend(fill(&quotas[side]));
    }
    assert_eq!(held.each_ref().map(Vec::len), [30, 30]);
}

#[test]
fn a_quota_with_two_parents_counts_against_each_and_once_against_the_root() {
    let root = Quota::new(100);
    let (queue, disk) = (root.child(40), root.child(10));
    let held = fill(&queue.child_with(&disk, 100));
    assert_eq!([held.len(), queue.held(), disk.held(), root.held()], [5; 4]);
}

#[test]
fn small_requests_do_not_overtake_a_large_one_yet_make_progress_from_a_reserve() {
    let (pool, reserve) = (Pool::new(MIB), Quota::new(MIB));
    let [holder, large, small] = [(); 3].map(|()| pool.quota().child(MIB));
    let held = holder.try_acquire(4096).unwrap();
    let mut request = Request::waiting(&large, MIB);
    assert!(holder.holds_up_others_than(&holder) && !holder.holds_up_others_than(pool.quota()));
    assert!(small.try_acquire(4096).is_none());

    let borrow = || reserve.try_acquire(8192);
    let buffer = Request::new(&small, 4096).poll_or(borrow).unwrap().into_buffer();
    assert_eq!((pool.contains(&buffer), buffer.len(), reserve.held()), (false, 4096, 8192));
    let mut second = Request::new(&small, 4096);
    assert!(second.poll_or(borrow).is_none(), "the reserve is one buffer");
    drop(buffer);
    assert!(second.poll_or(borrow).is_some());

    drop(held);
    assert!(request.poll().is_some());
    assert_eq!((pool.quota().waiters(), reserve.held()), (0, 0));
}

#[test]
fn a_dropped_request_passes_its_turn_on() {
    let root = Quota::new(10);
    let [holder, first, second] = [(); 3].map(|()| root.child(10));
    let _held = holder.try_acquire(1).unwrap();
    let blocked = Request::waiting(&first, 10);
    let mut request = Request::waiting(&second, 1);
    drop(blocked);
    assert!(request.poll().is_some());
}

#[test]
fn a_deep_line_takes_turns_with_a_newcomer() {
    let root = Quota::new(1);
    let (deep, newcomer) = (root.child(1), root.child(1));
    let held = root.try_acquire(1);
    let mut line = [&deep, &deep, &deep, &newcomer].map(|quota| Request::waiting(quota, 1));
    drop(held);
    let order = from_fn(|| line.iter_mut().position(|request| request.poll().is_some()));
    assert_eq!(order.take(2).collect::<Vec<_>>(), [0, 3]);
}

/// Three queues on three disks, with requests that come, are cancelled, borrow and end at random.
#[test]
fn limits_hold_and_every_request_is_granted_whatever_the_order() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pool = Pool::new(random.usize(1..4) * MIB);
        let mut limit = || random.usize(1..3 * MIB);
        let [shared, reserve] = [(); 2].map(|()| pool.quota().child(limit()));
        let queues = [(); 3].map(|()| pool.quota().child(limit()));
        let disks = [(); 3].map(|()| shared.child(limit()));
        let pairs = queues.iter().flat_map(|queue| disks.iter().map(move |disk| (queue, disk)));
        let leaves: Vec<_> = pairs.map(|(queue, disk)| queue.child_with(disk, limit())).collect();

        let (mut waiting, mut held) = (Vec::<Request>::new(), Vec::<Permit>::new());
        for step in 0.. {
            match if step < 200 { random.u8(..8) } else { 7 } {
                0..4 => {
                    let amount = MIB >> random.usize(..9);
                    waiting.push(Request::new(&leaves[random.usize(..9)], amount));
                }
                4 if !waiting.is_empty() => drop(waiting.remove(random.usize(..waiting.len()))),
                _ if !held.is_empty() => drop(held.swap_remove(random.usize(..held.len()))),
                _ => {}
            }
            while let Some(at) = waiting.iter().position(|request| request.1.0.load(SeqCst)) {
                let borrow = || reserve.try_acquire(MIB).filter(|_| random.bool());
                if let Some(permit) = waiting[at].poll_or(borrow) {
                    held.push(permit);
                    waiting.remove(at);
                }
            }
            assert!(waiting.is_empty() || !held.is_empty(), "seed {seed}: a wake-up was lost");
            assert_eq!(
                pool.quota().held(),
                held.iter().map(Permit::cost).sum::<usize>(),
                "seed {seed}"
            );
            assert_eq!(pool.quota().waiters(), waiting.len(), "seed {seed}");
            for quota in leaves.iter().flat_map(Quota::path) {
                let is_one_permit = || held.iter().any(|permit| permit.amount() == quota.held());
                assert!(quota.held() <= quota.0.limit || is_one_permit(), "seed {seed}");
            }
            if step >= 200 && held.is_empty() {
                break;
            }
        }
        assert!(leaves.iter().flat_map(Quota::path).all(Quota::is_idle), "seed {seed}");
        assert!(pool.quota().try_acquire(pool.size()).is_some(), "seed {seed}: pages were lost");
    }
}

#[test]
fn threads_that_share_a_tree_lose_no_wake_up() {
    let root = Quota::new(3);
    std::thread::scope(|scope| {
        for amount in [1, 1, 2, 3] {
            let (root, quota) = (&root, root.child(3));
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            scope.spawn(move || {
                for _ in 0..2000 {
                    let _permit = runtime.block_on(quota.acquire(amount));
                    assert!(root.held() <= 3);
                }
            });
        }
    });
    assert_eq!((root.held(), root.released()), (0, 7 * 2000));
}
