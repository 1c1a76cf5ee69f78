//! A disk that stores nothing.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;

use async_trait::async_trait;
use nvmeof_io::Pool;

use crate::{Backend, BlockIo, Buffer, Handle, Lender, Loan};

/// Never written, so it takes no memory.
static ZEROS: LazyLock<Buffer> = LazyLock::new(|| Buffer::zeroed(Pool::MAX_BUFFER));

/// A disk that reads as zeros and drops what is written, for measuring everything but storage.
#[derive(Debug)]
pub struct Null {
    size: u64,
}

impl Null {
    /// A disk that claims to have `size` bytes.
    pub fn new(size: u64) -> Self {
        Self { size }
    }
}

#[async_trait(?Send)]
impl Backend for Null {
    fn size(&self) -> u64 {
        self.size
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(NullIo(Rc::new(Zeros(&ZEROS)))))
    }

    fn volatile_id(&self) -> Option<u128> {
        Some(0)
    }

    fn has_write_cache(&self) -> bool {
        false
    }

    fn discard_zeroes(&self) -> bool {
        true
    }
}

struct NullIo(Rc<Zeros>);

impl BlockIo for NullIo {
    async fn read(&self, _: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        buffer.fill(0);
        Ok(buffer)
    }

    async fn write(&self, _: u64, _: Buffer) -> io::Result<()> {
        Ok(())
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    async fn write_zeroes(&self, _: Range<u64>, _: bool) -> io::Result<()> {
        Ok(())
    }

    async fn copy(&self, _: Range<u64>, _: u64) -> io::Result<()> {
        Ok(())
    }

    #[inline]
    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        let length = range.end.checked_sub(range.start)?;
        (length <= Pool::MAX_BUFFER as u64).then(|| Loan::new(self.0.clone(), 0..length))
    }

    #[inline]
    fn try_write(&self, _: u64, _: &[u8]) -> bool {
        true
    }
}

struct Zeros(&'static [u8]);

impl Lender for Zeros {
    fn bytes(&self, range: Range<u64>) -> &[u8] {
        &self.0[..range.end as usize]
    }

    fn end_loan(&self, _: Range<u64>) {}
}
