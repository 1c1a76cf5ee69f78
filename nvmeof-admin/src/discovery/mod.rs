//! Referrals, mDNS, registration and the central role: `[discovery]`, `[[referral]]`, `[central]`.

mod announce;
mod plan;
mod status;

use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nvmeof_cdc::{Central, Puller, Registrar};
use nvmeof_target::{Nqn, Target};
use tokio_util::task::AbortOnDropHandle;

use self::plan::Route;
pub(crate) use self::plan::{Plan, doubts};
use crate::api::status::Discovery as Status;
use crate::schema::{Fault, Settings};

/// What runs beside the target for discovery.
///
/// Drop it before the target stops. Entries at a central controller are then left to expire, so
/// that a restart takes nothing from hosts.
#[derive(Default)]
pub(crate) struct Discovery(Monitor);

/// Reads the status from anywhere.
#[derive(Clone, Default)]
pub(crate) struct Monitor(Arc<Mutex<Running>>);

#[derive(Default)]
struct Running {
    nqn: Option<Nqn>,
    central: Option<(Arc<Central>, Task)>,
    registrars: Vec<(Route, Registrar)>,
    pullers: Vec<(Route, Puller)>,
    /// With its interfaces, and whether it announces a central controller.
    announcer: Option<((Vec<String>, bool), Task)>,
}

type Task = AbortOnDropHandle<()>;

impl Discovery {
    /// Checks the settings and reads their keys. It changes nothing.
    pub(crate) fn prepare(&self, settings: &Settings) -> Result<Plan, Fault> {
        let central = self.0.running().central.as_ref().map(|(central, _)| Arc::clone(central));
        Plan::new(settings, central.as_ref())
    }

    /// Starts and stops what differs, once `target` serves the plan's configuration.
    pub(crate) fn commit(&mut self, plan: Plan, target: &Target) {
        let (mut running, offer) = (self.0.running(), target.offer());
        let mut old = take(&mut *running);
        let nqn = offer.borrow().nqn().clone();
        let is_renamed = old.nqn.as_ref() != Some(&nqn);

        if let Some((central, policy)) = plan.central {
            central.set_policy(policy);
            for route in plan.pull {
                let kept =
                    take_link(&mut old.pullers, &route).filter(|it| it.0 == route && !is_renamed);
                let start = || {
                    Puller::start(route.link(&nqn), Arc::clone(&central), route.subsystems.clone())
                };
                let puller = kept.map_or_else(start, |(_, puller)| puller);
                running.pullers.push((route, puller));
            }
            let task = Task::new(tokio::spawn(Arc::clone(&central).run()));
            running.central = Some((central, task));
        }
        for route in plan.register {
            // What was registered under another name has to be withdrawn.
            let same_name = (!is_renamed).then(|| take_link(&mut old.registrars, &route)).flatten();
            let start = || Registrar::start(route.link(&nqn), offer.clone(), &machine_name());
            let registrar = same_name.filter(|it| it.0 == route).map_or_else(start, |it| it.1);
            running.registrars.push((route, registrar));
        }
        old.pullers.into_iter().for_each(|(_, puller)| _ = tokio::spawn(puller.withdraw()));
        old.registrars.into_iter().for_each(|(_, it)| _ = tokio::spawn(it.withdraw()));

        let wanted = (plan.mdns, running.central.is_some());
        running.announcer = old.announcer.filter(|(current, _)| *current == wanted).or_else(|| {
            let start =
                || Task::new(tokio::spawn(announce::run(wanted.0.clone(), wanted.1, offer)));
            (!wanted.0.is_empty()).then(start).map(|task| (wanted, task))
        });
        running.nqn = Some(nqn);
    }

    pub(crate) fn monitor(&self) -> Monitor {
        self.0.clone()
    }
}

impl Drop for Discovery {
    fn drop(&mut self) {
        *self.0.running() = Running::default();
    }
}

impl Monitor {
    pub(crate) fn status(&self) -> Status {
        status::of(&self.running())
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes out the link to the same controller. If its other settings have changed it is dropped and
/// not withdrawn, so that its entries stay until the new link has taken them over.
fn take_link<T>(links: &mut Vec<(Route, T)>, route: &Route) -> Option<(Route, T)> {
    links.iter().position(|(it, _)| it.url == route.url).map(|index| links.remove(index))
}

fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
