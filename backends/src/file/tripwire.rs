//! Shows whether a file has ever been truncated, even if it has its length again.
//!
//! A page of a private mapping that has been written to no longer follows the file. Writes and holes
//! leave it alone, as every running program's data relies on, but truncation takes it away. So one
//! such page, at the end of the file, holds a random mark.
//!
//! Only the kernel touches the page. It gets an error where this process would get `SIGBUS`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::param::page_size;
use uuid::Uuid;

#[derive(Debug)]
pub(super) struct Tripwire {
    page: MmapRaw,
    mark: u32,
}

impl Tripwire {
    /// Marks the page that has the last of the first `size` bytes of `file`, which is not changed.
    pub(super) fn set(file: &File, size: u64) -> io::Result<Self> {
        let length = page_size();
        let offset = size.saturating_sub(1) & !(length as u64 - 1);
        // SAFETY: no reference to the page is ever made, so changes to the file cannot break one.
        let page = unsafe { MmapOptions::new().offset(offset).len(length).map_copy(file) }?;
        let this = Self { page: page.into(), mark: Uuid::new_v4().as_fields().0 | 1 };
        // This only prevents reading ahead.
        let _ = this.page.advise(Advice::Random);

        let (reader, mut writer) = io::pipe()?;
        writer.write_all(&this.mark.to_ne_bytes())?;
        // SAFETY: the page is this value's own, and nothing refers to it.
        if unsafe {
            libc::read(reader.as_raw_fd(), this.page.as_mut_ptr().cast(), size_of::<u32>())
        } < 0
        {
            return Err(io::Error::last_os_error());
        }
        // Direct writes are faster while the file has nothing in the page cache.
        let length = NonZeroU64::new(length as u64);
        let _ = rustix::fs::fadvise(file, offset, length, rustix::fs::Advice::DontNeed);
        if this.is_intact() { Ok(this) } else { Err(io::ErrorKind::Unsupported.into()) }
    }

    /// Takes one system call, which reaches the file system only once the mark is gone.
    pub(super) fn is_intact(&self) -> bool {
        // With nobody to wake or move, this only compares.
        let compare = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
        let word = self.page.as_ptr();
        // SAFETY: the call reads one word of the page, and fails if that cannot be read.
        let result = unsafe {
            libc::syscall(libc::SYS_futex, word, compare, 0usize, 0usize, word, self.mark)
        };
        result == 0
    }
}
