//! Counters that show what a command costs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

/// A number that one thread adds to and any thread reads.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed) + amount, Relaxed);
    }
}

macro_rules! statistics {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a target has asked of its RDMA devices. Every number only grows.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Statistics {
            $($(#[$doc])* pub $name: u64,)*
        }

        /// One worker's share, on cache lines of its own.
        #[derive(Debug, Default)]
        #[repr(align(128))]
        pub(crate) struct Counters {
            $(pub(crate) $name: Counter,)*
        }

        impl Statistics {
            fn plus(self, counters: &Counters) -> Self {
                Self { $($name: self.$name + counters.$name.get(),)* }
            }
        }
    };
}

statistics! {
    /// Commands received.
    commands,
    /// SENDs, RDMA WRITEs and RDMA READs posted.
    send_requests,
    /// Calls that posted a chain of those.
    send_doorbells,
    /// Those of them that asked for a completion.
    signalled_sends,
    /// Calls that posted a chain of receives.
    receive_doorbells,
    /// Times that a worker stopped polling and waited for an interrupt.
    sleeps,
    /// Shared receives that were got back from connections that died in mid-capsule.
    recovered_receives,
}

/// The counters of all workers, past and present.
#[derive(Debug, Default)]
pub(crate) struct AllCounters(Mutex<Vec<Arc<Counters>>>);

impl AllCounters {
    /// Counters that nobody else adds to. They may carry on from a worker that has ended.
    pub(crate) fn counters(&self) -> Arc<Counters> {
        let mut all = self.0.lock();
        let unused = all.iter_mut().position(|counters| Arc::get_mut(counters).is_some());
        let index = unused.unwrap_or_else(|| {
            all.push(Arc::default());
            all.len() - 1
        });
        Arc::clone(&all[index])
    }

    pub(crate) fn sum(&self) -> Statistics {
        let all = self.0.lock();
        all.iter().fold(Statistics::default(), |sum, counters| sum.plus(counters))
    }
}
