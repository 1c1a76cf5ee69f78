//! The admin socket, which only the server's user and root can use.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nvmeof_target::handover::Parcel;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

use crate::api::SOCKET_NAME;
use crate::schema::{Fault, Place};
use crate::socket::{ShortPath, connect};

const BACKLOG: u32 = 1024;

/// Its file is removed when it is dropped.
pub(super) struct Socket {
    listener: UnixListener,
    file: SocketFile,
}

struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
    /// Not while another server has it, before or after an upgrade.
    is_own: AtomicBool,
}

impl Socket {
    /// The socket that was `asked` for, or else the default one if it can be made. The `old` one of the
    /// server before is kept if it is that.
    pub(super) async fn for_server(
        asked: Option<&Path>,
        state_dir: &Path,
        old: Option<&Arc<Self>>,
    ) -> Result<Option<Arc<Self>>, Fault> {
        let path = asked.map_or_else(|| state_dir.join(SOCKET_NAME), Path::to_owned);
        if let Some(old) = old.filter(|it| identity(&path).ok() == Some(it.file.identity)) {
            return Ok(Some(Arc::clone(old)));
        }
        let cause = match Self::bind(&path).await {
            Ok(socket) => return Ok(Some(Arc::new(socket))),
            Err(cause) => format!("cannot make the admin socket {}: {cause}", path.display()),
        };
        if asked.is_some() {
            return Err(Place::of("admin_socket").fault(cause));
        }
        tracing::warn!("{cause}; set `admin_socket` to use the admin commands");
        Ok(None)
    }

    async fn bind(path: &Path) -> io::Result<Self> {
        remove_if_stale(path).await?;
        let socket = UnixSocket::new_stream()?;
        socket.bind(&ShortPath::to(path)?.path)?;
        let file =
            SocketFile { path: path.to_owned(), identity: identity(path)?, is_own: true.into() };
        // Nobody can connect until it listens, whatever mode the umask gave it.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(Self { listener: socket.listen(BACKLOG)?, file })
    }

    pub(super) fn pack(&self) -> io::Result<Parcel> {
        let listener = self.listener.as_fd().try_clone_to_owned()?;
        Ok(Parcel::new(self.file.path.as_os_str().as_bytes()).with_descriptor(listener))
    }

    /// `None` if the server before had none, or its file has been removed.
    pub(super) fn unpack(mut parcel: Parcel) -> io::Result<Option<Self>> {
        let path = PathBuf::from(OsStr::from_bytes(parcel.bytes()));
        let (Ok(listener), Ok(identity)) = (parcel.take_descriptor(), identity(&path)) else {
            return Ok(None);
        };
        let file = SocketFile { path, identity, is_own: false.into() };
        Ok(Some(Self { listener: UnixListener::from_std(listener.into())?, file }))
    }

    /// Sets whether dropping it removes its file.
    pub(super) fn set_own(&self, is_own: bool) {
        self.file.is_own.store(is_own, Relaxed);
    }

    /// The next connection from the server's user or root, even if the mode has been loosened.
    pub(super) async fn accept(&self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            let owner = rustix::process::geteuid().as_raw();
            if stream.peer_cred().is_ok_and(|peer| [owner, 0].contains(&peer.uid())) {
                return Ok(stream);
            }
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if *self.is_own.get_mut() && identity(&self.path).is_ok_and(|found| found == self.identity)
        {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// Removes the socket of a server that was killed, and nothing else.
async fn remove_if_stale(path: &Path) -> io::Result<()> {
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    if !found.file_type().is_socket() {
        return Err(io::Error::other("something else is there"));
    }
    match connect(path).await {
        Ok(_) => Err(io::Error::other("another server is using it")),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) => Err(error),
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|found| (found.dev(), found.ino()))
}
