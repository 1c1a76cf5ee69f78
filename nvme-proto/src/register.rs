//! Controller properties, which fabrics reach with Property Get and Property Set, and PCIe
//! as registers.

use crate::QueueId;

code_points! {
    /// The offset of a property.
    ///
    /// Base 2.2, section 3.1.4, "Controller Properties".
    pub struct Property: u32 {
        /// [`Capabilities`].
        CAP = 0x00,
        /// [`Version`].
        VS = 0x08,
        /// On PCIe, masks interrupts.
        INTMS = 0x0c,
        /// On PCIe, unmasks interrupts.
        INTMC = 0x10,
        /// [`Configuration`].
        CC = 0x14,
        /// [`ControllerStatus`].
        CSTS = 0x1c,
        /// NVM subsystem reset.
        NSSR = 0x20,
        /// On PCIe, [`AdminQueueAttributes`].
        AQA = 0x24,
        /// On PCIe, the 64-bit address of the admin submission queue.
        ASQ = 0x28,
        /// On PCIe, the 64-bit address of the admin completion queue.
        ACQ = 0x30,
        /// [`ReadyTimeouts`].
        CRTO = 0x68,
    }
}

impl Property {
    /// The property's width in bytes, if it is one of those above that fabrics have.
    pub const fn size(self) -> Option<usize> {
        match self {
            Self::CAP => Some(8),
            Self::VS | Self::CC | Self::CSTS | Self::NSSR | Self::CRTO => Some(4),
            _ => None,
        }
    }
}

bit_fields! {
    /// Controller capabilities (CAP).
    ///
    /// Base 2.2, section 3.1.4, "Controller Properties".
    pub struct Capabilities: u64 {
        /// Most entries in an I/O queue, zero-based.
        mqes, with_mqes: u16 = 0..=15,
        /// Queues must be contiguous (CQR). Always set on fabrics.
        contiguous_queues, with_contiguous_queues: bool = 16..=16,
        /// Arbitration mechanisms besides round robin (AMS).
        arbitration, with_arbitration: u8 = 17..=18,
        /// The longest wait for the ready bit, in units of 500 ms (TO).
        timeout, with_timeout: u8 = 24..=31,
        /// On PCIe, the distance between doorbells, as a power of two of 4 bytes (DSTRD).
        doorbell_stride, with_doorbell_stride: u8 = 32..=35,
        /// The subsystem can be reset (NSSRS).
        subsystem_reset, with_subsystem_reset: bool = 36..=36,
        /// The NVM command set is supported (CSS bit 0).
        nvm_command_set, with_nvm_command_set: bool = 37..=37,
        /// Identify lists the I/O command sets (CSS bit 6).
        io_command_sets, with_io_command_sets: bool = 43..=43,
        /// No I/O command set is supported (CSS bit 7).
        no_io_command_set, with_no_io_command_set: bool = 44..=44,
        /// The smallest page size, as a power of two of 4 KiB.
        mpsmin, with_mpsmin: u8 = 48..=51,
        /// The largest page size, as a power of two of 4 KiB.
        mpsmax, with_mpsmax: u8 = 52..=55,
        /// Ready can mean that the media are ready too (CRWMS).
        ready_with_media, with_ready_with_media: bool = 59..=59,
        /// Ready can come before the media are (CRIMS).
        ready_independent_of_media, with_ready_independent_of_media: bool = 60..=60,
    }
}

impl Capabilities {
    /// On PCIe, the offset of the register that takes a submission queue's tail.
    pub fn submission_doorbell(self, queue: QueueId) -> u64 {
        0x1000 + ((8 * u64::from(queue.0)) << self.doorbell_stride())
    }

    /// On PCIe, the offset of the register that takes a completion queue's head.
    pub fn completion_doorbell(self, queue: QueueId) -> u64 {
        self.submission_doorbell(queue) + (4 << self.doorbell_stride())
    }
}

bit_fields! {
    /// The sizes of the admin queues on PCIe (AQA).
    ///
    /// Base 2.2, section 3.1.4, "Controller Properties".
    pub struct AdminQueueAttributes: u32 {
        /// Entries in the submission queue, zero-based.
        asqs, with_asqs: u16 = 0..=11,
        /// Entries in the completion queue, zero-based.
        acqs, with_acqs: u16 = 16..=27,
    }
}

bit_fields! {
    /// The revision of the base specification that a controller follows (VS).
    ///
    /// Base 2.2, section 3.1.4, "Controller Properties".
    #[derive(PartialOrd, Ord, derive_more::Display)]
    #[display("{}.{}.{}", self.major(), self.minor(), self.tertiary())]
    pub struct Version: u32 {
        /// The first number.
        major, with_major: u16 = 16..=31,
        /// The second number.
        minor, with_minor: u8 = 8..=15,
        /// The third number.
        tertiary, with_tertiary: u8 = 0..=7,
    }
}

impl Version {
    /// The revision `major.minor.tertiary`.
    pub const fn new(major: u16, minor: u8, tertiary: u8) -> Self {
        Self((major as u32) << 16 | (minor as u32) << 8 | tertiary as u32)
    }
}

code_field! {
    /// The I/O command sets that the host enables (CC.CSS).
    pub struct CommandSetSelection {
        /// The NVM command set.
        NVM = 0,
        /// All that the controller supports.
        ALL_SUPPORTED = 6,
        /// None.
        ADMIN_ONLY = 7,
    }
}

code_field! {
    /// The host's notice of a shutdown (CC.SHN).
    pub struct Shutdown {
        /// No notice.
        NONE = 0,
        /// A normal shutdown.
        NORMAL = 1,
        /// An abrupt shutdown.
        ABRUPT = 2,
    }
}

bit_fields! {
    /// Controller configuration (CC).
    ///
    /// Base 2.2, section 3.1.4, "Controller Properties".
    pub struct Configuration: u32 {
        /// The controller takes commands. Clearing this resets it (EN).
        enable, with_enable: bool = 0..=0,
        /// The I/O command sets (CSS).
        command_sets, with_command_sets: CommandSetSelection = 4..=6,
        /// The page size, as a power of two of 4 KiB.
        mps, with_mps: u8 = 7..=10,
        /// The arbitration mechanism; 0 is round robin (AMS).
        arbitration, with_arbitration: u8 = 11..=13,
        /// Shutdown notification (SHN).
        shutdown, with_shutdown: Shutdown = 14..=15,
        /// The size of an I/O submission entry, as a power of two: 6.
        iosqes, with_iosqes: u8 = 16..=19,
        /// The size of an I/O completion entry, as a power of two: 4.
        iocqes, with_iocqes: u8 = 20..=23,
        /// Ready may come before the media are (CRIME).
        ready_independent_of_media, with_ready_independent_of_media: bool = 24..=24,
    }
}

code_field! {
    /// How far a shutdown has come (CSTS.SHST).
    pub struct ShutdownStatus {
        /// None was asked for.
        NONE = 0,
        /// It is under way.
        IN_PROGRESS = 1,
        /// It is done.
        COMPLETE = 2,
    }
}

bit_fields! {
    /// Controller status (CSTS).
    ///
    /// Base 2.2, section 3.1.4, "Controller Properties".
    pub struct ControllerStatus: u32 {
        /// The controller takes commands (RDY).
        ready, with_ready: bool = 0..=0,
        /// It has failed and needs a reset (CFS).
        fatal, with_fatal: bool = 1..=1,
        /// Shutdown status (SHST).
        shutdown, with_shutdown: ShutdownStatus = 2..=3,
        /// The subsystem was reset (NSSRO).
        subsystem_reset_occurred, with_subsystem_reset_occurred: bool = 4..=4,
        /// Commands are held up for a while (PP).
        processing_paused, with_processing_paused: bool = 5..=5,
    }
}

bit_fields! {
    /// Controller ready timeouts (CRTO), in units of 500 ms.
    ///
    /// Base 2.2, figure 57, "CRTO – Controller Ready Timeouts".
    pub struct ReadyTimeouts: u32 {
        /// Until the controller and its media are ready (CRWMT).
        media_timeout, with_media_timeout: u16 = 0..=15,
        /// Until the controller alone is ready (CRIMT).
        independent_timeout, with_independent_timeout: u16 = 16..=31,
    }
}
