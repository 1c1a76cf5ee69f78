//! ICReq and ICResp, and the rules by which they settle a connection's format.

use bitflags::bitflags;

use super::PduError;
use super::layout::Initialize;

bitflags! {
    /// Which CRC32C digests a connection uses (DGST).
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Digests: u8 {
        /// One after each header.
        const HEADER = 1 << 0;
        /// One after each PDU's data.
        const DATA = 1 << 1;
    }
}

/// Where in a PDU its receiver wants the data to start (HPDA, CPDA). The default, a multiple of
/// four bytes, never needs padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Alignment(u8);

impl Alignment {
    /// At a multiple of `bytes`, which must itself be a multiple of 4 from 4 to 128.
    pub const fn new(bytes: usize) -> Option<Self> {
        match bytes {
            4..=128 if bytes.is_multiple_of(4) => Some(Self((bytes / 4 - 1) as u8)),
            _ => None,
        }
    }

    /// The alignment in bytes.
    #[inline]
    pub const fn bytes(self) -> usize {
        (self.0 as usize + 1) * 4
    }

    /// Rounds up an offset that is a multiple of four.
    #[inline]
    pub(super) fn align(self, offset: usize) -> usize {
        // The common case is spared a division.
        if self.0 == 0 { offset } else { offset.next_multiple_of(self.bytes()) }
    }

    #[inline]
    pub(super) fn is_aligned(self, offset: usize) -> bool {
        offset.is_multiple_of(4) && self.align(offset) == offset
    }
}

/// What a host asks for. The default is what Linux and SPDK send without digests.
///
/// TCP 1.0, figure 20, "Initialize Connection Request PDU (ICReq)".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct IcRequest {
    /// The alignment of data sent to the host (HPDA).
    pub alignment: Alignment,
    /// The digests that it wants.
    pub digests: Digests,
    /// How many R2Ts beyond the first may be outstanding for one command (MAXR2T).
    pub additional_r2ts: u32,
}

impl IcRequest {
    /// Asks for `digests`, no padding, and one R2T at a time.
    pub const fn new(digests: Digests) -> Self {
        Self { digests, alignment: Alignment(0), additional_r2ts: 0 }
    }

    /// The response that grants each digest asked for and wants no padding, the only kind that
    /// Linux accepts. `max_h2c_data` is moved to a valid value if it is not one.
    pub fn respond(&self, max_h2c_data: u32) -> IcResponse {
        IcResponse {
            alignment: Alignment::default(),
            digests: self.digests & Digests::all(),
            max_h2c_data: max_h2c_data.max(IcResponse::MIN_H2C_DATA) & !3,
        }
    }

    pub(super) fn parse(layout: &Initialize) -> Result<Self, PduError> {
        let (alignment, digests) = parse_shared(layout)?;
        Ok(Self { alignment, digests, additional_r2ts: layout.max.get() })
    }

    pub(super) fn emit(&self) -> Initialize {
        emit(self.alignment, self.digests, self.additional_r2ts)
    }
}

/// What a controller grants.
///
/// TCP 1.0, figure 21, "Initialize Connection Response PDU (ICResp)".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct IcResponse {
    /// The alignment of data sent to the controller (CPDA).
    pub alignment: Alignment,
    /// The digests that will be used.
    pub digests: Digests,
    /// The most data in one H2CData PDU: a multiple of 4, and at least 4096 (MAXH2CDATA).
    pub max_h2c_data: u32,
}

impl IcResponse {
    const MIN_H2C_DATA: u32 = 4096;

    /// Grants `digests`, and wants no padding. [`IcRequest::respond`] also makes it valid.
    pub const fn new(digests: Digests, max_h2c_data: u32) -> Self {
        Self { digests, max_h2c_data, alignment: Alignment(0) }
    }

    /// Checks that this is an acceptable answer to `request`.
    pub(super) fn check(&self, request: &IcRequest) -> Result<(), PduError> {
        let (asked, granted) = (request.digests & Digests::all(), self.digests & Digests::all());
        if !asked.contains(granted) {
            Err(PduError::DigestNotRequested)
        } else if !granted.contains(asked) {
            Err(PduError::DigestDeclined)
        } else if self.max_h2c_data < Self::MIN_H2C_DATA || !self.max_h2c_data.is_multiple_of(4) {
            Err(PduError::InvalidMaxH2cData(self.max_h2c_data))
        } else {
            Ok(())
        }
    }

    pub(super) fn parse(layout: &Initialize) -> Result<Self, PduError> {
        let (alignment, digests) = parse_shared(layout)?;
        Ok(Self { alignment, digests, max_h2c_data: layout.max.get() })
    }

    pub(super) fn emit(&self) -> Initialize {
        emit(self.alignment, self.digests, self.max_h2c_data)
    }
}

fn parse_shared(layout: &Initialize) -> Result<(Alignment, Digests), PduError> {
    if layout.pfv != 0 {
        return Err(PduError::UnsupportedVersion(layout.pfv.get()));
    }
    let alignment = Alignment::new(Alignment(layout.pda).bytes())
        .ok_or(PduError::InvalidAlignment(layout.pda))?;
    Ok((alignment, Digests::from_bits_retain(layout.dgst)))
}

fn emit(alignment: Alignment, digests: Digests, max: u32) -> Initialize {
    let (pda, dgst) = (alignment.0, digests.bits());
    Initialize { pfv: 0.into(), pda, dgst, max: max.into(), reserved: [0; _] }
}
