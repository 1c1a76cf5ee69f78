//! The new process's side. Until it has sent the last message, it changes nothing that lasts.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_io::{Parcel, clock};
use tokio::sync::mpsc;

use super::channel::{Channel, Message};
use super::{Predecessor, exports, failed, outline};
use crate::control::{Control, aens, listen};
use crate::model::controller::{Controller, Instance};
use crate::model::handover::{Stage, Verdict};
use crate::model::port::Port;
use crate::model::queue::{Endpoint, QueueHandle};
use crate::model::saved;
use crate::model::security::policy;
use crate::queue::{Inherited, Takeover};
use crate::{Config, Error, Nqn, Nsid, StateDir};

/// What the old process has shown hosts.
struct Before {
    ports: Vec<saved::Port>,
    /// The namespaces that look different now, by subsystem: as they were if at all, and as they are.
    changed: BTreeMap<Nqn, Vec<(Option<saved::Namespace>, saved::Namespace)>>,
}

impl Control {
    pub(crate) async fn take_over(
        &mut self,
        config: Config,
        predecessor: Predecessor,
    ) -> Result<(), Error> {
        let Predecessor { socket, offer, ports, .. } = predecessor;
        let mut channel = Channel::open(socket).map_err(failed)?;
        if self.target.handover.stage() != Stage::Serving || !self.config.ports.is_empty() {
            return Err(failed("only a target that has never served can take over"));
        }
        self.target.handover.stage.send_replace(Stage::Standby);
        let taken = match self.get_ready(config, offer, ports).await {
            Ok(before) => self.take_state(&mut channel, &before).await.map_err(failed),
            Err(error) => Err(error),
        };
        if let Err(error) = &taken {
            _ = channel.send(Message::Refused(error.to_string()), Parcel::default()).await;
            self.let_go().await;
            return taken;
        }
        tracing::debug!("handover: this process has taken over");
        self.target.handover.stage.send_replace(Stage::Serving);
        self.ports.inherit(Vec::new());
        self.inherited_uuids.clear();
        self.backends().for_each(|backend| backend.end_handover());
        self.keep_intents();
        self.target.history.save().await;
        Ok(())
    }

    async fn get_ready(
        &mut self,
        config: Config,
        offer: saved::Offer,
        listeners: Vec<Parcel>,
    ) -> Result<Before, Error> {
        let target = Arc::clone(&self.target);
        if offer.server_id != target.state_dir.as_ref().map(StateDir::server_id) {
            return Err(failed("the old process has another state directory"));
        }
        *target.handover.earlier_uptime.lock() = offer.uptime;
        target.history.restore_all(offer.history);
        target.discovery_service.count_from(offer.discovery_generation);
        let place = |it: &saved::Namespace| (it.subsystem.clone(), Nsid(it.nsid));
        let served = offer.namespaces.iter().filter(|it| it.is_up);
        self.inherited_uuids = served.map(|it| (place(it), it.uuid)).collect();
        let ports = offer.ports.iter().zip(listeners);
        self.ports.inherit(ports.map(|(port, it)| listen::Inherited::new(port, it)).collect());
        for namespace in config.subsystems.iter().flat_map(|it| &it.namespaces) {
            namespace.backend.begin_handover().await.map_err(failed)?;
        }
        // The second time, those are up that were slow to open.
        self.change(config, None).await?.wait().await?;
        self.change(self.config.clone(), None).await?.wait().await?;

        let topology = target.topology.load_full();
        for subsystem in topology.subsystems.values() {
            subsystem.wait_for_agreement().await;
        }
        let shown = offer.namespaces.into_iter().filter(|it| !it.is_hidden);
        let mut old: BTreeMap<_, _> = shown.map(|it| (place(&it), it)).collect();
        let mut changed = BTreeMap::<_, Vec<_>>::new();
        for ((nqn, export, _), new) in exports(&topology).into_iter().zip(outline(&topology)) {
            let old = old.remove(&place(&new));
            if let Some(old) = &old {
                let outage = export.present_outage().filter(|_| old.is_up);
                let objection = outage.map(|it| format!("would be down: {}", it.message));
                if let Some(objection) = objection.or_else(|| difference(old, &new)) {
                    return Err(failed(format!("{} {objection}", export.describe(&nqn))));
                }
            }
            if old.as_ref() != Some(&new) && (old.is_some() || !new.is_hidden) {
                changed.entry(nqn).or_default().push((old, new));
            }
        }
        match old.into_keys().next() {
            None => Ok(Before { ports: offer.ports, changed }),
            Some((nqn, nsid)) => Err(failed(format!(
                "namespace {nsid} of {nqn} is served, but is no longer configured; remove it first"
            ))),
        }
    }

    async fn take_state(&mut self, channel: &mut Channel, before: &Before) -> io::Result<()> {
        let target = Arc::clone(&self.target);
        channel.send(Message::Ready, Parcel::default()).await?;
        tracing::debug!("handover: this process is ready");
        let mut message = channel.expect(Message::State).await?;
        let (state, [mut keys, mut controllers]): (saved::State, _) =
            (message.record()?, message.take_first()?);

        let has_new_generation = target.history.restore_paths(state.history);
        target.write_intents.restore(&state.write_intents)?;
        target.stats.restore(&state.stats);
        Instance::set_prefix(state.cirn_prefix);
        for saved in state.subsystems {
            target.subsystem(&saved.nqn).map_or(Ok(()), |it| it.restore(saved, &target))?;
        }
        let keys = keys.take_parts().into_iter().map(|it| target.keyring.generated.unpack(it));
        let _keys = keys.collect::<io::Result<Vec<_>>>()?;

        let ((failures, mut failed), (taken_over, verdict)) =
            (mpsc::unbounded_channel(), Verdict::new());
        let takeover = Takeover { failures, verdict };
        let ports =
            target.topology.load().ports.iter().map(|it| (it.id.0, Arc::clone(it))).collect();
        let is_log_new = state.discovery_digest != target.discovery_service.digest();
        let mut excluded = saved::Excluded::default();
        for parcel in controllers.take_parts() {
            let (record, queues): (saved::Controller, _) = (parcel.record()?, parcel.parts().len());
            let mut exclude = || {
                excluded.controllers += 1;
                excluded.connections += queues;
            };
            target.keyring.look_up(&record.host_nqn).await?;
            let delay = clock::since_boot().saturating_sub(state.taken);
            let Some(controller) = self.restore(&record, parcel, &ports, &takeover, delay)? else {
                tracing::info!("disconnecting {}: its port or subsystem is gone", record.host_nqn);
                exclude();
                continue;
            };
            if let Some(counters) = record.discovery {
                target.discovery_service.restore(&controller, counters, is_log_new);
            }
            if let Err(denial) = policy::check_controller(&target, &controller) {
                tracing::info!("disconnecting {controller}: {denial}");
                controller.close();
                exclude();
            } else if aens::may_stay(&controller) {
                before.tell(&controller);
            } else {
                exclude();
            }
        }
        drop(takeover);
        if let Some(cause) = failed.recv().await {
            return Err(io::Error::other(format!("cannot take a connection over: {cause}")));
        }

        let sent = channel.send(Message::Taken, Parcel::of(&excluded)?).await;
        sent.map_err(|_| io::Error::other("the old process has given up, or has gone"))?;
        if has_new_generation {
            target.history.save().await;
        }
        taken_over.send_replace(true);
        Ok(())
    }

    /// Makes a controller and its queues again, unless its port or its subsystem is gone.
    fn restore(
        &self,
        record: &saved::Controller,
        mut parcel: Parcel,
        ports: &HashMap<u16, Arc<Port>>,
        takeover: &Takeover,
        delay: Duration,
    ) -> io::Result<Option<Arc<Controller>>> {
        let place = ports.get(&record.port).zip(self.target.subsystem(&record.subsystem));
        let Some((port, subsystem)) = place else { return Ok(None) };
        let unpack = |mut parcel: Parcel| {
            let (record, [fabric]): (saved::Queue, _) = (parcel.record()?, parcel.take_first()?);
            let (info, (handle, orders)) = (record.fabric.read()?, QueueHandle::new());
            let fabric = port.config().fabric.take_over_queue(fabric, info.clone());
            let endpoint =
                Endpoint { port: Arc::clone(port), handle, peer: record.peer, fabric: info };
            Ok(Inherited { record, fabric: fabric.map_err(io::Error::other)?, endpoint, orders })
        };
        let queues = parcel.take_parts().into_iter().map(unpack).collect::<io::Result<Vec<_>>>()?;
        let admin = queues.first().ok_or_else(|| Parcel::malformed("a controller has no queue"))?;
        let controller =
            Controller::restore(record, &subsystem, &admin.endpoint, &self.target, delay)?;
        let controller = subsystem.restore_controller(controller, &self.target.events);
        for queue in queues {
            self.ports.dispatcher().resume(queue, &controller, takeover.clone())?;
        }
        Ok(Some(controller))
    }
}

/// Why hosts that have `old` must not be given `new` in its place.
fn difference(old: &saved::Namespace, new: &saved::Namespace) -> Option<String> {
    let is_same_storage = match (&old.storage, &new.storage) {
        _ if !old.is_up => true,
        (Some(old), Some(new)) => old.may_be(new),
        (None, None) if old.volatile_id.is_none() => {
            return Some("is on storage that cannot be handed over".to_owned());
        }
        _ => old.volatile_id.is_some() && old.volatile_id == new.volatile_id,
    };
    let identifiers = |it: &saved::Namespace| (it.uuid, it.nguid, it.eui64, it.block_size);
    let is_same =
        is_same_storage && identifiers(old) == identifiers(new) && old.blocks <= new.blocks;
    (!is_same).then(|| "would become another disk; make that change first".to_owned())
}

impl Before {
    /// Raises the AENs that a reload would have.
    fn tell(&self, controller: &Controller) {
        let host = &controller.host.nqn;
        let is_visible = |it: &&saved::Namespace| {
            !it.is_hidden && it.hosts.as_ref().is_none_or(|hosts| hosts.contains(host))
        };
        let looks = |it: &saved::Namespace| (it.blocks, it.ana_group, it.read_only);
        let changed = self.changed.get(&controller.subsystem.nqn).into_iter().flatten();
        let changed = changed.filter(|(old, new)| {
            old.as_ref().filter(is_visible).map(looks) != Some(new).filter(is_visible).map(looks)
        });
        let changed = Vec::from_iter(changed.map(|(_, new)| Nsid(new.nsid)));
        let port = self.ports.iter().find(|it| it.id == controller.port.id.0);
        let has_other_states =
            port.is_some_and(|it| it.ana != listen::ana_states(&controller.port));
        controller.notify(|aens| {
            changed.iter().for_each(|&nsid| aens.namespace_changed(nsid));
            if (has_other_states && !controller.is_discovery()) || !changed.is_empty() {
                aens.ana_changed();
            }
        });
    }
}
