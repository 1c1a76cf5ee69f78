//! What the two ends of a connection share.

use std::task::Waker;

use nvme_proto::{CompletionEntry, QueueId, SubmissionEntry};
use nvmeof_fabrics::psk::Identity;
use parking_lot::Mutex;
use smart_default::SmartDefault;

use crate::Address;
use crate::host::QueueOptions;

/// A command on its way. It has a copy of its data, so it can outlive the host's queue.
pub(super) struct Command {
    /// Names the host's buffer, whatever command id the entry has.
    pub(super) serial: u64,
    pub(super) entry: SubmissionEntry,
    pub(super) length: u32,
    pub(super) data: Vec<u8>,
}

/// A completion on its way, with the data that goes before it.
pub(super) struct Answer {
    pub(super) serial: u64,
    pub(super) completion: CompletionEntry,
    pub(super) data: Vec<u8>,
}

pub(super) struct Link {
    pub(super) local: Address,
    pub(super) peer: Address,
    pub(super) id: QueueId,
    pub(super) depth: u16,
    pub(super) capsule_data_size: usize,
    pub(super) tls: Option<Identity>,
    pub(super) wire: Mutex<Wire>,
}

impl Link {
    pub(super) fn new(local: Address, peer: Address, options: &QueueOptions) -> Self {
        let &QueueOptions { id, depth, capsule_data_size, .. } = options;
        let tls = options.tls.as_ref().map(|key| key.identity().clone());
        Self { local, peer, id, depth, capsule_data_size, tls, wire: Mutex::default() }
    }
}

#[derive(Default)]
pub(super) struct Wire {
    pub(super) to_target: Channel<Command>,
    pub(super) to_host: Channel<Answer>,
    pub(super) held: bool,
    pub(super) held_fetches: usize,
}

impl Wire {
    pub(super) fn cut(&mut self) {
        self.to_target.set_flow(Flow::Cut);
        self.to_host.set_flow(Flow::Cut);
    }

    pub(super) fn cut_silently(&mut self) {
        self.to_target.stop(Flow::Silent);
        self.to_host.set_flow(Flow::Cut);
    }

    pub(super) fn set_held(&mut self, held: bool) {
        self.held = held;
        self.to_target.wake();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Open,
    /// The receiver gets what was sent, and then learns that the sender has closed.
    Closed,
    /// The receiver gets what was sent, and then hears nothing.
    Silent,
    /// What was on its way is lost, and the receiver knows.
    Cut,
}

/// One direction of a wire.
#[derive(SmartDefault)]
pub(super) struct Channel<T> {
    messages: Vec<T>,
    #[default(Flow::Open)]
    flow: Flow,
    receiver: Option<Waker>,
}

impl<T> Channel<T> {
    pub(super) fn send(&mut self, messages: &mut Vec<T>) {
        if self.flow == Flow::Open && !messages.is_empty() {
            self.messages.append(messages);
            self.wake();
        }
        messages.clear();
    }

    pub(super) fn receive(&mut self, into: &mut impl Extend<T>, waker: &Waker) -> Flow {
        into.extend(self.messages.drain(..));
        self.receiver = Some(waker.clone());
        self.flow
    }

    /// Ends the flow in the way given, unless it has ended already.
    pub(super) fn stop(&mut self, flow: Flow) {
        if self.flow == Flow::Open {
            self.set_flow(flow);
        }
    }

    fn set_flow(&mut self, flow: Flow) {
        self.flow = flow;
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(receiver) = self.receiver.take() {
            receiver.wake();
        }
    }
}
