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
pub struct Handle {
    io: Rc<dyn Erased>,
    /// The memory of requests that have ended, for the next ones.
    idle: RefCell<Vec<Box<dyn Slot>>>,
}

impl Handle {
    /// Wraps `io`.
    pub fn new(io: impl BlockIo) -> Self {
        Self { io: Rc::new(io), idle: RefCell::default() }
    }

    async fn run(&self, request: Request) -> io::Result<Buffer> {
        let mut slot = self.start(request);
        let result = poll_fn(|cx| slot.poll(cx)).await;
        self.idle.borrow_mut().push(slot);
        result
    }

    fn start(&self, request: Request) -> Box<dyn Slot> {
        let idle = self.idle.borrow_mut().pop();
        let Some(mut slot) = idle else { return Rc::clone(&self.io).new_slot(request) };
        slot.restart(request);
        slot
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
        self.io.lend(range)
    }

    #[inline]
    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        self.io.try_write(offset, data)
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
    fn new_slot(self: Rc<Self>, request: Request) -> Box<dyn Slot>;
    fn lend(&self, range: Range<u64>) -> Option<Loan>;
    fn try_write(&self, offset: u64, data: &[u8]) -> bool;
}

impl<T: BlockIo> Erased for T {
    fn new_slot(self: Rc<Self>, request: Request) -> Box<dyn Slot> {
        Box::new(TypedSlot { future: Box::pin(run(Rc::clone(&self), request)), io: self, run })
    }

    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        BlockIo::lend(self, range)
    }

    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        BlockIo::try_write(self, offset, data)
    }
}

/// Holds the future of one request after another.
trait Slot {
    fn restart(&mut self, request: Request);
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Buffer>>;
}

struct TypedSlot<T, F> {
    future: Pin<Box<F>>,
    io: Rc<T>,
    run: fn(Rc<T>, Request) -> F,
}

impl<T, F: Future<Output = io::Result<Buffer>>> Slot for TypedSlot<T, F> {
    fn restart(&mut self, request: Request) {
        self.future.set((self.run)(Rc::clone(&self.io), request));
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Buffer>> {
        self.future.as_mut().poll(cx)
    }
}
