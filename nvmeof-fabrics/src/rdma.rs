//! The private data that NVMe/RDMA puts in RDMA CM messages.
//!
//! The connection manager pads private data with zeros, so the parsers ignore extra bytes.
//!
//! ```
//! use nvmeof_fabrics::rdma::{Reject, Request};
//!
//! let reject = Request::parse(&[0; 8]).unwrap_err();
//! assert_eq!(reject, Reject::INVALID_LENGTH);
//! assert_eq!(reject.emit(), [0, 0, 1, 0]);
//! ```

use nvme_proto::{ControllerId, QueueId, code_points};
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

/// What a host sends with its connection request.
///
/// RDMA 1.3, figure 5, "RDMA_CM_REQUEST Private Data Format".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Request {
    /// The queue that this connection is for (QID).
    pub queue_id: QueueId,
    /// Entries in the host's receive queue (HRQSIZE).
    pub receive_queue_size: u16,
    /// Entries in the host's send queue, from 2 to 65,536. The wire's HSQSIZE is one less; a size
    /// that it cannot hold is emitted as the nearest that it can.
    pub send_queue_size: u32,
    /// The controller that an I/O queue will join (CNTLID). Only a hint: hosts may leave it zero.
    pub controller_id: ControllerId,
}

impl Request {
    /// The size on the wire, in bytes.
    pub const SIZE: usize = 32;

    /// A request that names no controller.
    pub const fn new(queue_id: QueueId, send_queue_size: u32, receive_queue_size: u16) -> Self {
        Self { queue_id, send_queue_size, receive_queue_size, controller_id: ControllerId(0) }
    }

    /// Reads a request, or gives the code to reject it with.
    pub fn parse(bytes: &[u8]) -> Result<Self, Reject> {
        let layout: &RequestLayout = record(bytes)?;
        if layout.hsqsize == 0 {
            return Err(Reject::INVALID_SEND_QUEUE_SIZE);
        }
        if layout.hrqsize == 0 {
            return Err(Reject::INVALID_RECEIVE_QUEUE_SIZE);
        }
        Ok(Self {
            queue_id: QueueId(layout.qid.get()),
            receive_queue_size: layout.hrqsize.get(),
            send_queue_size: u32::from(layout.hsqsize.get()) + 1,
            controller_id: ControllerId(layout.cntlid.get()),
        })
    }

    /// The bytes to send.
    pub fn emit(&self) -> [u8; Self::SIZE] {
        let last_slot = u16::try_from(self.send_queue_size.saturating_sub(1)).unwrap_or(u16::MAX);
        zerocopy::transmute!(RequestLayout {
            qid: self.queue_id.0.into(),
            hrqsize: self.receive_queue_size.into(),
            hsqsize: last_slot.into(),
            cntlid: self.controller_id.0.into(),
            ..FromZeros::new_zeroed()
        })
    }
}

/// What a controller sends when it accepts a connection.
///
/// RDMA 1.3, figure 6, "RDMA_CM_ACCEPT Private Data Format".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Accept {
    /// Entries in the controller's receive queue (CRQSIZE).
    pub receive_queue_size: u16,
}

impl Accept {
    /// The size on the wire, in bytes.
    pub const SIZE: usize = 32;

    /// The answer of a controller whose receive queue has this many entries.
    pub const fn new(receive_queue_size: u16) -> Self {
        Self { receive_queue_size }
    }

    /// Reads the private data of an accept. The error says what is wrong with it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Reject> {
        let layout: &AcceptLayout = record(bytes)?;
        Ok(Self { receive_queue_size: layout.crqsize.get() })
    }

    /// The bytes to send.
    pub fn emit(&self) -> [u8; Self::SIZE] {
        let crqsize = self.receive_queue_size.into();
        zerocopy::transmute!(AcceptLayout { crqsize, ..FromZeros::new_zeroed() })
    }
}

code_points! {
    /// Why a controller rejects a connection (STS).
    ///
    /// RDMA 1.3, figure 7, "RDMA_CM_REJECT Private Data Format".
    pub struct Reject: u16 {
        /// The private data is too short.
        INVALID_LENGTH = 1 => "invalid private data length",
        /// RECFMT is not zero.
        INVALID_RECORD_FORMAT = 2 => "invalid record format",
        /// QID is not acceptable.
        INVALID_QUEUE_ID = 3 => "invalid queue id",
        /// HSQSIZE is not acceptable.
        INVALID_SEND_QUEUE_SIZE = 4 => "invalid host send queue size",
        /// HRQSIZE is not acceptable.
        INVALID_RECEIVE_QUEUE_SIZE = 5 => "invalid host receive queue size",
        /// The controller lacks the resources for another queue.
        NO_RESOURCES = 6 => "no resources",
        /// The host's inbound RDMA READ depth is not acceptable.
        INVALID_IRD = 7 => "invalid inbound RDMA READ depth",
        /// The host's outbound RDMA READ depth is not acceptable.
        INVALID_ORD = 8 => "invalid outbound RDMA READ depth",
        /// CNTLID is not acceptable.
        INVALID_CONTROLLER_ID = 9 => "invalid controller id",
    }
}

impl Reject {
    /// The size on the wire, in bytes.
    pub const SIZE: usize = 4;

    /// Reads the private data of a reject. `None` means that it holds no NVMe code, as when
    /// nothing listens on the port and the connection manager itself rejects.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let layout: &RejectLayout = record(bytes).ok()?;
        (layout.sts != 0).then(|| Self(layout.sts.get()))
    }

    /// The bytes to send.
    pub fn emit(&self) -> [u8; Self::SIZE] {
        zerocopy::transmute!(RejectLayout { recfmt: U16::ZERO, sts: self.0.into() })
    }
}

impl core::error::Error for Reject {}

/// Views a record. Each starts with its format (RECFMT), and only format 0 exists.
fn record<T: FromBytes + KnownLayout + Immutable>(bytes: &[u8]) -> Result<&T, Reject> {
    let (layout, _padding) = T::ref_from_prefix(bytes).map_err(|_| Reject::INVALID_LENGTH)?;
    if bytes.starts_with(&[0, 0]) { Ok(layout) } else { Err(Reject::INVALID_RECORD_FORMAT) }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct RequestLayout {
    recfmt: U16,
    qid: U16,
    hrqsize: U16,
    hsqsize: U16,
    cntlid: U16,
    reserved: [u8; 22],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct AcceptLayout {
    recfmt: U16,
    crqsize: U16,
    reserved: [u8; 28],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct RejectLayout {
    recfmt: U16,
    sts: U16,
}

const _: () = assert!(size_of::<RequestLayout>() == Request::SIZE);
const _: () = assert!(size_of::<AcceptLayout>() == Accept::SIZE);
const _: () = assert!(size_of::<RejectLayout>() == Reject::SIZE);
