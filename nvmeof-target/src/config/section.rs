//! A run of entries that hosts share.

use std::sync::Arc;

use nvmeof_discovery::{DiscoveryForm, Entry, HostDiscoveryForm, HostEntry, Page};

/// A run of entries that any number of hosts share. Collect one from `Arc`s of entries.
///
/// A section equals only its own clones, so that a change is found without looking at entries.
/// Hand out the same one for as long as its entries are the same.
#[derive(Debug)]
pub struct Section<T>(Arc<Laid<T>>);

#[derive(Debug)]
struct Laid<T> {
    entries: Arc<[Arc<T>]>,
    /// The same entries as a log of their own, which knows where each starts when extended.
    extended: Page<Arc<[Arc<T>]>>,
}

impl<T> Section<T> {
    /// Its entries.
    pub fn entries(&self) -> &[Arc<T>] {
        &self.0.entries
    }

    pub(crate) fn extended(&self) -> &Page<Arc<[Arc<T>]>> {
        &self.0.extended
    }
}

impl FromIterator<Arc<Entry>> for Section<Entry> {
    fn from_iter<I: IntoIterator<Item = Arc<Entry>>>(entries: I) -> Self {
        let entries: Arc<[_]> = entries.into_iter().collect();
        let extended = Page::new(0, DiscoveryForm::EXTENDED, Arc::clone(&entries));
        Self(Arc::new(Laid { entries, extended }))
    }
}

impl FromIterator<Arc<HostEntry>> for Section<HostEntry> {
    fn from_iter<I: IntoIterator<Item = Arc<HostEntry>>>(entries: I) -> Self {
        let entries: Arc<[_]> = entries.into_iter().collect();
        let extended = Page::of_hosts(0, HostDiscoveryForm::empty(), Arc::clone(&entries));
        Self(Arc::new(Laid { entries, extended }))
    }
}

impl<T> Clone for Section<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> PartialEq for Section<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Section<T> {}
