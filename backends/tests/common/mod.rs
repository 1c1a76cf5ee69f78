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

/// Does seeded random things to `backend` and to a vector, and returns what both then hold.
pub fn check_against_model(backend: &dyn Backend) -> Vec<u8> {
    let (size, block) = (backend.size(), u64::from(backend.block_size()));
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = vec![0; 2 * MIB as usize];
    random.fill(&mut noise);
    block_on(async {
        let worker = Worker::new();
        let open = async || backend.open_on(&worker).await.unwrap();
        let handles = [open().await, open().await];
        let mut model = read(&handles[0], 0..size).await;
        for step in 0..400 {
            let disk = &handles[random.usize(..2)];
            let length = match random.u8(..16) {
                0 => MIB,
                1..4 => block * random.u64(1..=MIB / block),
                _ => block * random.u64(1..20).min(MIB / block),
            };
            let mut place = || block * random.u64(..=(size - length) / block);
            let (offset, other) = (place(), place());
            let range = offset..offset + length;
            let bytes = offset as usize..range.end as usize;
            let data = &noise[random.usize(..MIB as usize)..][..bytes.len()];
            let action = random.u8(..20);
            match action {
                0..9 => {
                    match action {
                        0 => disk.write_durably(offset, Buffer::copy_of(data)).await.unwrap(),
                        1..4 if disk.try_write(offset, data) => {}
                        _ => disk.write(offset, Buffer::copy_of(data)).await.unwrap(),
                    }
                    model[bytes].copy_from_slice(data);
                }
                9..12 => {
                    disk.write_zeroes(range.clone(), random.bool()).await.unwrap();
                    model[bytes].fill(0);
                }
                12..14 => {
                    disk.discard(range.clone()).await.unwrap();
                    match backend.discard_zeroes() {
                        true => model[bytes].fill(0),
                        false => model[bytes].copy_from_slice(&read(disk, range.clone()).await),
                    }
                }
                14..18 if offset.abs_diff(other) >= length => {
                    disk.copy(other..other + length, offset).await.unwrap();
                    model.copy_within(other as usize..(other + length) as usize, bytes.start);
                }
                18 => disk.flush().await.unwrap(),
                _ => {}
            }
            if let Some(loan) = disk.lend(range.clone()) {
                assert!(loan[..] == model[offset as usize..range.end as usize], "step {step}");
            }
            let around = offset.saturating_sub(8 * block)..size.min(range.end + 8 * block);
            let expected = &model[around.start as usize..around.end as usize];
            let found = read(&handles[0], around).await;
            assert!(found == expected, "step {step}, action {action} on {range:?} of {backend:?}");
        }

        let disk = &handles[1];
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

/// Has four workers rewrite interleaved 512-byte blocks, and checks that none undoes another.
pub fn check_neighbouring_writers(backend: &dyn Backend) {
    const WORKERS: u64 = 4;
    let work = async |worker: u64| {
        let disk = backend.open().await.unwrap();
        for round in 1..=100 {
            let offsets = (worker..16).step_by(WORKERS as usize).map(|block| block * 512);
            let byte = if round % 5 == 0 { 0 } else { round };
            for offset in offsets.clone() {
                match byte {
                    0 => disk.write_zeroes(offset..offset + 512, true).await.unwrap(),
                    _ => disk.write(offset, Buffer::copy_of(&[byte; 512])).await.unwrap(),
                }
            }
            for offset in offsets {
                assert!(read(&disk, offset..offset + 512).await == [byte; 512], "a write was lost");
            }
        }
    };
    std::thread::scope(|scope| {
        for worker in 0..WORKERS {
            let work = &work;
            scope.spawn(move || block_on(work(worker)));
        }
    });
}
