//! A value that many tasks change, and that one file in the state directory follows.

use std::ops::{Deref, DerefMut};
use std::panic::resume_unwind;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{StateDir, StateError};

/// Counts the changes of a [`Stored`] value. What was read from the file has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(u64);

/// Changes that are made while the file is being written share the next write.
pub(crate) struct Stored<T> {
    /// Without one the value lasts only as long as the target.
    directory: Option<StateDir>,
    name: String,
    current: Mutex<Current<T>>,
    writing: Arc<tokio::sync::Mutex<()>>,
}

pub(crate) struct Current<T> {
    value: T,
    version: Version,
    saved: Version,
}

impl<T: Clone + Default + Serialize + DeserializeOwned + Send + 'static> Stored<T> {
    pub(crate) fn load(directory: Option<&StateDir>, name: &str) -> Result<Arc<Self>, StateError> {
        let value = directory.map(|it| it.read(name)).transpose()?.flatten().unwrap_or_default();
        let current = Current { value, version: Version::default(), saved: Version::default() };
        let (directory, current) = (directory.cloned(), Mutex::new(current));
        Ok(Arc::new(Self { directory, name: name.to_owned(), current, writing: Arc::default() }))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Current<T>> {
        self.current.lock()
    }

    /// Returns once the file has `wanted`, or a later version, on stable storage.
    pub(crate) async fn save(self: &Arc<Self>, wanted: Version) -> Result<(), StateError> {
        let is_due = |_: &_| self.lock().saved < wanted;
        let Some(directory) = self.directory.as_ref().filter(is_due) else { return Ok(()) };
        let writing = Arc::clone(&self.writing).lock_owned().await;
        if !is_due(&directory) {
            return Ok(());
        }
        let (this, directory) = (Arc::clone(self), directory.clone());
        let write = move || {
            // Held here, so that no other write overtakes this one if the future is dropped.
            let _writing = writing;
            let current = this.lock();
            let (value, version) = (current.value.clone(), current.version);
            drop(current);
            directory.write(&this.name, &value).map(|()| this.lock().saved = version)
        };
        tokio::task::spawn_blocking(write).await.unwrap_or_else(|it| resume_unwind(it.into_panic()))
    }

    /// Waits for the write that a dropped future may have left under way.
    pub(crate) async fn wait_for_write(&self) {
        drop(self.writing.lock().await);
    }

    /// Saves every change so far, for a caller that loses nothing if that fails.
    pub(crate) async fn save_or_log(self: &Arc<Self>) {
        let version = self.lock().version;
        if let Err(error) = self.save(version).await {
            throttled!(error, "{error}");
        }
    }
}

impl<T> Current<T> {
    pub(crate) fn version(&self) -> Version {
        self.version
    }

    /// Says that the file is behind, and which version it has to reach.
    pub(crate) fn changed(&mut self) -> Version {
        self.version.0 += 1;
        self.version
    }
}

impl<T> Deref for Current<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Current<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
