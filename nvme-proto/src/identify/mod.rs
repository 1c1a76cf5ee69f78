//! The structures that Identify returns.
//!
//! Fields have the specification's names and hold what the wire holds: one documented as
//! zero-based is one less than the true value. Reserved bytes are private, so start from
//! `default()` and assign.

mod controller;
mod controller_flags;
mod descriptor;
mod list;
mod namespace;

pub use controller::{CommandSetCombinations, IdentifyController, NvmController, PowerState};
pub use controller_flags::{
    AnaCapabilities, ControllerAttributes, ControllerType, CopyFormats, DiscoveryControllerType,
    FabricsAttributes, FabricsCommands, FormatAttributes, FusedOperations, LogPageAttributes,
    MultipathCapabilities, OptionalAdminCommands, OptionalEvents, OptionalNvmCommands,
    SanitizeCapabilities, SglSupport, WriteCache, WriteProtectionCapabilities,
};
pub use descriptor::{DescriptorList, NamespaceIdentifiers};
pub use list::{ControllerList, NamespaceList};
pub(crate) use namespace::format_index;
pub use namespace::{
    DeallocateFeatures, IdentifyNamespace, IndependentNamespace, LbaFormat, NamespaceAttributes,
    NamespaceFeatures, NamespaceSharing, NamespaceStatus, NvmNamespace, ReservationCapabilities,
};

/// The size of every Identify structure, in bytes.
pub const DATA_SIZE: usize = 4096;

code_field! {
    /// Which structure Identify returns: Controller or Namespace Structure.
    ///
    /// Base 2.2, figure 311, "Identify – CNS Values".
    pub struct Cns {
        /// [`IdentifyNamespace`].
        NAMESPACE = 0x00,
        /// [`IdentifyController`].
        CONTROLLER = 0x01,
        /// A [`NamespaceList`] of active namespaces.
        ACTIVE_NAMESPACES = 0x02,
        /// [`DescriptorList`].
        NAMESPACE_DESCRIPTORS = 0x03,
        /// [`NvmNamespace`] or [`ZonedNamespace`](crate::zoned::ZonedNamespace), by command set.
        COMMAND_SET_NAMESPACE = 0x05,
        /// [`NvmController`] or [`ZonedController`](crate::zoned::ZonedController), by command set.
        COMMAND_SET_CONTROLLER = 0x06,
        /// A [`NamespaceList`] of one command set's active namespaces.
        COMMAND_SET_ACTIVE_NAMESPACES = 0x07,
        /// [`IndependentNamespace`].
        INDEPENDENT_NAMESPACE = 0x08,
        /// A [`NamespaceList`] of allocated namespaces, attached or not.
        ALLOCATED_NAMESPACES = 0x10,
        /// [`IdentifyNamespace`] of an allocated namespace.
        ALLOCATED_NAMESPACE = 0x11,
        /// A [`ControllerList`] of those that a namespace is attached to.
        NAMESPACE_CONTROLLERS = 0x12,
        /// A [`ControllerList`] of the subsystem's I/O controllers.
        CONTROLLERS = 0x13,
        /// A [`NamespaceList`] of one command set's allocated namespaces.
        COMMAND_SET_ALLOCATED_NAMESPACES = 0x1a,
        /// Like `COMMAND_SET_NAMESPACE`, of an allocated namespace.
        COMMAND_SET_ALLOCATED_NAMESPACE = 0x1b,
        /// [`CommandSetCombinations`].
        COMMAND_SET_COMBINATIONS = 0x1c,
        /// [`IndependentNamespace`] of an allocated namespace.
        INDEPENDENT_ALLOCATED_NAMESPACE = 0x1f,
    }
}

code_field! {
    /// An I/O command set (CSI).
    ///
    /// Base 2.2, figure 312, "Command Set Identifiers".
    pub struct CommandSetId {
        /// Logical blocks.
        NVM = 0,
        /// Keys and values.
        KEY_VALUE = 1,
        /// Zoned namespaces.
        ZONED = 2,
    }
}
