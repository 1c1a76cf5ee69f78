//! Working out the subsystems of a new configuration, keeping the namespaces that stay.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use nvmeof_backends::Backend;

use super::disks::{Disks, Health};
use super::storage::Place;
use crate::config::Claims;
use crate::model::namespace::{Export, Namespace};
use crate::model::subsystem::Layout;
use crate::model::{TargetState, Topology};
use crate::{Config, Error, NamespaceConfig, Nqn, Nsid, Uuid};

/// The namespaces of `config` that have storage, which are those of `disks` where nothing differs.
pub(super) fn namespaces(
    config: &Config,
    old: &Topology,
    disks: &Disks,
    inherited_uuids: &BTreeMap<Place, Uuid>,
    target: &TargetState,
) -> Result<BTreeMap<Place, Arc<Namespace>>, Error> {
    let by_place: HashMap<_, _> = disks.namespaces().collect();
    // One that is being removed may still have writes under way.
    let removing =
        target.removing.lock().values().map(|it| Arc::clone(&it.1.namespace)).collect::<Vec<_>>();
    let running = removing.iter().chain(by_place.values().copied());
    let mut by_backend: HashMap<_, _> =
        running.map(|it| (address_of(it.backend()), Arc::clone(it))).collect();

    let (mut wanted, mut claims) = (BTreeMap::new(), Claims::default());
    for subsystem in &config.subsystems {
        let nqn = &subsystem.nqn;
        for (nsid, settings) in subsystem.numbered().filter(|(_, it)| it.outage.is_none()) {
            let (place, here) = ((nqn.clone(), nsid), exported(old, nqn, nsid));
            let namespace = match by_place.get(&place) {
                Some(&known) if known.is(settings) => Arc::clone(known),
                _ if here.as_ref().is_some_and(|it| it.outage.is_none())
                    && !old.subsystems[nqn].controllers().is_empty() =>
                {
                    return Err(Error::OtherDisk { subsystem: nqn.clone(), nsid });
                }
                _ => {
                    let down =
                        here.as_ref().filter(|it| it.outage.is_some()).map(|it| &it.namespace);
                    let backend = address_of(&settings.backend);
                    let earlier = by_backend.get(&backend).or(down);
                    let inherited = inherited_uuids.get(&place).copied();
                    let new = Arc::new(Namespace::new(
                        settings,
                        earlier.map(Arc::as_ref),
                        inherited,
                        target,
                    )?);
                    // Namespaces that share a backend close it when the last of them goes.
                    by_backend.entry(backend).or_insert_with(|| Arc::clone(&new));
                    new
                }
            };
            claims.add(nqn, nsid, settings, Some(namespace.uuid)).map_err(|(_, message)| {
                Error::Unsuitable { subsystem: nqn.clone(), nsid, message }
            })?;
            wanted.insert(place, namespace);
        }
    }
    Ok(wanted)
}

/// The layouts of `config`, with each of `wanted` in the state that its disk is in.
pub(super) fn layouts(
    config: &Config,
    wanted: &BTreeMap<Place, Arc<Namespace>>,
    old: &Topology,
    disks: &Disks,
    target: &TargetState,
) -> Result<BTreeMap<Nqn, Layout>, Error> {
    let open = wanted.values().filter(|it| !matches!(disks.health(it), Health::Closed(_)));
    let served: HashSet<Uuid> = open.map(|it| it.uuid).collect();
    let mut layouts = BTreeMap::new();
    for subsystem in &config.subsystems {
        let (nqn, mut layout) = (&subsystem.nqn, Layout::new(subsystem));
        for (nsid, settings) in subsystem.numbered() {
            let (namespace, here) = (wanted.get(&(nqn.clone(), nsid)), exported(old, nqn, nsid));
            let is_here = |it: &&Arc<Namespace>| {
                here.as_ref().is_some_and(|here| Arc::ptr_eq(&here.namespace, it))
            };
            let health = namespace.map(|it| (it, disks.health(it)));
            let mut export = match (health, settings.outage.clone()) {
                (Some((it, Health::Up)), _) => Export::new(nsid, Arc::clone(it), settings),
                (Some((it, Health::Down(outage))), _) if is_here(&it) => {
                    let blocks = here.as_ref().map_or(0, |it| it.blocks);
                    Export { blocks, ..Export::new(nsid, Arc::clone(it), settings) }.down(outage)
                }
                (Some((_, Health::Down(outage) | Health::Closed(outage))), _)
                | (None, Some(outage)) => {
                    Export::new(nsid, stand_in(nqn, nsid, settings, here, target)?, settings)
                        .down(outage)
                }
                (None, None) => continue,
            };
            // Hosts would refuse the disk that has its identifiers now.
            if export.namespace.is_stand_in && served.contains(&export.namespace.uuid) {
                export.blocks = 0;
            }
            let place = if export.blocks > 0 { &mut layout.exports } else { &mut layout.hidden };
            place.insert(nsid, Arc::new(export));
        }
        layouts.insert(nqn.clone(), layout);
    }
    Ok(layouts)
}

/// What hosts see of a namespace that has no open storage: the disk that they last had under its
/// id, so that they keep it and wait. If there was none, it has no blocks.
fn stand_in(
    subsystem: &Nqn,
    nsid: Nsid,
    settings: &NamespaceConfig,
    here: Option<Arc<Export>>,
    target: &TargetState,
) -> Result<Arc<Namespace>, Error> {
    Ok(match here.as_ref().map(|it| &it.namespace) {
        Some(it) if it.is_stand_in && it.has_other_ids_of(settings) => Arc::clone(it),
        earlier => {
            let last = target.history.last_served(subsystem, nsid);
            Arc::new(Namespace::stand_in(settings, last, earlier.map(Arc::as_ref), target)?)
        }
    })
}

fn exported(topology: &Topology, subsystem: &Nqn, nsid: Nsid) -> Option<Arc<Export>> {
    topology.subsystems.get(subsystem)?.layout.load().exports.get(&nsid).cloned()
}

fn address_of(backend: &Arc<dyn Backend>) -> usize {
    Arc::as_ptr(backend).addr()
}
