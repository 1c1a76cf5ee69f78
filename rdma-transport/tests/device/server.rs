//! A small target on the transport's traits. A command's data is a pattern of its dword 10.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::{Context, Poll};

use nvme_proto::{CompletionEntry, Opcode, Status, SubmissionEntry};
use nvmeof_rdma::Rdma;
use nvmeof_transport::target::{Event, Fabric, ListenOptions, Listener, Queue};
use nvmeof_transport::{Address, Buffer, Error, Pool, Worker};
use tokio::task::{JoinHandle, spawn_local};

use crate::machine::eventually;

/// A command with this opcode is never fetched or answered.
pub(crate) const IGNORED: Opcode = Opcode::COMPARE;
/// After this one the server never polls the queue again.
pub(crate) const STALL: Opcode = Opcode::VERIFY;

pub(crate) fn fill(bytes: &mut [u8], seed: u32) {
    for (index, block) in bytes.chunks_mut(256).enumerate() {
        block.fill((seed as usize + index) as u8);
    }
}

pub(crate) fn matches(bytes: &[u8], seed: u32) -> bool {
    let mut blocks = bytes.chunks(256).enumerate();
    blocks.all(|(index, block)| *block == [(seed as usize + index) as u8; 256][..block.len()])
}

pub(crate) struct Server {
    pub(crate) address: Address,
    pub(crate) port: JoinHandle<Error>,
    shared: Rc<Shared>,
}

struct Shared {
    pool: Pool,
    worker: Option<Worker>,
    endings: RefCell<VecDeque<Error>>,
}

impl Server {
    pub(crate) async fn start(fabric: &Rdma, address: Address) -> Self {
        Self::on(fabric.listen(address, &ListenOptions::default()).await.unwrap())
    }

    pub(crate) fn on(listener: Box<dyn Listener>) -> Self {
        Self::with_worker(listener, Some(Worker::new()))
    }

    /// With no worker it calls `establish`, as a wrapper does that passes on nothing else.
    pub(crate) fn with_worker(mut listener: Box<dyn Listener>, worker: Option<Worker>) -> Self {
        let size = listener.max_pool_size().unwrap_or(8 << 20);
        let pool = Pool::new(size);
        let shared = Rc::new(Shared { pool, worker, endings: RefCell::default() });
        let (address, for_port) = (listener.address(), Rc::clone(&shared));
        let port = spawn_local(async move {
            loop {
                let (incoming, shared) = match listener.accept().await {
                    Ok(incoming) => (incoming, Rc::clone(&for_port)),
                    Err(error) => return error,
                };
                spawn_local(async move {
                    let established = match &shared.worker {
                        Some(worker) => incoming.establish_on(&shared.pool, worker).await,
                        None => incoming.establish(&shared.pool).await,
                    };
                    let error = match established {
                        Ok(queue) => shared.serve(queue).await,
                        Err(error) => error,
                    };
                    shared.endings.borrow_mut().push_back(error);
                });
            }
        });
        Self { address, port, shared }
    }

    /// Why the next queue ended.
    pub(crate) async fn next_ending(&self) -> Error {
        eventually(|| self.shared.endings.borrow_mut().pop_front()).await
    }

    pub(crate) async fn all_buffers_come_back(&self) {
        eventually(|| (self.shared.pool.quota().held() == 0).then_some(())).await;
    }
}

impl Shared {
    async fn serve(&self, mut queue: Box<dyn Queue>) -> Error {
        let mut entries = vec![SubmissionEntry::default(); queue.info().max_depth.into()];
        match poll_fn(|cx| self.round(&mut *queue, &mut entries, cx)).await {
            Ok(()) => pending().await,
            Err(error) => {
                poll_fn(|cx| queue.poll_close(cx)).await;
                error
            }
        }
    }

    fn round(
        &self,
        queue: &mut dyn Queue,
        entries: &mut [SubmissionEntry],
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        while let Poll::Ready(event) = queue.poll_event(cx)? {
            let (tag, written) = match event {
                Event::Data { tag, data, .. } => (tag, data.map(Some)),
                Event::Command { tag, entry, length, .. } => {
                    entries[usize::from(tag.0)] = entry;
                    match (entry.opcode(), length) {
                        (_, Err(status)) => (tag, Err(status)),
                        (IGNORED, _) => continue,
                        (STALL, _) => return Poll::Ready(Ok(())),
                        (Opcode::WRITE, Ok(length)) => {
                            match queue.fetch(tag, self.buffer(length)) {
                                None => continue,
                                data => (tag, Ok(data)),
                            }
                        }
                        (Opcode::READ, Ok(length)) => {
                            let mut data = self.buffer(length);
                            fill(&mut data, entry.cdw10());
                            let done = CompletionEntry::new(entry.command_id(), Status::SUCCESS);
                            queue.complete(tag, done, Some(data.into()));
                            continue;
                        }
                        _ => (tag, Ok(None)),
                    }
                }
                _ => unreachable!(),
            };
            let entry = &entries[usize::from(tag.0)];
            let status = match written {
                Ok(Some(data)) if !matches(&data, entry.cdw10()) => Status::COMPARE_FAILURE,
                Ok(_) => Status::SUCCESS,
                Err(status) => status,
            };
            queue.complete(tag, CompletionEntry::new(entry.command_id(), status), None);
        }
        _ = queue.poll_flush(cx)?;
        Poll::Pending
    }

    fn buffer(&self, length: u32) -> Buffer {
        self.pool.quota().try_acquire(length as usize).expect("buffers come back").into_buffer()
    }
}
