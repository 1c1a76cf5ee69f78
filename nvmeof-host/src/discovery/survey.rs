//! Following referrals, once or for good.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use nvme_proto::Status;
use nvmeof_discovery::{DiscoveryForm, Entry, HostDiscoveryForm, HostLog, Log};
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;
use smart_default::SmartDefault;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::{Change, Service, WatchOptions, Watcher};
use crate::{ConnectOptions, Error};

/// How many controllers a [`walk`] talks to at a time.
const AT_ONCE: usize = 32;

/// What a [`walk`] or a [`Survey`] reads, and how far it goes.
#[derive(Clone, Debug, SmartDefault)]
#[non_exhaustive]
pub struct SurveyOptions {
    /// Whether referrals are followed, as they are by default.
    #[default(true)]
    pub follow_referrals: bool,
    /// The form of the discovery logs, as far as each controller offers it.
    pub form: DiscoveryForm,
    /// Whether to read the host discovery logs too, and in which form.
    pub hosts: Option<HostDiscoveryForm>,
    /// The most controllers to visit: 256.
    #[default(256)]
    pub max_controllers: usize,
    /// The most entries to hold, of all logs together: 262,144.
    #[default(1 << 18)]
    pub max_entries: usize,
}

/// What is known of all controllers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// Each address once: the starts, then their referrals in the order of their logs, and so on.
    pub visits: Vec<Visit>,
    /// Whether [`SurveyOptions::max_controllers`] left any controller out.
    pub cut_short: bool,
}

/// What is known of one controller.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Visit {
    /// Which one.
    pub service: Service,
    /// The controller that referred to it, unless it is a start.
    pub referrer: Option<Address>,
    /// Its discovery log. A [`Survey`] keeps the last one while the controller is away.
    pub log: Option<Arc<Log>>,
    /// What it offers of the form that was asked for.
    pub form: DiscoveryForm,
    /// Its host discovery log if that was asked for, or the status with which it refuses it.
    pub hosts: Option<Result<Arc<HostLog>, Status>>,
    /// Why it cannot be read now.
    pub error: Option<Error>,
}

impl Findings {
    /// The entries of all logs, each once, with the first controller that lists it.
    pub fn entries(&self) -> impl Iterator<Item = (&Visit, &Entry)> {
        let mut seen = HashSet::new();
        let logs = self.visits.iter().filter_map(|visit| Some((visit, visit.log.as_deref()?)));
        logs.flat_map(|(visit, log)| log.entries.iter().map(move |entry| (visit, entry)))
            .filter(move |&(_, entry)| seen.insert(entry))
    }
}

/// Reads the logs of `starts` and of every controller that their referrals lead to.
///
/// `connectors` gives the connector for an address, or the reason to leave it alone. Each address
/// is visited once, so loops end. A controller that fails has an error in its [`Visit`] and keeps
/// no other from being read. Referrals to wildcard and group addresses are not followed, nor are
/// those to loopback from anywhere else.
pub async fn walk(
    starts: impl IntoIterator<Item = Service>,
    connectors: impl Fn(Address) -> Result<Arc<dyn Connector>, Error> + Send + Sync + 'static,
    connect_options: &ConnectOptions,
    options: SurveyOptions,
) -> Findings {
    let mut survey = Survey::new(connectors, connect_options, options);
    survey.permits = Some(Arc::new(Semaphore::new(AT_ONCE)));
    survey.set_starts(starts);
    while survey.nodes.values().any(|node| !node.is_finished) {
        survey.receive().await;
    }
    survey.findings()
}

type Connectors = dyn Fn(Address) -> Result<Arc<dyn Connector>, Error> + Send + Sync;

/// A [`walk`] that stays: it keeps a [`Watcher`] on each controller, takes up referrals as they
/// appear, and lets go of controllers that nothing refers to any more.
#[derive(derive_more::Debug)]
#[debug("Survey {{ controllers: {order:?}, .. }}")]
pub struct Survey {
    connectors: Box<Connectors>,
    connect_options: ConnectOptions,
    options: SurveyOptions,
    /// Only in a walk, whose visits take turns and end.
    permits: Option<Arc<Semaphore>>,
    starts: Vec<Service>,
    nodes: HashMap<Address, Node>,
    order: Vec<Address>,
    cut_short: bool,
    is_reported: bool,
    nodes_made: u64,
    sender: mpsc::Sender<Message>,
    receiver: mpsc::Receiver<Message>,
}

struct Node {
    /// Tells its messages from those of an earlier node for the same address.
    serial: u64,
    visit: Visit,
    referrals: Vec<Service>,
    is_finished: bool,
    _task: Option<AbortOnDropHandle<()>>,
}

struct Message {
    address: Address,
    serial: u64,
    update: Update,
}

enum Update {
    Log(Log, DiscoveryForm),
    Hosts(Result<HostLog, Status>),
    Lost(Error),
    Finished,
}

impl Survey {
    /// A survey with nowhere to start yet. The arguments are those of [`walk`].
    pub fn new(
        connectors: impl Fn(Address) -> Result<Arc<dyn Connector>, Error> + Send + Sync + 'static,
        connect_options: &ConnectOptions,
        options: SurveyOptions,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self {
            connectors: Box::new(connectors),
            connect_options: connect_options.clone(),
            options,
            permits: None,
            starts: Vec::new(),
            nodes: HashMap::new(),
            order: Vec::new(),
            cut_short: false,
            is_reported: true,
            nodes_made: 0,
            sender,
            receiver,
        }
    }

    /// Replaces the controllers to start from. Connections that are still needed stay.
    pub fn set_starts(&mut self, starts: impl IntoIterator<Item = Service>) {
        self.starts = starts.into_iter().collect();
        self.rewire();
        self.is_reported = false;
    }

    /// Waits until something may have changed, and returns all that is known. A controller that
    /// has not answered yet has neither a log nor an error. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Findings {
        while self.is_reported {
            self.receive().await;
        }
        self.is_reported = true;
        self.findings()
    }

    fn findings(&self) -> Findings {
        let visits = self.order.iter().map(|address| self.nodes[address].visit.clone()).collect();
        Findings { visits, cut_short: self.cut_short }
    }

    async fn receive(&mut self) {
        // The survey holds a sender, so the channel never closes.
        let Some(Message { address, serial, update }) = self.receiver.recv().await else { return };
        let held: usize = self.nodes.values().map(|node| entry_count(&node.visit)).sum();
        let Some(node) = self.nodes.get_mut(&address).filter(|node| node.serial == serial) else {
            return;
        };
        self.is_reported = false;
        let (before, limit) = (entry_count(&node.visit), self.options.max_entries);
        let mut visit = node.visit.clone();
        match update {
            Update::Log(log, form) => {
                (visit.log, visit.form, visit.error) = (Some(Arc::new(log)), form, None);
            }
            Update::Hosts(log) => visit.hosts = Some(log.map(Arc::new)),
            Update::Lost(error) => visit.error = Some(error),
            Update::Finished => node.is_finished = true,
        }
        if held - before + entry_count(&visit) > limit {
            let reason = format!("with its log there would be more than {limit} entries");
            node.visit.error = Some(Error::Unsupported(reason));
            return;
        }
        let is_same_log =
            visit.log.as_ref().map(Arc::as_ptr) == node.visit.log.as_ref().map(Arc::as_ptr);
        node.visit = visit;
        if !is_same_log && self.options.follow_referrals {
            let entries = node.visit.log.iter().flat_map(|log| &log.entries);
            node.referrals = entries.filter_map(|it| Service::referred_to(it, address)).collect();
            self.rewire();
        }
    }

    /// Makes the nodes those that can be reached from the starts, breadth first.
    fn rewire(&mut self) {
        let mut wanted: Vec<(Service, Option<Address>)> = Vec::new();
        let mut seen = HashSet::new();
        self.cut_short = false;
        let (mut candidates, mut referrer) = (&self.starts[..], None);
        for next in 0.. {
            for service in candidates {
                if seen.contains(&service.address) {
                    continue;
                }
                if wanted.len() == self.options.max_controllers {
                    self.cut_short = true;
                    break;
                }
                seen.insert(service.address);
                wanted.push((service.clone(), referrer));
            }
            let Some((service, _)) = wanted.get(next) else { break };
            referrer = Some(service.address);
            candidates = self.nodes.get(&service.address).map_or(&[], |node| &node.referrals);
        }

        self.nodes.retain(|address, _| seen.contains(address));
        self.order = wanted.iter().map(|(service, _)| service.address).collect();
        for (service, referrer) in wanted {
            // A name matters only for getting in, so only one that has failed is replaced.
            let is_good =
                |node: &&mut Node| node.visit.service == service || node.visit.error.is_none();
            match self.nodes.get_mut(&service.address).filter(is_good) {
                Some(node) => node.visit.referrer = referrer,
                None => self.start(service, referrer),
            }
        }
    }

    fn start(&mut self, service: Service, referrer: Option<Address>) {
        self.nodes_made += 1;
        let (address, serial) = (service.address, self.nodes_made);
        let SurveyOptions { form, hosts, .. } = self.options;
        let options = WatchOptions { nqn: service.nqn.clone(), form, hosts, ..Default::default() };
        let task = (self.connectors)(address).map(|connector| {
            let watcher = Watcher::new(connector, address, &self.connect_options, options);
            let reporter = Reporter { sender: self.sender.clone(), address, serial };
            match self.permits.clone() {
                Some(permits) => tokio::spawn(reporter.visit(watcher, permits, hosts.is_some())),
                None => tokio::spawn(reporter.stay(watcher)),
            }
        });
        let (error, form) = (task.as_ref().err().cloned(), DiscoveryForm::empty());
        let visit = Visit { service, referrer, log: None, form, hosts: None, error };
        let (is_finished, _task) = (task.is_err(), task.ok().map(AbortOnDropHandle::new));
        let node = Node { serial, visit, referrals: Vec::new(), is_finished, _task };
        self.nodes.insert(address, node);
    }
}

fn entry_count(visit: &Visit) -> usize {
    let hosts = visit.hosts.iter().flatten().map(|log| log.entries.len() + log.odd.len());
    visit.log.iter().map(|log| log.entries.len() + log.odd.len()).chain(hosts).sum()
}

/// The task of one controller.
struct Reporter {
    sender: mpsc::Sender<Message>,
    address: Address,
    serial: u64,
}

impl Reporter {
    async fn visit(self, mut watcher: Watcher, permits: Arc<Semaphore>, wants_hosts: bool) {
        let _permit = permits.acquire().await;
        let first = next_update(&mut watcher).await;
        let has_more = wants_hosts && matches!(first, Update::Log(..));
        self.send(first).await;
        if has_more {
            self.send(next_update(&mut watcher).await).await;
        }
        // The logs are good however the parting goes.
        _ = watcher.shutdown().await;
        self.send(Update::Finished).await;
    }

    async fn stay(self, mut watcher: Watcher) {
        loop {
            self.send(next_update(&mut watcher).await).await;
        }
    }

    async fn send(&self, update: Update) {
        // If the survey is gone, this task has been aborted.
        _ = self.sender.send(Message { address: self.address, serial: self.serial, update }).await;
    }
}

async fn next_update(watcher: &mut Watcher) -> Update {
    loop {
        match watcher.next().await {
            Change::Connected(_) => {}
            Change::Log(log) => return Update::Log(log, watcher.form().unwrap_or_default()),
            Change::HostLog(log) => return Update::Hosts(log),
            Change::Lost(error) => return Update::Lost(error),
        }
    }
}
