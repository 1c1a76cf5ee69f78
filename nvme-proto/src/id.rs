//! Identifiers and addresses.

use derive_more::Display;

/// Names a command among those outstanding on its queue (CID).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct CommandId(pub u16);

/// Names a queue pair within its controller (QID).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct QueueId(pub u16);

impl QueueId {
    /// The admin queue.
    pub const ADMIN: Self = Self(0);
}

/// Names a controller within its subsystem (CNTLID).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ControllerId(pub u16);

impl ControllerId {
    /// Asks for a new controller under the dynamic model.
    pub const DYNAMIC: Self = Self(0xffff);
    /// Asks for any available controller under the static model.
    pub const ANY_STATIC: Self = Self(0xfffe);
    /// The highest identifier that a controller can have.
    pub const MAX: Self = Self(0xffef);
}

/// Names a namespace within its subsystem (NSID).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Nsid(pub u32);

impl Nsid {
    /// No namespace.
    pub const NONE: Self = Self(0);
    /// Every namespace.
    pub const BROADCAST: Self = Self(0xffff_ffff);
}

/// A logical block address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Lba(pub u64);

newtype_fields!(CommandId, QueueId, ControllerId, Nsid, Lba);
