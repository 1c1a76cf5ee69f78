//! The information units that carry a command and its completion.

use bitflags::bitflags;
use nvme_proto::{CompletionEntry, SubmissionEntry, code_points};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{ConnectionId, FcError};

/// The format identifier, and NVMe's Fibre Channel type.
const NVME_COMMAND: [u8; 2] = [0xfd, 0x28];

/// A command, as a host sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "NVMe_CMND")]
#[non_exhaustive]
pub struct CommandIu {
    /// The kind of queue.
    pub category: Category,
    /// Which way the data goes.
    pub flags: CommandFlags,
    /// The queue.
    pub connection: ConnectionId,
    /// The command's place in the order of its connection (CSN).
    pub sequence_number: u32,
    /// The bytes of data.
    pub data_length: u32,
    /// The command itself.
    pub entry: SubmissionEntry,
    /// The namespace's protection settings, with [`CommandFlags::PROTECTION_INFORMATION`] (DPS).
    pub protection: u8,
    /// Its block size as a power of two, likewise (LBADS).
    pub block_size_shift: u8,
    /// Its bytes of metadata per block, likewise (MS).
    pub metadata_size: u16,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct CommandLayout {
    identifiers: [u8; 2],
    words: U16,
    reserved4: [u8; 2],
    category: u8,
    flags: u8,
    connection: U64,
    csn: U32,
    data_length: U32,
    sqe: SubmissionEntry,
    dps: u8,
    lbads: u8,
    ms: U16,
    reserved92: [u8; 4],
}

impl CommandIu {
    /// The size on the wire, in bytes.
    pub const SIZE: usize = 96;

    /// A command with no category, data or protection information.
    pub const fn new(
        connection: ConnectionId,
        sequence_number: u32,
        entry: SubmissionEntry,
    ) -> Self {
        Self {
            connection,
            sequence_number,
            entry,
            category: Category::UNSPECIFIED,
            flags: CommandFlags::empty(),
            data_length: 0,
            protection: 0,
            block_size_shift: 0,
            metadata_size: 0,
        }
    }

    /// Reads a command.
    pub fn parse(bytes: &[u8]) -> Result<Self, FcError> {
        let (layout, _) = CommandLayout::ref_from_prefix(bytes).map_err(|_| FcError::Truncated)?;
        if layout.identifiers != NVME_COMMAND {
            return Err(FcError::NotNvme(layout.identifiers));
        }
        check_words(layout.words, Self::SIZE)?;
        let flags = CommandFlags::from_bits_retain(layout.flags);
        if flags.contains(CommandFlags::READ | CommandFlags::WRITE) {
            return Err(FcError::BothDirections);
        }
        Ok(Self {
            category: Category(layout.category & 0xf),
            flags,
            connection: ConnectionId(layout.connection.get()),
            sequence_number: layout.csn.get(),
            data_length: layout.data_length.get(),
            entry: layout.sqe,
            protection: layout.dps,
            block_size_shift: layout.lbads,
            metadata_size: layout.ms.get(),
        })
    }

    /// The bytes to send.
    pub fn emit(&self) -> [u8; Self::SIZE] {
        zerocopy::transmute!(CommandLayout {
            identifiers: NVME_COMMAND,
            words: words(Self::SIZE),
            category: self.category.0 & 0xf,
            flags: self.flags.bits(),
            connection: self.connection.0.into(),
            csn: self.sequence_number.into(),
            data_length: self.data_length.into(),
            sqe: self.entry,
            dps: self.protection,
            lbads: self.block_size_shift,
            ms: self.metadata_size.into(),
            ..FromZeros::new_zeroed()
        })
    }
}

/// A completion in full.
///
/// A target may send [`SHORT_SIZE`](Self::SHORT_SIZE) zeros instead, for a command that succeeded
/// with no result and moved all its data, as often as the queue's response ratio allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "NVMe_ERSP")]
#[non_exhaustive]
pub struct ExtendedResponse {
    /// Whether the transport found fault with the command.
    pub result: ResponseResult,
    /// The response's place in the order of its connection (RSN).
    pub sequence_number: u32,
    /// The bytes of data that were moved.
    pub transferred: u32,
    /// The completion itself.
    pub completion: CompletionEntry,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct ResponseLayout {
    result: u8,
    reserved1: u8,
    words: U16,
    rsn: U32,
    transferred: U32,
    reserved12: [u8; 4],
    cqe: CompletionEntry,
}

impl ExtendedResponse {
    /// The size on the wire, in bytes.
    pub const SIZE: usize = 32;
    /// The size of the response that is all zeros.
    pub const SHORT_SIZE: usize = 12;

    /// The response to a command that the transport found no fault with.
    pub const fn new(sequence_number: u32, transferred: u32, completion: CompletionEntry) -> Self {
        Self { sequence_number, transferred, completion, result: ResponseResult::SUCCESS }
    }

    /// Reads a response.
    pub fn parse(bytes: &[u8]) -> Result<Self, FcError> {
        let (layout, _) = ResponseLayout::ref_from_prefix(bytes).map_err(|_| FcError::Truncated)?;
        check_words(layout.words, Self::SIZE)?;
        Ok(Self {
            result: ResponseResult(layout.result),
            sequence_number: layout.rsn.get(),
            transferred: layout.transferred.get(),
            completion: layout.cqe,
        })
    }

    /// The bytes to send.
    pub fn emit(&self) -> [u8; Self::SIZE] {
        zerocopy::transmute!(ResponseLayout {
            result: self.result.0,
            words: words(Self::SIZE),
            rsn: self.sequence_number.into(),
            transferred: self.transferred.into(),
            cqe: self.completion,
            ..FromZeros::new_zeroed()
        })
    }
}

fn words(size: usize) -> U16 {
    U16::new((size / 4) as u16)
}

fn check_words(claimed: U16, size: usize) -> Result<(), FcError> {
    if claimed == words(size) { Ok(()) } else { Err(FcError::Length(claimed.get().into())) }
}

code_points! {
    /// The kind of queue that a command is on, in four bits. From 8 up it is an I/O queue, and the
    /// low three bits are the controller's command set selection (CC.CSS).
    pub struct Category: u8 {
        /// The host does not say.
        UNSPECIFIED = 0 => "not specified",
        /// The admin queue.
        ADMIN = 1 => "admin",
        /// An I/O queue of the NVM command set.
        NVM = 8 => "nvm",
    }
}

code_points! {
    /// What the transport made of a command.
    pub struct ResponseResult: u8 {
        /// The completion counts.
        SUCCESS = 0 => "success",
        /// A field of the command's information unit is not valid.
        INVALID_FIELD = 1 => "invalid field",
        /// Connect does not match the link service before it.
        ILLEGAL_CONNECT_PARAMETERS = 3 => "illegal connect parameters",
    }
}

bitflags! {
    /// The flags of a [`CommandIu`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct CommandFlags: u8 {
        /// Data goes to the controller.
        const WRITE = 1 << 0;
        /// Data comes from the controller.
        const READ = 1 << 1;
        /// The fields about protection information are valid (PICWP).
        const PROTECTION_INFORMATION = 1 << 2;
    }
}
