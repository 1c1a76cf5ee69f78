//! A backend that never finishes in line, can be stalled, and holds the target to its promises.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, async_trait};
use tokio::sync::watch;
use tokio::task::yield_now;

use super::model::{BLOCK_SIZE, DISK_SIZE};

#[derive(Clone, Debug)]
pub(crate) struct SlowDisk {
    bytes: Arc<Mutex<Vec<u8>>>,
    stalled: watch::Sender<bool>,
}

impl Default for SlowDisk {
    fn default() -> Self {
        Self { bytes: Arc::new(Mutex::new(vec![0; DISK_SIZE])), stalled: watch::Sender::new(false) }
    }
}

impl SlowDisk {
    pub(crate) fn stall(&self, stalled: bool) {
        self.stalled.send_replace(stalled);
    }

    async fn wait(&self) {
        yield_now().await;
        _ = self.stalled.subscribe().wait_for(|stalled| !stalled).await;
    }
}

fn checked(offset: u64, length: usize) -> Range<usize> {
    let range = offset as usize..offset as usize + length;
    let is_aligned = (range.start | range.end).is_multiple_of(BLOCK_SIZE);
    assert!(is_aligned && length > 0 && range.end <= DISK_SIZE, "a backend was given {range:?}");
    range
}

#[async_trait(?Send)]
impl Backend for SlowDisk {
    fn size(&self) -> u64 {
        DISK_SIZE as u64
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(self.clone()))
    }
}

impl BlockIo for SlowDisk {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        let range = checked(offset, buffer.len());
        self.wait().await;
        buffer.copy_from_slice(&self.bytes.lock().expect("no panic")[range]);
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        let range = checked(offset, data.len());
        self.wait().await;
        self.bytes.lock().expect("no panic")[range].copy_from_slice(&data);
        Ok(())
    }

    async fn flush(&self) -> io::Result<()> {
        yield_now().await;
        Ok(())
    }
}
