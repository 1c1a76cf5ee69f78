use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Instant;

use tokio::task::{coop, yield_now};

use super::event_loop::{DIRECT_INTERVAL, MAX_INTERVAL};
use super::registration::STREAK;
use super::*;

const ITERATIONS: u32 = 10_000;
/// Longer than any pause of the test.
const FOREVER: Duration = Duration::from_secs(3600);

/// How often the reactor is polled while `step` works in each of `iterations`, and how long they take.
async fn reactor_polls(
    iterations: u32,
    mut step: impl FnMut(&Registration, &mut Context<'_>),
) -> (u32, Duration) {
    let (worker, polls) = (Worker::new(), Arc::new(AtomicU32::new(0)));
    let counted = Arc::clone(&polls);
    let counter = tokio::spawn(async move {
        loop {
            counted.fetch_add(1, Relaxed);
            yield_now().await;
        }
    });
    let (connection, start, mut left) = (worker.register(), Instant::now(), 0..iterations);
    let work = poll_fn(|cx| {
        step(&connection, cx);
        connection.note_work(0);
        left.next().map_or(Poll::Ready(()), |_| Poll::Pending)
    });
    worker.event_loop.run(FOREVER, work).await;
    counter.abort();
    (polls.load(Relaxed), start.elapsed())
}

fn periods(time: Duration, period: Duration) -> u32 {
    time.div_duration_f64(period) as u32
}

#[tokio::test]
async fn the_reactor_is_polled_after_every_iteration_if_io_depends_on_it() {
    let on_socket = reactor_polls(ITERATIONS, |it, _| it.set_interest(Interest::Socket));
    assert_eq!(on_socket.await.0, ITERATIONS);
    let in_backend = reactor_polls(ITERATIONS, |connection, cx| {
        connection.set_interest(Interest::Backend);
        connection.poll_directly(cx.waker());
    });
    assert_eq!(in_backend.await.0, ITERATIONS);
    let out_of_budget = reactor_polls(ITERATIONS, |connection, cx| {
        connection.set_interest(Interest::Timers);
        while pin!(coop::consume_budget()).poll(cx).is_ready() {}
    });
    assert_eq!(out_of_budget.await.0, ITERATIONS);
}

#[tokio::test]
async fn otherwise_it_is_polled_by_the_clock() {
    let (count, time) = reactor_polls(ITERATIONS, |it, _| it.set_interest(Interest::Timers)).await;
    assert!(count <= periods(time, MAX_INTERVAL), "{count} in {time:?}");
    let (count, time) = reactor_polls(ITERATIONS, |it, cx| it.poll_directly(cx.waker())).await;
    assert!(count <= periods(time, DIRECT_INTERVAL), "{count} in {time:?}");
}

/// A slow machine only makes the iterations longer, so this counts and does not measure.
#[tokio::test]
async fn it_is_polled_every_millisecond_although_nobody_asks() {
    let slow = reactor_polls(50, |connection, _| {
        connection.set_interest(Interest::Timers);
        std::thread::sleep(Duration::from_millis(1));
    });
    assert_eq!(slow.await.0, 50);
}

#[tokio::test]
async fn a_timer_fires_on_a_worker_that_never_rests() {
    for interest in [Interest::Timers, Interest::Socket] {
        let worker = Worker::new();
        let (connection, start) = (worker.register(), Instant::now());
        connection.set_interest(interest);
        let mut timer = pin!(tokio::time::sleep(Duration::from_millis(5)));
        let work = poll_fn(|cx| {
            assert!(start.elapsed() < Duration::from_secs(60), "it starves with {interest:?}");
            connection.note_work(0);
            connection.poll_directly(cx.waker());
            timer.as_mut().poll(cx)
        });
        worker.event_loop.run(FOREVER, work).await;
    }
}

#[test]
fn a_connection_is_alone_after_a_streak_while_no_backend_has_a_command() {
    let worker = Worker::new();
    let connections = [(); 2].map(|()| worker.register());
    let [lone, other] = &connections;
    let alone = || connections.each_ref().map(Registration::is_alone);
    worker.event_loop.wake_pollers(true);
    for _ in 0..2 {
        other.note_work(0);
        for _ in 0..STREAK {
            assert_eq!(alone(), [false, false]);
            lone.note_work(0);
        }
        assert_eq!(alone(), [true, false]);
    }
    let third = worker.register();
    third.set_interest(Interest::Backend);
    assert_eq!(alone(), [false, false]);
    drop(third);
    assert_eq!(alone(), [true, false]);
    worker.event_loop.wake_pollers(false);
    assert_eq!(alone(), [false, false]);
}

#[tokio::test]
async fn a_poller_is_woken_while_the_worker_busy_polls_and_when_it_stops() {
    let (worker, mut tasks) = (Worker::new(), LocalSet::new());
    let (polls, is_done) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(false)));
    let (counted, ends) = (Rc::clone(&polls), Rc::clone(&is_done));
    let context = tasks.enter();
    worker.spawn_poller(poll_fn(move |_| {
        counted.update(|count| count + 1);
        if ends.get() { Poll::Ready(()) } else { Poll::Pending }
    }));
    drop(context);
    let mut iterate = |keeps_polling| {
        worker.event_loop.wake_pollers(keeps_polling);
        assert_eq!(worker.is_busy_polling(), keeps_polling);
        _ = pin!(&mut tasks).poll(&mut Context::from_waker(Waker::noop()));
        polls.take()
    };
    assert_eq!(iterate(false), 1, "a new task runs once");
    assert_eq!([false, true, true, false, false].map(&mut iterate), [0, 1, 1, 1, 0]);
    is_done.set(true);
    assert_eq!([true, true].map(iterate), [1, 0]);
}

#[test]
fn a_worker_and_its_clones_have_one_value_of_each_type() {
    let worker = Worker::new();
    let outer = worker.local(|| u16::from(*worker.local(|| 1_u8)) + 1);
    assert!(Rc::ptr_eq(&outer, &worker.clone().local(|| 0)));
    assert_eq!((*outer, *worker.local(|| 0_u8), *Worker::new().local(|| 7_u8)), (2, 1, 7));
    drop(worker);
    assert_eq!(Rc::strong_count(&outer), 1);
}

#[tokio::test]
async fn tasks_that_another_thread_wakes_do_not_wait_for_each_other_beside_a_busy_one() {
    const TASKS: usize = 100;
    let worker = Worker::new();
    let test = async {
        let (done, mut senders) = (Rc::new(Cell::new(0)), Vec::new());
        for _ in 0..TASKS {
            let ((sender, woken), done) = (tokio::sync::oneshot::channel(), Rc::clone(&done));
            senders.push(sender);
            spawn_local(worker.with_fair_wakes(Box::pin(async move {
                woken.await.unwrap();
                done.update(|it| it + 1);
            })));
        }
        let mut turns = 0;
        let busy = poll_fn(move |cx| {
            if !senders.is_empty() {
                let wake = || senders.drain(..).for_each(|it| it.send(()).unwrap());
                std::thread::scope(|scope| _ = scope.spawn(wake));
            }
            turns += 1;
            cx.waker().wake_by_ref();
            if done.get() == TASKS { Poll::Ready(turns) } else { Poll::Pending }
        });
        spawn_local(busy).await.unwrap()
    };
    let turns = LocalSet::new().run_until(test).await;
    assert!(turns < TASKS, "{turns}");
}
