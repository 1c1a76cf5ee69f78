//! Reading sysfs and procfs, where any file may be missing, forbidden or nonsense.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;

use rustix::fs::{Access, access};

/// The longest file is `modules.dep`.
const MAX_FILE: u64 = 16 << 20;
const MAX_VALUE_CHARS: usize = 128;

/// A directory. It and those reached from it keep one list of what they could not read.
#[derive(Clone)]
pub(crate) struct Directory {
    path: PathBuf,
    unread: Rc<RefCell<BTreeMap<PathBuf, String>>>,
}

impl Directory {
    pub(crate) fn root(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), unread: Rc::default() }
    }

    pub(crate) fn join(&self, name: impl AsRef<Path>) -> Self {
        Self { path: self.path.join(name), unread: Rc::clone(&self.unread) }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.path.join(name).exists()
    }

    pub(crate) fn may_write(&self, name: &str) -> bool {
        access(self.path.join(name), Access::READ_OK | Access::WRITE_OK).is_ok()
    }

    /// The last part of where the link `name` leads.
    pub(crate) fn link(&self, name: &str) -> Option<String> {
        Some(fs::read_link(self.path.join(name)).ok()?.file_name()?.to_str()?.to_owned())
    }

    /// The names in this directory, in order.
    pub(crate) fn names(&self) -> Vec<String> {
        let entries = self.noting(&self.path, fs::read_dir(&self.path)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        let (path, mut bytes) = (self.path.join(name), Vec::new());
        let read = File::open(&path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut bytes));
        self.noting(&path, read)?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    /// A file that holds one short value.
    pub(crate) fn value(&self, name: &str) -> Option<String> {
        Some(self.text(name)?.lines().next()?.chars().take(MAX_VALUE_CHARS).collect())
    }

    pub(crate) fn parsed<T>(&self, name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = self.text(name)?;
        let value = parse(&text);
        // These are how Linux says that there is no value.
        if value.is_none() && !["Unknown", "N/A", "-1"].iter().any(|no| text.starts_with(no)) {
            let cause = "its contents make no sense".to_owned();
            self.unread.borrow_mut().insert(self.path.join(name), cause);
        }
        value
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.parsed(name, |text| text.parse().ok())
    }

    pub(crate) fn hex(&self, name: &str) -> Option<u32> {
        self.parsed(name, |text| u32::from_str_radix(text.strip_prefix("0x")?, 16).ok())
    }

    /// The files that are there and could not be read, each with the cause.
    pub(crate) fn unread(&self) -> Vec<(PathBuf, String)> {
        self.unread.borrow().clone().into_iter().collect()
    }

    fn noting<T>(&self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        use ErrorKind::{InvalidInput, NotADirectory, NotFound, Unsupported};
        match outcome {
            Ok(value) => return Some(value),
            // An attribute that does not apply now, like the speed of a dead link, gives EINVAL.
            Err(error)
                if matches!(
                    error.kind(),
                    NotFound | NotADirectory | InvalidInput | Unsupported
                ) => {}
            Err(error) => _ = self.unread.borrow_mut().insert(path.to_owned(), error.to_string()),
        }
        None
    }
}
