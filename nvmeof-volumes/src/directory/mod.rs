//! A pool in a directory, with a file for each volume and each snapshot.

mod extents;
mod turn;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use nvmeof_backends::{Backend, Engine, FileOptions};
use rustix::fs::{Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use self::turn::{GROWING, UNFINISHED};
use crate::error::Context;
use crate::record::{self, Origin, Record};
use crate::store::{Found, Store, Turn};
use crate::{Capacity, Error, ErrorKind, Name, Volume, VolumeName};

const SUFFIX: &str = ".volume";

#[derive(Debug)]
pub(crate) struct Directory {
    pub(crate) path: PathBuf,
    pub(crate) options: FileOptions,
}

impl Store for Directory {
    fn take_turn(&self) -> Result<Turn<'_>, Error> {
        Ok(Box::new(self.wait_for_turn().or_cannot(format_args!("use {:?}", self.path))?))
    }

    fn find(&self, name: &VolumeName) -> Result<Option<Found>, Error> {
        let Some(metadata) = self.metadata(name)? else { return Ok(None) };
        let record = self.record(name).or_cannot(format_args!("read {:?}", self.file(name)))?;
        Ok(Some(Found { size: metadata.len(), record }))
    }

    fn list(&self) -> Result<Vec<Volume>, Error> {
        // A pool that is read-only can still be listed.
        _ = self.recover_if_idle();
        let describe = |name: VolumeName| {
            // One odd file must not hide the others. Whatever uses it reports what is wrong.
            let (metadata, record) = (self.metadata(&name).ok()??, self.record(&name));
            let allocated = metadata.blocks().saturating_mul(512).min(metadata.len());
            Some(record.unwrap_or_default().describe(name, metadata.len(), Some(allocated)))
        };
        Ok(self.names()?.into_iter().filter_map(describe).collect())
    }

    fn snapshots(&self, volume: &Name) -> Result<Vec<Name>, Error> {
        let own = self.names()?.into_iter().filter(|it| it.volume() == volume);
        Ok(own.filter_map(|it| it.snapshot().cloned()).collect())
    }

    fn capacity(&self) -> Result<Option<Capacity>, Error> {
        Capacity::of_file_system(&self.path)
            .map(Some)
            .or_cannot(format_args!("use {:?}", self.path))
    }

    fn create(&self, name: &Name, size: u64, reserved: bool) -> Result<(), Error> {
        if reserved {
            self.check_room(size)?;
        }
        self.add(&name.clone().into(), &Record::new(reserved, None), |file| {
            if reserved {
                extents::reserve(file, 0..size)
                    .or_cannot(format_args!("reserve space for {name}"))?;
            }
            file.set_len(size).or_cannot(format_args!("give {name} {size} bytes"))
        })
    }

    fn resize(&self, name: &Name, old: &Found, size: u64) -> Result<(), Error> {
        let reserves = old.record.reserved && size > old.size;
        if reserves {
            self.check_room(size - old.size)?;
        }
        let resize = || {
            let file = self.open_file(&name.clone().into(), OFlags::RDWR)?;
            if reserves {
                // The space comes first, since hosts may use the new size as soon as it is set.
                std::os::unix::fs::symlink(name.as_str(), self.path.join(GROWING))?;
                self.sync()?;
                extents::reserve(&file, old.size..size)?;
            }
            file.set_len(size)?;
            file.sync_all()
        };
        resize().or_cannot(format_args!("give {name} {size} bytes"))
    }

    fn snapshot(&self, volume: &Name, snapshot: &Name) -> Result<(), Error> {
        let name = VolumeName::new(volume.clone(), Some(snapshot.clone()));
        self.duplicate(&volume.clone().into(), &name, None)
    }

    fn clone_snapshot(&self, origin: Origin, name: &Name) -> Result<(), Error> {
        self.duplicate(&origin.name.clone(), &name.clone().into(), Some(origin))
    }

    fn delete(&self, name: &VolumeName) -> Result<(), Error> {
        if self.metadata(name)?.is_some() {
            let _claim = self.claim(name, false).or_cannot(format_args!("delete {name}"))?;
            fs::remove_file(self.file(name)).or_cannot(format_args!("delete {name}"))?;
        }
        self.sync().or_cannot(format_args!("delete {name}"))
    }

    fn open(&self, name: &VolumeName) -> Result<Arc<dyn Backend>, Error> {
        let mut options = self.options.clone();
        options.read_only |= name.snapshot().is_some();
        options.keep_allocated |= self.find(name)?.is_some_and(|it| it.record.reserved);
        match nvmeof_backends::File::open(self.file(name), &options) {
            Ok(file) => Ok(Arc::new(file)),
            Err(error) => Err(match error.kind() {
                io::ErrorKind::NotFound => ErrorKind::NotFound,
                io::ErrorKind::ResourceBusy => ErrorKind::InUse,
                io::ErrorKind::Unsupported => ErrorKind::Unsupported,
                _ => ErrorKind::Storage,
            }
            .because(error)),
        }
    }

    fn path(&self, name: &VolumeName) -> Option<PathBuf> {
        Some(self.file(name))
    }
}

impl Directory {
    fn file(&self, name: &VolumeName) -> PathBuf {
        self.path.join(format!("{name}{SUFFIX}"))
    }

    fn names(&self) -> Result<Vec<VolumeName>, Error> {
        let entries = fs::read_dir(&self.path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.or_cannot(format_args!("list {:?}", self.path))?;
        let name = |it: &fs::DirEntry| it.file_name().to_str()?.strip_suffix(SUFFIX)?.parse().ok();
        Ok(entries.iter().filter_map(name).collect())
    }

    /// A link is refused, since it could lead out of the pool.
    fn metadata(&self, name: &VolumeName) -> Result<Option<fs::Metadata>, Error> {
        let path = self.file(name);
        match fs::symlink_metadata(&path) {
            Ok(metadata) if metadata.is_file() => Ok(Some(metadata)),
            Ok(_) => Err(ErrorKind::Storage.because(format!("{path:?} is not a regular file"))),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cause).or_cannot(format_args!("read {path:?}")),
        }
    }

    fn record(&self, name: &VolumeName) -> io::Result<Record> {
        let mut value = [0; 1024];
        match rustix::fs::lgetxattr(self.file(name), attribute(), &mut value) {
            Ok(length) => record::parse(&value[..length]),
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(Record::default()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn open_file(&self, name: &VolumeName, access: OFlags) -> io::Result<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::open(self.file(name), flags, Mode::empty())?.into())
    }

    /// Fails if the file is being written, or unless `read_only` if it is in any use. Otherwise it
    /// keeps such users out until the result is dropped.
    fn claim(
        &self,
        name: &VolumeName,
        read_only: bool,
    ) -> io::Result<Option<nvmeof_backends::File>> {
        let mut options = FileOptions::default();
        (options.read_only, options.engine) = (read_only, Engine::Threads);
        match nvmeof_backends::File::open(self.file(name), &options) {
            Ok(file) => Ok(Some(file)),
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                Err(io::Error::new(error.kind(), "it is in use"))
            }
            // It is too small for anyone to serve.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn duplicate(
        &self,
        source: &VolumeName,
        name: &VolumeName,
        origin: Option<Origin>,
    ) -> Result<(), Error> {
        let action = format!("make {name}");
        let from = self.open_file(source, OFlags::RDONLY).or_cannot(&action)?;
        self.add(name, &Record::new(false, origin), |to| {
            if extents::share(&from, to).or_cannot(&action)? {
                return Ok(());
            }
            let _claim = match self.claim(source, true) {
                Err(cause) if cause.kind() == io::ErrorKind::ResourceBusy => {
                    return Err(ErrorKind::InUse.because(format!(
                        "{source} is in use, and the pool's file system cannot share extents; stop \
                         serving it, or use a pool on XFS, Btrfs or ZFS"
                    )));
                }
                claim => claim.or_cannot(&action)?,
            };
            self.check_room(from.metadata().or_cannot(&action)?.blocks().saturating_mul(512))?;
            extents::copy(&from, to).or_cannot(&action)
        })
    }

    /// Makes a file out of sight, and gives it its name once it is whole and durable.
    fn add(
        &self,
        name: &VolumeName,
        record: &Record,
        fill: impl FnOnce(&File) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (unfinished, action) = (self.path.join(UNFINISHED), format!("make {name}"));
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::open(&unfinished, flags, Mode::RUSR | Mode::WUSR);
        let file = File::from(file.or_cannot(&action)?);
        let value = record::emit(record).or_cannot(&action)?;
        match rustix::fs::fsetxattr(&file, attribute(), value.as_bytes(), XattrFlags::empty()) {
            // Without it a volume would not stay reserved. All else can do without.
            Err(Errno::NOTSUP) if !record.reserved => {}
            stored => stored.or_cannot(format_args!("store the attribute of {name}"))?,
        }
        fill(&file)?;
        // Unlike a rename, a link never replaces a file. The end of the turn removes the first name.
        let named = file.sync_all().and_then(|()| fs::hard_link(&unfinished, self.file(name)));
        named.and_then(|()| self.sync()).or_cannot(&action)
    }

    /// To try anyway would fill the pool for a moment, and fail the writes of other volumes.
    fn check_room(&self, needed: u64) -> Result<(), Error> {
        match self.capacity()? {
            Some(Capacity { free, .. }) if free < needed => Err(ErrorKind::Full
                .because(format!("it takes {needed} bytes, and the pool has only {free} free"))),
            _ => Ok(()),
        }
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }
}

fn attribute() -> String {
    format!("user.{}", record::KEY)
}
