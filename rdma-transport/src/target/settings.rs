//! What a fabric gives its ports, and a port its connections.

use std::io;
use std::sync::{Arc, Weak};

use nvmeof_transport::Pool;
use tokio::sync::Mutex;

use super::memlock::MemlockShare;
use crate::ffi::{Device, Domain, Role};
use crate::manager;
use crate::statistics::AllCounters;

/// The target's half of a fabric.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) counters: Arc<AllCounters>,
    pub(crate) shared_receives: Option<u16>,
    pub(crate) avoids_invalidation: bool,
    common_domains: Arc<Mutex<Vec<Weak<Domain>>>>,
}

#[derive(Clone)]
pub(super) struct PortSettings {
    pub(super) fabric: Settings,
    pub(super) max_depth: u16,
    pub(super) tos: Option<u8>,
    pub(super) memlock: MemlockShare,
    /// False behind a wrapper that passes on `establish` but not `establish_on`.
    pub(super) has_worker: bool,
}

impl Settings {
    /// The one domain of all queues of `pool` that have no worker. Each would otherwise pin it again.
    pub(super) async fn common_domain(
        &self,
        device: &Arc<Device>,
        pool: &Pool,
    ) -> io::Result<Arc<Domain>> {
        let mut domains = self.common_domains.lock().await;
        domains.retain(|domain| domain.strong_count() > 0);
        let known = domains.iter().filter_map(Weak::upgrade).find(|it| it.serves(device, pool));
        if let Some(domain) = known {
            return Ok(domain);
        }
        let domain = manager::new_domain(device, Some(pool), Role::Target).await?;
        domains.push(Arc::downgrade(&domain));
        Ok(domain)
    }
}
