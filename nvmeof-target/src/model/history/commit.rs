//! Recording the namespaces of a new configuration, and finding those that must stay down.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::{Binding, Generation, History, Record, SubsystemRecord};
use crate::config::{Outage, OutageKind};
use crate::model::handover::Stage;
use crate::model::identity::Fingerprint;
use crate::model::namespace::Export;
use crate::model::subsystem::Layout;
use crate::{NamespaceConfig, Nqn, Nsid, StateDir, StateError, Uuid};

/// How long a host that has read the list may need to drop a namespace and its last commands.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// Storage that was refused its id. It stays down even when no host holds the id any more, since a
/// path that has changed its meaning may show hosts a disk that was never meant for them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Contest {
    nsid: u32,
    storage: Option<Fingerprint>,
    cause: String,
    /// It was refused for coming from another subsystem, which no other id makes better.
    has_strayed: bool,
}

/// What is known of the whole target while one subsystem is judged.
struct Judge<'a> {
    generation: Generation,
    /// The addresses of the backends that have been served in this run.
    served: HashSet<usize>,
    /// The storage that hosts held when the last run ended, with its subsystem.
    held: HashMap<Uuid, (String, Fingerprint)>,
    /// The storage that a subsystem goes on serving, with the name that still leads to it.
    staying: HashSet<(Uuid, Option<String>)>,
    accepted: Option<&'a (Nqn, Nsid)>,
    /// No id gets other storage before this.
    settled: Instant,
}

impl History {
    /// Records `layouts` on stable storage, and takes down in them what hosts must not reach,
    /// unless it is `accepted`. After an error the history is as it was. While the state directory
    /// is another process's, nothing is stored yet.
    pub(crate) async fn commit(
        &self,
        layouts: &mut BTreeMap<Nqn, Layout>,
        accepted: Option<&(Nqn, Nsid)>,
        stage: Stage,
    ) -> Result<(), StateError> {
        let (before, changed, settled) = {
            let mut record = self.record.lock();
            let before = Record::clone(&record);
            let mut judge = Judge::new(&before, accepted);
            let changed = record.enter(layouts, &mut judge, self.state_dir.as_ref());
            layouts.values_mut().for_each(|layout| layout.generation = record.generation);
            (before, changed.then(|| record.changed()), judge.settled)
        };
        if let Some(version) = changed.filter(|_| stage != Stage::Standby)
            && let Err(error) = self.record.save(version).await
        {
            self.restore(before);
            // The file may have been replaced before the failure.
            self.save().await;
            return Err(error);
        }
        if settled > Instant::now() {
            sleep_until(settled).await;
        }
        Ok(())
    }

    /// The paths stay as they are, since controllers may have ended meanwhile.
    fn restore(&self, mut before: Record) {
        let mut record = self.record.lock();
        for (nqn, now) in std::mem::take(&mut record.subsystems) {
            before.subsystems.entry(nqn).or_default().paths = now.paths;
        }
        **record = before;
        record.changed();
    }
}

impl Record {
    /// Says whether the file has to change.
    fn enter(
        &mut self,
        layouts: &mut BTreeMap<Nqn, Layout>,
        judge: &mut Judge<'_>,
        state_dir: Option<&StateDir>,
    ) -> bool {
        let had_unknown_hosts = self.generation == Generation::default()
            && state_dir.is_some_and(|it| !it.knows_its_hosts());
        for (nqn, layout) in &*layouts {
            let Some(subsystem) = self.subsystems.get(nqn.as_str()) else { continue };
            judge.staying.extend(layout.exports.values().filter_map(|it| subsystem.staying(it)));
        }
        let mut changed = false;
        for (nqn, layout) in &mut *layouts {
            let subsystem = self.subsystems.entry(nqn.to_string()).or_default();
            changed |= subsystem.enter(nqn, layout, judge);
            if had_unknown_hosts {
                subsystem.add_unknown_hosts(judge.generation);
            }
            let twins = layout.exports.values().map(|it| &it.namespace).filter(|it| {
                it.fingerprint.as_ref().and_then(|it| it.uuid_as_twin(state_dir)) == Some(it.uuid)
            });
            self.twins.extend(twins.map(|it| it.uuid));
        }
        self.subsystems.retain(|nqn, subsystem| {
            let layout = layouts.get(nqn.as_str());
            for (&nsid, binding) in &mut subsystem.namespaces {
                if binding.until.is_none()
                    && !layout.is_some_and(|it| it.exports.contains_key(&Nsid(nsid)))
                {
                    (binding.until, changed) = (Some(judge.generation), true);
                }
            }
            layout.is_some() || !subsystem.paths.is_empty()
        });
        if changed {
            self.generation = judge.generation;
            self.subsystems.values_mut().for_each(|it| it.advance_paths(judge.generation));
        }
        changed
    }
}

impl SubsystemRecord {
    /// The storage and the name of `export`, if its id has had both until now.
    fn staying(&self, export: &Export) -> Option<(Uuid, Option<String>)> {
        let (nsid, storage) = (export.nsid.0, export.namespace.fingerprint.as_ref()?);
        let old = self.namespaces.get(&nsid).filter(|it| it.until.is_none())?.storage.as_ref()?;
        let had_name = export.name.as_ref().is_none_or(|it| self.names.get(it) == Some(&nsid));
        (had_name && old.may_be(storage)).then(|| (storage.id, export.name.clone()))
    }

    /// Says whether the file has to change.
    fn enter(&mut self, nqn: &Nqn, layout: &mut Layout, judge: &mut Judge<'_>) -> bool {
        let all = || layout.exports.values().chain(layout.hidden.values());
        let names = all().filter_map(|it| Some((it.name.clone()?, it.nsid.0))).collect();
        let old_names = std::mem::replace(&mut self.names, names);
        let mut changed = old_names != self.names;
        for export in all().filter(|it| it.is_missing()) {
            if let Some(binding) = self.namespaces.get_mut(&export.nsid.0) {
                changed |= !std::mem::replace(&mut binding.is_missing, true);
            }
        }
        // A disk that is down has not been seen, so all that is known of its id stands.
        let is_down = |nsid| layout.configured(Nsid(nsid)).is_some_and(|it| it.outage.is_some());
        let mut contests: Vec<_> =
            self.contests.iter().filter(|it| is_down(it.nsid)).cloned().collect();
        let up: Vec<_> = layout.exports.extract_if(.., |_, it| it.outage.is_none()).collect();
        for (nsid, export) in up {
            let mut next = Binding::new(&export, judge.generation);
            let old = self.namespaces.get(&nsid.0);
            let difference = old.and_then(|old| old.difference(&next, judge.is_fresh(&next)));
            let is_as_before = old.is_some() && difference.is_none();
            let is_accepted = judge.accepted.is_some_and(|it| (&it.0, it.1) == (nqn, nsid));
            // Whatever is plugged in next may get the missing drive's path, and must not be shown.
            let has_taken_name = old.is_some_and(|it| it.is_missing && it.until.is_none())
                && export.name.as_ref().is_some_and(|name| old_names.get(name) == Some(&nsid.0));
            if !is_as_before
                && !is_accepted
                && let Some(contest) =
                    self.contest(nqn, &export, &next, difference, has_taken_name, judge)
            {
                let advice = "put the old disk back, or use `namespace accept` if this is the one that is meant";
                let outage =
                    Outage::new(OutageKind::Changed, format!("{}; {advice}", contest.cause));
                layout.hidden.insert(nsid, Arc::new(Export::clone(&export).down(outage)));
                contests.push(contest);
                continue;
            }
            match old {
                // Whoever held the old one holds this.
                Some(old) if is_as_before || self.holder(old).is_some() => next.since = old.since,
                Some(_) => {
                    let settled = self.last_listed.map(|listed| listed + SETTLING_TIME);
                    judge.settled = settled.unwrap_or(judge.settled).max(judge.settled);
                }
                None => {}
            }
            changed |= !old.is_some_and(|old| old.is_stored_like(&next));
            self.namespaces.insert(nsid.0, next);
            layout.exports.insert(nsid, export);
        }
        changed |= self.contests != contests;
        self.contests = contests;
        self.forget_high_ids() || changed
    }

    /// There are too many ids to keep the last disk of each for ever. Says whether any has gone.
    fn forget_high_ids(&mut self) -> bool {
        let most = NamespaceConfig::MAX_COUNT;
        if self.namespaces.len() <= 3 * most as usize {
            return false;
        }
        let high = self.namespaces.range(most + 1..);
        let idle = high.filter(|(_, it)| it.until.is_some() && self.holder(it).is_none());
        let idle: Vec<_> = idle.map(|(&id, _)| id).collect();
        idle.iter().for_each(|id| _ = self.namespaces.remove(id));
        !idle.is_empty()
    }

    /// Why `next` must not be served as `export`, where it is new or has this `difference`.
    fn contest(
        &self,
        nqn: &Nqn,
        export: &Export,
        next: &Binding,
        difference: Option<String>,
        has_taken_name: bool,
        judge: &Judge<'_>,
    ) -> Option<Contest> {
        let nsid = export.nsid.0;
        let contest = |cause, has_strayed| Contest {
            nsid,
            storage: next.storage.clone(),
            cause,
            has_strayed,
        };
        let stands = |it: &&Contest| {
            (it.nsid == nsid || it.has_strayed)
                && match (&it.storage, &next.storage) {
                    (Some(refused), Some(storage)) => refused.may_be(storage),
                    (refused, storage) => refused == storage,
                }
        };
        let misdirects = || {
            let host = self.holder(self.namespaces.get(&nsid)?)?;
            let cause = format!(
                "{}, and {host} may still send commands for the old disk",
                difference.as_ref()?
            );
            Some(contest(cause, false))
        };
        let replaces_missing = || {
            let difference = difference.as_ref().filter(|_| has_taken_name)?;
            Some(contest(format!("it was missing, and {difference}"), false))
        };
        let has_strayed = || {
            // A disk that is given to one more reader, under an id that is new, has gone nowhere.
            // Under another name, it may be there only because that name has changed its meaning.
            let is_added = |it: &&Fingerprint| {
                difference.is_none() && judge.staying.contains(&(it.id, export.name.clone()))
            };
            let storage = next.storage.as_ref().filter(|it| !is_added(it))?;
            let (other, held) = judge.held.get(&storage.id)?;
            let cause = || format!("its storage was in use in {other} before this start");
            (other != nqn.as_str() && held.may_be(storage)).then(|| contest(cause(), true))
        };
        let earlier = self.contests.iter().find(stands);
        earlier
            .map(|it| contest(it.cause.clone(), it.has_strayed))
            .or_else(misdirects)
            .or_else(replaces_missing)
            .or_else(has_strayed)
    }
}

impl<'a> Judge<'a> {
    fn new(record: &Record, accepted: Option<&'a (Nqn, Nsid)>) -> Self {
        let (mut served, mut held) = (HashSet::new(), HashMap::new());
        for (nqn, subsystem) in &record.subsystems {
            for binding in subsystem.namespaces.values() {
                served.extend(binding.backend_address());
                if binding.is_from_earlier_run()
                    && binding.until.is_none()
                    && let Some(storage) = &binding.storage
                    && subsystem.holder(binding).is_some()
                {
                    held.insert(storage.id, (nqn.clone(), storage.clone()));
                }
            }
        }
        let generation = Generation(record.generation.0.saturating_add(1));
        Self {
            generation,
            served,
            held,
            staying: HashSet::new(),
            accepted,
            settled: Instant::now(),
        }
    }

    fn is_fresh(&self, binding: &Binding) -> bool {
        binding.backend_address().is_none_or(|address| !self.served.contains(&address))
    }
}
