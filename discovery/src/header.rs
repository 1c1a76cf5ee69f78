//! The start of either log page.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::extended::MAX_EXTENDED;
use crate::{DiscoveryForm, Entry, HostDiscoveryForm, LogError};

/// The start of the discovery log or the host discovery log.
///
/// Base 2.2, figures 297 and 301.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Header {
    /// Changes whenever the log does (GENCTR).
    pub generation: u64,
    /// How many entries follow (NUMREC). A peer can claim any number.
    pub entry_count: u64,
    /// See [`form`](Self::form) and [`host_form`](Self::host_form) (DLPF or HDLPF).
    pub flags: u8,
    /// The size of the whole log in bytes, or zero if it is not reported (TDLPL or THDLPL).
    pub length: u32,
}

/// The fields of the header. The rest of it is zero.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct HeaderLayout {
    genctr: U64,
    numrec: U64,
    recfmt: U16,
    flags: u8,
    reserved: u8,
    length: U32,
}

const _: () = assert!(size_of::<HeaderLayout>() == Header::FIELDS_SIZE);

impl Header {
    /// The size on the wire, in bytes. The first entry starts here.
    pub const SIZE: usize = 1024;
    /// The fewest bytes that [`parse`](Self::parse) needs. They do not reach `length`.
    pub const MIN_SIZE: usize = 20;
    /// How many bytes hold all the fields.
    pub const FIELDS_SIZE: usize = 24;

    /// The header of a log in the basic form, which reports no length.
    pub const fn new(generation: u64, entry_count: u64) -> Self {
        Self { generation, entry_count, flags: 0, length: 0 }
    }

    /// Reads the start of a log page.
    pub fn parse(bytes: &[u8]) -> Result<Self, LogError> {
        let fields = bytes.get(..Self::FIELDS_SIZE).or(bytes.get(..Self::MIN_SIZE));
        let fields = fields.ok_or(LogError::ShortHeader(bytes.len()))?;
        let mut layout = HeaderLayout::new_zeroed();
        layout.as_mut_bytes()[..fields.len()].copy_from_slice(fields);
        match layout.recfmt.get() {
            0 => Ok(Self {
                generation: layout.genctr.get(),
                entry_count: layout.numrec.get(),
                flags: layout.flags,
                length: layout.length.get(),
            }),
            format => Err(LogError::RecordFormat(format)),
        }
    }

    /// The bytes to send.
    pub fn emit(&self) -> [u8; Self::SIZE] {
        let layout = HeaderLayout {
            genctr: self.generation.into(),
            numrec: self.entry_count.into(),
            flags: self.flags,
            length: self.length.into(),
            ..FromZeros::new_zeroed()
        };
        let mut bytes = [0; Self::SIZE];
        bytes[..Self::FIELDS_SIZE].copy_from_slice(layout.as_bytes());
        bytes
    }

    /// The form of a discovery log.
    pub const fn form(&self) -> DiscoveryForm {
        DiscoveryForm::from_bits_retain(self.flags)
    }

    /// The form of a host discovery log.
    pub const fn host_form(&self) -> HostDiscoveryForm {
        HostDiscoveryForm::from_bits_retain(self.flags)
    }

    /// The size of a whole discovery log in bytes, unless that overflows or the header contradicts
    /// itself. Apply a limit of your own before you allocate it.
    pub fn log_size(&self) -> Option<u64> {
        if self.form().contains(DiscoveryForm::EXTENDED) {
            self.host_log_size()
        } else {
            self.size_with(Entry::SIZE)
        }
    }

    /// Like [`log_size`](Self::log_size), for a host discovery log.
    pub fn host_log_size(&self) -> Option<u64> {
        if self.entry_count == 0 {
            return Some(Self::SIZE as u64);
        }
        let possible = self.size_with(Entry::SIZE)?..=self.size_with(MAX_EXTENDED)?;
        Some(self.length.into()).filter(|length| possible.contains(length))
    }

    fn size_with(&self, entry_size: usize) -> Option<u64> {
        self.entry_count.checked_mul(entry_size as u64)?.checked_add(Self::SIZE as u64)
    }
}
