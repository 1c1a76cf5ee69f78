//! The flags and code points of Identify Controller.

code_field! {
    /// What a controller is for (CNTRLTYPE).
    pub struct ControllerType {
        /// It predates the field.
        NOT_REPORTED = 0,
        /// An I/O controller.
        IO = 1,
        /// A discovery controller.
        DISCOVERY = 2,
        /// An administrative controller.
        ADMINISTRATIVE = 3,
    }
}

code_field! {
    /// The role of a discovery controller (DCTYPE).
    pub struct DiscoveryControllerType {
        /// It predates the field, or is no discovery controller.
        NOT_REPORTED = 0,
        /// A direct discovery controller.
        DIRECT = 1,
        /// A central discovery controller.
        CENTRAL = 2,
    }
}

flags! {
    /// Multipath and namespace sharing capabilities (CMIC).
    pub struct MultipathCapabilities: u8 {
        /// The subsystem may have several ports.
        const MULTIPLE_PORTS = 1 << 0;
        /// The subsystem may have several controllers.
        const MULTIPLE_CONTROLLERS = 1 << 1;
        /// The controller is an SR-IOV virtual function.
        const VIRTUAL_FUNCTION = 1 << 2;
        /// Asymmetric namespace access is reported.
        const ANA = 1 << 3;
    }
}

flags! {
    /// The notices that a controller can send (OAES).
    pub struct OptionalEvents: u32 {
        /// Namespace attribute changed.
        const NAMESPACE_ATTRIBUTES = 1 << 8;
        /// Firmware activation starting.
        const FIRMWARE_ACTIVATION = 1 << 9;
        /// Asymmetric namespace access change.
        const ANA_CHANGE = 1 << 11;
        /// A Cross-Controller Reset completed.
        const CROSS_CONTROLLER_RESET = 1 << 20;
        /// Zone descriptor changed.
        const ZONE_DESCRIPTOR_CHANGE = 1 << 27;
        /// Discovery log page change.
        const DISCOVERY_CHANGE = 1 << 31;
    }
}

flags! {
    /// Controller attributes (CTRATT).
    pub struct ControllerAttributes: u32 {
        /// Host identifiers may have 128 bits.
        const HOST_ID_128 = 1 << 0;
        /// Any command restarts the keep-alive timer (TBKAS).
        const TRAFFIC_BASED_KEEP_ALIVE = 1 << 6;
        /// A UUID list is reported.
        const UUID_LIST = 1 << 9;
        /// Extended LBA formats are supported (ELBAS).
        const EXTENDED_LBA_FORMATS = 1 << 15;
        /// A host whose identifier is zero cannot use reservations (RHII).
        const RESERVATIONS_NEED_HOST_ID = 1 << 18;
    }
}

flags! {
    /// Optional admin commands (OACS).
    pub struct OptionalAdminCommands: u16 {
        /// Security Send and Receive.
        const SECURITY = 1 << 0;
        /// Format NVM.
        const FORMAT = 1 << 1;
        /// Firmware Commit and Image Download.
        const FIRMWARE = 1 << 2;
        /// Namespace Management and Attachment.
        const NAMESPACE_MANAGEMENT = 1 << 3;
        /// Device Self-test.
        const SELF_TEST = 1 << 4;
        /// Directive Send and Receive.
        const DIRECTIVES = 1 << 5;
        /// Get LBA Status.
        const GET_LBA_STATUS = 1 << 9;
    }
}

flags! {
    /// Log page attributes (LPA).
    pub struct LogPageAttributes: u8 {
        /// The SMART log can be read for one namespace.
        const SMART_PER_NAMESPACE = 1 << 0;
        /// There is a command effects log.
        const COMMAND_EFFECTS = 1 << 1;
        /// Get Log Page takes an offset and a 32-bit length.
        const EXTENDED_DATA = 1 << 2;
        /// There are telemetry logs.
        const TELEMETRY = 1 << 3;
        /// There is a persistent event log.
        const PERSISTENT_EVENTS = 1 << 4;
        /// Logs 00h, 12h and 13h exist, and log 05h gives each command's scope.
        const SUPPORT_LOGS = 1 << 5;
    }
}

flags! {
    /// Asymmetric namespace access capabilities (ANACAP).
    pub struct AnaCapabilities: u8 {
        /// The optimized state can be reported.
        const OPTIMIZED = 1 << 0;
        /// The non-optimized state can be reported.
        const NON_OPTIMIZED = 1 << 1;
        /// The inaccessible state can be reported.
        const INACCESSIBLE = 1 << 2;
        /// The persistent loss state can be reported.
        const PERSISTENT_LOSS = 1 << 3;
        /// The change state can be reported.
        const CHANGE = 1 << 4;
        /// An attached namespace never changes its group.
        const STATIC_GROUP_ID = 1 << 6;
        /// Namespace Management can name a group.
        const NONZERO_GROUP_ID = 1 << 7;
    }
}

flags! {
    /// Optional NVM commands and features (ONCS).
    pub struct OptionalNvmCommands: u16 {
        /// Compare.
        const COMPARE = 1 << 0;
        /// Write Uncorrectable.
        const WRITE_UNCORRECTABLE = 1 << 1;
        /// Dataset Management.
        const DATASET_MANAGEMENT = 1 << 2;
        /// Write Zeroes.
        const WRITE_ZEROES = 1 << 3;
        /// The save and select fields of Set and Get Features.
        const SAVE_AND_SELECT = 1 << 4;
        /// Reservations.
        const RESERVATIONS = 1 << 5;
        /// The Timestamp feature.
        const TIMESTAMP = 1 << 6;
        /// Verify.
        const VERIFY = 1 << 7;
        /// Copy.
        const COPY = 1 << 8;
        /// A Copy is as atomic as one write of all its blocks (NVMCSA).
        const COPY_SINGLE_ATOMICITY = 1 << 9;
        /// Every Copy within the subsystem is fast (NVMAFC).
        const ALL_FAST_COPY = 1 << 10;
    }
}

flags! {
    /// Fused operations (FUSES).
    pub struct FusedOperations: u16 {
        /// Compare, then Write.
        const COMPARE_AND_WRITE = 1 << 0;
    }
}

flags! {
    /// The volatile write cache, and what Flush does with the broadcast NSID (VWC).
    pub struct WriteCache: u8 {
        /// There is a volatile write cache.
        const PRESENT = 1 << 0;
        /// Alone, says that a Flush of all namespaces is refused.
        const REPORTS_BROADCAST_FLUSH = 0b10 << 1;
        /// A Flush of all namespaces works.
        const BROADCAST_FLUSH = 0b11 << 1;
    }
}

flags! {
    /// Source range formats of Copy (OCFS).
    pub struct CopyFormats: u16 {
        /// [`CopyRange`](crate::nvm::CopyRange).
        const FORMAT_0 = 1 << 0;
        /// The format for 32-bit and 64-bit guards.
        const FORMAT_1 = 1 << 1;
        /// Format 0 with a source namespace.
        const FORMAT_2 = 1 << 2;
        /// Format 1 with a source namespace.
        const FORMAT_3 = 1 << 3;
    }
}

flags! {
    /// SGL support (SGLS).
    pub struct SglSupport: u32 {
        /// SGLs work, with any alignment.
        const SUPPORTED = 1 << 0;
        /// SGLs work, if dword aligned. Excludes `SUPPORTED`.
        const DWORD_ALIGNED = 1 << 1;
        /// Keyed data block descriptors.
        const KEYED = 1 << 2;
        /// Bit bucket descriptors.
        const BIT_BUCKET = 1 << 16;
        /// An SGL may describe more than the command transfers.
        const LONGER_THAN_DATA = 1 << 18;
        /// An address may be an offset, as in-capsule data needs.
        const OFFSET = 1 << 20;
        /// Transport data block descriptors.
        const TRANSPORT = 1 << 21;
    }
}

flags! {
    /// Fabrics controller attributes (FCATT).
    pub struct FabricsAttributes: u8 {
        /// The subsystem uses the static controller model.
        const STATIC_CONTROLLERS = 1 << 0;
    }
}

flags! {
    /// Optional Fabrics commands (OFCS).
    pub struct FabricsCommands: u16 {
        /// Disconnect, which deletes one I/O queue.
        const DISCONNECT = 1 << 0;
    }
}

flags! {
    /// The kinds of Sanitize that work (SANICAP).
    pub struct SanitizeCapabilities: u32 {
        /// Crypto erase.
        const CRYPTO_ERASE = 1 << 0;
        /// Block erase.
        const BLOCK_ERASE = 1 << 1;
        /// Overwrite.
        const OVERWRITE = 1 << 2;
        /// The host cannot have blocks stay allocated (NDI).
        const NO_DEALLOCATE_INHIBITED = 1 << 29;
        /// Blocks that stay allocated are not changed afterwards (NODMMAS 01b).
        const MEDIA_NOT_MODIFIED = 1 << 30;
        /// They are (NODMMAS 10b). Excludes `MEDIA_NOT_MODIFIED`.
        const MEDIA_MODIFIED = 1 << 31;
    }
}

flags! {
    /// How far a Format NVM reaches (FNA).
    pub struct FormatAttributes: u8 {
        /// Formatting one namespace formats all.
        const FORMATS_ALL = 1 << 0;
        /// A secure erase of one erases all.
        const ERASES_ALL = 1 << 1;
        /// Cryptographic erase works.
        const CRYPTO_ERASE = 1 << 2;
        /// The broadcast NSID is refused.
        const NO_BROADCAST = 1 << 3;
    }
}

flags! {
    /// The states of [`WriteProtection`](crate::feature::WriteProtection) that work (NWPC).
    pub struct WriteProtectionCapabilities: u8 {
        /// Protected, and not protected.
        const BASIC = 1 << 0;
        /// Protected until the next power cycle.
        const UNTIL_POWER_CYCLE = 1 << 1;
        /// Protected for good.
        const PERMANENT = 1 << 2;
    }
}
