//! The four reservation commands.

use crate::bits::{CheckedField, bytes_to_numd, extract, numd_to_bytes};
use crate::command::Rest;
use crate::{CommandError, Nsid, Opcode, SubmissionEntry};

/// Whom a reservation keeps out, and from what (RTYPE).
///
/// Base 2.2, figure 572, "Reservation Type Encoding".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReservationType {
    /// Only the holder writes.
    WriteExclusive = 1,
    /// Only the holder reads and writes.
    ExclusiveAccess = 2,
    /// Only registrants write; one of them holds the reservation.
    WriteExclusiveRegistrantsOnly = 3,
    /// Only registrants read and write; one of them holds the reservation.
    ExclusiveAccessRegistrantsOnly = 4,
    /// Only registrants write; all of them hold the reservation.
    WriteExclusiveAllRegistrants = 5,
    /// Only registrants read and write; all of them hold the reservation.
    ExclusiveAccessAllRegistrants = 6,
}

impl ReservationType {
    /// Every type, in the order of their codes.
    pub const ALL: &[Self] = &[
        Self::WriteExclusive,
        Self::ExclusiveAccess,
        Self::WriteExclusiveRegistrantsOnly,
        Self::ExclusiveAccessRegistrantsOnly,
        Self::WriteExclusiveAllRegistrants,
        Self::ExclusiveAccessAllRegistrants,
    ];

    /// The type with this code. Zero, which stands for no reservation, has none.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code).checked_sub(1)?).copied()
    }

    /// The value on the wire.
    pub const fn code(self) -> u8 {
        self as u8
    }
}

impl CheckedField for ReservationType {
    fn from_bits(bits: u64) -> Option<Self> {
        Self::from_code(bits as u8)
    }

    fn into_bits(self) -> u64 {
        self as u64
    }
}

/// What a [`ReservationRegister`] does (RREGA).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RegisterAction {
    /// Registers the new key.
    Register = 0,
    /// Removes the host's registration.
    Unregister = 1,
    /// Replaces the current key with the new one.
    Replace = 2,
}

enum_field!(RegisterAction: Register, Unregister, Replace);

/// A change to whether reservations persist through power loss (CPTPL).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PersistChange {
    /// Leave it as it is.
    #[default]
    Keep = 0,
    /// Forget reservations and registrants at power on.
    Disable = 2,
    /// Keep them.
    Enable = 3,
}

enum_field!(PersistChange: Keep, Disable, Enable);

command! {
    /// Registers, unregisters or replaces a key. Its data is a [`RegisterData`](super::RegisterData).
    ///
    /// Base 2.2, figure 574, "Reservation Register – Command Dword 10".
    pub struct ReservationRegister: RESERVATION_REGISTER {
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// What to do.
        pub action: RegisterAction = cdw(10, 0..=2),
        /// The current key is not checked (IEKEY).
        pub ignore_existing_key: bool = cdw(10, 3..=3),
        /// The change to persistence.
        pub persist: PersistChange = cdw(10, 30..=31),
    }
}

impl ReservationRegister {
    /// Checks the current key, and leaves persistence as it is.
    pub const fn new(nsid: Nsid, action: RegisterAction) -> Self {
        Self {
            nsid,
            action,
            ignore_existing_key: false,
            persist: PersistChange::Keep,
            rest: Rest::NONE,
        }
    }
}

/// Only Reservation Register may skip the check of the current key.
fn refuse_ignore_existing_key(entry: &SubmissionEntry) -> Result<(), CommandError> {
    if extract(entry.cdw10(), 3..=3) { Err(CommandError::invalid_bits(10, 3)) } else { Ok(()) }
}

/// What a [`ReservationAcquire`] does (RACQA).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AcquireAction {
    /// Takes a reservation that nobody holds.
    Acquire = 0,
    /// Removes the registrants with the given key, and takes over their reservation.
    Preempt = 1,
    /// Preempts them, and aborts their outstanding commands.
    PreemptAndAbort = 2,
}

enum_field!(AcquireAction: Acquire, Preempt, PreemptAndAbort);

command! {
    /// Takes or preempts a reservation. Its data is an [`AcquireData`](super::AcquireData).
    ///
    /// Ignore Existing Key is an invalid field in this command.
    ///
    /// Base 2.2, figure 570, "Reservation Acquire – Command Dword 10".
    pub struct ReservationAcquire: RESERVATION_ACQUIRE {
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// What to do.
        pub action: AcquireAction = cdw(10, 0..=2),
        /// The type to hold.
        pub reservation_type: ReservationType = cdw(10, 8..=15),
    }
    checked by refuse_ignore_existing_key
}

impl ReservationAcquire {
    /// Takes or preempts a reservation of this type.
    pub const fn new(nsid: Nsid, action: AcquireAction, reservation_type: ReservationType) -> Self {
        Self { nsid, action, reservation_type, rest: Rest::NONE }
    }
}

/// What a [`ReservationRelease`] does (RRELA).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReleaseAction {
    /// Gives up a reservation, which must be of this type.
    Release(ReservationType),
    /// Removes the reservation and every registrant.
    Clear,
}

/// Releases or clears a reservation. Its data is a [`ReleaseData`](super::ReleaseData).
///
/// Ignore Existing Key is an invalid field in this command.
///
/// Base 2.2, figure 577, "Reservation Release – Command Dword 10".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ReservationRelease {
    /// The namespace.
    pub nsid: Nsid,
    /// What to do.
    pub action: ReleaseAction,
    rest: Rest,
}

impl ReservationRelease {
    /// Releases or clears the reservation on `nsid`.
    pub const fn new(nsid: Nsid, action: ReleaseAction) -> Self {
        Self { nsid, action, rest: Rest::NONE }
    }

    pub(super) fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        refuse_ignore_existing_key(entry)?;
        let action = match extract::<u8>(entry.cdw10(), 0..=2) {
            0 => ReleaseAction::Release(entry.field(10, 8..=15)?),
            1 => ReleaseAction::Clear,
            _ => return Err(CommandError::invalid_bits(10, 0)),
        };
        Ok(Self { nsid: entry.nsid(), action, rest: Rest::of(entry) })
    }

    pub(super) fn emit(&self) -> SubmissionEntry {
        let mut entry = self.rest.emit(Opcode::RESERVATION_RELEASE);
        entry.set_nsid(self.nsid);
        entry.set_field(10, 0..=2, self.action == ReleaseAction::Clear);
        if let ReleaseAction::Release(held) = self.action {
            entry.set_field(10, 8..=15, held);
        }
        entry
    }
}

command! {
    /// Reads the reservation and its registrants: a [`ReportHeader`](super::ReportHeader) and what follows it.
    ///
    /// Base 2.2, figures 580 and 581, "Reservation Report".
    pub struct ReservationReport: RESERVATION_REPORT {
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// Bytes to read, from 4 to 16 GiB. Encoding rounds up to whole dwords.
        pub length: u64 = cdw(10, 0..=31, numd_to_bytes, bytes_to_numd),
        /// Asks for the format with 128-bit host identifiers (EDS).
        pub extended: bool = cdw(11, 0..=0),
    }
}

impl ReservationReport {
    /// Asks for `length` bytes of the short format.
    pub const fn new(nsid: Nsid, length: u64) -> Self {
        Self { nsid, length, extended: false, rest: Rest::NONE }
    }
}
