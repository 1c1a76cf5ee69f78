//! The keys that reservation commands send, and the report that comes back.

use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U32, U64};

use super::ReservationType;
use crate::DataError;
use crate::field::Reserved;

wire_struct! {
    /// The data of Reservation Register.
    pub struct RegisterData: 16 {
        /// The host's current key.
        pub crkey: U64,
        /// Its new key.
        pub nrkey: U64,
    }
}

wire_struct! {
    /// The data of Reservation Acquire.
    pub struct AcquireData: 16 {
        /// The host's current key.
        pub crkey: U64,
        /// The key to preempt.
        pub prkey: U64,
    }
}

wire_struct! {
    /// The data of Reservation Release.
    pub struct ReleaseData: 8 {
        /// The host's current key.
        pub crkey: U64,
    }
}

wire_struct! {
    /// The start of a reservation report. In the short format, [`Registrant`]s follow.
    pub struct ReportHeader: 24 {
        /// Counts changes to the registrants, and wraps (GEN).
        pub generation: U32,
        /// The code of the [`ReservationType`] held, or 0.
        pub rtype: u8,
        /// How many registrants there are.
        pub regctl: U16,
        reserved0: Reserved<2>,
        /// 1 if reservations persist through power loss.
        pub ptpls: u8,
        reserved1: Reserved<14>,
    }
}

impl ReportHeader {
    /// Splits a report in the short format.
    ///
    /// # Errors
    /// If the header or any registrant is cut short. The header alone says how much to ask for.
    pub fn parse(report: &[u8]) -> Result<(&Self, &[Registrant]), DataError> {
        let (header, rest) = Self::ref_from_prefix(report).map_err(|_| TRUNCATED)?;
        Ok((header, header.registrants(rest)?))
    }

    /// The type of the reservation, if one is held.
    pub fn reservation_type(&self) -> Option<ReservationType> {
        ReservationType::from_code(self.rtype)
    }

    fn registrants<'a, T: FromBytes + zerocopy::Immutable>(
        &self,
        bytes: &'a [u8],
    ) -> Result<&'a [T], DataError> {
        let (registrants, _) =
            <[T]>::ref_from_prefix_with_elems(bytes, self.regctl.into()).map_err(|_| TRUNCATED)?;
        Ok(registrants)
    }
}

const TRUNCATED: DataError = DataError::truncated("reservation report");

wire_struct! {
    /// The start of a report in the extended format. [`ExtendedRegistrant`]s follow.
    pub struct ExtendedReportHeader: 64 {
        /// The part that both formats have.
        pub common: ReportHeader,
        reserved0: Reserved<40>,
    }
}

impl ExtendedReportHeader {
    /// Splits a report in the extended format.
    ///
    /// # Errors
    /// If the header or any registrant is cut short. The header alone says how much to ask for.
    pub fn parse(report: &[u8]) -> Result<(&ReportHeader, &[ExtendedRegistrant]), DataError> {
        let (header, rest) = Self::ref_from_prefix(report).map_err(|_| TRUNCATED)?;
        Ok((&header.common, header.common.registrants(rest)?))
    }
}

impl From<ReportHeader> for ExtendedReportHeader {
    fn from(common: ReportHeader) -> Self {
        Self { common, ..Self::default() }
    }
}

flags! {
    /// A registrant's standing (RCSTS).
    pub struct RegistrantStatus: u8 {
        /// Its host holds the reservation.
        const HOLDS_RESERVATION = 1 << 0;
    }
}

wire_struct! {
    /// A registrant with a 64-bit host identifier.
    pub struct Registrant: 24 {
        /// Its controller, or FFFFh if it has none.
        pub cntlid: U16,
        /// Its standing.
        pub rcsts: RegistrantStatus,
        reserved0: Reserved<5>,
        /// Its host identifier.
        pub hostid: [u8; 8],
        /// Its key.
        pub rkey: U64,
    }
}

wire_struct! {
    /// A registrant with a 128-bit host identifier.
    pub struct ExtendedRegistrant: 64 {
        /// Its controller, or FFFFh if it has none.
        pub cntlid: U16,
        /// Its standing.
        pub rcsts: RegistrantStatus,
        reserved0: Reserved<5>,
        /// Its key.
        pub rkey: U64,
        /// Its host identifier.
        pub hostid: [u8; 16],
        reserved1: Reserved<32>,
    }
}
