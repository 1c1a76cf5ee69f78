//! Commands for a raw queue, on blocks of 512 bytes.

use nvme_proto::nvm::{
    BlockCommand, BlockCount, CopyCommand, CopyRange, DatasetAttributes, DatasetManagement,
    DatasetRange, Flush, NvmCommand, RangeCount, WriteZeroes,
};
use nvme_proto::{CommandId, Fuse, Lba, Nsid, Status, SubmissionEntry};
use nvmeof_host::RawQueue;
use nvmeof_transport::Buffer;
use zerocopy::IntoBytes;

use crate::rig::NSID;

pub(crate) const BLOCK: usize = 512;

pub(crate) type Command = (SubmissionEntry, Buffer);

/// Blocks that hold `value` over and over.
pub(crate) fn filled(value: u64, blocks: usize) -> Vec<u8> {
    value.to_le_bytes().repeat(blocks * BLOCK / 8)
}

/// What `data` was filled with. It must not be a mix.
#[track_caller]
pub(crate) fn value_of(data: &[u8]) -> u64 {
    assert!(data[8..] == data[..data.len() - 8], "the data is a mix of several writes");
    u64::from_le_bytes(data[..8].try_into().unwrap())
}

fn io(lba: u64, blocks: usize) -> BlockCommand {
    BlockCommand::new(NSID, Lba(lba), BlockCount::new(blocks as u32).unwrap())
}

pub(crate) fn read(lba: u64, blocks: usize) -> Command {
    (NvmCommand::Read(io(lba, blocks)).emit(), Buffer::zeroed(blocks * BLOCK))
}

pub(crate) fn write(lba: u64, blocks: usize, value: u64) -> Command {
    (NvmCommand::Write(io(lba, blocks)).emit(), Buffer::copy_of(&filled(value, blocks)))
}

pub(crate) fn compare(lba: u64, blocks: usize, value: u64) -> Command {
    (NvmCommand::Compare(io(lba, blocks)).emit(), Buffer::copy_of(&filled(value, blocks)))
}

pub(crate) fn verify(lba: u64, blocks: usize) -> Command {
    (NvmCommand::Verify(io(lba, blocks)).emit(), Buffer::default())
}

pub(crate) fn flush() -> Command {
    (NvmCommand::Flush(Flush::new(NSID)).emit(), Buffer::default())
}

pub(crate) fn write_zeroes(lba: u64, blocks: usize) -> Command {
    let command = WriteZeroes::new(io(lba, blocks));
    (NvmCommand::WriteZeroes(command).emit(), Buffer::default())
}

/// Deallocates one block at each of `lbas`.
pub(crate) fn discard(lbas: &[u64]) -> Command {
    let list: Vec<_> = lbas.iter().map(|&lba| DatasetRange::new(Lba(lba), 1)).collect();
    let ranges = RangeCount::new(list.len() as u32).unwrap();
    let command = DatasetManagement::new(NSID, ranges, DatasetAttributes::DEALLOCATE);
    (NvmCommand::DatasetManagement(command).emit(), Buffer::copy_of(list.as_bytes()))
}

pub(crate) fn copy(from: u64, to: u64) -> Command {
    let command = NvmCommand::Copy(CopyCommand::new(NSID, Lba(to), RangeCount::ONE));
    (command.emit(), Buffer::copy_of(CopyRange::new(Lba(from), BlockCount::ONE).as_bytes()))
}

/// One of each command that changes blocks. They all change block 0.
pub(crate) fn writing() -> [Command; 4] {
    [write(0, 1, 0), write_zeroes(0, 1), discard(&[0]), copy(1, 0)]
}

/// One of each command that only looks at blocks. They succeed while block 0 is zero.
pub(crate) fn reading() -> [Command; 3] {
    [read(0, 1), compare(0, 1, 0), verify(0, 1)]
}

pub(crate) fn fua((mut entry, data): Command) -> Command {
    entry.set_cdw12(entry.cdw12() | 1 << 30);
    (entry, data)
}

pub(crate) fn half(fuse: Fuse, (mut entry, data): Command) -> Command {
    entry.set_fuse(fuse);
    (entry, data)
}

pub(crate) fn on(nsid: u32, (mut entry, data): Command) -> Command {
    entry.set_nsid(Nsid(nsid));
    (entry, data)
}

/// Sends commands without waiting for their ends.
pub(crate) async fn send<const N: usize>(
    queue: &mut RawQueue,
    commands: [Command; N],
) -> [CommandId; N] {
    let ids = commands.map(|(entry, data)| queue.submit(entry, data).unwrap());
    queue.flush().await.unwrap();
    ids
}

/// The statuses of the commands that are outstanding, in the order of `ids`.
pub(crate) async fn reap<const N: usize>(queue: &mut RawQueue, ids: [CommandId; N]) -> [Status; N] {
    let mut statuses = [None; N];
    for _ in ids {
        let completion = queue.reap().await.unwrap().completion;
        let index = ids.iter().position(|&id| id == completion.command_id()).unwrap();
        statuses[index] = Some(completion.status());
    }
    statuses.map(Option::unwrap)
}

pub(crate) async fn run_all<const N: usize>(
    queue: &mut RawQueue,
    commands: [Command; N],
) -> [Status; N] {
    let ids = send(queue, commands).await;
    reap(queue, ids).await
}

pub(crate) async fn run(queue: &mut RawQueue, command: Command) -> Status {
    run_all(queue, [command]).await[0]
}

pub(crate) fn pair(first: Command, second: Command) -> [Command; 2] {
    [half(Fuse::First, first), half(Fuse::Second, second)]
}

pub(crate) const OK: Status = Status::SUCCESS;

pub(crate) const fn lasting(status: Status) -> Status {
    status.with_do_not_retry()
}
