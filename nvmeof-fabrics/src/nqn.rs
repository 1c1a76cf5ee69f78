//! NVMe Qualified Names.

use alloc::{format, sync::Arc};
use core::{borrow::Borrow, str::FromStr};

use derive_more::{AsRef, Display};

use crate::HostId;

/// An NVMe Qualified Name: the name of a host or a subsystem. Clones share the text.
///
/// Any 1 to 223 bytes of UTF-8 without control characters will do, because real hosts use names
/// outside the `nqn.yyyy-mm.domain` form. Names compare byte for byte.
///
/// Base 2.2, section 4.7, "NVMe Qualified Names".
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Display, derive_more::Debug, AsRef)]
#[as_ref(str)]
#[debug("{_0:?}")]
pub struct Nqn(Arc<str>);

impl Nqn {
    /// The longest name, in bytes.
    pub const MAX_LEN: usize = 223;
    /// The size of the field that carries a name.
    pub const FIELD_SIZE: usize = 256;

    const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";

    /// The well-known name that every discovery service answers to.
    pub fn discovery() -> Self {
        Self(Self::DISCOVERY.into())
    }

    /// The name `nqn.2014-08.org.nvmexpress:uuid:` followed by this UUID.
    pub fn from_uuid(uuid: [u8; 16]) -> Self {
        Self(format!("nqn.2014-08.org.nvmexpress:uuid:{}", HostId(uuid)).into())
    }

    /// Reads a NUL-terminated field. Whatever follows the NUL is ignored.
    pub fn from_field(field: &[u8; Self::FIELD_SIZE]) -> Result<Self, NqnError> {
        let len = field.iter().position(|&byte| byte == 0).unwrap_or(field.len());
        str::from_utf8(&field[..len]).map_err(|_| NqnError::NotUtf8)?.parse()
    }

    /// The name padded with NULs.
    pub fn to_field(&self) -> [u8; Self::FIELD_SIZE] {
        let mut field = [0; Self::FIELD_SIZE];
        field[..self.0.len()].copy_from_slice(self.0.as_bytes());
        field
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is the well-known discovery name.
    pub fn is_discovery(&self) -> bool {
        self.as_str() == Self::DISCOVERY
    }
}

impl FromStr for Nqn {
    type Err = NqnError;

    fn from_str(name: &str) -> Result<Self, NqnError> {
        if name.is_empty() {
            Err(NqnError::Empty)
        } else if name.len() > Self::MAX_LEN {
            Err(NqnError::TooLong(name.len()))
        } else if name.chars().any(char::is_control) {
            Err(NqnError::ControlCharacter)
        } else {
            Ok(Self(name.into()))
        }
    }
}

impl Borrow<str> for Nqn {
    fn borrow(&self) -> &str {
        self.as_str()
    }
}

/// Why some text is not an [`Nqn`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NqnError {
    /// It has no characters.
    #[error("an NQN cannot be empty")]
    Empty,
    /// It has this many bytes, more than [`Nqn::MAX_LEN`].
    #[error("an NQN has at most {max} bytes, and this one has {0}", max = Nqn::MAX_LEN)]
    TooLong(usize),
    /// It is not UTF-8.
    #[error("an NQN must be UTF-8")]
    NotUtf8,
    /// It contains a control character.
    #[error("an NQN cannot contain control characters")]
    ControlCharacter,
}
