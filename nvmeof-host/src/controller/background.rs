//! What a controller's admin queue does unasked: Keep Alive, and asynchronous events (AENs).

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nvme_proto::admin::{AdminCommand, SetFeatures};
use nvme_proto::event::AsyncEvent;
use nvme_proto::feature::{AsyncEventConfiguration, FeatureId};
use nvme_proto::identify::{ControllerType, DiscoveryControllerType, IdentifyController};
use tokio::sync::{Mutex, mpsc};

use super::admin::Admin;
use crate::Error;
use crate::error::{optional, within};
use crate::queue::Association;

/// While this many events are unread, the controller is asked for no more.
const MAX_UNREAD_AENS: usize = 16;

pub(super) async fn keep_alive(admin: Admin, kato: Duration, association: Association) {
    let beat = async {
        loop {
            tokio::time::sleep(kato / 2).await;
            // A controller that is being shut down or disabled takes no more admin commands.
            if association.is_shutting_down() {
                continue;
            }
            // Even a refusal shows that the controller is there.
            let answer = within(kato, "a keep-alive", admin.send(AdminCommand::KeepAlive)).await;
            if let Err(error) = optional(answer) {
                return error;
            }
        }
    };
    tokio::select! {
        biased;
        _ = association.ended() => {}
        error = beat => association.end(error),
    }
}

/// The AENs of a controller, for which one Asynchronous Event Request (AER) is kept outstanding.
pub(super) struct Aens {
    unread: Mutex<mpsc::Receiver<AsyncEvent>>,
    end: Arc<OnceLock<Error>>,
}

impl Aens {
    pub(super) async fn start(admin: &Admin, identity: &IdentifyController) -> Result<Self, Error> {
        let known = AsyncEventConfiguration::NAMESPACE_ATTRIBUTES
            | AsyncEventConfiguration::FIRMWARE_ACTIVATION
            | AsyncEventConfiguration::ANA_CHANGE
            | AsyncEventConfiguration::DISCOVERY_CHANGE;
        let oaes = identity.oaes.get().bits() & known.bits();
        let enable = |oaes| async move {
            let command = SetFeatures::new(FeatureId::ASYNC_EVENT_CONFIGURATION, oaes);
            optional(admin.send(AdminCommand::SetFeatures(command)).await)
        };
        if oaes != 0 {
            // OAES has no bit for the host discovery log, which came with DCTYPE. A controller
            // without that log may refuse the whole value.
            let may_list_hosts = identity.dctype != DiscoveryControllerType::NOT_REPORTED;
            let hosts = AsyncEventConfiguration::HOST_DISCOVERY_CHANGE.bits();
            if !may_list_hosts || enable(oaes | hosts).await?.is_none() {
                enable(oaes).await?;
            }
        }
        let (sender, unread) = mpsc::channel(MAX_UNREAD_AENS);
        let end = Arc::new(OnceLock::new());
        // Other controllers have events that OAES does not list, such as those of reservations.
        if oaes != 0 || identity.cntrltype != ControllerType::DISCOVERY {
            tokio::spawn(submit_aers(admin.clone(), sender, Arc::clone(&end)));
        } else {
            _ = end.set(Error::Unsupported("the controller reports no events".to_owned()));
        }
        Ok(Self { unread: Mutex::new(unread), end })
    }

    pub(super) async fn next(&self) -> Result<AsyncEvent, Error> {
        let event = self.unread.lock().await.recv().await;
        event.ok_or_else(|| self.end.get().cloned().unwrap_or(Error::Closed))
    }
}

async fn submit_aers(admin: Admin, unread: mpsc::Sender<AsyncEvent>, end: Arc<OnceLock<Error>>) {
    while let Ok(room) = unread.reserve().await {
        match admin.send(AdminCommand::AsyncEventRequest).await {
            Ok(response) => room.send(AsyncEvent(response.completion.dword0())),
            Err(error) => {
                _ = end.set(error);
                return;
            }
        }
    }
}
