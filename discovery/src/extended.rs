//! What subsystems' and hosts' entries share: 1,024 bytes and, when extended, a tail of attributes.

use alloc::vec::Vec;

use nom::Parser;
use nom::bytes::complete::take;
use nom::number::complete::{le_u16, le_u32};

use crate::attributes::attribute;
use crate::{Attributes, Entry, EntryError};

/// The size of an extended entry without attributes. It adds TEL, NUMEXAT and two reserved bytes.
pub(crate) const MIN_EXTENDED: usize = Entry::SIZE + 8;
pub(crate) const MAX_EXTENDED: usize = MIN_EXTENDED + Attributes::MAX_SIZE;

const _: () = assert!(MIN_EXTENDED == 1032 && MAX_EXTENDED == 4096);

/// The bytes that are left, and what came before them.
pub(crate) type Parsed<'a, T, E = EntryError> = Result<(&'a [u8], T), E>;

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
            out.extend((self.encoded_size(true) as u32).to_le_bytes());
            out.extend((self.tail().iter().count() as u16).to_le_bytes());
            out.extend([0; 2]);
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

/// Reads `count` entries with `one`. It and `fail` are given the position of the entry.
pub(crate) fn entries<'a, T, E>(
    mut bytes: &'a [u8],
    count: u64,
    one: impl Fn(usize, &'a [u8]) -> Parsed<'a, T>,
    fail: impl Fn(usize, EntryError) -> E,
) -> Parsed<'a, Vec<T>, E> {
    // The count sizes nothing: the list grows only as bytes are used up.
    let mut entries = Vec::new();
    for index in (0..).take_while(|&index| (index as u64) < count) {
        let (rest, entry) = one(index, bytes).map_err(|cause| fail(index, cause))?;
        entries.push(entry);
        bytes = rest;
    }
    Ok((bytes, entries))
}

pub(crate) fn entry(bytes: &[u8], extended: bool) -> Parsed<'_, Entry> {
    let (fixed, rest) = bytes.split_first_chunk().ok_or(EntryError::Truncated)?;
    let (rest, attributes) = if extended { tail(rest)? } else { (rest, Attributes::default()) };
    Ok((rest, Entry { attributes, ..Entry::parse(fixed)? }))
}

/// What follows the entry at the front, whether or not that is valid.
pub(crate) fn after_entry(bytes: &[u8], extended: bool) -> &[u8] {
    let tel = bytes.get(Entry::SIZE..).and_then(<[u8]>::first_chunk).filter(|_| extended);
    bytes
        .get(tel.map_or(Entry::SIZE, |&tel| u32::from_le_bytes(tel) as usize)..)
        .unwrap_or_default()
}

fn tail(bytes: &[u8]) -> Parsed<'_, Attributes> {
    let truncated = |_: nom::Err<()>| EntryError::Truncated;
    let (rest, (tel, numexat, _)) = (le_u32, le_u16, take(2u8)).parse(bytes).map_err(truncated)?;
    let mismatch = EntryError::Length(tel);
    let size = (tel as usize).checked_sub(MIN_EXTENDED).ok_or(mismatch)?;
    let (rest, mut list) = take(size).parse(rest).map_err(truncated)?;
    let mut attributes = Attributes::default();
    for _ in 0..numexat {
        let (later, (kind, value)) = attribute(list).map_err(|_| mismatch)?;
        attributes.push(kind, value)?;
        list = later;
    }
    if list.is_empty() { Ok((rest, attributes)) } else { Err(mismatch) }
}

/// Whether the entry at the front of an extended discovery log has a tail.
///
/// Such a log may mix both forms, and nothing marks which is which. But what follows a basic entry
/// is nothing, zeros, or another entry, whose third byte (SUBTYPE) is never zero.
pub(crate) fn has_tail(bytes: &[u8]) -> bool {
    let length = bytes.get(Entry::SIZE..).and_then(<[u8]>::first_chunk);
    length.is_some_and(|&length| (1..1 << 16).contains(&u32::from_le_bytes(length)))
}
