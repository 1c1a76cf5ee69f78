//! The log page: a header, then entries.

use alloc::{vec, vec::Vec};

use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Entry, LogError};

/// The start of the log page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Changes whenever the log does (GENCTR).
    pub generation: u64,
    /// How many entries follow (NUMREC). A peer can claim any number.
    pub entry_count: u64,
}

/// The fields of the header. The rest of it is zero.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct HeaderLayout {
    genctr: U64,
    numrec: U64,
    recfmt: U16,
    reserved: [u8; 2],
}

const _: () = assert!(size_of::<HeaderLayout>() == Header::MIN_SIZE);

impl Header {
    /// The size on the wire, in bytes. The first entry starts here.
    pub const SIZE: usize = 1024;
    /// The fewest bytes that [`parse`](Self::parse) needs.
    pub const MIN_SIZE: usize = 20;

    /// Reads the start of a log page.
    pub fn parse(bytes: &[u8]) -> Result<Self, LogError> {
        let (layout, _) =
            HeaderLayout::ref_from_prefix(bytes).map_err(|_| LogError::ShortHeader(bytes.len()))?;
        match layout.recfmt.get() {
            0 => Ok(Self { generation: layout.genctr.get(), entry_count: layout.numrec.get() }),
            format => Err(LogError::RecordFormat(format)),
        }
    }

    /// The bytes to send.
    pub fn emit(&self) -> [u8; Self::SIZE] {
        let layout = HeaderLayout {
            genctr: self.generation.into(),
            numrec: self.entry_count.into(),
            recfmt: U16::ZERO,
            reserved: [0; _],
        };
        let mut bytes = [0; Self::SIZE];
        bytes[..Self::MIN_SIZE].copy_from_slice(layout.as_bytes());
        bytes
    }

    /// The size of the whole log in bytes, unless that overflows. Apply a limit of your own before
    /// you allocate it.
    pub fn log_size(&self) -> Option<u64> {
        self.entry_count.checked_mul(Entry::SIZE as u64)?.checked_add(Self::SIZE as u64)
    }
}

/// A whole discovery log page.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Log {
    /// Changes whenever the log does (GENCTR).
    pub generation: u64,
    /// The entries. Hosts read them in pieces, so keep their order within a generation.
    pub entries: Vec<Entry>,
}

impl Log {
    /// Reads a log page. Bytes after the last entry are ignored.
    ///
    /// One bad entry fails it all; use [`Header::parse`] and [`Entry::parse`] to skip such entries.
    pub fn parse(bytes: &[u8]) -> Result<Self, LogError> {
        let header = Header::parse(bytes)?;
        let (present, _) = bytes.get(Header::SIZE..).unwrap_or_default().as_chunks();
        let claimed = header.entry_count;
        let entries = usize::try_from(claimed)
            .ok()
            .and_then(|count| present.get(..count))
            .ok_or(LogError::MissingEntries { claimed, present: present.len() })?
            .iter()
            .enumerate()
            .map(|(index, entry)| {
                Entry::parse(entry).map_err(|cause| LogError::Entry { index, cause })
            })
            .collect::<Result<_, _>>()?;
        Ok(Self { generation: header.generation, entries })
    }

    /// The whole page.
    pub fn emit(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.size()];
        self.read_at(0, &mut bytes);
        bytes
    }

    /// The page's header.
    pub fn header(&self) -> Header {
        Header { generation: self.generation, entry_count: self.entries.len() as u64 }
    }

    /// The size of the whole page, in bytes.
    pub fn size(&self) -> usize {
        Header::SIZE + self.entries.len() * Entry::SIZE
    }

    /// Fills `out` with the page from `offset` on, and with zeros past its end. Only the entries
    /// in that range are encoded.
    pub fn read_at(&self, offset: u64, mut out: &mut [u8]) {
        // The header is as large as an entry, so the page is a row of equal records.
        const _: () = assert!(Header::SIZE == Entry::SIZE);
        let mut index = offset / Entry::SIZE as u64;
        let mut skip = (offset % Entry::SIZE as u64) as usize;
        while !out.is_empty()
            && let Some(record) = self.record(index)
        {
            let (filled, rest) = out.split_at_mut(out.len().min(Entry::SIZE - skip));
            filled.copy_from_slice(&record[skip..skip + filled.len()]);
            (out, index, skip) = (rest, index + 1, 0);
        }
        out.fill(0);
    }

    fn record(&self, index: u64) -> Option<[u8; Entry::SIZE]> {
        match usize::try_from(index).ok()? {
            0 => Some(self.header().emit()),
            index => self.entries.get(index - 1).map(Entry::emit),
        }
    }
}
