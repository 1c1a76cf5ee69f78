//! The steps that I/O commands share on their way to a backend.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use nvmeof_backends::{BlockIo as _, Tenure};
use nvmeof_io::{Access, Permit, RangeGuard};

use super::access::Grant;
use super::backend::{self, Attempt};
use super::durability::{check_nothing_lost, is_covered, may_cache};
use crate::command::{Channel, LiveQueue, Phase, Request};
use crate::completion::Failure;
use crate::model::rate_limit::Cost;

/// A locked range, of a disk that no other server can take meanwhile.
type Hold<'a> = (RangeGuard<'a>, Option<Tenure>);

/// An accepted command while it runs.
pub(super) struct Task<'a> {
    pub(super) request: Request<'a>,
    pub(super) queue: &'a LiveQueue,
    grant: Grant,
    /// Its place among the requests of the backend, which it keeps to its end.
    place: OnceCell<Permit>,
}

impl<'t> Task<'t> {
    pub(super) fn new(request: Request<'t>, queue: &'t LiveQueue, grant: Grant) -> Self {
        Self { request, queue, grant, place: OnceCell::new() }
    }

    /// Waits for the rate limits, if it has any. It must hold no buffer, lock or channel.
    pub(super) async fn throttle(&self, cost: Cost) -> Result<(), Failure> {
        if !self.grant.is_limited {
            return Ok(());
        }
        let (host, serial) = (&self.queue.controller.host.nqn, self.grant.namespace_serial);
        let limiter = || Ok(Arc::clone(&self.recheck()?.namespace().limiter));
        self.queue.rate_limits.wait(self.request, (host, serial), cost, limiter).await
    }

    /// Waits for the namespace's own limit, in a command whose host has been charged already.
    pub(super) async fn throttle_namespace(&self, cost: Cost) -> Result<(), Failure> {
        if self.grant.is_limited {
            let limiter = Arc::clone(&self.recheck()?.namespace().limiter);
            limiter.wait(cost).await;
        }
        Ok(())
    }

    /// Waits until the backend may have one more request, unless this is one of them already.
    pub(super) async fn enter(&self, channel: &Channel) -> Result<(), Failure> {
        if self.place.get().is_none() {
            _ = self.place.set(self.request.enter(channel).await?);
        }
        Ok(())
    }

    /// Waits for the buffer that the command will give to the backend.
    pub(super) async fn admit(&self, length: usize) -> Result<Permit, Failure> {
        let (admission, target) = (self.request.context.admission(), self.request.context.target());
        let quota = admission.for_backend(&*self.channel()?);
        Ok(admission.admit(&quota, length, &target.stats).await)
    }

    /// Its namespace. Do not hold this while waiting for the host.
    pub(super) fn channel(&self) -> Result<Rc<Channel>, Failure> {
        self.grant.channel(self.queue)
    }

    /// Checks its access again, and returns its namespace as that is configured now.
    pub(super) fn recheck(&self) -> Result<Rc<Channel>, Failure> {
        let channel = self.channel()?;
        self.grant.check(self.queue, &channel).map(|()| channel)
    }

    /// Takes a shared disk from the other servers, unless the command would be refused anyway.
    pub(super) async fn own(&self, channel: &Channel) -> Result<Option<Tenure>, Failure> {
        if channel.is_shared() {
            self.recheck()?;
        }
        backend::own(self.request, channel).await
    }

    /// The reservations of a disk that servers share count only once this one owns it.
    pub(super) fn check_as_owner(&self, channel: &Channel, _: &Tenure) -> Result<(), Failure> {
        self.grant.check_reservations(self.queue, channel)
    }

    /// Locks `range`, and lets the command through to the backend if it still may.
    pub(super) async fn lock<'a>(
        &self,
        channel: &'a Channel,
        range: Range<u64>,
        access: Access,
    ) -> Result<Hold<'a>, Failure> {
        let namespace = channel.namespace();
        let lock = || namespace.ranges.lock(namespace.widen(&range), access);
        self.submit_under(channel, range.end, lock).await
    }

    /// Takes a `lock` on bytes before `end`, and lets the command through if it still may.
    ///
    /// The order matters. A write that passes holds the lock, so every newer write waits for it;
    /// one whose controller died while it waited does not pass.
    pub(super) async fn submit_under<F: Future>(
        &self,
        channel: &Channel,
        end: u64,
        lock: impl FnOnce() -> F,
    ) -> Result<(F::Output, Option<Tenure>), Failure> {
        self.request.record.advance(Phase::Locking);
        self.enter(channel).await?;
        let tenure = self.own(channel).await?;
        let guard = lock().await;
        if let Some(tenure) = &tenure {
            self.check_as_owner(channel, tenure)?;
        }
        if end > self.recheck()?.export.size() {
            return Err(Failure::OUT_OF_RANGE);
        }
        self.request.submit()?;
        Ok((guard, tenure))
    }

    /// Locks `range` for reading. With `fua` what is read is what is on stable storage, so the
    /// flush comes under the lock.
    pub(super) async fn lock_to_read<'a>(
        &self,
        channel: &'a Channel,
        range: Range<u64>,
        fua: bool,
    ) -> Result<Hold<'a>, Failure> {
        let guard = self.lock(channel, range, Access::Shared).await?;
        if fua {
            self.sync(channel).await?;
        }
        Ok(guard)
    }

    /// Whether a change must be on stable storage before the command completes.
    pub(super) fn must_be_durable(&self, channel: &Channel, fua: bool) -> bool {
        fua || !may_cache(self.queue, channel)
    }

    /// Follows a change that need not be durable. If its loss would go unnoticed, it is flushed.
    pub(super) async fn cover(&self, channel: &Channel) -> Result<(), Failure> {
        if is_covered(self.queue, channel) { Ok(()) } else { self.flush(channel).await }
    }

    /// Follows a change that has completed, and makes it as durable as it must be.
    pub(super) async fn finish_change(&self, channel: &Channel, fua: bool) -> Result<(), Failure> {
        match self.must_be_durable(channel, fua) {
            true => self.sync(channel).await,
            false => self.cover(channel).await,
        }
    }

    /// Flushes the namespace for a host that relies on that.
    pub(super) async fn sync(&self, channel: &Channel) -> Result<(), Failure> {
        check_nothing_lost(self.queue, channel)?;
        self.flush(channel).await
    }

    pub(super) async fn flush(&self, channel: &Channel) -> Result<(), Failure> {
        self.request.submit()?;
        Attempt::Sync.judge(channel, channel.io().flush().await)
    }
}
