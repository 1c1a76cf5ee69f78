//! A connector that corrupts the answers of a real target, which makes a hostile one that still
//! gets a host deep into every procedure.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use nvme_proto::SubmissionEntry;
use nvmeof_transport::host::{Connector, Queue, QueueOptions, Response};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::{Address, Buffer, Error, async_trait};
use zerocopy::IntoBytes;

use crate::input::{Input, Script, overwrite};

/// After so many answers the target falls silent, which ends a host that it has kept busy.
const MAX_ANSWERS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Harm {
    Data,
    Completion,
    /// Changes the data of this answer and of all later ones.
    AllData,
    Lose,
    Disconnect,
}

const HARMS: &[Harm] = &[Harm::Data, Harm::Completion, Harm::AllData, Harm::Lose, Harm::Disconnect];

#[derive(Debug)]
struct Edit {
    /// Which answer it applies to, counted over all queues.
    answer: usize,
    harm: Harm,
    offset: usize,
    patch: Vec<u8>,
}

#[derive(Debug)]
struct Plot {
    edits: Vec<Edit>,
    answers: AtomicUsize,
}

#[derive(Clone, Debug)]
pub(crate) struct Tamperer {
    fabric: MemoryFabric,
    plot: Arc<Plot>,
}

impl Tamperer {
    pub(crate) fn new(fabric: MemoryFabric, input: &mut Input<'_>) -> Self {
        let edit = |_| Edit {
            answer: input.byte().into(),
            harm: input.choice(HARMS),
            offset: input.u16().into(),
            patch: input.chunk().to_vec(),
        };
        let edits = (0..MAX_EDITS).map(edit).filter(|edit| !edit.patch.is_empty()).collect();
        Self { fabric, plot: Arc::new(Plot { edits, answers: AtomicUsize::new(0) }) }
    }

    /// Whether every answer so far has arrived as it was sent.
    pub(crate) fn is_innocent(&self) -> bool {
        let answers = self.plot.answers.load(Relaxed);
        answers < MAX_ANSWERS && self.plot.edits.iter().all(|edit| edit.answer >= answers)
    }
}

const MAX_EDITS: usize = 6;

impl Script {
    /// Writes what [`Tamperer::new`] reads: the answer, harm, offset and patch of each edit.
    pub(crate) fn edits(self, edits: &[(u8, Harm, u16, &[u8])]) -> Self {
        (0..MAX_EDITS).fold(self, |script, index| {
            let (answer, harm, offset, patch) =
                edits.get(index).copied().unwrap_or((0, Harm::Data, 0, &[]));
            script.byte(answer).step(HARMS, harm).u16(offset).chunk(patch)
        })
    }
}

#[async_trait]
impl Connector for Tamperer {
    async fn connect(
        &self,
        address: Address,
        options: &QueueOptions,
    ) -> Result<Box<dyn Queue>, Error> {
        let queue = self.fabric.connect(address, options).await?;
        Ok(Box::new(Tampered { queue, plot: Arc::clone(&self.plot) }))
    }
}

struct Tampered {
    queue: Box<dyn Queue>,
    plot: Arc<Plot>,
}

impl Queue for Tampered {
    fn submit(&mut self, entry: SubmissionEntry, data: Buffer) {
        self.queue.submit(entry, data);
    }

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>> {
        loop {
            let mut response = ready!(self.queue.poll_response(cx))?;
            let (id, number) =
                (response.completion.command_id(), self.plot.answers.fetch_add(1, Relaxed));
            let mut is_lost = number >= MAX_ANSWERS;
            for Edit { answer, harm, offset, patch } in &self.plot.edits {
                match harm {
                    Harm::AllData if number >= *answer => {
                        overwrite(&mut response.data, *offset, patch)
                    }
                    _ if number != *answer => {}
                    Harm::Data | Harm::AllData => overwrite(&mut response.data, *offset, patch),
                    Harm::Completion => {
                        overwrite(response.completion.as_mut_bytes(), offset % 16, patch);
                    }
                    Harm::Lose => is_lost = true,
                    Harm::Disconnect => return Poll::Ready(Err(Error::Closed)),
                }
            }
            // A fabric matches each completion to its buffer, so it passes on no other id.
            response.completion.set_command_id(id);
            if !is_lost {
                return Poll::Ready(Ok(response));
            }
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.queue.poll_flush(cx)
    }
}
