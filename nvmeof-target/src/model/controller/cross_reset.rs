//! Cross-Controller Reset (TP 8028): a host stops a controller that it has lost, through another.

use std::sync::{Arc, Weak};

use nvme_proto::Status;
use nvme_proto::admin::CrossControllerReset;
use nvme_proto::log::{
    CrossControllerResetEntry, CrossControllerResetLog, ResetFlags, ResetStatus,
};

use super::Controller;
use super::instance::{Found, Instance};
use crate::ControllerId;
use crate::completion::{Failure, field};

/// How many a controller can have in progress (CCRL). A host may lose many paths at once.
pub(crate) const CROSS_RESETS: u8 = 16;

/// The resets that one controller was sent, until its host removes them from the log.
#[derive(Default)]
pub(crate) struct CrossResets(Vec<(CrossControllerReset, Weak<Instance>)>);

impl Controller {
    /// Starts to stop the instance `name`, and says whether it had ended already.
    pub(crate) fn cross_reset(
        self: &Arc<Self>,
        name: CrossControllerReset,
    ) -> Result<bool, Failure> {
        // A static controller has the same id each time, and may stop what it was before.
        if self.instance() == Some(name) {
            return Err(Failure::invalid_field(field::CDW10));
        }
        match Instance::find(name, self) {
            Found::Ended => Ok(true),
            Found::Foreign => Err(Failure::invalid_field(field::CDW12)),
            Found::Running(instance) => {
                self.state().cross_resets.add(&instance)?;
                instance.stop(self);
                Ok(false)
            }
        }
    }
}

impl CrossResets {
    pub(super) fn save(&self) -> Vec<(u16, u8, u64, bool)> {
        let resets = self.0.iter().map(|(name, instance)| (name, instance.strong_count() > 0));
        resets.map(|(it, in_progress)| (it.impacted.0, it.ciu, it.cirn, in_progress)).collect()
    }

    pub(super) fn restore(saved: &[(u16, u8, u64, bool)]) -> Self {
        let ended = |&(id, ciu, cirn, _): &_| {
            (CrossControllerReset::new(ControllerId(id), ciu, cirn), Weak::new())
        };
        Self(saved.iter().map(ended).collect())
    }

    fn add(&mut self, instance: &Arc<Instance>) -> Result<(), Failure> {
        let in_progress = || self.0.iter().filter(|(_, it)| it.strong_count() > 0);
        if in_progress().any(|(name, _)| *name == instance.name) {
            Err(Failure::do_not_retry(Status::CROSS_CONTROLLER_RESET_IN_PROGRESS))
        } else if in_progress().count() >= CROSS_RESETS.into() {
            Err(Failure::retryable(Status::CROSS_CONTROLLER_RESET_LIMIT_EXCEEDED))
        } else if self.0.len() >= CrossControllerResetLog::CAPACITY {
            Err(Failure::retryable(Status::CROSS_CONTROLLER_RESET_LOG_FULL))
        } else {
            self.0.push((instance.name, Arc::downgrade(instance)));
            Ok(())
        }
    }

    pub(crate) fn read(&mut self, remove_completed: bool) -> CrossControllerResetLog {
        let mut entries = Vec::new();
        // Each is looked at once, so that none is removed without having been reported complete.
        self.0.retain(|(name, instance)| {
            let has_ended = instance.strong_count() == 0;
            let status = if has_ended { ResetStatus::SUCCESS } else { ResetStatus::IN_PROGRESS };
            let mut entry = CrossControllerResetEntry::new(name.impacted, name.ciu, status);
            entry.ccrf = ResetFlags::VALIDATED | ResetFlags::INITIATED;
            entries.push(entry);
            !(has_ended && remove_completed)
        });
        entries.into_iter().collect()
    }
}
