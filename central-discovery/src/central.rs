//! The registry behind a running target.

use std::sync::Arc;

use nvmeof_discovery::{Entry, HostEntry, Registration};
use nvmeof_target::discovery::{Denial, Directory, Listing, Peer};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::{Policy, Registrant, Registry};

/// What makes a target a central controller: the registrations, and who sees which.
///
/// Put it in [`DiscoveryConfig::directory`](nvmeof_target::discovery::DiscoveryConfig::directory),
/// and spawn [`run`](Self::run).
#[derive(derive_more::Debug)]
#[debug("Central {{ .. }}")]
pub struct Central {
    registry: Mutex<Registry>,
    changes: watch::Sender<()>,
}

impl Central {
    /// One that has no registrations.
    pub fn new(policy: Policy) -> Arc<Self> {
        let registry = Mutex::new(Registry::new(policy));
        Arc::new(Self { registry, changes: watch::Sender::new(()) })
    }

    /// Expires the entries of peers that have gone. It never returns.
    pub async fn run(self: Arc<Self>) {
        // A departure flags entries, and so is a change.
        let mut changes = self.changes.subscribe();
        loop {
            let due = self.registry.lock().next_expiry();
            tokio::select! {
                _ = changes.changed() => {}
                () = async { sleep_until(due.map_or_else(Instant::now, Into::into)).await },
                    if due.is_some() =>
                {
                    for target in self.change(|it| it.expire(Instant::now().into_std())) {
                        tracing::info!("the entries of {target} have expired");
                    }
                }
            }
        }
    }

    /// Changes the policy. Entries stay, unless their peer could no longer register them.
    pub fn set_policy(&self, policy: Policy) {
        self.change(|registry| registry.set_policy(policy));
    }

    /// Each connection that has entries: targets by name, and then hosts.
    pub fn registrants(&self) -> Vec<Registrant> {
        self.registry.lock().registrants()
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registry = self.registry.lock();
        let before = registry.version();
        let result = change(&mut registry);
        if registry.version() != before {
            self.changes.send_replace(());
        }
        result
    }
}

impl Directory for Central {
    fn subsystems(&self, peer: &Peer) -> Listing<Entry> {
        self.registry.lock().subsystems(peer)
    }

    fn hosts(&self, peer: &Peer) -> Listing<HostEntry> {
        self.registry.lock().hosts(peer)
    }

    fn manage(&self, peer: &Peer, registration: Registration) -> Result<(), Denial> {
        let outcome = self.change(|registry| registry.manage(peer, registration));
        outcome.map_err(|refusal| Denial::new(refusal.status(), refusal))
    }

    fn departed(&self, peer: &Peer) {
        self.change(|registry| registry.departed(peer, Instant::now().into_std()));
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}
