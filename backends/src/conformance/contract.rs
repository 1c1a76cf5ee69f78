//! Single rules of the contract.

use nvmeof_io::Quota;

use super::{MAX_TRANSFER, blocks, filled, open, read, read_over, write};
use crate::{Backend, Worker};

pub(super) async fn the_geometry_is_valid(backend: &dyn Backend) {
    let (block, physical) = (backend.block_size(), backend.physical_block_size());
    assert!(
        block.is_power_of_two() && (512..=128 << 10).contains(&block),
        "the block size must be a power of two from 512 bytes to 128 KiB, not {block}"
    );
    assert!(
        physical.is_power_of_two() && physical >= block,
        "the physical block size must be a power of two from {block}, not {physical}"
    );
    assert!(backend.size() >= block.into(), "the disk must have at least one block");
    let identity = backend.identity();
    open(backend, &Worker::new()).await;
    assert_eq!(backend.identity(), identity, "the identity must not change");
}

/// This comes before any write, while a sparse disk still has its holes.
pub(super) async fn a_read_fills_its_buffer(backend: &dyn Backend) {
    let (disk, (block, count)) = (open(backend, &Worker::new()).await, blocks(backend));
    let largest = MAX_TRANSFER.min(block * count);
    for (offset, length) in [(0, largest), (count / 2 * block, block), ((count - 1) * block, block)]
    {
        let first = read_over(&disk, offset, filled(0x55, length)).await;
        let second = read_over(&disk, offset, filled(0xaa, length)).await;
        assert!(first[..] == second[..], "a read at {offset} must fill all of its buffer");
    }
}

/// Finds offsets that are cut to 32 bits, whether they count bytes or blocks, and a wrong size.
pub(super) async fn distant_blocks_are_distinct(backend: &dyn Backend) {
    let (disk, (block, count)) = (open(backend, &Worker::new()).await, blocks(backend));
    let last = (count - 1) * block;
    let mut offsets = vec![0, 1 << 31, 1 << 32, block << 32];
    offsets.retain(|&offset| offset < last);
    offsets.push(last);
    for (byte, &offset) in (1..).zip(&offsets) {
        write(&disk, offset, filled(byte, block)).await;
    }
    for (byte, offset) in (1..).zip(offsets) {
        let found = read(&disk, offset..offset + block).await;
        assert!(found == filled(byte, block)[..], "the block at {offset} must keep its own data");
    }
}

pub(super) async fn a_write_gives_its_buffer_back(backend: &dyn Backend) {
    const WRITES: u64 = 32;
    let (disk, (block, count)) = (open(backend, &Worker::new()).await, blocks(backend));
    let quota = Quota::new(usize::MAX / 2);
    for index in 0..WRITES {
        let permit = quota.try_acquire(block as usize).expect("the quota has room");
        write(&disk, index % count * block, permit.into_buffer()).await;
    }
    // Another thread may be about to drop the last ones.
    let kept = quota.held() as u64 / block;
    assert!(kept < WRITES / 2, "a write must drop its buffer, and {kept} of {WRITES} were kept");
}
