//! Copying the log of a direct discovery controller, for targets that cannot register.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nvmeof_host::Controller;
use nvmeof_target::discovery::SessionId;
use tokio::time::{Instant, sleep};

use crate::link::{Failure, LinkHandle, LinkTask, REFRESH, Reporter};
use crate::{Central, Link, LinkState, Pattern, Source};

/// The least time between two reads of a log, however many notices come.
const PAUSE: std::time::Duration = std::time::Duration::from_millis(50);

/// Keeps a copy of another controller's subsystems in a [`Central`].
///
/// It stays connected and follows notices. While the link is down, and after this is dropped, the
/// entries have the NCC flag and wait to expire.
#[derive(Debug)]
pub struct Puller(LinkHandle);

impl Puller {
    /// Starts a task that pulls the entries for `subsystems`, of those that the other controller
    /// shows to the link's host NQN.
    pub fn start(link: Link, central: Arc<Central>, subsystems: Vec<Pattern>) -> Self {
        Self(LinkHandle::spawn(link, Pulling { central, subsystems }))
    }

    /// How the link is doing.
    pub fn state(&self) -> LinkState {
        self.0.state()
    }

    /// Stops, and removes the entries at once.
    pub async fn withdraw(self) {
        self.0.withdraw().await;
    }
}

struct Pulling {
    central: Arc<Central>,
    subsystems: Vec<Pattern>,
}

/// Reports the loss of a connection, however its task ends.
struct Session<'a>(&'a Central, Source);

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.0.change(|registry| registry.lost(&self.1, Instant::now().into_std()));
    }
}

impl LinkTask for Pulling {
    const ACTIVITY: &str = "pulling from";

    async fn serve(
        &mut self,
        link: &Link,
        controller: &Controller,
        report: &mut Reporter,
    ) -> Result<Infallible, Failure> {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let (id, address) = (SESSIONS.fetch_add(1, Relaxed), controller.address().socket().ip());
        let session = Session(&self.central, Source::new(&link.url, SessionId(id), address));
        loop {
            let mut entries = controller.discovery_log().await?.entries;
            entries.retain(|entry| self.subsystems.iter().any(|it| it.matches(&entry.nqn)));
            report.set(
                match self.central.change(|registry| registry.mirror(&session.1, entries)) {
                    Ok(count) => LinkState::Up(count),
                    Err(refusal) => LinkState::Refused(refusal.to_string()),
                },
            );
            sleep(PAUSE).await;
            tokio::select! {
                cause = controller.closed() => return Err(cause.into()),
                () = next_aen(controller) => {}
                () = sleep(REFRESH) => {}
            }
        }
    }

    async fn withdraw(&mut self, link: &Link) -> Result<(), Failure> {
        self.central.change(|registry| registry.forget(&link.url));
        Ok(())
    }
}

/// A controller that sends no notices is only read from time to time.
async fn next_aen(controller: &Controller) {
    if controller.next_event().await.is_err() {
        pending().await
    }
}
