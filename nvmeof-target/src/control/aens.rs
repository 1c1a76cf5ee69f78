//! Telling connected hosts what a new configuration means for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use nvmeof_fabrics::PortId;

use super::Layouts;
use crate::model::Topology;
use crate::model::controller::Controller;
use crate::model::subsystem::{Layout, Subsystem};
use crate::{AnaGroup, AnaState, Nqn, Nsid, PortConfig};

/// What hosts could see before the change.
pub(super) struct Before {
    layouts: Layouts,
    ports: BTreeMap<PortId, Arc<PortConfig>>,
}

impl Before {
    pub(super) fn of(topology: &Topology) -> Self {
        let subsystems = topology.subsystems.iter();
        Self {
            layouts: subsystems.map(|(nqn, it)| (nqn.clone(), it.layout.load_full())).collect(),
            ports: topology.ports.iter().map(|port| (port.id, port.config())).collect(),
        }
    }

    pub(super) fn tell_hosts(&self, subsystem: &Subsystem) {
        let layout = subsystem.layout.load_full();
        for controller in subsystem.controllers() {
            if may_stay(&controller)
                && let Some(old_layout) = self.layouts.get(&subsystem.nqn)
            {
                let port = controller.port.config();
                let old_port = self.ports.get(&controller.port.id).unwrap_or(&port);
                notify(&controller, (old_layout, old_port), (&layout, &port));
            }
        }
    }
}

/// Closes `controller` unless the configuration has a place for it, and says whether it has.
pub(super) fn may_stay(controller: &Controller) -> bool {
    let Controller { subsystem, host, .. } = controller;
    let (layout, port) = (subsystem.layout.load(), controller.port.config());
    if let Err(refusal) = subsystem.admits(&host.nqn, &port) {
        tracing::info!("disconnecting {controller}: {refusal}");
    } else if controller.is_static
        && !layout.static_ids(&host.nqn, &port).any(|id| id == controller.id)
    {
        tracing::info!("disconnecting {controller}: its static controller was removed");
    } else {
        return true;
    }
    controller.close();
    false
}

fn notify(controller: &Controller, old: (&Layout, &PortConfig), new: (&Layout, &PortConfig)) {
    let host = &controller.host.nqn;
    let mut changed = differences(old.0, new.0, host).chain(differences(new.0, old.0, host));
    // A namespace that comes or goes changes the ANA log too. Older Linux hosts show no new disk
    // until they hear of that.
    let paths_changed = !paths(old, host).eq(paths(new, host));
    controller.notify(|aens| {
        changed.by_ref().for_each(|nsid| aens.namespace_changed(nsid));
        if paths_changed {
            aens.ana_changed();
        }
    });
}

/// The namespaces that `host` sees in `from`, and does not see just so in `to`.
fn differences<'a>(from: &'a Layout, to: &'a Layout, host: &'a Nqn) -> impl Iterator<Item = Nsid> {
    from.visible(host)
        .filter(|export| !to.export(export.nsid, host).is_some_and(|it| it.looks_like(export)))
        .map(|export| export.nsid)
}

/// All that the ANA log says.
fn paths<'a>(
    (layout, port): (&'a Layout, &'a PortConfig),
    host: &'a Nqn,
) -> impl Iterator<Item = (Nsid, AnaGroup, AnaState)> {
    layout.visible(host).map(|it| (it.nsid, it.ana_group, port.ana_state(it.ana_group)))
}
