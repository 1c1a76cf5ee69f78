//! The memory that an iWARP connection's data passes through.
//!
//! iWARP delivers the answer to an RDMA READ as a remote write, so the peer learns a key and can use
//! it whenever it likes. That key is to this ring alone, in a protection domain that no other
//! connection has. Data is copied out before anyone looks at it, and the peer cannot change the copy.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use nvmeof_transport::Buffer;

use super::memory::{Registration, Slots};
use super::sys::*;
use super::{Domain, Remote};

pub(crate) const STAGING_SIZE: usize = 256 << 10;
/// A longer transfer goes in parts, so that one is copied while others are on the wire.
const MAX_PART: usize = STAGING_SIZE / 4;

/// A ring whose parts are freed in the order of the send queue.
pub(super) struct Staging {
    region: Registration,
    memory: Slots,
    /// Where the oldest part starts, and the length of all parts together.
    start: usize,
    used: usize,
    parts: VecDeque<Part>,
    unfinished: Option<Transfer>,
    /// The buffers of RDMA READs with their tokens, and how much of the first has been filled.
    reading: VecDeque<(Buffer, u16)>,
    filled: usize,
}

struct Part {
    length: usize,
    is_read: bool,
}

/// A transfer that does not have a work request for each of its bytes yet.
struct Transfer {
    /// What a WRITE sends. A READ has its buffer in `reading`.
    source: Option<Buffer>,
    remote: Remote,
    length: usize,
    done: usize,
}

impl Staging {
    pub(super) fn new(domain: &Arc<Domain>) -> io::Result<Self> {
        let memory = Slots::new(1, STAGING_SIZE);
        let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
        Ok(Self {
            // SAFETY: the field is dropped before `memory`.
            region: unsafe { Registration::new(domain, memory.memory, access) }?,
            memory,
            start: 0,
            used: 0,
            parts: VecDeque::new(),
            unfinished: None,
            reading: VecDeque::new(),
            filled: 0,
        })
    }

    /// Whether a transfer has parts left, so that no other request may follow yet.
    #[inline]
    pub(super) fn is_midway(&self) -> bool {
        self.unfinished.is_some()
    }

    /// Starts a WRITE of `buffer`, or with a token a READ into it.
    pub(super) fn begin(&mut self, buffer: Buffer, remote: Remote, token: Option<u16>) {
        assert!(!self.is_midway(), "one transfer is cut into parts at a time");
        let mut transfer = Transfer { source: None, remote, length: buffer.len(), done: 0 };
        match token {
            Some(token) => self.reading.push_back((buffer, token)),
            None => transfer.source = Some(buffer),
        }
        self.unfinished = Some(transfer);
    }

    /// The work request for the next part, if the ring has room. It must be staged.
    pub(super) fn next_part(&mut self) -> Option<(ibv_send_wr, ibv_sge)> {
        let Transfer { source, remote, length: total, done } = self.unfinished.as_mut()?;
        let offset = (self.start + self.used) % STAGING_SIZE;
        let length = (*total - *done).min(MAX_PART).min(STAGING_SIZE - offset);
        if length > STAGING_SIZE - self.used {
            return None;
        }
        let place = self.memory.slot(0).wrapping_add(offset);
        if let Some(source) = source {
            // SAFETY: `length` bytes from `offset` are in the ring, and belong to no other part.
            unsafe { place.copy_from_nonoverlapping(source[*done..][..length].as_ptr(), length) };
        }
        let is_read = source.is_none();
        let request = ibv_send_wr {
            opcode: if is_read { IBV_WR_RDMA_READ } else { IBV_WR_RDMA_WRITE },
            num_sge: 1,
            remote_addr: remote.address.wrapping_add(*done as u64),
            rkey: remote.key,
            ..Default::default()
        };
        *done += length;
        if *done == *total {
            self.unfinished = None;
        }
        self.used += length;
        self.parts.push_back(Part { length, is_read });
        let (addr, lkey) = (place.expose_provenance() as u64, self.region.local_key());
        Some((request, ibv_sge { addr, length: length as u32, lkey }))
    }

    /// Frees the oldest part, whose request is done. Returns the buffer that it was the last of.
    pub(super) fn finish_part(&mut self) -> Option<(Buffer, u16)> {
        let Part { length, is_read } = self.parts.pop_front()?;
        let place = self.memory.slot(0).wrapping_add(self.start);
        self.used -= length;
        self.start = if self.used == 0 { 0 } else { (self.start + length) % STAGING_SIZE };
        let (buffer, _) = self.reading.front_mut().filter(|_| is_read)?;
        let destination = &mut buffer[self.filled..][..length];
        // SAFETY: the part is in the ring. The peer may be changing it, but any bytes will do, and
        // no reference to them is made.
        unsafe { place.copy_to_nonoverlapping(destination.as_mut_ptr(), length) };
        self.filled += length;
        if self.filled < buffer.len() {
            return None;
        }
        self.filled = 0;
        self.reading.pop_front()
    }
}
