//! A backend with a volatile cache, that a test can slow down, stall, break and look into.
//!
//! It moves a block at a time and lets other tasks run in between, so whatever the target does not
//! lock gets torn.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, Identity, async_trait};
use tokio::sync::Notify;

use crate::commands::{BLOCK, filled, value_of};
use crate::rig::DISK_SIZE;

#[derive(Clone, Debug, Default)]
pub(crate) struct Model(Arc<(Mutex<State>, Notify)>);

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) size: u64,
    pub(crate) block_size: u32,
    pub(crate) identity: Option<Identity>,
    pub(crate) serial_number: Option<String>,
    pub(crate) open_error: Option<ErrorKind>,
    pub(crate) flush_error: Option<ErrorKind>,
    /// Delays every request, and fails some.
    pub(crate) chance: Option<Rng>,
    /// The value in the first block of every write that has begun.
    pub(crate) begun: Vec<u64>,
    stalled_values: BTreeSet<u64>,
    stalls_flushes: bool,
    stalls_opens: bool,
    version: u64,
    cache: BTreeMap<u64, Contents>,
    medium: BTreeMap<u64, Contents>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Contents {
    version: u64,
    value: u64,
}

impl State {
    fn persist(&mut self, blocks: impl IntoIterator<Item = (u64, Contents)>) {
        for (lba, contents) in blocks {
            let stored = self.medium.entry(lba).or_default();
            *stored = contents.max(*stored);
        }
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.chance.as_mut().is_some_and(|chance| chance.u32(..count) == 0)
    }
}

impl Model {
    pub(crate) fn new() -> Self {
        Self::holding(&[])
    }

    /// A disk whose first blocks are filled with `values`, durably.
    pub(crate) fn holding(values: &[u64]) -> Self {
        let blocks = (0..).zip(values).map(|(lba, &value)| (lba, Contents { version: 0, value }));
        let cache: BTreeMap<_, _> = blocks.collect();
        let (size, block_size, medium) = (DISK_SIZE, 512, cache.clone());
        let state = State { size, block_size, cache, medium, ..State::default() };
        Self(Arc::new((Mutex::new(state), Notify::new())))
    }

    /// An empty disk that has a lasting identity.
    pub(crate) fn named(name: &str) -> Self {
        let this = Self::new();
        this.state().identity = Some(Identity::Global(name.into()));
        this
    }

    /// The disk as the next process finds it, which this one cannot change any more.
    pub(crate) fn reopened(&self, has_lost_power: bool) -> Self {
        let (old, new) = (self.state(), Self::new());
        *new.state() = State {
            identity: old.identity.clone(),
            serial_number: old.serial_number.clone(),
            cache: if has_lost_power { &old.medium } else { &old.cache }.clone(),
            medium: old.medium.clone(),
            size: old.size,
            block_size: old.block_size,
            version: old.version,
            ..State::default()
        };
        new
    }

    pub(crate) fn backend(&self) -> Arc<dyn Backend> {
        Arc::new(self.clone())
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }

    /// Makes writes that start with `value` wait until [`Self::release`].
    pub(crate) fn stall(&self, value: u64) {
        self.state().stalled_values.insert(value);
    }

    pub(crate) fn stall_flushes(&self) {
        self.state().stalls_flushes = true;
    }

    pub(crate) fn stall_opens(&self) {
        self.state().stalls_opens = true;
    }

    pub(crate) fn release(&self) {
        let mut state = self.state();
        state.stalled_values.clear();
        (state.stalls_flushes, state.stalls_opens) = (false, false);
        self.0.1.notify_waiters();
    }

    pub(crate) fn has_begun(&self, value: u64) -> bool {
        self.state().begun.contains(&value)
    }

    pub(crate) fn value(&self, lba: u64) -> u64 {
        self.state().cache.get(&lba).map_or(0, |it| it.value)
    }

    /// The blocks that are not zero.
    pub(crate) fn values(&self) -> BTreeMap<u64, u64> {
        let state = self.state();
        state.cache.iter().map(|(&lba, it)| (lba, it.value)).filter(|it| it.1 != 0).collect()
    }

    /// What a block would hold after a power cut.
    pub(crate) fn durable_value(&self, lba: u64) -> u64 {
        self.state().medium.get(&lba).map_or(0, |it| it.value)
    }

    async fn wait_while(&self, is_stalled: impl Fn(&State) -> bool) {
        loop {
            let released = self.0.1.notified();
            if !is_stalled(&self.state()) {
                return;
            }
            released.await;
        }
    }

    async fn take_time(&self) -> io::Result<()> {
        let millis =
            self.state().chance.as_mut().map(|it| [0, 0, 0, 0, 1, 1, 2, 25][it.usize(..8)]);
        match millis {
            None | Some(0) => tokio::task::yield_now().await,
            Some(millis) => tokio::time::sleep(Duration::from_millis(millis)).await,
        }
        let mut state = self.state();
        match (state.one_in(80), state.one_in(2)) {
            (false, _) => Ok(()),
            (true, true) => Err(ErrorKind::TimedOut.into()),
            (true, false) => Err(ErrorKind::Other.into()),
        }
    }

    fn blocks(&self, offset: u64, length: usize) -> Range<u64> {
        let (size, block_size) = (self.size(), u64::from(self.block_size()));
        let end = offset + length as u64;
        assert!(end <= size, "the target went past the end of the disk");
        assert_eq!((offset | end) % block_size, 0, "the target did not align a request");
        offset / BLOCK as u64..end / BLOCK as u64
    }

    async fn store(&self, offset: u64, data: &[u8]) -> io::Result<Vec<(u64, Contents)>> {
        let blocks = self.blocks(offset, data.len());
        let first = value_of(&data[..BLOCK]);
        self.state().begun.push(first);
        self.wait_while(|state| state.stalled_values.contains(&first)).await;
        let mut stored = Vec::new();
        for (lba, block) in blocks.zip(data.chunks(BLOCK)) {
            self.take_time().await?;
            let (value, mut state) = (value_of(block), self.state());
            state.version += 1;
            let contents = Contents { version: state.version, value };
            state.cache.insert(lba, contents);
            stored.push((lba, contents));
            // A real cache writes back whenever it likes.
            if state.one_in(8) {
                state.persist([(lba, contents)]);
            }
        }
        Ok(stored)
    }

    fn check_can_sync(&self) -> io::Result<()> {
        self.state().flush_error.map_or(Ok(()), |kind| Err(kind.into()))
    }
}

#[async_trait(?Send)]
impl Backend for Model {
    fn size(&self) -> u64 {
        self.state().size
    }

    async fn open(&self) -> io::Result<Handle> {
        self.wait_while(|state| state.stalls_opens).await;
        self.state().open_error.map_or(Ok(Handle::new(self.clone())), |kind| Err(kind.into()))
    }

    fn block_size(&self) -> u32 {
        self.state().block_size
    }

    fn identity(&self) -> Option<Identity> {
        self.state().identity.clone()
    }

    fn serial_number(&self) -> Option<String> {
        self.state().serial_number.clone()
    }

    fn discard_zeroes(&self) -> bool {
        true
    }
}

impl BlockIo for Model {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        for (lba, block) in self.blocks(offset, buffer.len()).zip(buffer.chunks_mut(BLOCK)) {
            self.take_time().await?;
            block.copy_from_slice(&filled(self.value(lba), 1));
        }
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        self.store(offset, &data).await.map(drop)
    }

    async fn write_durably(&self, offset: u64, data: Buffer) -> io::Result<()> {
        let stored = self.store(offset, &data).await?;
        self.check_can_sync().map(|()| self.state().persist(stored))
    }

    async fn flush(&self) -> io::Result<()> {
        let covered = self.state().cache.clone();
        self.wait_while(|state| state.stalls_flushes).await;
        // Only `flush_error` fails a flush, since that has to be for good.
        _ = self.take_time().await;
        self.check_can_sync().map(|()| self.state().persist(covered))
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.write_zeroes(range, true).await
    }
}
