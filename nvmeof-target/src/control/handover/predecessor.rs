//! The old process, as the new one sees it.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nvmeof_io::Parcel;

use super::channel::{Channel, Message};
use super::{FORMAT, failed};
use crate::model::saved::Offer;
use crate::{Error, Nqn, Nsid, StateDir};

/// A process that serves, and has offered to hand over. Dropping this lets it carry on.
#[expect(missing_debug_implementations, reason = "it has the names of all hosts")]
pub struct Predecessor {
    pub(super) socket: UnixStream,
    pub(super) offer: Offer,
    parcel: Parcel,
    state_dir: Parcel,
    pub(super) ports: Vec<Parcel>,
    disks: Vec<Parcel>,
}

impl Predecessor {
    /// Tells the process at the other end of `socket` that this one can take over, and waits for its
    /// offer. Check the configuration first, since the offer may take work.
    pub async fn greet(socket: UnixStream) -> Result<Self, Error> {
        let greeted = async {
            let mut channel = Channel::open(socket)?;
            channel.send(Message::Hello, Parcel::of(&Vec::from_iter(1..=FORMAT))?).await?;
            tracing::debug!("handover: this process has greeted");
            let mut message = channel.expect(Message::Offer).await?;
            let offer: Offer = message.record()?;
            let [parcel, state_dir, mut ports, mut disks] = message.take_first()?;
            let (ports, disks) = (ports.take_parts(), disks.take_parts());
            if offer.format > FORMAT {
                return Err(Parcel::malformed("its format needs a later release"));
            }
            channel.reserve_descriptors(offer.connections);
            Ok(Self { socket: channel.into_socket()?, offer, parcel, state_dir, ports, disks })
        };
        greeted.await.map_err(|cause: io::Error| failed(format!("cannot read the offer: {cause}")))
    }

    /// Takes out the parcel that the old process has given to
    /// [`Target::hand_over`](crate::Target::hand_over).
    pub fn take_parcel(&mut self) -> Parcel {
        std::mem::take(&mut self.parcel)
    }

    /// Its state directory, with the lock, which must be the one at `path`. Nothing may be written
    /// there before this process has taken over. This blocks.
    pub fn state_dir(&mut self, path: impl Into<PathBuf>) -> Result<StateDir, Error> {
        let directory = self.state_dir.take_descriptor();
        let directory = directory.map_err(|_| failed("the old process has no state directory"))?;
        Ok(StateDir::inherit(path.into(), directory.into())?)
    }

    /// What the backend of one namespace has packed.
    pub fn disk(&self, subsystem: &Nqn, nsid: Nsid) -> Option<&Parcel> {
        let mut disks = self.offer.namespaces.iter().zip(&self.disks);
        disks.find(|(it, _)| it.nsid == nsid.0 && it.subsystem == *subsystem).map(|(_, it)| it)
    }

    /// What all backends have packed.
    pub fn disks(&self) -> &[Parcel] {
        &self.disks
    }
}

/// Tells the process at the other end of `socket` why this one will not take over. That carries on
/// whether or not it hears this.
pub async fn refuse(socket: UnixStream, cause: &str) {
    if let Ok(mut channel) = Channel::open(socket) {
        _ = channel.send(Message::Refused(cause.to_owned()), Parcel::default()).await;
    }
}
