//! One suite of tests for any backend, which checks it against the contract of [`BlockIo`].
//!
//! ```
//! use nvmeof_backends::{Memory, conformance};
//!
//! conformance::run(&Memory::new(1 << 20)?);
//! # Ok::<(), std::io::Error>(())
//! ```

mod contract;
mod model;
mod races;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::thread;
use std::time::Duration;

use crate::{Backend, BlockIo, Buffer, Handle, Worker};

/// Long enough for an emulated machine.
const TIME_LIMIT: Duration = Duration::from_secs(300);
/// The most that the target moves at once.
const MAX_TRANSFER: u64 = 1 << 20;

/// Runs every case, and **overwrites the disk**: its first 4 MiB and a few blocks beyond.
///
/// It blocks, and opens the disk on threads of its own, as the target's workers do. The requests are
/// the same in every run. A read-only disk is only read. No case can show that a flush reaches stable
/// storage, which takes a loss of power.
///
/// # Panics
///
/// If the backend breaks its contract or fails a request, or a case takes more than five minutes. The
/// message says what was expected, and the thread that panics is named after the case.
pub fn run(backend: &dyn Backend) {
    macro_rules! run {
        ($($case:path),* $(,)?) => {$(
            on_workers(stringify!($case), 1, async |_| $case(backend).await);
        )*};
    }
    run!(contract::the_geometry_is_valid, contract::a_read_fills_its_buffer);
    if backend.is_read_only() {
        return;
    }
    run!(
        contract::distant_blocks_are_distinct,
        contract::a_write_gives_its_buffer_back,
        model::it_behaves_like_a_vector_of_bytes,
        races::requests_may_be_outstanding_together,
        races::a_loan_does_not_change,
    );
    on_workers("races::neighbours_do_not_undo_each_other", races::WORKERS, async |number| {
        races::neighbours_do_not_undo_each_other(backend, number).await;
    });
}

/// Runs `case` on `count` threads at once, and passes the first panic on.
fn on_workers(name: &str, count: u64, case: impl AsyncFn(u64) + Sync) {
    let work = |number| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let limited = async { tokio::time::timeout(TIME_LIMIT, case(number)).await };
        let outcome = tokio::task::LocalSet::new().block_on(&runtime.expect("a runtime"), limited);
        assert!(outcome.is_ok(), "{name} did not finish within {TIME_LIMIT:?}");
    };
    thread::scope(|scope| {
        let spawn = |number| {
            let thread = thread::Builder::new().name(name.to_owned());
            thread.spawn_scoped(scope, move || work(number)).expect("a thread")
        };
        for worker in Vec::from_iter((0..count).map(spawn)) {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    });
}

async fn open(backend: &dyn Backend, worker: &Worker) -> Handle {
    backend.open_on(worker).await.expect("the disk opens")
}

/// The size of a block, and how many whole ones there are.
fn blocks(backend: &dyn Backend) -> (u64, u64) {
    let block = u64::from(backend.block_size());
    (block, backend.size() / block)
}

async fn read(disk: &Handle, range: Range<u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for offset in range.clone().step_by(MAX_TRANSFER as usize) {
        let length = MAX_TRANSFER.min(range.end - offset);
        bytes.extend_from_slice(&read_over(disk, offset, filled(0xee, length)).await);
    }
    bytes
}

async fn read_over(disk: &Handle, offset: u64, buffer: Buffer) -> Buffer {
    let length = buffer.len();
    let buffer = disk.read(offset, buffer).await.expect("a read succeeds");
    assert_eq!(buffer.len(), length, "a read must return as many bytes as it was given");
    buffer
}

async fn write(disk: &Handle, offset: u64, data: Buffer) {
    disk.write(offset, data).await.expect("a write succeeds");
}

fn filled(byte: u8, length: u64) -> Buffer {
    let mut buffer = Buffer::zeroed(length as usize);
    buffer.fill(byte);
    buffer
}
