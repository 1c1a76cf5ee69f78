//! The state of zones, as reports and logs give it.

use zerocopy::FromBytes;

use crate::reserved::Reserved;
use crate::{DataError, Lba, Le16, Le64};

code_field! {
    /// How a zone is written (ZT).
    pub struct ZoneType {
        /// Only at its write pointer.
        SEQUENTIAL_WRITE_REQUIRED = 2,
    }
}

code_field! {
    /// The state of a zone (ZS).
    pub struct ZoneState {
        /// Nothing is written.
        EMPTY = 0x1,
        /// A write opened it.
        IMPLICITLY_OPEN = 0x2,
        /// A host opened it.
        EXPLICITLY_OPEN = 0x3,
        /// It is active, but not open.
        CLOSED = 0x4,
        /// It can only be read.
        READ_ONLY = 0xd,
        /// It takes no more until it is reset.
        FULL = 0xe,
        /// It can be neither read nor written.
        OFFLINE = 0xf,
    }
}

flags! {
    /// What a controller says about a zone (ZA).
    pub struct ZoneAttributes: u8 {
        /// The controller finished it (ZFC).
        const FINISHED_BY_CONTROLLER = 1 << 0;
        /// The host should finish it (FZR).
        const FINISH_RECOMMENDED = 1 << 1;
        /// The host should reset it (RZR).
        const RESET_RECOMMENDED = 1 << 2;
        /// It has a descriptor extension (ZDEV).
        const EXTENSION_VALID = 1 << 7;
    }
}

wire_struct! {
    /// One zone in a report.
    pub struct ZoneDescriptor: 64 {
        /// Its type.
        pub zt: ZoneType,
        zs: u8,
        /// Its attributes.
        pub za: ZoneAttributes,
        reserved0: Reserved<5>,
        /// The blocks that can be written, which may be fewer than the zone's size.
        pub zcap: Le64,
        /// Its first block.
        pub zslba: Le64,
        /// The next block to write. It has no meaning in a full, read-only or offline zone.
        pub wp: Le64,
        reserved1: Reserved<32>,
    }
}

impl ZoneDescriptor {
    /// A sequential zone with no attributes.
    pub fn new(start: Lba, capacity: u64, write_pointer: Lba, state: ZoneState) -> Self {
        Self {
            zt: ZoneType::SEQUENTIAL_WRITE_REQUIRED,
            zs: state.0 << 4,
            zcap: capacity.into(),
            zslba: start.0.into(),
            wp: write_pointer.0.into(),
            ..Self::default()
        }
    }

    /// Its state.
    pub fn state(&self) -> ZoneState {
        ZoneState(self.zs >> 4)
    }

    /// Sets its state.
    pub fn set_state(&mut self, state: ZoneState) {
        self.zs = state.0 << 4 | self.zs & 0x0f;
    }
}

wire_struct! {
    /// The start of what [`ZoneManagementReceive`](super::ZoneManagementReceive) returns.
    pub struct ZoneReportHeader: 64 {
        /// How many zones match, or in a partial report how many follow.
        pub nr_zones: Le64,
        reserved0: Reserved<56>,
    }
}

impl ZoneReportHeader {
    /// Divides a report without extensions into its header and the descriptors that it holds. Those
    /// are fewer than the header counts if not all fitted.
    ///
    /// # Errors
    /// If it ends within the header.
    pub fn parse(report: &[u8]) -> Result<(&Self, &[ZoneDescriptor]), DataError> {
        let truncated = DataError::truncated("zone report");
        let (header, rest) = Self::ref_from_prefix(report).map_err(|_| truncated)?;
        let count = header.nr_zones.get().min((rest.len() / ZoneDescriptor::SIZE) as u64);
        let (zones, _) =
            FromBytes::ref_from_prefix_with_elems(rest, count as usize).map_err(|_| truncated)?;
        Ok((header, zones))
    }
}

wire_struct! {
    /// The Changed Zone List log (BFh).
    pub struct ChangedZones: 4096 {
        /// How many zones are listed, or FFFFh if more changed than fit.
        pub nrzid: Le16,
        reserved0: Reserved<6>,
        /// The first block of each.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub zid: [Le64; 511],
    }
}
