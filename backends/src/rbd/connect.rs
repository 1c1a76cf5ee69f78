//! Finding a cluster and an image in it, at first by name and then again by id.

use std::ffi::{CStr, CString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::ffi::{Cluster, Image, Library, Pool};
use super::presence::is_removed;
use super::{RbdName, RbdOptions};

/// What the gateways rely on, whatever `ceph.conf` says.
const SETTINGS: [(&CStr, &CStr); 7] = [
    (c"rbd_cache", c"false"),
    // A request's memory is its own, so librbd need not copy it again.
    (c"rbd_disable_zero_copy_writes", c"false"),
    // With any other value, librbd 16 cannot break the lock of a client that has died.
    (c"rbd_blocklist_expire_seconds", c"0"),
    // A request that has timed out could still land.
    (c"rados_osd_op_timeout", c"0"),
    (c"rados_mon_op_timeout", c"5"),
    (c"client_mount_timeout", c"5"),
    // An image can then be removed before its clones, and Ceph frees it with the last of them.
    (c"rbd_move_parent_to_trash_on_remove", c"true"),
];

/// What an image is, whatever it is called. A clone, or a new image under an old name, differs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    fsid: String,
    pool: i64,
    pub(super) image: String,
    pub(super) snapshot: Option<u64>,
}

impl Place {
    /// Namespace identifiers are derived from this, so it must never change.
    pub(super) fn identity(&self) -> String {
        let Self { fsid, pool, image, snapshot } = self;
        let snapshot = snapshot.map(|id| format!("@{id}")).unwrap_or_default();
        format!("rbd:{fsid}/{pool}/{image}{snapshot}")
    }
}

pub(super) struct Opened {
    pub(super) pool: Arc<Pool>,
    pub(super) image: Image,
    pub(super) place: Place,
}

/// Why there is no connection.
pub(super) enum Unconnected {
    /// What was known is gone for good.
    Removed(&'static str),
    Other(String),
}

impl From<String> for Unconnected {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

impl From<io::Error> for Unconnected {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

/// Opens the image as a new client: that at `known`, or else the one that has its name.
pub(super) fn connect(
    name: &RbdName,
    options: &RbdOptions,
    known: Option<&Place>,
) -> Result<Opened, Unconnected> {
    let cluster = Arc::new(join(options)?);
    let fsid = cluster.fsid()?;
    if known.is_some_and(|place| place.fsid != fsid) {
        return Err(format!("the monitors are now those of another cluster, {fsid}").into());
    }
    if known.is_some_and(|place| cluster.has_pool(place.pool).is_ok_and(|exists| !exists)) {
        return Err(Unconnected::Removed("its pool was removed"));
    }
    let pool = match known {
        Some(place) => Pool::with_id(cluster, place.pool, &name.namespace),
        None => Pool::named(cluster, &name.pool, &name.namespace),
    };
    let pool = Arc::new(pool.map_err(|error| explain("pool", &error))?);
    let image = match known {
        Some(place) if is_removed(&pool, place)? => {
            return Err(Unconnected::Removed("the image was removed"));
        }
        Some(place) => Image::with_id(Arc::clone(&pool), &place.image, place.snapshot.is_some()),
        None => Image::named(Arc::clone(&pool), &name.image, name.snapshot.is_some()),
    };
    let image = image.map_err(|error| explain("image", &error))?;
    let snapshot = match (known, &name.snapshot) {
        (Some(place), _) => Ok(place.snapshot),
        (None, snapshot) => snapshot.as_deref().map(|it| image.snapshot_id(it)).transpose(),
    };
    let snapshot = snapshot
        .and_then(|id| id.map_or(Ok(()), |id| image.show_snapshot(id)).map(|()| id))
        .map_err(|error| match known {
            Some(_) if error.kind() == ErrorKind::NotFound => {
                Unconnected::Removed("the snapshot was removed")
            }
            _ => explain("snapshot", &error).into(),
        })?;
    let id = image.id().map_err(|_| "it has format 1; migrate it to format 2".to_owned())?;
    if snapshot.is_none() {
        refuse_caches(&image)?;
        if !image.can_be_locked()? {
            let fix = format!("run `rbd feature enable {name} exclusive-lock`");
            return Err(format!("it has no lock to keep other Ceph clients out; {fix}").into());
        }
    }
    Ok(Opened { place: Place { fsid, pool: pool.id(), image: id, snapshot }, pool, image })
}

pub(super) fn join(options: &RbdOptions) -> Result<Cluster, String> {
    let cluster = Cluster::new(Library::get()?, options.user.as_deref())
        .map_err(|error| format!("cannot start a Ceph client: {error}"))?;
    let file = options.config.as_deref();
    match cluster.read_configuration(file.map(c_path).transpose()?.as_deref()) {
        // The monitors may be named in another way.
        Err(error) if error.kind() == ErrorKind::NotFound && file.is_none() => {}
        Err(error) => {
            let file = file.unwrap_or(Path::new("Ceph's configuration file"));
            return Err(format!("cannot read {}: {error}", file.display()));
        }
        Ok(()) => {}
    }
    cluster.read_environment().map_err(|error| format!("CEPH_ARGS is wrong: {error}"))?;
    let set = |option: &CStr, value: &CStr| {
        cluster.set(option, value).map_err(|error| format!("Ceph refuses {option:?}: {error}"))
    };
    if let Some(keyring) = &options.keyring {
        std::fs::File::open(keyring)
            .map_err(|error| format!("cannot read {}: {error}", keyring.display()))?;
        set(c"keyring", &c_path(keyring)?)?;
    }
    if let Some(monitors) = &options.monitors {
        set(c"mon_host", &c_path(Path::new(monitors))?)?;
    }
    SETTINGS.iter().try_for_each(|(option, value)| set(option, value))?;

    let Err(error) = cluster.connect() else { return Ok(cluster) };
    let monitors = cluster.get(c"mon_host").unwrap_or_default();
    Err(match error.kind() {
        _ if monitors.is_empty() => {
            "no Ceph monitor is configured; set CEPH_CONF, or name a configuration file".to_owned()
        }
        ErrorKind::TimedOut => format!("no Ceph monitor answers at {monitors}"),
        ErrorKind::NotFound => "there is no keyring with the Ceph user's key".to_owned(),
        ErrorKind::PermissionDenied => "Ceph refuses the user or its key".to_owned(),
        _ => format!("cannot connect to Ceph at {monitors}; check the user and its key: {error}"),
    })
}

fn c_path(path: &Path) -> Result<CString, String> {
    CString::new(path.as_os_str().as_bytes()).map_err(|_| format!("{path:?} has a NUL in it"))
}

pub(super) fn explain(what: &str, error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::NotFound => format!("there is no such {what}"),
        ErrorKind::PermissionDenied => {
            format!("the Ceph user may not use that {what}; it needs the caps 'profile rbd'")
        }
        _ => format!("cannot open the {what}: {error}"),
    }
}

/// Options stored with a pool or an image win over ours, and a cache would hide writes.
fn refuse_caches(image: &Image) -> Result<(), String> {
    let options = image.options().map_err(|error| explain("image", &error))?;
    let is_cache = |(name, value): &&(String, String)| match name.as_str() {
        "rbd_cache" => value != "false",
        "rbd_persistent_cache_mode" => value != "disabled",
        _ => false,
    };
    options.iter().find(is_cache).map_or(Ok(()), |(name, value)| {
        Err(format!("it has {name} = {value}, which gateways cannot share; see `rbd config`"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_is_the_same_in_every_release() {
        let (fsid, image) = ("5f0e".to_owned(), "10ab".to_owned());
        let place = Place { fsid, pool: 2, image, snapshot: None };
        assert_eq!(place.identity(), "rbd:5f0e/2/10ab");
        assert_eq!(Place { snapshot: Some(4), ..place }.identity(), "rbd:5f0e/2/10ab@4");
    }
}
