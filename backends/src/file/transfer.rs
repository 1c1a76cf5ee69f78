//! One read or write, which may take the kernel several calls.

use std::io;
use std::ops::ControlFlow;

use rustix::io::Errno;

use super::disk::Disk;
use super::geometry::SECTOR;
use crate::Buffer;

/// The most that one call is asked to move. It fits a ring entry and keeps the rest aligned.
const MAX_CALL: usize = 1 << 30;

/// How often a transfer may be told to try again before that counts as its error.
const RETRIES: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    Write,
}

pub(super) struct Transfer {
    direction: Direction,
    offset: u64,
    buffer: Buffer,
    moved: usize,
    retries: u8,
    max_call: usize,
}

impl Transfer {
    pub(super) fn new(direction: Direction, offset: u64, buffer: Buffer) -> Self {
        Self { direction, offset, buffer, moved: 0, retries: 0, max_call: MAX_CALL }
    }

    /// Makes every call come out short.
    #[cfg(test)]
    pub(super) fn in_calls_of(self, bytes: Option<usize>) -> Self {
        Self { max_call: bytes.unwrap_or(self.max_call), ..self }
    }

    pub(super) fn direction(&self) -> Direction {
        self.direction
    }

    /// Whether `disk` needs a glance before this write, or after this read.
    pub(super) fn needs_glance(&self, disk: &Disk) -> bool {
        // Truncation leaves zeros up to the end of each sector that it has touched.
        let may_be_cut = || self.buffer.chunks(SECTOR as usize).any(|it| it.last() == Some(&0));
        !disk.watch.has_had_its_glances() || self.direction == Direction::Read && may_be_cut()
    }

    /// What the next call should move, and to or from where in the file.
    pub(super) fn next_call(&mut self) -> (Direction, u64, &mut [u8]) {
        let length = (self.buffer.len() - self.moved).min(self.max_call);
        (self.direction, self.offset + self.moved as u64, &mut self.buffer[self.moved..][..length])
    }

    /// Takes the result of a call, and says whether another is needed.
    pub(super) fn advance(&mut self, result: Result<usize, Errno>) -> ControlFlow<io::Result<()>> {
        match result {
            Ok(count) if self.moved + count >= self.buffer.len() => {
                return ControlFlow::Break(Ok(()));
            }
            Ok(0) => return ControlFlow::Break(Err(io::ErrorKind::UnexpectedEof.into())),
            Ok(count) => self.moved += count,
            Err(Errno::INTR | Errno::AGAIN) if self.retries < RETRIES => self.retries += 1,
            Err(errno) => return ControlFlow::Break(Err(errno.into())),
        }
        ControlFlow::Continue(())
    }

    pub(super) fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub(super) fn take_buffer(&mut self) -> Buffer {
        std::mem::take(&mut self.buffer)
    }

    /// Moves it out, as far as it has come.
    pub(super) fn take(&mut self) -> Self {
        Self { buffer: self.take_buffer(), ..*self }
    }

    /// Carries it out with blocking calls.
    pub(super) fn run(mut self, disk: &Disk) -> io::Result<Buffer> {
        loop {
            if self.direction == Direction::Write {
                if self.needs_glance(disk) {
                    disk.glance();
                }
                disk.watch.check()?;
            }
            let result = match self.next_call() {
                (Direction::Read, offset, bytes) => rustix::io::pread(&*disk.file, bytes, offset),
                (Direction::Write, offset, bytes) => rustix::io::pwrite(&*disk.file, bytes, offset),
            };
            if let ControlFlow::Break(result) = self.advance(result) {
                if self.direction == Direction::Read && self.needs_glance(disk) {
                    disk.glance();
                }
                return result.map(|()| self.buffer);
            }
        }
    }
}
