//! The result of an Asynchronous Event Request.

use crate::log::LogId;

code_field! {
    /// A class of event. Once one is reported, its like are masked until the host reads the log.
    pub struct EventType {
        /// An error that belongs to no command.
        ERROR = 0,
        /// A change of health.
        SMART = 1,
        /// A change of configuration.
        NOTICE = 2,
        /// An event that has no log page.
        IMMEDIATE = 3,
        /// An event of an I/O command set.
        IO_COMMAND_SPECIFIC = 6,
        /// A vendor's event.
        VENDOR_SPECIFIC = 7,
    }
}

bit_fields! {
    /// An event: dword 0 of the completion.
    ///
    /// Base 2.2, figure 148, "Asynchronous Event Request – Completion Queue Entry Dword 0".
    pub struct AsyncEvent: u32 {
        /// Its class.
        event_type, with_event_type: EventType = 0..=2,
        /// Which event of that class.
        information, with_information: u8 = 8..=15,
        /// The log page that says more, and whose reading clears the event.
        log, with_log: LogId = 16..=23,
    }
}

impl AsyncEvent {
    /// A namespace came, went or changed.
    pub const NAMESPACE_CHANGED: Self = Self(0x04_00_02);
    /// An ANA state changed.
    pub const ANA_CHANGED: Self = Self(0x0c_03_02);
    /// A zone changed without a host having asked for it.
    pub const ZONE_DESCRIPTOR_CHANGED: Self = Self(0xbf_ef_02);
    /// The discovery log changed.
    pub const DISCOVERY_CHANGED: Self = Self(0x70_f0_02);
    /// The host discovery log changed.
    pub const HOST_DISCOVERY_CHANGED: Self = Self(0x71_f1_02);
    /// A Cross-Controller Reset completed.
    pub const CROSS_CONTROLLER_RESET_COMPLETED: Self = Self(0x1e_f4_02);
    /// Reliability is degraded.
    pub const SMART_RELIABILITY: Self = Self(0x02_00_01);
    /// A temperature crossed a threshold.
    pub const SMART_TEMPERATURE: Self = Self(0x02_01_01);
    /// Spare capacity fell below its threshold.
    pub const SMART_SPARE: Self = Self(0x02_02_01);
    /// A reservation notification is waiting.
    pub const RESERVATION_LOG_AVAILABLE: Self = Self(0x80_00_06);
    /// A sanitize operation completed.
    pub const SANITIZE_COMPLETED: Self = Self(0x81_01_06);
}
