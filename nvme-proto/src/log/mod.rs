//! Log pages.
//!
//! Reserved bytes are private, so start from `default()` and assign.

mod ana;
mod discovery;
mod health;
mod notice;
mod reset;
mod sanitize;
mod support;

pub use ana::{AnaGroup, AnaGroupDescriptor, AnaHeader, AnaLog, AnaState};
pub use discovery::{DiscoveryForm, HostDiscoveryForm};
pub use health::{CriticalWarning, ErrorEntry, FirmwareSlotLog, SmartLog};
pub use notice::{ChangedNamespaces, ReservationNotification, ReservationNotificationType};
pub use reset::{CrossControllerResetEntry, CrossControllerResetLog, ResetFlags, ResetStatus};
pub use sanitize::{SanitizeLog, SanitizeOutcome, SanitizeStatus};
pub use support::{
    CommandEffects, CommandEffectsLog, FeatureEffects, FeatureEffectsLog, LogSupport,
    MiCommandEffectsLog, SupportedLogPages,
};

code_field! {
    /// A log page (LID).
    ///
    /// Base 2.2, figure 203, "Get Log Page – Log Page Identifiers".
    pub struct LogId {
        /// [`SupportedLogPages`].
        SUPPORTED_LOG_PAGES = 0x00,
        /// A list of [`ErrorEntry`], newest first.
        ERROR_INFORMATION = 0x01,
        /// [`SmartLog`].
        SMART = 0x02,
        /// [`FirmwareSlotLog`].
        FIRMWARE_SLOT = 0x03,
        /// [`ChangedNamespaces`].
        CHANGED_NAMESPACES = 0x04,
        /// [`CommandEffectsLog`].
        COMMAND_EFFECTS = 0x05,
        /// [`AnaLog`].
        ANA = 0x0c,
        /// [`FeatureEffectsLog`].
        FEATURE_EFFECTS = 0x12,
        /// [`MiCommandEffectsLog`].
        MI_COMMAND_EFFECTS = 0x13,
        /// [`CrossControllerResetLog`].
        CROSS_CONTROLLER_RESET = 0x1e,
        /// The subsystems that a host may connect to.
        DISCOVERY = 0x70,
        /// The hosts that a discovery controller knows.
        HOST_DISCOVERY = 0x71,
        /// [`ReservationNotification`].
        RESERVATION_NOTIFICATION = 0x80,
        /// [`SanitizeLog`].
        SANITIZE_STATUS = 0x81,
        /// [`ChangedZones`](crate::zoned::ChangedZones).
        CHANGED_ZONES = 0xbf,
    }
}
