//! Asynchronous events: what a device reports other than by a completion.

use std::collections::BTreeMap;
use std::io;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::Device;
use super::sys::*;

/// Who wants to hear of a device's events.
#[derive(Default)]
pub(super) struct Listeners {
    /// By the address of the verbs object. Those of other users of the device are not here.
    objects: Mutex<BTreeMap<usize, Arc<Reports>>>,
    failures: watch::Sender<()>,
    gids: watch::Sender<()>,
}

#[derive(Default)]
struct Reports {
    failure: OnceLock<&'static str>,
    last_wqe: Notify,
}

/// The events of one queue pair, completion queue or shared receive queue.
pub(super) struct Events {
    reports: Arc<Reports>,
    object: usize,
    device: Arc<Device>,
}

impl Events {
    pub(super) fn of<T>(device: &Arc<Device>, object: NonNull<T>) -> Self {
        let (object, reports) = (object.addr().get(), Arc::default());
        device.listeners.objects.lock().insert(object, Arc::clone(&reports));
        Self { reports, object, device: Arc::clone(device) }
    }

    /// Why the object is of no more use, if the device has said so.
    pub(super) fn failure(&self) -> Option<io::Error> {
        let cause = self.reports.failure.get()?;
        Some(io::Error::other(format!("{} reports {cause}", self.device.name())))
    }

    /// Waits until a queue pair that has stopped will complete no more shared receives.
    pub(super) fn last_wqe(&self) -> impl Future<Output = ()> + use<> {
        let reports = Arc::clone(&self.reports);
        async move { reports.last_wqe.notified().await }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        let mut objects = self.device.listeners.objects.lock();
        // A new object may have the address already.
        if objects.get(&self.object).is_some_and(|known| Arc::ptr_eq(known, &self.reports)) {
            objects.remove(&self.object);
        }
    }
}

impl Device {
    /// Changes whenever one of our objects on this device has failed.
    pub(crate) fn failures(&self) -> watch::Receiver<()> {
        self.listeners.failures.subscribe()
    }

    /// Changes whenever the device gains or loses an address.
    pub(crate) fn gid_changes(&self) -> watch::Receiver<()> {
        self.listeners.gids.subscribe()
    }

    /// Acts on an event, if there is one. After an error there are no more.
    pub(super) fn read_event(&self) -> io::Result<()> {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is open, and `event` is as large as the C structure.
        if unsafe { (self.library.ibv_get_async_event)(self.context.as_ptr(), &raw mut event) } != 0
        {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::WouldBlock { Ok(()) } else { Err(error) };
        }
        self.announce(&event);
        // SAFETY: the event is the one just read. Until now its object could not be destroyed.
        unsafe { (self.library.ibv_ack_async_event)(&raw mut event) };
        Ok(())
    }

    fn announce(&self, event: &ibv_async_event) {
        let Listeners { objects, failures, gids } = &self.listeners;
        let object = || objects.lock().get(&event.element).cloned();
        let fail = |cause| {
            object().inspect(|reports| _ = reports.failure.set(cause));
            failures.send_replace(());
        };
        match event.event_type {
            IBV_EVENT_QP_LAST_WQE_REACHED => _ = object().inspect(|it| it.last_wqe.notify_one()),
            IBV_EVENT_QP_FATAL => fail("a fatal error of the queue pair"),
            IBV_EVENT_QP_REQ_ERR => fail("an invalid request from the peer"),
            IBV_EVENT_QP_ACCESS_ERR => fail("that the peer tried to reach memory that it may not"),
            IBV_EVENT_CQ_ERR => fail("an error of the completion queue"),
            IBV_EVENT_SRQ_ERR => fail("an error of the shared receive queue"),
            IBV_EVENT_DEVICE_FATAL => {
                tracing::error!("{} has failed; see the kernel's log", self.name());
                objects.lock().values().for_each(|it| _ = it.failure.set("that it has failed"));
                failures.send_replace(());
            }
            IBV_EVENT_PORT_ERR => tracing::warn!("a port of {} has lost its link", self.name()),
            IBV_EVENT_PORT_ACTIVE => tracing::info!("a port of {} has its link", self.name()),
            IBV_EVENT_GID_CHANGE => gids.send_replace(()),
            _ => {}
        }
    }
}
