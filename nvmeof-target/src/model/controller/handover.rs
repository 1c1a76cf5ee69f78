//! A controller on its way to another process.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::QueueId;
use nvme_proto::admin::CrossControllerReset;
use nvme_proto::event::AsyncEvent;
use tokio::time::Instant;

use super::{
    Aens, Controller, CrossResets, ErrorLog, FeatureValues, Host, Instance, Properties, State,
};
use crate::ControllerId;
use crate::model::TargetState;
use crate::model::queue::{Endpoint, QueueHandle};
use crate::model::saved::{self, SecurityLevel};
use crate::model::subsystem::Subsystem;

impl Controller {
    /// Its record and its queues, the admin queue first, unless it has ended.
    pub(crate) fn save(&self) -> Option<(saved::Controller, Vec<Arc<QueueHandle>>)> {
        let (discovery, state) = (self.discovery.save(), self.state());
        let name = state.instance.as_ref().filter(|_| !self.admin.is_closed())?.name;
        let record = saved::Controller {
            subsystem: self.subsystem.nqn.clone(),
            port: self.port.id.0,
            id: self.id.0,
            is_static: self.is_static,
            host_nqn: self.host.nqn.clone(),
            host_id: self.host.id,
            age: self.connected.elapsed(),
            security: SecurityLevel::of(&self.security.load()),
            instance: (name.ciu, name.cirn),
            keep_alive: self.keep_alive.save()?,
            properties: state.properties.save(),
            write_cache: self.has_write_cache(),
            features: state.features.save(),
            aens: state.aens.save(),
            errors: state.errors.save(),
            cross_resets: state.cross_resets.save(),
            attachment: state.attachment.as_ref().map(|it| it.save()),
            discovery,
        };
        Some((record, [&self.admin].into_iter().chain(state.io_queues.values()).cloned().collect()))
    }

    /// Makes it again with the `admin` queue that it now has. `delay` has passed since it was saved.
    pub(crate) fn restore(
        record: &saved::Controller,
        subsystem: &Arc<Subsystem>,
        admin: &Endpoint,
        target: &TargetState,
        delay: Duration,
    ) -> io::Result<Self> {
        let (id, (ciu, cirn)) = (ControllerId(record.id), record.instance);
        let host = Host { nqn: record.host_nqn.clone(), id: record.host_id };
        let name = CrossControllerReset::new(id, ciu, cirn);
        let reattach = |it| target.history.reattach(&subsystem.nqn, it);
        let mut state = State {
            properties: Properties::restore(record.properties),
            features: FeatureValues::restore(&record.features, delay)?,
            aens: Aens::restore(&record.aens)?,
            errors: ErrorLog::restore(&record.errors)?,
            cross_resets: CrossResets::restore(&record.cross_resets),
            attachment: record.attachment.as_ref().map(reattach).transpose()?,
            instance: Some(Instance::restore(name, &host, subsystem)),
            ..State::default()
        };
        // What it was waiting for has ended with the pause.
        if record.cross_resets.iter().any(|&(.., was_in_progress)| was_in_progress) {
            state.aens.raise(AsyncEvent::CROSS_CONTROLLER_RESET_COMPLETED);
        }
        let security = record.security.read()?;
        let mut this = Self::new(id, record.is_static, host, subsystem, admin, security);
        this.connected = ago(record.age.saturating_add(delay));
        this.keep_alive.restore(&record.keep_alive, delay);
        this.set_write_cache(record.write_cache);
        *this.state.get_mut() = state;
        Ok(this)
    }

    /// Gives it back an I/O queue, and returns the instance that this belongs to.
    pub(crate) fn restore_queue(
        &self,
        id: QueueId,
        queue: &Arc<QueueHandle>,
    ) -> Option<Arc<Instance>> {
        let mut state = self.state();
        state.io_queues.insert(id, Arc::clone(queue));
        state.instance.clone()
    }
}

pub(super) fn ago(age: Duration) -> Instant {
    Instant::now().checked_sub(age).unwrap_or_else(Instant::now)
}
