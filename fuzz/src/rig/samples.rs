//! Valid commands, for seeds and for setting queues up.

use nvme_proto::{ControllerId, Fuse};
use nvmeof_fabrics::{ConnectData, HostId};

use super::command::Command;
use super::model::BLOCK_SIZE;
use super::{DEPTH, HOSTS, nqn};

pub(crate) const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";
pub(crate) const DYNAMIC: u16 = ControllerId::DYNAMIC.0;
const ALL: u32 = u32::MAX;
/// CC with the enable bit, and the entry sizes that every host uses.
pub(crate) const ENABLE: u32 = 0x0046_0001;

pub(crate) fn fabrics(kind: u32) -> Command {
    Command::new(0x7f).dword(1, kind)
}

pub(crate) fn host_id(host: usize) -> HostId {
    HostId([host as u8 + 1; 16])
}

/// A Connect from one of [`HOSTS`], with no keep-alive timeout.
pub(crate) fn connect(host: usize, subsystem: &str, controller: u16, queue: u16) -> Command {
    let mut data = ConnectData::new(host_id(host), nqn(HOSTS[host]), nqn(subsystem));
    data.controller_id = ControllerId(controller);
    fabrics(1).dword(10, u32::from(queue) << 16).dword(11, u32::from(DEPTH) - 1).data(data.emit())
}

pub(crate) fn configure(value: u32) -> Command {
    fabrics(0).dword(11, 0x14).dword(12, value)
}

pub(crate) fn get_property(offset: u32) -> Command {
    fabrics(4).dword(10, (offset == 0).into()).dword(11, offset)
}

pub(crate) fn identify(cns: u32, nsid: u32) -> Command {
    Command::new(0x06).nsid(nsid).dword(10, cns).room(4096)
}

pub(crate) fn log(id: u32, length: usize) -> Command {
    Command::new(0x02).nsid(ALL).dword(10, (length as u32 / 4 - 1) << 16 | id).room(length)
}

pub(crate) fn set_feature(id: u32, value: u32) -> Command {
    Command::new(0x09).dword(10, id).dword(11, value)
}

pub(crate) fn event_request() -> Command {
    Command::new(0x0c)
}

pub(crate) fn abort(queue: u32, id: u32) -> Command {
    Command::new(0x08).dword(10, id << 16 | queue)
}

fn on_blocks(opcode: u8, nsid: u32, lba: u32, blocks: usize) -> Command {
    Command::new(opcode).nsid(nsid).dword(10, lba).dword(12, blocks as u32 - 1)
}

pub(crate) fn read(nsid: u32, lba: u32, blocks: usize) -> Command {
    on_blocks(0x02, nsid, lba, blocks).room(blocks * BLOCK_SIZE)
}

pub(crate) fn write(nsid: u32, lba: u32, blocks: usize, byte: u8) -> Command {
    on_blocks(0x01, nsid, lba, blocks).data(vec![byte; blocks * BLOCK_SIZE])
}

fn compare(nsid: u32, lba: u32, blocks: usize, byte: u8) -> Command {
    on_blocks(0x05, nsid, lba, blocks).data(vec![byte; blocks * BLOCK_SIZE])
}

fn fused(mut command: Command, half: Fuse) -> Command {
    command.entry.set_fuse(half);
    command
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A reservation command with two keys.
pub(crate) fn reservation(opcode: u8, nsid: u32, action: u32, keys: [u64; 2]) -> Command {
    Command::new(opcode).nsid(nsid).dword(10, action).data(words(&keys))
}

/// Runs of commands for an admin queue.
pub(crate) fn admin_runs() -> Vec<Vec<Command>> {
    let features = [1, 2, 4, 5, 6, 7, 0xa, 0xb, 0xf, 0x19, 0x82, 0x83];
    let get = |id| Command::new(0x0a).nsid(u32::from(id > 0x81)).dword(10, id);
    vec![
        [0, 1, 2, 3, 5, 6, 7, 8, 0x12, 0x13, 0x1c].map(|cns| identify(cns, 1)).into(),
        [0, 1, 2, 3, 4, 5, 0xc, 0x12, 0x13, 0x70, 0x80].map(|id| log(id, 1024)).into(),
        features.map(get).into(),
        features.map(|id| set_feature(id, 1).nsid(u32::from(id > 0x81))).into(),
        vec![get(0x81).dword(11, 1).room(16), get(1)],
        vec![event_request(), abort(0, 2), Command::new(0x18)],
        [0, 8, 0x14, 0x1c].map(get_property).into(),
        vec![configure(0), configure(ENABLE), configure(ENABLE | 1 << 14), get_property(0x1c)],
    ]
}

/// Runs of commands for an I/O queue.
pub(crate) fn io_runs(nsid: u32) -> Vec<Vec<Command>> {
    let report = Command::new(0x0e).nsid(nsid).dword(10, 63).dword(11, 1).room(256);
    let discard = Command::new(0x09).nsid(nsid).dword(11, 4).data(words(&[4 << 32, 2]));
    let copy = on_blocks(0x19, nsid, 64, 1).data(words(&[0, 0, 7, 0]));
    vec![
        vec![write(nsid, 0, 8, 1), read(nsid, 0, 8), compare(nsid, 0, 8, 1), read(nsid, 4, 8)],
        vec![write(nsid, 0, 256, 2), write(nsid, 8, 64, 3), read(nsid, 0, 256)],
        vec![fused(compare(nsid, 0, 1, 0), Fuse::First), fused(write(nsid, 0, 1, 4), Fuse::Second)],
        vec![write(nsid, 0, 8, 5), copy, discard, on_blocks(0x08, nsid, 1, 2), read(nsid, 0, 72)],
        vec![on_blocks(0x0c, nsid, 0, 8), Command::new(0).nsid(nsid), Command::new(0).nsid(ALL)],
        vec![
            reservation(0x0d, nsid, 0, [0, 7]),
            reservation(0x11, nsid, 1 << 8, [7, 0]),
            report,
            Command::new(0x15).nsid(nsid).dword(10, 1 << 8).data(words(&[7])),
        ],
        vec![read(nsid, 0, 1), fabrics(8)],
    ]
}
