//! Commands, as a script spells them.

use nvme_proto::admin::AdminCommand;
use nvme_proto::nvm::NvmCommand;
use nvme_proto::{Direction, Opcode, Psdt, SubmissionEntry};
use zerocopy::IntoBytes;

use super::model::{BLOCK_SIZE, DISK_SIZE};
use crate::input::{Input, Script};

/// Enough to overrun a disk. Longer transfers would only cost time.
const MAX_LENGTH: usize = DISK_SIZE + 4096;
/// What a host's buffer holds before the target fills it.
const UNWRITTEN: u8 = 0xee;

#[derive(Clone)]
pub(crate) struct Command {
    pub(crate) entry: SubmissionEntry,
    /// What is sent, or room for what comes back.
    pub(crate) data: Vec<u8>,
}

impl Command {
    pub(crate) fn new(opcode: u8) -> Self {
        SubmissionEntry::new(Opcode(opcode)).into()
    }

    pub(crate) fn dword(mut self, index: usize, value: u32) -> Self {
        self.entry.as_mut_bytes()[index * 4..][..4].copy_from_slice(&value.to_le_bytes());
        self
    }

    pub(crate) fn nsid(self, nsid: u32) -> Self {
        self.dword(1, nsid)
    }

    pub(crate) fn data(self, data: impl Into<Vec<u8>>) -> Self {
        Self { data: data.into(), ..self }
    }

    pub(crate) fn room(self, length: usize) -> Self {
        self.data(vec![UNWRITTEN; length])
    }

    pub(crate) fn sends_data(&self) -> bool {
        self.entry.direction() == Direction::HostToController
    }

    /// The length that the entry implies. A script can ask for it, so that a mutation need not
    /// change two numbers alike.
    fn implied_length(&self, is_io: bool) -> usize {
        let length = if is_io {
            NvmCommand::parse(&self.entry).ok().map(|it| it.data_length(BLOCK_SIZE as u32))
        } else {
            AdminCommand::parse(&self.entry).ok().and_then(|it| it.data_length())
        };
        length.unwrap_or(0).min(MAX_LENGTH as u64) as usize
    }
}

impl From<SubmissionEntry> for Command {
    fn from(entry: SubmissionEntry) -> Self {
        Self { entry, data: Vec::new() }
    }
}

/// The flags byte is stored relative to this, so that zero is the valid value.
const USUAL_FLAGS: u8 = (Psdt::Sgl as u8) << 6;

impl Input<'_> {
    pub(crate) fn command(&mut self) -> Command {
        let mut command = Command::new(self.byte());
        let bytes = command.entry.as_mut_bytes();
        bytes[1] = self.byte() ^ USUAL_FLAGS;
        bytes[4..8].copy_from_slice(&self.array::<4>());
        bytes[40..].copy_from_slice(&self.array::<24>());
        let length = match (self.below(3), self.u16()) {
            (0, _) => command.implied_length(true),
            (1, _) => command.implied_length(false),
            (_, length) => length.into(),
        };
        if command.sends_data() { command.data(self.sparse(length)) } else { command.room(length) }
    }
}

impl Script {
    pub(crate) fn command(self, command: &Command) -> Self {
        let (bytes, length) = (command.entry.as_bytes(), command.data.len());
        let implied = [true, false].iter().position(|&io| command.implied_length(io) == length);
        let script = self
            .array(&[bytes[0], bytes[1] ^ USUAL_FLAGS])
            .array(&bytes[4..8])
            .array(&bytes[40..])
            .byte(implied.unwrap_or(2) as u8)
            .u16(length as u16);
        if command.sends_data() { script.sparse(&command.data) } else { script }
    }
}
