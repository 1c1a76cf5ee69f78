//! The four reservation commands.

use crate::bits::{bytes_to_numd, extract, numd_to_bytes, place};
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

    fn parse(cdw10: u32) -> Result<Self, CommandError> {
        Self::from_code(extract(cdw10, 8..=15)).ok_or(CommandError::invalid_bits(10, 8))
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

/// Registers, unregisters or replaces a key. Its data is a [`RegisterData`](super::RegisterData).
///
/// Base 2.2, figure 574, "Reservation Register – Command Dword 10".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ReservationRegister {
    /// The namespace.
    pub nsid: Nsid,
    /// What to do.
    pub action: RegisterAction,
    /// The current key is not checked (IEKEY).
    pub ignore_existing_key: bool,
    /// The change to persistence.
    pub persist: PersistChange,
}

impl ReservationRegister {
    /// Checks the current key, and leaves persistence as it is.
    pub const fn new(nsid: Nsid, action: RegisterAction) -> Self {
        Self { nsid, action, ignore_existing_key: false, persist: PersistChange::Keep }
    }

    pub(super) fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        let cdw10 = entry.cdw10();
        let action = match extract::<u8>(cdw10, 0..=2) {
            0 => RegisterAction::Register,
            1 => RegisterAction::Unregister,
            2 => RegisterAction::Replace,
            _ => return Err(CommandError::invalid_bits(10, 0)),
        };
        let persist = match extract::<u8>(cdw10, 30..=31) {
            0 => PersistChange::Keep,
            2 => PersistChange::Disable,
            3 => PersistChange::Enable,
            _ => return Err(CommandError::invalid_bits(10, 30)),
        };
        Ok(Self { nsid: entry.nsid(), action, ignore_existing_key: extract(cdw10, 3..=3), persist })
    }

    pub(super) fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_namespace(Opcode::RESERVATION_REGISTER, self.nsid);
        entry.set_cdw10(
            place(self.action as u8, 0..=2)
                | place(self.ignore_existing_key, 3..=3)
                | place(self.persist as u8, 30..=31),
        );
        entry
    }
}

/// Only Reservation Register may skip the check of the current key.
fn refuse_ignore_existing_key(cdw10: u32) -> Result<(), CommandError> {
    if extract(cdw10, 3..=3) { Err(CommandError::invalid_bits(10, 3)) } else { Ok(()) }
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

/// Takes or preempts a reservation. Its data is an [`AcquireData`](super::AcquireData).
///
/// Ignore Existing Key is an invalid field in this command.
///
/// Base 2.2, figure 570, "Reservation Acquire – Command Dword 10".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ReservationAcquire {
    /// The namespace.
    pub nsid: Nsid,
    /// What to do.
    pub action: AcquireAction,
    /// The type to hold.
    pub reservation_type: ReservationType,
}

impl ReservationAcquire {
    /// Takes or preempts a reservation of this type.
    pub const fn new(nsid: Nsid, action: AcquireAction, reservation_type: ReservationType) -> Self {
        Self { nsid, action, reservation_type }
    }

    pub(super) fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        let cdw10 = entry.cdw10();
        refuse_ignore_existing_key(cdw10)?;
        let action = match extract::<u8>(cdw10, 0..=2) {
            0 => AcquireAction::Acquire,
            1 => AcquireAction::Preempt,
            2 => AcquireAction::PreemptAndAbort,
            _ => return Err(CommandError::invalid_bits(10, 0)),
        };
        Ok(Self { nsid: entry.nsid(), action, reservation_type: ReservationType::parse(cdw10)? })
    }

    pub(super) fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_namespace(Opcode::RESERVATION_ACQUIRE, self.nsid);
        entry.set_cdw10(
            place(self.action as u8, 0..=2) | place(self.reservation_type.code(), 8..=15),
        );
        entry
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
}

impl ReservationRelease {
    /// Releases or clears the reservation on `nsid`.
    pub const fn new(nsid: Nsid, action: ReleaseAction) -> Self {
        Self { nsid, action }
    }

    pub(super) fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        let cdw10 = entry.cdw10();
        refuse_ignore_existing_key(cdw10)?;
        let action = match extract::<u8>(cdw10, 0..=2) {
            0 => ReleaseAction::Release(ReservationType::parse(cdw10)?),
            1 => ReleaseAction::Clear,
            _ => return Err(CommandError::invalid_bits(10, 0)),
        };
        Ok(Self { nsid: entry.nsid(), action })
    }

    pub(super) fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_namespace(Opcode::RESERVATION_RELEASE, self.nsid);
        entry.set_cdw10(match self.action {
            ReleaseAction::Release(held) => place(held.code(), 8..=15),
            ReleaseAction::Clear => 1,
        });
        entry
    }
}

/// Reads the reservation and its registrants: a [`ReportHeader`](super::ReportHeader) and what follows it.
///
/// Base 2.2, figures 580 and 581, "Reservation Report".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ReservationReport {
    /// The namespace.
    pub nsid: Nsid,
    /// Bytes to read, from 4 to 16 GiB. Encoding rounds up to whole dwords.
    pub length: u64,
    /// Asks for the format with 128-bit host identifiers (EDS).
    pub extended: bool,
}

impl ReservationReport {
    /// Asks for `length` bytes of the short format.
    pub const fn new(nsid: Nsid, length: u64) -> Self {
        Self { nsid, length, extended: false }
    }

    pub(super) fn parse(entry: &SubmissionEntry) -> Self {
        Self {
            nsid: entry.nsid(),
            length: numd_to_bytes(entry.cdw10()),
            extended: extract(entry.cdw11(), 0..=0),
        }
    }

    pub(super) fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_namespace(Opcode::RESERVATION_REPORT, self.nsid);
        entry.set_cdw10(bytes_to_numd(self.length));
        entry.set_cdw11(self.extended.into());
        entry
    }
}
