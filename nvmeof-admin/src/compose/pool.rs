//! What follows from `[[pool]]`.

use nvmeof_backends::{FileOptions, RbdOptions};
use nvmeof_target::{AnaGroup, NamespaceConfig};

use crate::schema::{Fault, Place, Pool, Settings};

/// The pool that `settings` describe. This touches no storage.
pub(super) fn open(settings: &Pool, file: &FileOptions, ceph: &RbdOptions) -> nvmeof_volumes::Pool {
    match &settings.ceph {
        Some(name) => nvmeof_volumes::Pool::ceph(name, settings.data_pool.as_deref(), ceph.clone()),
        None => {
            let path = settings.path.clone().unwrap_or_default();
            nvmeof_volumes::Pool::directory_with(path, file.clone())
        }
    }
}

pub(super) fn check(settings: &Settings) -> Result<(), Fault> {
    for (index, pool) in settings.pools.iter().enumerate() {
        let (name, earlier) = (&pool.name, &settings.pools[..index]);
        let twin = earlier.iter().find(|it| (&it.path, &it.ceph) == (&pool.path, &pool.ceph));
        let (key, cause) = match (&pool.path, &pool.ceph, twin) {
            _ if earlier.iter().any(|it| it.name == *name) => {
                ("name", format!("there are two pools named {name}"))
            }
            (None, None, _) => ("name", format!("pool {name} needs `path` or `ceph`")),
            (Some(_), Some(_), _) => ("ceph", format!("pool {name} has both `path` and `ceph`")),
            (Some(_), None, _) if pool.data_pool.is_some() => {
                ("data_pool", "`data_pool` is only for a pool in Ceph".to_owned())
            }
            (_, Some(ceph), _) if ceph.is_empty() || ceph.contains(['/', '@', '\0']) => {
                ("ceph", format!("{ceph:?} is not the name of a Ceph pool"))
            }
            // A volume would have two names, and could be deleted under one while the other is served.
            (.., Some(twin)) => ("name", format!("pools {} and {name} are the same", twin.name)),
            _ => continue,
        };
        return Err(Place::of("pool").item(index).key(key).fault(cause));
    }
    for (index, subsystem) in settings.subsystems.iter().enumerate() {
        let Some(management) = &subsystem.management else { continue };
        let place = Place::of("subsystem").item(index).key("management");
        let pool = settings.pool(&management.pool).map_err(|it| place.key("pool").fault(it))?;
        // Each volume in Ceph has the ANA group after its id.
        let most = match pool.ceph {
            Some(_) => AnaGroup::LAST.get() - 1,
            None => NamespaceConfig::MAX_COUNT - 1,
        };
        if !(1..=most).contains(&management.highest_nsid()) {
            return Err(place
                .key("max_nsid")
                .fault(format!("`max_nsid` is from 1 to {most} here")));
        }
    }
    Ok(())
}
