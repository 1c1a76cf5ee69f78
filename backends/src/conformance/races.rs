//! Requests that overlap in time.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::{blocks, filled, open, read, write};
use crate::{Backend, BlockIo, Worker};

pub(super) const WORKERS: u64 = 4;
/// Neighbours, which may share a page or a larger block of the storage below.
const BLOCKS: u64 = 16;

pub(super) async fn requests_may_be_outstanding_together(backend: &dyn Backend) {
    let (disk, (block, count)) = (open(backend, &Worker::new()).await, blocks(backend));
    let indices = 0..count.min(BLOCKS);
    let data = |index| filled(0x80 + index as u8, block);
    all(indices.clone().map(|index| write(&disk, index * block, data(index)))).await;
    let check = async |index| {
        let found = read(&disk, index * block..(index + 1) * block).await;
        assert!(found == data(index)[..], "a write was undone by one that was outstanding with it");
    };
    all(indices.map(check)).await;
}

async fn all(futures: impl Iterator<Item = impl Future<Output = ()>>) {
    let mut futures = Vec::from_iter(futures.map(Box::pin));
    poll_fn(|cx| {
        futures.retain_mut(|future| future.as_mut().poll(cx).is_pending());
        if futures.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

pub(super) async fn a_loan_does_not_change(backend: &dyn Backend) {
    let (disk, (block, _)) = (open(backend, &Worker::new()).await, blocks(backend));
    write(&disk, 0, filled(1, block)).await;
    let Some(loan) = disk.lend(0..block) else { return };
    disk.try_write(0, &filled(2, block));
    let (mut writing, mut is_done) = (pin!(write(&disk, 0, filled(3, block))), false);
    for _ in 0..16 {
        is_done = is_done || poll_fn(|cx| Poll::Ready(writing.as_mut().poll(cx).is_ready())).await;
        tokio::task::yield_now().await;
        assert!(loan[..] == filled(1, block)[..], "a loan must not change until it ends");
    }
    drop(loan);
    if !is_done {
        writing.await;
    }
    assert!(read(&disk, 0..block).await == filled(3, block)[..], "a write that waited was lost");
}

/// Each worker rewrites every fourth block.
pub(super) async fn neighbours_do_not_undo_each_other(backend: &dyn Backend, number: u64) {
    let (disk, (block, count)) = (open(backend, &Worker::new()).await, blocks(backend));
    let offsets = (number..count.min(BLOCKS)).step_by(WORKERS as usize).map(|index| index * block);
    for round in 1..=100 {
        let byte = if round % 5 == 0 { 0 } else { round };
        for offset in offsets.clone() {
            match byte {
                0 => {
                    disk.write_zeroes(offset..offset + block, true).await.expect("zeroing succeeds")
                }
                _ => write(&disk, offset, filled(byte, block)).await,
            }
        }
        for offset in offsets.clone() {
            let found = read(&disk, offset..offset + block).await;
            assert!(found == filled(byte, block)[..], "a write was undone by another worker");
        }
    }
}
