//! The hosts that may hold namespaces, whether or not they are connected.

use std::io;
use std::sync::Arc;

use nvmeof_io::Parcel;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Binding, Generation, History, Record, SubsystemRecord};
use crate::model::saved;
use crate::state_dir::{Stored, Version};
use crate::{Address, Nqn, StateError};

/// Hosts choose their own names, so a subsystem tells only this many absent paths apart.
const MAX_ABSENT: usize = 1024;
/// The key of the path that stands for all that are not told apart.
const UNKNOWN: &str = "";

/// One host's way to a subsystem. Linux keeps a namespace until each of its paths has dropped it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Path {
    host: String,
    /// It has dropped all that was gone by this generation.
    listed: Generation,
    /// It can know nothing newer.
    newest: Generation,
    #[serde(skip)]
    controllers: usize,
    /// A controller was lost while another stayed, which cannot speak for it.
    #[serde(skip)]
    has_lost_one: bool,
    /// The version of the file that has it.
    #[serde(skip)]
    entered: Version,
}

impl SubsystemRecord {
    /// A host that may send commands for `binding`, in words.
    pub(super) fn holder(&self, binding: &Binding) -> Option<&str> {
        let holds = |path: &&Path| {
            path.newest >= binding.since && binding.until.is_none_or(|until| path.listed < until)
        };
        let host = &self.paths.values().rfind(holds)?.host;
        Some(if host == UNKNOWN { "an earlier host" } else { host })
    }

    /// Connected hosts learn of each generation.
    pub(super) fn advance_paths(&mut self, generation: Generation) {
        let connected = self.paths.values_mut().filter(|path| path.controllers > 0);
        connected.for_each(|path| path.newest = generation);
    }

    /// Notes that hosts without a path of their own may know all up to `generation`.
    pub(super) fn add_unknown_hosts(&mut self, generation: Generation) {
        let unknown = self.paths.entry(UNKNOWN.to_owned()).or_default();
        unknown.newest = unknown.newest.max(generation);
    }

    fn limit_absent_paths(&mut self) {
        let absent = self.paths.iter().filter(|(key, it)| *key != UNKNOWN && it.controllers == 0);
        if absent.clone().count() > MAX_ABSENT
            && let Some((key, oldest)) = absent.min_by_key(|(_, path)| path.newest)
        {
            let (key, newest) = (key.clone(), oldest.newest);
            self.paths.remove(&key);
            self.add_unknown_hosts(newest);
        }
    }
}

/// An enabled controller's entry in the history. Dropping it leaves the host there as absent.
pub(crate) struct Attachment {
    record: Arc<Stored<Record>>,
    subsystem: String,
    key: String,
    /// A tool that only looks around has the name of its host's driver, but not its namespaces.
    speaks_for_path: bool,
    /// The generation of the first page of a list of namespaces that it is reading.
    listing: Generation,
    has_shut_down: bool,
}

impl History {
    /// Enters a host that is about to see the namespaces of `subsystem`, on stable storage.
    pub(crate) async fn attach(
        &self,
        subsystem: &Nqn,
        host: &Nqn,
        (port, peer): (Address, Address),
    ) -> Result<Attachment, StateError> {
        let no_switch = self.switching.read().await;
        let (subsystem, key) =
            (subsystem.to_string(), format!("{host} {port} {}", peer.socket().ip()));
        let (entered, is_new) = {
            let mut record = self.record.lock();
            let generation = record.generation;
            let known = record.subsystems.get(&subsystem).and_then(|it| it.paths.get(&key));
            let is_new = known.is_none();
            let entered = known.filter(|path| path.newest >= generation).map(|path| path.entered);
            let entered = entered.unwrap_or_else(|| record.changed());
            let hosts = record.subsystems.entry(subsystem.clone()).or_default();
            let new = || Path { host: host.to_string(), listed: generation, ..Path::default() };
            let path = hosts.paths.entry(key.clone()).or_insert_with(new);
            (path.newest, path.entered) = (generation, entered);
            path.has_lost_one &= path.controllers > 0;
            path.controllers += 1;
            hosts.limit_absent_paths();
            (entered, is_new)
        };
        drop(no_switch);
        let attachment = Attachment {
            record: Arc::clone(&self.record),
            subsystem,
            key,
            speaks_for_path: is_new,
            listing: Generation::default(),
            has_shut_down: false,
        };
        self.record.save(entered).await.map(|()| attachment)
    }

    /// Enters a controller that another process had, whose path has been restored.
    pub(crate) fn reattach(
        &self,
        subsystem: &Nqn,
        saved: &saved::Attachment,
    ) -> io::Result<Attachment> {
        let mut record = self.record.lock();
        let generation = record.generation;
        let hosts = record.subsystems.get_mut(subsystem.as_str());
        let path = hosts.and_then(|it| it.paths.get_mut(&saved.path));
        let path = path.ok_or_else(|| Parcel::malformed("a controller has no path"))?;
        (path.newest, path.has_lost_one) = (generation, saved.has_lost_one);
        path.controllers += 1;
        Ok(Attachment {
            record: Arc::clone(&self.record),
            subsystem: subsystem.to_string(),
            key: saved.path.clone(),
            speaks_for_path: saved.speaks_for_path,
            listing: saved.listing,
            has_shut_down: false,
        })
    }
}

impl Attachment {
    pub(crate) fn save(&self) -> saved::Attachment {
        let record = self.record.lock();
        let path = record.subsystems.get(&self.subsystem).and_then(|it| it.paths.get(&self.key));
        saved::Attachment {
            path: self.key.clone(),
            speaks_for_path: self.speaks_for_path,
            has_lost_one: path.is_some_and(|it| it.has_lost_one),
            listing: self.listing,
        }
    }

    pub(crate) fn note_io_queue(&mut self) {
        self.speaks_for_path = true;
    }

    /// Notes that the host has read a page of the list of namespaces of `generation`.
    pub(crate) fn note_list(&mut self, generation: Generation, is_first: bool, is_last: bool) {
        if is_first {
            self.listing = generation;
        }
        let mut record = self.record.lock();
        if is_last
            && let Some(subsystem) = record.subsystems.get_mut(&self.subsystem)
            && let Some(path) = subsystem.paths.get_mut(&self.key)
            && self.is_all_of(path)
            && path.listed < self.listing
        {
            path.listed = self.listing;
            subsystem.last_listed = Some(Instant::now());
            record.changed();
        }
    }

    /// Notes that the host has let go of all namespaces here. Says whether it has no path left.
    pub(crate) fn shut_down(mut self) -> bool {
        self.has_shut_down = true;
        let mut record = self.record.lock();
        let Some(subsystem) = record.subsystems.get_mut(&self.subsystem) else { return false };
        let is_gone = |key: &String, path: &mut Path| *key == self.key && self.is_all_of(path);
        let own = self.key.clone()..=self.key.clone();
        let Some((_, gone)) = subsystem.paths.extract_if(own, is_gone).next() else { return false };
        let was_last = subsystem.paths.values().all(|path| path.host != gone.host);
        record.changed();
        // Or another controller could make the path anew, and be counted out by `drop`.
        self.subsystem.clear();
        was_last
    }

    fn is_all_of(&self, path: &Path) -> bool {
        self.speaks_for_path && path.controllers == 1 && !path.has_lost_one
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut record = self.record.lock();
        let subsystem = record.subsystems.get_mut(&self.subsystem);
        if let Some(path) = subsystem.and_then(|it| it.paths.get_mut(&self.key)) {
            path.controllers -= 1;
            path.has_lost_one |= !self.has_shut_down;
        }
    }
}
