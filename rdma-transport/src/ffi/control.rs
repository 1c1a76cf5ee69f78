//! A device's own thread, which makes the slow calls and reads the asynchronous events.
//!
//! On a card, creating, changing or destroying an object is a command to its firmware, which takes
//! about a millisecond. The calls run in order, so memory is unpinned before it is pinned again.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Weak, mpsc};

use rustix::event::{PollFd, PollFlags, poll};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Device;

type Job = Box<dyn FnOnce() + Send>;

/// The way to the thread, which ends when this is dropped.
pub(crate) struct Control {
    jobs: mpsc::Sender<Job>,
    /// Gets a byte for each job.
    doorbell: PipeWriter,
}

/// The thread's own end.
pub(super) struct Inbox {
    jobs: mpsc::Receiver<Job>,
    doorbell: PipeReader,
}

impl Control {
    pub(super) fn new() -> io::Result<(Self, Inbox)> {
        let ((sender, receiver), (reader, writer)) = (mpsc::channel(), io::pipe()?);
        Ok((Self { jobs: sender, doorbell: writer }, Inbox { jobs: receiver, doorbell: reader }))
    }

    /// Makes `call` on the thread, in the context of the current runtime. The call is made even if
    /// the future is dropped.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (runtime, (report, result)) = (Handle::current(), oneshot::channel());
        self.submit(Box::new(move || {
            let _context = runtime.enter();
            _ = report.send(call());
        }));
        result.await.map_err(|_| io::Error::other("the RDMA device's thread has ended"))?
    }

    /// Drops `objects` on the thread.
    pub(crate) fn destroy(&self, objects: impl Send + 'static) {
        self.submit(Box::new(|| drop(objects)));
    }

    fn submit(&self, job: Job) {
        if self.jobs.send(job).is_ok() {
            _ = (&self.doorbell).write_all(&[0]);
        }
    }
}

impl Inbox {
    /// The thread's work. `events` is a copy of the device's descriptor for asynchronous events.
    pub(super) fn serve(mut self, device: &Weak<Device>, events: &OwnedFd) {
        // A device that has been removed is always readable, and is then left out.
        let mut count = 2;
        loop {
            let mut fds =
                [PollFd::new(&self.doorbell, PollFlags::IN), PollFd::new(events, PollFlags::IN)];
            // After a signal nothing is ready.
            _ = poll(&mut fds[..count], None);
            let [has_job, has_event] = fds.map(|fd| !fd.revents().is_empty());
            if has_event && device.upgrade().is_none_or(|device| device.read_event().is_err()) {
                count = 1;
            }
            if has_job {
                match (self.doorbell.read_exact(&mut [0]), self.jobs.try_recv()) {
                    (Ok(()), Ok(job)) => job(),
                    _ => return,
                }
            }
        }
    }
}
