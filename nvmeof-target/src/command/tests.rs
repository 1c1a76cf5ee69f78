//! Handlers on their own: no worker, fabric or clock takes part.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use nvme_proto::identify::CommandSetId;
use nvme_proto::log::CommandEffects;
use nvme_proto::{Opcode, QueueId, Status, SubmissionEntry};
use nvmeof_backends::Memory;
use nvmeof_fabrics::PortId;
use nvmeof_io::{Buffer, Pool, Worker};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::target::{QueueInfo, Tag};
use tokio::time::Instant;

use super::io::Started;
use super::*;
use crate::completion::{Failure, Outcome};
use crate::model::TargetState;
use crate::model::controller::Host;
use crate::model::namespace::{Export, Namespace};
use crate::model::port::Port;
use crate::model::queue::{Endpoint, QueueHandle};
use crate::model::security::Security;
use crate::model::subsystem::{Layout, Subsystem};
use crate::{ControllerId, Hosts, NamespaceConfig, Nsid, Options, PortConfig, SubsystemConfig};

const BLOCK: usize = 4096;

/// An I/O queue with a memory disk as namespace 1, whose host always has its data ready.
struct FakeQueue {
    target: TargetState,
    admission: Admission,
    worker: Worker,
    live: LiveQueue,
    /// What `check_alive` answers.
    life: RefCell<Result<(), Failure>>,
}

impl QueueContext for FakeQueue {
    fn target(&self) -> &TargetState {
        &self.target
    }

    fn admission(&self) -> &Admission {
        &self.admission
    }

    fn worker(&self) -> &Worker {
        &self.worker
    }

    fn fetch(&self, _: &Record, mut buffer: Buffer) -> Option<Buffer> {
        buffer.fill(0xa5);
        Some(buffer)
    }

    fn check_alive(&self) -> Result<(), Failure> {
        self.life.borrow().clone()
    }
}

impl FakeQueue {
    async fn new(read_only: bool) -> Self {
        let target = TargetState::load(&Options::default()).unwrap();
        let config = SubsystemConfig::new("nqn.2026-12.example:a".parse().unwrap(), Hosts::Any);
        let mut disk = NamespaceConfig::new(Arc::new(Memory::new(1 << 20).unwrap()));
        (disk.read_only, disk.block_size) = (read_only, Some(BLOCK as u32));
        let namespace = Arc::new(Namespace::new(&disk, None, None, &target).unwrap());
        let export = Arc::new(Export::new(Nsid(1), namespace, &disk));
        let open = Open::new(&export.namespace, disk.backend.open().await.unwrap());
        let channel = Channel::new(export, open, 0);
        let channels = Channels::default();
        channels.replace(BTreeMap::from([(config.nqn.clone(), vec![channel])]));

        let peer = "tcp://127.0.0.1:4420".parse().unwrap();
        let port = Port::new(PortId(1), PortConfig::new(Arc::new(MemoryFabric::default()), peer));
        let (port, handle) = (Arc::new(port), QueueHandle::new().0);
        let endpoint = Endpoint { port, handle, peer, fabric: QueueInfo::new(peer, 32) };
        let subsystem = Arc::new(Subsystem::new(config.nqn.clone(), Layout::new(&config).into()));
        let host = Host { nqn: config.nqn, id: Default::default() };
        let controller = Controller::new(
            ControllerId(1),
            false,
            host,
            &subsystem,
            &endpoint,
            Security::default(),
        );
        let live = LiveQueue::new(QueueId(1), Arc::new(controller), &channels, &target);
        let worker = Worker::new();
        let admission = Admission::new(&worker, &Pool::new(4 << 20), 4 << 20);
        Self { target, admission, worker, live, life: RefCell::new(Ok(())) }
    }

    /// Runs a command on the first block of `nsid`.
    async fn run(&self, opcode: Opcode, nsid: u32) -> Outcome {
        let mut entry = SubmissionEntry::new(opcode);
        entry.set_nsid(Nsid(nsid));
        let command = Command { entry, tag: Tag(0), length: BLOCK };
        match io::start(self, &self.live, &command, None)? {
            Started::Done(reply) => Ok(reply),
            Started::Later(accepted) => {
                let record = Rc::new(Record::new(command, Instant::now()));
                io::execute(Request { context: self, record: &record }, &self.live, accepted).await
            }
        }
    }

    async fn first_block(&self) -> Vec<u8> {
        self.run(Opcode::READ, 1).await.unwrap().data.unwrap().to_vec()
    }
}

#[tokio::test]
async fn a_write_is_read_back() {
    let queue = FakeQueue::new(false).await;
    queue.run(Opcode::WRITE, 1).await.unwrap();
    assert_eq!(queue.first_block().await, [0xa5; BLOCK]);
}

#[tokio::test]
async fn a_write_of_a_dead_queue_changes_nothing_and_keeps_its_cause() {
    let queue = FakeQueue::new(false).await;
    *queue.life.borrow_mut() = Err(Failure::path_error("KATO has expired"));
    let failure = queue.run(Opcode::WRITE, 1).await.unwrap_err();
    assert_eq!(failure.status, Status::INTERNAL_PATH_ERROR);
    assert!(failure.to_string().ends_with(": KATO has expired"), "{failure}");
    assert_eq!(queue.first_block().await, [0; BLOCK]);
}

#[tokio::test]
async fn the_effects_log_says_what_each_opcode_does() {
    let (queue, log) = (FakeQueue::new(true).await, opcodes::effects(CommandSetId::NVM, [].iter()));
    for opcode in 0..=u8::MAX {
        let status = async |nsid| match queue.run(Opcode(opcode), nsid).await {
            Ok(_) => Status::SUCCESS,
            Err(failure) => failure.status.code(),
        };
        let (effects, outcome) = (log.iocs[usize::from(opcode)].get(), status(1).await);
        let is_supported = effects.contains(CommandEffects::SUPPORTED);
        assert_eq!(outcome != Status::INVALID_OPCODE, is_supported, "{opcode:02x}h");
        assert_eq!(status(2).await == Status::INVALID_NAMESPACE, is_supported, "{opcode:02x}h");
        let is_protected = outcome == Status::NAMESPACE_WRITE_PROTECTED;
        assert_eq!(is_protected, effects.contains(CommandEffects::CHANGES_BLOCKS), "{opcode:02x}h");
    }
}
