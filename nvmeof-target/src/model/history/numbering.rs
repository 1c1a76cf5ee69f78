//! The ids of namespaces that are configured without them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::{Binding, History, Record, SubsystemRecord};
use crate::model::identity::{Fingerprint, default_uuid};
use crate::{Config, Error, NamespaceConfig, Nsid, StateDir, SubsystemConfig, Uuid};

impl History {
    /// Gives each namespace its id, and a UUID to a disk that would share its default one.
    pub(crate) fn assign_ids(&self, config: &mut Config) -> Result<(), Error> {
        let storage = |it: &SubsystemConfig| it.namespaces.iter().map(Fingerprint::of).collect();
        let storage: Vec<Vec<_>> = config.subsystems.iter().map(storage).collect();
        let record = self.record.lock();
        record.name_twins(config, &storage, self.state_dir.as_ref());
        record.name_readers(config, self.state_dir.as_ref());
        for (subsystem, storage) in config.subsystems.iter_mut().zip(&storage) {
            match record.subsystems.get(subsystem.nqn.as_str()) {
                Some(known) if !known.namespaces.is_empty() => known.number(subsystem, storage)?,
                _ => {
                    let ids: Vec<_> = subsystem.numbered().map(|(nsid, _)| Some(nsid)).collect();
                    subsystem.namespaces.iter_mut().zip(ids).for_each(|(it, id)| it.nsid = id);
                }
            }
        }
        Ok(())
    }
}

impl Record {
    /// Of disks with one identity and several serial numbers, the first to be served keeps it.
    fn name_twins(
        &self,
        config: &mut Config,
        storage: &[Vec<Option<Fingerprint>>],
        state_dir: Option<&StateDir>,
    ) {
        let bindings = self.subsystems.values().flat_map(|it| it.namespaces.values());
        let served: BTreeSet<_> =
            bindings.filter_map(|it| it.storage.as_ref()?.uuid_as_twin(state_dir)).collect();
        let namespaces = config.subsystems.iter_mut().flat_map(|it| &mut it.namespaces);
        let namespaces = namespaces.zip(storage.iter().flatten()).filter(|it| it.0.uuid.is_none());
        let disks = namespaces.filter_map(|(namespace, storage)| {
            let storage = storage.as_ref()?;
            Some((namespace, storage.id, storage.uuid_as_twin(state_dir)?))
        });
        let mut disks: Vec<_> = disks.collect();
        disks.sort_by_key(|(_, _, as_twin)| !served.contains(as_twin));
        let mut owners = HashMap::new();
        for (namespace, id, as_twin) in disks {
            if self.twins.contains(&as_twin) || *owners.entry(id).or_insert(as_twin) != as_twin {
                namespace.uuid = Some(as_twin);
            }
        }
    }

    /// Of the subsystems that read one backend, the first to serve it keeps its UUID. Each other has
    /// one of its own, and keeps that: Linux refuses a UUID that it has from another subsystem.
    fn name_readers(&self, config: &mut Config, state_dir: Option<&StateDir>) {
        let mut disks = Vec::new();
        for subsystem in &mut config.subsystems {
            let known = self.subsystems.get(subsystem.nqn.as_str());
            // Whether it has each now, or only had it.
            let mut has = HashMap::<_, bool>::new();
            for binding in known.into_iter().flat_map(|it| it.namespaces.values()) {
                *has.entry(binding.uuid).or_default() |= binding.until.is_none();
            }
            for namespace in subsystem.namespaces.iter_mut().filter(|it| it.uuid.is_none()) {
                let Some(usual) = default_uuid(&*namespace.backend, state_dir) else { continue };
                let own = Uuid::new_v5(&usual, subsystem.nqn.as_str().as_bytes());
                if has.get(&own) > has.get(&usual) {
                    namespace.uuid = Some(own);
                } else if namespace.read_only {
                    disks.push((has.get(&usual).copied(), own, namespace));
                }
            }
        }
        disks.sort_by_key(|(has_usual, ..)| Reverse(*has_usual));
        let mut taken = HashSet::new();
        for (_, own, namespace) in disks {
            if !taken.insert(Arc::as_ptr(&namespace.backend).addr()) {
                namespace.uuid = Some(own);
            }
        }
    }
}

/// What a namespace can be recognised by, the surest first.
#[derive(PartialEq, Eq, Hash)]
enum Clue<'a> {
    /// Hosts go by this, so storage that claims it gets the id, and is judged there.
    Uuid(Uuid),
    Backend(usize),
    Drive(Uuid, Option<&'a str>),
    Identity(Uuid),
}

impl<'a> Clue<'a> {
    fn all(
        uuid: Option<Uuid>,
        backend: Option<usize>,
        storage: Option<&'a Fingerprint>,
    ) -> [Option<Self>; 4] {
        [
            uuid.map(Self::Uuid),
            backend.map(Self::Backend),
            storage.map(|it| Self::Drive(it.id, it.serial_number.as_deref())),
            storage.map(|it| Self::Identity(it.id)),
        ]
    }
}

impl SubsystemRecord {
    fn number(
        &self,
        subsystem: &mut SubsystemConfig,
        storage: &[Option<Fingerprint>],
    ) -> Result<(), Error> {
        let mut taken = self.give_back_ids(&mut subsystem.namespaces, storage);
        // Only its name tells of a disk that is down, or that has been down ever since it was added.
        // Unknown storage under the name of a missing disk gets its id too, and is judged there.
        for it in subsystem.namespaces.iter_mut().filter(|it| it.nsid.is_none()) {
            if let Some(&id) = it.name.as_ref().and_then(|name| self.names.get(name))
                && (it.outage.is_some() || self.namespaces.get(&id).is_none_or(|it| it.is_missing))
                && taken.insert(id)
            {
                it.nsid = Some(Nsid(id));
            }
        }
        let is_held = |it: &Binding| self.holder(it).is_some();
        let held = self.namespaces.iter().filter(|(_, it)| is_held(it)).map(|(&id, _)| id);
        let held: BTreeSet<_> = held.collect();

        // Memory takes the place of the memory that the last run had.
        let was_memory = |it: &Binding| it.storage.is_none() && it.is_from_earlier_run();
        let mut of_memory: Vec<_> = self.namespaces.iter().filter(|it| was_memory(it.1)).collect();
        of_memory.retain(|(id, it)| it.until.is_none() && !taken.contains(id));
        let memory = subsystem.namespaces.iter_mut().zip(storage);
        let memory = memory
            .filter(|(it, storage)| it.nsid.is_none() && it.outage.is_none() && storage.is_none());
        for ((namespace, _), (&id, _)) in memory.zip(of_memory) {
            namespace.nsid = Some(Nsid(id));
            taken.insert(id);
        }

        let (highest, max) = (taken.last().max(held.last()), NamespaceConfig::MAX_COUNT);
        let next = highest.map_or(1, |id| id.saturating_add(1)).min(max + 1);
        let mut free =
            (next..=max).chain(1..next).filter(|id| !taken.contains(id) && !held.contains(id));
        for namespace in subsystem.namespaces.iter_mut().filter(|it| it.nsid.is_none()) {
            namespace.nsid = Some(Nsid(free.next().ok_or_else(|| {
                Error::Invalid(format!(
                    "subsystem {}: each id up to {max} is in use, or a host may still hold it; \
                     give the new namespace an nsid",
                    subsystem.nqn
                ))
            })?));
        }
        Ok(())
    }

    /// Gives the disks that are known here the ids that they had. Returns all ids in use.
    fn give_back_ids(
        &self,
        namespaces: &mut [NamespaceConfig],
        storage: &[Option<Fingerprint>],
    ) -> BTreeSet<u32> {
        // A disk that has had several ids gets its last.
        let by_age =
            self.namespaces.iter().map(|(&id, it)| ((it.until.is_none(), it.until, id), it));
        let mut known = HashMap::new();
        for ((.., id), it) in by_age.collect::<BTreeMap<_, _>>() {
            let clues = Clue::all(Some(it.uuid), it.backend_address(), it.storage.as_ref());
            known.extend(clues.into_iter().flatten().map(|clue| (clue, id)));
        }
        let mut taken: BTreeSet<_> = namespaces.iter().filter_map(|it| Some(it.nsid?.0)).collect();
        let set = taken.clone();
        for rank in 0..4 {
            for (it, storage) in namespaces.iter_mut().zip(storage).filter(|it| it.0.nsid.is_none())
            {
                let clues =
                    Clue::all(it.uuid, Some(Arc::as_ptr(&it.backend).addr()), storage.as_ref());
                let Some(&id) = clues[rank].as_ref().and_then(|clue| known.get(clue)) else {
                    continue;
                };
                // A disk that is being served is not moved aside: the check then finds the clash.
                let is_served = matches!(clues[rank], Some(Clue::Backend(_)))
                    && self.namespaces[&id].until.is_none();
                if taken.insert(id) || is_served && set.contains(&id) {
                    it.nsid = Some(Nsid(id));
                }
            }
        }
        taken
    }
}
