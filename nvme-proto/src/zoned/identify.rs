//! What Identify returns for the zoned command set.

use crate::reserved::Reserved;
use crate::{Flags16, Le32, Le64};

wire_struct! {
    /// Limits of the zoned command set (CNS 06h, CSI 02h).
    pub struct ZonedController: 4096 {
        /// Largest Zone Append, as a power of two of the minimum page size; 0 leaves it to MDTS.
        pub zasl: u8,
        reserved0: Reserved<4095>,
    }
}

flags! {
    /// What zones may do by themselves (ZOC).
    pub struct ZoneCharacteristics: u16 {
        /// A reset may change a zone's capacity. Linux refuses such a namespace.
        const VARIABLE_CAPACITY = 1 << 0;
        /// The controller may finish an active zone.
        const ACTIVE_EXCURSIONS = 1 << 1;
    }
}

flags! {
    /// Optional abilities of a zoned namespace (OZCS).
    pub struct OptionalZonedCommands: u16 {
        /// A read may cross from one zone into the next.
        const READ_ACROSS_ZONES = 1 << 0;
        /// Zones can have a random write area.
        const RANDOM_WRITE_AREA = 1 << 1;
    }
}

wire_struct! {
    /// What the zoned command set adds about a namespace (CNS 05h, CSI 02h).
    pub struct ZonedNamespace: 4096 {
        /// What zones may do by themselves.
        pub zoc: Flags16<ZoneCharacteristics>,
        /// Optional abilities.
        pub ozcs: Flags16<OptionalZonedCommands>,
        /// Most zones that are open or closed, zero-based, or [`Self::NO_LIMIT`].
        pub mar: Le32,
        /// Most zones that are open, zero-based, or [`Self::NO_LIMIT`].
        pub mor: Le32,
        /// Seconds from recommending a reset until the controller acts; 0 if not reported.
        pub rrl: Le32,
        /// Seconds from recommending a finish until the controller acts; 0 if not reported.
        pub frl: Le32,
        reserved0: Reserved<2796>,
        /// The zones of each LBA format.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub lbafe: [ZoneFormat; 64],
        /// Vendor specific.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub vs: [u8; 256],
    }
}

impl ZonedNamespace {
    /// Any number of zones may be active, or open.
    pub const NO_LIMIT: u32 = u32::MAX;
}

wire_struct! {
    /// The zones of one LBA format: its LBA Format Extension.
    pub struct ZoneFormat: 16 {
        /// Blocks in a zone.
        pub zsze: Le64,
        /// Size of a zone descriptor extension, in units of 64 bytes.
        pub zdes: u8,
        reserved0: Reserved<7>,
    }
}
