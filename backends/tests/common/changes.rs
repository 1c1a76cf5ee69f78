//! Checks of storage that is changed from outside.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nvmeof_backends::{Backend, BlockIo, Buffer, Handle};

use super::{MIB, block_on, in_every_mode, read};

pub const SIZE: u64 = 4 * MIB;

pub fn block(byte: u8) -> Buffer {
    Buffer::copy_of(&[byte; 4096])
}

/// Runs `test` in every mode, each time on a new file at `path` that is full of sevens.
pub fn on_new_files(path: &Path, test: impl AsyncFn(&dyn Backend, &Handle, &fs::File)) {
    for mode in 0.. {
        let _ = fs::remove_file(path);
        let outside = fs::File::create(path).unwrap();
        outside.write_all_at(&vec![7; SIZE as usize], 0).unwrap();
        let Some(file) = in_every_mode(path).nth(mode) else { return assert_ne!(mode, 0) };
        block_on(async { test(&*file, &file.open().await.unwrap(), &outside).await });
    }
}

/// Expects a failure that names `cause`, that a reload leaves, and that all requests meet.
pub async fn assert_failed(file: &dyn Backend, cause: &str) {
    let (failure, size) = (file.failure().unwrap(), file.size());
    assert!(failure.contains(cause), "{failure}");
    file.refresh_size().unwrap();
    assert_eq!((file.failure().as_ref(), file.size()), (Some(&failure), size));
    let disk = file.open().await.unwrap();
    for result in [disk.read(0, block(0)).await.map(drop), disk.flush().await] {
        assert_eq!(result.unwrap_err().to_string(), failure);
    }
    for result in [
        disk.write(0, block(1)).await,
        disk.write_durably(0, block(1)).await,
        disk.write_zeroes(0..4096, false).await,
        disk.discard(0..4096).await,
        disk.copy(0..4096, 4096).await,
    ] {
        assert!(
            file.is_read_only() && result.is_err() || result.unwrap_err().to_string() == failure
        );
    }
}

pub fn check_truncation_and_extension(path: &Path) {
    on_new_files(path, async |file, disk, outside| {
        outside.set_len(MIB).and_then(|()| outside.set_len(SIZE)).unwrap();
        assert!(disk.read(2 * MIB, block(0)).await.is_err(), "lost blocks read as zeros");
        assert_failed(file, "truncated").await;
    });
}

/// Whatever a host does to the last page must not pass for a truncation, nor must growth.
pub fn check_harmless_changes(path: &Path) {
    on_new_files(path, async |file, disk, outside| {
        for end in [SIZE, 2 * SIZE] {
            let last = end - MIB..end;
            disk.write_durably(end - 4096, block(1)).await.unwrap();
            disk.write_zeroes(last.clone(), false).await.unwrap();
            disk.write_zeroes(MIB..end, true).await.unwrap();
            disk.discard(last.clone()).await.unwrap();
            disk.copy(0..MIB, last.start).await.unwrap();
            assert!(read(disk, last).await == [7; MIB as usize]);
            outside.set_len(2 * end).unwrap();
            disk.flush().await.unwrap();
            file.refresh_size().unwrap();
            assert_eq!((file.size(), file.failure()), (2 * end, None));
        }
    });
}
