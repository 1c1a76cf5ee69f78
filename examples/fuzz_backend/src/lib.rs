//! The backend under test: a sparse disk that keeps each write as one extent.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, async_trait};

/// Its size in bytes. On a small disk, commands often overlap.
pub const SIZE: u64 = 32 << 10;

/// What has been written, by offset. Extents never overlap.
#[derive(Clone, Debug, Default)]
pub struct Extents(Arc<Mutex<BTreeMap<u64, Vec<u8>>>>);

#[async_trait(?Send)]
impl Backend for Extents {
    fn size(&self) -> u64 {
        SIZE
    }

    fn discard_zeroes(&self) -> bool {
        true
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(self.clone()))
    }
}

impl BlockIo for Extents {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        buffer.fill(0);
        let end = offset + buffer.len() as u64;
        for (&start, data) in self.0.lock().expect("no holder panics").range(..end) {
            let (from, to) = (start.max(offset), end.min(start + data.len() as u64));
            if from < to {
                let part = &data[(from - start) as usize..(to - start) as usize];
                buffer[(from - offset) as usize..][..part.len()].copy_from_slice(part);
            }
        }
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        let mut extents = self.0.lock().expect("no holder panics");
        punch(&mut extents, offset..offset + data.len() as u64);
        extents.insert(offset, data.to_vec());
        Ok(())
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        punch(&mut self.0.lock().expect("no holder panics"), range);
        Ok(())
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

fn punch(extents: &mut BTreeMap<u64, Vec<u8>>, range: Range<u64>) {
    for edge in [range.start, range.end] {
        if let Some((&start, data)) = extents.range_mut(..edge).next_back()
            && start + data.len() as u64 > edge
        {
            let tail = data.split_off((edge - start) as usize);
            extents.insert(edge, tail);
        }
    }
    extents.retain(|start, _| !range.contains(start));
}
