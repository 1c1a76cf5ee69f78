//! Connections that stay open at the target after their host has gone, as over a broken network.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use nvme_proto::{QueueId, SubmissionEntry};
use nvmeof_transport::host::{Connector, Queue, QueueOptions, Response};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::{Address, Buffer, Error, async_trait};

type Shared = Arc<Mutex<Box<dyn Queue>>>;

/// A connector whose connections close when it is dropped, and not when the host drops them.
pub(crate) struct Lingering {
    fabric: MemoryFabric,
    queues: Mutex<Vec<(QueueId, Shared)>>,
}

impl Lingering {
    pub(crate) fn new(fabric: &MemoryFabric) -> Arc<Self> {
        Arc::new(Self { fabric: fabric.clone(), queues: Mutex::default() })
    }

    /// Lets the admin queues close as soon as the host drops them.
    pub(crate) fn let_admin_queues_close(&self) {
        self.queues.lock().unwrap().retain(|&(id, _)| id != QueueId::ADMIN);
    }
}

#[async_trait]
impl Connector for Lingering {
    async fn connect(&self, to: Address, options: &QueueOptions) -> Result<Box<dyn Queue>, Error> {
        let queue = Arc::new(Mutex::new(self.fabric.connect(to, options).await?));
        self.queues.lock().unwrap().push((options.id, Arc::clone(&queue)));
        Ok(Box::new(HostsEnd(queue)))
    }
}

impl fmt::Debug for Lingering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lingering").finish_non_exhaustive()
    }
}

struct HostsEnd(Shared);

impl Queue for HostsEnd {
    fn submit(&mut self, entry: SubmissionEntry, data: Buffer) {
        self.0.lock().unwrap().submit(entry, data);
    }

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>> {
        self.0.lock().unwrap().poll_response(cx)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.lock().unwrap().poll_flush(cx)
    }
}
