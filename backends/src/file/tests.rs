//! Tests that need to see inside: above all, of durability.

use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tempfile::NamedTempFile;

use super::*;
use crate::{BlockIo, Buffer};

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long something that must not happen is given to happen.
const A_WHILE: Duration = Duration::from_millis(40);

#[derive(Debug, Default)]
pub(super) struct Hooks {
    pub(super) max_call: OnceLock<usize>,
    sync: OnceLock<SyncHook>,
}

#[derive(Debug)]
struct SyncHook {
    started: Sender<()>,
    verdicts: Mutex<Receiver<Result<(), Errno>>>,
}

impl Hooks {
    /// Announces the real call, makes it, and holds its result back until the test gives one.
    pub(super) fn around_sync(&self, sync: impl Fn() -> Result<(), Errno>) -> Result<(), Errno> {
        let Some(hook) = self.sync.get() else { return sync() };
        hook.started.send(()).unwrap();
        sync().and(hook.verdicts.lock().unwrap().recv().unwrap_or(Err(Errno::CANCELED)))
    }
}

pub(super) fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let limited = async { tokio::time::timeout(TIMEOUT, future).await.unwrap() };
    tokio::task::LocalSet::new().block_on(&runtime, limited)
}

/// Polls `future` once, and expects it to have started something.
async fn start<F: Future + Unpin>(future: &mut F) {
    tokio::select! {
        biased;
        _ = future => panic!("it finished at once"),
        () = async {} => {}
    }
}

struct Rig {
    file: Arc<File>,
    image: NamedTempFile,
    started: Receiver<()>,
    verdicts: Sender<Result<(), Errno>>,
}

impl Rig {
    fn new(engine: Engine) -> Self {
        let image = NamedTempFile::new().unwrap();
        image.as_file().set_len(1 << 20).unwrap();
        let file = File::open(image.path(), &FileOptions { engine, ..Default::default() }).unwrap();
        let (announce, started) = mpsc::channel();
        let (verdicts, receiver) = mpsc::channel();
        let hook = SyncHook { started: announce, verdicts: Mutex::new(receiver) };
        file.disk.hooks.sync.set(hook).unwrap();
        Self { file: Arc::new(file), image, started, verdicts }
    }

    fn on_each_engine() -> impl Iterator<Item = Self> {
        let ring =
            ring::probe().inspect_err(|errno| test_support::skip(format!("io_uring: {errno}")));
        [Engine::Threads].into_iter().chain(ring.map(|()| Engine::IoUring)).map(Self::new)
    }

    fn worker<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Handle) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let file = Arc::clone(&self.file);
        thread::spawn(move || block_on(async { work(Backend::open(&*file).await.unwrap()).await }))
    }

    /// A worker whose flush has been called by the time this returns.
    fn flusher(&self) -> JoinHandle<io::Result<()>> {
        let (called, has_called) = mpsc::channel();
        let worker = self.worker(async move |disk| {
            let mut flush = Box::pin(disk.flush());
            start(&mut flush).await;
            called.send(()).unwrap();
            flush.await
        });
        has_called.recv().unwrap();
        worker
    }

    fn await_sync(&self) {
        self.started.recv_timeout(TIMEOUT).unwrap();
    }

    fn assert_no_sync_starts(&self) {
        assert!(self.started.recv_timeout(A_WHILE).is_err());
    }

    fn end_sync(&self, result: Result<(), Errno>) {
        self.verdicts.send(result).unwrap();
    }

    fn first_byte(&self) -> u8 {
        let mut byte = [0];
        self.image.as_file().read_exact_at(&mut byte, 0).unwrap();
        byte[0]
    }
}

fn block(byte: u8) -> Buffer {
    Buffer::copy_of(&[byte; 4096])
}

#[test]
fn a_durable_write_is_written_then_synced_then_completed() {
    for rig in Rig::on_each_engine() {
        let writer = rig.worker(async |disk| disk.write_durably(0, block(7)).await);
        rig.await_sync();
        assert_eq!(rig.first_byte(), 7);
        rig.assert_no_sync_starts();
        assert!(!writer.is_finished());
        rig.end_sync(Ok(()));
        writer.join().unwrap().unwrap();
    }
}

#[test]
fn flushes_share_a_sync_that_starts_after_another_workers_write() {
    for rig in Rig::on_each_engine() {
        let early = rig.flusher();
        rig.await_sync();
        rig.worker(async |disk| disk.write(0, block(7)).await).join().unwrap().unwrap();
        let late = [rig.flusher(), rig.flusher(), rig.flusher()];
        rig.assert_no_sync_starts();
        assert!(!early.is_finished());

        // The sync that began before the write does not count for the flushes after it.
        rig.end_sync(Ok(()));
        early.join().unwrap().unwrap();
        rig.await_sync();
        rig.assert_no_sync_starts();
        assert!(!late.iter().any(JoinHandle::is_finished));

        rig.end_sync(Ok(()));
        late.into_iter().for_each(|flusher| flusher.join().unwrap().unwrap());
        rig.assert_no_sync_starts();
    }
}

#[test]
fn one_failed_sync_fails_every_later_flush_on_every_worker() {
    for rig in Rig::on_each_engine() {
        let first = rig.flusher();
        rig.await_sync();
        let concurrent = rig.flusher();
        // Like the kernel, report the error once and succeed from then on.
        rig.end_sync(Err(Errno::IO));
        (0..8).for_each(|_| rig.end_sync(Ok(())));
        let fails = |worker: JoinHandle<io::Result<()>>| {
            assert_eq!(worker.join().unwrap().unwrap_err().raw_os_error(), Some(libc::EIO));
        };
        fails(first);
        fails(concurrent);
        for _ in 0..2 {
            fails(rig.worker(async |disk| disk.flush().await));
            fails(rig.worker(async |disk| disk.write_durably(0, block(7)).await));
        }
        rig.assert_no_sync_starts();
    }
}

#[test]
fn a_failure_counts_even_if_its_worker_is_gone() {
    for rig in Rig::on_each_engine() {
        rig.worker(async |disk| start(&mut Box::pin(disk.flush())).await).join().unwrap();
        rig.await_sync();
        let survivor = rig.flusher();
        rig.end_sync(Err(Errno::NOSPC));
        rig.end_sync(Ok(()));
        assert_eq!(survivor.join().unwrap().unwrap_err().kind(), io::ErrorKind::StorageFull);
    }
}

#[test]
fn a_failed_sync_is_still_reported_when_the_device_is_gone() {
    for rig in Rig::on_each_engine() {
        let first = rig.flusher();
        rig.await_sync();
        rig.end_sync(Err(Errno::IO));
        first.join().unwrap().unwrap_err();
        rig.file.disk.watch.record(watch::Change::Gone);
        let errors = rig.worker(async |disk| {
            (disk.flush().await.unwrap_err(), disk.read(0, block(0)).await.unwrap_err())
        });
        let (flush, read) = errors.join().unwrap();
        assert_eq!(flush.raw_os_error(), Some(libc::EIO));
        assert_eq!(read.kind(), io::ErrorKind::NotConnected);
    }
}

#[test]
fn short_transfers_are_continued() {
    for rig in Rig::on_each_engine() {
        rig.file.disk.hooks.max_call.set(4096).unwrap();
        let data: Vec<u8> = (0..64 << 10).map(|index| (index % 251) as u8).collect();
        let written = Buffer::copy_of(&data);
        let worker = rig.worker(async |disk| {
            disk.write(8192, written).await.unwrap();
            disk.read(8192, Buffer::zeroed(64 << 10)).await.unwrap()
        });
        assert!(worker.join().unwrap()[..] == data);
        assert!(std::fs::read(rig.image.path()).unwrap()[8192..][..data.len()] == data);
    }
}

#[test]
fn a_stalled_file_holds_up_neither_its_worker_nor_another_file() {
    let (stalled, healthy) = (Rig::new(Engine::Threads), Rig::new(Engine::Threads));
    let closed = stalled.file.calls.try_acquire_many(MAX_CALLS as u32).unwrap();
    healthy.end_sync(Ok(()));
    block_on(async {
        let stalled = Backend::open(&*stalled.file).await.unwrap();
        let healthy = Backend::open(&*healthy.file).await.unwrap();
        let mut write = Box::pin(stalled.write(0, block(1)));
        start(&mut write).await;
        healthy.write_durably(0, block(2)).await.unwrap();
        start(&mut write).await;
        drop(closed);
        write.await.unwrap();
    });
}

#[test]
fn the_alignment_probe_agrees_with_the_kernel() {
    let rig = Rig::new(Engine::Threads);
    if !rig.file.is_direct() {
        return test_support::skip("the temporary directory has no O_DIRECT");
    }
    let file = &*rig.file.disk.file;
    let probe = || geometry::probe_alignment(file, &file.metadata().unwrap()).unwrap();
    assert!(probe() >= rig.file.block_size(), "a hole misled it");
    rig.worker(async |disk| disk.write(0, block(1)).await).join().unwrap().unwrap();
    assert!(file.read_at(&mut Buffer::zeroed(probe() as usize), probe().into()).is_ok());
}
