//! Every method, at random, against a vector of bytes.

use super::{MAX_TRANSFER, blocks, open, read, write};
use crate::{Backend, BlockIo, Buffer, Worker};

/// How much of the disk is used.
const WINDOW: u64 = 4 << 20;
const STEPS: usize = 400;

pub(super) async fn it_behaves_like_a_vector_of_bytes(backend: &dyn Backend) {
    let (block, count) = blocks(backend);
    let size = WINDOW.min(block * count);
    let largest = MAX_TRANSFER.min(size);
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = vec![0; 2 * largest as usize];
    random.fill(&mut noise);
    let worker = Worker::new();
    let handles = [open(backend, &worker).await, open(backend, &worker).await];
    let mut model = read(&handles[0], 0..size).await;
    for step in 0..STEPS {
        let disk = &handles[random.usize(..2)];
        let length = match random.u8(..16) {
            0 => largest,
            1..4 => block * random.u64(1..=largest / block),
            _ => largest.min(block * random.u64(1..20)),
        };
        let mut place = || block * random.u64(..=(size - length) / block);
        let (offset, other) = (place(), place());
        let range = offset..offset + length;
        let bytes = offset as usize..range.end as usize;
        let data = &noise[random.usize(..largest as usize)..][..bytes.len()];
        let method = match random.u8(..20) {
            0 => {
                let durable = disk.write_durably(offset, Buffer::copy_of(data)).await;
                durable.expect("a durable write succeeds");
                model[bytes].copy_from_slice(data);
                "write_durably"
            }
            1..4 => {
                if disk.try_write(offset, data) {
                    model[bytes].copy_from_slice(data);
                }
                "try_write"
            }
            9..12 => {
                disk.write_zeroes(range.clone(), random.bool()).await.expect("zeroing succeeds");
                model[bytes].fill(0);
                "write_zeroes"
            }
            12..14 => {
                disk.discard(range.clone()).await.expect("a discard succeeds");
                match backend.discard_zeroes() {
                    true => model[bytes].fill(0),
                    false => model[bytes].copy_from_slice(&read(disk, range.clone()).await),
                }
                "discard"
            }
            14..18 if offset.abs_diff(other) >= length => {
                disk.copy(other..other + length, offset).await.expect("a copy succeeds");
                model.copy_within(other as usize..(other + length) as usize, bytes.start);
                "copy"
            }
            18 => {
                disk.flush().await.expect("a flush succeeds");
                "flush"
            }
            _ => {
                write(disk, offset, Buffer::copy_of(data)).await;
                model[bytes].copy_from_slice(data);
                "write"
            }
        };
        let around = offset.saturating_sub(8 * block)..size.min(range.end + 8 * block);
        let expected = &model[around.start as usize..around.end as usize];
        let found = read(&handles[0], around).await;
        assert!(found == expected, "a read is wrong after {method} of {range:?}, in step {step}");
        if let Some(loan) = disk.lend(range.clone()) {
            let expected = &model[offset as usize..range.end as usize];
            assert!(loan[..] == *expected, "a loan of {range:?} is wrong in step {step}");
        }
    }
    drop(handles);
    let again = open(backend, &worker).await;
    assert!(read(&again, 0..size).await == model, "a new handle must see every change");
}
