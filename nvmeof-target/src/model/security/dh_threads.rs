//! The threads that do the Diffie-Hellman arithmetic, so that it holds up no I/O.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock, Weak, mpsc};

use nvmeof_fabrics::auth::ControllerTransaction;
use parking_lot::Mutex;
use tokio::sync::{Mutex as Turn, OwnedSemaphorePermit, Semaphore, oneshot};

use crate::Workers;

const MAX_THREADS: usize = 4;
const WORKERS_PER_THREAD: usize = 4;

type Transaction = Box<ControllerTransaction>;
type Job = (Transaction, oneshot::Sender<Transaction>, OwnedSemaphorePermit);

pub(crate) struct DhThreads {
    /// None with local workers, which promise to start no thread.
    threads: usize,
    jobs: OnceLock<mpsc::Sender<Job>>,
    /// A permit for each idle thread. Work waits here, where a closed connection takes it away.
    idle: Arc<Semaphore>,
    /// Each address waits for a thread with one connection at a time, so that a flood from a few
    /// delays another host by a few steps.
    turns: Mutex<HashMap<IpAddr, Weak<Turn<()>>>>,
}

impl DhThreads {
    pub(crate) fn new(workers: &Workers) -> Self {
        let threads = match workers {
            Workers::Local(_) => 0,
            _ => workers.count().div_ceil(WORKERS_PER_THREAD).min(MAX_THREADS),
        };
        let idle = Arc::new(Semaphore::new(0));
        Self { threads, jobs: OnceLock::new(), idle, turns: Mutex::default() }
    }

    /// Starts the threads, once. They inherit the caller's CPUs, so it must not be pinned. They end
    /// when this is dropped.
    pub(crate) fn start(&self) {
        if self.threads == 0 || self.jobs.get().is_some() {
            return;
        }
        let (jobs, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        let spawn = |index: &usize| {
            let queue = Arc::clone(&queue);
            let thread = std::thread::Builder::new().name(format!("nvmeof-auth-{index}"));
            let started = thread.spawn(move || work(&queue));
            started
                .inspect_err(|it| tracing::error!("cannot start a thread for keys: {it}"))
                .is_ok()
        };
        let started = (0..self.threads).filter(spawn).count();
        if started > 0 && self.jobs.set(jobs).is_ok() {
            self.idle.add_permits(started);
        }
    }

    /// Does what `transaction` has to compute. `None` means that a thread has died.
    pub(crate) async fn compute(
        &self,
        peer: IpAddr,
        mut transaction: Transaction,
    ) -> Option<Transaction> {
        let Some(jobs) = self.jobs.get().filter(|_| transaction.needs_compute()) else {
            transaction.compute();
            return Some(transaction);
        };
        let _turn = self.turn_of(peer).lock_owned().await;
        let thread = Arc::clone(&self.idle).acquire_owned().await.ok()?;
        let (report, done) = oneshot::channel();
        jobs.send((transaction, report, thread)).ok()?;
        done.await.ok()
    }

    fn turn_of(&self, peer: IpAddr) -> Arc<Turn<()>> {
        let mut turns = self.turns.lock();
        if let Some(turn) = turns.get(&peer).and_then(Weak::upgrade) {
            return turn;
        }
        if turns.len() == turns.capacity() {
            turns.retain(|_, turn| turn.strong_count() > 0);
        }
        let turn = Arc::default();
        turns.insert(peer, Arc::downgrade(&turn));
        turn
    }
}

fn work(queue: &Mutex<mpsc::Receiver<Job>>) {
    let next = || queue.lock().recv();
    while let Ok((mut transaction, report, _permit)) = next() {
        transaction.compute();
        _ = report.send(transaction);
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use nvmeof_fabrics::auth::message::{Body, Message};
    use nvmeof_fabrics::auth::{Credentials, DhchapKey, Entropy, Secret, SecureChannel};
    use tokio::task::JoinSet;

    use super::*;
    use crate::Nqn;

    fn negotiated() -> Transaction {
        let key = DhchapKey::new(Secret::zeroed(32), None).unwrap();
        let credentials = Credentials::new(Nqn::discovery(), Nqn::discovery(), key);
        let entropy = Entropy::new(|_| Ok::<_, Infallible>(())).unwrap();
        let mut transaction = ControllerTransaction::new(credentials, Default::default(), entropy);
        let body =
            Body::Negotiate { secure_channel: SecureChannel::NONE, hashes: &[1], groups: &[1] };
        transaction.handle_message(&Message::new(0, body).emit());
        assert!(transaction.needs_compute());
        Box::new(transaction)
    }

    #[tokio::test]
    async fn a_flood_from_one_address_does_not_keep_another_waiting() {
        let arithmetic = Arc::new(DhThreads::new(&Workers::Threads(1)));
        arithmetic.start();
        // With the only thread taken, all are in line before any is served.
        let thread = arithmetic.idle.acquire().await.unwrap();
        assert_eq!(arithmetic.idle.available_permits(), 0);
        let mut tasks = JoinSet::new();
        for last in [1; 20].into_iter().chain([2]) {
            let arithmetic = Arc::clone(&arithmetic);
            tasks.spawn(async move {
                let done = arithmetic.compute([192, 0, 2, last].into(), negotiated()).await;
                assert!(!done.unwrap().needs_compute());
                last
            });
            tokio::task::yield_now().await;
        }
        drop(thread);
        let place = tasks.join_all().await.iter().position(|&last| last == 2);
        assert!(place.unwrap() <= 1, "{place:?}");
    }
}
