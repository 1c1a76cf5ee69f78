//! Format NVM and Sanitize.

use crate::Nsid;
use crate::command::Rest;
use crate::protection::ProtectionType;

/// How thoroughly a [`FormatNvm`] erases (SES).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SecureErase {
    /// No erasure is asked for.
    #[default]
    None = 0,
    /// All user data is erased.
    UserData = 1,
    /// The key that encrypts it is deleted.
    Cryptographic = 2,
}

enum_field!(SecureErase: None, UserData, Cryptographic);

command! {
    /// Gives a namespace a format, which destroys its data.
    ///
    /// Base 2.2, "Format NVM command".
    #[derive(Default)]
    pub struct FormatNvm: FORMAT_NVM {
        /// The namespace, or [`Nsid::BROADCAST`] for all.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// The low four bits of the [format's index](Self::format_index) (LBAFL).
        pub format_low: u8 = cdw(10, 0..=3),
        /// Its high two bits (LBAFU).
        pub format_high: u8 = cdw(10, 12..=13),
        /// Metadata travels at the end of each block, not in a buffer of its own (MSET).
        pub extended_blocks: bool = cdw(10, 4..=4),
        /// End-to-end protection (PI).
        pub protection: ProtectionType = cdw(10, 5..=7),
        /// Protection information comes first in the metadata, not last (PIL).
        pub protection_first: bool = cdw(10, 8..=8),
        /// How to erase.
        pub secure_erase: SecureErase = cdw(10, 9..=11),
    }
}

impl FormatNvm {
    /// Asks for the LBA format with this index, from 0 to 63, with no protection and no erasure.
    pub fn new(nsid: Nsid, index: u8) -> Self {
        Self { nsid, format_low: index & 0xf, format_high: index >> 4 & 3, ..Self::default() }
    }

    /// The index of the LBA format that is asked for.
    pub const fn format_index(&self) -> u8 {
        (self.format_high & 3) << 4 | self.format_low & 0xf
    }
}

/// What a [`Sanitize`] does (SANACT).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SanitizeAction {
    /// Leaves the state that a failed sanitize operation led to.
    ExitFailureMode = 1,
    /// Erases the media's blocks.
    BlockErase = 2,
    /// Writes a pattern over them.
    Overwrite = 3,
    /// Changes the keys that encrypt them.
    CryptoErase = 4,
    /// Leaves the state in which the host may verify the media.
    ExitMediaVerification = 5,
}

enum_field!(SanitizeAction: ExitFailureMode, BlockErase, Overwrite, CryptoErase, ExitMediaVerification);

command! {
    /// Starts to destroy all user data in the subsystem. [`SanitizeLog`](crate::log::SanitizeLog)
    /// shows the progress.
    ///
    /// Base 2.2, "Sanitize command".
    pub struct Sanitize: SANITIZE {
        /// What to do.
        pub action: SanitizeAction = cdw(10, 0..=2),
        /// A failure can be left without another sanitize operation (AUSE).
        pub unrestricted_exit: bool = cdw(10, 3..=3),
        /// Passes of an overwrite, of four bits; 0 stands for 16 (OWPASS).
        pub overwrite_passes: u8 = cdw(10, 4..=7),
        /// The pattern is inverted between passes (OIPBP).
        pub invert_pattern: bool = cdw(10, 8..=8),
        /// Blocks stay allocated afterwards (NDAS).
        pub no_deallocate: bool = cdw(10, 9..=9),
        /// The host wants to verify the media afterwards (EMVS).
        pub verify_media: bool = cdw(10, 10..=10),
        /// The pattern of an overwrite (OVRPAT).
        pub overwrite_pattern: u32 = cdw(11, 0..=31),
    }
}

impl Sanitize {
    /// A command whose other fields are zero.
    pub const fn new(action: SanitizeAction) -> Self {
        Self {
            action,
            unrestricted_exit: false,
            overwrite_passes: 0,
            invert_pattern: false,
            no_deallocate: false,
            verify_media: false,
            overwrite_pattern: 0,
            rest: Rest::NONE,
        }
    }
}
