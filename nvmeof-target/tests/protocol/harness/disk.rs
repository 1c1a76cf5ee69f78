//! A backend that records what it is asked, and can stall or fail.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, Identity, Loan, async_trait};
use tokio::sync::watch;

pub(crate) const BLOCKS: u64 = 32768;

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    state: Arc<Mutex<State>>,
    stalled: watch::Sender<bool>,
}

#[derive(Debug, Default)]
struct State {
    /// Grows as it is touched.
    bytes: Vec<u8>,
    calls: Vec<String>,
    failure: Option<ErrorKind>,
    skips_reads: bool,
    /// The buffers of its writes, if it keeps them.
    kept: Option<Vec<Buffer>>,
    latency: Duration,
    opens: usize,
    opens_at_once: bool,
    is_gone: bool,
    identity: Option<u8>,
    /// The start of the calls that panic.
    fatal: Option<&'static str>,
}

impl Disk {
    /// One that is known again when it comes back.
    pub(crate) fn named(identity: u8) -> Self {
        let disk = Self::default();
        disk.state().identity = Some(identity);
        disk
    }

    /// The calls since the last look, such as `write 8..9` in blocks, and `flush`.
    pub(crate) fn calls(&self) -> Vec<String> {
        std::mem::take(&mut self.state().calls)
    }

    pub(crate) fn stall(&self, stalled: bool) {
        self.stalled.send_replace(stalled);
    }

    pub(crate) fn slow_down(&self, latency: Duration) {
        self.state().latency = latency;
    }

    /// Makes the calls that begin with `call` panic. That can be `lend` too.
    pub(crate) fn panic_in(&self, call: &'static str) {
        self.state().fatal = Some(call);
    }

    fn survive(&self, call: &str) {
        let fatal = self.state().fatal;
        assert!(!fatal.is_some_and(|start| call.starts_with(start)), "a bug in {call}");
    }

    pub(crate) fn fail(&self, failure: Option<ErrorKind>) {
        self.state().failure = failure;
    }

    /// Pulls the drive, or plugs it in again.
    pub(crate) fn pull(&self, is_gone: bool) {
        self.state().is_gone = is_gone;
        self.fail(is_gone.then_some(ErrorKind::NotConnected));
    }

    pub(crate) fn open_while_stalled(&self) {
        self.state().opens_at_once = true;
    }

    pub(crate) fn opens(&self) -> usize {
        self.state().opens
    }

    /// Makes reads succeed without touching their buffers.
    pub(crate) fn skip_reads(&self) {
        self.state().skips_reads = true;
    }

    /// Makes it keep the buffer of each write, or let go of them all.
    pub(crate) fn keep_buffers(&self, keeps: bool) {
        self.state().kept = keeps.then(Vec::new);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    async fn enter(&self, call: String) -> io::Result<()> {
        self.survive(&call);
        self.state().calls.push(call);
        self.answer().await
    }

    async fn answer(&self) -> io::Result<()> {
        self.stalled.subscribe().wait_for(|stalled| !stalled).await.unwrap();
        let latency = self.state().latency;
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        self.state().failure.map_or(Ok(()), |kind| Err(kind.into()))
    }

    async fn access(
        &self,
        name: &str,
        Range { start, end }: Range<u64>,
        action: impl FnOnce(&mut [u8]),
    ) -> io::Result<()> {
        assert!(start < end && end <= self.size() && (start | end) % 512 == 0, "{start}..{end}");
        self.enter(format!("{name} {}..{}", start / 512, end / 512)).await?;
        let bytes = &mut self.state().bytes;
        let missing = (end as usize).saturating_sub(bytes.len());
        bytes.extend_from_slice(&vec![0; missing]);
        action(&mut bytes[start as usize..end as usize]);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Backend for Disk {
    fn size(&self) -> u64 {
        BLOCKS * 512
    }

    async fn open(&self) -> io::Result<Handle> {
        self.state().opens += 1;
        if !self.state().opens_at_once {
            self.answer().await?;
        }
        Ok(Handle::new(self.clone()))
    }

    fn failure(&self) -> Option<String> {
        self.state().is_gone.then(|| "it is gone".to_owned())
    }

    fn refresh_size(&self) -> io::Result<()> {
        self.failure().map_or(Ok(()), |cause| Err(io::Error::new(ErrorKind::NotConnected, cause)))
    }

    fn identity(&self) -> Option<Identity> {
        self.state().identity.map(|byte| Identity::Global(vec![byte]))
    }

    fn discard_zeroes(&self) -> bool {
        true
    }
}

impl BlockIo for Disk {
    fn lend(&self, _: Range<u64>) -> Option<Loan> {
        self.survive("lend");
        None
    }

    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        if !self.state().skips_reads {
            let range = offset..offset + buffer.len() as u64;
            self.access("read", range, |bytes| buffer.copy_from_slice(bytes)).await?;
        }
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        let range = offset..offset + data.len() as u64;
        self.access("write", range, |bytes| bytes.copy_from_slice(&data)).await?;
        if let Some(kept) = &mut self.state().kept {
            kept.push(data);
        }
        Ok(())
    }

    async fn flush(&self) -> io::Result<()> {
        self.enter("flush".to_owned()).await
    }

    async fn write_zeroes(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        self.access(if deallocate { "punch" } else { "zero" }, range, |bytes| bytes.fill(0)).await
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.access("discard", range, |bytes| bytes.fill(0)).await
    }
}
