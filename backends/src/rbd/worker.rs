//! One worker's I/O on an image.

use std::io;
use std::ops::Range;

use super::ffi::Request;
use super::gate::{Gate, cut_off};
use crate::bounds::{span, within};
use crate::{BlockIo, Buffer};

/// librbd starts a request for every object of a range at once.
const BULK: u64 = 64 << 20;

pub(super) struct RbdIo(pub(super) Gate);

impl RbdIo {
    async fn run(&self, request: Request) -> io::Result<Vec<u8>> {
        let session = self.0.session()?;
        match session.run(request).await {
            // Ceph's word for "blocklisted".
            Err(error) if error.raw_os_error() == Some(libc::ESHUTDOWN) => {
                self.0.end(&session);
                Err(cut_off())
            }
            outcome => outcome,
        }
    }

    async fn in_pieces(
        &self,
        range: Range<u64>,
        each: impl Fn(Range<u64>) -> Request,
    ) -> io::Result<()> {
        let range = within(range, self.0.size())?;
        for start in range.clone().step_by(BULK as usize) {
            self.run(each(start..range.end.min(start + BULK))).await?;
        }
        Ok(())
    }
}

impl BlockIo for RbdIo {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        span(offset, buffer.len() as u64, self.0.size())?;
        let data = self.run(Request::Read { offset, length: buffer.len() }).await?;
        buffer.copy_from_slice(&data);
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        span(offset, data.len() as u64, self.0.size())?;
        self.run(Request::Write { offset, data: data.to_vec() }).await.map(drop)
    }

    /// With no cache, Ceph completes a write only once it is durable.
    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    async fn write_zeroes(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        self.in_pieces(range, |range| Request::WriteZeroes { range, deallocate }).await
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.in_pieces(range, Request::Discard).await
    }
}
