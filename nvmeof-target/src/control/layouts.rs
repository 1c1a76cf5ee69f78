//! Working out the subsystems of a new configuration, keeping the namespaces that stay.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use nvmeof_backends::Backend;

use crate::namespace::{Export, Namespace};
use crate::shared::{Shared, Topology};
use crate::subsystem::Layout;
use crate::{Config, Error, NamespaceConfig, Nqn, Nsid};

pub(super) fn resolve(
    config: &Config,
    old: &Topology,
    shared: &Shared,
) -> Result<BTreeMap<Nqn, Layout>, Error> {
    let mut running = HashMap::new();
    for subsystem in old.subsystems.values() {
        for export in subsystem.layout.get().exports.values() {
            running.insert(address_of(export.namespace.backend()), Arc::clone(&export.namespace));
        }
    }

    let (mut layouts, mut claims) = (BTreeMap::new(), Claims::default());
    for subsystem in &config.subsystems {
        let (nqn, mut layout) = (&subsystem.nqn, Layout::new(subsystem)?);
        let previous = old.subsystems.get(nqn);
        for (nsid, settings) in subsystem.numbered() {
            let here = previous.and_then(|it| it.layout.get().exports.get(&nsid).cloned());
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
                    Arc::new(Namespace::new(settings, earlier.map(Arc::as_ref), shared)?)
                }
            };
            claims.add(nqn, nsid, &namespace)?;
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
    Ok(Export {
        nsid,
        blocks: size / u64::from(block_size),
        ana_group: settings.ana_group,
        read_only: settings.read_only || storage.is_read_only(),
        writes_through: !settings.write_cache && storage.has_write_cache(),
        hosts: settings.hosts.clone(),
        namespace,
    })
}

fn address_of(backend: &Arc<dyn Backend>) -> usize {
    Arc::as_ptr(backend).addr()
}

/// What no two namespaces may share. Hosts would take two with one identifier for one disk, and
/// two on one backend would not lock each other out.
#[derive(Default)]
struct Claims(HashMap<(&'static str, u128), (Nqn, Nsid)>);

impl Claims {
    fn add(&mut self, subsystem: &Nqn, nsid: Nsid, namespace: &Namespace) -> Result<(), Error> {
        let claims = [
            Some(("backend", address_of(namespace.backend()) as u128)),
            Some(("uuid", namespace.uuid.as_u128())),
            namespace.nguid.map(|nguid| ("nguid", u128::from_be_bytes(nguid))),
        ];
        for claim @ (what, _) in claims.into_iter().flatten() {
            if let Some((other, other_nsid)) = self.0.insert(claim, (subsystem.clone(), nsid)) {
                return Err(Error::Invalid(format!(
                    "namespace {nsid} of {subsystem} has the same {what} as namespace \
                     {other_nsid} of {other}"
                )));
            }
        }
        Ok(())
    }
}
