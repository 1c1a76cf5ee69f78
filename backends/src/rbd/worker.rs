//! One worker's I/O on an image.

use std::io;
use std::ops::Range;

use super::ffi::Request;
use super::lease::Lease;
use crate::bounds::{span, within};
use crate::{BlockIo, Buffer};

/// librbd starts a request for every object of a range at once.
const BULK: u64 = 64 << 20;

pub(super) struct RbdIo {
    pub(super) lease: Lease,
    pub(super) is_snapshot: bool,
}

impl RbdIo {
    async fn run(&self, request: Request) -> io::Result<Vec<u8>> {
        let (session, is_read) = (self.lease.session()?, matches!(request, Request::Read { .. }));
        match session.run(request).await {
            // Ceph's words for "blocklisted", and for "you have lost the lock".
            Err(error) if matches!(error.raw_os_error(), Some(libc::ESHUTDOWN | libc::EROFS)) => {
                self.lease.end(&session);
                Err(self.lease.lost())
            }
            Err(_) if session.is_abandoned() => Err(self.lease.lost()),
            // librbd makes up zeros for whatever it does not find, at times without asking Ceph.
            Ok(data) if is_read && (self.is_snapshot || is_zeros(&data)) => {
                self.lease.confirm(&session).await.map(|()| data)
            }
            outcome => outcome,
        }
    }

    async fn in_pieces(
        &self,
        range: Range<u64>,
        each: impl Fn(Range<u64>) -> Request,
    ) -> io::Result<()> {
        let range = within(range, self.lease.size())?;
        for start in range.clone().step_by(BULK as usize) {
            self.run(each(start..range.end.min(start + BULK))).await?;
        }
        Ok(())
    }
}

fn is_zeros(data: &[u8]) -> bool {
    data.chunks(512).all(|block| *block == [0; 512][..block.len()])
}

impl BlockIo for RbdIo {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        span(offset, buffer.len() as u64, self.lease.size())?;
        let data = self.run(Request::Read { offset, length: buffer.len() }).await?;
        buffer.copy_from_slice(&data);
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        span(offset, data.len() as u64, self.lease.size())?;
        self.run(Request::Write { offset, data: data.to_vec() }).await.map(drop)
    }

    /// With no cache, Ceph completes a write only once it is durable.
    async fn flush(&self) -> io::Result<()> {
        if self.lease.has_failed() && !self.is_snapshot { Err(self.lease.lost()) } else { Ok(()) }
    }

    async fn write_zeroes(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        self.in_pieces(range, |range| Request::WriteZeroes { range, deallocate }).await
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.in_pieces(range, Request::Discard).await
    }
}
