//! Logs that list what a controller supports.

use crate::reserved::Reserved;
use crate::{Flags32, Le32};

flags! {
    /// How a log page is supported. The high half is specific to the page.
    ///
    /// Base 2.2, figure 205, "LID Supported and Effects Data Structure".
    pub struct LogSupport: u32 {
        /// The page exists (LSUPP).
        const SUPPORTED = 1 << 0;
        /// Its offset may be an index (IOS).
        const INDEX_OFFSET = 1 << 1;
    }
}

impl LogSupport {
    /// The half that is specific to the page (LIDSP).
    pub const fn specific(self) -> u16 {
        (self.bits() >> 16) as u16
    }

    /// Replaces [`specific`](Self::specific).
    #[must_use]
    pub const fn with_specific(self, specific: u16) -> Self {
        Self::from_bits_retain(self.bits() & 0xffff | (specific as u32) << 16)
    }
}

wire_struct! {
    /// The Supported Log Pages log (00h).
    ///
    /// Base 2.2, figure 204, "Supported Log Pages Log Page".
    pub struct SupportedLogPages: 1024 {
        /// Indexed by [`LogId`](super::LogId).
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub logs: [Flags32<LogSupport>; 256],
    }
}

flags! {
    /// Whether a command is supported, and what it may change.
    ///
    /// Base 2.2, figure 211, "Commands Supported and Effects Data Structure".
    pub struct CommandEffects: u32 {
        /// The command exists (CSUPP).
        const SUPPORTED = 1 << 0;
        /// It may change user data (LBCC).
        const CHANGES_BLOCKS = 1 << 1;
        /// It may change a namespace's capabilities (NCC).
        const CHANGES_NAMESPACE = 1 << 2;
        /// It may add or remove namespaces (NIC).
        const CHANGES_INVENTORY = 1 << 3;
        /// It may change the controller's capabilities (CCC).
        const CHANGES_CONTROLLER = 1 << 4;
        /// No other command to its namespace should be outstanding.
        const EXCLUSIVE_IN_NAMESPACE = 1 << 16;
        /// No other command to any namespace should be outstanding.
        const EXCLUSIVE_IN_CONTROLLER = 1 << 17;
        /// It takes a UUID index.
        const UUID_SELECTION = 1 << 19;
        /// It may affect a namespace.
        const NAMESPACE_SCOPE = 1 << 20;
        /// It may affect the controller.
        const CONTROLLER_SCOPE = 1 << 21;
        /// It may affect the whole subsystem.
        const SUBSYSTEM_SCOPE = 1 << 25;
    }
}

wire_struct! {
    /// The Commands Supported and Effects log (05h).
    ///
    /// Base 2.2, figure 210, "Commands Supported and Effects Log Page".
    pub struct CommandEffectsLog: 4096 {
        /// Admin commands, indexed by opcode.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub acs: [Flags32<CommandEffects>; 256],
        /// I/O commands, indexed by opcode.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub iocs: [Flags32<CommandEffects>; 256],
        reserved0: Reserved<2048>,
    }
}

flags! {
    /// Whether a feature is supported, and what setting it may change.
    ///
    /// Base 2.2, figure 263, "FID Supported and Effects Data Structure".
    pub struct FeatureEffects: u32 {
        /// The feature exists (FSUPP).
        const SUPPORTED = 1 << 0;
        /// It may change user data (UDCC).
        const CHANGES_USER_DATA = 1 << 1;
        /// It may change a namespace's capabilities (NCC).
        const CHANGES_NAMESPACE = 1 << 2;
        /// It may add or remove namespaces (NIC).
        const CHANGES_INVENTORY = 1 << 3;
        /// It may change the controller's capabilities (CCC).
        const CHANGES_CONTROLLER = 1 << 4;
        /// It takes a UUID index.
        const UUID_SELECTION = 1 << 19;
        /// It is kept per namespace.
        const NAMESPACE_SCOPE = 1 << 20;
        /// It is kept per controller.
        const CONTROLLER_SCOPE = 1 << 21;
        /// It is kept per subsystem.
        const SUBSYSTEM_SCOPE = 1 << 25;
    }
}

wire_struct! {
    /// The Feature Identifiers Supported and Effects log (12h).
    ///
    /// Base 2.2, figure 262, "Feature Identifiers Effects Log Page".
    pub struct FeatureEffectsLog: 1024 {
        /// Indexed by [`FeatureId`](crate::feature::FeatureId).
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub features: [Flags32<FeatureEffects>; 256],
    }
}

wire_struct! {
    /// The NVMe-MI Commands Supported and Effects log (13h).
    ///
    /// Base 2.2, figure 264, "NVMe-MI Commands Supported and Effects Log Page".
    pub struct MiCommandEffectsLog: 4096 {
        /// Indexed by NVMe-MI opcode. Bit 0 says that the command exists.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub commands: [Le32; 256],
        reserved0: Reserved<3072>,
    }
}
