//! Structures that describe a controller.

use super::{
    AnaCapabilities, ControllerAttributes, ControllerType, CopyFormats, DiscoveryControllerType,
    FabricsAttributes, FabricsCommands, FusedOperations, LogPageAttributes, MultipathCapabilities,
    OptionalAdminCommands, OptionalEvents, OptionalNvmCommands, SglSupport, WriteCache,
};
use crate::reserved::Reserved;
use crate::{Ascii, Flags16, Flags32, Le16, Le32, Le64, Le128};

wire_struct! {
    /// Identify Controller (CNS 01h).
    ///
    /// Base 2.2, figure 313, "Identify Controller Data Structure, I/O Command Set Independent".
    pub struct IdentifyController: 4096 {
        /// PCI vendor identifier.
        pub vid: Le16,
        /// PCI subsystem vendor identifier.
        pub ssvid: Le16,
        /// Serial number of the subsystem.
        pub sn: Ascii<20>,
        /// Model number.
        pub mn: Ascii<40>,
        /// Firmware revision.
        pub fr: Ascii<8>,
        /// Recommended arbitration burst, as a power of two.
        pub rab: u8,
        /// The vendor's IEEE OUI, least significant byte first.
        pub ieee: [u8; 3],
        /// Multipath and namespace sharing capabilities.
        pub cmic: MultipathCapabilities,
        /// Largest data transfer, as a power of two of the minimum page size; 0 for no limit.
        pub mdts: u8,
        /// Controller identifier.
        pub cntlid: Le16,
        /// The [`Version`](crate::register::Version) property.
        pub ver: Le32,
        /// Microseconds to resume from runtime D3.
        pub rtd3r: Le32,
        /// Microseconds to enter runtime D3.
        pub rtd3e: Le32,
        /// Optional asynchronous events.
        pub oaes: Flags32<OptionalEvents>,
        /// Controller attributes.
        pub ctratt: Flags32<ControllerAttributes>,
        /// Read recovery levels supported.
        pub rrls: Le16,
        reserved0: Reserved<9>,
        /// Controller type.
        pub cntrltype: ControllerType,
        /// Identifier of the field replaceable unit.
        pub fguid: [u8; 16],
        /// Command retry delay times, in units of 100 ms.
        pub crdt: [Le16; 3],
        reserved1: Reserved<1>,
        /// Controller instance uniquifier, which changes each time that the controller is enabled.
        /// 0 if it cannot be the object of a Cross-Controller Reset.
        pub ciu: u8,
        /// Controller instance random number, which changes with `ciu`.
        pub cirn: Le64,
        reserved8: Reserved<109>,
        /// NVM subsystem report.
        pub nvmsr: u8,
        /// Vital product data write cycle information.
        pub vwci: u8,
        /// Management endpoint capabilities.
        pub mec: u8,
        /// Optional admin commands.
        pub oacs: Flags16<OptionalAdminCommands>,
        /// Abort commands that may be outstanding, zero-based.
        pub acl: u8,
        /// Asynchronous Event Requests that may be outstanding, zero-based.
        pub aerl: u8,
        /// Firmware updates: bit 0 makes slot 1 read-only, bits 3:1 count the slots.
        pub frmw: u8,
        /// Log page attributes.
        pub lpa: LogPageAttributes,
        /// Entries in the error log, zero-based.
        pub elpe: u8,
        /// Power states, zero-based.
        pub npss: u8,
        /// Format of vendor specific admin commands.
        pub avscc: u8,
        /// Autonomous power state transition attributes.
        pub apsta: u8,
        /// Warning temperature, in kelvins.
        pub wctemp: Le16,
        /// Critical temperature, in kelvins.
        pub cctemp: Le16,
        /// Longest firmware activation, in units of 100 ms.
        pub mtfa: Le16,
        /// Preferred host memory buffer size, in units of 4 KiB.
        pub hmpre: Le32,
        /// Least host memory buffer size, in units of 4 KiB.
        pub hmmin: Le32,
        /// Total capacity, in bytes.
        pub tnvmcap: Le128,
        /// Unallocated capacity, in bytes.
        pub unvmcap: Le128,
        /// Replay protected memory block support.
        pub rpmbs: Le32,
        /// Minutes that an extended self-test takes.
        pub edstt: Le16,
        /// Self-test options.
        pub dsto: u8,
        /// Firmware update granularity, in units of 4 KiB.
        pub fwug: u8,
        /// Granularity of the keep-alive timer, in units of 100 ms.
        pub kas: Le16,
        /// Host controlled thermal management attributes.
        pub hctma: Le16,
        /// Lowest thermal management temperature, in kelvins.
        pub mntmt: Le16,
        /// Highest thermal management temperature, in kelvins.
        pub mxtmt: Le16,
        /// The bits of [`SanitizeCapabilities`](super::SanitizeCapabilities).
        pub sanicap: Le32,
        /// Least size of a host memory buffer descriptor entry, in units of 4 KiB.
        pub hmminds: Le32,
        /// Most host memory buffer descriptor entries.
        pub hmmaxd: Le16,
        /// Highest NVM set identifier.
        pub nsetidmax: Le16,
        /// Highest endurance group identifier.
        pub endgidmax: Le16,
        /// Longest ANA transition, in seconds.
        pub anatt: u8,
        /// ANA capabilities.
        pub anacap: AnaCapabilities,
        /// Highest ANA group identifier.
        pub anagrpmax: Le32,
        /// Most ANA groups.
        pub nanagrpid: Le32,
        /// Size of the persistent event log, in units of 64 KiB.
        pub pels: Le32,
        /// Domain identifier.
        pub domainid: Le16,
        reserved2: Reserved<10>,
        /// Largest endurance group, in bytes.
        pub megcap: Le128,
        reserved3: Reserved<2>,
        /// Command quiesce time: the milliseconds for which commands may still take effect after
        /// the keep-alive timer has expired. 0 if it is not reported.
        pub cqt: Le16,
        reserved7: Reserved<124>,
        /// Largest and required submission entry size, a power of two in each nibble: 66h.
        pub sqes: u8,
        /// Largest and required completion entry size, a power of two in each nibble: 44h.
        pub cqes: u8,
        /// Most commands outstanding on one queue.
        pub maxcmd: Le16,
        /// Highest valid namespace identifier.
        pub nn: Le32,
        /// Optional NVM commands.
        pub oncs: Flags16<OptionalNvmCommands>,
        /// Fused operations.
        pub fuses: Flags16<FusedOperations>,
        /// The bits of [`FormatAttributes`](super::FormatAttributes).
        pub fna: u8,
        /// Volatile write cache.
        pub vwc: WriteCache,
        /// Blocks written atomically in normal operation, zero-based.
        pub awun: Le16,
        /// Blocks written atomically across a power failure, zero-based.
        pub awupf: Le16,
        /// Format of vendor specific I/O commands.
        pub icsvscc: u8,
        /// The bits of [`WriteProtectionCapabilities`](super::WriteProtectionCapabilities).
        pub nwpc: u8,
        /// Blocks in an atomic Compare and Write, zero-based.
        pub acwu: Le16,
        /// Copy descriptor formats.
        pub ocfs: Flags16<CopyFormats>,
        /// SGL support.
        pub sgls: Flags32<SglSupport>,
        /// Most namespaces; 0 leaves the limit to `nn`.
        pub mnan: Le32,
        /// Most namespace attachments in the domain.
        pub maxdna: Le128,
        /// Most namespaces attached to this controller.
        pub maxcna: Le32,
        reserved4: Reserved<204>,
        /// The subsystem's NQN, in UTF-8 and ended by a NUL.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub subnqn: [u8; 256],
        reserved5: Reserved<768>,
        /// Largest I/O command capsule, entry included, in units of 16 bytes.
        pub ioccsz: Le32,
        /// Largest I/O response capsule, in units of 16 bytes.
        pub iorcsz: Le32,
        /// Offset of in-capsule data after the entry, in units of 16 bytes.
        pub icdoff: Le16,
        /// Fabrics controller attributes.
        pub fcatt: FabricsAttributes,
        /// Most SGL data block descriptors in a capsule; 0 for no limit.
        pub msdbd: u8,
        /// Optional Fabrics commands.
        pub ofcs: Flags16<FabricsCommands>,
        /// Discovery controller type.
        pub dctype: DiscoveryControllerType,
        /// Most Cross-Controller Resets that it can have in progress; 0 if it takes none.
        pub ccrl: u8,
        reserved6: Reserved<240>,
        /// Power states.
        pub psd: [PowerState; 32],
        /// Vendor specific.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub vs: [u8; 1024],
    }
}

wire_struct! {
    /// A power state descriptor.
    ///
    /// Base 2.2, figure 314, "Power State Descriptor Data Structure".
    pub struct PowerState: 32 {
        /// Greatest power, in units of 0.01 W unless `flags` says otherwise.
        pub mp: Le16,
        reserved0: Reserved<1>,
        /// Bit 0 scales `mp` to 0.0001 W; bit 1 marks a state that does no I/O.
        pub flags: u8,
        /// Entry latency, in microseconds.
        pub enlat: Le32,
        /// Exit latency, in microseconds.
        pub exlat: Le32,
        /// Rank by read throughput.
        pub rrt: u8,
        /// Rank by read latency.
        pub rrl: u8,
        /// Rank by write throughput.
        pub rwt: u8,
        /// Rank by write latency.
        pub rwl: u8,
        /// Idle power.
        pub idlp: Le16,
        /// Scale of the idle power.
        pub ips: u8,
        reserved1: Reserved<1>,
        /// Active power.
        pub actp: Le16,
        /// Workload and scale of the active power.
        pub apws: u8,
        reserved2: Reserved<9>,
    }
}

wire_struct! {
    /// Limits of the NVM command set (CNS 06h). Zero reports no limit.
    ///
    /// NVM 1.1, figure 120, "I/O Command Set Specific Identify Controller Data Structure for the
    /// NVM Command Set".
    pub struct NvmController: 4096 {
        /// Largest Verify, as a power of two of the minimum page size.
        pub vsl: u8,
        /// Largest Write Zeroes, in the same unit.
        pub wzsl: u8,
        /// Largest Write Uncorrectable, in the same unit.
        pub wusl: u8,
        /// Most ranges in a Dataset Management command.
        pub dmrl: u8,
        /// Most blocks in one of its ranges.
        pub dmrsl: Le32,
        /// Most blocks in all of its ranges.
        pub dmsl: Le64,
        reserved0: Reserved<2>,
        /// Optional admin commands. Bit 0: Get LBA Status lists allocated blocks.
        pub aocs: Le16,
        reserved1: Reserved<4076>,
    }
}

wire_struct! {
    /// The I/O command sets that can be enabled together (CNS 1Ch).
    ///
    /// Base 2.2, figure 328, "Identify I/O Command Set Data Structure".
    pub struct CommandSetCombinations: 4096 {
        /// Each combination has one bit per [`CommandSetId`](super::CommandSetId).
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub iocsc: [Le64; 512],
    }
}
