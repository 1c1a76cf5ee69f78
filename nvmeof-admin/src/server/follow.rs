//! Telling the target of disks that have come or gone. No file is read, so nothing else changes.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use super::Server;
use super::disk::{Disk, State};
use super::job::{Job, Kind};
use super::opener::Opener;
use crate::Error;
use crate::compose::OpenError;

/// The least time between two jobs, so that many disks come up in one.
const INTERVAL: Duration = Duration::from_millis(250);
/// How long to wait after the target has failed to take a disk down.
const RETRY: Duration = Duration::from_secs(10);

pub(super) async fn send_jobs(opener: Arc<Opener>, jobs: mpsc::Sender<Job>) {
    loop {
        opener.changed.notified().await;
        _ = jobs.send(Job(Kind::FollowDisks)).await;
        sleep(INTERVAL).await;
    }
}

impl Server {
    pub(super) async fn follow_disks(&mut self) {
        let changes = self.running.disks.changes();
        // Halving finds a disk that the target refuses, and lets the others come up.
        let mut batches = vec![&changes[..]];
        while let Some(batch) = batches.pop().filter(|it| !it.is_empty()) {
            let Err(error) = self.submit_states(batch).await else { continue };
            let failed = match batch {
                [(disk, State::Open(_))] => self.keep_down(disk, &error).await,
                [_] => Err(error),
                _ => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)));
                    continue;
                }
            };
            if let Err(error) = failed {
                tracing::error!("a disk has changed, but: {error}");
                let opener = Arc::clone(&self.opener);
                self.senders.spawn(async move {
                    sleep(RETRY).await;
                    opener.changed.notify_one();
                });
            }
        }
    }

    /// Closes a disk that the target has refused, to try it again later.
    async fn keep_down(&mut self, disk: &Disk, refusal: &Error) -> Result<(), Error> {
        let state = State::Down(OpenError::of(ErrorKind::Other, refusal));
        let disk = Arc::new(Disk::start(&self.opener, Arc::clone(&disk.options), state.clone()));
        if self.running.disks.state(&disk.options.name) == Some(&state) {
            self.running.disks.set(disk, state);
            return Ok(());
        }
        self.submit_states(&[(disk, state)]).await
    }

    async fn submit_states(&mut self, states: &[(Arc<Disk>, State)]) -> Result<(), Error> {
        let mut disks = self.running.disks.clone();
        states.iter().cloned().for_each(|(disk, state)| disks.set(disk, state));
        let plan = self.running.with_disks(disks)?.finish(&self.target)?;
        self.submit(plan).await.map(drop)
    }
}
