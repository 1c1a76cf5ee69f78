//! The host identifier.

use core::{fmt, str::FromStr};

/// How many bytes each hyphen-separated group of a UUID holds.
const GROUPS: [usize; 5] = [4, 2, 2, 2, 6];

/// A host's 128-bit identifier (HOSTID), written like a UUID.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(pub [u8; 16]);

impl FromStr for HostId {
    type Err = HostIdError;

    fn from_str(text: &str) -> Result<Self, HostIdError> {
        if !text.split('-').map(str::len).eq(GROUPS.map(|bytes| 2 * bytes)) {
            return Err(HostIdError);
        }
        let mut value = 0;
        for digit in text.chars().filter(|&c| c != '-') {
            value = value << 4 | u128::from(digit.to_digit(16).ok_or(HostIdError)?);
        }
        Ok(Self(value.to_be_bytes()))
    }
}

impl fmt::Display for HostId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = self.0.iter();
        for (index, len) in GROUPS.into_iter().enumerate() {
            if index > 0 {
                f.write_str("-")?;
            }
            bytes.by_ref().take(len).try_for_each(|byte| write!(f, "{byte:02x}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for HostId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostId({self})")
    }
}

/// Some text is not a [`HostId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a host id is a UUID, such as 91fdba0d-f87b-4c25-b80f-db7be1418b9e")]
#[non_exhaustive]
pub struct HostIdError;
