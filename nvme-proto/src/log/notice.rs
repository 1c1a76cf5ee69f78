//! Logs that say what an asynchronous event was about.

use crate::identify::NamespaceList;
use crate::reserved::Reserved;
use crate::{Le32, Le64, Nsid};

wire_struct! {
    /// The Changed Namespace List log (04h).
    ///
    /// Base 2.2, figure 139, "Namespace List Format".
    pub struct ChangedNamespaces: 4096 {
        list: NamespaceList,
    }
}

impl ChangedNamespaces {
    /// The log that says that more namespaces changed than it can list.
    pub fn overflowed() -> Self {
        Self { list: [Nsid::BROADCAST].into_iter().collect() }
    }

    /// The namespaces that changed, or `None` if too many did and the host must scan them all.
    pub fn namespaces(&self) -> Option<impl Iterator<Item = Nsid> + '_> {
        (self.list.iter().next() != Some(Nsid::BROADCAST)).then(|| self.list.iter())
    }
}

/// Lists the identifiers in the order given, or overflows if there are more than 1,024.
impl FromIterator<Nsid> for ChangedNamespaces {
    fn from_iter<I: IntoIterator<Item = Nsid>>(nsids: I) -> Self {
        let mut nsids = nsids.into_iter().fuse();
        let list = nsids.by_ref().take(NamespaceList::CAPACITY).collect();
        if nsids.next().is_some() { Self::overflowed() } else { Self { list } }
    }
}

code_field! {
    /// What happened to a reservation or registration.
    pub struct ReservationNotificationType {
        /// Nothing: no notification was waiting.
        EMPTY = 0,
        /// The host's registration was preempted.
        REGISTRATION_PREEMPTED = 1,
        /// The reservation was released, or changed its type.
        RESERVATION_RELEASED = 2,
        /// The reservation and all registrations were cleared.
        RESERVATION_PREEMPTED = 3,
    }
}

wire_struct! {
    /// The Reservation Notification log (80h). Each read takes the oldest one.
    ///
    /// Base 2.2, figure 291, "Reservation Notification Log Page".
    pub struct ReservationNotification: 64 {
        /// Numbers the notifications from 1; 0 in an empty page.
        pub log_page_count: Le64,
        /// What happened.
        pub notification_type: ReservationNotificationType,
        /// How many more are waiting, up to 255.
        pub available_log_pages: u8,
        reserved0: Reserved<2>,
        /// The namespace.
        pub nsid: Le32,
        reserved1: Reserved<48>,
    }
}
