//! The features that a host has set, and that only have to be remembered.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use nvme_proto::feature::{FeatureId, HostBehavior, ReservationNotificationMask as Mask};
use nvme_proto::identify::CopyFormats;
use nvme_proto::log::ReservationNotificationType as Notice;
use tokio::time::Instant;

use super::handover::ago;
use crate::Nsid;
use crate::model::saved::{self, Layout};

#[derive(Default)]
pub(crate) struct FeatureValues {
    /// By feature and selector: the namespace or threshold that is meant, if a feature has several.
    values: BTreeMap<(u8, u32), u32>,
    /// The milliseconds that the host has set, and when.
    pub(crate) timestamp: Option<(u64, Instant)>,
    pub(crate) host_behavior: Option<Box<HostBehavior>>,
}

impl FeatureValues {
    pub(super) fn save(&self) -> saved::Features {
        let values = self.values.iter().map(|(&(id, selector), &value)| (id, selector, value));
        saved::Features {
            values: values.collect(),
            timestamp: self.timestamp.map(|(millis, set)| (millis, set.elapsed())),
            host_behavior: self.host_behavior.as_deref().map(Layout::of),
        }
    }

    pub(super) fn restore(saved: &saved::Features, delay: Duration) -> io::Result<Self> {
        let values = saved.values.iter().map(|&(id, selector, value)| ((id, selector), value));
        Ok(Self {
            values: values.collect(),
            timestamp: saved
                .timestamp
                .map(|(millis, age)| (millis, ago(age.saturating_add(delay)))),
            host_behavior: saved
                .host_behavior
                .as_ref()
                .map(Layout::read)
                .transpose()?
                .map(Box::new),
        })
    }

    pub(crate) fn get(&self, feature: FeatureId, selector: u32) -> Option<u32> {
        self.values.get(&(feature.0, selector)).copied()
    }

    pub(crate) fn set(&mut self, feature: FeatureId, selector: u32, value: u32) {
        self.values.insert((feature.0, selector), value);
    }

    /// The Copy descriptor formats that the host has enabled.
    pub(crate) fn copy_formats(&self) -> CopyFormats {
        self.host_behavior.as_ref().map_or(CopyFormats::empty(), |it| it.cdfe.get())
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
