//! Repeatable chance, and things that it delays.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// Where delays come from. Without a seed there are none.
#[derive(Debug, Default)]
pub(super) struct Chance(Option<fastrand::Rng>);

impl Chance {
    pub(super) fn seeded(seed: u64) -> Self {
        Self(Some(fastrand::Rng::with_seed(seed)))
    }

    pub(super) fn is_seeded(&self) -> bool {
        self.0.is_some()
    }

    /// A source of its own, so that one user's draws do not depend on when another runs.
    pub(super) fn fork(&mut self) -> Self {
        Self(self.0.as_mut().map(fastrand::Rng::fork))
    }

    /// True once in `count` times, and never without a seed.
    pub(super) fn one_in(&mut self, count: u8) -> bool {
        self.0.as_mut().is_some_and(|random| random.u8(..count) == 0)
    }

    /// Most delays are a few polls, which keeps tests on a real clock quick. Some
    /// take time, so that timers elsewhere can overtake them.
    fn delay(&mut self) -> Delay {
        match self.0.as_mut().map(|random| random.u8(..32)) {
            None => Delay::Polls(0),
            Some(0) => Delay::Until(Instant::now() + Duration::from_millis(1)),
            Some(draw) => Delay::Polls(draw % 4),
        }
    }
}

#[derive(Clone, Copy)]
enum Delay {
    Polls(u8),
    Until(Instant),
}

impl Delay {
    fn is_over(self) -> bool {
        match self {
            Self::Polls(polls) => polls == 0,
            Self::Until(instant) => instant <= Instant::now(),
        }
    }
}

/// Whether an item may overtake those before it.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Kept,
    Any,
}

/// Items that each come out after a delay of their own.
pub(super) struct Delayed<T> {
    items: VecDeque<(Delay, T)>,
    order: Order,
    chance: Chance,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<T> Delayed<T> {
    pub(super) fn new(order: Order, chance: Chance) -> Self {
        Self { items: VecDeque::new(), order, chance, timer: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn push(&mut self, item: T) {
        self.items.push_back((self.chance.delay(), item));
    }

    /// Takes an item whose delay is over. If there is none, a poll is counted, and the task is woken
    /// when it is worth asking again.
    pub(super) fn pop(&mut self, cx: &mut Context<'_>) -> Option<T> {
        let candidates = match self.order {
            Order::Kept => self.items.len().min(1),
            Order::Any => self.items.len(),
        };
        if let Some(index) = self.items.range(..candidates).position(|(delay, _)| delay.is_over()) {
            return self.items.remove(index).map(|(_, item)| item);
        }
        let mut ask_again = false;
        let mut earliest = None;
        for (index, (delay, _)) in self.items.iter_mut().enumerate() {
            match delay {
                Delay::Polls(polls) => {
                    *polls = polls.saturating_sub(1);
                    ask_again |= index < candidates;
                }
                // Every timed delay is as long, so the first one ends first.
                Delay::Until(instant) => earliest = earliest.or(Some(*instant)),
            }
        }
        if let Some(instant) = earliest {
            ask_again |=
                self.timer.insert(Box::pin(sleep_until(instant))).as_mut().poll(cx).is_ready();
        }
        if ask_again {
            cx.waker().wake_by_ref();
        }
        None
    }
}

impl<T> Extend<T> for Delayed<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}
