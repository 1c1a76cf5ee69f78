//! Reaching a Unix socket by a path of any length.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;

pub(crate) async fn connect(path: &Path) -> io::Result<UnixStream> {
    let short = ShortPath::to(path)?;
    UnixStream::connect(&short.path).await
}

/// A path that fits the 107 bytes of a socket address, however deep its directory is.
pub(crate) struct ShortPath {
    pub(crate) path: PathBuf,
    _directory: Option<OwnedFd>,
}

impl ShortPath {
    pub(crate) fn to(path: &Path) -> io::Result<Self> {
        let is_too_long = SocketAddr::from_pathname(path).is_err();
        let Some((parent, name)) = path.parent().zip(path.file_name()).filter(|_| is_too_long)
        else {
            return Ok(Self { path: path.to_owned(), _directory: None });
        };
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = rustix::fs::open(parent, flags, Mode::empty())?;
        let path = Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name);
        Ok(Self { path, _directory: Some(directory) })
    }
}
