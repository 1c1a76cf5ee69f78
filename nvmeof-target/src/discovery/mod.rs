//! Discovery: the logs that hosts see, and the notices that they get.
//!
//! A [`DiscoveryConfig`] adds a unique name and referrals to a target's own entries. With a
//! [`Directory`] the target is a central discovery controller. [`Target::offer`] gives its own
//! entries, to be announced or registered elsewhere.

mod catalog;
mod config;
mod directory;
mod offer;
mod page;
mod section;
mod session;
mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use nvmeof_discovery::DiscoveryForm;
use tokio::sync::watch;
use tokio::task::{AbortHandle, spawn_local};

#[doc(no_inline)]
pub use nvme_proto::Status;
#[doc(no_inline)]
pub use nvmeof_discovery::{Entry, HostEntry, Registration};

pub(crate) use self::config::check;
pub use self::config::{DiscoveryConfig, Referral};
pub use self::directory::{Denial, Directory, Listing, Peer, SessionId};
pub use self::offer::Offer;
pub use self::section::Section;
pub(crate) use self::session::{Visit, manage, read, watch};
use crate::Target;
use crate::shared::{Published, Shared};

/// The least time between two rounds of notices about a directory, so that a burst of
/// registrations costs a few rounds and not one each.
const NOTICE_INTERVAL: Duration = Duration::from_millis(10);

/// What all discovery controllers of a target share. Only the control thread changes it.
pub(crate) struct Service {
    edition: Published<Edition>,
    offers: watch::Sender<Arc<Offer>>,
    /// The highest generation that any host can have seen.
    highest_generation: AtomicU64,
    notifier: Published<Option<AbortHandle>>,
}

/// The sources of the logs, between two changes to the target's own entries.
struct Edition {
    first_generation: u64,
    offer: Arc<Offer>,
    directory: Option<Arc<dyn Directory>>,
}

impl Edition {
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
            edition: Published::new(Edition { first_generation: 0, offer, directory: None }),
            highest_generation: AtomicU64::new(0),
            notifier: Published::new(None),
        }
    }
}

impl Service {
    pub(crate) fn is_central(&self) -> bool {
        self.edition().directory.is_some()
    }

    /// The forms of the discovery log that hosts can ask for.
    pub(crate) fn forms(&self) -> DiscoveryForm {
        self.edition().forms()
    }

    fn edition(&self) -> Arc<Edition> {
        self.edition.get()
    }

    fn directory(&self) -> Option<Arc<dyn Directory>> {
        self.edition().directory.clone()
    }

    fn listings(&self, edition: &Edition, peer: &Peer) -> (Listing<Entry>, Listing<HostEntry>) {
        let Some(directory) = &edition.directory else { return Default::default() };
        let (subsystems, hosts) = (directory.subsystems(peer), directory.hosts(peer));
        let generation = edition.generation(subsystems.version.max(hosts.version));
        self.highest_generation.fetch_max(generation, SeqCst);
        (subsystems, hosts)
    }
}

/// Puts `config` in force, once the topology that goes with it is.
pub(crate) fn apply(shared: &Arc<Shared>, config: DiscoveryConfig) {
    let (service, DiscoveryConfig { referrals, directory, .. }) =
        (&shared.discovery_service, config);
    let address = |it: &Arc<dyn Directory>| Arc::as_ptr(it).addr();
    if directory.as_ref().map(address) != service.directory().as_ref().map(address) {
        let changes = directory.as_ref().map(|it| it.changes());
        let notifier = changes.map(|it| spawn_local(follow(Arc::clone(shared), it)).abort_handle());
        service.notifier.replace(notifier).iter().for_each(AbortHandle::abort);
        let first_generation = service.highest_generation.load(SeqCst);
        let first_generation = first_generation.max(service.edition().first_generation);
        let offer = Arc::new(service.edition().offer.next(&shared.topology.get(), referrals));
        publish(shared, Edition { first_generation, offer, directory });
    } else {
        update(shared, referrals);
    }
}

/// To be called after a port has come up or gone down.
pub(crate) fn ports_changed(shared: &Shared) {
    update(shared, shared.discovery_service.edition().offer.referrals().to_vec());
}

fn update(shared: &Shared, referrals: Vec<Referral>) {
    let old = shared.discovery_service.edition();
    let offer = Arc::new(old.offer.next(&shared.topology.get(), referrals));
    if offer != old.offer {
        let (first_generation, directory) = (old.first_generation, old.directory.clone());
        publish(shared, Edition { first_generation, offer, directory });
    }
}

/// Moves the generation on from that of `edition`, and tells the hosts that it concerns.
fn publish(shared: &Shared, mut edition: Edition) {
    let service = &shared.discovery_service;
    edition.first_generation = edition.first_generation.wrapping_add(1);
    service.offers.send_replace(Arc::clone(&edition.offer));
    service.edition.replace(edition);
    tell_hosts(shared);
}

async fn follow(shared: Arc<Shared>, mut changes: watch::Receiver<()>) {
    while changes.changed().await.is_ok() {
        tell_hosts(&shared);
        tokio::time::sleep(NOTICE_INTERVAL).await;
    }
}

fn tell_hosts(shared: &Shared) {
    for controller in shared.discovery_subsystems().flat_map(|it| it.controllers()) {
        controller.visit.refresh(&shared.discovery_service, &controller);
    }
}

impl Target {
    /// What it offers now, and after each change. Stopping the target empties the offer, so stop
    /// whatever passes it on first, unless the entries are to be withdrawn.
    pub fn offer(&self) -> watch::Receiver<Arc<Offer>> {
        self.shared.discovery_service.offers.subscribe()
    }
}
