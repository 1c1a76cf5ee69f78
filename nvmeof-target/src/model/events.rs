//! What a target tells the program that embeds it.

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{Receiver, Sender};

use crate::config::Outage;
use crate::{Address, ControllerId, Nqn, Nsid};

/// How many events a reader may fall behind.
const CAPACITY: usize = 1024;

/// Something that has happened to a target.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A host has authenticated, if it had to, and has a controller. Discovery is left out.
    Connected(Association),
    /// That controller has ended.
    Disconnected(Association),
    /// A namespace has gone down, has another cause for that, or has come up again.
    #[non_exhaustive]
    Namespace {
        /// The subsystem that it is in.
        subsystem: Nqn,
        /// Its id.
        nsid: Nsid,
        /// Why it serves no I/O, or `None` if it does.
        down: Option<Outage>,
    },
    /// A port has begun to listen, or cannot.
    #[non_exhaustive]
    Port {
        /// Its address, as that is configured.
        address: Address,
        /// Why it does not listen, or `None` if it does.
        down: Option<String>,
    },
    /// The reader has fallen over 1024 events behind, and has missed this many. A
    /// [snapshot](crate::status::Monitor::snapshot) has the present state.
    Missed(u64),
}

/// Who has a controller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Association {
    /// The subsystem that it is in.
    pub subsystem: Nqn,
    /// Its id there.
    pub controller: ControllerId,
    /// The name of the host.
    pub host: Nqn,
    /// Where its admin queue comes from.
    pub peer: Address,
}

/// The events of a target, in order. A slow reader holds nothing up.
#[derive(Debug)]
pub struct Events(Option<Receiver<Box<Event>>>);

impl Events {
    pub(crate) fn of(publisher: Option<&Publisher>) -> Self {
        Self(publisher.map(|it| it.0.subscribe()))
    }

    /// Waits for the next event. `None` means that the target has stopped.
    pub async fn next(&mut self) -> Option<Event> {
        match self.0.as_mut()?.recv().await {
            Ok(event) => Some(*event),
            Err(RecvError::Lagged(count)) => Some(Event::Missed(count)),
            Err(RecvError::Closed) => None,
        }
    }
}

/// The events are boxed, so that the empty channel is small.
#[derive(Clone)]
pub(crate) struct Publisher(Sender<Box<Event>>);

impl Default for Publisher {
    fn default() -> Self {
        Self(Sender::new(CAPACITY))
    }
}

impl Publisher {
    pub(crate) fn publish(&self, event: Event) {
        // That fails only if nobody listens.
        _ = self.0.send(Box::new(event));
    }
}
