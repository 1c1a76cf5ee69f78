//! What hosts have marked on a namespace: write protection, and blocks that must not be read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::state_dir::Stored;
use crate::{StateDir, StateError, Uuid};

/// The most separate runs of uncorrectable blocks that a namespace can be given.
const MAX_RUNS: usize = 1024;

/// The flags follow the record. A command reads them under its range lock, which orders them.
pub(crate) struct Marks {
    is_write_protected: AtomicBool,
    has_uncorrectable: AtomicBool,
    record: Arc<Stored<Record>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    write_protected: bool,
    /// The end of each run of bytes, by its start. No two overlap.
    uncorrectable: BTreeMap<u64, u64>,
}

impl Marks {
    /// The file goes by the UUID, so that marks follow the disk to any subsystem or id.
    pub(crate) fn file_name(namespace: Uuid) -> String {
        format!("marks-{namespace}")
    }

    pub(crate) fn load(directory: Option<&StateDir>, namespace: Uuid) -> Result<Self, StateError> {
        let name = Self::file_name(namespace);
        let record = Stored::<Record>::load(directory, &name)?;
        let mut end = 0;
        let is_in_order = |(&start, &next): (&u64, &u64)| {
            std::mem::replace(&mut end, next) <= start && start < next
        };
        if let (Some(directory), false) =
            (directory, record.lock().uncorrectable.iter().all(is_in_order))
        {
            return Err(directory.damaged(&name, "its runs of blocks overlap"));
        }
        let this =
            Self { is_write_protected: false.into(), has_uncorrectable: false.into(), record };
        this.follow(&this.record.lock());
        Ok(this)
    }

    pub(crate) fn save(&self) -> Record {
        Record::clone(&self.record.lock())
    }

    /// Takes those of another process, which has stored them already.
    pub(crate) fn restore(&self, record: Record) {
        self.follow(&record);
        **self.record.lock() = record;
    }

    fn follow(&self, record: &Record) {
        self.is_write_protected.store(record.write_protected, Relaxed);
        self.has_uncorrectable.store(!record.uncorrectable.is_empty(), Relaxed);
    }

    /// Returns once the change is on stable storage.
    async fn change(&self, change: impl FnOnce(&mut Record)) -> Result<(), StateError> {
        let version = {
            let mut record = self.record.lock();
            change(&mut record);
            self.follow(&record);
            record.changed()
        };
        self.record.save(version).await
    }

    #[inline]
    pub(crate) fn is_write_protected(&self) -> bool {
        self.is_write_protected.load(Relaxed)
    }

    pub(crate) async fn set_write_protected(&self, is_protected: bool) -> Result<(), StateError> {
        self.change(|record| record.write_protected = is_protected).await
    }

    /// Whether any of `range` is uncorrectable.
    #[inline]
    pub(crate) fn touch(&self, range: &Range<u64>) -> bool {
        self.has_uncorrectable.load(Relaxed) && self.next_uncorrectable(range).is_some()
    }

    /// The first uncorrectable run within `range`.
    #[cold]
    pub(crate) fn next_uncorrectable(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let runs = &self.record.lock().uncorrectable;
        let before = runs.range(..=range.start).next_back().filter(|(_, end)| **end > range.start);
        let (&start, &end) = before.or_else(|| runs.range(range.start..).next())?;
        Some(start.max(range.start)..end.min(range.end)).filter(|it| !it.is_empty())
    }

    /// Whether there is room for one more run.
    pub(crate) fn has_room(&self) -> bool {
        self.record.lock().uncorrectable.len() < MAX_RUNS
    }

    pub(crate) async fn set_uncorrectable(
        &self,
        range: Range<u64>,
        is_marked: bool,
    ) -> Result<(), StateError> {
        let change = |Record { uncorrectable: runs, .. }: &mut Record| {
            let touched = runs.range(..range.end).rev().take_while(|(_, end)| **end > range.start);
            for (start, end) in Vec::from_iter(touched.map(|(&start, &end)| (start, end))) {
                runs.remove(&start);
                let rests = [(start, range.start), (range.end, end)];
                runs.extend(rests.into_iter().filter(|(start, end)| start < end));
            }
            runs.extend(is_marked.then_some((range.start, range.end)));
        };
        self.change(change).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn runs_agree_with_a_flag_for_each_byte() {
        let (marks, mut model) = (Marks::load(None, Uuid::max()).unwrap(), [false; 64]);
        let mut random = fastrand::Rng::with_seed(1);
        let mut range = || {
            let start = random.usize(..64);
            start..random.usize(start + 1..=64.min(start + 16))
        };
        let wide = |range: &Range<usize>| range.start as u64..range.end as u64;
        for step in 0..2000 {
            let (changed, asked) = (range(), range());
            marks.set_uncorrectable(wide(&changed), step % 3 == 0).await.unwrap();
            model[changed].fill(step % 3 == 0);
            let first = asked.clone().find(|&at| model[at]).map(|at| at as u64);
            assert_eq!(marks.next_uncorrectable(&wide(&asked)).map(|it| it.start), first);
            assert_eq!(marks.touch(&wide(&asked)), first.is_some());
        }
    }
}
