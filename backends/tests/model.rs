//! Every backend behaves like a vector of bytes.
#![allow(clippy::unwrap_used)]

mod common;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use common::*;
use nvmeof_backends::{
    Backend, BlockIo, Buffer, Handle, Identity, Loan, Memory, Null, SmallBlocks, async_trait,
};

const SIZE: u64 = 3 * MIB;

fn check_file(path: &Path) {
    for file in in_every_mode(path) {
        let model = check_against_model(&*file);
        assert!(std::fs::read(path).unwrap() == model);
    }
}

#[test]
fn memory() {
    check_against_model(&Memory::new(SIZE + 512).unwrap());
}

#[test]
fn file() {
    check_file(image(SIZE).path());
}

/// tmpfs cannot zero a range without freeing it, so this takes the fallback.
#[test]
fn file_on_tmpfs() {
    let Ok(image) = tempfile::NamedTempFile::new_in("/dev/shm") else {
        return eprintln!("skipped: there is no /dev/shm");
    };
    image.as_file().set_len(SIZE).unwrap();
    check_file(image.path());
}

#[test]
fn concurrent_writers_of_one_page_of_a_file() {
    for file in in_every_mode(image(SIZE).path()) {
        match file.block_size() {
            512 => check_neighbouring_writers(&*file),
            _ => check_neighbouring_writers(&SmallBlocks::new(file, 512)),
        }
    }
}

#[test]
fn null() {
    block_on(async {
        let disk = Null::new(1 << 40).open().await.unwrap();
        let range = 1 << 39..(1 << 39) + MIB;
        disk.write(range.start, Buffer::copy_of(&[1; 512])).await.unwrap();
        assert!(disk.try_write(range.start, &[1; 512]));
        assert!(read(&disk, range.clone()).await == [0; MIB as usize]);
        assert!(disk.lend(range).unwrap()[..] == [0; MIB as usize]);
    });
}

#[test]
fn small_blocks() {
    for discard_zeroes in [true, false] {
        let disk = SmallBlocks::new(large_blocks(discard_zeroes), 512);
        assert_eq!((disk.size(), disk.block_size(), disk.physical_block_size()), (SIZE, 512, 4096));
        assert_eq!(disk.identity(), Some(Identity::Local(vec![1])));
        assert_eq!(disk.discard_zeroes(), discard_zeroes);
        check_against_model(&disk);
    }
}

#[test]
fn small_blocks_under_concurrent_writers() {
    check_neighbouring_writers(&SmallBlocks::new(large_blocks(true), 512));
}

#[test]
fn small_blocks_pass_aligned_requests_through() {
    block_on(async {
        let disk = SmallBlocks::new(large_blocks(true), 512).open().await.unwrap();
        assert!(disk.try_write(4096, &[1; 4096]) && !disk.try_write(512, &[1; 4096]));
        assert!(disk.lend(4096..8192).is_some() && disk.lend(512..1024).is_none());
    });
}

fn large_blocks(discard_zeroes: bool) -> Arc<dyn Backend> {
    Arc::new(LargeBlocks { memory: Memory::new(SIZE + 512).unwrap(), discard_zeroes })
}

/// Memory that insists on what a backend with 4096-byte blocks is promised.
#[derive(Debug)]
struct LargeBlocks {
    memory: Memory,
    discard_zeroes: bool,
}

#[async_trait(?Send)]
impl Backend for LargeBlocks {
    fn size(&self) -> u64 {
        self.memory.size()
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(Strict(self.memory.open().await?)))
    }

    fn block_size(&self) -> u32 {
        4096
    }

    fn identity(&self) -> Option<Identity> {
        Some(Identity::Local(vec![1]))
    }

    fn discard_zeroes(&self) -> bool {
        self.discard_zeroes
    }
}

struct Strict(Handle);

fn aligned(range: Range<u64>) -> Range<u64> {
    assert!((range.start | range.end).is_multiple_of(4096) && !range.is_empty(), "{range:?}");
    range
}

fn aligned_data(offset: u64, data: &[u8]) -> u64 {
    assert!(data.len() as u64 <= MIB);
    aligned(offset..offset + data.len() as u64).start
}

impl BlockIo for Strict {
    async fn read(&self, offset: u64, buffer: Buffer) -> io::Result<Buffer> {
        let result = self.0.read(aligned_data(offset, &buffer), buffer).await;
        // Lets another worker in between a read and its write.
        std::thread::yield_now();
        result
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        self.0.write(aligned_data(offset, &data), data).await
    }

    async fn flush(&self) -> io::Result<()> {
        self.0.flush().await
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.0.discard(aligned(range)).await
    }

    async fn write_zeroes(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        self.0.write_zeroes(aligned(range), deallocate).await
    }

    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        self.0.lend(aligned(range))
    }

    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        self.0.try_write(aligned_data(offset, data), data)
    }
}
