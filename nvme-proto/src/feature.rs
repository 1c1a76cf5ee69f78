//! Features and their values.
//!
//! A value is dword 11 of Set Features, and dword 0 of the result of Get Features.

use crate::bits::{extract, place};
use crate::identify::CopyFormats;
use crate::reserved::Reserved;
use crate::{CommandError, Flags16};

code_field! {
    /// A feature (FID).
    ///
    /// Base 2.2, figure 386, "Set Features – Feature Identifiers".
    pub struct FeatureId {
        /// [`Arbitration`].
        ARBITRATION = 0x01,
        /// [`PowerManagement`].
        POWER_MANAGEMENT = 0x02,
        /// [`TemperatureThreshold`].
        TEMPERATURE_THRESHOLD = 0x04,
        /// [`ErrorRecovery`].
        ERROR_RECOVERY = 0x05,
        /// [`VolatileWriteCache`].
        VOLATILE_WRITE_CACHE = 0x06,
        /// [`NumberOfQueues`].
        NUMBER_OF_QUEUES = 0x07,
        /// [`WriteAtomicity`].
        WRITE_ATOMICITY = 0x0a,
        /// [`AsyncEventConfiguration`].
        ASYNC_EVENT_CONFIGURATION = 0x0b,
        /// [`Timestamp`], which travels as data.
        TIMESTAMP = 0x0e,
        /// [`KeepAliveTimer`].
        KEEP_ALIVE_TIMER = 0x0f,
        /// [`HostBehavior`], which travels as data.
        HOST_BEHAVIOR = 0x16,
        /// [`CommandSetProfile`].
        COMMAND_SET_PROFILE = 0x19,
        /// [`HostIdentifier`].
        HOST_IDENTIFIER = 0x81,
        /// [`ReservationNotificationMask`].
        RESERVATION_NOTIFICATION_MASK = 0x82,
        /// [`ReservationPersistence`].
        RESERVATION_PERSISTENCE = 0x83,
        /// [`WriteProtection`].
        WRITE_PROTECTION = 0x84,
    }
}

impl FeatureId {
    /// The bytes of data that go with this feature, if it is known.
    pub(crate) fn data_length(self, value: u32) -> Option<u64> {
        match self {
            Self::TIMESTAMP => Some(Timestamp::SIZE as u64),
            Self::HOST_BEHAVIOR => Some(HostBehavior::SIZE as u64),
            Self::HOST_IDENTIFIER => Some(if HostIdentifier(value).extended() { 16 } else { 8 }),
            Self::ARBITRATION
            | Self::POWER_MANAGEMENT
            | Self::TEMPERATURE_THRESHOLD
            | Self::ERROR_RECOVERY
            | Self::VOLATILE_WRITE_CACHE
            | Self::NUMBER_OF_QUEUES
            | Self::WRITE_ATOMICITY
            | Self::ASYNC_EVENT_CONFIGURATION
            | Self::KEEP_ALIVE_TIMER
            | Self::COMMAND_SET_PROFILE
            | Self::RESERVATION_NOTIFICATION_MASK
            | Self::RESERVATION_PERSISTENCE
            | Self::WRITE_PROTECTION => Some(0),
            _ => None,
        }
    }
}

flags! {
    /// The result of Get Features with [`Select::Capabilities`](crate::admin::Select::Capabilities).
    ///
    /// Base 2.2, figure 196, "Completion Queue Entry Dword 0 when Select is set to 11b".
    pub struct FeatureCapabilities: u32 {
        /// A value can outlast a reset.
        const SAVEABLE = 1 << 0;
        /// Each namespace has its own value.
        const NAMESPACE_SPECIFIC = 1 << 1;
        /// The host can change it.
        const CHANGEABLE = 1 << 2;
    }
}

bit_fields! {
    /// How the controller chooses among queues.
    ///
    /// Base 2.2, figure 387, "Arbitration & Command Processing – Command Dword 11".
    pub struct Arbitration: u32 {
        /// Commands taken from a queue at once, as a power of two; 7 for no limit.
        burst, with_burst: u8 = 0..=2,
        /// Weight of the low priority class, zero-based.
        low_weight, with_low_weight: u8 = 8..=15,
        /// Weight of the medium priority class, zero-based.
        medium_weight, with_medium_weight: u8 = 16..=23,
        /// Weight of the high priority class, zero-based.
        high_weight, with_high_weight: u8 = 24..=31,
    }
}

bit_fields! {
    /// The power state.
    ///
    /// Base 2.2, figure 388, "Power Management – Command Dword 11".
    pub struct PowerManagement: u32 {
        /// An index into the controller's power states.
        power_state, with_power_state: u8 = 0..=4,
        /// The workload to expect.
        workload_hint, with_workload_hint: u8 = 5..=7,
    }
}

code_field! {
    /// Which side of a temperature threshold is a warning (THSEL).
    pub struct ThresholdType {
        /// At or above it.
        OVER = 0,
        /// At or below it.
        UNDER = 1,
    }
}

bit_fields! {
    /// One temperature threshold.
    ///
    /// Base 2.2, figure 390, "Temperature Threshold – Command Dword 11".
    pub struct TemperatureThreshold: u32 {
        /// The threshold.
        kelvins, with_kelvins: u16 = 0..=15,
        /// 0 for the composite temperature, 1 to 8 for a sensor, 15 for all.
        sensor, with_sensor: u8 = 16..=19,
        /// Which of the sensor's thresholds.
        threshold_type, with_threshold_type: ThresholdType = 20..=21,
    }
}

bit_fields! {
    /// How a namespace deals with errors.
    ///
    /// NVM 1.1, figure 96, "Error Recovery – Command Dword 11".
    pub struct ErrorRecovery: u32 {
        /// The limit on a limited retry, in units of 100 ms; 0 for none.
        time_limit, with_time_limit: u16 = 0..=15,
        /// Whether reading a deallocated block is an error (DULBE).
        deallocated_error, with_deallocated_error: bool = 16..=16,
    }
}

bit_fields! {
    /// The volatile write cache.
    ///
    /// Base 2.2, figure 391, "Volatile Write Cache – Command Dword 11".
    pub struct VolatileWriteCache: u32 {
        /// Whether a write may complete before it is stable (WCE).
        enabled, with_enabled: bool = 0..=0,
    }
}

/// How many I/O queues are asked for or granted. These are true counts; the wire's are zero-based.
///
/// Base 2.2, figure 444, "Number of Queues – Command Dword 11".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NumberOfQueues {
    /// Submission queues.
    pub submission: u16,
    /// Completion queues.
    pub completion: u16,
}

impl NumberOfQueues {
    /// Decodes a request or a result.
    ///
    /// # Errors
    /// Invalid Field for FFFFh, which would be more queues than there are identifiers.
    pub fn parse(value: u32) -> Result<Self, CommandError> {
        let count = |low: u8| {
            let zero_based: u16 = extract(value >> low, 0..=15);
            zero_based.checked_add(1).ok_or(CommandError::invalid_bits(11, low))
        };
        Ok(Self { submission: count(0)?, completion: count(16)? })
    }

    /// Encodes the counts. The wire cannot say zero, which becomes one.
    pub fn emit(&self) -> u32 {
        place(self.submission.saturating_sub(1), 0..=15)
            | place(self.completion.saturating_sub(1), 16..=31)
    }
}

bit_fields! {
    /// Which atomic write sizes the host relies on.
    ///
    /// NVM 1.1, figure 97, "Write Atomicity Normal – Command Dword 11".
    pub struct WriteAtomicity: u32 {
        /// Whether only those for a power failure need hold (DN).
        disable_normal, with_disable_normal: bool = 0..=0,
    }
}

flags! {
    /// The events that the host wants. The low byte mirrors [`CriticalWarning`](crate::log::CriticalWarning).
    ///
    /// Base 2.2, figure 392, "Asynchronous Event Configuration – Command Dword 11".
    pub struct AsyncEventConfiguration: u32 {
        /// Spare capacity fell below its threshold.
        const SPARE = 1 << 0;
        /// A temperature crossed a threshold.
        const TEMPERATURE = 1 << 1;
        /// Reliability is degraded.
        const RELIABILITY = 1 << 2;
        /// The media became read-only.
        const READ_ONLY = 1 << 3;
        /// The backup of volatile memory failed.
        const VOLATILE_BACKUP = 1 << 4;
        /// The persistent memory region became unreliable.
        const PERSISTENT_MEMORY = 1 << 5;
        /// A namespace came, went or changed.
        const NAMESPACE_ATTRIBUTES = 1 << 8;
        /// Firmware is being activated.
        const FIRMWARE_ACTIVATION = 1 << 9;
        /// An ANA state changed.
        const ANA_CHANGE = 1 << 11;
        /// A Cross-Controller Reset completed.
        const CROSS_CONTROLLER_RESET = 1 << 20;
        /// A zone changed without a host having asked for it.
        const ZONE_DESCRIPTOR_CHANGE = 1 << 27;
        /// The host discovery log changed.
        const HOST_DISCOVERY_CHANGE = 1 << 30;
        /// The discovery log changed.
        const DISCOVERY_CHANGE = 1 << 31;
    }
}

bit_fields! {
    /// The keep-alive timeout.
    ///
    /// Base 2.2, figure 398, "Keep Alive Timer – Command Dword 11".
    pub struct KeepAliveTimer: u32 {
        /// How long the host may stay silent; 0 turns the timer off.
        milliseconds, with_milliseconds: u32 = 0..=31,
    }
}

wire_struct! {
    /// What the host can cope with. Each one-byte field is 0 or 1.
    ///
    /// Base 2.2, figure 408, "Host Behavior Support – Data Structure".
    pub struct HostBehavior: 512 {
        /// Advanced command retry: retry delays and Command Interrupted.
        pub acre: u8,
        /// Telemetry data area 4.
        pub etdas: u8,
        /// More than 16 LBA formats, and extended ones.
        pub lbafee: u8,
        /// Namespaces that are dispersed over several subsystems.
        pub hdisns: u8,
        /// The Copy descriptor formats, from 2 up, that the controller may accept.
        pub cdfe: Flags16<CopyFormats>,
        reserved0: Reserved<506>,
    }
}

bit_fields! {
    /// The I/O command sets in use.
    ///
    /// Base 2.2, figure 411, "I/O Command Set Profile – Command Dword 11".
    pub struct CommandSetProfile: u32 {
        /// An index into [`CommandSetCombinations`](crate::identify::CommandSetCombinations).
        index, with_index: u16 = 0..=8,
    }
}

bit_fields! {
    /// The format of the host identifier, which itself travels as data.
    ///
    /// Base 2.2, figure 438, "Host Identifier – Command Dword 11".
    pub struct HostIdentifier: u32 {
        /// Whether it has 16 bytes, as fabrics require, rather than 8 (EXHID).
        extended, with_extended: bool = 0..=0,
    }
}

flags! {
    /// The reservation notifications that the host does not want from a namespace.
    ///
    /// Base 2.2, figure 440, "Reservation Notification Configuration – Command Dword 11".
    pub struct ReservationNotificationMask: u32 {
        /// Registration preempted.
        const REGISTRATION_PREEMPTED = 1 << 1;
        /// Reservation released.
        const RESERVATION_RELEASED = 1 << 2;
        /// Reservation preempted.
        const RESERVATION_PREEMPTED = 1 << 3;
    }
}

bit_fields! {
    /// What a power loss does to a namespace's reservations.
    ///
    /// Base 2.2, figure 441, "Reservation Persistence Configuration – Command Dword 11".
    pub struct ReservationPersistence: u32 {
        /// Whether they and the registrants outlast it (PTPL).
        enabled, with_enabled: bool = 0..=0,
    }
}

flags! {
    /// Where a [`Timestamp`] comes from.
    pub struct TimestampAttributes: u8 {
        /// The controller may have stopped counting for a while (SYNC).
        const MAY_HAVE_STOPPED = 1 << 0;
        /// It counts from a value that a host set, not from zero at the last reset.
        const SET_BY_HOST = 1 << 1;
    }
}

wire_struct! {
    /// The controller's clock.
    ///
    /// Base 2.2, "Timestamp – Data Structure for Get Features".
    pub struct Timestamp: 8 {
        milliseconds: [u8; 6],
        /// In Get Features, where the value comes from.
        pub attributes: TimestampAttributes,
        reserved0: Reserved<1>,
    }
}

impl Timestamp {
    /// Holds the low 48 bits of `milliseconds`, with no attributes.
    pub fn new(milliseconds: u64) -> Self {
        let [milliseconds @ .., _, _] = milliseconds.to_le_bytes();
        Self { milliseconds, ..Self::default() }
    }

    /// Milliseconds since 1970 in UTC if a host set it, and otherwise since the last reset.
    pub fn milliseconds(&self) -> u64 {
        let [a, b, c, d, e, f] = self.milliseconds;
        u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
    }
}

code_field! {
    /// Whether a namespace refuses writes, and for how long (WPS).
    pub struct WriteProtectionState {
        /// It takes them.
        NONE = 0,
        /// Until a host says otherwise.
        PROTECTED = 1,
        /// Until the next power cycle.
        UNTIL_POWER_CYCLE = 2,
        /// For good.
        PERMANENT = 3,
    }
}

bit_fields! {
    /// Namespace Write Protection Config.
    ///
    /// Base 2.2, "Write Protection – Command Dword 11".
    pub struct WriteProtection: u32 {
        /// The namespace's state.
        state, with_state: WriteProtectionState = 0..=2,
    }
}
