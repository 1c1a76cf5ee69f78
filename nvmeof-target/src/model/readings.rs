//! What a backend says of its space and health, asked so that one that stalls holds up no host.

use std::time::Duration;

use nvme_proto::log::SmartLog;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::namespace::Export;

const PATIENCE: Duration = Duration::from_millis(250);

/// The last answers, which stand while the backend gives no new ones.
#[derive(Default)]
pub(crate) struct Readings {
    allocated: Mutex<Option<u64>>,
    health: Mutex<Option<Box<SmartLog>>>,
}

impl Export {
    /// How many bytes it takes up, if it is thin.
    pub(crate) async fn allocated(&self) -> Option<u64> {
        let namespace = &self.namespace;
        self.ask(&namespace.readings.allocated, namespace.storage.allocated()).await
    }

    pub(crate) async fn health(&self) -> Option<Box<SmartLog>> {
        let health = async { self.namespace.storage.health().await.map(Box::new) };
        self.ask(&self.namespace.readings.health, health).await
    }

    async fn ask<T: Clone>(
        &self,
        last: &Mutex<Option<T>>,
        question: impl Future<Output = Option<T>>,
    ) -> Option<T> {
        let _in_use = self.namespace.in_use.subscribe();
        if self.present_outage().is_none()
            && let Ok(answer @ Some(_)) = timeout(PATIENCE, question).await
        {
            *last.lock() = answer;
        }
        last.lock().clone()
    }
}
