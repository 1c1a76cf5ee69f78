//! Reads and writes on io_uring allocate nothing once they are under way.
#![allow(unsafe_code)]

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use common::*;
use nvmeof_backends::{Backend, BlockIo, Buffer, DirectIo, Engine};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn requests_on_the_ring_allocate_nothing() {
    let image = image(MIB);
    let Some(file) = open_with(image.path(), Engine::IoUring, DirectIo::Off) else { return };
    block_on(async {
        let disk = file.open().await.unwrap();
        for warmed_up in [false, true] {
            let buffers: Vec<_> = (0..200).map(|_| Buffer::zeroed(4096)).collect();
            let before = ALLOCATIONS.get();
            for buffer in buffers {
                disk.write(4096, disk.read(0, buffer).await.unwrap()).await.unwrap();
            }
            assert_eq!(ALLOCATIONS.get() == before, warmed_up);
        }
    });
}
