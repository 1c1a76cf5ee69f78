//! Whether a host may use a namespace. That is checked when a command arrives, and again under
//! the command's lock, since other threads change the answer.

use std::rc::Rc;

use nvme_proto::Status;

use crate::Nsid;
use crate::command::opcodes::AccessClass;
use crate::command::{Channel, LiveQueue};
use crate::completion::Failure;
use crate::model::reservation::Intent;

/// The namespace that the host of `queue` knows as `nsid`.
#[inline]
pub(super) fn find_namespace(queue: &LiveQueue, nsid: Nsid) -> Result<Rc<Channel>, Failure> {
    let is_visible = |it: &Rc<Channel>| it.export.hosts.admits(&queue.controller.host.nqn);
    queue.channels.get(nsid).filter(is_visible).ok_or_else(|| not_found(queue, nsid))
}

/// Another server may have the right disk for a namespace that is down here.
#[cold]
fn not_found(queue: &LiveQueue, nsid: Nsid) -> Failure {
    let layout = queue.controller.subsystem.layout.load_full();
    let hidden = layout.hidden.get(&nsid).filter(|it| it.hosts.admits(&queue.controller.host.nqn));
    match hidden.and_then(|it| it.outage.as_ref()) {
        Some(outage) => Failure::path_error(&outage.message),
        None => Failure::INVALID_NAMESPACE,
    }
}

/// Fails if a reservation keeps the host from writing to any of `nsids`, seen by it or not.
pub(in crate::command) fn check_not_fenced(
    queue: &LiveQueue,
    nsids: &[Nsid],
) -> Result<(), Failure> {
    let mut channels = nsids.iter().filter_map(|&nsid| queue.channels.get(nsid));
    channels.try_for_each(|it| {
        Grant::unchecked(queue, &it, AccessClass::Write).check_reservations(queue, &it)
    })
}

fn unless_retryable<T>(result: Result<T, Failure>) -> Result<Option<T>, Status> {
    match result {
        Err(failure) if failure.status.do_not_retry() => Err(failure.status.code()),
        result => Ok(result.ok()),
    }
}

/// The namespace at `nsid`, if that is still the one with this serial number.
#[inline]
fn find_again(queue: &LiveQueue, nsid: Nsid, serial: u64) -> Result<Rc<Channel>, Failure> {
    let channel = find_namespace(queue, nsid)?;
    match channel.namespace() {
        it if it.serial == serial => Ok(channel),
        it if it.is_stand_in => Err(Failure::retryable(Status::ANA_INACCESSIBLE)),
        _ => Err(Failure::INVALID_NAMESPACE),
    }
}

/// The disk and the reservations that a [`Grant`] was given on. Another process makes a new grant,
/// which would not show that the disk has been exchanged or the command aborted meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Basis {
    nsid: Nsid,
    namespace_serial: u64,
    pub(crate) reservation_version: u64,
}

impl Basis {
    /// That of a command which another process has accepted. There is none while the disk is down.
    pub(crate) fn inherit(
        queue: &LiveQueue,
        nsid: Nsid,
        reservation_version: u64,
    ) -> Result<Option<Self>, Status> {
        let channel = unless_retryable(find_namespace(queue, nsid))?;
        let serial = channel.map(|it| it.namespace().serial);
        Ok(serial.map(|namespace_serial| Self { nsid, namespace_serial, reservation_version }))
    }

    /// Fails if the disk has gone or the command has been aborted.
    pub(crate) fn check(self, queue: &LiveQueue) -> Result<Self, Status> {
        let host = &queue.controller.reservation_host;
        match unless_retryable(find_again(queue, self.nsid, self.namespace_serial))? {
            Some(it) if it.reservations().has_aborted(host, self.reservation_version) => {
                Err(Status::ABORTED_PREEMPT)
            }
            _ => Ok(self),
        }
    }
}

/// The access that a command was given when it arrived.
///
/// It does not hold the namespace, so a host that stalls cannot keep one from being removed. Nor
/// can the command be led to another disk that has taken its id.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    nsid: Nsid,
    class: AccessClass,
    /// Whether its host or its namespace has a rate limit.
    pub(super) is_limited: bool,
    pub(super) namespace_serial: u64,
    reservation_version: u64,
}

impl Grant {
    #[inline]
    pub(super) fn new(
        queue: &LiveQueue,
        channel: &Channel,
        class: AccessClass,
    ) -> Result<Self, Failure> {
        let grant = Self::unchecked(queue, channel, class);
        grant.check(queue, channel).map(|()| grant)
    }

    #[inline]
    fn unchecked(queue: &LiveQueue, channel: &Channel, class: AccessClass) -> Self {
        Self {
            nsid: channel.export.nsid,
            class,
            is_limited: queue.rate_limits.apply_to(&queue.controller.host.nqn, channel),
            namespace_serial: channel.namespace().serial,
            reservation_version: channel.reservations().version,
        }
    }

    pub(crate) fn basis(&self) -> Basis {
        let Self { nsid, namespace_serial, reservation_version, .. } = *self;
        Basis { nsid, namespace_serial, reservation_version }
    }

    pub(super) fn is_for_reservations(&self) -> bool {
        self.class == AccessClass::Reservation
    }

    /// The same namespace with the settings that it has now, unless it has gone.
    #[inline]
    pub(super) fn channel(&self, queue: &LiveQueue) -> Result<Rc<Channel>, Failure> {
        find_again(queue, self.nsid, self.namespace_serial)
    }

    /// Checks the ANA state, the reservations and write protection, in that order.
    #[inline]
    pub(super) fn check(&self, queue: &LiveQueue, channel: &Channel) -> Result<(), Failure> {
        let export = &channel.export;
        if let Some(status) = queue.controller.port.ana_state(export.ana_group).path_error()
            && self.class != AccessClass::Inquiry
        {
            return Err(Failure::retryable(status));
        }
        // What is known of a shared disk's reservations outside a tenure may be out of date.
        if !channel.is_shared() {
            self.check_reservations(queue, channel)?;
        }
        if self.class == AccessClass::Write && export.is_read_only() {
            return Err(Failure::do_not_retry(Status::NAMESPACE_WRITE_PROTECTED));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_reservations(
        &self,
        queue: &LiveQueue,
        channel: &Channel,
    ) -> Result<(), Failure> {
        let (reservations, host) = (channel.reservations(), &queue.controller.reservation_host);
        if reservations.has_aborted(host, self.reservation_version) {
            return Err(Failure::do_not_retry(Status::ABORTED_PREEMPT));
        }
        let intent = match self.class {
            _ if reservations.state.held.is_none() => return Ok(()),
            AccessClass::Reservation | AccessClass::Inquiry => return Ok(()),
            AccessClass::Read => Intent::Read,
            AccessClass::Write | AccessClass::Flush => Intent::Write,
        };
        match queue.access.allows(self.namespace_serial, &reservations, host, intent) {
            true => Ok(()),
            false => Err(Failure::do_not_retry(Status::RESERVATION_CONFLICT)),
        }
    }
}
