//! One io_uring for each worker's NVMe commands, which need larger entries than those of files.
//!
//! The table owns a command's buffers and its drive until the kernel has completed it. Neither a
//! dropped future nor a dropped runtime releases them sooner, and the `unsafe` code relies on that.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::mem::{self, take};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use io_uring::{IoUring, cqueue, opcode, squeue, types};
use nvme_proto::SubmissionEntry;
use slab::Slab;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;
use zerocopy::IntoBytes;

use super::super::nvme_ioctl::{KernelCommand, outcome};
use super::drive::Drive;
use crate::{Buffer, Worker};

const NVME_URING_CMD_IO: u32 = rustix::ioctl::opcode::read_write::<KernelCommand>(b'N', 0x80) as _;
/// How many commands one system call submits. Any number may be in flight.
const SUBMISSIONS: u32 = 128;

#[derive(Default)]
pub(super) struct Buffers {
    pub(super) data: Buffer,
    pub(super) metadata: Buffer,
}

/// The worker keeps this, and the ring closes once the worker is gone and no command is left.
pub(super) struct Ring(Rc<RefCell<State>>);

struct State {
    kernel: IoUring<squeue::Entry128, cqueue::Entry32>,
    slots: Slab<Slot>,
    /// What the submission queue has had no room for, or has not been given yet.
    backlog: VecDeque<squeue::Entry128>,
    driver: Option<Waker>,
}

struct Slot {
    buffers: Buffers,
    _drive: Arc<Drive>,
    answer: oneshot::Sender<(io::Result<u64>, Buffers)>,
}

impl Ring {
    pub(super) fn of(worker: &Worker) -> io::Result<Rc<Self>> {
        let current = worker.local(RefCell::<Option<Rc<Self>>>::default);
        if let Some(ring) = &*current.borrow() {
            return Ok(Rc::clone(ring));
        }
        let kernel = IoUring::builder().build(SUBMISSIONS).map_err(|cause| {
            let message = format!("passthrough needs the io_uring of Linux 5.19: {cause}");
            io::Error::new(cause.kind(), message)
        })?;
        // SAFETY: the driver keeps the ring open, and drops this first.
        let readiness =
            unsafe { AsyncFd::register_with_interest(kernel.as_raw_fd(), Interest::READABLE) }?;
        let state = State { kernel, slots: Slab::new(), backlog: VecDeque::new(), driver: None };
        let state = Rc::new(RefCell::new(state));
        let driver = Driver { readiness, state: Rc::clone(&state) };
        worker.spawn_poller(poll_fn(move |cx| driver.poll(cx)));
        Ok(Rc::clone(current.borrow_mut().insert(Rc::new(Self(state)))))
    }

    /// Runs an I/O command on these parts of `buffers`.
    ///
    /// # Safety
    ///
    /// The command must move no more bytes than the parts have.
    pub(super) async unsafe fn run(
        &self,
        drive: &Arc<Drive>,
        entry: &SubmissionEntry,
        buffers: &mut Buffers,
        data: Range<usize>,
        metadata: Range<usize>,
    ) -> io::Result<u64> {
        let (answer, answered) = oneshot::channel();
        self.0.borrow_mut().add(drive, entry, (take(buffers), data, metadata), answer);
        let (outcome, returned) = answered.await.map_err(io::Error::other)?;
        *buffers = returned;
        outcome
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.0.borrow_mut().driver.take().into_iter().for_each(Waker::wake);
    }
}

impl State {
    fn add(
        &mut self,
        drive: &Arc<Drive>,
        entry: &SubmissionEntry,
        (mut buffers, data, metadata): (Buffers, Range<usize>, Range<usize>),
        answer: oneshot::Sender<(io::Result<u64>, Buffers)>,
    ) {
        let command =
            KernelCommand::new(entry, &mut buffers.data[data], &mut buffers.metadata[metadata]);
        let mut bytes = [0; 80];
        bytes[..size_of::<KernelCommand>()].copy_from_slice(command.as_bytes());
        let file = types::Fd(drive.generic.as_raw_fd());
        let index = self.slots.insert(Slot { buffers, _drive: Arc::clone(drive), answer });
        let entry = opcode::UringCmd80::new(file, NVME_URING_CMD_IO).cmd(bytes).build();
        self.backlog.push_back(entry.user_data(index as u64));
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    /// Submits a batch and takes all completions. Returns whether there is more to do at once.
    fn submit_and_reap(&mut self) -> bool {
        let mut queue = self.kernel.submission();
        // SAFETY: each entry's slot keeps its buffers, whose bytes never move, and its file.
        while self.backlog.front().is_some_and(|entry| unsafe { queue.push(entry) }.is_ok()) {
            self.backlog.pop_front();
        }
        let is_due = !queue.is_empty() || queue.cq_overflow();
        drop(queue);
        // What was not taken stays in the queue for the next call.
        if let Some(Err(error)) = is_due.then(|| self.kernel.submit()) {
            tracing::debug!("io_uring has not taken NVMe commands: {error}");
        }
        for entry in self.kernel.completion() {
            let Slot { buffers, answer, .. } = self.slots.remove(entry.user_data() as usize);
            _ = answer.send((outcome(entry.result(), entry.big_cqe()[0]), buffers));
        }
        let queue = self.kernel.submission();
        !self.backlog.is_empty() || !queue.is_empty() || queue.cq_overflow()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // Only a runtime that is dropped under its commands leaves any, and the drive may use them.
        self.slots.drain().for_each(mem::forget);
    }
}

struct Driver {
    /// Declared first, so that it is dropped before the ring closes.
    readiness: AsyncFd<RawFd>,
    state: Rc<RefCell<State>>,
}

impl Driver {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        // Cleared before the completions are taken, so that a later one wakes this task again.
        while let Poll::Ready(Ok(mut ready)) = self.readiness.poll_read_ready(cx) {
            ready.clear_ready();
        }
        let mut state = self.state.borrow_mut();
        if state.submit_and_reap() {
            cx.waker().wake_by_ref();
        } else if state.slots.is_empty() && Rc::strong_count(&self.state) == 1 {
            return Poll::Ready(());
        }
        state.driver = Some(cx.waker().clone());
        Poll::Pending
    }
}
