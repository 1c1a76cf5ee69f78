//! Recognising the running namespaces in settings that leave their ids out.
//!
//! The target recognises storage that is open. This is for what has to be known before: which
//! memory a line means, and which line a request means.

use std::collections::{BTreeMap, HashSet, VecDeque};

use crate::schema::{BackendName, Fault, Namespace, Place, Settings, Subsystem};

/// Which namespaces to recognise.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Those that nothing but their settings can identify: memory and null.
    Volatile,
    All,
}

/// Gives the namespaces in `settings` that have no id the one that they have in `running`.
pub(super) fn inherit(
    settings: &mut Settings,
    running: &[Subsystem],
    scope: Scope,
) -> Result<(), Fault> {
    let running: BTreeMap<_, _> = running.iter().map(|it| (&it.nqn, &it.namespaces)).collect();
    for (index, subsystem) in settings.subsystems.iter_mut().enumerate() {
        let nqn = &subsystem.nqn;
        if let Some(old) = running.get(nqn)
            && !recognise(&mut subsystem.namespaces, old, scope)
        {
            return Err(Place::of("subsystem").item(index).fault(format!(
                "cannot tell which memory disk of {nqn} is which; give each the nsid that it has now"
            )));
        }
    }
    Ok(())
}

/// The files, devices and images that `settings` give no id.
pub(super) fn unnumbered(settings: &Settings) -> HashSet<BackendName> {
    let namespaces = settings.subsystems.iter().flat_map(|it| &it.namespaces);
    let unnumbered = namespaces.filter(|it| it.nsid.is_none() && !it.backend.is_volatile());
    unnumbered.map(|it| it.backend.clone()).collect()
}

/// Says whether it was clear for all memory.
fn recognise(new: &mut [Namespace], old: &[Namespace], scope: Scope) -> bool {
    let taken: HashSet<_> = new.iter().filter_map(|it| it.nsid).collect();
    let mut groups = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    let is_meant = |it: &Namespace| scope == Scope::All || it.backend.is_volatile();
    // A `uuid` is part of the name, unless it has just been written out.
    let kept: HashSet<_> = old.iter().filter_map(|it| it.uuid).collect();
    let name = |it: &Namespace| (it.backend.to_string(), it.uuid.filter(|it| kept.contains(it)));
    for it in old.iter().filter(|it| is_meant(it) && !it.nsid.is_some_and(|id| taken.contains(&id)))
    {
        groups.entry(name(it)).or_default().1.push(it);
    }
    for it in new.iter_mut().filter(|it| is_meant(it) && it.nsid.is_none()) {
        groups.entry(name(it)).or_default().0.push(it);
    }
    groups.into_values().all(|(new, old)| {
        let is_memory = old.first().is_some_and(|it| it.backend.is_memory());
        pair(new, old) || !is_memory
    })
}

/// Pairs namespaces that differ in nothing but who sees them. Says whether that was clear.
fn pair(mut new: Vec<&mut Namespace>, old: Vec<&Namespace>) -> bool {
    let mut by_hosts = BTreeMap::<_, VecDeque<_>>::new();
    old.iter().for_each(|it| by_hosts.entry(&it.hosts).or_default().push_back(it.nsid));
    for it in &mut new {
        it.nsid = by_hosts.get_mut(&it.hosts).and_then(VecDeque::pop_front).flatten();
    }
    by_hosts.retain(|_, left| !left.is_empty());
    if !by_hosts.is_empty() && new.len() == old.len() {
        // Only lists of hosts have changed.
        new.iter_mut().zip(&old).for_each(|(new, old)| new.nsid = old.nsid);
        return true;
    }
    let could_be_another =
        |it: &&mut Namespace| it.nsid.is_none() || by_hosts.contains_key(&it.hosts);
    by_hosts.is_empty() || !new.iter().any(could_be_another)
}
