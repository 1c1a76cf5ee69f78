//! What subsystems' and hosts' entries share: 1,024 bytes and, when extended, a tail of attributes.

use alloc::vec::Vec;

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Attributes, Entry, EntryError};

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct TailLayout {
    tel: U32,
    numexat: U16,
    reserved: [u8; 2],
}

/// The size of an extended entry without attributes.
pub(crate) const MIN_EXTENDED: usize = Entry::SIZE + size_of::<TailLayout>();
pub(crate) const MAX_EXTENDED: usize = MIN_EXTENDED + Attributes::MAX_SIZE;

const _: () = assert!(MIN_EXTENDED == 1032 && MAX_EXTENDED == 4096);

/// Cannot be named outside this crate, which seals `Record::Entry`.
pub trait Encode {
    fn fixed_part(&self) -> [u8; Entry::SIZE];

    fn tail(&self) -> &Attributes;

    fn encoded_size(&self, extended: bool) -> usize {
        if extended { MIN_EXTENDED + self.tail().as_bytes().len() } else { Entry::SIZE }
    }

    fn encode(&self, extended: bool, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.fixed_part());
        if extended {
            let tail = TailLayout {
                tel: U32::new(self.encoded_size(true) as u32),
                numexat: U16::new(self.tail().iter().count() as u16),
                reserved: [0; _],
            };
            out.extend_from_slice(tail.as_bytes());
            out.extend_from_slice(self.tail().as_bytes());
        }
    }
}

impl Encode for Entry {
    fn fixed_part(&self) -> [u8; Entry::SIZE] {
        self.emit()
    }

    fn tail(&self) -> &Attributes {
        &self.attributes
    }
}

impl Entry {
    /// Takes one entry off the front of `bytes`.
    pub(crate) fn take(bytes: &mut &[u8], extended: bool) -> Result<Self, EntryError> {
        let (fixed, rest) = bytes.split_first_chunk().ok_or(EntryError::Truncated)?;
        *bytes = rest;
        let attributes = if extended { take_tail(bytes)? } else { Attributes::default() };
        Ok(Self { attributes, ..Self::parse(fixed)? })
    }
}

fn take_tail(bytes: &mut &[u8]) -> Result<Attributes, EntryError> {
    let (tail, rest) = TailLayout::ref_from_prefix(bytes).map_err(|_| EntryError::Truncated)?;
    let mismatch = EntryError::Length(tail.tel.get());
    let size = (tail.tel.get() as usize).checked_sub(MIN_EXTENDED).ok_or(mismatch)?;
    let (attributes, rest) = rest.split_at_checked(size).ok_or(EntryError::Truncated)?;
    *bytes = rest;
    Attributes::parse(attributes, tail.numexat.get(), mismatch)
}

/// Whether the entry at the front of an extended discovery log has a tail.
///
/// Such a log may mix both forms, and nothing marks which is which. But what follows a basic entry
/// is nothing, zeros, or another entry, whose third byte (SUBTYPE) is never zero.
pub(crate) fn has_tail(bytes: &[u8]) -> bool {
    let length = bytes.get(Entry::SIZE..).and_then(<[u8]>::first_chunk);
    length.is_some_and(|&length| (1..1 << 16).contains(&u32::from_le_bytes(length)))
}
