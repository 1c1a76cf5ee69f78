//! The memory outside the pool that the connections of one worker share.
//!
//! A connection can always work in a few small buffers. Whatever more makes it fast, or lets it read
//! past commands that wait, is charged here, and only while the total is low enough.

use std::cell::Cell;

thread_local! {
    static CHARGED: Cell<usize> = const { Cell::new(0) };
}

/// How far the peer has come, which sets how much of the allowance is open to its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// A host that has run nothing but Fabrics commands, and so may not have authenticated.
    Stranger,
    /// A host whose commands the target runs.
    Admitted,
    /// A host that has moved data. The upper half is kept for these, so that however many others
    /// stall, they stay fast.
    Proven,
    /// A target. A host chooses its own connections, so they are not counted.
    Target,
}

impl Standing {
    /// Whether a connection may take `bytes` more.
    #[inline]
    pub(crate) fn has_room(self, bytes: usize) -> bool {
        let ceiling = match self {
            Self::Stranger => return false,
            Self::Admitted => 16 << 20,
            Self::Proven => 32 << 20,
            Self::Target => return true,
        };
        CHARGED.get() + bytes <= ceiling
    }

    /// Counts `bytes`, whether or not there is room.
    #[inline]
    pub(crate) fn charge(self, bytes: usize) -> Charge {
        if matches!(self, Self::Stranger | Self::Target) {
            return Charge::default();
        }
        CHARGED.set(CHARGED.get() + bytes);
        Charge(bytes)
    }
}

/// Bytes that count until this is dropped. A target's queues never leave their thread.
#[derive(Default)]
pub(crate) struct Charge(usize);

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        if self.0 > 0 {
            CHARGED.set(CHARGED.get() - self.0);
        }
    }
}
