//! Whole log pages that own their entries.

use alloc::vec::Vec;

use crate::extended::{after_entry, entry, has_tail};
use crate::{
    DiscoveryForm, Entry, EntryError, Header, HostDiscoveryForm, HostEntry, LogError, OddEntry,
    Page,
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
    /// Those that [`parse_leniently`](Self::parse_leniently) has left out. They are not served.
    pub odd: Vec<OddEntry>,
}

impl Log {
    /// A log of these entries.
    pub const fn new(generation: u64, entries: Vec<Entry>) -> Self {
        Self { generation, entries, odd: Vec::new() }
    }

    /// Reads a log page of any form. Bytes after the last entry are ignored.
    ///
    /// One bad entry fails it all.
    pub fn parse(bytes: &[u8]) -> Result<Self, LogError> {
        Self::parse_with(bytes, refuse)
    }

    /// The same, but an entry that is not valid goes to [`odd`](Self::odd) and spoils no other.
    pub fn parse_leniently(bytes: &[u8]) -> Result<Self, LogError> {
        let mut odd = Vec::new();
        let log = Self::parse_with(bytes, keep_in(&mut odd))?;
        Ok(Self { odd, ..log })
    }

    fn parse_with(bytes: &[u8], on_odd: impl OnOdd) -> Result<Self, LogError> {
        let header = Header::parse(bytes)?;
        let extended = header.form().contains(DiscoveryForm::EXTENDED);
        let has_tail = |rest: &[u8]| extended && has_tail(rest);
        let entries = parse_entries(&header, extended, bytes, has_tail, Ok, on_odd)?;
        Ok(Self::new(header.generation, entries))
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
    /// Those that [`parse_leniently`](Self::parse_leniently) has left out. They are not served.
    pub odd: Vec<OddEntry>,
}

impl HostLog {
    /// A log of these entries.
    pub const fn new(generation: u64, entries: Vec<HostEntry>) -> Self {
        Self { generation, entries, odd: Vec::new() }
    }

    /// Reads a log page. Bytes after the last entry are ignored, and one bad entry fails it all.
    pub fn parse(bytes: &[u8]) -> Result<Self, LogError> {
        Self::parse_with(bytes, refuse)
    }

    /// The same, but an entry that is not valid goes to [`odd`](Self::odd) and spoils no other.
    pub fn parse_leniently(bytes: &[u8]) -> Result<Self, LogError> {
        let mut odd = Vec::new();
        let log = Self::parse_with(bytes, keep_in(&mut odd))?;
        Ok(Self { odd, ..log })
    }

    fn parse_with(bytes: &[u8], on_odd: impl OnOdd) -> Result<Self, LogError> {
        let header = Header::parse(bytes)?;
        let entries = parse_entries(&header, true, bytes, |_| true, HostEntry::from_entry, on_odd)?;
        Ok(Self::new(header.generation, entries))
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

/// What becomes of an entry that is not valid.
trait OnOdd: FnMut(OddEntry) -> Result<(), LogError> {}

impl<F: FnMut(OddEntry) -> Result<(), LogError>> OnOdd for F {}

fn refuse(OddEntry { index, cause, .. }: OddEntry) -> Result<(), LogError> {
    Err(LogError::Entry { index, cause })
}

fn keep_in(all: &mut Vec<OddEntry>) -> impl OnOdd {
    |odd| {
        all.push(odd);
        Ok(())
    }
}

fn parse_entries<T>(
    header: &Header,
    extended: bool,
    page: &[u8],
    has_tail: impl Fn(&[u8]) -> bool,
    convert: impl Fn(Entry) -> Result<T, EntryError>,
    mut on_odd: impl OnOdd,
) -> Result<Vec<T>, LogError> {
    let (claimed, length) = (header.entry_count, header.length);
    let mut end = page.len();
    if extended && length != 0 {
        let size = header.host_log_size().ok_or(LogError::Length { length, entries: claimed })?;
        end = end.min(size as usize);
    }
    // The count sizes nothing: the list grows only as bytes are used up.
    let (mut bytes, mut entries) = (page.get(Header::SIZE..end).unwrap_or_default(), Vec::new());
    for index in (0..).take_while(|&index| (index as u64) < claimed) {
        let has_tail = has_tail(bytes);
        match entry(bytes, has_tail).and_then(|(_, entry)| convert(entry)) {
            Ok(entry) => entries.push(entry),
            Err(EntryError::Truncated) => {
                return Err(LogError::MissingEntries { claimed, present: index });
            }
            // Nothing else tells where the next one starts.
            Err(cause @ EntryError::Length(_)) => {
                let hidden = claimed - index as u64 - 1;
                on_odd(OddEntry { hidden, ..OddEntry::new(index, bytes, cause) })?;
                break;
            }
            Err(cause) => on_odd(OddEntry::new(index, bytes, cause))?,
        }
        bytes = after_entry(bytes, has_tail);
    }
    Ok(entries)
}
