//! The Sanitize Status log.

use crate::reserved::Reserved;
use crate::{Le16, Le32};

code_field! {
    /// How the latest sanitize operation went (SOS).
    pub struct SanitizeOutcome {
        /// There has been none.
        NEVER = 0,
        /// It succeeded.
        SUCCEEDED = 1,
        /// It is under way.
        IN_PROGRESS = 2,
        /// It failed.
        FAILED = 3,
        /// It succeeded, but deallocated the blocks though it was asked not to.
        SUCCEEDED_AND_DEALLOCATED = 4,
    }
}

bit_fields! {
    /// The state of the latest sanitize operation (SSTAT).
    pub struct SanitizeStatus: u16 {
        /// How it went.
        outcome, with_outcome: SanitizeOutcome = 0..=2,
        /// Passes of an overwrite that are complete.
        overwrite_passes, with_overwrite_passes: u8 = 3..=7,
        /// No user data has been written since, or since manufacture (GDE).
        global_data_erased, with_global_data_erased: bool = 8..=8,
    }
}

wire_struct! {
    /// The Sanitize Status log (81h). Times are in seconds, or [`Self::NO_ESTIMATE`].
    ///
    /// Base 2.2, "Sanitize Status Log Page".
    pub struct SanitizeLog: 512 {
        /// Progress in 65,536ths, or FFFFh if no operation is under way.
        pub sprog: Le16,
        /// A [`SanitizeStatus`].
        pub sstat: Le16,
        /// Dword 10 of the command that started the operation.
        pub scdw10: Le32,
        /// Time for an overwrite.
        pub eto: Le32,
        /// Time for a block erase.
        pub etbe: Le32,
        /// Time for a crypto erase.
        pub etce: Le32,
        /// Time for an overwrite that does not deallocate.
        pub etond: Le32,
        /// Time for a block erase that does not deallocate.
        pub etbend: Le32,
        /// Time for a crypto erase that does not deallocate.
        pub etcend: Le32,
        reserved0: Reserved<480>,
    }
}

impl SanitizeLog {
    /// A time that is not reported.
    pub const NO_ESTIMATE: u32 = u32::MAX;
}
