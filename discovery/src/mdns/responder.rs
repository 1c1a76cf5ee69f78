//! The mDNS library's daemon, kept to its interfaces and within a bound on memory.

use alloc::string::String;
use alloc::{sync::Arc, vec::Vec};
use core::time::Duration;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{fs, thread};

use mdns_sd::{BrowseOptions, IfKind, Receiver, ServiceDaemon, ServiceEvent, ServiceInfo};
use parking_lot::Mutex;

use super::Error;

/// The daemon remembers what it overhears for as long as the sender says, without a limit. One that
/// holds more records and timers than this is replaced.
const MAX_REMEMBERED: i64 = 32768;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long the daemon gets to answer.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Responder {
    state: Arc<Mutex<State>>,
    /// Dropping it ends the thread that checks.
    _alive: mpsc::Sender<()>,
}

struct State {
    /// Only `None` once the responder is dropped.
    daemon: Option<ServiceDaemon>,
    interfaces: Option<Vec<String>>,
    services: Vec<ServiceInfo>,
}

impl Responder {
    /// Starts on these interfaces, or on all.
    pub(super) fn start(interfaces: Option<&[String]>) -> Result<Self, Error> {
        interfaces.map(check).transpose()?;
        let (daemon, interfaces) = (Some(start_daemon(interfaces)?), interfaces.map(Vec::from));
        let state = Arc::new(Mutex::new(State { daemon, interfaces, services: Vec::new() }));
        let (alive, dropped) = mpsc::channel();
        let responder = Self { state: Arc::clone(&state), _alive: alive };
        let checker = move || {
            while dropped.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // A failure leaves a stopped daemon, which the next round replaces.
                _ = state.lock().replace_if_unwell();
            }
        };
        thread::Builder::new()
            .name("mdns-check".into())
            .spawn(checker)
            .map_err(Error::responder)?;
        Ok(responder)
    }

    /// Withdraws what is not among `services`, and announces those whose names are new.
    pub(super) fn set_services(&self, services: Vec<ServiceInfo>) -> Result<(), Error> {
        let mut state = self.state.lock();
        let old = core::mem::replace(&mut state.services, services);
        let lacks = |list: &[ServiceInfo], service: &ServiceInfo| {
            list.iter().all(|other| other.get_fullname() != service.get_fullname())
        };
        let daemon = state.daemon()?;
        for gone in old.iter().filter(|it| lacks(&state.services, it)) {
            command(|| daemon.unregister(gone.get_fullname()))?;
        }
        for new in state.services.iter().filter(|it| lacks(&old, it)) {
            command(|| daemon.register(new.clone()))?;
        }
        Ok(())
    }

    /// The channel closes if it is not read fast enough, or the daemon is replaced.
    pub(super) fn browse(&self, service_type: &str) -> Result<Receiver<ServiceEvent>, Error> {
        let mut state = self.state.lock();
        state.replace_if_unwell()?;
        let daemon = state.daemon()?;
        command(|| daemon.browse_with(service_type, BrowseOptions::new().with_live_subtypes(true)))
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.state.lock().daemon.take().iter().for_each(stop_daemon);
    }
}

impl State {
    fn daemon(&self) -> Result<&ServiceDaemon, Error> {
        self.daemon.as_ref().ok_or_else(|| Error::responder("it has been stopped"))
    }

    fn replace_if_unwell(&mut self) -> Result<(), Error> {
        let old = self.daemon()?;
        if is_well(old) {
            return Ok(());
        }
        stop_daemon(old);
        let new = self.daemon.insert(start_daemon(self.interfaces.as_deref())?);
        self.services.iter().try_for_each(|service| command(|| new.register(service.clone())))
    }
}

/// An interface that is down or has no address yet is taken up when it has one, so only a name that
/// the system does not list is refused.
fn check(interfaces: &[String]) -> Result<(), Error> {
    if interfaces.is_empty() {
        return Err(Error::NoInterface);
    }
    let Ok(table) = fs::read_to_string("/proc/thread-self/net/dev") else { return Ok(()) };
    let listed = || table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    match interfaces.iter().find(|&name| !listed().any(|listed| listed == name)) {
        Some(name) => Err(Error::UnknownInterface(name.clone())),
        None => Ok(()),
    }
}

fn start_daemon(interfaces: Option<&[String]>) -> Result<ServiceDaemon, Error> {
    let daemon = ServiceDaemon::new().map_err(Error::responder)?;
    // It obeys in order, and sends nothing until it has a service or a query.
    if let Some(names) = interfaces {
        let names: Vec<_> = names.iter().map(IfKind::from).collect();
        command(|| daemon.disable_interface(IfKind::All))
            .and_then(|()| command(|| daemon.enable_interface(names.clone())))
            .inspect_err(|_| stop_daemon(&daemon))?;
    }
    Ok(daemon)
}

/// Returns once its services have been withdrawn.
fn stop_daemon(daemon: &ServiceDaemon) {
    if let Ok(stopped) = command(|| daemon.shutdown()) {
        _ = stopped.recv_timeout(PATIENCE);
    }
}

fn is_well(daemon: &ServiceDaemon) -> bool {
    let Ok(answer) = command(|| daemon.get_metrics()) else { return false };
    let Ok(metrics) = answer.recv_timeout(PATIENCE) else { return false };
    let held = metrics.iter().filter(|(name, _)| name.starts_with("cached-") || *name == "timer");
    held.map(|(_, count)| count).sum::<i64>() <= MAX_REMEMBERED
}

/// Waits for room in the daemon's short queue of commands.
fn command<T>(send: impl Fn() -> mdns_sd::Result<T>) -> Result<T, Error> {
    const TRIES: u32 = 200;
    for _ in 0..TRIES {
        match send() {
            Err(mdns_sd::Error::Again) => thread::sleep(PATIENCE / TRIES),
            outcome => return outcome.map_err(Error::responder),
        }
    }
    Err(Error::responder("it takes no commands"))
}
