//! Types for the fields of wire structures.

use core::fmt;
use core::marker::PhantomData;

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Bytes that this crate gives no meaning. They are kept as they came.
// Not exported, but `pub` because the `KnownLayout` derive names the type of a last field.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Reserved<const N: usize>([u8; N]);

impl<const N: usize> fmt::Debug for Reserved<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Printable ASCII, padded on the right with spaces: a serial number, model or firmware revision.
///
/// `Display` drops the padding and escapes whatever else a peer may have put there.
#[derive(
    Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(transparent)]
pub struct Ascii<const N: usize>([u8; N]);

impl<const N: usize> Ascii<N> {
    /// Pads `text` to the field's width.
    ///
    /// # Errors
    /// If `text` is longer than `N` bytes, or is not printable ASCII.
    pub fn new(text: &str) -> Result<Self, AsciiError> {
        if !text.bytes().all(is_printable) {
            return Err(AsciiError::NotPrintable);
        }
        let mut field = [b' '; N];
        field
            .get_mut(..text.len())
            .ok_or(AsciiError::TooLong { limit: N })?
            .copy_from_slice(text.as_bytes());
        Ok(Self(field))
    }

    /// The text without its padding, or `None` if it is not printable ASCII.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.trimmed()).ok().filter(|text| text.bytes().all(is_printable))
    }

    fn trimmed(&self) -> &[u8] {
        // Some controllers pad with NULs.
        let last = self.0.iter().rposition(|byte| !matches!(byte, b' ' | 0));
        &self.0[..last.map_or(0, |last| last + 1)]
    }
}

fn is_printable(byte: u8) -> bool {
    matches!(byte, b' '..=b'~')
}

impl<const N: usize> Default for Ascii<N> {
    fn default() -> Self {
        Self([b' '; N])
    }
}

impl<const N: usize> fmt::Display for Ascii<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_str() {
            Some(text) => f.pad(text),
            None => write!(f, "{}", self.trimmed().escape_ascii()),
        }
    }
}

impl<const N: usize> fmt::Debug for Ascii<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// Why a text cannot go into an [`Ascii`] field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AsciiError {
    /// It does not fit.
    TooLong {
        /// The field's width in bytes.
        limit: usize,
    },
    /// It has a character outside 20h to 7Eh.
    NotPrintable,
}

impl fmt::Display for AsciiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong { limit } => write!(f, "longer than {limit} characters"),
            Self::NotPrintable => f.write_str("not printable ASCII"),
        }
    }
}

impl core::error::Error for AsciiError {}

macro_rules! little_endian_flags {
    ($(#[$doc:meta])* $name:ident, $wire:ident, $bits:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(transparent)]
        pub struct $name<F>($wire, PhantomData<F>);

        impl<F: bitflags::Flags<Bits = $bits>> $name<F> {
            /// The flags, unknown ones included.
            pub fn get(self) -> F {
                F::from_bits_retain(self.0.get())
            }

            /// Replaces the flags.
            pub fn set(&mut self, flags: F) {
                self.0.set(flags.bits());
            }

            /// Whether all of `flags` are set.
            pub fn contains(self, flags: F) -> bool {
                self.get().contains(flags)
            }
        }

        impl<F: bitflags::Flags<Bits = $bits>> From<F> for $name<F> {
            fn from(flags: F) -> Self {
                Self(flags.bits().into(), PhantomData)
            }
        }

        impl<F: bitflags::Flags<Bits = $bits> + Copy + fmt::Debug> fmt::Debug for $name<F> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.get().fmt(f)
            }
        }
    };
}

little_endian_flags! {
    /// The flags `F`, stored as two little-endian bytes.
    Flags16, U16, u16
}

little_endian_flags! {
    /// The flags `F`, stored as four little-endian bytes.
    Flags32, U32, u32
}
