//! One worker's view of namespaces. The data path reads it with no lock or atomic operation.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use nvmeof_backends::Handle;
use nvmeof_io::Quota;
use tokio::sync::watch;

use crate::model::namespace::{Counters, Export, Namespace};
use crate::model::reservation::Snapshot;
use crate::model::stats::{Meter, TargetStats};
use crate::{NamespaceConfig, Nqn, Nsid};

/// The most requests that one worker gives to one backend. It bounds what dead connections leave
/// behind in a backend that has stalled.
const MAX_REQUESTS: usize = 1024;

/// A namespace as one worker serves it.
pub(crate) struct Channel {
    pub(crate) export: Arc<Export>,
    open: Rc<Open>,
    worker: usize,
    is_shared: bool,
    is_limited: bool,
    is_extended: bool,
    _in_use: watch::Receiver<()>,
}

/// A backend as one worker has it open. It outlasts reloads that change only the export.
pub(crate) struct Open {
    pub(crate) handle: Handle,
    reservations: RefCell<Arc<Snapshot>>,
    requests: Quota,
    /// One for each pool that it has been reached through.
    quotas: RefCell<Vec<(Quota, Quota)>>,
}

impl Open {
    pub(crate) fn new(namespace: &Namespace, handle: Handle) -> Rc<Self> {
        let reservations = RefCell::new(namespace.reservations.snapshot());
        let requests = Quota::new(MAX_REQUESTS);
        Rc::new(Self { handle, reservations, requests, quotas: RefCell::default() })
    }
}

impl Channel {
    pub(crate) fn new(export: Arc<Export>, open: Rc<Open>, worker: usize) -> Self {
        let (is_shared, in_use) =
            (export.namespace.sharing.is_some(), export.namespace.in_use.subscribe());
        let is_limited = export.rate_limit.is_set();
        let is_extended = export.namespace.extension.is_some();
        Self { export, open, worker, is_shared, is_limited, is_extended, _in_use: in_use }
    }

    #[inline]
    pub(crate) fn namespace(&self) -> &Namespace {
        &self.export.namespace
    }

    #[inline]
    pub(crate) fn io(&self) -> &Handle {
        &self.open.handle
    }

    /// Whether other servers export it too.
    #[inline]
    pub(super) fn is_shared(&self) -> bool {
        self.is_shared
    }

    /// Whether it has a rate limit.
    #[inline]
    pub(super) fn is_limited(&self) -> bool {
        self.is_limited
    }

    /// Whether its backend has an extension.
    #[inline]
    pub(super) fn is_extended(&self) -> bool {
        self.is_extended
    }

    /// The quota for requests in its backend, which all queues of the worker draw on.
    #[inline]
    pub(super) fn requests(&self) -> &Quota {
        &self.open.requests
    }

    /// The backend, if a command may use it in line. That skips taking over a shared disk, and
    /// with it the check of that disk's reservations.
    #[inline]
    pub(super) fn inline_io(&self) -> Option<&Handle> {
        (!self.is_shared).then(|| self.io())
    }

    pub(crate) fn meter(&self, host: &Nqn, stats: &TargetStats) -> Arc<Meter> {
        self.namespace().meters.get(host, self.worker, &stats.places)
    }

    #[inline]
    pub(crate) fn counters(&self) -> &Counters {
        &self.namespace().counters[self.worker]
    }

    /// Its share of `parent`, which all queues of the worker draw on.
    pub(super) fn quota_under(&self, parent: &Quota) -> Quota {
        let mut quotas = self.open.quotas.borrow_mut();
        let known = quotas.iter().find(|it| it.0 == *parent).map(|it| it.1.clone());
        known.unwrap_or_else(|| {
            quotas.push_mut((parent.clone(), parent.child(usize::MAX))).1.clone()
        })
    }

    /// The current reservations, from this worker's copy unless they have changed.
    #[inline]
    pub(crate) fn reservations(&self) -> Ref<'_, Arc<Snapshot>> {
        let (shared, copy) = (&self.namespace().reservations, &self.open.reservations);
        if copy.borrow().version != shared.version() {
            copy.replace(shared.snapshot());
        }
        copy.borrow()
    }
}

/// The channels of one subsystem, by namespace id.
#[derive(Default)]
pub(crate) struct ChannelTable {
    /// Indexed by id, up to the most namespaces that there can be.
    low: RefCell<Vec<Option<Rc<Channel>>>>,
    high: RefCell<BTreeMap<Nsid, Rc<Channel>>>,
}

impl ChannelTable {
    #[inline]
    pub(crate) fn get(&self, nsid: Nsid) -> Option<Rc<Channel>> {
        match self.low.borrow().get(nsid.0 as usize) {
            Some(channel) => channel.clone(),
            None => self.get_high(nsid),
        }
    }

    #[inline(never)]
    fn get_high(&self, nsid: Nsid) -> Option<Rc<Channel>> {
        self.high.borrow().get(&nsid).cloned()
    }

    pub(crate) fn nsids(&self) -> Vec<Nsid> {
        let (low, high) = (self.low.borrow(), self.high.borrow());
        low.iter().flatten().chain(high.values()).map(|channel| channel.export.nsid).collect()
    }

    fn replace(&self, channels: Vec<Channel>) {
        let (mut low, mut high) = (Vec::new(), BTreeMap::new());
        for channel in channels {
            let (nsid, channel) = (channel.export.nsid, Rc::new(channel));
            if nsid.0 > NamespaceConfig::MAX_COUNT {
                high.insert(nsid, channel);
                continue;
            }
            low.resize(low.len().max(nsid.0 as usize + 1), None);
            low[nsid.0 as usize] = Some(channel);
        }
        drop((self.low.replace(low), self.high.replace(high)));
    }
}

/// One worker's tables, by subsystem.
#[derive(Default)]
pub(crate) struct Channels(RefCell<BTreeMap<Nqn, Rc<ChannelTable>>>);

impl Channels {
    pub(crate) fn of(&self, subsystem: &Nqn) -> Rc<ChannelTable> {
        self.0.borrow().get(subsystem).cloned().unwrap_or_default()
    }

    /// Puts `next` in force. Queues keep their tables, which change under them.
    pub(crate) fn replace(&self, next: BTreeMap<Nqn, Vec<Channel>>) {
        let mut tables = self.0.borrow_mut();
        for (_, table) in tables.extract_if(.., |nqn, _| !next.contains_key(nqn)) {
            table.replace(Vec::new());
        }
        for (nqn, channels) in next {
            tables.entry(nqn).or_default().replace(channels);
        }
    }
}
