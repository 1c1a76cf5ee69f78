//! What each block of the disks may hold, given the commands so far.
//!
//! Commands that overlap in time may take effect in any order. A read may therefore see any write
//! that has not failed, unless a later one had succeeded before the read was sent.

use std::ops::Range;

use nvme_proto::nvm::{BlockCommand, CopyRange, DatasetRange, NvmCommand};
use nvme_proto::{Fuse, Lba, Nsid, Status};
use zerocopy::FromBytes;

use super::command::Command;

pub(crate) const BLOCK_SIZE: usize = 512;
pub(crate) const DISK_SIZE: usize = 128 << 10;
const BLOCKS: u64 = (DISK_SIZE / BLOCK_SIZE) as u64;

/// Counts submissions and completions.
type Time = u32;

#[derive(Default)]
pub(crate) struct Model {
    now: Time,
    changes: Vec<Change>,
}

/// A command's place in the model.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(Time);

struct Change {
    nsid: Nsid,
    blocks: Range<u64>,
    /// A checksum for each block, or `None` if the model does not follow the contents.
    contents: Option<Vec<u32>>,
    sent: Time,
    /// `None` while it may or may not have happened.
    succeeded: Option<Time>,
}

fn checksums(data: &[u8]) -> Vec<u32> {
    data.chunks(BLOCK_SIZE).map(crc32c::crc32c).collect()
}

fn extent(lba: Lba, blocks: u32) -> Range<u64> {
    lba.0..lba.0.saturating_add(blocks.into())
}

fn blocks_of(io: &BlockCommand) -> Range<u64> {
    extent(io.lba, io.blocks.get())
}

fn list<T: FromBytes>(data: &[u8], count: u32) -> impl Iterator<Item = T> {
    let items = data.chunks(size_of::<T>()).take(count as usize);
    items.filter_map(|bytes| T::read_from_bytes(bytes).ok())
}

impl Model {
    /// Notes a command that is sent on what may be an I/O queue.
    pub(crate) fn begin(&mut self, command: &Command) -> Ticket {
        self.now += 1;
        let (nsid, data) = (command.entry.nsid(), &command.data);
        match NvmCommand::parse(&command.entry) {
            Ok(NvmCommand::Write(io)) => self.change(nsid, blocks_of(&io), Some(checksums(data))),
            Ok(NvmCommand::WriteZeroes(zeroes)) => {
                let contents = checksums(&[0; BLOCK_SIZE]).repeat(BLOCKS as usize);
                self.change(nsid, blocks_of(&zeroes.io), Some(contents));
            }
            Ok(NvmCommand::DatasetManagement(it)) => {
                for range in list::<DatasetRange>(data, it.ranges.get()) {
                    self.change(nsid, extent(range.lba(), range.blocks()), None);
                }
            }
            Ok(NvmCommand::Copy(it)) => {
                let lengths = list::<CopyRange>(data, it.ranges.get()).map(|it| it.blocks().get());
                self.change(nsid, extent(it.destination, lengths.sum()), None);
            }
            _ => {}
        }
        Ticket(self.now)
    }

    /// Notes that the disks may hold anything from now on.
    pub(crate) fn lose_track(&mut self) {
        self.now += 1;
        self.change(Nsid(1), 0..BLOCKS, None);
        self.change(Nsid(2), 0..BLOCKS, None);
    }

    /// Notes that a command has changed nothing, and never will.
    pub(crate) fn forget(&mut self, Ticket(sent): Ticket) {
        self.changes.retain(|change| change.sent != sent);
    }

    /// Checks the answer to an I/O command.
    pub(crate) fn end(&mut self, ticket: Ticket, command: &Command, status: Status, data: &[u8]) {
        self.now += 1;
        let Ok(parsed) = NvmCommand::parse(&command.entry) else {
            return assert!(!status.is_success(), "an invalid command succeeded");
        };
        let (nsid, Ticket(sent)) = (parsed.nsid(), ticket);
        if let NvmCommand::Read(io) | NvmCommand::Write(io) | NvmCommand::Compare(io) = &parsed
            && status.is_success()
        {
            assert!(matches!(nsid.0, 1 | 2) && blocks_of(io).end <= BLOCKS, "{io:?} succeeded");
            assert_eq!(command.data.len() as u64, io.blocks.bytes(BLOCK_SIZE as u32));
        }
        match (parsed, status.code()) {
            (NvmCommand::Read(io), Status::SUCCESS) => self.check(nsid, io.lba, data, sent),
            (NvmCommand::Compare(io), Status::SUCCESS) => {
                self.check(nsid, io.lba, &command.data, sent);
            }
            (NvmCommand::Compare(io), Status::COMPARE_FAILURE)
                if command.entry.fuse() == Fuse::Normal =>
            {
                let may_differ =
                    blocks_of(&io).zip(checksums(&command.data)).any(|(block, sum)| {
                        self.candidates(nsid, block, sent).any(|held| held != Some(sum))
                    });
                assert!(may_differ, "{io:?} failed although the blocks are equal");
            }
            // It may stop between two ranges, and it need not do anything.
            (NvmCommand::DatasetManagement(_), _) => {}
            (_, Status::SUCCESS) => {
                let own = self.changes.iter_mut().filter(|change| change.sent == sent);
                own.for_each(|change| change.succeeded = Some(self.now));
            }
            _ => self.forget(ticket),
        }
    }

    /// Checks all of the disk at `index`, once nothing runs any more.
    pub(super) fn check_contents(&self, index: usize, contents: &[u8]) {
        self.check(Nsid(index as u32 + 1), Lba(0), contents, Time::MAX);
    }

    fn change(&mut self, nsid: Nsid, blocks: Range<u64>, contents: Option<Vec<u32>>) {
        if blocks.start < blocks.end.min(BLOCKS) {
            self.changes.push(Change { nsid, blocks, contents, sent: self.now, succeeded: None });
        }
    }

    fn check(&self, nsid: Nsid, lba: Lba, data: &[u8], sent: Time) {
        for (block, sum) in (lba.0..).zip(checksums(data)) {
            assert!(
                self.candidates(nsid, block, sent).any(|held| held.is_none_or(|held| held == sum)),
                "block {block} of namespace {nsid} holds what no write explains"
            );
        }
    }

    /// What a command that was sent at `sent` may find in a block. `None` stands for anything.
    fn candidates(&self, nsid: Nsid, block: u64, sent: Time) -> impl Iterator<Item = Option<u32>> {
        /// The CRC32C of a block of zeros.
        const ZEROS: u32 = 0x30fc_edc0;
        let covering =
            self.changes.iter().filter(move |it| it.nsid == nsid && it.blocks.contains(&block));
        let settled = covering.clone().filter(|it| it.succeeded.is_some_and(|at| at < sent));
        let horizon = settled.map(|it| it.sent).max();
        let visible = covering.filter(move |it| it.succeeded.is_none_or(|at| Some(at) > horizon));
        let content = move |it: &Change| {
            let index = (block - it.blocks.start) as usize;
            it.contents.as_ref().map(|sums| sums.get(index).copied().unwrap_or(ZEROS))
        };
        visible.map(content).chain(horizon.is_none().then_some(Some(ZEROS)))
    }
}
