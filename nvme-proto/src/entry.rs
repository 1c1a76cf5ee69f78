//! Submission and completion queue entries.

use core::ops::RangeInclusive;

use zerocopy::IntoBytes;

use crate::bits::{CheckedField, Field, extract, replace};
use crate::{
    CommandError, CommandId, Direction, Le16, Le32, Le64, Nsid, Opcode, QueueId, SglDescriptor,
    Status,
};

const FUSE_MASK: u8 = 0b11;
const PSDT_SHIFT: u8 = 6;

/// Reads and writes whole fields of an entry, each given as `field, setter: type`.
macro_rules! accessors {
    ($($(#[$doc:meta])* $field:ident, $set:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $field(&self) -> $type {
            Field::from_field(self.$field.get().into())
        }

        #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), "()).")]
        #[inline]
        pub fn $set(&mut self, value: $type) {
            self.$field.set(value.into_field() as _);
        }
    )*};
}

wire_struct! {
    /// A command as it travels: 64 bytes, unchecked.
    ///
    /// Base 2.2, figure 92, "Common Command Format".
    pub struct SubmissionEntry: 64 {
        opcode: u8,
        flags: u8,
        command_id: Le16,
        nsid: Le32,
        cdw2: Le32,
        cdw3: Le32,
        metadata: Le64,
        sgl: SglDescriptor,
        cdw10: Le32,
        cdw11: Le32,
        cdw12: Le32,
        cdw13: Le32,
        cdw14: Le32,
        cdw15: Le32,
    }
}

impl SubmissionEntry {
    /// An entry that uses SGLs, as fabrics require, and is otherwise zero.
    #[inline]
    pub fn new(opcode: Opcode) -> Self {
        let mut entry = Self { opcode: opcode.0, ..Self::default() };
        entry.set_psdt(Psdt::Sgl);
        entry
    }

    #[inline]
    pub(crate) fn expect(&self, opcode: Opcode) -> Result<(), CommandError> {
        if self.opcode() == opcode { Ok(()) } else { Err(CommandError::INVALID_OPCODE) }
    }

    /// A field of a command. Its bits count from those of `dword`, and may run on into the next.
    pub(crate) fn field<T: CheckedField>(
        &self,
        dword: u8,
        bits: RangeInclusive<u32>,
    ) -> Result<T, CommandError> {
        let reserved = CommandError::invalid_bits(dword, *bits.start() as u8);
        T::from_bits(extract(self.two_dwords(dword), bits)).ok_or(reserved)
    }

    #[inline]
    pub(crate) fn set_field(
        &mut self,
        dword: u8,
        bits: RangeInclusive<u32>,
        value: impl CheckedField,
    ) {
        let both = replace(self.two_dwords(dword), bits, value.into_bits());
        self.as_mut_bytes()[4 * usize::from(dword)..][..8].copy_from_slice(&both.to_le_bytes());
    }

    #[inline]
    fn two_dwords(&self, first: u8) -> u64 {
        u64::from_le_bytes(self.as_bytes()[4 * usize::from(first)..].as_chunks().0[0])
    }

    /// Which way the command's data would travel. For a Fabrics command its type decides.
    #[inline]
    pub fn direction(&self) -> Direction {
        match self.opcode() {
            Opcode::FABRICS => Opcode(self.fabrics_type()).direction(),
            opcode => opcode.direction(),
        }
    }

    /// The opcode.
    #[inline]
    pub fn opcode(&self) -> Opcode {
        Opcode(self.opcode)
    }

    /// Sets the opcode.
    #[inline]
    pub fn set_opcode(&mut self, value: Opcode) {
        self.opcode = value.0;
    }

    /// The part that this command plays in a fused operation.
    #[inline]
    pub fn fuse(&self) -> Fuse {
        match self.flags & FUSE_MASK {
            0 => Fuse::Normal,
            1 => Fuse::First,
            2 => Fuse::Second,
            _ => Fuse::Reserved,
        }
    }

    /// Sets the part that this command plays in a fused operation.
    #[inline]
    pub fn set_fuse(&mut self, value: Fuse) {
        self.flags = self.flags & !FUSE_MASK | value as u8;
    }

    /// The kind of data pointer.
    #[inline]
    pub fn psdt(&self) -> Psdt {
        match self.flags >> PSDT_SHIFT {
            0 => Psdt::Prp,
            1 => Psdt::Sgl,
            2 => Psdt::SglMetadataSegment,
            _ => Psdt::Reserved,
        }
    }

    /// Sets the kind of data pointer.
    #[inline]
    pub fn set_psdt(&mut self, value: Psdt) {
        self.flags = self.flags & !(3 << PSDT_SHIFT) | (value as u8) << PSDT_SHIFT;
    }

    /// The Fabrics command type (byte 4), which overlays the namespace identifier.
    #[inline]
    pub fn fabrics_type(&self) -> u8 {
        self.nsid.get() as u8
    }

    /// Sets the Fabrics command type (byte 4), which overlays the namespace identifier.
    #[inline]
    pub fn set_fabrics_type(&mut self, value: u8) {
        self.nsid.set(self.nsid.get() & !0xff | u32::from(value));
    }

    /// The data pointer.
    #[inline]
    pub fn sgl(&self) -> &SglDescriptor {
        &self.sgl
    }

    /// Sets the data pointer.
    #[inline]
    pub fn set_sgl(&mut self, value: SglDescriptor) {
        self.sgl = value;
    }

    /// The data pointer as PRP entries 1 and 2, which is what it holds under [`Psdt::Prp`].
    #[inline]
    pub fn prps(&self) -> [u64; 2] {
        let prps: [Le64; 2] = zerocopy::transmute!(self.sgl);
        prps.map(Le64::get)
    }

    /// Sets the data pointer to two PRP entries, and its kind to [`Psdt::Prp`].
    #[inline]
    pub fn set_prps(&mut self, prps: [u64; 2]) {
        self.sgl = zerocopy::transmute!(prps.map(Le64::new));
        self.set_psdt(Psdt::Prp);
    }

    accessors! {
        /// The metadata pointer (MPTR), which only PCIe uses.
        metadata, set_metadata: u64,
        /// The command identifier.
        command_id, set_command_id: CommandId,
        /// The namespace identifier.
        nsid, set_nsid: Nsid,
        /// The value of command dword 2.
        cdw2, set_cdw2: u32,
        /// The value of command dword 3.
        cdw3, set_cdw3: u32,
        /// The value of command dword 10.
        cdw10, set_cdw10: u32,
        /// The value of command dword 11.
        cdw11, set_cdw11: u32,
        /// The value of command dword 12.
        cdw12, set_cdw12: u32,
        /// The value of command dword 13.
        cdw13, set_cdw13: u32,
        /// The value of command dword 14.
        cdw14, set_cdw14: u32,
        /// The value of command dword 15.
        cdw15, set_cdw15: u32,
    }
}

/// A command's part in a fused operation (FUSE).
///
/// Base 2.2, figure 91, "Command Dword 0".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fuse {
    /// Not fused.
    #[default]
    Normal = 0,
    /// The first of two commands.
    First = 1,
    /// The second of two commands.
    Second = 2,
    /// The reserved value, which is an invalid field.
    Reserved = 3,
}

/// Whether the data pointer holds PRPs or an SGL (PSDT).
///
/// Base 2.2, figure 91, "Command Dword 0".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Psdt {
    /// Physical region pages, which only PCIe has.
    Prp = 0,
    /// An SGL; any metadata is one contiguous buffer.
    Sgl = 1,
    /// An SGL; any metadata is described by an SGL segment.
    SglMetadataSegment = 2,
    /// The reserved value, which is an invalid field.
    Reserved = 3,
}

wire_struct! {
    /// A completion as it travels: 16 bytes.
    ///
    /// Base 2.2, section 4.2, "Completion Queue Entry".
    pub struct CompletionEntry: 16 {
        result: Le64,
        sq_head: Le16,
        sq_id: Le16,
        command_id: Le16,
        status: Le16,
    }
}

impl CompletionEntry {
    /// A completion whose other fields are zero.
    #[inline]
    pub fn new(command_id: CommandId, status: Status) -> Self {
        let mut entry = Self::default();
        entry.set_command_id(command_id);
        entry.set_status(status);
        entry
    }

    /// The low half of the result.
    #[inline]
    pub fn dword0(&self) -> u32 {
        self.result.get() as u32
    }

    /// Sets the low half of the result.
    #[inline]
    pub fn set_dword0(&mut self, value: u32) {
        self.result.set(self.result.get() & !0xffff_ffff | u64::from(value));
    }

    /// The status.
    #[inline]
    pub fn status(&self) -> Status {
        Status(self.status.get() >> 1)
    }

    /// Sets the status, and leaves the phase tag as it is.
    #[inline]
    pub fn set_status(&mut self, value: Status) {
        self.status.set(value.0 << 1 | u16::from(self.phase()));
    }

    /// The phase tag, which a PCIe controller inverts on each pass through the queue.
    #[inline]
    pub fn phase(&self) -> bool {
        self.status.get() & 1 != 0
    }

    /// Sets the phase tag.
    #[inline]
    pub fn set_phase(&mut self, value: bool) {
        self.status.set(self.status.get() & !1 | u16::from(value));
    }

    accessors! {
        /// The command specific result: dwords 0 and 1.
        result, set_result: u64,
        /// The submission queue head pointer.
        sq_head, set_sq_head: u16,
        /// The submission queue identifier.
        sq_id, set_sq_id: QueueId,
        /// The identifier of the command that completed.
        command_id, set_command_id: CommandId,
    }
}
