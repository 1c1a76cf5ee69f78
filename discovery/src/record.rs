//! What a [`Page`](crate::Page) takes its entries from.

use core::ops::Deref;

use crate::extended::Encode;
use crate::{Entry, HostEntry};

/// An [`Entry`] or a [`HostEntry`], or a pointer to one, such as a reference or an `Arc`.
pub trait Record {
    /// [`Entry`] or [`HostEntry`].
    type Entry: Encode;

    /// The entry itself.
    fn entry(&self) -> &Self::Entry;
}

impl Record for Entry {
    type Entry = Self;

    fn entry(&self) -> &Self {
        self
    }
}

impl Record for HostEntry {
    type Entry = Self;

    fn entry(&self) -> &Self {
        self
    }
}

impl<P: Deref<Target: Record>> Record for P {
    type Entry = <P::Target as Record>::Entry;

    fn entry(&self) -> &Self::Entry {
        P::Target::entry(self)
    }
}

/// A list of entries. Slices, vectors, and pointers to them are such lists. Implement
/// it for anything else, such as positions in a table that many hosts share.
///
/// The list must not change while a [`Page`](crate::Page) holds it.
pub trait Records {
    /// What it holds.
    type Record: Record;

    /// How many it holds.
    fn count(&self) -> usize;

    /// The one at `index`, which is there if `index` is less than the count.
    fn record(&self, index: usize) -> Option<&Self::Record>;
}

impl<R: Record> Records for [R] {
    type Record = R;

    fn count(&self) -> usize {
        self.len()
    }

    fn record(&self, index: usize) -> Option<&R> {
        self.get(index)
    }
}

impl<P: Deref<Target: Records>> Records for P {
    type Record = <P::Target as Records>::Record;

    fn count(&self) -> usize {
        P::Target::count(self)
    }

    fn record(&self, index: usize) -> Option<&Self::Record> {
        P::Target::record(self, index)
    }
}
