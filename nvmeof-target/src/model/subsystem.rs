//! A subsystem of a running target: its layout, and who is connected to it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arc_swap::ArcSwap;
use nvme_proto::Ascii;
use nvmeof_backends::Agreement;
use nvmeof_backends::extension::Claim;
use parking_lot::Mutex;

use crate::model::controller::{Aens, Controller};
use crate::model::events::{Event, Publisher};
use crate::model::extension::Installed;
use crate::model::history::Generation;
use crate::model::namespace::{Export, Usage};
use crate::model::port::Port;
use crate::model::reservation::{Notices, ReservationHost};
use crate::model::{TargetState, saved};
use crate::{
    ControllerId, Hosts, NamespaceConfig, Nqn, Nsid, PortConfig, StaticController, SubsystemConfig,
    Uuid,
};

const DEFAULT_MODEL: &str = "NVMe-oF Target";

pub(crate) struct Subsystem {
    pub(crate) nqn: Nqn,
    is_discovery: bool,
    pub(crate) layout: ArcSwap<Layout>,
    registry: Mutex<Registry>,
    /// What namespaces that have been removed did, so that the totals never fall.
    pub(crate) past_usage: Mutex<Usage>,
}

#[derive(Default)]
struct Registry {
    controllers: BTreeMap<ControllerId, Arc<Controller>>,
    /// Set by the first controller of an I/O subsystem. Events leave under the lock, and so in order.
    events: Option<Publisher>,
    last_dynamic: Option<ControllerId>,
    removed: bool,
}

/// A subsystem's configuration, with all defaults worked out.
#[derive(Clone)]
pub(crate) struct Layout {
    pub(crate) hosts: Hosts,
    pub(crate) controller_ids: RangeInclusive<ControllerId>,
    pub(crate) static_controllers: Vec<StaticController>,
    pub(crate) serial: Ascii<20>,
    pub(crate) model: Ascii<40>,
    pub(crate) extensions: Vec<Installed>,
    pub(crate) exports: BTreeMap<Nsid, Arc<Export>>,
    /// The namespaces that are down and that hosts do not see: they wait to be accepted, or have
    /// never been served.
    pub(crate) hidden: BTreeMap<Nsid, Arc<Export>>,
    pub(crate) generation: Generation,
}

/// Why a host gets no controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the port is retired")]
    Retired,
    #[error("the subsystem has been removed")]
    Removed,
    #[error("the port serves no such subsystem")]
    NoSubsystem,
    #[error("the host is not allowed")]
    HostNotAllowed,
    #[error("the host has no such controller on this port")]
    NoController,
    #[error("no controller is free")]
    Busy,
}

impl Layout {
    /// The layout of `config`, which has been checked, still without its namespaces.
    pub(crate) fn new(config: &SubsystemConfig) -> Self {
        // Servers that share an NQN must show the same serial number.
        let digest = Uuid::new_v5(&Uuid::NAMESPACE_OID, config.nqn.as_str().as_bytes());
        let default_serial = format!("{:016X}", digest.as_u64_pair().0);
        Self {
            hosts: config.hosts.clone(),
            controller_ids: config.controller_ids.clone(),
            static_controllers: config.static_controllers.clone(),
            serial: Ascii::new(config.serial.as_deref().unwrap_or(&default_serial))
                .unwrap_or_default(),
            model: Ascii::new(config.model.as_deref().unwrap_or(DEFAULT_MODEL)).unwrap_or_default(),
            extensions: config.extensions.iter().cloned().map(Installed::new).collect(),
            exports: BTreeMap::new(),
            hidden: BTreeMap::new(),
            generation: Generation::default(),
        }
    }

    pub(crate) fn without_exports(&self) -> Self {
        let (extensions, exports, hidden) = Default::default();
        Self { extensions, exports, hidden, ..self.clone() }
    }

    /// Whether `host` may be connected through `port`, if this is the layout of `subsystem`.
    pub(crate) fn admits(
        &self,
        subsystem: &Nqn,
        host: &Nqn,
        port: &PortConfig,
    ) -> Result<(), Refusal> {
        if port.retired {
            Err(Refusal::Retired)
        } else if !port.serves(subsystem) {
            Err(Refusal::NoSubsystem)
        } else if !self.hosts.admits(host) {
            Err(Refusal::HostNotAllowed)
        } else {
            Ok(())
        }
    }

    /// What hosts are told the highest id is. Some keep a table of that size, so it is raised only
    /// as far as a namespace needs.
    pub(crate) fn highest_nsid(&self) -> Nsid {
        let last = [&self.exports, &self.hidden].into_iter().filter_map(|it| it.keys().next_back());
        last.copied().fold(Nsid(NamespaceConfig::MAX_COUNT), Nsid::max)
    }

    pub(crate) fn configured(&self, nsid: Nsid) -> Option<&Arc<Export>> {
        self.exports.get(&nsid).or_else(|| self.hidden.get(&nsid))
    }

    /// The namespaces that `host` sees, in order.
    pub(crate) fn visible<'a>(&'a self, host: &'a Nqn) -> impl Iterator<Item = &'a Export> {
        self.exports.values().map(|export| &**export).filter(|export| export.hosts.admits(host))
    }

    pub(crate) fn export(&self, nsid: Nsid, host: &Nqn) -> Option<&Export> {
        self.exports.get(&nsid).map(|export| &**export).filter(|export| export.hosts.admits(host))
    }

    /// The extensions of the subsystem, and then those of the disks that `host` sees.
    pub(crate) fn extensions_for<'a>(
        &'a self,
        host: &'a Nqn,
    ) -> impl Iterator<Item = &'a Installed> {
        let of_disks = self.visible(host).filter_map(|it| it.namespace.extension.as_ref());
        self.extensions.iter().chain(of_disks)
    }

    /// All that those have claimed.
    pub(crate) fn claims_for<'a>(&'a self, host: &'a Nqn) -> impl Iterator<Item = Claim> {
        self.extensions_for(host).flat_map(|it| it.claims.iter().copied())
    }

    /// The static controllers that `host` has on `port`.
    pub(crate) fn static_ids(
        &self,
        host: &Nqn,
        port: &PortConfig,
    ) -> impl Iterator<Item = ControllerId> {
        self.static_controllers_on(port).filter(move |it| it.host == *host).map(|it| it.id)
    }

    pub(crate) fn static_controllers_on(
        &self,
        port: &PortConfig,
    ) -> impl Iterator<Item = &StaticController> {
        self.static_controllers.iter().filter(|it| it.port.is_none_or(|at| at == port.address))
    }
}

impl Subsystem {
    pub(crate) fn new(nqn: Nqn, layout: Arc<Layout>) -> Self {
        Self {
            nqn,
            is_discovery: false,
            layout: ArcSwap::new(layout),
            registry: Mutex::default(),
            past_usage: Mutex::default(),
        }
    }

    /// A discovery subsystem. It has no namespaces, and every host finds it on every port.
    pub(crate) fn discovery(nqn: Nqn) -> Self {
        let layout = Layout::new(&SubsystemConfig::new(nqn.clone(), Hosts::Any));
        Self { is_discovery: true, ..Self::new(nqn, Arc::new(layout)) }
    }

    /// Whether this is a discovery subsystem, under the well-known name or the unique one.
    pub(crate) fn is_discovery(&self) -> bool {
        self.is_discovery
    }

    /// Whether `host` may be connected through `port`.
    pub(crate) fn admits(&self, host: &Nqn, port: &PortConfig) -> Result<(), Refusal> {
        if self.is_discovery && !port.retired {
            return Ok(());
        }
        self.layout.load_full().admits(&self.nqn, host, port)
    }

    /// Finds `host` the controller id that it asks for, and registers what `make` builds with it.
    /// If it has been `offered` an id, no other will do.
    pub(crate) fn add_controller(
        &self,
        host: &Nqn,
        port: &Port,
        wanted: ControllerId,
        offered: Option<ControllerId>,
        events: &Publisher,
        make: impl FnOnce(ControllerId) -> Controller,
    ) -> Result<Arc<Controller>, Refusal> {
        // A reload publishes its rules and then looks at the registry. Reading them under this
        // lock means that either we see the new rules or it sees the new controller.
        let mut registry = self.registry.lock();
        let id = self.find_id(&mut registry, host, port, wanted, offered)?;
        Ok(self.register(&mut registry, make(id), events))
    }

    /// Registers a controller that another process had.
    pub(crate) fn restore_controller(
        &self,
        controller: Controller,
        events: &Publisher,
    ) -> Arc<Controller> {
        self.register(&mut self.registry.lock(), controller, events)
    }

    fn register(
        &self,
        registry: &mut Registry,
        controller: Controller,
        events: &Publisher,
    ) -> Arc<Controller> {
        let controller = Arc::new(controller);
        registry.controllers.insert(controller.id, Arc::clone(&controller));
        if !self.is_discovery {
            let events = registry.events.get_or_insert_with(|| events.clone());
            events.publish(Event::Connected(controller.association()));
        }
        controller
    }

    /// All but its controllers, for another process.
    pub(crate) fn save(&self) -> saved::Subsystem {
        let layout = self.layout.load_full();
        let namespaces = layout.exports.iter().map(|(nsid, it)| (nsid.0, it.namespace.save()));
        saved::Subsystem {
            nqn: self.nqn.clone(),
            last_dynamic_id: self.registry.lock().last_dynamic.map(|id| id.0),
            past_usage: *self.past_usage.lock(),
            namespaces: namespaces.collect(),
        }
    }

    pub(crate) fn restore(&self, saved: saved::Subsystem, target: &TargetState) -> io::Result<()> {
        self.registry.lock().last_dynamic = saved.last_dynamic_id.map(ControllerId);
        *self.past_usage.lock() = saved.past_usage;
        let layout = self.layout.load_full();
        saved.namespaces.into_iter().try_for_each(|(nsid, state)| {
            layout.exports.get(&Nsid(nsid)).map_or(Ok(()), |it| it.namespace.restore(state, target))
        })
    }

    /// The id that `host` would get now. It is not kept for it, since anyone can claim its name.
    pub(crate) fn offer_id(
        &self,
        host: &Nqn,
        port: &Port,
        wanted: ControllerId,
    ) -> Result<ControllerId, Refusal> {
        self.find_id(&mut self.registry.lock(), host, port, wanted, None)
    }

    fn find_id(
        &self,
        registry: &mut Registry,
        host: &Nqn,
        port: &Port,
        wanted: ControllerId,
        offered: Option<ControllerId>,
    ) -> Result<ControllerId, Refusal> {
        let (layout, port) = (self.layout.load_full(), port.config());
        if registry.removed {
            return Err(Refusal::NoSubsystem);
        }
        self.admits(host, &port)?;
        if wanted == ControllerId::DYNAMIC {
            let id = registry.next_dynamic(&layout, offered).ok_or(Refusal::Busy)?;
            if offered.is_none() {
                registry.last_dynamic = Some(id);
            }
            return Ok(id);
        }
        let wanted = offered.unwrap_or(wanted);
        let matches = |id: &_| wanted == ControllerId::ANY_STATIC || wanted == *id;
        let mut own = layout.static_ids(host, &port).filter(matches).peekable();
        own.peek().ok_or(Refusal::NoController)?;
        own.find(|id| !registry.controllers.contains_key(id)).ok_or(Refusal::Busy)
    }

    pub(crate) fn remove_controller(&self, controller: &Controller) {
        let Registry { controllers, events, .. } = &mut *self.registry.lock();
        if controllers.get(&controller.id).is_some_and(|it| std::ptr::eq(&**it, controller)) {
            controllers.remove(&controller.id);
            events.iter().for_each(|it| it.publish(Event::Disconnected(controller.association())));
        }
    }

    pub(crate) fn controller(&self, id: ControllerId) -> Option<Arc<Controller>> {
        self.registry.lock().controllers.get(&id).cloned()
    }

    pub(crate) fn controllers(&self) -> Vec<Arc<Controller>> {
        self.registry.lock().controllers.values().cloned().collect()
    }

    /// Raises AENs on the controllers whose hosts see `nsid`.
    pub(crate) fn notify(&self, nsid: Nsid, raise: impl Fn(&mut Aens)) {
        self.controllers_with(nsid).for_each(|controller| controller.notify(&raise));
    }

    pub(crate) fn notify_of_reservations(&self, nsid: Nsid, notices: &Notices) {
        if notices.is_empty() {
            return;
        }
        for controller in self.controllers_with(nsid) {
            let ReservationHost { id, alias } = controller.reservation_host;
            for &(_, notice) in notices.iter().filter(|(host, _)| [id, alias].contains(host)) {
                if !controller.state().features.masks(nsid, notice) {
                    controller.notify(|aens| aens.reservation_changed(nsid, notice));
                }
            }
        }
    }

    fn controllers_with(&self, nsid: Nsid) -> impl Iterator<Item = Arc<Controller>> {
        let layout = self.layout.load_full();
        self.controllers().into_iter().filter(move |it| layout.export(nsid, &it.host.nqn).is_some())
    }

    /// Waits until [`Export::is_active`] is known, so that a host that reconnects keeps its disks.
    pub(crate) async fn wait_for_agreement(&self) {
        let layout = self.layout.load_full();
        let shared = layout.exports.values().filter_map(|it| it.namespace.sharing.clone());
        let shared = Vec::from_iter(shared);
        drop(layout);
        for sharing in shared {
            let mut seen = 0;
            while sharing.agreement() == Agreement::Pending {
                seen = sharing.changed(seen).await;
            }
        }
    }

    /// Closes every controller, and admits no more.
    pub(crate) fn remove(&self) {
        self.registry.lock().removed = true;
        self.controllers().iter().for_each(|controller| controller.close());
    }

    /// What its namespaces have done, those that are gone included.
    pub(crate) fn usage(&self) -> Usage {
        let past = self.past_usage.lock();
        self.layout.load_full().exports.values().fold(*past, |sum, it| sum + it.namespace.usage())
    }
}

impl Registry {
    /// The next free id after the last one given out, so that a late I/O queue of a controller
    /// that has gone does not find a new one under its id.
    fn next_dynamic(&self, layout: &Layout, only: Option<ControllerId>) -> Option<ControllerId> {
        let kept: BTreeSet<_> = layout.static_controllers.iter().map(|it| it.id).collect();
        let (first, last) = (layout.controller_ids.start().0, layout.controller_ids.end().0);
        let next = self.last_dynamic.map_or(first, |id| first.max(id.0.saturating_add(1)));
        let mut ids = (next..=last).chain(first..=last).map(ControllerId);
        let is_free = |id: &ControllerId| !self.controllers.contains_key(id) && !kept.contains(id);
        match only {
            Some(id) => (layout.controller_ids.contains(&id) && is_free(&id)).then_some(id),
            None => ids.find(is_free),
        }
    }
}
