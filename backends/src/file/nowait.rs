//! Which requests io_uring may start on the worker's own thread.
//!
//! It tries each there first, and asks the file system not to wait. Block devices and XFS honour
//! that. ext4 still waits for its journal to change a file's times, and for its device to look up an
//! extent. Other file systems are not relied on either.
//!
//! Sending all of ext4's requests through a thread costs a quarter of its IOPS. So its extents are
//! read when the file is opened, and a request takes a thread only until another has shown that it
//! need not: a read after a pause, and the first writes in each tick of the kernel. Their completion
//! shows that the device answers, and that the file's times are current.

use std::fs::File;

use rustix::fs::OFlags;

use super::file_system::FileSystem;
use super::sys;
use super::transfer::Direction;

/// For how many nanoseconds a completion vouches for reads. It is just over one tick at 250 Hz.
const RECENT: u64 = 5_000_000;

/// When a first try of a request does not wait for storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum When {
    Always,
    WhileItAnswers,
    Never,
}

/// What holds for the reads and the writes of one file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Nowait {
    reads: When,
    writes: When,
}

impl Nowait {
    /// Turns access times off if it may, and finds what then holds. A device has no `file_system`.
    pub(super) fn set_up(file: &File, file_system: Option<FileSystem>, direct: bool) -> Self {
        use When::{Always, Never, WhileItAnswers};
        // A new access time waits for the journal. Only root and the file's owner may do without.
        let has_no_atime = rustix::fs::fcntl_getfl(file)
            .and_then(|flags| rustix::fs::fcntl_setfl(file, flags | OFlags::NOATIME))
            .is_ok();
        let (reads, writes) = match file_system {
            None | Some(FileSystem::Xfs) => (Always, Always),
            // io_uring itself never tries a write to the page cache of ext4.
            Some(FileSystem::Ext4) if !direct => (Never, Always),
            Some(FileSystem::Ext4) if sys::precache_extents(file).is_ok() => {
                (WhileItAnswers, WhileItAnswers)
            }
            Some(_) => (Never, Never),
        };
        // A read that misses the page cache reads ahead, which waits for room in the device's queue.
        let is_plain_read = direct && (has_no_atime || file_system.is_none());
        Self { reads: if is_plain_read { reads } else { Never }, writes }
    }

    /// Whether a request may start on the worker in this `tick`. `file` tells it from others.
    pub(super) fn allows(
        self,
        direction: Direction,
        file: usize,
        answers: &Answers,
        tick: u64,
    ) -> bool {
        let is_read = direction == Direction::Read;
        match if is_read { self.reads } else { self.writes } {
            When::WhileItAnswers if is_read => tick.wrapping_sub(answers.tick) < RECENT,
            When::WhileItAnswers => answers.tick == tick && answers.stamped.contains(&file),
            when => when == When::Always,
        }
    }
}

/// What one file system has completed in the last tick in which it completed anything.
#[derive(Default)]
pub(super) struct Answers {
    tick: u64,
    /// The files that have had a write which also began in that tick, and so set their times.
    stamped: Vec<usize>,
}

impl Answers {
    /// Notes that a request that `began` in one tick has completed in `tick`.
    pub(super) fn note(&mut self, direction: Direction, file: usize, began: u64, tick: u64) {
        if std::mem::replace(&mut self.tick, tick) != tick {
            self.stamped.clear();
        }
        if direction == Direction::Write && began == tick && !self.stamped.contains(&file) {
            self.stamped.push(file);
        }
    }
}

#[cfg(test)]
mod tests {
    use Direction::{Read, Write};

    use super::*;

    #[test]
    fn ext4_is_trusted_only_just_after_it_has_answered() {
        let ext4 = Nowait { reads: When::WhileItAnswers, writes: When::WhileItAnswers };
        let allowed = |answers: &Answers, tick| {
            [(Read, 1), (Write, 1), (Write, 2)]
                .map(|(way, file)| ext4.allows(way, file, answers, tick))
        };
        let (mut answers, tick) = (Answers::default(), |count: u64| count * 4_000_000);
        assert_eq!(allowed(&answers, tick(7)), [false; 3]);
        answers.note(Write, 1, tick(6), tick(7));
        assert_eq!(allowed(&answers, tick(7)), [true, false, false]);
        answers.note(Write, 1, tick(7), tick(7));
        assert_eq!(allowed(&answers, tick(7)), [true, true, false]);
        assert_eq!(allowed(&answers, tick(8)), [true, false, false]);
        assert_eq!([6, 9].map(|count| allowed(&answers, tick(count))), [[false; 3]; 2]);
        answers.note(Read, 1, tick(8), tick(8));
        assert_eq!(allowed(&answers, tick(8)), [true, false, false]);
    }
}
