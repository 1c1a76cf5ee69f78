use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Context;

use super::*;

const TURNS: u32 = 10_000;
/// Longer than any pause of the test.
const FOREVER: Duration = Duration::from_secs(3600);

/// How often the runtime gets to look while `turn` works in each of [`TURNS`], and how long they take.
async fn looks(mut turn: impl FnMut(&Client, &Context<'_>)) -> (u32, Duration) {
    let (poller, looks) = (Rc::new(Poller::default()), Arc::new(AtomicU32::new(0)));
    let counted = Arc::clone(&looks);
    let counter = tokio::spawn(async move {
        loop {
            counted.fetch_add(1, Relaxed);
            tokio::task::yield_now().await;
        }
    });
    let (client, start, mut turns) = (Client::new(&poller), Instant::now(), 0..TURNS);
    let work = poll_fn(|cx| {
        client.note_work();
        turn(&client, cx);
        turns.next().map_or(Poll::Ready(()), |_| Poll::Pending)
    });
    poller.run(FOREVER, work).await;
    counter.abort();
    (looks.load(Relaxed), start.elapsed())
}

fn periods(time: Duration, period: Duration) -> u32 {
    time.div_duration_f64(period) as u32
}

#[tokio::test]
async fn the_runtime_looks_after_every_turn_if_io_depends_on_it() {
    assert_eq!(looks(|client, _| client.set_need(Need::Input)).await.0, TURNS);
    let favoured = |client: &Client, cx: &Context<'_>| {
        client.set_need(Need::Storage);
        client.favour(cx.waker());
    };
    assert_eq!(looks(favoured).await.0, TURNS);
    let yielding = |client: &Client, _: &Context<'_>| {
        client.set_need(Need::Timers);
        client.ask_for_look();
    };
    assert_eq!(looks(yielding).await.0, TURNS);
}

#[tokio::test]
async fn otherwise_it_looks_by_the_clock() {
    let (count, time) = looks(|client, _| client.set_need(Need::Timers)).await;
    assert!(count <= periods(time, HOUSEKEEPING), "{count} in {time:?}");
    let (count, time) = looks(|client, cx| client.favour(cx.waker())).await;
    assert!(count <= periods(time, MAX_NEGLECT), "{count} in {time:?}");
}

#[tokio::test]
async fn a_timer_fires_on_a_worker_that_never_rests() {
    for need in [Need::Timers, Need::Input] {
        let poller = Rc::new(Poller::default());
        let (client, start) = (Client::new(&poller), Instant::now());
        client.set_need(need);
        let mut timer = pin!(tokio::time::sleep(Duration::from_millis(5)));
        let work = poll_fn(|cx| {
            assert!(start.elapsed() < Duration::from_secs(60), "it starves with {need:?}");
            client.note_work();
            client.favour(cx.waker());
            timer.as_mut().poll(cx)
        });
        poller.run(FOREVER, work).await;
    }
}

#[test]
fn a_connection_is_alone_after_a_streak_while_no_backend_has_a_command() {
    let poller = Rc::new(Poller::default());
    let clients = [(); 2].map(|()| Client::new(&poller));
    let [lone, other] = &clients;
    let alone = || clients.each_ref().map(Client::is_alone);
    subscribers::end_turn(true);
    for _ in 0..2 {
        other.note_work();
        for _ in 0..STREAK {
            assert_eq!(alone(), [false, false]);
            lone.note_work();
        }
        assert_eq!(alone(), [true, false]);
    }
    let third = Client::new(&poller);
    third.set_need(Need::Storage);
    assert_eq!(alone(), [false, false]);
    drop(third);
    assert_eq!(alone(), [true, false]);
    subscribers::end_turn(false);
    assert_eq!(alone(), [false, false]);
}
