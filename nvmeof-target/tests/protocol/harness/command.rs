//! Commands as raw bytes.

use super::{HOST, SUBSYSTEM};

pub(crate) const ALL: u32 = 0xffff_ffff;
pub(crate) const FUA: u32 = 1 << 30;
/// CC with the enable bit, and the entry sizes that every host uses.
pub(crate) const ENABLE: u32 = 0x0046_0001;
pub(crate) const SHUT_DOWN: u32 = ENABLE | 1 << 14;

#[derive(Clone)]
pub(crate) struct Command {
    pub(crate) entry: [u8; 64],
    /// What is sent, or room for what comes back.
    pub(crate) data: Vec<u8>,
}

impl Command {
    pub(crate) fn dword(mut self, index: usize, value: u32) -> Self {
        self.entry[index * 4..][..4].copy_from_slice(&value.to_le_bytes());
        self
    }

    /// Sets more bits in a dword.
    pub(crate) fn or(self, index: usize, bits: u32) -> Self {
        let old = super::number(&self.entry, index * 4, 4) as u32;
        self.dword(index, old | bits)
    }

    pub(crate) fn qword(self, index: usize, value: u64) -> Self {
        self.dword(index, value as u32).dword(index + 1, (value >> 32) as u32)
    }

    pub(crate) fn nsid(self, nsid: u32) -> Self {
        self.dword(1, nsid)
    }

    pub(crate) fn data(self, data: Vec<u8>) -> Self {
        Self { data, ..self }
    }

    /// Makes the SGL this long. The filler shows up whatever the target leaves unwritten.
    pub(crate) fn length(self, length: usize) -> Self {
        self.data(vec![0xee; length])
    }
}

pub(crate) fn command(opcode: u8) -> Command {
    Command { entry: [0; 64], data: Vec::new() }.dword(0, 0x4000 | u32::from(opcode))
}

pub(crate) fn fabrics(kind: u32) -> Command {
    command(0x7f).dword(1, kind)
}

pub(crate) fn get_property(offset: u32) -> Command {
    fabrics(4).dword(10, (offset == 0).into()).dword(11, offset)
}

pub(crate) fn configure(value: u32) -> Command {
    fabrics(0).dword(11, 0x14).dword(12, value)
}

pub(crate) fn controller_status() -> Command {
    get_property(0x1c)
}

pub(crate) fn disconnect() -> Command {
    fabrics(8)
}

pub(crate) fn identify(cns: u32, nsid: u32) -> Command {
    command(0x06).nsid(nsid).dword(10, cns).length(4096)
}

pub(crate) fn log(id: u32, length: usize) -> Command {
    let dwords = length as u32 / 4 - 1;
    command(0x02).nsid(ALL).dword(10, dwords << 16 | id).dword(11, dwords >> 16).length(length)
}

/// Get Log Page with RAE set.
pub(crate) fn peek_log(id: u32, length: usize) -> Command {
    log(id, length).or(10, 1 << 15)
}

pub(crate) fn get_feature(id: u32) -> Command {
    command(0x0a).dword(10, id)
}

pub(crate) fn set_feature(id: u32, value: u32) -> Command {
    command(0x09).dword(10, id).dword(11, value)
}

pub(crate) fn abort(queue: u16, id: u16) -> Command {
    command(0x08).dword(10, u32::from(id) << 16 | u32::from(queue))
}

pub(crate) fn event_request() -> Command {
    command(0x0c)
}

pub(crate) fn keep_alive() -> Command {
    command(0x18)
}

pub(crate) fn on_blocks(opcode: u8, nsid: u32, lba: u64, blocks: usize) -> Command {
    command(opcode).nsid(nsid).qword(10, lba).dword(12, blocks as u32 - 1)
}

pub(crate) fn read(nsid: u32, lba: u64, blocks: usize) -> Command {
    on_blocks(0x02, nsid, lba, blocks).length(blocks * 512)
}

pub(crate) fn write(nsid: u32, lba: u64, blocks: usize, byte: u8) -> Command {
    on_blocks(0x01, nsid, lba, blocks).data(vec![byte; blocks * 512])
}

pub(crate) fn compare(nsid: u32, lba: u64, blocks: usize, byte: u8) -> Command {
    on_blocks(0x05, nsid, lba, blocks).data(vec![byte; blocks * 512])
}

pub(crate) fn flush(nsid: u32) -> Command {
    command(0x00).nsid(nsid)
}

/// As Linux sends it: in 4096 bytes, however few ranges there are.
pub(crate) fn discard(ranges: &[(u64, u32)]) -> Command {
    let mut data = vec![0xff; 4096];
    for (place, (lba, blocks)) in data.chunks_mut(16).zip(ranges) {
        place.copy_from_slice(&(u128::from(*lba) << 64 | u128::from(*blocks) << 32).to_le_bytes());
    }
    command(0x09).nsid(1).dword(10, ranges.len() as u32 - 1).dword(11, 4).data(data)
}

pub(crate) fn copy(sources: &[(u64, u32)], destination: u64) -> Command {
    let words = sources.iter().flat_map(|&(lba, blocks)| [0, lba, u64::from(blocks) - 1, 0]);
    on_blocks(0x19, 1, destination, sources.len()).data(words.flat_map(u64::to_le_bytes).collect())
}

#[derive(Clone, Copy)]
pub(crate) struct Connect<'a> {
    pub(crate) queue: u16,
    pub(crate) size: u16,
    pub(crate) attributes: u8,
    pub(crate) keep_alive: u32,
    pub(crate) controller: u16,
    /// Each byte of the host identifier.
    pub(crate) host_id: u8,
    pub(crate) subsystem: &'a str,
    pub(crate) host: &'a str,
}

impl Connect<'_> {
    pub(crate) fn admin() -> Self {
        Self {
            queue: 0,
            size: 32,
            attributes: 0,
            keep_alive: 0,
            controller: 0xffff,
            host_id: 0x11,
            subsystem: SUBSYSTEM,
            host: HOST,
        }
    }

    pub(crate) fn io(controller: u16, queue: u16) -> Self {
        Self { queue, controller, size: 128, ..Self::admin() }
    }

    pub(crate) fn command(self) -> Command {
        let mut data = vec![0; 1024];
        data[..16].fill(self.host_id);
        data[16..18].copy_from_slice(&self.controller.to_le_bytes());
        data[256..][..self.subsystem.len()].copy_from_slice(self.subsystem.as_bytes());
        data[512..][..self.host.len()].copy_from_slice(self.host.as_bytes());
        fabrics(1)
            .dword(10, u32::from(self.queue) << 16)
            .dword(11, u32::from(self.attributes) << 16 | u32::from(self.size - 1))
            .dword(12, self.keep_alive)
            .data(data)
    }
}
