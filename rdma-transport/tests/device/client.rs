//! A well-behaved host, on the transport's traits.

use std::future::poll_fn;
use std::task::Poll;

use nvme_proto::{CommandId, Opcode, QueueId, Status, SubmissionEntry};
use nvmeof_rdma::Rdma;
use nvmeof_transport::host::{Connector, Queue, QueueOptions, Response};
use nvmeof_transport::{Address, Error, Pool};

use crate::server::{fill, matches};

pub(crate) fn command(opcode: Opcode, id: u16) -> SubmissionEntry {
    let mut entry = SubmissionEntry::new(opcode);
    entry.set_command_id(CommandId(id));
    entry
}

pub(crate) struct Client {
    queue: Box<dyn Queue>,
    pool: Pool,
    seeds: Vec<u32>,
    submitted: u32,
}

impl Client {
    pub(crate) async fn connect(address: Address, depth: u16) -> Self {
        Self::try_connect(&Rdma::default(), address, depth).await.unwrap()
    }

    pub(crate) async fn try_connect(
        rdma: &Rdma,
        address: Address,
        depth: u16,
    ) -> Result<Self, Error> {
        let pool = Pool::new(usize::from(depth.min(16)) << 18);
        let mut options = QueueOptions::new(QueueId(1), depth);
        options.capsule_data_size = 4096;
        options.pool = Some(pool.clone());
        Ok(Self {
            queue: rdma.connect(address, &options).await?,
            pool,
            seeds: vec![0; depth.into()],
            submitted: 0,
        })
    }

    pub(crate) fn submit(&mut self, opcode: Opcode, id: u16, length: usize) {
        self.submitted += 1;
        let mut entry = command(opcode, id);
        entry.set_cdw10(self.submitted);
        self.seeds[usize::from(id)] = self.submitted;
        let mut data = self.pool.quota().try_acquire(length).unwrap().into_buffer();
        fill(&mut data, self.submitted + u32::from(opcode == Opcode::READ));
        self.queue.submit(entry, data);
    }

    pub(crate) async fn flush(&mut self) {
        poll_fn(|cx| self.queue.poll_flush(cx)).await.unwrap();
    }

    pub(crate) async fn response(&mut self) -> Result<Response, Error> {
        poll_fn(|cx| match self.queue.poll_response(cx) {
            Poll::Pending => {
                _ = self.queue.poll_flush(cx)?;
                Poll::Pending
            }
            ready => ready,
        })
        .await
    }

    /// Takes a response, checks it and its data, and returns its command id.
    pub(crate) async fn success(&mut self) -> u16 {
        let Response { completion, data, .. } = self.response().await.unwrap();
        let id = completion.command_id().0;
        assert_eq!(completion.status(), Status::SUCCESS);
        assert!(matches(&data, self.seeds[usize::from(id)]), "command {id} has the wrong data");
        id
    }

    /// Keeps the queue full until `count` commands, which cycle through `kinds`, have succeeded.
    pub(crate) async fn load(&mut self, kinds: &[(Opcode, usize)], count: usize) {
        let depth = self.seeds.len().min(count);
        for (number, &(opcode, length)) in kinds.iter().cycle().take(count).enumerate() {
            let id = if number < depth { number as u16 } else { self.success().await };
            self.submit(opcode, id, length);
        }
        for _ in 0..depth {
            self.success().await;
        }
    }

    pub(crate) async fn check(&mut self) {
        self.load(&[(Opcode::WRITE, 4096), (Opcode::WRITE, 8192), (Opcode::READ, 8192)], 3).await;
    }

    /// Skips responses until the connection ends.
    pub(crate) async fn ending(&mut self) -> Error {
        loop {
            if let Err(error) = self.response().await {
                return error;
            }
        }
    }
}
