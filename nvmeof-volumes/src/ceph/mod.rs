//! A pool in Ceph, with an RBD image for each volume.

pub(crate) mod pending;

use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use nvmeof_backends::{Backend, Rbd, RbdImage, RbdName, RbdOptions, RbdPool};

use self::pending::{Claim, Owner, Pending};
use crate::error::Context;
use crate::record::{self, Origin, Record};
use crate::store::{Found, Store, Turn};
use crate::{Capacity, Error, ErrorKind, Name, Volume, VolumeName};

const PREFIX: &str = "volume.";

#[derive(Debug)]
pub(crate) struct Ceph {
    name: String,
    data_pool: Option<String>,
    options: RbdOptions,
    connection: OnceLock<RbdPool>,
    /// It orders the changes of this process. Ceph and [`Pending`] order those of several.
    turn: Mutex<()>,
}

impl Store for Ceph {
    fn take_turn(&self) -> Result<Turn<'_>, Error> {
        let turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        self.recover()?;
        Ok(Box::new(turn))
    }

    fn find(&self, name: &VolumeName) -> Result<Option<Found>, Error> {
        let Some(image) = self.image(name.volume(), true)? else { return Ok(None) };
        let find = || -> io::Result<_> {
            let Some(snapshot) = name.snapshot() else {
                return Ok(Some(Found { size: image.size()?, record: read_record(&image)? }));
            };
            let found = image.snapshots()?.into_iter().find(|it| it.name == snapshot.as_str());
            let record = |id: u64| Record { id: id.to_string(), ..Record::default() };
            Ok(found.map(|it| Found { size: it.size, record: record(it.id) }))
        };
        find().or_cannot(format_args!("read {name}"))
    }

    fn list(&self) -> Result<Vec<Volume>, Error> {
        self.recover()?;
        let (images, mut all) = (self.pool()?.images().or_cannot("list the images")?, Vec::new());
        for name in images.iter().filter_map(|it| it.strip_prefix(PREFIX)?.parse::<Name>().ok()) {
            let Some(image) = self.image(&name, true)? else { continue };
            match describe(&name, &image) {
                // It is being deleted.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                described => all.extend(described.or_cannot(format_args!("read {name}"))?),
            }
        }
        Ok(all)
    }

    fn snapshots(&self, volume: &Name) -> Result<Vec<Name>, Error> {
        let Some(image) = self.image(volume, true)? else { return Ok(Vec::new()) };
        let all = image.snapshots().or_cannot(format_args!("read {volume}"))?;
        let foreign = |name: &str| {
            let cause = format!("{volume} has the snapshot {name:?}, which only `rbd` can remove");
            ErrorKind::HasSnapshots.because(cause)
        };
        all.iter().map(|it| it.name.parse().map_err(|_| foreign(&it.name))).collect()
    }

    fn capacity(&self) -> Result<Option<Capacity>, Error> {
        let space = self.pool()?.used_and_free().or_cannot("ask Ceph for the pool's space")?;
        Ok(space.map(|(used, free)| Capacity { size: used.saturating_add(free), free }))
    }

    fn create(&self, name: &Name, size: u64, reserved: bool) -> Result<(), Error> {
        if reserved {
            return Err(ErrorKind::Unsupported.because("Ceph cannot reserve space for a volume"));
        }
        self.add(name, None, |pool, image| pool.create(image, size))
    }

    fn resize(&self, name: &Name, old: &Found, size: u64) -> Result<(), Error> {
        let resized = self.writable(name)?.resize(size, size < old.size);
        resized.or_cannot(format_args!("give {name} {size} bytes"))
    }

    fn snapshot(&self, volume: &Name, snapshot: &Name) -> Result<(), Error> {
        let taken = self.writable(volume)?.create_snapshot(snapshot.as_str());
        taken.or_cannot(format_args!("make {volume}@{snapshot}"))
    }

    fn clone_snapshot(&self, origin: Origin, name: &Name) -> Result<(), Error> {
        let parent = image_name(origin.name.volume());
        let snapshot = origin.name.snapshot().map(Name::to_string).unwrap_or_default();
        self.add(name, Some(origin), |pool, image| pool.clone_snapshot(&parent, &snapshot, image))
    }

    fn delete(&self, name: &VolumeName) -> Result<(), Error> {
        let (volume, action) = (name.volume(), format!("delete {name}"));
        if let Some(snapshot) = name.snapshot() {
            let Some(image) = self.image(volume, false)? else { return Ok(()) };
            return match image.remove_snapshot(snapshot.as_str()) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
                removed => removed.or_cannot(action),
            };
        }
        let (pool, pending) = (self.pool()?, self.pending()?);
        if let Some(owner) = pending.owner(volume) {
            return self.discard(volume, owner).or_cannot(action);
        }
        let Some(image) = self.image(volume, true)? else { return Ok(()) };
        if image.is_watched().or_cannot(&action)? {
            let cause = format!("cannot {action}: a gateway or another Ceph client has it open");
            return Err(ErrorKind::InUse.because(cause));
        }
        drop(image);
        let claim = self.claim(volume, || Ok(()))?;
        let removed = pool.remove(&image_name(volume));
        // Ceph refuses an image that has just been opened or snapshotted, before it removes any of it.
        let is_whole = |cause: &io::Error| {
            matches!(cause.kind(), io::ErrorKind::ResourceBusy | io::ErrorKind::DirectoryNotEmpty)
        };
        if removed.as_ref().err().is_none_or(is_whole) {
            claim.release().or_cannot(&action)?;
        }
        removed.or_cannot(action)
    }

    fn open(&self, name: &VolumeName) -> Result<Arc<dyn Backend>, Error> {
        let image = format!("{}/{PREFIX}{name}", self.name).parse::<RbdName>();
        let image = image.map_err(|cause| ErrorKind::Invalid.because(cause))?;
        let opened = Rbd::open(&image, &self.options);
        Ok(Arc::new(opened.map_err(|cause| ErrorKind::Storage.because(cause))?))
    }
}

impl Ceph {
    pub(crate) fn new(name: &str, data_pool: Option<&str>, options: RbdOptions) -> Self {
        let (name, data_pool) = (name.to_owned(), data_pool.map(str::to_owned));
        Self { name, data_pool, options, connection: OnceLock::new(), turn: Mutex::new(()) }
    }

    fn pool(&self) -> Result<&RbdPool, Error> {
        if let Some(pool) = self.connection.get() {
            return Ok(pool);
        }
        let pool = RbdPool::connect(&self.name, self.data_pool.as_deref(), &self.options);
        let pool = pool.or_cannot(format_args!("use the Ceph pool {:?}", self.name))?;
        Ok(self.connection.get_or_init(|| pool))
    }

    fn pending(&self) -> Result<Pending, Error> {
        Pending::read(self.pool()?).or_cannot(format_args!("use the Ceph pool {:?}", self.name))
    }

    /// The image of a volume that exists.
    fn image(&self, name: &Name, read_only: bool) -> Result<Option<RbdImage>, Error> {
        let image = self.pool()?.open(&image_name(name), read_only);
        // Asked second, since an image is listed there from before it can be opened.
        match self.pending()?.owner(name) {
            Some(_) => Ok(None),
            None => image.or_cannot(format_args!("open {name}")),
        }
    }

    fn writable(&self, name: &Name) -> Result<RbdImage, Error> {
        let missing = || ErrorKind::NotFound.because(format!("there is no volume {name}"));
        self.image(name, false)?.ok_or_else(missing)
    }

    fn claim<'a>(
        &'a self,
        name: &'a Name,
        check: impl Fn() -> io::Result<()>,
    ) -> Result<Claim<'a>, Error> {
        let claim = Claim::take(self.pool()?, name, &self.options.gateway, None, check);
        claim.or_cannot(format_args!("change {name}"))?.ok_or_else(|| {
            ErrorKind::InUse.because(format!(
                "{name} is still being made or deleted; try again, or delete it if the gateway that \
                 began that is gone"
            ))
        })
    }

    fn add(
        &self,
        name: &Name,
        origin: Option<Origin>,
        make: impl FnOnce(&RbdPool, &str) -> io::Result<()>,
    ) -> Result<(), Error> {
        let (pool, image, action) = (self.pool()?, image_name(name), format!("make {name}"));
        // What another gateway has made since the caller looked must not be cleared away.
        let claim = self.claim(name, || match pool.open(&image, true)? {
            Some(_) => Err(io::ErrorKind::AlreadyExists.into()),
            None => Ok(()),
        })?;
        let made = make(pool, &image).and_then(|()| {
            let image = pool.open(&image, false)?.ok_or(io::ErrorKind::NotFound)?;
            image.set_metadata(record::KEY, &record::emit(&Record::new(false, origin))?)
        });
        match made {
            Ok(()) => claim.release().or_cannot(action),
            // Some other tool has come between.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                claim.release().or_cannot(action)?;
                Err(ErrorKind::Exists.because(format!("{name} has just been made elsewhere")))
            }
            Err(cause) => {
                _ = pool.remove(&image).and_then(|()| claim.release());
                Err(cause).or_cannot(action)
            }
        }
    }

    fn recover(&self) -> Result<(), Error> {
        for (name, owner) in self.pending()?.abandoned(&self.options.gateway) {
            // Ceph waits or refuses for 30 s if the process had the image open when it was killed.
            _ = self.discard(name, owner);
        }
        Ok(())
    }

    /// Removes what there is of a volume that `owner` has not finished making or deleting.
    fn discard(&self, name: &Name, owner: &Owner) -> io::Result<()> {
        let pool = self.pool().map_err(io::Error::other)?;
        let claim = Claim::take(pool, name, &self.options.gateway, Some(owner), || Ok(()))?;
        let claim = claim.ok_or(io::ErrorKind::ResourceBusy)?;
        pool.remove(&image_name(name))?;
        claim.release()
    }
}

fn image_name(volume: &Name) -> String {
    format!("{PREFIX}{volume}")
}

fn read_record(image: &RbdImage) -> io::Result<Record> {
    image.metadata(record::KEY)?.map_or(Ok(Record::default()), |it| record::parse(it.as_bytes()))
}

/// A volume and its snapshots.
fn describe(name: &Name, image: &RbdImage) -> io::Result<Vec<Volume>> {
    let record = read_record(image).unwrap_or_default();
    let volume = record.describe(name.clone().into(), image.size()?, Some(image.allocated()?));
    let snapshots = image.snapshots()?.into_iter().filter_map(|it| {
        let name = VolumeName::new(name.clone(), Some(it.name.parse().ok()?));
        Some(Record::default().describe(name, it.size, None))
    });
    Ok([volume].into_iter().chain(snapshots).collect())
}
