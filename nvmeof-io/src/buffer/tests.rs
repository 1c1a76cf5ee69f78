use std::cell::Cell;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use super::*;

const MIB: usize = 1 << 20;

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

impl Woken {
    fn poll<F: Future>(self: &Arc<Self>, future: Pin<&mut F>) -> Poll<F::Output> {
        self.0.store(false, SeqCst);
        future.poll(&mut Context::from_waker(&Waker::from(Arc::clone(self))))
    }
}

fn take(budget: &Budget, length: usize) -> Buffer {
    budget.try_reserve(length).unwrap().into_buffer()
}

#[test]
fn live_buffers_are_aligned_and_never_overlap() {
    let pool = Pool::new(8 * MIB);
    let budgets: Vec<_> = (0..16).map(|_| Budget::new(&pool, 4 * MIB)).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut live: Vec<Buffer> = Vec::new();
    let mut granted = 0;
    for _ in 0..20_000 {
        if random.bool() && !live.is_empty() {
            live.swap_remove(random.usize(..live.len()));
            continue;
        }
        let longest = MIB >> random.usize(..9);
        let length = random.usize(1..=longest);
        let Some(room) = budgets[random.usize(..16)].try_reserve(length) else { continue };
        let buffer = room.into_buffer();
        let new = buffer.as_ptr_range();
        assert_eq!((buffer.len(), new.start.addr() % 4096), (length, 0));
        assert!(pool.contains(&buffer));
        assert!(new.end.addr() <= pool.region().addr().get() + pool.size());
        for old in live.iter().map(|buffer| buffer.as_ptr_range()) {
            assert!(new.end <= old.start || old.end <= new.start);
        }
        live.push(buffer);
        granted += 1;
    }
    assert!(granted > 5000);
    drop(live);
    assert_eq!(pool.available(), 8 * MIB);
    assert!(budgets.iter().all(|budget| budget.held() == 0));
}

#[test]
fn a_recycled_buffer_shows_nothing_of_another_owner() {
    let pool = Pool::new(MIB);
    let (first, second) = (Budget::new(&pool, MIB), Budget::new(&pool, MIB));
    take(&first, 8192).fill(0xAA);
    assert_eq!(take(&first, 8192)[..], [0xAA; 8192], "the pages are not recycled");
    // A short buffer takes the page over, so the rest of the page must be wiped too.
    assert_eq!(take(&second, 16)[..], [0; 16]);
    assert_eq!(take(&second, 8192)[..], [0; 8192]);
}

#[test]
fn a_request_over_the_limit_waits_for_its_own_buffers() {
    let pool = Pool::new(16 * MIB);
    let (greedy, other) = (Budget::new(&pool, MIB), Budget::new(&pool, MIB));
    let held = take(&greedy, MIB);
    let (woken, mut request) = (Arc::<Woken>::default(), pin!(greedy.reserve(4096)));
    assert!(woken.poll(request.as_mut()).is_pending());
    assert_eq!(pool.waiters(), 0);
    assert!(other.try_reserve(MIB).is_some());
    drop(held);
    assert!(woken.0.load(SeqCst));
    assert!(woken.poll(request).is_ready());
}

#[test]
fn one_budget_cannot_empty_the_pool() {
    let pool = Pool::new(4 * MIB);
    let greedy = Budget::new(&pool, 4 * MIB);
    let held: Vec<_> = std::iter::from_fn(|| greedy.try_reserve(4096)).collect();
    assert_eq!(held.len() * 4096, 2 * MIB);
}

#[test]
fn small_requests_do_not_overtake_a_large_one_yet_make_progress() {
    let pool = Pool::new(MIB);
    let [holder, large, small] = [(); 3].map(|()| Budget::new(&pool, MIB));
    let held = take(&holder, 4096);
    let (woken, mut request) = (Arc::<Woken>::default(), pin!(large.reserve(MIB)));
    assert!(woken.poll(request.as_mut()).is_pending());
    assert_ne!(pool.waiters(), 0);

    let other = Arc::<Woken>::default();
    let Poll::Ready(reserve) = other.poll(pin!(small.reserve(4096))) else { panic!("starved") };
    let reserve = reserve.into_buffer();
    assert!(!pool.contains(&reserve));
    assert!(other.poll(pin!(small.reserve(4096))).is_pending(), "the reserve is one buffer");

    drop(held);
    assert!(woken.0.load(SeqCst));
    assert!(woken.poll(request).is_ready());
    assert_eq!(pool.waiters(), 0);
}

#[test]
fn a_dropped_request_passes_its_turn_on() {
    let pool = Pool::new(MIB);
    let [holder, first, second] = [(); 3].map(|()| Budget::new(&pool, MIB));
    let _held = take(&holder, 4096);
    let mut blocked = Box::pin(first.reserve(MIB));
    assert!(Arc::<Woken>::default().poll(blocked.as_mut()).is_pending());
    let (woken, mut request) = (Arc::<Woken>::default(), pin!(second.reserve(65536)));
    assert!(woken.poll(request.as_mut()).is_pending());
    drop(blocked);
    assert!(woken.0.load(SeqCst));
    assert!(woken.poll(request).is_ready());
}

#[test]
fn settling_a_payload_copies_it_and_ends_the_loan() {
    struct Disk(Vec<u8>, Cell<u32>);
    impl Lender for Disk {
        fn bytes(&self, range: Range<u64>) -> &[u8] {
            &self.0[range.start as usize..range.end as usize]
        }
        fn end_loan(&self, _: Range<u64>) {
            self.1.set(self.1.get() + 1);
        }
    }
    let disk = Rc::new(Disk(vec![1, 2, 3, 4], Cell::new(0)));
    let budget = Budget::new(&Pool::new(MIB), MIB);
    let loan = Loan::new(disk.clone(), 1..3);
    let mut payload = Payload::lent(loan, budget.try_reserve(2).unwrap());
    assert_eq!((payload.as_ptr(), disk.1.get()), (disk.0[1..].as_ptr(), 0));
    payload.settle();
    assert_eq!((&payload[..], disk.1.get()), (&[2, 3][..], 1));
}

#[test]
fn new_budgets_that_stall_leave_a_quarter_to_those_that_work() {
    let pool = Pool::new(8 * MIB);
    let working = Budget::unproven(&pool, 4 * MIB);
    (0..2).for_each(|_| drop(take(&working, MIB)));
    let new: Vec<_> = (0..7).map(|_| Budget::unproven(&pool, 4 * MIB)).collect();
    let mut stalled: Vec<_> = new[..6].iter().map(|budget| take(budget, MIB)).collect();
    let (woken, mut last) = (Arc::<Woken>::default(), pin!(new[6].reserve(MIB)));
    assert!(woken.poll(last.as_mut()).is_pending());

    assert_eq!((pool.waiters(), pool.available()), (1, 2 * MIB));
    drop(take(&working, MIB));
    assert!(!woken.0.load(SeqCst));
    stalled.pop();
    assert!(woken.0.load(SeqCst) && woken.poll(last).is_ready());
}
