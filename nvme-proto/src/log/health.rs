//! The error, SMART and firmware logs.

use crate::reserved::Reserved;
use crate::{Ascii, Le16, Le32, Le64, Le128, Status};

wire_struct! {
    /// One entry of the Error Information log (01h).
    ///
    /// Base 2.2, figure 206, "Error Information Log Entry Data Structure".
    pub struct ErrorEntry: 64 {
        /// Numbers the errors from 1; 0 marks an unused entry.
        pub error_count: Le64,
        /// The command's queue, or FFFFh if no command is to blame.
        pub sqid: Le16,
        /// The command's identifier, or FFFFh.
        pub cmdid: Le16,
        status: Le16,
        /// The guilty field's byte in bits 7:0 and its bit in 10:8, or FFFFh.
        pub parameter_error_location: Le16,
        /// The first block that failed.
        pub lba: Le64,
        /// The namespace.
        pub nsid: Le32,
        /// The vendor specific log page that says more, or 0.
        pub vs: u8,
        /// The transport type, for an error of the transport.
        pub trtype: u8,
        reserved0: Reserved<2>,
        /// Command specific information.
        pub command_specific: Le64,
        /// Transport type specific information.
        pub transport_specific: Le16,
        reserved1: Reserved<22>,
    }
}

impl ErrorEntry {
    /// The queue, command or location of an error that has none.
    pub const NOT_APPLICABLE: u16 = 0xffff;

    /// The status that the command completed with.
    pub fn status(&self) -> Status {
        Status(self.status.get() >> 1)
    }

    /// Sets the status, which lies above a phase tag as in a completion.
    pub fn set_status(&mut self, status: Status) {
        self.status.set(status.0 << 1);
    }
}

flags! {
    /// What is wrong with a controller.
    pub struct CriticalWarning: u8 {
        /// Spare capacity is below its threshold.
        const SPARE = 1 << 0;
        /// A temperature has crossed a threshold.
        const TEMPERATURE = 1 << 1;
        /// Errors have degraded reliability.
        const RELIABILITY = 1 << 2;
        /// All media have become read-only.
        const READ_ONLY = 1 << 3;
        /// The backup of volatile memory has failed.
        const VOLATILE_BACKUP = 1 << 4;
        /// The persistent memory region is read-only or unreliable.
        const PERSISTENT_MEMORY = 1 << 5;
    }
}

wire_struct! {
    /// The SMART / Health Information log (02h).
    ///
    /// Base 2.2, figure 207, "SMART / Health Information Log Page".
    pub struct SmartLog: 512 {
        /// What is wrong now.
        pub critical_warning: CriticalWarning,
        /// Composite temperature, in kelvins.
        pub temperature: Le16,
        /// Spare capacity left, in percent.
        pub available_spare: u8,
        /// The percentage below which that is a warning.
        pub available_spare_threshold: u8,
        /// Life used, in percent.
        pub percentage_used: u8,
        /// Summary of the endurance groups' warnings.
        pub endurance_group_warning: u8,
        reserved0: Reserved<25>,
        /// Data read, in [units](Self::data_units).
        pub data_units_read: Le128,
        /// Data written, in [units](Self::data_units).
        pub data_units_written: Le128,
        /// Commands that read.
        pub host_read_commands: Le128,
        /// Commands that wrote.
        pub host_write_commands: Le128,
        /// Minutes with I/O outstanding.
        pub controller_busy_time: Le128,
        /// Power cycles.
        pub power_cycles: Le128,
        /// Hours of operation.
        pub power_on_hours: Le128,
        /// Losses of power without a shutdown.
        pub unsafe_shutdowns: Le128,
        /// Unrecovered data integrity errors.
        pub media_errors: Le128,
        /// Entries ever made in the error log.
        pub error_log_entries: Le128,
        /// Minutes above the warning temperature.
        pub warning_temperature_time: Le32,
        /// Minutes above the critical temperature.
        pub critical_temperature_time: Le32,
        /// Each sensor in kelvins, or 0 if there is none.
        pub temperature_sensors: [Le16; 8],
        /// Entries into light and heavy throttling.
        pub thermal_transition_counts: [Le32; 2],
        /// Seconds of light and heavy throttling.
        pub thermal_total_times: [Le32; 2],
        reserved1: Reserved<280>,
    }
}

impl SmartLog {
    /// Converts bytes to data units: thousands of 512 bytes, rounded up.
    pub const fn data_units(bytes: u128) -> u128 {
        bytes.div_ceil(512_000)
    }
}

wire_struct! {
    /// The Firmware Slot Information log (03h).
    ///
    /// Base 2.2, figure 209, "Firmware Slot Information Log Page".
    pub struct FirmwareSlotLog: 512 {
        /// The active slot in bits 2:0, counted from 1, and the next one in bits 6:4.
        pub afi: u8,
        reserved0: Reserved<7>,
        /// The revision in each slot, or zeroes.
        pub frs: [Ascii<8>; 7],
        reserved1: Reserved<448>,
    }
}
