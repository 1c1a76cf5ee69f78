//! PDU headers as they lie on the wire. Fields have the specification's names.

use bitflags::bitflags;
use nvme_proto::{CompletionEntry, SubmissionEntry};
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::COMMON_HEADER_SIZE;

/// The most of an offending header that a termination request may quote.
pub(super) const MAX_TERMINATION_DATA: usize = 128;

bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        const HEADER_DIGEST = 1 << 0;
        const DATA_DIGEST = 1 << 1;
        const LAST = 1 << 2;
        const SUCCESS = 1 << 3;
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Common {
    pub(super) pdu_type: u8,
    pub(super) flags: u8,
    pub(super) hlen: u8,
    pub(super) pdo: u8,
    pub(super) plen: U32,
}

/// A whole header, without its digest.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Pdu<T> {
    pub(super) common: Common,
    pub(super) specific: T,
}

/// ICReq and ICResp.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Initialize {
    pub(super) pfv: U16,
    /// HPDA or CPDA.
    pub(super) pda: u8,
    pub(super) dgst: u8,
    /// MAXR2T or MAXH2CDATA.
    pub(super) max: U32,
    pub(super) reserved: [u8; 112],
}

/// H2CTermReq and C2HTermReq.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Terminate {
    pub(super) fes: U16,
    pub(super) fei: U32,
    pub(super) reserved: [u8; 10],
}

/// H2CData, C2HData and R2T.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Transfer {
    pub(super) cccid: U16,
    /// Reserved in C2HData.
    pub(super) ttag: U16,
    /// DATAO or R2TO.
    pub(super) offset: U32,
    /// DATAL or R2TL.
    pub(super) length: U32,
    pub(super) reserved: [u8; 4],
}

const _: () = {
    assert!(size_of::<Common>() == COMMON_HEADER_SIZE);
    assert!(size_of::<Pdu<Initialize>>() == 128);
    assert!(size_of::<Pdu<Terminate>>() == 24);
    assert!(size_of::<Pdu<SubmissionEntry>>() == 72);
    assert!(size_of::<Pdu<CompletionEntry>>() == 24);
    assert!(size_of::<Pdu<Transfer>>() == 24);
};
