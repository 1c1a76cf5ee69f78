//! The files, devices and images of one configuration, by their configured names.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_target::NamespaceConfig;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::disk::{Disk, State};
use super::opener::Opener;
use crate::Error;
use crate::compose::{DiskOptions, Location};
use crate::schema::{BackendName, Fault, Namespace, Place, Settings};

/// How long to wait for disks before going on without them.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// Since the last answer of any.
    silence: Duration,
    total: Duration,
}

impl Patience {
    /// Other requests wait meanwhile.
    pub(super) const JOB: Self =
        Self { silence: Duration::from_millis(500), total: Duration::from_secs(2) };
    /// A host that reconnects should find every healthy disk up, however many there are.
    pub(super) const START: Self = Self { silence: Duration::from_secs(2), total: Duration::MAX };
    /// The server before serves meanwhile, and a disk that is missed fails the upgrade.
    pub(super) const TAKEOVER: Self =
        Self { silence: Duration::from_secs(20), total: Duration::MAX };
    pub(super) const ENDLESS: Self = Self { silence: Duration::MAX, total: Duration::MAX };

    async fn gather<T: 'static>(self, mut calls: JoinSet<T>) -> Vec<T> {
        let mut answers = Vec::new();
        let gather = async {
            while let Ok(Some(answer)) = timeout(self.silence, calls.join_next()).await {
                answers.extend(answer.ok());
            }
        };
        _ = timeout(self.total, gather).await;
        answers
    }
}

/// Each has the state that the target is given. That follows the disk's own only through
/// [`Self::set`], so a disk that comes up and is refused fails no other change.
#[derive(Clone, Default)]
pub(super) struct Disks(HashMap<BackendName, (Arc<Disk>, State)>);

impl Disks {
    pub(super) fn state(&self, name: &BackendName) -> Option<&State> {
        self.0.get(name).map(|(_, state)| state)
    }

    pub(super) fn disk(&self, name: &BackendName) -> Option<&Arc<Disk>> {
        self.0.get(name).map(|(disk, _)| disk)
    }

    pub(super) fn is_down(&self, name: &BackendName) -> bool {
        self.state(name).is_some_and(|it| it.opened().is_none())
    }

    /// The path, device and inode of each plain file that is open.
    pub(super) fn files(&self) -> impl Iterator<Item = (&PathBuf, u64, u64)> {
        self.0.iter().filter_map(|(name, (_, state))| match (name, &state.opened()?.location) {
            (BackendName::Path(path), &Location::File { device, inode }) => {
                Some((path, device, inode))
            }
            _ => None,
        })
    }

    pub(super) fn set(&mut self, disk: Arc<Disk>, state: State) {
        self.0.insert(disk.options.name.clone(), (disk, state));
    }

    pub(super) fn remove(&mut self, name: &BackendName) {
        self.0.remove(name);
    }

    /// The disks that have moved on to another state, with that.
    pub(super) fn changes(&self) -> Vec<(Arc<Disk>, State)> {
        let all = self.0.values().map(|(disk, given)| (disk, given, disk.state()));
        all.filter(|(_, given, now)| *given != now).map(|it| (Arc::clone(it.0), it.2)).collect()
    }

    /// The disks of `settings`: these where they will do, and others that are opened side by side.
    pub(super) async fn for_settings(
        &self,
        settings: &Settings,
        opener: &Arc<Opener>,
        patience: Patience,
    ) -> Result<Self, Fault> {
        opener.prune().await;
        let (mut next, mut new) = (Self::default(), HashMap::new());
        let (options, mut firsts) = (DiskOptions::within(settings), HashMap::new());
        for (place, namespace) in lasting(settings) {
            let (name, wanted) = (&namespace.backend, options(namespace));
            let first = firsts.entry(name).or_insert_with(|| wanted.clone());
            first.check_alike(&wanted).map_err(|cause| place.fault(cause))?;
            match self.0.get(name) {
                Some((disk, state @ State::Open(opened))) => {
                    opened.options.check_suits(&wanted).map_err(|cause| place.fault(cause))?;
                    next.set(Arc::clone(disk), state.clone());
                }
                Some((disk, state))
                    if disk.options.check_suits(&wanted).is_ok()
                        && wanted.check_suits(&disk.options).is_ok() =>
                {
                    next.set(Arc::clone(disk), state.clone());
                }
                _ => {
                    let start = || (place, Disk::start(opener, wanted.into(), State::Opening));
                    new.entry(name).or_insert_with(start);
                }
            }
        }
        patience.gather(new.values().map(|(_, disk)| disk.answered()).collect()).await;
        for (place, disk) in new.into_values() {
            match disk.state() {
                State::Down(error) if error.is_misconfigured => return Err(place.fault(error)),
                state => next.set(Arc::new(disk), state),
            }
        }
        Ok(next)
    }

    /// The names of open disks that now lead to other storage.
    pub(super) async fn replaced(&self, opener: &Arc<Opener>) -> HashSet<BackendName> {
        let calls = self.0.values().filter_map(|(disk, state)| {
            let (opener, options) = (Arc::clone(opener), Arc::clone(&disk.options));
            let open = state.opened()?.location.clone();
            Some(async move {
                let now = opener.locate(Arc::clone(&options)).await?;
                (now != open).then(|| options.name.clone())
            })
        });
        Patience::JOB.gather(calls.collect()).await.into_iter().flatten().collect()
    }

    /// Fails for the first disk of `settings` that could not be opened.
    pub(super) fn check_open(&self, settings: &Settings) -> Result<(), Fault> {
        lasting(settings).try_for_each(|(place, it)| match self.state(&it.backend) {
            Some(State::Down(error)) => Err(place.fault(error)),
            _ => Ok(()),
        })
    }

    /// Gives each namespace its storage. Two with one name get the same, which the target refuses.
    pub(super) fn namespaces(&self) -> impl FnMut(&Namespace) -> Result<NamespaceConfig, Error> {
        let all = self.0.iter().map(|(name, (_, state))| (name, state.namespace()));
        let all: HashMap<_, _> = all.collect();
        move |it| Ok(all.get(&it.backend).ok_or("it has not been opened")?.clone())
    }

    /// Ends when what is open here and not in `next` has been let go of.
    pub(super) fn closed(&self, next: &Self) -> impl Future<Output = ()> + use<> {
        let staying = next.0.values().filter_map(|(_, state)| state.opened());
        let staying: HashSet<_> = staying.map(Arc::as_ptr).collect();
        let open = self.0.values().filter_map(|(_, state)| state.opened());
        let leaving = open.filter(|it| !staying.contains(&Arc::as_ptr(it)));
        let leaving: Vec<_> = leaving.map(|it| it.closed()).collect();
        async move {
            for closed in leaving {
                closed.await;
            }
        }
    }
}

/// The namespaces that are not memory or null, each with the place of its `backend`.
pub(super) fn lasting(settings: &Settings) -> impl Iterator<Item = (Place, &Namespace)> {
    settings.subsystems.iter().enumerate().flat_map(|(index, subsystem)| {
        let all = subsystem.namespaces.iter().enumerate();
        let lasting = all.filter(|(_, it)| !it.backend.is_volatile());
        lasting.map(move |(at, it)| (Place::namespace(index, at).key("backend"), it))
    })
}
