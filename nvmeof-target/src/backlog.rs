//! One namespace's share of a worker's pool.
//!
//! A budget stops one connection from taking all buffers. This stops a stalled backend from
//! taking them through many connections.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::Poll;

use nvmeof_transport::{Budget, Pool, Reservation};
use tokio::sync::{Mutex, Notify, Semaphore};

use crate::connection::Request;

pub(crate) struct Backlog {
    /// A permit for each byte that commands may still take.
    room: Semaphore,
    /// How many commands with a share wait for the backend, rather than for their hosts.
    in_storage: Cell<usize>,
    storage_drained: Notify,
    /// By connection. Its commands ask one at a time, or those that only wait for its own budget
    /// would use up the room.
    turns: RefCell<BTreeMap<u64, Weak<Mutex<()>>>>,
}

/// What one command has taken of a [`Backlog`], until it is dropped.
pub(crate) struct Share {
    backlog: Rc<Backlog>,
    bytes: usize,
    is_in_storage: bool,
}

impl Backlog {
    pub(crate) fn new(pool: &Pool) -> Self {
        Self {
            room: Semaphore::new((pool.size() / 2).max(Pool::MAX_BUFFER)),
            in_storage: Cell::new(0),
            storage_drained: Notify::new(),
            turns: RefCell::default(),
        }
    }

    /// Gets a buffer of `length` bytes for `request`, and the share that it counts against.
    pub(crate) async fn reserve(
        self: Rc<Self>,
        request: Request<'_>,
        length: usize,
    ) -> (Reservation, Share) {
        if let Ok(permits) = self.room.try_acquire_many(length as u32)
            && let Some(reservation) = request.budget().try_reserve(length)
        {
            permits.forget();
            return (reservation, self.share(length));
        }
        let turn = self.turn_of(request.connection.link.id());
        let _turn = turn.lock().await;
        let share = self.wait_for_share(request, length).await;
        (request.budget().reserve(length).await, share)
    }

    async fn wait_for_share(self: &Rc<Self>, request: Request<'_>, length: usize) -> Share {
        let _waiting = request.connection.count_as_waiting();
        let mut granted = pin!(self.room.acquire_many(length as u32));
        loop {
            // Hosts that withhold their data can fill the room too. As long as the backend is not
            // the cause, every connection gets one buffer all the same.
            let is_harmless = length <= Budget::RESERVE || self.in_storage.get() == 0;
            let is_exempt = is_harmless && request.budget().held() == 0;
            let mut drained = pin!(self.storage_drained.notified());
            let bytes = poll_fn(|cx| match granted.as_mut().poll(cx) {
                Poll::Ready(Ok(permits)) => {
                    permits.forget();
                    Poll::Ready(Some(length))
                }
                _ if is_exempt => Poll::Ready(Some(0)),
                _ => drained.as_mut().poll(cx).map(|()| None),
            });
            if let Some(bytes) = bytes.await {
                return self.share(bytes);
            }
        }
    }

    fn turn_of(&self, connection: u64) -> Rc<Mutex<()>> {
        let mut turns = self.turns.borrow_mut();
        turns.get(&connection).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Rc::default();
            turns.retain(|_, turn| turn.strong_count() > 0);
            turns.insert(connection, Rc::downgrade(&turn));
            turn
        })
    }

    fn share(self: &Rc<Self>, bytes: usize) -> Share {
        Share { backlog: Rc::clone(self), bytes, is_in_storage: false }
    }
}

impl Share {
    /// Says that the command has its data, and now waits for storage.
    pub(crate) fn enter_storage(&mut self) {
        if !std::mem::replace(&mut self.is_in_storage, true) {
            self.backlog.in_storage.update(|count| count + 1);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let backlog = &self.backlog;
        backlog.room.add_permits(self.bytes);
        if self.is_in_storage {
            backlog.in_storage.update(|count| count - 1);
            if backlog.in_storage.get() == 0 {
                backlog.storage_drained.notify_waiters();
            }
        }
    }
}
