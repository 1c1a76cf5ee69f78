//! Asynchronous event notifications (AENs), and the logs that say what they were about.

use std::collections::{BTreeSet, VecDeque};
use std::io;

use nvme_proto::event::AsyncEvent;
use nvme_proto::feature::AsyncEventConfiguration as Enabled;
use nvme_proto::log::{
    ChangedNamespaces, LogId, ReservationNotification, ReservationNotificationType,
};

use crate::Nsid;
use crate::model::saved::{self, Layout};

/// The log page can count no more than 255 behind the one that is read.
const MAX_NOTIFICATIONS: usize = 256;

#[derive(Default)]
pub(crate) struct Aens {
    pub(crate) enabled: Enabled,
    /// Not reported yet, oldest first. Each is here once at most.
    pending: Vec<AsyncEvent>,
    /// Reported, and not to be reported again before the host has read their logs.
    masked: Vec<AsyncEvent>,
    changed_namespaces: BTreeSet<Nsid>,
    pub(crate) ana_changes: u64,
    notifications: VecDeque<ReservationNotification>,
    notification_count: u64,
}

impl Aens {
    pub(super) fn save(&self) -> saved::Aens {
        let codes = |events: &[AsyncEvent]| events.iter().map(|it| it.0).collect();
        saved::Aens {
            enabled: self.enabled.bits(),
            pending: codes(&self.pending),
            masked: codes(&self.masked),
            changed_namespaces: self.changed_namespaces.iter().map(|it| it.0).collect(),
            ana_changes: self.ana_changes,
            notifications: self.notifications.iter().map(Layout::of).collect(),
            notification_count: self.notification_count,
        }
    }

    pub(super) fn restore(saved: &saved::Aens) -> io::Result<Self> {
        let events = |codes: &[u32]| codes.iter().copied().map(AsyncEvent).collect();
        Ok(Self {
            enabled: Enabled::from_bits_retain(saved.enabled),
            pending: events(&saved.pending),
            masked: events(&saved.masked),
            changed_namespaces: saved.changed_namespaces.iter().copied().map(Nsid).collect(),
            ana_changes: saved.ana_changes,
            notifications: saved
                .notifications
                .iter()
                .map(Layout::read)
                .collect::<Result<_, _>>()?,
            notification_count: saved.notification_count,
        })
    }

    pub(crate) fn raise(&mut self, event: AsyncEvent) {
        let needs = match event {
            AsyncEvent::NAMESPACE_CHANGED => Enabled::NAMESPACE_ATTRIBUTES,
            AsyncEvent::ANA_CHANGED => Enabled::ANA_CHANGE,
            AsyncEvent::DISCOVERY_CHANGED => Enabled::DISCOVERY_CHANGE,
            AsyncEvent::HOST_DISCOVERY_CHANGED => Enabled::HOST_DISCOVERY_CHANGE,
            AsyncEvent::CROSS_CONTROLLER_RESET_COMPLETED => Enabled::CROSS_CONTROLLER_RESET,
            AsyncEvent::SMART_RELIABILITY => Enabled::RELIABILITY,
            AsyncEvent::SMART_TEMPERATURE => Enabled::TEMPERATURE,
            AsyncEvent::SMART_SPARE => Enabled::SPARE,
            _ => Enabled::empty(),
        };
        let is_known = self.pending.contains(&event) || self.masked.contains(&event);
        if self.enabled.contains(needs) && !is_known {
            self.pending.push(event);
        }
    }

    /// The next event to report.
    pub(crate) fn take(&mut self) -> Option<AsyncEvent> {
        let event = (!self.pending.is_empty()).then(|| self.pending.remove(0))?;
        self.masked.push(event);
        Some(event)
    }

    /// The host has read `log` without asking to retain its event.
    pub(crate) fn acknowledge(&mut self, log: LogId) {
        self.pending.retain(|event| event.log() != log);
        self.masked.retain(|event| event.log() != log);
        if log == LogId::RESERVATION_NOTIFICATION && !self.notifications.is_empty() {
            self.raise(AsyncEvent::RESERVATION_LOG_AVAILABLE);
        }
    }

    pub(crate) fn namespace_changed(&mut self, nsid: Nsid) {
        self.changed_namespaces.insert(nsid);
        self.raise(AsyncEvent::NAMESPACE_CHANGED);
    }

    /// The list, which starts afresh unless `retain` is set.
    pub(crate) fn read_changed_namespaces(&mut self, retain: bool) -> ChangedNamespaces {
        let list = self.changed_namespaces.iter().copied().collect();
        if !retain {
            self.changed_namespaces.clear();
            self.acknowledge(LogId::CHANGED_NAMESPACES);
        }
        list
    }

    pub(crate) fn ana_changed(&mut self) {
        self.ana_changes += 1;
        self.raise(AsyncEvent::ANA_CHANGED);
    }

    pub(crate) fn reservation_changed(&mut self, nsid: Nsid, kind: ReservationNotificationType) {
        self.notification_count += 1;
        if self.notifications.len() < MAX_NOTIFICATIONS {
            let mut page = ReservationNotification::default();
            (page.notification_type, page.nsid) = (kind, nsid.0.into());
            self.notifications.push_back(page);
        }
        // When the queue is full, the jump in the last count tells the host what it has missed.
        if let Some(last) = self.notifications.back_mut() {
            last.log_page_count = self.notification_count.into();
        }
        self.raise(AsyncEvent::RESERVATION_LOG_AVAILABLE);
    }

    /// Removes the oldest notification. With none left it is an empty page.
    pub(crate) fn read_reservation_notification(
        &mut self,
        retain: bool,
    ) -> ReservationNotification {
        let mut page = self.notifications.pop_front().unwrap_or_default();
        page.available_log_pages = self.notifications.len() as u8;
        if !retain {
            self.acknowledge(LogId::RESERVATION_NOTIFICATION);
        }
        page
    }
}
