//! The discovery logs that hosts see, and the AENs that they get about them.

mod controller;
mod offer;
mod page;
mod view;
mod visibility;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use nvmeof_discovery::{DiscoveryForm, Entry, HostEntry};
use tokio::sync::watch;
use tokio::task::{AbortHandle, spawn_local};

pub(crate) use self::controller::DiscoveryState;
pub use self::offer::Offer;
use super::TargetState;
use crate::Uuid;
use crate::config::{Directory, DiscoveryConfig, Listing, Peer, Referral, Section};

/// The least time between two rounds of notices about a directory, so that a burst of
/// registrations costs a few rounds and not one each.
const NOTICE_INTERVAL: Duration = Duration::from_millis(10);

/// What all discovery controllers of a target share. Only the control thread changes it.
pub(crate) struct Service {
    sources: ArcSwap<LogSources>,
    pub(crate) offers: watch::Sender<Arc<Offer>>,
    /// The highest generation that any host can have seen.
    highest_generation: AtomicU64,
    notifier: ArcSwapOption<AbortHandle>,
}

/// The sources of the logs, between two changes to the target's own entries.
struct LogSources {
    first_generation: u64,
    offer: Arc<Offer>,
    directory: Option<Arc<dyn Directory>>,
}

impl LogSources {
    /// The counter of a log that is worked out while the directory is at `version`.
    fn generation(&self, version: u64) -> u64 {
        self.first_generation.wrapping_add(version)
    }

    fn forms(&self) -> DiscoveryForm {
        match self.directory {
            // None of its entries would be local.
            Some(_) => DiscoveryForm::EXTENDED,
            None => DiscoveryForm::EXTENDED | DiscoveryForm::PORT_LOCAL,
        }
    }
}

impl Default for Service {
    fn default() -> Self {
        let offer = Arc::new(Offer::nothing());
        Self {
            offers: watch::Sender::new(Arc::clone(&offer)),
            sources: ArcSwap::from_pointee(LogSources {
                first_generation: 0,
                offer,
                directory: None,
            }),
            highest_generation: AtomicU64::new(0),
            notifier: ArcSwapOption::empty(),
        }
    }
}

impl Service {
    pub(crate) fn is_central(&self) -> bool {
        self.sources().directory.is_some()
    }

    /// The forms of the discovery log that hosts can ask for.
    pub(crate) fn forms(&self) -> DiscoveryForm {
        self.sources().forms()
    }

    /// It differs if any host's log does, and may differ between two releases.
    pub(crate) fn digest(&self) -> Uuid {
        Uuid::new_v5(&Uuid::nil(), format!("{:?}", self.sources().offer).as_bytes())
    }

    pub(crate) fn generation(&self) -> u64 {
        self.sources().first_generation.max(self.highest_generation.load(SeqCst))
    }

    /// Counts on from the `generation` of another process.
    pub(crate) fn count_from(&self, first_generation: u64) {
        let LogSources { offer, directory, .. } = &*self.sources();
        let (offer, directory) = (Arc::clone(offer), directory.clone());
        self.sources.store(Arc::new(LogSources { first_generation, offer, directory }));
    }

    fn sources(&self) -> Arc<LogSources> {
        self.sources.load_full()
    }

    pub(crate) fn directory(&self) -> Option<Arc<dyn Directory>> {
        self.sources().directory.clone()
    }

    fn listings(&self, sources: &LogSources, peer: &Peer) -> (Listing<Entry>, Listing<HostEntry>) {
        let Some(directory) = &sources.directory else { return Default::default() };
        let (subsystems, hosts) = (directory.subsystems(peer), directory.hosts(peer));
        let generation = sources.generation(subsystems.version.max(hosts.version));
        self.highest_generation.fetch_max(generation, SeqCst);
        (subsystems, hosts)
    }
}

/// Puts `config` in force, once the topology that goes with it is.
pub(crate) fn apply(target: &Arc<TargetState>, config: DiscoveryConfig) {
    let (service, DiscoveryConfig { referrals, directory, .. }) =
        (&target.discovery_service, config);
    let address = |it: &Arc<dyn Directory>| Arc::as_ptr(it).addr();
    if directory.as_ref().map(address) != service.directory().as_ref().map(address) {
        let changes = directory.as_ref().map(|it| it.changes());
        let notifier = changes.map(|it| spawn_local(follow(Arc::clone(target), it)).abort_handle());
        service.notifier.swap(notifier.map(Arc::new)).inspect(|task| task.abort());
        let first_generation = service.highest_generation.load(SeqCst);
        let first_generation = first_generation.max(service.sources().first_generation);
        let offer = Arc::new(service.sources().offer.next(&target.topology.load_full(), referrals));
        publish(target, LogSources { first_generation, offer, directory });
    } else {
        update(target, referrals);
    }
}

/// To be called after a port has come up or gone down.
pub(crate) fn ports_changed(target: &TargetState) {
    update(target, target.discovery_service.sources().offer.referrals().to_vec());
}

fn update(target: &TargetState, referrals: Vec<Referral>) {
    let old = target.discovery_service.sources();
    let offer = Arc::new(old.offer.next(&target.topology.load_full(), referrals));
    if offer != old.offer {
        let (first_generation, directory) = (old.first_generation, old.directory.clone());
        publish(target, LogSources { first_generation, offer, directory });
    }
}

/// Moves the generation on from that of `sources`, and tells the hosts that it concerns.
fn publish(target: &TargetState, mut sources: LogSources) {
    let service = &target.discovery_service;
    sources.first_generation = sources.first_generation.wrapping_add(1);
    service.offers.send_replace(Arc::clone(&sources.offer));
    service.sources.store(Arc::new(sources));
    tell_hosts(target);
}

async fn follow(target: Arc<TargetState>, mut changes: watch::Receiver<()>) {
    while changes.changed().await.is_ok() {
        tell_hosts(&target);
        tokio::time::sleep(NOTICE_INTERVAL).await;
    }
}

fn tell_hosts(target: &TargetState) {
    for controller in target.discovery_subsystems().flat_map(|it| it.controllers()) {
        controller.discovery.refresh(&target.discovery_service, &controller);
    }
}
