//! Opcodes, and the direction of data that they encode.

/// A command's opcode. Admin and I/O queues give the same value different meanings.
///
/// Base 2.2, figures 142 and 556, and NVM 1.1, figure 21.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Opcode(pub u8);

impl Opcode {
    /// Every Fabrics command, on either kind of queue.
    pub const FABRICS: Self = Self(0x7f);

    /// The direction in the two low bits. For a Fabrics command, ask
    /// [`SubmissionEntry::direction`](crate::SubmissionEntry::direction).
    #[inline]
    pub const fn direction(self) -> Direction {
        match self.0 & 0b11 {
            0 => Direction::None,
            1 => Direction::HostToController,
            2 => Direction::ControllerToHost,
            _ => Direction::Bidirectional,
        }
    }
}

/// Admin commands.
impl Opcode {
    /// Delete I/O Submission Queue.
    pub const DELETE_IO_SQ: Self = Self(0x00);
    /// Create I/O Submission Queue.
    pub const CREATE_IO_SQ: Self = Self(0x01);
    /// Get Log Page.
    pub const GET_LOG_PAGE: Self = Self(0x02);
    /// Delete I/O Completion Queue.
    pub const DELETE_IO_CQ: Self = Self(0x04);
    /// Create I/O Completion Queue.
    pub const CREATE_IO_CQ: Self = Self(0x05);
    /// Identify.
    pub const IDENTIFY: Self = Self(0x06);
    /// Abort.
    pub const ABORT: Self = Self(0x08);
    /// Set Features.
    pub const SET_FEATURES: Self = Self(0x09);
    /// Get Features.
    pub const GET_FEATURES: Self = Self(0x0a);
    /// Asynchronous Event Request.
    pub const ASYNC_EVENT_REQUEST: Self = Self(0x0c);
    /// Namespace Management.
    pub const NAMESPACE_MANAGEMENT: Self = Self(0x0d);
    /// Firmware Commit.
    pub const FIRMWARE_COMMIT: Self = Self(0x10);
    /// Firmware Image Download.
    pub const FIRMWARE_IMAGE_DOWNLOAD: Self = Self(0x11);
    /// Device Self-test.
    pub const DEVICE_SELF_TEST: Self = Self(0x14);
    /// Namespace Attachment.
    pub const NAMESPACE_ATTACHMENT: Self = Self(0x15);
    /// Keep Alive.
    pub const KEEP_ALIVE: Self = Self(0x18);
    /// Directive Send.
    pub const DIRECTIVE_SEND: Self = Self(0x19);
    /// Directive Receive.
    pub const DIRECTIVE_RECEIVE: Self = Self(0x1a);
    /// Discovery Information Management.
    pub const DISCOVERY_INFORMATION_MANAGEMENT: Self = Self(0x21);
    /// Cross-Controller Reset.
    pub const CROSS_CONTROLLER_RESET: Self = Self(0x38);
    /// Format NVM.
    pub const FORMAT_NVM: Self = Self(0x80);
    /// Security Send.
    pub const SECURITY_SEND: Self = Self(0x81);
    /// Security Receive.
    pub const SECURITY_RECEIVE: Self = Self(0x82);
    /// Sanitize.
    pub const SANITIZE: Self = Self(0x84);
    /// Get LBA Status.
    pub const GET_LBA_STATUS: Self = Self(0x86);
}

/// I/O commands of the NVM command set.
impl Opcode {
    /// Flush.
    pub const FLUSH: Self = Self(0x00);
    /// Write.
    pub const WRITE: Self = Self(0x01);
    /// Read.
    pub const READ: Self = Self(0x02);
    /// Write Uncorrectable.
    pub const WRITE_UNCORRECTABLE: Self = Self(0x04);
    /// Compare.
    pub const COMPARE: Self = Self(0x05);
    /// Write Zeroes.
    pub const WRITE_ZEROES: Self = Self(0x08);
    /// Dataset Management.
    pub const DATASET_MANAGEMENT: Self = Self(0x09);
    /// Verify.
    pub const VERIFY: Self = Self(0x0c);
    /// Reservation Register.
    pub const RESERVATION_REGISTER: Self = Self(0x0d);
    /// Reservation Report.
    pub const RESERVATION_REPORT: Self = Self(0x0e);
    /// Reservation Acquire.
    pub const RESERVATION_ACQUIRE: Self = Self(0x11);
    /// Reservation Release.
    pub const RESERVATION_RELEASE: Self = Self(0x15);
    /// Copy.
    pub const COPY: Self = Self(0x19);
}

/// I/O commands that the zoned namespace command set adds.
impl Opcode {
    /// Zone Management Send.
    pub const ZONE_MANAGEMENT_SEND: Self = Self(0x79);
    /// Zone Management Receive.
    pub const ZONE_MANAGEMENT_RECEIVE: Self = Self(0x7a);
    /// Zone Append.
    pub const ZONE_APPEND: Self = Self(0x7d);
}

/// Which way a command's data travels, if it has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// No data.
    None,
    /// As in a write.
    HostToController,
    /// As in a read.
    ControllerToHost,
    /// Both ways, which fabrics do not support.
    Bidirectional,
}
