//! Replacing the configuration file in one step, in a way that can be taken back.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
use tempfile::NamedTempFile;

use crate::refusal::{Kind, Refusal};
use crate::settings::Source;

const ACL: &str = "system.posix_acl_access";
const LABEL: &str = "security.selinux";

/// A file that has been replaced. Dropping this keeps the new one.
pub(crate) struct Rewrite {
    new: Source,
    /// The old one, written in advance so that taking the change back needs no free space.
    old: NamedTempFile,
}

impl Rewrite {
    /// Gives the file `text`, unless it is no longer as in `old`. A symbolic link stays one.
    pub(crate) fn begin(old: &Source, text: &str) -> Result<Self, Refusal> {
        let unwritable = |cause| {
            Kind::Unwritable.because(format!("cannot replace {}: {cause}", old.path.display()))
        };
        let path = fs::canonicalize(&old.path).map_err(unwritable)?;
        let metadata = fs::metadata(&path).map_err(unwritable)?;
        let new = stage(&path, &metadata, text).map_err(unwritable)?;
        let spare = stage(&path, &metadata, &old.text).map_err(unwritable)?;
        metadata.modified().and_then(|it| spare.as_file().set_modified(it)).map_err(unwritable)?;
        if !is_unchanged(old) {
            let cause = format!("{} was edited meanwhile; try again", old.path.display());
            return Err(Kind::Conflict.because(cause));
        }
        new.persist(&path).map_err(|error| unwritable(error.error))?;
        let this = Self { new: Source { path, text: text.to_owned() }, old: spare };
        match sync_directory(&this.new.path) {
            Ok(()) => Ok(this),
            Err(cause) => Err(this.undo(unwritable(cause))),
        }
    }

    /// Puts the old file back because of `refusal`, and adds to that if it cannot.
    pub(crate) fn undo(self, mut refusal: Refusal) -> Refusal {
        let path = &self.new.path;
        let undone = match is_unchanged(&self.new) {
            true => self.old.persist(path).map_err(Into::into).and_then(|_| sync_directory(path)),
            false => Err(io::Error::other("it has been edited since")),
        };
        if let Err(cause) = undone {
            refusal.message += &format!("; the change may still be in {}: {cause}", path.display());
        }
        refusal
    }
}

fn is_unchanged(source: &Source) -> bool {
    Source::read(&source.path).is_ok_and(|now| now.text == source.text)
}

/// A file beside `path` that has `text`, and lets in the same users.
fn stage(path: &Path, like: &Metadata, text: &str) -> io::Result<NamedTempFile> {
    if !like.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if like.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    let mut staged = tempfile::Builder::new().prefix(".edit-").tempfile_in(directory(path))?;
    let made = staged.as_file().metadata()?;
    if (made.uid(), made.gid()) != (like.uid(), like.gid()) {
        fchown(&staged, Some(like.uid()), Some(like.gid()))
            .map_err(|cause| io::Error::other(format!("its owner cannot be kept: {cause}")))?;
    }
    let mut value = vec![0; 1 << 16];
    match getxattr(path, ACL, &mut value[..]) {
        Ok(length) => fsetxattr(&staged, ACL, &value[..length], XattrFlags::empty())?,
        // It may have inherited one from the directory.
        Err(_) => _ = fremovexattr(&staged, ACL),
    }
    if let Ok(length) = getxattr(path, LABEL, &mut value[..]) {
        // Where a policy forbids this, it also says which label the file is to have.
        _ = fsetxattr(&staged, LABEL, &value[..length], XattrFlags::empty());
    }
    staged.as_file().set_permissions(like.permissions())?;
    staged.write_all(text.as_bytes())?;
    staged.as_file().sync_all()?;
    Ok(staged)
}

fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(directory(path))?.sync_all()
}

fn directory(path: &Path) -> PathBuf {
    path.with_file_name(".")
}
