//! What a server hands over beside its target's state, and how the new program starts from that.
//!
//! The parcel has the subsystems with only their memory and null namespaces, as the API lists them.
//! Its parts are the admin socket and the listener for metrics.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use nvmeof_backends::Inherited;
use nvmeof_target::StateDir;
use nvmeof_target::handover::{Parcel, Predecessor};
use tokio::sync::mpsc;

use super::listener::Socket;
use super::nsids::{self, Scope};
use super::opener::Opener;
use super::{Job, Server, unblocked};
use crate::Error;
use crate::compose::Volatile;
use crate::file::Source;
use crate::schema::{Settings, Subsystem};

/// It is set for a program whose standard input leads to the server that it is to take over from.
pub(super) const VARIABLE: &str = "NVMEOF_TAKE_OVER";

/// The socket to the server whose upgrade has started this program, if one has.
pub fn predecessor_socket() -> io::Result<Option<UnixStream>> {
    let socket = || io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from);
    std::env::var_os(VARIABLE).map(|_| socket()).transpose()
}

pub(super) fn pack(server: &Server) -> io::Result<Parcel> {
    let mut subsystems = server.running.settings.subsystems.clone();
    subsystems.iter_mut().for_each(|it| it.namespaces.retain(|it| it.backend.is_volatile()));
    subsystems.retain(|it| !it.namespaces.is_empty());
    let socket = server.socket.as_deref().map(Socket::pack).transpose()?;
    let parts = [socket.unwrap_or_default(), server.metrics.pack()?];
    Ok(Parcel::of(&subsystems)?.with_parts(parts))
}

impl Server {
    /// Like [`new`](Self::new), for a server whose [`start`](Self::start) takes over from
    /// `predecessor`. `state_dir` is the one that this has given.
    pub async fn succeeding(
        mut predecessor: Predecessor,
        mut settings: Settings,
        source: Option<Source>,
        state_dir: StateDir,
        state_path: &Path,
    ) -> Result<(Self, mpsc::Receiver<Job>), Error> {
        let mut parcel = predecessor.take_parcel();
        let (served, [socket, metrics]): (Vec<Subsystem>, _) =
            (parcel.record()?, parcel.take_first()?);
        nsids::inherit(&mut settings, &served, Scope::Volatile)?;
        let volatile = Volatile::inherit(&served, |nqn, nsid| predecessor.disk(nqn, nsid))?;
        let (files, predecessor) =
            unblocked(move || (Inherited::new(predecessor.disks()), predecessor)).await;
        let old_socket = Socket::unpack(socket)?.map(Arc::new);

        let (mut this, jobs) =
            Self::create(settings, source, state_dir, state_path, old_socket.as_ref()).await?;
        this.metrics.inherit(metrics)?;
        (this.running.volatile, this.opener) = (volatile, Arc::new(Opener::new(files?)));
        (this.predecessor, this.old_socket) = (Some(predecessor), old_socket);
        Ok((this, jobs))
    }
}
