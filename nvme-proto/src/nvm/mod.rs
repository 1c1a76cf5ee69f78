//! I/O commands of the NVM command set, and the data that they carry.

mod count;
mod io;
mod ranges;
mod reservation;
mod reservation_data;

pub use count::{BlockCount, Count, RangeCount};
pub use io::{BlockCommand, Flush, ProtectionInfo, WriteUncorrectable, WriteZeroes};
pub use ranges::{
    CopyCommand, CopyFormat, CopyOptions, CopyRange, DatasetAttributes, DatasetManagement,
    DatasetRange,
};
pub use reservation::{
    AcquireAction, PersistChange, RegisterAction, ReleaseAction, ReservationAcquire,
    ReservationRegister, ReservationRelease, ReservationReport, ReservationType,
};
pub use reservation_data::{
    AcquireData, ExtendedRegistrant, ExtendedReportHeader, RegisterData, Registrant,
    RegistrantStatus, ReleaseData, ReportHeader,
};

use crate::bits::{bytes_to_numd, numd_to_bytes};
use crate::{CommandError, Nsid, Opcode, SubmissionEntry};

/// The checked meaning of an entry on an I/O queue.
///
/// NVM 1.1, section 3.3, "NVM Command Set Commands".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NvmCommand {
    /// Read.
    Read(BlockCommand),
    /// Write.
    Write(BlockCommand),
    /// Compare.
    Compare(BlockCommand),
    /// Verify.
    Verify(BlockCommand),
    /// Flush.
    Flush(Flush),
    /// Write Zeroes.
    WriteZeroes(WriteZeroes),
    /// Dataset Management.
    DatasetManagement(DatasetManagement),
    /// Copy.
    Copy(CopyCommand),
    /// Reservation Register.
    ReservationRegister(ReservationRegister),
    /// Reservation Acquire.
    ReservationAcquire(ReservationAcquire),
    /// Reservation Release.
    ReservationRelease(ReservationRelease),
    /// Reservation Report.
    ReservationReport(ReservationReport),
}

impl NvmCommand {
    /// Decodes the opcode, namespace and command dwords. The data pointer and FUSE are left to
    /// the caller.
    ///
    /// # Errors
    /// Invalid Command Opcode for any other command, Fabrics ones included. Invalid Field for a
    /// reserved value or a Copy descriptor format other than 0. [`WriteUncorrectable`] and
    /// [`CopyCommand`] parse those themselves, for a controller that supports them.
    #[inline]
    pub fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        Ok(match entry.opcode() {
            Opcode::READ => Self::Read(BlockCommand::parse(entry)),
            Opcode::WRITE => Self::Write(BlockCommand::parse(entry)),
            Opcode::COMPARE => Self::Compare(BlockCommand::parse(entry)),
            Opcode::VERIFY => Self::Verify(BlockCommand::parse(entry)),
            Opcode::FLUSH => Self::Flush(Flush::parse(entry)?),
            Opcode::WRITE_ZEROES => Self::WriteZeroes(WriteZeroes::parse(entry)),
            Opcode::DATASET_MANAGEMENT => Self::DatasetManagement(DatasetManagement::parse(entry)?),
            Opcode::COPY => match CopyCommand::parse(entry)? {
                copy if copy.format == CopyFormat::SAME_NAMESPACE => Self::Copy(copy),
                _ => return Err(CommandError::invalid_bits(12, 8)),
            },
            Opcode::RESERVATION_REGISTER => {
                Self::ReservationRegister(ReservationRegister::parse(entry)?)
            }
            Opcode::RESERVATION_ACQUIRE => {
                Self::ReservationAcquire(ReservationAcquire::parse(entry)?)
            }
            Opcode::RESERVATION_RELEASE => {
                Self::ReservationRelease(ReservationRelease::parse(entry)?)
            }
            Opcode::RESERVATION_REPORT => Self::ReservationReport(ReservationReport::parse(entry)?),
            _ => return Err(CommandError::INVALID_OPCODE),
        })
    }

    /// Encodes the command. The caller adds the command identifier and the data pointer.
    #[inline]
    pub fn emit(&self) -> SubmissionEntry {
        match self {
            Self::Read(io) => io.emit(Opcode::READ),
            Self::Write(io) => io.emit(Opcode::WRITE),
            Self::Compare(io) => io.emit(Opcode::COMPARE),
            Self::Verify(io) => io.emit(Opcode::VERIFY),
            Self::Flush(flush) => flush.emit(),
            Self::WriteZeroes(command) => command.emit(),
            Self::DatasetManagement(command) => command.emit(),
            Self::Copy(command) => command.emit(),
            Self::ReservationRegister(command) => command.emit(),
            Self::ReservationAcquire(command) => command.emit(),
            Self::ReservationRelease(command) => command.emit(),
            Self::ReservationReport(command) => command.emit(),
        }
    }

    /// The namespace that the command addresses.
    #[inline]
    pub fn nsid(&self) -> Nsid {
        match self {
            Self::Read(io) | Self::Write(io) | Self::Compare(io) | Self::Verify(io) => io.nsid,
            Self::Flush(command) => command.nsid,
            Self::WriteZeroes(command) => command.io.nsid,
            Self::DatasetManagement(command) => command.nsid,
            Self::Copy(command) => command.nsid,
            Self::ReservationRegister(command) => command.nsid,
            Self::ReservationAcquire(command) => command.nsid,
            Self::ReservationRelease(command) => command.nsid,
            Self::ReservationReport(command) => command.nsid,
        }
    }

    /// How many bytes the command transfers, on a namespace with blocks of `block_size` bytes.
    #[inline]
    pub fn data_length(&self, block_size: u32) -> u64 {
        match self {
            Self::Read(io) | Self::Write(io) | Self::Compare(io) => io.blocks.bytes(block_size),
            Self::Verify(_) | Self::Flush(_) | Self::WriteZeroes(_) => 0,
            Self::DatasetManagement(command) => command.ranges.bytes(DatasetRange::SIZE as u32),
            Self::Copy(command) => command.data_length(),
            Self::ReservationRegister(_) => RegisterData::SIZE as u64,
            Self::ReservationAcquire(_) => AcquireData::SIZE as u64,
            Self::ReservationRelease(_) => ReleaseData::SIZE as u64,
            Self::ReservationReport(command) => numd_to_bytes(bytes_to_numd(command.length)),
        }
    }
}
