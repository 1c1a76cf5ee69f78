//! The Connect command, its data and its response.

use core::time::Duration;

use bitflags::bitflags;
use nvme_proto::{CompletionEntry, ControllerId, QueueId, Status, SubmissionEntry};
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{ConnectParameter, FabricsError, HostId, Nqn};

/// The fields of a Connect command.
///
/// Base 2.2, figure 546, "Connect Command – Submission Queue Entry".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Connect {
    /// The queue to create (QID).
    pub queue_id: QueueId,
    /// Entries in the submission queue, from 2 to 65,536. The wire's SQSIZE is one less; a size
    /// that it cannot hold is emitted as the nearest that it can.
    pub queue_size: u32,
    /// What the host asks of the queue (CATTR).
    pub attributes: ConnectAttributes,
    /// The keep-alive timeout (KATO), rounded up to milliseconds; zero for none. Some hosts fill
    /// it in for I/O queues too, where it means nothing.
    pub keep_alive_timeout: Duration,
}

impl Connect {
    /// Asks for a queue with no attributes and no keep-alive timeout.
    pub const fn new(queue_id: QueueId, queue_size: u32) -> Self {
        Self {
            queue_id,
            queue_size,
            attributes: ConnectAttributes::empty(),
            keep_alive_timeout: Duration::ZERO,
        }
    }

    pub(crate) fn parse(entry: &SubmissionEntry) -> Result<Self, FabricsError> {
        let [low, high, attributes, _] = entry.cdw11().to_le_bytes();
        let last_slot = u16::from_le_bytes([low, high]);
        if last_slot == 0 {
            return Err(FabricsError::invalid_parameter(ConnectParameter::QUEUE_SIZE));
        }
        Ok(Self {
            queue_id: QueueId((entry.cdw10() >> 16) as u16),
            queue_size: u32::from(last_slot) + 1,
            attributes: ConnectAttributes::from_bits_retain(attributes),
            keep_alive_timeout: Duration::from_millis(entry.cdw12().into()),
        })
    }

    pub(crate) fn emit(&self, entry: &mut SubmissionEntry) {
        let last_slot = self.queue_size.saturating_sub(1).min(u16::MAX.into());
        // Rounding down could turn a short timeout into none at all.
        let millis = self.keep_alive_timeout.as_nanos().div_ceil(1_000_000);
        entry.set_cdw10(u32::from(self.queue_id.0) << 16);
        entry.set_cdw11(u32::from(self.attributes.bits()) << 16 | last_slot);
        entry.set_cdw12(millis.try_into().unwrap_or(u32::MAX));
    }
}

bitflags! {
    /// Connect attributes (CATTR).
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct ConnectAttributes: u8 {
        /// The two bits of the priority class, for weighted round robin arbitration.
        const PRIORITY_CLASS = 0b11;
        /// The host asks to do without submission queue head pointers.
        const DISABLE_SQ_FLOW_CONTROL = 1 << 2;
        /// The host can delete one I/O queue and keep the others.
        const INDIVIDUAL_QUEUE_DELETION = 1 << 3;
    }
}

/// The data of a Connect command: who is connecting to what.
///
/// Base 2.2, figure 547, "Connect Command – Data".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConnectData {
    /// The host's identifier (HOSTID).
    pub host_id: HostId,
    /// The controller to join or create (CNTLID).
    pub controller_id: ControllerId,
    /// The subsystem to connect to (SUBNQN).
    pub subsystem_nqn: Nqn,
    /// The host's name (HOSTNQN).
    pub host_nqn: Nqn,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct ConnectDataLayout {
    hostid: [u8; 16],
    cntlid: U16,
    reserved18: [u8; 238],
    subnqn: [u8; Nqn::FIELD_SIZE],
    hostnqn: [u8; Nqn::FIELD_SIZE],
    reserved768: [u8; 256],
}

const _: () = assert!(size_of::<ConnectDataLayout>() == ConnectData::SIZE);

impl ConnectData {
    /// The size on the wire, in bytes.
    pub const SIZE: usize = 1024;

    /// Asks for a new controller, under the dynamic model. An I/O queue must name its own.
    pub const fn new(host_id: HostId, host_nqn: Nqn, subsystem_nqn: Nqn) -> Self {
        Self { host_id, host_nqn, subsystem_nqn, controller_id: ControllerId::DYNAMIC }
    }

    /// Reads exactly [`SIZE`](Self::SIZE) bytes, or says how to complete the command.
    ///
    /// A host that leaves HOSTNQN empty, as `spdk_nvme_perf` does unless it is given one, gets the
    /// name that [`Nqn::from_uuid`] makes of its identifier. One that has neither is refused,
    /// since all such hosts would pass for one.
    pub fn parse(bytes: &[u8]) -> Result<Self, FabricsError> {
        let layout = ConnectDataLayout::ref_from_bytes(bytes)
            .map_err(|_| Status::DATA_SGL_LENGTH_INVALID.with_do_not_retry())?;
        let nqn = |field, parameter| {
            Nqn::from_field(field).map_err(|_| FabricsError::invalid_parameter(parameter))
        };
        Ok(Self {
            host_id: HostId(layout.hostid),
            controller_id: ControllerId(layout.cntlid.get()),
            subsystem_nqn: nqn(&layout.subnqn, ConnectParameter::SUBSYSTEM_NQN)?,
            host_nqn: match layout.hostnqn {
                [0, ..] if layout.hostid != [0; 16] => Nqn::from_uuid(layout.hostid),
                _ => nqn(&layout.hostnqn, ConnectParameter::HOST_NQN)?,
            },
        })
    }

    /// The bytes to send.
    pub fn emit(&self) -> [u8; Self::SIZE] {
        zerocopy::transmute!(ConnectDataLayout {
            hostid: self.host_id.0,
            cntlid: self.controller_id.0.into(),
            subnqn: self.subsystem_nqn.to_field(),
            hostnqn: self.host_nqn.to_field(),
            ..FromZeros::new_zeroed()
        })
    }
}

/// The result of a Connect that succeeded.
///
/// Base 2.2, figure 549, "Connect Response – Dword 0 Value Based on Status Code".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConnectResponse {
    /// The controller that the queue belongs to (CNTLID).
    pub controller_id: ControllerId,
    /// What the host must do before it uses the queue (AUTHREQ).
    pub authentication: Authentication,
}

impl ConnectResponse {
    /// The answer for a queue of this controller.
    pub const fn new(controller_id: ControllerId, authentication: Authentication) -> Self {
        Self { controller_id, authentication }
    }

    /// Reads the completion of a Connect, whether it succeeded or failed.
    pub fn parse(completion: &CompletionEntry) -> Result<Self, FabricsError> {
        let dword0 = completion.dword0();
        if !completion.status().is_success() {
            return Err(FabricsError::from_completion(completion));
        }
        Ok(Self {
            controller_id: ControllerId(dword0 as u16),
            authentication: Authentication::from_bits_retain((dword0 >> 16) as u16),
        })
    }

    /// Dword 0 of the completion.
    pub fn dword0(&self) -> u32 {
        u32::from(self.authentication.bits()) << 16 | u32::from(self.controller_id.0)
    }
}

bitflags! {
    /// Authentication and security requirements (AUTHREQ).
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Authentication: u16 {
        /// The host must authenticate (ATR).
        const REQUIRED = 1 << 1;
        /// The host must authenticate and then set up a secure channel (ASCR).
        const SECURE_CHANNEL_REQUIRED = 1 << 2;
    }
}
