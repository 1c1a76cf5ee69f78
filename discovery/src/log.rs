//! Whole log pages that own their entries.

use alloc::vec::Vec;

use crate::extended::{Parsed, entries, entry, has_tail};
use crate::{
    DiscoveryForm, Entry, EntryError, Header, HostDiscoveryForm, HostEntry, LogError, Page,
};

/// A whole discovery log page.
///
/// Base 2.2, figure 297, "Discovery Log Page".
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Log {
    /// Changes whenever the log does (GENCTR).
    pub generation: u64,
    /// The entries. Hosts read them in pieces, so keep their order within a generation.
    pub entries: Vec<Entry>,
}

impl Log {
    /// A log of these entries.
    pub const fn new(generation: u64, entries: Vec<Entry>) -> Self {
        Self { generation, entries }
    }

    /// Reads a log page of any form. Bytes after the last entry are ignored.
    ///
    /// One bad entry fails it all; use [`Header::parse`] and [`Entry::parse`] to skip such entries.
    pub fn parse(bytes: &[u8]) -> Result<Self, LogError> {
        let header = Header::parse(bytes)?;
        let extended = header.form().contains(DiscoveryForm::EXTENDED);
        let entries = parse_entries(&header, extended, bytes, |_, rest| {
            entry(rest, extended && has_tail(rest))
        })?;
        Ok(Self { generation: header.generation, entries })
    }

    /// The log in the given form, to serve from.
    pub fn page(&self, form: DiscoveryForm) -> Page<&[Entry]> {
        Page::new(self.generation, form, &self.entries)
    }

    /// The whole page, in the basic form.
    pub fn emit(&self) -> Vec<u8> {
        self.basic().emit()
    }

    /// The header of the basic form.
    pub fn header(&self) -> Header {
        self.basic().header()
    }

    /// The size of the basic form, in bytes.
    pub fn size(&self) -> usize {
        self.basic().size() as usize
    }

    /// Fills `out` with the basic form from `offset` on, and with zeros past its end. Only the
    /// entries in that range are encoded.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) {
        self.basic().read_at(offset, out);
    }

    fn basic(&self) -> Page<&[Entry]> {
        self.page(DiscoveryForm::empty())
    }
}

/// A whole host discovery log page: the hosts that have registered.
///
/// Base 2.2, figure 301, "Host Discovery Log Page".
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct HostLog {
    /// Changes whenever the log does (GENCTR).
    pub generation: u64,
    /// The entries.
    pub entries: Vec<HostEntry>,
}

impl HostLog {
    /// A log of these entries.
    pub const fn new(generation: u64, entries: Vec<HostEntry>) -> Self {
        Self { generation, entries }
    }

    /// Reads a log page. Bytes after the last entry are ignored, and one bad entry fails it all.
    pub fn parse(bytes: &[u8]) -> Result<Self, LogError> {
        let header = Header::parse(bytes)?;
        let entries = parse_entries(&header, true, bytes, |_, rest| {
            let (rest, entry) = entry(rest, true)?;
            Ok((rest, HostEntry::from_entry(entry)?))
        })?;
        Ok(Self { generation: header.generation, entries })
    }

    /// The log in the given form, to serve from.
    pub fn page(&self, form: HostDiscoveryForm) -> Page<&[HostEntry]> {
        Page::of_hosts(self.generation, form, &self.entries)
    }

    /// The whole page, with no flags in its header.
    pub fn emit(&self) -> Vec<u8> {
        self.page(HostDiscoveryForm::empty()).emit()
    }
}

fn parse_entries<'a, T>(
    header: &Header,
    extended: bool,
    page: &'a [u8],
    one: impl Fn(usize, &'a [u8]) -> Parsed<'a, T>,
) -> Result<Vec<T>, LogError> {
    let (claimed, length) = (header.entry_count, header.length);
    let mut end = page.len();
    if extended && length != 0 {
        let size = header.host_log_size().ok_or(LogError::Length { length, entries: claimed })?;
        end = end.min(size as usize);
    }
    let fail = |index, cause| match cause {
        EntryError::Truncated => LogError::MissingEntries { claimed, present: index },
        cause => LogError::Entry { index, cause },
    };
    Ok(entries(page.get(Header::SIZE..end).unwrap_or_default(), claimed, one, fail)?.1)
}
