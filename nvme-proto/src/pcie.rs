//! The admin commands that make and remove I/O queues on PCIe.
//!
//! The rest of what a driver or a device model needs lies beside its kin: the data and metadata
//! pointers in [`SubmissionEntry`](crate::SubmissionEntry), the phase tag in
//! [`CompletionEntry`](crate::CompletionEntry), and doorbells and the admin queue's registers in
//! [`register`](crate::register). A new queue's address is PRP entry 1 of the command.

use crate::QueueId;
use crate::command::Rest;
use crate::nvm::Count;

/// The entries of a queue. A controller refuses a size of one.
pub type QueueSize = Count<65536>;

command! {
    /// Create I/O Completion Queue.
    pub struct CreateCompletionQueue: CREATE_IO_CQ {
        /// The new queue.
        pub id: QueueId = cdw(10, 0..=15),
        /// Its entries.
        pub size: QueueSize = cdw(10, 16..=31),
        /// PRP entry 1 is the queue itself, not a list of its pages (PC).
        pub contiguous: bool = cdw(11, 0..=0),
        /// It raises interrupts (IEN).
        pub interrupts: bool = cdw(11, 1..=1),
        /// Their vector (IV).
        pub vector: u16 = cdw(11, 16..=31),
    }
}

impl CreateCompletionQueue {
    /// A contiguous queue without interrupts.
    pub const fn new(id: QueueId, size: QueueSize) -> Self {
        Self { id, size, contiguous: true, interrupts: false, vector: 0, rest: Rest::PRP }
    }
}

command! {
    /// Create I/O Submission Queue.
    pub struct CreateSubmissionQueue: CREATE_IO_SQ {
        /// The new queue.
        pub id: QueueId = cdw(10, 0..=15),
        /// Its entries.
        pub size: QueueSize = cdw(10, 16..=31),
        /// PRP entry 1 is the queue itself, not a list of its pages (PC).
        pub contiguous: bool = cdw(11, 0..=0),
        /// Under weighted round robin, from 0 (urgent) to 3 (low) (QPRIO).
        pub priority: u8 = cdw(11, 1..=2),
        /// Where its commands complete (CQID).
        pub completion_queue: QueueId = cdw(11, 16..=31),
    }
}

impl CreateSubmissionQueue {
    /// A contiguous queue.
    pub const fn new(id: QueueId, size: QueueSize, completion_queue: QueueId) -> Self {
        Self { id, size, contiguous: true, priority: 0, completion_queue, rest: Rest::PRP }
    }
}

command! {
    /// Delete I/O Completion Queue. Its submission queues go first.
    pub struct DeleteCompletionQueue: DELETE_IO_CQ {
        /// The queue.
        pub id: QueueId = cdw(10, 0..=15),
    }
}

impl DeleteCompletionQueue {
    /// Deletes `id`.
    pub const fn new(id: QueueId) -> Self {
        Self { id, rest: Rest::PRP }
    }
}

command! {
    /// Delete I/O Submission Queue.
    pub struct DeleteSubmissionQueue: DELETE_IO_SQ {
        /// The queue.
        pub id: QueueId = cdw(10, 0..=15),
    }
}

impl DeleteSubmissionQueue {
    /// Deletes `id`.
    pub const fn new(id: QueueId) -> Self {
        Self { id, rest: Rest::PRP }
    }
}
