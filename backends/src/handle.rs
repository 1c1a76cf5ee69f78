//! A [`BlockIo`] of any type, without a box per request.

use std::cell::RefCell;
use std::fmt;
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use crate::{BlockIo, Buffer, Loan};

/// What [`Backend::open`](crate::Backend::open) returns: a [`BlockIo`] whose type is hidden.
///
/// It is a `BlockIo` itself, so one backend can wrap another.
pub struct Handle(Box<dyn Erased>);

impl Handle {
    /// Wraps `io`.
    pub fn new(io: impl BlockIo) -> Self {
        Self(Box::new(Adapter { io: Rc::new(io), run, slots: RefCell::default() }))
    }

    async fn run(&self, request: Request) -> io::Result<Buffer> {
        let running = Running { handle: &*self.0, slot: self.0.start(request) };
        poll_fn(|cx| running.handle.poll(running.slot, cx)).await
    }
}

impl BlockIo for Handle {
    fn read(&self, offset: u64, buffer: Buffer) -> impl Future<Output = io::Result<Buffer>> {
        self.run(Request::Read(offset, buffer))
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        self.run(Request::Write(offset, data)).await.map(drop)
    }

    async fn flush(&self) -> io::Result<()> {
        self.run(Request::Flush).await.map(drop)
    }

    async fn write_durably(&self, offset: u64, data: Buffer) -> io::Result<()> {
        self.run(Request::WriteDurably(offset, data)).await.map(drop)
    }

    async fn write_zeroes(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        self.run(Request::WriteZeroes(range, deallocate)).await.map(drop)
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.run(Request::Discard(range)).await.map(drop)
    }

    async fn copy(&self, source: Range<u64>, destination: u64) -> io::Result<()> {
        self.run(Request::Copy(source, destination)).await.map(drop)
    }

    #[inline]
    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        self.0.lend(range)
    }

    #[inline]
    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        self.0.try_write(offset, data)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

enum Request {
    Read(u64, Buffer),
    Write(u64, Buffer),
    Flush,
    WriteDurably(u64, Buffer),
    WriteZeroes(Range<u64>, bool),
    Discard(Range<u64>),
    Copy(Range<u64>, u64),
}

/// Every request is this one future, so that a slot that has held one can hold the next.
async fn run<T: BlockIo>(io: Rc<T>, request: Request) -> io::Result<Buffer> {
    match request {
        Request::Read(offset, buffer) => return io.read(offset, buffer).await,
        Request::Write(offset, data) => io.write(offset, data).await,
        Request::Flush => io.flush().await,
        Request::WriteDurably(offset, data) => io.write_durably(offset, data).await,
        // These are rare and their futures are large, which would make every slot large.
        Request::WriteZeroes(range, free) => Box::pin(io.write_zeroes(range, free)).await,
        Request::Discard(range) => Box::pin(io.discard(range)).await,
        Request::Copy(source, destination) => Box::pin(io.copy(source, destination)).await,
    }
    .map(|()| Buffer::default())
}

trait Erased {
    fn start(&self, request: Request) -> usize;
    fn poll(&self, slot: usize, cx: &mut Context<'_>) -> Poll<io::Result<Buffer>>;
    fn release(&self, slot: usize);
    fn lend(&self, range: Range<u64>) -> Option<Loan>;
    fn try_write(&self, offset: u64, data: &[u8]) -> bool;
}

struct Running<'a> {
    handle: &'a dyn Erased,
    slot: usize,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.handle.release(self.slot);
    }
}

struct Adapter<T, F> {
    io: Rc<T>,
    run: fn(Rc<T>, Request) -> F,
    slots: RefCell<Slots<F>>,
}

struct Slots<F> {
    futures: Vec<Pin<Box<Option<F>>>>,
    free: Vec<usize>,
}

impl<F> Default for Slots<F> {
    fn default() -> Self {
        Self { futures: Vec::new(), free: Vec::new() }
    }
}

impl<T: BlockIo, F: Future<Output = io::Result<Buffer>>> Erased for Adapter<T, F> {
    fn start(&self, request: Request) -> usize {
        let mut slots = self.slots.borrow_mut();
        let slot = slots.free.pop().unwrap_or_else(|| {
            slots.futures.push(Box::pin(None));
            slots.futures.len() - 1
        });
        slots.futures[slot].set(Some((self.run)(Rc::clone(&self.io), request)));
        slot
    }

    fn poll(&self, slot: usize, cx: &mut Context<'_>) -> Poll<io::Result<Buffer>> {
        let mut slots = self.slots.borrow_mut();
        slots.futures[slot].as_mut().as_pin_mut().expect("a slot is full until released").poll(cx)
    }

    fn release(&self, slot: usize) {
        let mut slots = self.slots.borrow_mut();
        slots.futures[slot].set(None);
        slots.free.push(slot);
    }

    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        self.io.lend(range)
    }

    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        self.io.try_write(offset, data)
    }
}
