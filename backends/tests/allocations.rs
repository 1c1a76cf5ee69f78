//! Reads and writes on io_uring allocate nothing once they are under way.

mod common;

use common::*;
use nvmeof_backends::{Backend, BlockIo, Buffer, DirectIo, Engine};
use test_support::Counting;

#[global_allocator]
static HEAP: Counting = Counting::new();

#[test]
fn requests_on_the_ring_allocate_nothing() {
    let image = image(MIB);
    let Some(file) = open_with(image.path(), Engine::IoUring, DirectIo::Off) else { return };
    block_on(async {
        let disk = file.open().await.unwrap();
        for warmed_up in [false, true] {
            let buffers: Vec<_> = (0..200).map(|_| Buffer::zeroed(4096)).collect();
            let before = HEAP.thread_allocations();
            for buffer in buffers {
                disk.write(4096, disk.read(0, buffer).await.unwrap()).await.unwrap();
            }
            assert_eq!(HEAP.thread_allocations() == before, warmed_up);
        }
    });
}
