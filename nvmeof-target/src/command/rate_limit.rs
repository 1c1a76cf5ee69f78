//! How the commands of one queue wait for the rate limits of their host and their namespaces.

use std::cell::Cell;
use std::sync::Arc;

use nvmeof_io::Quota;
use tokio::time::Instant;

use super::admission::NamespaceQuotas;
use super::{Channel, Request};
use crate::Nqn;
use crate::completion::Failure;
use crate::model::TargetState;
use crate::model::rate_limit::{Cost, HostLimiters, RateLimiter};

pub(super) struct RateLimits {
    hosts: Arc<HostLimiters>,
    /// The last version of `hosts` in which the queue's host was found to have no limit.
    unlimited_in: Cell<u64>,
    /// Only the first command for each namespace goes on to the limiters. So a queue is served in
    /// order, queues take turns however deep they are, and a command that one limit holds up uses
    /// up next to nothing of the other.
    lines: NamespaceQuotas,
}

impl RateLimits {
    pub(super) fn new(target: &TargetState) -> Self {
        let hosts = Arc::clone(&target.host_limiters);
        Self { hosts, unlimited_in: Cell::new(0), lines: NamespaceQuotas::default() }
    }

    /// Whether `host` or `channel` has a limit. If neither has, this is one branch.
    #[inline]
    pub(super) fn apply_to(&self, host: &Nqn, channel: &Channel) -> bool {
        let may = channel.is_limited() | (self.unlimited_in.get() != self.hosts.version());
        may && self.look_up(host, channel)
    }

    #[cold]
    fn look_up(&self, host: &Nqn, channel: &Channel) -> bool {
        let version = self.hosts.version();
        let is_limited = channel.is_limited() || self.hosts.get(host).is_some();
        if !is_limited {
            self.unlimited_in.set(version);
        }
        is_limited
    }

    /// Waits until both limits let `cost` pass. When the command is first in line, `limiter` gives
    /// that of the namespace with this `serial` number, or fails it.
    pub(super) async fn wait(
        &self,
        request: Request<'_>,
        (host, serial): (&Nqn, u64),
        cost: Cost,
        limiter: impl FnOnce() -> Result<Arc<RateLimiter>, Failure>,
    ) -> Result<(), Failure> {
        let (line, asked) = (self.lines.get(serial, || Quota::new(1)), Instant::now());
        let mut has_waited = !line.is_idle();
        let _first = line.acquire(1).await;
        request.context.check_alive()?;
        let namespace = limiter()?;
        has_waited |= namespace.wait(cost).await;
        if let Some(host) = self.hosts.get(host) {
            has_waited |= host.wait(cost).await;
        }
        if has_waited {
            request.context.throttled(request.command(), asked.elapsed());
        }
        Ok(())
    }
}
