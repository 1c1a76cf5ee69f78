//! One change at a time, and clearing up after one that failed or was killed.

use std::fs::{self, File};
use std::io;

use rustix::fs::{Mode, OFlags};

use super::Directory;

/// The file that is being made. No volume's name starts with a dot.
pub(super) const UNFINISHED: &str = ".nvmeof-unfinished";
/// A link whose text is the name of a volume that may have space reserved beyond its end.
pub(super) const GROWING: &str = ".nvmeof-growing";

/// The lock on the directory, which the kernel gives up if the process dies.
#[derive(Debug)]
pub(super) struct Lock<'a>(&'a Directory, File);

impl Directory {
    pub(super) fn wait_for_turn(&self) -> io::Result<Lock<'_>> {
        let directory = self.open_directory()?;
        directory.lock()?;
        let lock = Lock(self, directory);
        self.recover().map(|()| lock)
    }

    pub(super) fn recover_if_idle(&self) -> io::Result<()> {
        let directory = self.open_directory()?;
        directory.try_lock()?;
        drop(Lock(self, directory));
        Ok(())
    }

    fn open_directory(&self) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(rustix::fs::open(&self.path, flags, Mode::empty())?.into())
    }

    /// It writes nothing unless something was left, so it does not wait for a frozen file system.
    fn recover(&self) -> io::Result<()> {
        if let Ok(text) = fs::read_link(self.path.join(GROWING))
            && let Some(name) = text.to_str().and_then(|it| it.parse().ok())
            && let Ok(file) = self.open_file(&name, OFlags::RDWR)
        {
            // This frees what lies beyond the end.
            file.set_len(file.metadata()?.len())?;
        }
        let paths = [GROWING, UNFINISHED].map(|name| self.path.join(name));
        paths.iter().filter(|it| it.symlink_metadata().is_ok()).try_for_each(fs::remove_file)
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // What this leaves, the next turn removes or reports.
        _ = self.0.recover();
        // Closing is not enough while a child has the descriptor before its `exec`.
        _ = self.1.unlock();
    }
}
