//! The suite passes a sound backend, and catches each of these faults.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use crate::{Backend, BlockIo, Buffer, Handle, Lender, Loan, async_trait};

const BLOCK: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    OddBlockSize,
    SkipsHoles,
    ShortReads,
    NarrowOffsets,
    KeepsBuffers,
    DiscardKeepsData,
    RefusedTryWriteWrites,
    PrivateHandles,
    UnlockedNeighbours,
    StaleLoans,
}

#[derive(Clone, Debug)]
struct Sparse {
    fault: Fault,
    blocks: Arc<Mutex<HashMap<u64, Vec<u8>>>>,
    kept: Arc<Mutex<Vec<Buffer>>>,
}

impl Sparse {
    fn offsets(&self, first: u64) -> impl Iterator<Item = u64> + use<> {
        let mask = if self.fault == Fault::NarrowOffsets { u32::MAX.into() } else { u64::MAX };
        (first..).step_by(BLOCK).map(move |offset| offset & mask)
    }

    fn store(&self, offset: u64, data: &[u8]) {
        self.blocks
            .lock()
            .unwrap()
            .extend(self.offsets(offset).zip(data.chunks(BLOCK).map(Vec::from)));
    }
}

#[async_trait(?Send)]
impl Backend for Sparse {
    fn size(&self) -> u64 {
        if self.fault == Fault::NarrowOffsets { 1 << 40 } else { 64 << 10 }
    }

    fn block_size(&self) -> u32 {
        BLOCK as u32 + u32::from(self.fault == Fault::OddBlockSize)
    }

    fn discard_zeroes(&self) -> bool {
        self.fault == Fault::DiscardKeepsData
    }

    async fn open(&self) -> io::Result<Handle> {
        let mut handle = self.clone();
        if self.fault == Fault::PrivateHandles {
            handle.blocks = Arc::default();
        }
        Ok(Handle::new(handle))
    }
}

impl BlockIo for Sparse {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        for (at, out) in self.offsets(offset).zip(buffer.chunks_mut(BLOCK)) {
            match self.blocks.lock().unwrap().get(&at) {
                Some(block) => out.copy_from_slice(block),
                None if self.fault == Fault::SkipsHoles => {}
                None => out.fill(0),
            }
        }
        if self.fault == Fault::ShortReads {
            buffer.truncate(BLOCK);
        }
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        if self.fault == Fault::UnlockedNeighbours {
            let before = self.blocks.lock().unwrap().clone();
            tokio::task::yield_now().await;
            *self.blocks.lock().unwrap() = before;
        }
        self.store(offset, &data);
        if self.fault == Fault::KeepsBuffers {
            self.kept.lock().unwrap().push(data);
        }
        Ok(())
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        if self.fault == Fault::RefusedTryWriteWrites {
            self.store(offset, data);
        }
        false
    }

    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        let zeros = Zeros(vec![0; (range.end - range.start) as usize]);
        (self.fault == Fault::StaleLoans).then(|| Loan::new(Rc::new(zeros), range))
    }
}

struct Zeros(Vec<u8>);

impl Lender for Zeros {
    fn bytes(&self, _: Range<u64>) -> &[u8] {
        &self.0
    }

    fn end_loan(&self, _: Range<u64>) {}
}

/// Why the suite fails a backend with `fault`, if it does.
fn verdict(fault: Fault) -> Option<String> {
    let backend = Sparse { fault, blocks: Arc::default(), kept: Arc::default() };
    let panic = catch_unwind(AssertUnwindSafe(|| super::run(&backend))).err()?;
    let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
    Some(text.unwrap_or_else(|| *panic.downcast().unwrap()))
}

#[test]
fn a_sound_backend_passes() {
    assert_eq!(verdict(Fault::None), None);
}

#[test]
fn each_fault_is_caught_and_named() {
    for (fault, words) in [
        (Fault::OddBlockSize, "power of two"),
        (Fault::SkipsHoles, "fill all of its buffer"),
        (Fault::ShortReads, "as many bytes"),
        (Fault::NarrowOffsets, "keep its own data"),
        (Fault::KeepsBuffers, "drop its buffer"),
        (Fault::DiscardKeepsData, "after discard"),
        (Fault::RefusedTryWriteWrites, "after try_write"),
        (Fault::PrivateHandles, "a read is wrong"),
        (Fault::UnlockedNeighbours, "outstanding with it"),
        (Fault::StaleLoans, "a loan of"),
    ] {
        let verdict = verdict(fault);
        assert!(verdict.as_ref().is_some_and(|it| it.contains(words)), "{fault:?}: {verdict:?}");
    }
}
