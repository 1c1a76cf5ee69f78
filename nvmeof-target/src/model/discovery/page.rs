//! Any range of a log that is put together from shared pieces.

use nvmeof_discovery::{DiscoveryForm, Entry, Header, HostEntry, Page};

use super::Section;
use super::offer::Run;
use crate::completion::copy_prefix;

const HEADER: u64 = Header::SIZE as u64;

/// Neighbouring entries of a log, in one form.
pub(super) enum Piece<'a> {
    Own(&'a Run, DiscoveryForm),
    Others(&'a Section<Entry>, DiscoveryForm),
    Hosts(&'a Section<HostEntry>),
}

/// Fills `out`, which is all zeros, from `offset` on. A log can shrink between two reads, so any
/// offset is valid.
pub(super) fn read(
    (generation, flags): (u64, u8),
    pieces: &[Piece<'_>],
    offset: u64,
    out: &mut [u8],
) {
    let (mut start, mut entry_count) = (HEADER, 0);
    for piece in pieces {
        let end = start + piece.size();
        let room =
            usize::try_from(start.saturating_sub(offset)).ok().and_then(|at| out.get_mut(at..));
        if let Some(room) = room.filter(|room| !room.is_empty() && offset < end) {
            let skip = offset.saturating_sub(start);
            let length = (end - start - skip).min(room.len() as u64);
            piece.read_at(skip, &mut room[..length as usize]);
        }
        (start, entry_count) = (end, entry_count + piece.count());
    }
    if offset < HEADER {
        let length = start.try_into().unwrap_or(0);
        let mut header = Header::new(generation, entry_count);
        header.flags = flags;
        header.length = length;
        copy_prefix(out, &header.emit()[offset as usize..]);
    }
}

impl Piece<'_> {
    fn count(&self) -> u64 {
        let count = match self {
            Self::Own(run, _) => run.len(),
            Self::Others(section, _) => section.entries().len(),
            Self::Hosts(section) => section.entries().len(),
        };
        count as u64
    }

    fn size(&self) -> u64 {
        match self {
            Self::Own(run, form) => self.count() * entry_size(run, *form),
            Self::Others(section, form) if is_extended(*form) => section.extended().size() - HEADER,
            Self::Others(..) => self.count() * Entry::SIZE as u64,
            Self::Hosts(section) => section.extended().size() - HEADER,
        }
    }

    /// `out` ends within the piece.
    fn read_at(&self, offset: u64, out: &mut [u8]) {
        match self {
            Self::Own(run, form) => {
                let size = entry_size(run, *form);
                let wanted = offset / size..(offset + out.len() as u64).div_ceil(size);
                let entries: Vec<_> = wanted.map(|index| run.entry(index as usize)).collect();
                Page::new(0, *form, entries).read_at(HEADER + offset % size, out);
            }
            Self::Others(section, form) if is_extended(*form) => {
                section.extended().read_at(HEADER + offset, out);
            }
            Self::Others(section, form) => {
                Page::new(0, *form, section.entries()).read_at(HEADER + offset, out);
            }
            Self::Hosts(section) => section.extended().read_at(HEADER + offset, out),
        }
    }
}

fn is_extended(form: DiscoveryForm) -> bool {
    form.contains(DiscoveryForm::EXTENDED)
}

/// The entries of a run have the same attributes, and so the same size.
fn entry_size(run: &Run, form: DiscoveryForm) -> u64 {
    Page::new(0, form, std::slice::from_ref(run.common())).size() - HEADER
}
