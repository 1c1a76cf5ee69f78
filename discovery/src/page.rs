//! Serving any range of a log from entries that are kept elsewhere.

use alloc::{vec, vec::Vec};

use crate::extended::Encode;
use crate::{DiscoveryForm, Entry, Header, HostDiscoveryForm, HostEntry, Record, Records};

/// An extended page notes where every so-manyth entry starts.
const STRIDE: usize = 32;

/// A discovery log or a host discovery log, ready to be read in pieces.
///
/// It copies no entry, and a read encodes only those in its range. Making a basic page costs
/// nothing. Making an extended one looks at each entry once, so keep it between reads.
///
/// ```
/// use nvmeof_discovery::{AddressSubtype, DiscoveryForm, Entry, Log, Page};
///
/// let mut entry = Entry::ip(AddressSubtype::TCP, "192.0.2.1:4420".parse()?, "disks".parse()?);
/// entry.attributes.push_label("rack 7")?;
/// let page = Page::new(1, DiscoveryForm::EXTENDED, vec![&entry]);
/// assert_eq!(Log::parse(&page.emit())?.entries[0].attributes.label(), Some("rack 7"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Page<L> {
    header: Header,
    records: L,
    size: u64,
    /// In an extended page, the offsets of entries 0, `STRIDE`, and so on.
    marks: Option<Vec<u64>>,
}

impl<L: Records<Record: Record<Entry = Entry>>> Page<L> {
    /// A discovery log. Choosing entries that suit the rest of `form` is up to the caller.
    pub fn new(generation: u64, form: DiscoveryForm, records: L) -> Self {
        Self::lay_out(generation, form.bits(), form.contains(DiscoveryForm::EXTENDED), records)
    }
}

impl<L: Records<Record: Record<Entry = HostEntry>>> Page<L> {
    /// A host discovery log.
    pub fn of_hosts(generation: u64, form: HostDiscoveryForm, records: L) -> Self {
        Self::lay_out(generation, form.bits(), true, records)
    }
}

impl<L: Records> Page<L> {
    /// The page's header.
    pub const fn header(&self) -> Header {
        self.header
    }

    /// The entries.
    pub const fn records(&self) -> &L {
        &self.records
    }

    /// The size of the whole page, in bytes.
    pub const fn size(&self) -> u64 {
        self.size
    }

    /// The whole page.
    pub fn emit(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.size as usize];
        self.read_at(0, &mut bytes);
        bytes
    }

    /// Fills `out` with the page from `offset` on, and with zeros past its end.
    pub fn read_at(&self, mut offset: u64, mut out: &mut [u8]) {
        if offset < Header::SIZE as u64 {
            out = fill(out, &self.header.emit()[offset as usize..]);
            offset = Header::SIZE as u64;
        }
        if offset < self.size {
            let extended = self.marks.is_some();
            let (first, mut start) = self.entry_near(offset);
            let mut encoded = Vec::new();
            for entry in entries(&self.records, first) {
                if out.is_empty() {
                    break;
                }
                let end = start + entry.encoded_size(extended) as u64;
                if end > offset {
                    encoded.clear();
                    entry.encode(extended, &mut encoded);
                    out = fill(out, &encoded[offset.saturating_sub(start) as usize..]);
                }
                start = end;
            }
        }
        out.fill(0);
    }

    fn lay_out(generation: u64, flags: u8, extended: bool, records: L) -> Self {
        let entry_count = records.count() as u64;
        let mut header = Header { generation, entry_count, flags, length: 0 };
        let mut size = Header::SIZE as u64;
        if !extended {
            size += entry_count * Entry::SIZE as u64;
            return Self { header, records, size, marks: None };
        }
        let mut marks = Vec::with_capacity(records.count().div_ceil(STRIDE));
        for (index, entry) in entries(&records, 0).enumerate() {
            if index.is_multiple_of(STRIDE) {
                marks.push(size);
            }
            size += entry.encoded_size(true) as u64;
        }
        // A length that the field cannot hold goes unreported.
        header.length = size.try_into().unwrap_or(0);
        Self { header, records, size, marks: Some(marks) }
    }

    /// The index and the offset of an entry that starts at `offset` or shortly before. The offset
    /// lies within the entries.
    fn entry_near(&self, offset: u64) -> (usize, u64) {
        match &self.marks {
            Some(marks) => {
                let mark = marks.partition_point(|&start| start <= offset) - 1;
                (mark * STRIDE, marks[mark])
            }
            None => {
                let within = offset - Header::SIZE as u64;
                ((within / Entry::SIZE as u64) as usize, offset - within % Entry::SIZE as u64)
            }
        }
    }
}

fn entries<L: Records>(
    records: &L,
    first: usize,
) -> impl Iterator<Item = &<L::Record as Record>::Entry> {
    (first..records.count()).map_while(|index| records.record(index)).map(Record::entry)
}

/// Copies as much as fits, and returns the room that is left.
fn fill<'a>(out: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (filled, rest) = out.split_at_mut(out.len().min(bytes.len()));
    filled.copy_from_slice(&bytes[..filled.len()]);
    rest
}
