//! The host identifier.

use core::str::FromStr;

use derive_more::Display;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// A host's 128-bit identifier (HOSTID), written like a UUID.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display, derive_more::Debug,
)]
#[debug("HostId({self})")]
#[display("{}", Uuid::from_bytes(*_0))]
pub struct HostId(pub [u8; 16]);

impl FromStr for HostId {
    type Err = HostIdError;

    fn from_str(text: &str) -> Result<Self, HostIdError> {
        // The library takes other forms too, each of another length.
        let uuid = Uuid::try_parse(text).ok().filter(|_| text.len() == Hyphenated::LENGTH);
        uuid.map(|uuid| Self(uuid.into_bytes())).ok_or(HostIdError)
    }
}

/// Some text is not a [`HostId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a host id is a UUID, such as 91fdba0d-f87b-4c25-b80f-db7be1418b9e")]
#[non_exhaustive]
pub struct HostIdError;
