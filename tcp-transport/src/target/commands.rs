//! The commands that are outstanding on a queue.

use std::io;

use nvme_proto::CommandId;
use nvmeof_fabrics::tcp::{H2cData, PduError};
use nvmeof_transport::target::Tag;
use nvmeof_transport::{Buffer, Parcel};
use slab::Slab;

use super::in_capsule::SetAside;

/// A table of commands by tag. A tag is also the transfer tag of its command's R2T.
pub(super) struct Commands {
    slots: Slab<Slot>,
    max_depth: u16,
}

struct Slot {
    id: CommandId,
    state: State,
}

/// What is held for a command.
pub(super) enum State {
    /// No data.
    Plain,
    SetAside(SetAside),
    /// The buffer that an R2T is to fill.
    Receiving(Transfer),
}

pub(super) struct Transfer {
    pub(super) buffer: Buffer,
    /// Where the next H2CData must start.
    pub(super) offset: usize,
    /// Whether every data digest so far was right.
    pub(super) intact: bool,
}

impl Commands {
    pub(super) fn new(max_depth: u16) -> Self {
        Self { slots: Slab::new(), max_depth }
    }

    /// One that has these commands already, with no data.
    pub(super) fn with(
        max_depth: u16,
        outstanding: impl Iterator<Item = (Tag, CommandId)>,
    ) -> io::Result<Self> {
        let slot = |(Tag(tag), id)| match tag < max_depth {
            true => Ok((usize::from(tag), Slot { id, state: State::Plain })),
            false => Err(Parcel::malformed("a tag is out of range")),
        };
        Ok(Self { slots: outstanding.map(slot).collect::<io::Result<_>>()?, max_depth })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Tag, CommandId, &State)> {
        self.slots.iter().map(|(tag, slot)| (Tag(tag as u16), slot.id, &slot.state))
    }

    #[inline]
    pub(super) fn insert(&mut self, id: CommandId) -> Result<Tag, PduError> {
        if self.slots.len() == usize::from(self.max_depth) {
            return Err(PduError::QueueOverflow);
        }
        Ok(Tag(self.slots.insert(Slot { id, state: State::Plain }) as u16))
    }

    #[inline]
    pub(super) fn remove(&mut self, tag: Tag) -> (CommandId, State) {
        let Slot { id, state } = self.slots.remove(tag.0.into());
        debug_assert!(!matches!(state, State::Receiving(_)), "completed out of turn");
        (id, state)
    }

    pub(super) fn outstanding(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn id(&self, tag: Tag) -> CommandId {
        self.slots[usize::from(tag.0)].id
    }

    #[inline]
    pub(super) fn replace(&mut self, tag: Tag, state: State) -> State {
        std::mem::replace(&mut self.slots[usize::from(tag.0)].state, state)
    }

    /// Takes out the transfer that `data` continues, if it keeps to the R2T.
    pub(super) fn take_transfer(&mut self, data: &H2cData) -> Result<(Tag, Transfer), PduError> {
        let unknown = PduError::UnknownTransferTag(data.tag);
        let slot = self.slots.get_mut(usize::from(data.tag.0)).ok_or(unknown)?;
        let transfer = match std::mem::replace(&mut slot.state, State::Plain) {
            State::Receiving(transfer) => transfer,
            other => {
                slot.state = other;
                return Err(unknown);
            }
        };
        // The codec has seen that this does not overflow.
        let end = (data.offset + data.length) as usize;
        if data.command_id != slot.id {
            Err(PduError::UnknownCommand(data.command_id))
        } else if end > transfer.buffer.len() {
            Err(PduError::OutOfRange)
        } else if data.offset as usize != transfer.offset {
            Err(PduError::NotContiguous(data.offset))
        } else if data.last != (end == transfer.buffer.len()) {
            Err(PduError::LastFlag)
        } else {
            Ok((Tag(data.tag.0), Transfer { offset: end, ..transfer }))
        }
    }
}
