//! One io_uring per worker, shared by all its files.
//!
//! A request goes into a table and wakes the driver task. That runs after the tasks that were already
//! awake, so that what they all asked for is submitted in one batch. A batch for direct I/O goes
//! sooner, as soon as it is larger than what the devices still have to do.
//!
//! A request that has to wait takes one of the kernel's threads, so each file system or block device
//! may have only so many that could. Any more are tried with `RWF_NOWAIT`, or wait for their turn.
//!
//! The table owns a request's buffer and file from then until the kernel has completed it. Neither
//! a dropped future, handle nor runtime releases them sooner, and the `unsafe` code relies on that.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::mem::{self, ManuallyDrop};
use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, RawFd};
use std::rc::{Rc, Weak};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use io_uring::{IoUring, opcode, squeue, types};
use nvmeof_io::clock;
use rustix::io::Errno;
use slab::Slab;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::error::lacks_descriptors;
use super::nowait::Answers;
use super::registered::Registered;
use super::shared::SharedDisk;
use super::transfer::{Direction, Transfer};
use crate::{Buffer, Worker};

/// How many requests one system call submits. Any number may be in flight.
const SUBMISSIONS: u32 = 256;
/// The kernel keeps completions that do not fit until there is room.
const COMPLETIONS: u32 = 1024;
/// How many of the kernel's threads one file system or block device can take.
const THREADS_PER_DEVICE: usize = 64;
/// Lifts the kernel's own limit on them, which stalled devices would reach together.
const KERNEL_THREADS: u32 = i32::MAX as u32;

/// A worker's own reference to a disk, so that a request touches no count that workers share.
pub(super) type LocalDisk = Rc<Arc<SharedDisk>>;

/// What a worker keeps of its ring, which is not enough to keep that open.
type CurrentRing = RefCell<Weak<RefCell<State>>>;

/// Whether this process can use io_uring. It is tried until there is an answer that will last.
pub(super) fn probe() -> Result<(), Errno> {
    static RESULT: OnceLock<Result<(), Errno>> = OnceLock::new();
    let try_ring = || {
        let ring = IoUring::new(2)?;
        // This came with Linux 5.12, after everything else that is needed.
        if !ring.params().is_feature_native_workers() {
            return Err(Errno::NOSYS.into());
        }
        // A policy may allow making a ring, but not entering it.
        ring.submit().map(drop)
    };
    match RESULT.get().copied().ok_or_else(try_ring) {
        Ok(known) => known,
        Err(Err(error)) if lacks_descriptors(&error) => Err(errno_of(&error)),
        Err(found) => *RESULT.get_or_init(|| found.map_err(|error| errno_of(&error))),
    }
}

fn new_ring() -> io::Result<IoUring> {
    let mut builder = IoUring::builder();
    builder.setup_cqsize(COMPLETIONS);
    // A completion then waits for this thread's next system call instead of interrupting its CPU.
    // Linux knows the flag from 5.19.
    builder.clone().setup_coop_taskrun().build(SUBMISSIONS).or_else(|_| builder.build(SUBMISSIONS))
}

fn errno_of(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

/// A reference to a worker's ring, which closes once it has no references and no requests.
pub(super) struct Ring {
    state: Rc<RefCell<State>>,
    /// An index into [`State::devices`].
    device: usize,
}

pub(super) enum Outcome {
    Done(io::Result<Buffer>),
    /// The kernel could not start a thread, so the rest has to be done with blocking calls.
    NeedsThread(Transfer),
}

#[derive(Default)]
struct State {
    /// `None` once the driver is gone.
    kernel: Option<IoUring>,
    registered: Registered,
    slots: Slab<Slot>,
    /// Slots whose next call has not been given to the kernel yet.
    backlog: VecDeque<usize>,
    /// Calls that have been, and whose completions have not been taken.
    in_kernel: usize,
    /// Why nothing more can be submitted. What was is still waited for, so that a write which is
    /// reported as failed cannot land later.
    failure: Option<Errno>,
    driver: Option<Waker>,
    glances: Glances,
    devices: Vec<Device>,
    /// Their indices, by device number.
    indices: HashMap<u64, usize>,
}

/// The requests for one file system or block device.
#[derive(Default)]
struct Device {
    /// How many may take a thread.
    admitted: usize,
    /// Slots that wait to be one of those.
    waiting: VecDeque<usize>,
    answers: Answers,
}

/// The addresses of the disks that one batch has glanced at, so that its requests share the cost.
#[derive(Default)]
struct Glances(Vec<usize>);

impl Glances {
    fn start_batch(&mut self) {
        self.0.clear();
    }

    fn once_for(&mut self, Request { transfer, disk, .. }: &Request) {
        let address = Arc::as_ptr(disk).addr();
        if !self.0.contains(&address) && transfer.needs_glance(disk) {
            self.0.push(address);
            disk.glance();
        }
    }
}

enum Slot {
    Running(Request),
    Finished(Outcome),
}

struct Request {
    transfer: Transfer,
    disk: LocalDisk,
    device: usize,
    is_registered: bool,
    may_take_thread: bool,
    /// The tick of the kernel in which it was submitted.
    began: u64,
    /// `None` once the future has been dropped.
    waker: Option<Waker>,
}

impl Ring {
    /// The ring of `worker`, for a disk on the file system or block device with this number.
    pub(super) fn of(worker: &Worker, device: u64) -> io::Result<Self> {
        let state = Self::state_of(worker)?;
        let device = state.borrow_mut().index_of(device);
        Ok(Self { state, device })
    }

    fn state_of(worker: &Worker) -> io::Result<Rc<RefCell<State>>> {
        let current = worker.local(CurrentRing::default);
        if let Some(state) = current.borrow().upgrade().filter(|it| it.borrow().kernel.is_some()) {
            return Ok(state);
        }
        let kernel = new_ring()?;
        let _ = kernel.submitter().register_iowq_max_workers(&mut [KERNEL_THREADS, 0]);
        // SAFETY: the ring stays open until the driver is dropped, which first drops this.
        let readiness =
            unsafe { AsyncFd::register_with_interest(kernel.as_raw_fd(), Interest::READABLE) }?;
        let state = Rc::new(RefCell::new(State::new(kernel)));
        current.replace(Rc::downgrade(&state));
        let driver = Driver { readiness, ring: StopOnDrop(Rc::clone(&state)) };
        // A busy worker finds completions in memory sooner than the reactor reports them.
        worker.spawn_poller(async move {
            if let Err(error) = poll_fn(|cx| driver.poll(cx)).await {
                tracing::error!("io_uring has failed, and with it this worker's files: {error}");
            }
        });
        Ok(state)
    }

    pub(super) async fn run(&self, disk: &LocalDisk, transfer: Transfer) -> Outcome {
        let added = self.state.borrow_mut().add(Request::new(transfer, disk, self.device));
        let in_flight = match added {
            Ok(index) => InFlight { state: &self.state, index },
            Err(error) => return Outcome::Done(Err(error)),
        };
        poll_fn(|cx| in_flight.poll(cx)).await
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.state.borrow_mut().wake_driver();
    }
}

/// A future's claim on a slot.
struct InFlight<'a> {
    state: &'a RefCell<State>,
    index: usize,
}

impl InFlight<'_> {
    fn poll(&self, cx: &Context<'_>) -> Poll<Outcome> {
        match &mut self.state.borrow_mut().slots[self.index] {
            Slot::Running(request) => {
                request.waker = Some(cx.waker().clone());
                Poll::Pending
            }
            Slot::Finished(outcome) => {
                Poll::Ready(mem::replace(outcome, Outcome::Done(Ok(Buffer::default()))))
            }
        }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut state = self.state.borrow_mut();
        match &mut state.slots[self.index] {
            Slot::Running(request) => request.waker = None,
            Slot::Finished(_) => drop(state.slots.remove(self.index)),
        }
    }
}

impl State {
    fn new(kernel: IoUring) -> Self {
        Self { kernel: Some(kernel), ..Self::default() }
    }

    fn add(&mut self, mut request: Request) -> io::Result<usize> {
        let kernel = self.kernel.as_ref().ok_or_else(stopped)?;
        request.is_registered = self.registered.holds(kernel, request.transfer.buffer());
        let device = &self.devices[request.device];
        let tries_without_thread =
            device.admitted == THREADS_PER_DEVICE && request.is_nowait(device, clock::tick());
        let is_direct = request.disk.geometry.direct;
        let index = self.slots.insert(Slot::Running(request));
        if tries_without_thread {
            self.backlog.push_back(index)
        } else {
            self.admit(index)
        }
        // A device hears of a batch only once all of it is prepared, and must not idle meanwhile.
        if is_direct && self.backlog.len() > self.on_device() {
            self.submit();
        }
        self.wake_driver();
        Ok(index)
    }

    fn index_of(&mut self, device: u64) -> usize {
        *self.indices.entry(device).or_insert_with(|| {
            self.devices.push(Device::default());
            self.devices.len() - 1
        })
    }

    /// Lets a request take a thread, now or when its turn comes.
    fn admit(&mut self, index: usize) {
        let Slot::Running(request) = &mut self.slots[index] else {
            unreachable!("a slot runs until its completion");
        };
        let device = &mut self.devices[request.device];
        if device.admitted == THREADS_PER_DEVICE {
            return device.waiting.push_back(index);
        }
        device.admitted += 1;
        request.may_take_thread = true;
        self.backlog.push_back(index);
    }

    /// Passes on the turn of a request that has ended.
    fn admit_next(&mut self, device: usize) {
        self.devices[device].admitted -= 1;
        if let Some(index) = self.devices[device].waiting.pop_front() {
            self.admit(index);
        }
    }

    fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }

    /// Takes the request out of a slot, and gives `outcome` to its future if it still has one.
    fn finish(&mut self, index: usize, outcome: Outcome) -> Request {
        let Slot::Running(mut request) =
            mem::replace(&mut self.slots[index], Slot::Finished(outcome))
        else {
            unreachable!("a request finishes once");
        };
        request.waker.take().map_or_else(|| drop(self.slots.remove(index)), Waker::wake);
        request
    }

    /// How many calls the kernel has not completed yet.
    fn on_device(&mut self) -> usize {
        self.in_kernel - self.kernel.as_mut().map_or(0, |kernel| kernel.completion().len())
    }

    /// Gives the kernel a batch from the backlog.
    fn submit(&mut self) {
        let Some(kernel) = &mut self.kernel else { return };
        let mut queue = kernel.submission();
        let tick = if self.backlog.is_empty() { 0 } else { clock::tick() };
        self.glances.start_batch();
        while let Some(&index) = self.backlog.front() {
            if let Slot::Running(request) = &mut self.slots[index] {
                if request.transfer.direction() == Direction::Write {
                    self.glances.once_for(request);
                }
                let entry = request.entry(&self.devices[request.device], tick);
                // SAFETY: the slot keeps the buffer, whose bytes never move, and the file until
                // the entry's completion is taken below or in `outlive_requests`.
                if unsafe { queue.push(&entry.user_data(index as u64)) }.is_err() {
                    break;
                }
                self.in_kernel += 1;
            }
            self.backlog.pop_front();
        }
        drop(queue);
        if self.failure.is_none() && needs_entering(kernel) {
            self.failure = enter(kernel, 0).err().as_ref().map(errno_of);
        }
    }

    /// Submits a batch and takes all completions. Returns whether there is more to do at once.
    fn submit_and_reap(&mut self) -> io::Result<bool> {
        self.submit();
        while self.complete_batch() {}
        let kernel = self.kernel.as_mut().ok_or_else(stopped)?;
        match self.failure {
            None => Ok(!self.backlog.is_empty() || needs_entering(kernel)),
            Some(_) if self.in_kernel > kernel.submission().len() => Ok(false),
            Some(errno) => {
                // The rest were never submitted, and end with the ring.
                self.in_kernel = 0;
                Err(errno.into())
            }
        }
    }

    /// Takes the completions that are there, and says whether there were any. A glance vouches only
    /// for reads that ended before it, so those that arrive meanwhile are left.
    fn complete_batch(&mut self) -> bool {
        let count = self.kernel.as_mut().map_or(0, |kernel| kernel.completion().len());
        if count == 0 {
            return false;
        }
        self.glances.start_batch();
        let tick = clock::tick();
        for _ in 0..count {
            let Some(entry) = self.kernel.as_mut().and_then(|it| it.completion().next()) else {
                break;
            };
            self.in_kernel -= 1;
            let result = usize::try_from(entry.result())
                .map_err(|_| Errno::from_raw_os_error(-entry.result()));
            self.complete(entry.user_data() as usize, result, tick);
        }
        true
    }

    fn complete(&mut self, index: usize, result: Result<usize, Errno>, tick: u64) {
        let Slot::Running(request) = &mut self.slots[index] else {
            unreachable!("a slot runs until its completion");
        };
        if result.is_ok() {
            let (direction, file) = (request.transfer.direction(), request.file());
            self.devices[request.device].answers.note(direction, file, request.began, tick);
        }
        let outcome = match result {
            // Kernels differ in how they say that it would have to wait.
            Err(_) if !request.may_take_thread => return self.admit(index),
            Err(Errno::CANCELED) => Outcome::NeedsThread(request.transfer.take()),
            result => {
                let ControlFlow::Break(result) = request.transfer.advance(result) else {
                    return self.backlog.push_back(index);
                };
                if request.transfer.direction() == Direction::Read {
                    self.glances.once_for(request);
                }
                Outcome::Done(result.map(|()| request.transfer.take_buffer()))
            }
        };
        let request = self.finish(index, outcome);
        if request.may_take_thread {
            self.admit_next(request.device);
        }
    }

    /// Fails every request, and leaves what the kernel may still use to a thread that waits for it.
    fn stop(&mut self) {
        let Some(kernel) = self.kernel.take() else { return };
        let mut held = ManuallyDrop::new(Vec::new());
        for index in 0..self.slots.capacity() {
            if let Some(Slot::Running(_)) = self.slots.get(index) {
                let Request { transfer, disk, .. } =
                    self.finish(index, Outcome::Done(Err(stopped())));
                held.push((transfer, Arc::clone(&*disk)));
            }
        }
        match self.in_kernel {
            0 => drop(ManuallyDrop::into_inner(held)),
            // If there is no thread to be had, `held` leaks, which is safe.
            count => drop(std::thread::Builder::new().spawn(move || {
                if outlive_requests(kernel, count).is_ok() {
                    drop(ManuallyDrop::into_inner(held));
                }
            })),
        }
    }
}

impl Request {
    fn new(transfer: Transfer, disk: &LocalDisk, device: usize) -> Self {
        let waker = Some(Waker::noop().clone());
        Self {
            transfer,
            disk: Rc::clone(disk),
            device,
            is_registered: false,
            may_take_thread: false,
            began: 0,
            waker,
        }
    }

    fn file(&self) -> usize {
        Arc::as_ptr(&self.disk).addr()
    }

    /// Whether io_uring's first try of it will not wait for storage.
    fn is_nowait(&self, device: &Device, tick: u64) -> bool {
        self.disk.nowait.allows(self.transfer.direction(), self.file(), &device.answers, tick)
    }

    fn entry(&mut self, device: &Device, tick: u64) -> squeue::Entry {
        self.began = tick;
        // This moves no bytes, which fails the transfer.
        if self.disk.watch.failure().is_some() {
            return opcode::Nop::new().build();
        }
        let file = types::Fd(self.disk.file.as_raw_fd());
        let (direction, offset, bytes) = self.transfer.next_call();
        let (start, length) = (bytes.as_mut_ptr(), bytes.len() as u32);
        let flags = if self.may_take_thread { 0 } else { libc::RWF_NOWAIT };
        let entry = match direction {
            Direction::Read if self.is_registered => opcode::ReadFixed::new(file, start, length, 0)
                .offset(offset)
                .rw_flags(flags)
                .build(),
            Direction::Write if self.is_registered => {
                opcode::WriteFixed::new(file, start, length, 0)
                    .offset(offset)
                    .rw_flags(flags)
                    .build()
            }
            Direction::Read => {
                opcode::Read::new(file, start, length).offset(offset).rw_flags(flags).build()
            }
            Direction::Write => {
                opcode::Write::new(file, start, length).offset(offset).rw_flags(flags).build()
            }
        };
        if self.is_nowait(device, tick) { entry } else { entry.flags(squeue::Flags::ASYNC) }
    }
}

fn needs_entering(kernel: &mut IoUring) -> bool {
    let queue = kernel.submission();
    !queue.is_empty() || queue.cq_overflow()
}

fn enter(kernel: &IoUring, completions: usize) -> io::Result<()> {
    match kernel.submit_and_wait(completions) {
        // What was not taken stays in the queue for the next call.
        Err(error) if !matches!(errno_of(&error), Errno::INTR | Errno::AGAIN | Errno::BUSY) => {
            Err(error)
        }
        _ => Ok(()),
    }
}

fn outlive_requests(mut kernel: IoUring, mut count: usize) -> io::Result<()> {
    while count > 0 {
        enter(&kernel, 1)?;
        count -= kernel.completion().count();
    }
    Ok(())
}

fn stopped() -> io::Error {
    io::Error::other("the io_uring of this worker has stopped")
}

struct Driver {
    /// Declared first, so that it is dropped before the ring closes.
    readiness: AsyncFd<RawFd>,
    ring: StopOnDrop,
}

struct StopOnDrop(Rc<RefCell<State>>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.borrow_mut().stop();
    }
}

impl Driver {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Cleared before the completions are taken, so that a later one wakes this task again.
        while let Poll::Ready(ready) = self.readiness.poll_read_ready(cx) {
            ready?.clear_ready();
        }
        let mut state = self.ring.0.borrow_mut();
        if state.submit_and_reap()? {
            cx.waker().wake_by_ref();
        } else if state.in_kernel == 0 && Rc::strong_count(&self.ring.0) == 1 {
            return Poll::Ready(Ok(()));
        } else {
            state.driver = Some(cx.waker().clone());
        }
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use super::super::disk::Disk;
    use super::*;
    use crate::{DirectIo, FileOptions};

    /// How many of 32 reads are left for the driver, while the kernel seems to have `busy` others.
    fn left_for_the_driver(direct: DirectIo, busy: usize) -> usize {
        // The system's temporary directory may be in memory, without direct I/O.
        let directory = std::env::current_exe().unwrap().with_file_name("");
        let image = tempfile::NamedTempFile::new_in(directory).unwrap();
        image.as_file().set_len(4096).unwrap();
        let options = FileOptions { direct, ..Default::default() };
        let disk = Rc::new(Arc::new(SharedDisk::new(Disk::open(image.path(), &options).unwrap())));
        let mut state = State::new(new_ring().unwrap());
        let device = state.index_of(disk.device);
        state.in_kernel += busy;
        for _ in 0..32 {
            let transfer = Transfer::new(Direction::Read, 0, Buffer::copy_of(&[0; 4096]));
            state.add(Request::new(transfer, &disk, device)).unwrap();
        }
        state.in_kernel -= busy;
        let left = state.backlog.len();
        state.stop();
        left
    }

    #[test]
    fn only_a_device_that_would_idle_gets_requests_before_the_driver_runs() {
        if let Err(errno) = probe() {
            return test_support::skip(format!("io_uring: {errno}"));
        }
        assert!(left_for_the_driver(DirectIo::On, 0) <= 16);
        assert_eq!(left_for_the_driver(DirectIo::On, 31), 0);
        assert_eq!(left_for_the_driver(DirectIo::On, 32), 32);
        assert_eq!(left_for_the_driver(DirectIo::Off, 0), 32);
    }
}
