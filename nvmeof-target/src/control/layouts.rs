//! Working out the subsystems of a new configuration, keeping the namespaces that stay.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use nvmeof_backends::Backend;

use crate::config::Claims;
use crate::model::namespace::{Export, Namespace};
use crate::model::subsystem::Layout;
use crate::model::{TargetState, Topology};
use crate::{Config, Error, NamespaceConfig, Nqn, Nsid};

pub(super) fn resolve(
    config: &Config,
    old: &Topology,
    target: &TargetState,
) -> Result<BTreeMap<Nqn, Layout>, Error> {
    let mut running = HashMap::new();
    for subsystem in old.subsystems.values() {
        for export in subsystem.layout.load_full().exports.values() {
            running.insert(address_of(export.namespace.backend()), Arc::clone(&export.namespace));
        }
    }

    let (mut layouts, mut claims) = (BTreeMap::new(), Claims::default());
    for subsystem in &config.subsystems {
        let (nqn, mut layout) = (&subsystem.nqn, Layout::new(subsystem));
        let previous = old.subsystems.get(nqn);
        for (nsid, settings) in subsystem.numbered() {
            let here = previous.and_then(|it| it.layout.load_full().exports.get(&nsid).cloned());
            let namespace = match here {
                Some(export) if export.namespace.is(settings) => Arc::clone(&export.namespace),
                Some(_) if previous.is_some_and(|it| !it.controllers().is_empty()) => {
                    return Err(Error::Invalid(format!(
                        "namespace {nsid} of {nqn} would become another disk while hosts are \
                         connected; remove it first, or give the new disk another nsid"
                    )));
                }
                _ => {
                    let earlier = running.get(&address_of(&settings.backend));
                    Arc::new(Namespace::new(settings, earlier.map(Arc::as_ref), target)?)
                }
            };
            claims
                .add(nqn, nsid, settings, Some(namespace.uuid))
                .map_err(|(_, rule)| Error::Invalid(rule))?;
            layout.exports.insert(nsid, Arc::new(export(nqn, nsid, namespace, settings)?));
        }
        layouts.insert(nqn.clone(), layout);
    }
    Ok(layouts)
}

fn export(
    subsystem: &Nqn,
    nsid: Nsid,
    namespace: Arc<Namespace>,
    settings: &NamespaceConfig,
) -> Result<Export, Error> {
    let storage = &namespace.storage;
    storage
        .refresh_size()
        .and_then(|()| namespace.reservations.catch_up())
        .map_err(|cause| Error::Open { subsystem: subsystem.clone(), nsid, cause })?;
    let (size, block_size) = (storage.size(), namespace.block_size);
    if size < block_size.into() {
        return Err(Error::Invalid(format!(
            "namespace {nsid} of {subsystem} has {size} bytes, less than one block of {block_size}"
        )));
    }
    Ok(Export::new(nsid, namespace, settings))
}

fn address_of(backend: &Arc<dyn Backend>) -> usize {
    Arc::as_ptr(backend).addr()
}
