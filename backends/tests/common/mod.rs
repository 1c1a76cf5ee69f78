//! What the integration tests share.
#![allow(dead_code, unreachable_pub, clippy::unwrap_used)]

pub mod changes;
pub mod seccomp;

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_backends::{
    Backend, BlockIo, Buffer, DirectIo, Engine, File, FileOptions, Handle, Worker,
};
use tempfile::NamedTempFile;

pub const MIB: u64 = 1 << 20;

/// Runs `future` as a worker would.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let limited = async { tokio::time::timeout(Duration::from_secs(120), future).await.unwrap() };
    tokio::task::LocalSet::new().block_on(&runtime, limited)
}

/// A sparse file beside the build, since `/tmp` is often not a real file system.
pub fn image(size: u64) -> NamedTempFile {
    let image = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    image.as_file().set_len(size).unwrap();
    image
}

/// How many threads this process has, those of io_uring included.
pub fn thread_count() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

pub fn read_only() -> FileOptions {
    let mut options = FileOptions::default();
    options.read_only = true;
    options
}

pub fn open(path: impl AsRef<Path>) -> File {
    File::open(path, &FileOptions::default()).unwrap()
}

pub fn open_with(path: &Path, engine: Engine, direct: DirectIo) -> Option<File> {
    let mut options = FileOptions::default();
    (options.engine, options.direct) = (engine, direct);
    match File::open(path, &options) {
        Ok(file) => {
            assert_eq!((file.engine(), file.is_direct()), (engine, direct == DirectIo::On));
            Some(file)
        }
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            test_support::skip(error);
            None
        }
        Err(error) => panic!("{error}"),
    }
}

/// Opens `path` with each engine and mode in turn, and says which ones cannot be had here.
pub fn in_every_mode(path: &Path) -> impl Iterator<Item = Arc<dyn Backend>> {
    [Engine::IoUring, Engine::Threads]
        .into_iter()
        .flat_map(|engine| [(engine, DirectIo::On), (engine, DirectIo::Off)])
        .filter_map(|(engine, direct)| Some(Arc::new(open_with(path, engine, direct)?) as _))
}

/// Expects opening to fail with one line that has the path and `cause`.
#[track_caller]
pub fn assert_refused(path: impl AsRef<Path>, options: &FileOptions, cause: &str) {
    let message = File::open(&path, options).unwrap_err().to_string();
    let has_path = message.contains(path.as_ref().to_str().unwrap());
    assert!(has_path && message.contains(cause) && !message.contains('\n'), "{message}");
}

pub async fn read(disk: &Handle, range: Range<u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for offset in range.clone().step_by(MIB as usize) {
        let mut buffer = Buffer::zeroed(MIB.min(range.end - offset) as usize);
        buffer.fill(0xEE);
        bytes.extend_from_slice(&disk.read(offset, buffer).await.unwrap());
    }
    bytes
}

/// Runs the conformance suite, checks that requests past the end fail, and returns what the disk holds.
pub fn check_against_model(backend: &dyn Backend) -> Vec<u8> {
    nvmeof_backends::conformance::run(backend);
    let (size, block) = (backend.size(), u64::from(backend.block_size()));
    block_on(async {
        let disk = &backend.open_on(&Worker::new()).await.unwrap();
        let model = read(disk, 0..size).await;
        for offset in [size, u64::MAX - block + 1] {
            let (buffer, range) =
                (|| Buffer::zeroed(block as usize), offset..offset.wrapping_add(block));
            assert!(disk.read(offset, buffer()).await.is_err());
            assert!(disk.write(offset, buffer()).await.is_err());
            assert!(disk.write_zeroes(range.clone(), true).await.is_err());
            assert!(disk.discard(range.clone()).await.is_err());
            assert!(disk.copy(0..block, offset).await.is_err());
            assert!(disk.lend(range).is_none() && !disk.try_write(offset, &buffer()));
        }
        assert!(read(disk, 0..size).await == model);
        model
    })
}
