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
    conformance,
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
        return test_support::skip("there is no /dev/shm");
    };
    image.as_file().set_len(SIZE).unwrap();
    check_file(image.path());
}

#[test]
fn small_blocks_on_a_file_with_large_ones() {
    for file in in_every_mode(image(SIZE).path()).filter(|file| file.block_size() > 512) {
        conformance::run(&SmallBlocks::new(file, 512));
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
fn blocks_of_up_to_128_kib_work_with_the_default_methods_and_under_small_ones() {
    for block_size in [8 << 10, 64 << 10, 128 << 10] {
        let plain = Arc::new(Plain(large_blocks_of(block_size, false)));
        check_against_model(&SmallBlocks::new(plain, 512));
    }
    // Requests in whole large blocks reach the default methods as they are.
    let plain = Arc::new(Plain(large_blocks_of(128 << 10, false)));
    check_against_model(&SmallBlocks::new(plain, 128 << 10));
    check_against_model(&SmallBlocks::new(large_blocks_of(128 << 10, true), 4096));
}

/// The target takes no lock for a loan, so it may ask for one whenever a change has to wait.
#[test]
fn a_loan_never_shows_a_part_of_a_change() {
    let memory: Arc<dyn Backend> = Arc::new(Memory::new(SIZE).unwrap());
    let small: Arc<dyn Backend> = Arc::new(SmallBlocks::new(large_blocks(true), 512));
    for (backend, change) in [memory, small].iter().flat_map(|it| (0..4).map(move |n| (it, n))) {
        block_on(async {
            let disk = backend.open().await.unwrap();
            // Across a step of the memory's work, and with edges in the middle of large blocks.
            let (watched, changed) =
                (3 * MIB / 2..5 * MIB / 2, 3 * MIB / 2 - 512..5 * MIB / 2 + 512);
            disk.write(watched.start, Buffer::copy_of(&[7; MIB as usize])).await.unwrap();
            let changing = async {
                match change {
                    0 => disk.copy(0..MIB, watched.start).await,
                    1 => disk.copy(0..MIB + 1024, changed.start).await,
                    2 => disk.write_zeroes(changed, false).await,
                    _ => disk.discard(changed).await,
                }
            };
            let mut changing = std::pin::pin!(changing);
            let watching = std::future::poll_fn(|cx| {
                let progress = changing.as_mut().poll(cx);
                let loan = disk.lend(watched.clone());
                assert!(loan.is_none_or(|it| it[1..] == it[..it.len() - 1]), "change {change}");
                progress
            });
            watching.await.unwrap();
            assert!(disk.lend(watched.clone()).unwrap()[..] == [0; MIB as usize]);
        });
    }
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
    large_blocks_of(4096, discard_zeroes)
}

fn large_blocks_of(block_size: u32, discard_zeroes: bool) -> Arc<dyn Backend> {
    Arc::new(LargeBlocks { memory: Memory::new(SIZE + 512).unwrap(), block_size, discard_zeroes })
}

/// A backend with only the methods that have to be written.
#[derive(Debug)]
struct Plain(Arc<dyn Backend>);

#[async_trait(?Send)]
impl Backend for Plain {
    fn size(&self) -> u64 {
        SIZE
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(PlainIo(self.0.open().await?)))
    }

    fn block_size(&self) -> u32 {
        self.0.block_size()
    }
}

struct PlainIo(Handle);

impl BlockIo for PlainIo {
    async fn read(&self, offset: u64, buffer: Buffer) -> io::Result<Buffer> {
        self.0.read(offset, buffer).await
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        self.0.write(offset, data).await
    }

    async fn flush(&self) -> io::Result<()> {
        self.0.flush().await
    }
}

/// Memory that insists on what a backend with large blocks is promised.
#[derive(Debug)]
struct LargeBlocks {
    memory: Memory,
    block_size: u32,
    discard_zeroes: bool,
}

#[async_trait(?Send)]
impl Backend for LargeBlocks {
    fn size(&self) -> u64 {
        self.memory.size()
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(Strict(self.memory.open().await?, self.block_size.into())))
    }

    fn block_size(&self) -> u32 {
        self.block_size
    }

    fn identity(&self) -> Option<Identity> {
        Some(Identity::Local(vec![1]))
    }

    fn discard_zeroes(&self) -> bool {
        self.discard_zeroes
    }
}

/// Memory, and its block size.
struct Strict(Handle, u64);

impl Strict {
    fn aligned(&self, range: Range<u64>) -> Range<u64> {
        assert!((range.start | range.end).is_multiple_of(self.1) && !range.is_empty(), "{range:?}");
        range
    }

    fn aligned_data(&self, offset: u64, data: &[u8]) -> u64 {
        assert!(data.len() as u64 <= MIB);
        self.aligned(offset..offset + data.len() as u64).start
    }
}

impl BlockIo for Strict {
    async fn read(&self, offset: u64, buffer: Buffer) -> io::Result<Buffer> {
        let result = self.0.read(self.aligned_data(offset, &buffer), buffer).await;
        // Lets another worker in between a read and its write.
        std::thread::yield_now();
        result
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        self.0.write(self.aligned_data(offset, &data), data).await
    }

    async fn flush(&self) -> io::Result<()> {
        self.0.flush().await
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.0.discard(self.aligned(range)).await
    }

    async fn write_zeroes(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        self.0.write_zeroes(self.aligned(range), deallocate).await
    }

    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        self.0.lend(self.aligned(range))
    }

    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        self.0.try_write(self.aligned_data(offset, data), data)
    }
}
