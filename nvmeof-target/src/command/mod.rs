//! What each command does.
//!
//! A handler gets a [`Request`], which is its command and a few calls on the queue, and the
//! [`LiveQueue`] that names its controller. It knows no socket, timer or thread.

pub(crate) mod admin;
mod admission;
mod channel;
mod extension;
pub(crate) mod fabrics;
pub(crate) mod io;
pub(crate) mod opcodes;
mod rate_limit;
mod request;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use nvme_proto::QueueId;

pub(crate) use self::admission::Admission;
pub(crate) use self::channel::{Channel, ChannelTable, Channels, Open};
use self::rate_limit::RateLimits;
pub(crate) use self::request::{
    Command, MAX_TRANSFER, Phase, QueueContext, Record, Request, SubmissionQueue,
};
use crate::model::TargetState;
use crate::model::controller::{Controller, Instance};
use crate::model::reservation::AccessCache;
use crate::model::write_intent::IntentCache;

/// A queue that has passed Connect and authentication, and so belongs to a controller.
pub(crate) struct LiveQueue {
    pub(crate) id: QueueId,
    pub(crate) controller: Arc<Controller>,
    pub(crate) channels: Rc<ChannelTable>,
    /// An I/O queue holds it until its last command has ended.
    pub(crate) instance: Cell<Option<Arc<Instance>>>,
    access: AccessCache,
    intents: IntentCache,
    rate_limits: RateLimits,
}

impl LiveQueue {
    fn new(
        id: QueueId,
        controller: Arc<Controller>,
        channels: &Channels,
        target: &TargetState,
    ) -> Self {
        let channels = channels.of(&controller.subsystem.nqn);
        let (instance, access, intents) = Default::default();
        let rate_limits = RateLimits::new(target);
        Self { id, controller, channels, instance, access, intents, rate_limits }
    }

    #[inline]
    pub(crate) fn is_admin(&self) -> bool {
        self.id == QueueId::ADMIN
    }
}
