//! The commands of one connection that have had to wait.
//!
//! Each is a future in a slot that is used again and again, so running one allocates nothing.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use nvmeof_transport::target::Tag;

use super::panics::{Panic, catch};
use crate::shared::lock;

pub(super) struct Tasks<F> {
    slots: Vec<Option<Slot<F>>>,
    running: usize,
    woken: Arc<Mutex<Woken>>,
    /// Swapped with the list in `woken`, so that both keep their capacity.
    due: Vec<Tag>,
    /// The first panic that has ended one of them.
    pub(super) panic: Option<Panic>,
}

struct Slot<F> {
    future: Pin<Box<Option<F>>>,
    signal: Arc<Signal>,
    waker: Waker,
}

#[derive(Default)]
struct Woken {
    tags: Vec<Tag>,
    connection: Option<Waker>,
}

struct Signal {
    tag: Tag,
    is_listed: AtomicBool,
    woken: Arc<Mutex<Woken>>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_listed.swap(true, SeqCst) {
            let mut woken = lock(&self.woken);
            woken.tags.push(self.tag);
            let connection = woken.connection.take();
            drop(woken);
            if let Some(connection) = connection {
                connection.wake();
            }
        }
    }
}

impl<F: Future<Output = ()>> Tasks<F> {
    pub(super) fn new() -> Self {
        Self { slots: Vec::new(), running: 0, woken: Arc::default(), due: Vec::new(), panic: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running == 0
    }

    #[inline]
    pub(super) fn has(&self, tag: Tag) -> bool {
        matches!(self.slots.get(usize::from(tag.0)), Some(Some(slot)) if slot.future.is_some())
    }

    /// Runs `future` as far as it goes now, and keeps it under the free `tag` if it has to wait.
    pub(super) fn start(&mut self, tag: Tag, future: F) {
        let index = usize::from(tag.0);
        if self.slots.len() <= index {
            self.slots.resize_with(index + 1, || None);
        }
        let slot = self.slots[index].get_or_insert_with(|| {
            let woken = Arc::clone(&self.woken);
            let signal = Arc::new(Signal { tag, is_listed: AtomicBool::new(false), woken });
            Slot { future: Box::pin(None), waker: Arc::clone(&signal).into(), signal }
        });
        slot.future.set(Some(future));
        self.running += 1;
        self.resume(tag);
    }

    pub(super) fn resume(&mut self, tag: Tag) {
        if let Some(Some(slot)) = self.slots.get_mut(usize::from(tag.0))
            && let Some(future) = slot.future.as_mut().as_pin_mut()
        {
            match catch(|| future.poll(&mut Context::from_waker(&slot.waker))) {
                Ok(Poll::Pending) => return,
                Ok(Poll::Ready(())) => {}
                Err(panic) => _ = self.panic.get_or_insert(panic),
            }
            self.cancel(tag);
        }
    }

    pub(super) fn cancel(&mut self, tag: Tag) {
        if let Some(Some(slot)) = self.slots.get_mut(usize::from(tag.0))
            && slot.future.is_some()
        {
            if let Err(panic) = catch(|| slot.future.set(None)) {
                self.panic.get_or_insert(panic);
            }
            self.running -= 1;
        }
    }

    /// Resumes all that have been woken, and arranges for `cx` to hear of the next. Says whether
    /// there were any.
    pub(super) fn run_woken(&mut self, cx: &Context<'_>) -> bool {
        if self.is_empty() {
            return false;
        }
        let mut due = std::mem::take(&mut self.due);
        let mut woken = lock(&self.woken);
        std::mem::swap(&mut woken.tags, &mut due);
        woken.connection = Some(cx.waker().clone());
        drop(woken);
        let were_any = !due.is_empty();
        for tag in due.drain(..) {
            if let Some(slot) = &self.slots[usize::from(tag.0)] {
                slot.signal.is_listed.store(false, SeqCst);
            }
            self.resume(tag);
        }
        self.due = due;
        were_any
    }
}
