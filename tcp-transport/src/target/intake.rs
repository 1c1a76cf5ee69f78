//! Whether to take a command whose data may have to be set aside.
//!
//! Usually it can stay in the socket until the commands before it have buffers. But the buffers that
//! those wait for may be held by transfers whose data is behind it. Such a connection has to read
//! on, even if the allowance is used up, and so they take turns at an overdraft.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use crate::CAPSULE_DATA_SIZE;
use crate::allowance::{Charge, Standing};

thread_local! {
    /// For admitted hosts and for proven ones, which never wait for the others.
    static OVERDRAFTS: [Arc<Semaphore>; 2] = [(); 2].map(|()| Arc::new(Semaphore::new(1)));
}

/// In-capsule data that the target had no room for when it came.
pub(super) struct SetAside {
    pub(super) data: Box<[u8]>,
    _charge: Charge,
}

type Waiting = Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>>>>;

#[derive(Default)]
enum Overdraft {
    #[default]
    None,
    Waiting(Waiting),
    Held(OwnedSemaphorePermit),
}

/// What one connection has set aside, and has asked its host for.
#[derive(Default)]
pub(super) struct Intake {
    set_aside: usize,
    pub(super) transfers: usize,
    overdraft: Overdraft,
}

impl Intake {
    pub(super) fn set_aside(&mut self, data: &[u8], standing: Standing) -> SetAside {
        self.set_aside += data.len();
        SetAside { data: data.into(), _charge: standing.charge(data.len()) }
    }

    pub(super) fn release(&mut self, data: SetAside) {
        self.set_aside -= data.data.len();
        if !self.is_beyond_its_own() {
            self.overdraft = Overdraft::None;
        }
    }

    /// One capsule is every connection's right: a fused pair needs that.
    #[inline]
    pub(super) fn is_beyond_its_own(&self) -> bool {
        self.set_aside > CAPSULE_DATA_SIZE
    }

    /// Waits until more may be set aside. The task is not woken for changes to `self`.
    #[cold]
    pub(super) fn poll_room(&mut self, cx: &mut Context<'_>, standing: Standing) -> Poll<()> {
        let has_room = standing.has_room(CAPSULE_DATA_SIZE);
        loop {
            self.overdraft = match &mut self.overdraft {
                Overdraft::Held(_) if has_room || self.transfers > 0 => return Poll::Ready(()),
                Overdraft::Held(_) => return Poll::Pending,
                _ if has_room || self.transfers == 0 || standing == Standing::Stranger => {
                    self.overdraft = Overdraft::None;
                    return if has_room { Poll::Ready(()) } else { Poll::Pending };
                }
                Overdraft::None => {
                    let index = usize::from(standing == Standing::Proven);
                    let overdraft = OVERDRAFTS.with(|all| Arc::clone(&all[index]));
                    Overdraft::Waiting(Box::pin(overdraft.acquire_owned()))
                }
                Overdraft::Waiting(turn) => {
                    Overdraft::Held(ready!(turn.as_mut().poll(cx)).expect("it is never closed"))
                }
            };
        }
    }

    /// Gives up its place in the line for an overdraft, since it would not use its turn.
    pub(super) fn stop_waiting(&mut self) {
        if matches!(self.overdraft, Overdraft::Waiting(_)) {
            self.overdraft = Overdraft::None;
        }
    }

    /// Whether it has an overdraft that another connection waits for.
    pub(super) fn holds_others_up(&self) -> bool {
        // The thread and the permit have a reference each, and so has each waiter.
        matches!(&self.overdraft, Overdraft::Held(it) if Arc::strong_count(it.semaphore()) > 2)
    }
}
