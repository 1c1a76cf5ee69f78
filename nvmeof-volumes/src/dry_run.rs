//! A store that is looked at, and never changed.

use std::path::PathBuf;
use std::sync::Arc;

use nvmeof_backends::Backend;

use crate::record::Origin;
use crate::store::{Found, Store, Turn};
use crate::{Capacity, Error, Name, Volume, VolumeName};

#[derive(Debug)]
pub(crate) struct DryRun(pub(crate) Arc<dyn Store>);

impl Store for DryRun {
    fn take_turn(&self) -> Result<Turn<'_>, Error> {
        self.0.take_turn()
    }

    fn find(&self, name: &VolumeName) -> Result<Option<Found>, Error> {
        self.0.find(name)
    }

    fn list(&self) -> Result<Vec<Volume>, Error> {
        self.0.list()
    }

    fn snapshots(&self, volume: &Name) -> Result<Vec<Name>, Error> {
        self.0.snapshots(volume)
    }

    fn capacity(&self) -> Result<Option<Capacity>, Error> {
        self.0.capacity()
    }

    fn create(&self, _: &Name, _: u64, _: bool) -> Result<(), Error> {
        Ok(())
    }

    fn resize(&self, _: &Name, _: &Found, _: u64) -> Result<(), Error> {
        Ok(())
    }

    fn snapshot(&self, _: &Name, _: &Name) -> Result<(), Error> {
        Ok(())
    }

    fn clone_snapshot(&self, _: Origin, _: &Name) -> Result<(), Error> {
        Ok(())
    }

    fn delete(&self, _: &VolumeName) -> Result<(), Error> {
        Ok(())
    }

    fn open(&self, name: &VolumeName) -> Result<Arc<dyn Backend>, Error> {
        self.0.open(name)
    }

    fn path(&self, name: &VolumeName) -> Option<PathBuf> {
        self.0.path(name)
    }
}
