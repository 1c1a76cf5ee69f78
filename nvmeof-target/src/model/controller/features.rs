//! The features that a host has set, and that only have to be remembered.

use std::collections::BTreeMap;

use nvme_proto::feature::{FeatureId, ReservationNotificationMask as Mask};
use nvme_proto::log::ReservationNotificationType as Notice;

use crate::Nsid;

/// By feature and selector: the namespace or threshold that is meant, if a feature has several.
#[derive(Default)]
pub(crate) struct FeatureValues(BTreeMap<(u8, u32), u32>);

impl FeatureValues {
    pub(crate) fn get(&self, feature: FeatureId, selector: u32) -> Option<u32> {
        self.0.get(&(feature.0, selector)).copied()
    }

    pub(crate) fn set(&mut self, feature: FeatureId, selector: u32, value: u32) {
        self.0.insert((feature.0, selector), value);
    }

    /// Whether the host has asked not to hear of this kind of reservation notice.
    pub(crate) fn masks(&self, nsid: Nsid, notice: Notice) -> bool {
        let mask = self.get(FeatureId::RESERVATION_NOTIFICATION_MASK, nsid.0).unwrap_or(0);
        Mask::from_bits_retain(mask).contains(match notice {
            Notice::REGISTRATION_PREEMPTED => Mask::REGISTRATION_PREEMPTED,
            Notice::RESERVATION_RELEASED => Mask::RESERVATION_RELEASED,
            _ => Mask::RESERVATION_PREEMPTED,
        })
    }
}
