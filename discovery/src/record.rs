//! What a [`Page`](crate::Page) takes its entries from.

use alloc::{sync::Arc, vec::Vec};

use crate::extended::Encode;
use crate::{Entry, HostEntry};

/// An [`Entry`] or a [`HostEntry`], or a reference or an [`Arc`] to one.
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

impl<R: Record> Record for &R {
    type Entry = R::Entry;

    fn entry(&self) -> &R::Entry {
        R::entry(self)
    }
}

impl<R: Record> Record for Arc<R> {
    type Entry = R::Entry;

    fn entry(&self) -> &R::Entry {
        R::entry(self)
    }
}

/// A list of entries. Slices, vectors, and references and [`Arc`]s to them are such lists. Implement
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

impl<R: Record> Records for Vec<R> {
    type Record = R;

    fn count(&self) -> usize {
        self.len()
    }

    fn record(&self, index: usize) -> Option<&R> {
        self.get(index)
    }
}

impl<L: Records + ?Sized> Records for &L {
    type Record = L::Record;

    fn count(&self) -> usize {
        L::count(self)
    }

    fn record(&self, index: usize) -> Option<&L::Record> {
        L::record(self, index)
    }
}

impl<L: Records + ?Sized> Records for Arc<L> {
    type Record = L::Record;

    fn count(&self) -> usize {
        L::count(self)
    }

    fn record(&self, index: usize) -> Option<&L::Record> {
        L::record(self, index)
    }
}
