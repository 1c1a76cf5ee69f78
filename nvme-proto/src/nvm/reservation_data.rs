//! The keys that reservation commands send, and the report that comes back.

use zerocopy::FromBytes;

use super::ReservationType;
use crate::reserved::Reserved;
use crate::{DataError, Le16, Le32, Le64};

wire_struct! {
    /// The data of Reservation Register.
    ///
    /// Base 2.2, figure 575, "Reservation Register Data Structure".
    pub struct RegisterData: 16 {
        /// The host's current key.
        pub crkey: Le64,
        /// Its new key.
        pub nrkey: Le64,
    }
}

wire_struct! {
    /// The data of Reservation Acquire.
    ///
    /// Base 2.2, figure 571, "Reservation Acquire Data Structure".
    pub struct AcquireData: 16 {
        /// The host's current key.
        pub crkey: Le64,
        /// The key to preempt.
        pub prkey: Le64,
    }
}

wire_struct! {
    /// The data of Reservation Release.
    ///
    /// Base 2.2, figure 578, "Reservation Release Data Structure".
    pub struct ReleaseData: 8 {
        /// The host's current key.
        pub crkey: Le64,
    }
}

wire_struct! {
    /// The start of a reservation report. In the short format, [`Registrant`]s follow.
    ///
    /// Base 2.2, figure 582, "Reservation Status Data Structure".
    pub struct ReportHeader: 24 {
        /// Counts changes to the registrants, and wraps (GEN).
        pub generation: Le32,
        /// The code of the [`ReservationType`] held, or 0.
        pub rtype: u8,
        /// How many registrants there are.
        pub regctl: Le16,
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
        let (registrants, _) = <[T]>::ref_from_prefix_with_elems(bytes, self.regctl.get().into())
            .map_err(|_| TRUNCATED)?;
        Ok(registrants)
    }
}

const TRUNCATED: DataError = DataError::truncated("reservation report");

wire_struct! {
    /// The start of a report in the extended format. [`ExtendedRegistrant`]s follow.
    ///
    /// Base 2.2, figure 583, "Reservation Status Extended Data Structure".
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
    ///
    /// Base 2.2, figure 584, "Registered Controller Data Structure".
    pub struct Registrant: 24 {
        /// Its controller, or FFFFh if it has none.
        pub cntlid: Le16,
        /// Its standing.
        pub rcsts: RegistrantStatus,
        reserved0: Reserved<5>,
        /// Its host identifier.
        pub hostid: [u8; 8],
        /// Its key.
        pub rkey: Le64,
    }
}

wire_struct! {
    /// A registrant with a 128-bit host identifier.
    ///
    /// Base 2.2, figure 585, "Registered Controller Extended Data Structure".
    pub struct ExtendedRegistrant: 64 {
        /// Its controller, or FFFFh if it has none.
        pub cntlid: Le16,
        /// Its standing.
        pub rcsts: RegistrantStatus,
        reserved0: Reserved<5>,
        /// Its key.
        pub rkey: Le64,
        /// Its host identifier.
        pub hostid: [u8; 16],
        reserved1: Reserved<32>,
    }
}
