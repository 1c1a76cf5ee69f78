//! Hands the completions of a poll group to its links.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

use nvmeof_transport::Worker;
use tokio::sync::mpsc;

use super::link::Link;
use super::retire::Departure;
use crate::ffi::{CompletionQueue, Domain, SharedReceives};
use crate::statistics::Counters;

/// What a group has once it has started.
pub(super) struct State {
    /// By queue pair number.
    pub(super) links: BTreeMap<u32, Rc<RefCell<Link>>>,
    /// The links whose arrivals may hold receives.
    pub(super) listed: Vec<u32>,
    /// Not every device can resize a completion queue, so a full one gets a neighbour.
    pub(super) cqs: Vec<SharedCq>,
    pub(super) shared: Option<SharedReceives>,
    /// On iWARP each queue has its own, and the pool is not registered.
    pub(super) domain: Option<Arc<Domain>>,
    pub(super) cq_size: usize,
    pub(super) task: Waker,
    pub(super) departures: mpsc::UnboundedSender<Departure>,
}

pub(super) struct SharedCq {
    pub(super) completions: CompletionQueue,
    /// Entries that no work request could need. An overflow would end all its connections.
    pub(super) unclaimed: usize,
}

impl State {
    /// Polls, and arranges for the next time: after the worker's other tasks, or after a sleep.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        worker: &Worker,
        counters: &Counters,
    ) -> io::Result<()> {
        self.task.clone_from(cx.waker());
        self.give_receives_back(counters)?;
        loop {
            if self.drain(counters)? {
                cx.waker().wake_by_ref();
                return Ok(());
            }
            if worker.is_busy_polling() {
                return Ok(());
            }
            let mut is_asleep = true;
            for cq in &mut self.cqs {
                is_asleep &= cq.completions.poll_sleep(cx)?.is_pending();
            }
            if is_asleep {
                counters.sleeps.add(1);
                return Ok(());
            }
        }
    }

    /// The queues that the last poll woke have had their round, and keep no receive any longer.
    fn give_receives_back(&mut self, counters: &Counters) -> io::Result<()> {
        for number in self.listed.drain(..) {
            if let Some(link) = self.links.get(&number) {
                let mut link = link.borrow_mut();
                link.is_listed = false;
                link.set_arrivals_aside();
            }
        }
        if let Some(shared) = &mut self.shared {
            counters.receive_doorbells.add(shared.post()?.into());
        }
        Ok(())
    }

    /// Hands every completion to its link, and says whether there was any.
    pub(super) fn drain(&mut self, counters: &Counters) -> io::Result<bool> {
        let mut found = false;
        for cq in &mut self.cqs {
            found |= cq.completions.drain(|completion| {
                let number = completion.queue_pair();
                let link = self.links.get(&number).map(|link| link.borrow_mut());
                match (&mut self.shared, link) {
                    (Some(shared), link) if shared.issued(&completion) => {
                        let capsule = shared.complete(completion);
                        let Some(mut link) = link else { return };
                        link.receive(capsule, counters);
                        if !std::mem::replace(&mut link.is_listed, true) {
                            self.listed.push(number);
                        }
                    }
                    (_, Some(mut link)) => link.complete(completion, counters),
                    (_, None) => {}
                }
            })?;
        }
        if found && let Some(shared) = &mut self.shared {
            match shared.audit() {
                Ok(recovered) => counters.recovered_receives.add(recovered as u64),
                // It tries again later, and meanwhile new queues bring their own receives.
                Err(error) => tracing::debug!(%error, "cannot recover lost RDMA receives"),
            }
        }
        Ok(found)
    }
}
