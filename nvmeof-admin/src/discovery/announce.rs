//! Announcing the target's ports by mDNS, as they come and go.

use std::sync::Arc;
use std::time::Duration;

use nvmeof_discovery::mdns::{Announcement, Announcer};
use nvmeof_target::discovery::Offer;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::Error;

const RETRY: Duration = Duration::from_secs(2);

/// Like a port, it keeps trying if its interface is not there yet.
pub(super) async fn run(
    interfaces: Vec<String>,
    is_central: bool,
    mut offer: watch::Receiver<Arc<Offer>>,
) {
    let mut last_cause = None;
    while let Err(error) = follow(&interfaces, is_central, &mut offer).await {
        let cause = Some(error.to_string());
        if cause != last_cause {
            tracing::warn!("cannot announce by mDNS, and will try again: {error}");
        }
        last_cause = cause;
        sleep(RETRY).await;
    }
}

async fn follow(
    interfaces: &[String],
    is_central: bool,
    offer: &mut watch::Receiver<Arc<Offer>>,
) -> Result<(), Error> {
    let names = interfaces.to_vec();
    let mut announcer = spawn_blocking(move || Announcer::start(&names)).await??;
    loop {
        let current = Arc::clone(&offer.borrow_and_update());
        let mut list: Vec<_> =
            current.entrances().filter_map(|it| Announcement::for_entry(&it)).collect();
        list.iter_mut().for_each(|announcement| announcement.central = is_central);
        announcer = spawn_blocking(move || announcer.set(&list).map(|()| announcer)).await??;
        if offer.changed().await.is_err() {
            return Ok(());
        }
    }
}
