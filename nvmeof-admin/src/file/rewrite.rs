//! Replacing the configuration file in one step, in a way that can be taken back.

use std::fs::TryLockError::WouldBlock;
use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, XattrFlags, fremovexattr, fsetxattr, getxattr, linkat, open,
};
use tempfile::{Builder, TempPath};

use super::Source;
use crate::api::{Code, Refusal};

const ACL: &str = "system.posix_acl_access";
const LABEL: &str = "security.selinux";
const PREFIX: &str = ".edit-";
const RANDOM_LENGTH: usize = 6;

/// A file that has been replaced. Dropping this keeps the new one.
pub(crate) struct Rewrite {
    new: Source,
    /// The old one, written in advance so that taking the change back needs no free space.
    old: Staged,
}

impl Rewrite {
    /// Gives the file `text`, unless it is no longer as in `old`. A symbolic link stays one.
    pub(crate) fn begin(old: &Source, text: &str) -> Result<Self, Refusal> {
        let unwritable = |cause| unwritable(old, cause);
        let path = fs::canonicalize(&old.path).map_err(unwritable)?;
        let metadata = fs::metadata(&path).map_err(unwritable)?;
        let new = stage(&path, &metadata, text).map_err(unwritable)?;
        let spare = stage(&path, &metadata, &old.text).map_err(unwritable)?;
        metadata.modified().and_then(|it| spare.file.set_modified(it)).map_err(unwritable)?;
        if !is_unchanged(old) {
            let cause = format!("{} was edited meanwhile; try again", old.path.display());
            return Err(Code::Conflict.because(cause));
        }
        new.replace(&path).map_err(unwritable)?;
        let this = Self { new: Source { path, text: text.to_owned() }, old: spare };
        match sync_directory(&this.new.path) {
            Ok(()) => Ok(this),
            Err(cause) => Err(this.undo(unwritable(cause))),
        }
    }

    /// Fails where [`Self::begin`] could not write the file, and leaves it as it is.
    pub(crate) fn check(old: &Source, text: &str) -> Result<(), Refusal> {
        let staged = fs::canonicalize(&old.path).and_then(|it| stage(&it, &it.metadata()?, text));
        staged.map(drop).map_err(|cause| unwritable(old, cause))
    }

    /// Puts the old file back because of `refusal`, and adds to that if it cannot.
    pub(crate) fn undo(self, mut refusal: Refusal) -> Refusal {
        let path = &self.new.path;
        let undone = match is_unchanged(&self.new) {
            true => self.old.replace(path).and_then(|()| sync_directory(path)),
            false => Err(io::Error::other("it has been edited since")),
        };
        if let Err(cause) = undone {
            refusal.message += &format!("; the change may still be in {}: {cause}", path.display());
        }
        refusal
    }
}

fn unwritable(file: &Source, cause: io::Error) -> Refusal {
    Code::Unwritable.because(format!("cannot replace {}: {cause}", file.path.display()))
}

/// Removes the copies of the file at `path`, and so of its keys, that killed edits have left.
pub(crate) fn clear_leftovers(path: &Path) {
    let entries = fs::canonicalize(path).and_then(|path| fs::read_dir(directory(&path)));
    for entry in entries.into_iter().flatten().flatten().filter(is_staged) {
        let path = entry.path();
        // Another server in this directory holds a lock on what it is staging.
        if File::open(&path).is_ok_and(|file| matches!(file.try_lock(), Err(WouldBlock))) {
            continue;
        }
        match fs::remove_file(&path) {
            Ok(()) => tracing::info!("removed {}, which a killed edit left", path.display()),
            Err(cause) => tracing::warn!("remove {}, which may hold keys: {cause}", path.display()),
        }
    }
}

fn is_staged(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let rest = name.as_encoded_bytes().strip_prefix(PREFIX.as_bytes());
    rest.is_some_and(|it| it.len() == RANDOM_LENGTH && it.iter().all(u8::is_ascii_alphanumeric))
        && entry.file_type().is_ok_and(|kind| kind.is_file())
}

/// A file that is to replace another. It may hold keys, so where the file system allows it has no
/// name until then, and goes with the process.
struct Staged {
    file: File,
    name: Option<TempPath>,
}

impl Staged {
    fn create(directory: &Path) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let unnamed = open(directory, flags, Mode::RUSR | Mode::WUSR).map(File::from);
        let this = match unnamed.ok().filter(|file| handle(file).exists()) {
            Some(file) => Self { file, name: None },
            None => {
                let (file, name) = names().tempfile_in(directory)?.into_parts();
                Self { file, name: Some(name) }
            }
        };
        // Without it, the worst is that a server which starts just now makes this edit fail.
        _ = this.file.try_lock();
        Ok(this)
    }

    fn replace(self, path: &Path) -> io::Result<()> {
        let link =
            |name: &Path| Ok(linkat(CWD, handle(&self.file), CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let name = match self.name {
            Some(name) => name,
            None => names().make_in(directory(path), link)?.into_temp_path(),
        };
        Ok(name.persist(path)?)
    }
}

fn names() -> Builder<'static, 'static> {
    let mut names = Builder::new();
    names.prefix(PREFIX).rand_bytes(RANDOM_LENGTH);
    names
}

/// The path by which a file that has no name can be given one.
fn handle(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn is_unchanged(source: &Source) -> bool {
    Source::read(&source.path).is_ok_and(|now| now.text == source.text)
}

/// A file beside `path` that has `text`, and lets in the same users.
fn stage(path: &Path, like: &Metadata, text: &str) -> io::Result<Staged> {
    if !like.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if like.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    let mut staged = Staged::create(&directory(path))?;
    let made = staged.file.metadata()?;
    if (made.uid(), made.gid()) != (like.uid(), like.gid()) {
        fchown(&staged.file, Some(like.uid()), Some(like.gid()))
            .map_err(|cause| io::Error::other(format!("its owner cannot be kept: {cause}")))?;
    }
    let mut value = vec![0; 1 << 16];
    match getxattr(path, ACL, &mut value[..]) {
        Ok(length) => fsetxattr(&staged.file, ACL, &value[..length], XattrFlags::empty())?,
        // It may have inherited one from the directory.
        Err(_) => _ = fremovexattr(&staged.file, ACL),
    }
    if let Ok(length) = getxattr(path, LABEL, &mut value[..]) {
        // Where a policy forbids this, it also says which label the file is to have.
        _ = fsetxattr(&staged.file, LABEL, &value[..length], XattrFlags::empty());
    }
    staged.file.set_permissions(like.permissions())?;
    staged.file.write_all(text.as_bytes())?;
    staged.file.sync_all()?;
    Ok(staged)
}

fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(directory(path))?.sync_all()
}

fn directory(path: &Path) -> PathBuf {
    path.with_file_name(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(directory: &Path) -> Vec<String> {
        let names = fs::read_dir(directory).unwrap().map(|it| it.unwrap().file_name());
        let mut names: Vec<_> = names.map(|it| it.into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn an_edit_that_is_under_way_has_no_copy_that_a_kill_would_leave() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.toml");
        fs::write(&path, "old key").unwrap();
        let rewrite = Rewrite::begin(&Source::read(&path).unwrap(), "new key").unwrap();
        assert_eq!(files(directory.path()), ["a.toml"]);
        assert_eq!(fs::read_to_string(&path).unwrap(), "new key");
        assert_eq!(rewrite.undo(Code::Invalid.because("no")).message, "no");
        assert_eq!(fs::read_to_string(&path).unwrap(), "old key");
    }

    #[test]
    fn only_what_killed_edits_left_is_cleared() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        for name in [".edit-Ab3xYz", ".edit-InUse1", ".edit-notes.txt", "a.toml"] {
            fs::write(path(name), "").unwrap();
        }
        let in_use = File::open(path(".edit-InUse1")).unwrap();
        in_use.lock().unwrap();
        clear_leftovers(&path("a.toml"));
        assert_eq!(files(directory.path()), [".edit-InUse1", ".edit-notes.txt", "a.toml"]);
    }
}
