//! Keeping a target's entries registered with a central discovery controller.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use nvme_proto::identify::DiscoveryControllerType;
use nvmeof_discovery::{
    DiscoveryTask, Entity, Entry, EntryKey, KeyType, Registered, Registration, Text,
};
use nvmeof_host::{Controller, Error};
use nvmeof_target::discovery::Offer;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::link::{Failure, LAST_RETRY, LinkHandle, LinkTask, REFRESH, Reporter};
use crate::{Link, LinkState};

/// Keeps a target's entries registered with a central discovery controller.
///
/// It stays connected, follows changes, and registers again after either side restarts. Dropping
/// it leaves the entries to expire, so that hosts lose nothing while a target only restarts.
#[derive(Debug)]
pub struct Registrar(LinkHandle);

impl Registrar {
    /// Starts a task that registers `offer`, which is from
    /// [`Target::offer`](nvmeof_target::Target::offer). `label` names this machine to people.
    ///
    /// A wildcard port is registered at the address from which this machine reaches the controller.
    pub fn start(link: Link, offer: watch::Receiver<Arc<Offer>>, label: &str) -> Self {
        let mut entity = Entity::new(link.options.host_nqn.clone());
        entity.name = Text::lossy(label);
        entity.version =
            Text::lossy(concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION")));
        let work = Registering { offer, entity, sent: BTreeMap::new(), controller: None };
        Self(LinkHandle::spawn(link, work))
    }

    /// How the link is doing.
    pub fn state(&self) -> LinkState {
        self.0.state()
    }

    /// Deregisters the entries, if the link is up, and stops.
    pub async fn withdraw(self) {
        self.0.withdraw().await;
    }
}

struct Registering {
    offer: watch::Receiver<Arc<Offer>>,
    entity: Entity,
    /// What the controller may have, from this connection or an earlier one.
    sent: BTreeMap<EntryKey, Entry>,
    controller: Option<Controller>,
}

impl LinkTask for Registering {
    const ACTIVITY: &str = "registering with";

    async fn serve(
        &mut self,
        link: &Link,
        controller: &Controller,
        report: &mut Reporter,
    ) -> Result<Infallible, Failure> {
        if controller.identity().dctype != DiscoveryControllerType::CENTRAL {
            return Err("it is not a central discovery controller".into());
        }
        let own_address = || source_address(controller.address().socket());
        let via = link.options.source.map_or_else(own_address, Ok)?;
        self.controller = Some(controller.clone());
        let outcome = self.follow(controller, via, report).await;
        self.controller = None;
        outcome
    }

    async fn withdraw(&mut self, _: &Link) -> Result<(), Failure> {
        let entries: Vec<_> = self.sent.values().cloned().collect();
        match &self.controller {
            _ if entries.is_empty() => Ok(()),
            Some(controller) => {
                let refusal = self.send(controller, DiscoveryTask::Deregister, &entries).await?;
                refusal.map_or(Ok(()), |cause| Err(cause.into()))
            }
            None => Err("the link is down".into()),
        }
    }
}

impl Registering {
    async fn follow(
        &mut self,
        controller: &Controller,
        via: IpAddr,
        report: &mut Reporter,
    ) -> Result<Infallible, Failure> {
        loop {
            let offer = Arc::clone(&self.offer.borrow_and_update());
            let wanted = offer.subsystems(via).map(|entry| (entry.key(KeyType::Address), entry));
            let (state, pause) = match self.register(controller, wanted.collect()).await? {
                None => (LinkState::Up(self.sent.len()), REFRESH),
                Some(cause) => (LinkState::Refused(cause), LAST_RETRY * 2),
            };
            report.set(state);
            tokio::select! {
                cause = controller.closed() => return Err(cause.into()),
                Ok(()) = self.offer.changed() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Makes `wanted` all that is registered, and returns the first refusal. Entries that the
    /// controller has already are sent too, which changes nothing there.
    async fn register(
        &mut self,
        controller: &Controller,
        wanted: BTreeMap<EntryKey, Entry>,
    ) -> Result<Option<String>, Error> {
        let stale = self.sent.iter().filter(|(key, _)| !wanted.contains_key(key));
        let stale: Vec<_> = stale.map(|(_, entry)| entry.clone()).collect();
        // What it refuses to remove is not ours there.
        self.send(controller, DiscoveryTask::Deregister, &stale).await?;
        let entries: Vec<_> = wanted.values().cloned().collect();
        self.sent = wanted;
        self.send(controller, DiscoveryTask::Register, &entries).await
    }

    /// Returns the first refusal. A command is refused whole, so after one each subsystem gets a
    /// command of its own, and one that is not permitted keeps no other out.
    async fn send(
        &self,
        controller: &Controller,
        task: DiscoveryTask,
        entries: &[Entry],
    ) -> Result<Option<String>, Error> {
        if entries.is_empty() || self.attempt(controller, task, entries).await?.is_none() {
            return Ok(None);
        }
        let mut first = None;
        for subsystem in entries.chunk_by(|a, b| a.nqn == b.nqn) {
            let refusal = self.attempt(controller, task, subsystem).await?;
            first = first.or(refusal.map(|status| format!("{}: {status}", subsystem[0].nqn)));
        }
        Ok(first)
    }

    async fn attempt(
        &self,
        controller: &Controller,
        task: DiscoveryTask,
        entries: &[Entry],
    ) -> Result<Option<nvme_proto::Status>, Error> {
        let entries = Registered::direct(entries.to_vec());
        match controller.register(&Registration::new(task, self.entity.clone(), entries)).await {
            Ok(()) => Ok(None),
            Err(Error::Status(status)) => Ok(Some(status)),
            Err(error) => Err(error),
        }
    }
}

/// The address from which this machine reaches `remote`. Connecting a UDP socket sends nothing.
fn source_address(remote: SocketAddr) -> io::Result<IpAddr> {
    let any: IpAddr =
        if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(remote)?;
    Ok(socket.local_addr()?.ip())
}
