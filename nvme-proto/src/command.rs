//! Declaring a command by where its fields are.

use core::hash::{Hash, Hasher};

use zerocopy::IntoBytes;

use crate::{Fuse, Opcode, Psdt, SubmissionEntry};

/// The entry that a command was parsed from, without what belongs to the queue that it came on: the
/// identifier, FUSE and the data pointer. `emit` writes the named fields over it, so the others
/// survive. It takes no part in comparisons.
#[derive(Clone, Copy, Eq, derive_more::Debug)]
#[debug("..")]
pub(crate) struct Rest {
    flags: u8,
    dwords_1_to_5: [u8; 20],
    dwords_10_to_15: [u8; 24],
}

impl Rest {
    /// That of a command that was built, not parsed.
    pub(crate) const NONE: Self =
        Self { flags: (Psdt::Sgl as u8) << 6, dwords_1_to_5: [0; 20], dwords_10_to_15: [0; 24] };

    /// The same for a command that only PCIe has.
    pub(crate) const PRP: Self = Self { flags: 0, ..Self::NONE };

    #[inline]
    pub(crate) fn of(entry: &SubmissionEntry) -> Self {
        let bytes = entry.as_bytes();
        let mut rest = Self { flags: bytes[1], ..Self::NONE };
        rest.dwords_1_to_5.copy_from_slice(&bytes[4..24]);
        rest.dwords_10_to_15.copy_from_slice(&bytes[40..]);
        rest
    }

    #[inline]
    pub(crate) fn emit(&self, opcode: Opcode) -> SubmissionEntry {
        let mut entry = SubmissionEntry::new(opcode);
        let bytes = entry.as_mut_bytes();
        bytes[1] = self.flags;
        bytes[4..24].copy_from_slice(&self.dwords_1_to_5);
        bytes[40..].copy_from_slice(&self.dwords_10_to_15);
        entry.set_fuse(Fuse::Normal);
        entry
    }
}

impl Default for Rest {
    fn default() -> Self {
        Self::NONE
    }
}

impl PartialEq for Rest {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Rest {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// The meaning of a command, with the `parse` and `emit` that follow from where its fields are.
///
/// A field is at `cdw(dword, lowest..=highest)`, and may run on into the next dword, which is how
/// dword 15 is reached. If the wire has another unit, two functions follow that convert from it and
/// to it. Before it reads any field, `parse` calls the function that the command is `checked by`.
macro_rules! command {
    ($(#[$meta:meta])* pub struct $name:ident: $opcode:ident {$(
        $(#[$doc:meta])*
        pub $field:ident: $type:ty = cdw($dword:literal, $bits:expr $(, $from:ident, $to:ident)?),
    )*} $(checked by $check:ident)?) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
            rest: crate::command::Rest,
        }

        impl $name {
            /// Decodes the command.
            ///
            /// # Errors
            /// Invalid Command Opcode for another command. Invalid Field for a reserved value.
            pub fn parse(entry: &crate::SubmissionEntry) -> Result<Self, crate::CommandError> {
                entry.expect(crate::Opcode::$opcode)?;
                $($check(entry)?;)?
                Ok(Self {
                    $($field: $($from)?(entry.field($dword, $bits)?),)*
                    rest: crate::command::Rest::of(entry),
                })
            }

            /// Encodes the command. The caller adds the command identifier and the data pointer.
            pub fn emit(&self) -> crate::SubmissionEntry {
                let mut entry = self.rest.emit(crate::Opcode::$opcode);
                $(entry.set_field($dword, $bits, $($to)?(self.$field));)*
                entry
            }
        }
    };
}
