//! One configured file, device or image, which a task keeps trying until it is open.

use std::sync::Arc;
use std::time::Duration;

use nvmeof_target::NamespaceConfig;
use nvmeof_target::status::{Outage, OutageKind};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::opener::{Opened, Opener};
use crate::compose::{DiskOptions, OpenError};

/// How often a disk that is down is tried again, and an open device is looked at.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long a disk stays closed after the target has refused it.
const REFUSAL_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Disk {
    pub(super) options: Arc<DiskOptions>,
    state: watch::Receiver<State>,
    task: AbortHandle,
}

#[derive(Clone)]
pub(super) enum State {
    /// The first try has not returned.
    Opening,
    Open(Arc<Opened>),
    Down(OpenError),
}

impl Disk {
    pub(super) fn start(opener: &Arc<Opener>, options: Arc<DiskOptions>, first: State) -> Self {
        let (sender, state) = watch::channel(first);
        let task = tokio::spawn(keep_open(Arc::clone(opener), Arc::clone(&options), sender));
        Self { options, state, task: task.abort_handle() }
    }

    pub(super) fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// Ends when the first try has.
    pub(super) fn answered(&self) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.clone();
        async move { _ = state.wait_for(|it| *it != State::Opening).await }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl std::fmt::Debug for Disk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Disk").field(&self.options.name).finish()
    }
}

impl State {
    pub(super) fn opened(&self) -> Option<&Arc<Opened>> {
        if let Self::Open(opened) = self { Some(opened) } else { None }
    }

    pub(super) fn namespace(&self) -> NamespaceConfig {
        match self {
            Self::Opening => {
                NamespaceConfig::down(Outage::new(OutageKind::Stalled, "it has not opened yet"))
            }
            Self::Open(opened) => opened.namespace(),
            Self::Down(error) => NamespaceConfig::down(error.outage.clone()),
        }
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Opening, Self::Opening) => true,
            (Self::Open(this), Self::Open(other)) => Arc::ptr_eq(this, other),
            (Self::Down(this), Self::Down(other)) => this == other,
            _ => false,
        }
    }
}

async fn keep_open(opener: Arc<Opener>, options: Arc<DiskOptions>, state: watch::Sender<State>) {
    let publish = |new: State| {
        if state.send_replace(new.clone()) != new {
            opener.changed.notify_one();
        }
    };
    if *state.borrow() != State::Opening {
        sleep(REFUSAL_INTERVAL).await;
    }
    loop {
        match opener.open(&options).await {
            Ok(opened) => {
                publish(State::Open(Arc::clone(&opened)));
                // A file that has failed is never opened again: what it lost would read as zeros.
                if !opened.location.is_device() {
                    return;
                }
                publish(State::Down(until_pulled(&opened).await));
                // The target has to see it down before it will take another backend.
                let closed = opened.closed();
                drop(opened);
                closed.await;
            }
            Err(error) => publish(State::Down(error)),
        }
        sleep(INTERVAL).await;
    }
}

async fn until_pulled(device: &Opened) -> OpenError {
    loop {
        sleep(INTERVAL).await;
        if let Err(error) = device.check_present().await {
            return error;
        }
    }
}
