//! What has become of the Cross-Controller Resets that a controller was sent.

use crate::reserved::Reserved;
use crate::{ControllerId, Le16};

code_field! {
    /// How far a Cross-Controller Reset has got (CCRS).
    pub struct ResetStatus {
        /// The impacted controller may still process commands.
        IN_PROGRESS = 0,
        /// The impacted controller processes no more commands.
        SUCCESS = 1,
        /// The impacted controller could not be stopped.
        FAILED = 2,
    }
}

flags! {
    /// What a Cross-Controller Reset has done (CCRF).
    pub struct ResetFlags: u8 {
        /// The impacted controller was found to be the one that the command names.
        const VALIDATED = 1 << 0;
        /// Its reset was begun.
        const INITIATED = 1 << 1;
    }
}

wire_struct! {
    /// One Cross-Controller Reset (TP 8028).
    pub struct CrossControllerResetEntry: 8 {
        /// The impacted controller.
        pub icid: Le16,
        /// Its instance uniquifier.
        pub ciu: u8,
        reserved0: Reserved<1>,
        /// A controller to try instead after a failure, or FFFFh.
        pub acid: Le16,
        /// How far the reset has got.
        pub ccrs: ResetStatus,
        /// What it has done.
        pub ccrf: ResetFlags,
    }
}

impl CrossControllerResetEntry {
    /// An entry with no flags, which names no alternate controller.
    pub fn new(impacted: ControllerId, ciu: u8, ccrs: ResetStatus) -> Self {
        Self { icid: impacted.0.into(), ciu, acid: u16::MAX.into(), ccrs, ..Self::default() }
    }
}

wire_struct! {
    /// The Cross-Controller Reset log (1Eh, TP 8028).
    pub struct CrossControllerResetLog: 4096 {
        count: Le16,
        reserved0: Reserved<6>,
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        entries: [CrossControllerResetEntry; 511],
    }
}

impl CrossControllerResetLog {
    /// The most entries that it holds.
    pub const CAPACITY: usize = 511;
    /// The log specific parameter that removes the completed entries once they have been read.
    pub const REMOVE_COMPLETED: u8 = 1;

    /// The entries that are in use.
    pub fn entries(&self) -> &[CrossControllerResetEntry] {
        &self.entries[..usize::from(self.count.get()).min(Self::CAPACITY)]
    }
}

/// Takes as many entries as fit.
impl FromIterator<CrossControllerResetEntry> for CrossControllerResetLog {
    fn from_iter<I: IntoIterator<Item = CrossControllerResetEntry>>(entries: I) -> Self {
        let mut log = Self::default();
        for (count, (place, entry)) in (1u16..).zip(log.entries.iter_mut().zip(entries)) {
            (*place, log.count) = (entry, count.into());
        }
        log
    }
}
