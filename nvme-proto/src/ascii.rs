//! Text of a fixed width.

use core::{fmt, str::FromStr};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Printable ASCII, padded on the right with spaces: a serial number, model or firmware revision.
///
/// `Display` drops the padding and escapes whatever else a peer may have put there.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
    derive_more::Debug,
)]
#[debug("\"{self}\"")]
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

impl<const N: usize> FromStr for Ascii<N> {
    type Err = AsciiError;

    fn from_str(text: &str) -> Result<Self, AsciiError> {
        Self::new(text)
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

/// Why a text cannot go into a field of printable ASCII, such as an [`Ascii`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AsciiError {
    /// It does not fit.
    #[error("longer than {limit} characters")]
    TooLong {
        /// The field's width in bytes.
        limit: usize,
    },
    /// It has a character outside 20h to 7Eh.
    #[error("not printable ASCII")]
    NotPrintable,
}
