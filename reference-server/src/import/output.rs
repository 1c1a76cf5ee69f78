//! Writing the result where only its owner can read the keys in it.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::Error;

pub(super) fn to_file(path: &Path, text: &str, replace: bool) -> Result<(), Error> {
    let name = path.display();
    write_whole(path, text, replace).map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => format!("{name} exists; --force replaces it").into(),
        _ => format!("cannot write {name}: {cause}").into(),
    })
}

fn write_whole(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    // A link is kept, and what it leads to is replaced.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let directory = path.parent().ok_or(ErrorKind::InvalidInput)?;
    // It is made with mode 0600.
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    if replace { file.persist(&path) } else { file.persist_noclobber(&path) }?;
    File::open(directory)?.sync_all()
}

pub(super) fn to_standard_output(text: &str, has_keys: bool) -> Result<(), Error> {
    let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if has_keys && out.metadata()?.is_file() {
        out.set_permissions(Permissions::from_mode(0o600))
            .map_err(|cause| format!("cannot keep others from reading the keys: {cause}"))?;
    } else if has_keys && !out.is_terminal() {
        _ = writeln!(io::stderr(), "note: the output has keys; --output keeps them from others");
    }
    out.write_all(text.as_bytes()).map_err(|cause| format!("cannot write: {cause}").into())
}
