//! Admin commands.
//!
//! [`AdminCommand`] has those that every controller on a fabric takes. Each of the others is parsed
//! by its own type, once the opcode is known.

mod erase;
mod lba_status;
mod namespace;

pub use erase::{FormatNvm, Sanitize, SanitizeAction, SecureErase};
pub use lba_status::{
    GetLbaStatus, LbaStatusAction, LbaStatusCompletion, LbaStatusDescriptor, LbaStatusHeader,
};
pub use namespace::{
    AttachmentAction, ManagementAction, NamespaceAttachment, NamespaceManagement, NewNamespace,
};

use crate::bits::{bytes_to_numd, extract, numd_to_bytes};
use crate::command::Rest;
use crate::feature::FeatureId;
use crate::identify::{self, Cns, CommandSetId};
use crate::log::LogId;
use crate::{CommandError, CommandId, ControllerId, Nsid, Opcode, QueueId, SubmissionEntry};

/// The checked meaning of an entry on the admin queue.
///
/// Base 2.2, section 5, "Admin Command Set".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AdminCommand {
    /// Identify.
    Identify(Identify),
    /// Get Log Page.
    GetLogPage(GetLogPage),
    /// Get Features.
    GetFeatures(GetFeatures),
    /// Set Features.
    SetFeatures(SetFeatures),
    /// Abort.
    Abort(Abort),
    /// Asynchronous Event Request. Its result is an [`AsyncEvent`](crate::event::AsyncEvent).
    AsyncEventRequest,
    /// Keep Alive.
    KeepAlive,
    /// Discovery Information Management. `nvmeof-discovery` has its data.
    DiscoveryInformation(DiscoveryTask),
    /// Cross-Controller Reset.
    CrossControllerReset(CrossControllerReset),
}

impl AdminCommand {
    /// Decodes the opcode, namespace and command dwords. The data pointer and FUSE are left to the caller.
    ///
    /// # Errors
    /// Invalid Command Opcode for any other command, Fabrics ones included. Invalid Field for a
    /// reserved value or a log offset that is not dword aligned.
    pub fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        Ok(match entry.opcode() {
            Opcode::IDENTIFY => Self::Identify(Identify::parse(entry)?),
            Opcode::GET_LOG_PAGE => Self::GetLogPage(GetLogPage::parse(entry)?),
            Opcode::GET_FEATURES => Self::GetFeatures(GetFeatures::parse(entry)?),
            Opcode::SET_FEATURES => Self::SetFeatures(SetFeatures::parse(entry)?),
            Opcode::ABORT => Self::Abort(Abort::parse(entry)?),
            Opcode::ASYNC_EVENT_REQUEST => Self::AsyncEventRequest,
            Opcode::KEEP_ALIVE => Self::KeepAlive,
            Opcode::DISCOVERY_INFORMATION_MANAGEMENT => {
                Self::DiscoveryInformation(entry.field(10, 0..=3)?)
            }
            Opcode::CROSS_CONTROLLER_RESET => {
                Self::CrossControllerReset(CrossControllerReset::parse(entry)?)
            }
            _ => return Err(CommandError::INVALID_OPCODE),
        })
    }

    /// Encodes the command. The caller adds the command identifier and the data pointer.
    pub fn emit(&self) -> SubmissionEntry {
        match self {
            Self::Identify(command) => command.emit(),
            Self::GetLogPage(command) => command.emit(),
            Self::GetFeatures(command) => command.emit(),
            Self::SetFeatures(command) => command.emit(),
            Self::Abort(command) => command.emit(),
            Self::AsyncEventRequest => SubmissionEntry::new(Opcode::ASYNC_EVENT_REQUEST),
            Self::KeepAlive => SubmissionEntry::new(Opcode::KEEP_ALIVE),
            Self::DiscoveryInformation(task) => {
                let mut entry = SubmissionEntry::new(Opcode::DISCOVERY_INFORMATION_MANAGEMENT);
                entry.set_field(10, 0..=3, *task);
                entry
            }
            Self::CrossControllerReset(command) => command.emit(),
        }
    }

    /// How many bytes the command transfers, or `None` if only its data pointer tells: for a
    /// feature that this crate does not know, and for Discovery Information Management.
    pub fn data_length(&self) -> Option<u64> {
        match self {
            Self::Identify(_) => Some(identify::DATA_SIZE as u64),
            Self::GetLogPage(command) => Some(numd_to_bytes(bytes_to_numd(command.length))),
            Self::GetFeatures(GetFeatures { select: Select::Capabilities, .. }) => Some(0),
            Self::GetFeatures(command) => command.feature.data_length(command.value),
            Self::SetFeatures(command) => command.feature.data_length(command.value),
            Self::Abort(_)
            | Self::AsyncEventRequest
            | Self::KeepAlive
            | Self::CrossControllerReset(_) => Some(0),
            Self::DiscoveryInformation(_) => None,
        }
    }
}

command! {
    /// Reads one of the structures in [`identify`].
    ///
    /// Base 2.2, section 5.1.13, "Identify command".
    #[derive(Default)]
    pub struct Identify: IDENTIFY {
        /// Which structure.
        pub cns: Cns = cdw(10, 0..=7),
        /// The namespace to describe, or the one after which a list starts.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// The controller, for the structures that take one (CNTID).
        pub controller_id: ControllerId = cdw(10, 16..=31),
        /// CNS specific identifier.
        pub specific_id: u16 = cdw(11, 0..=15),
        /// The command set, for the structures that take one.
        pub csi: CommandSetId = cdw(11, 24..=31),
        /// An index into the UUID list, of seven bits; 0 for none.
        pub uuid_index: u8 = cdw(14, 0..=6),
    }
}

impl Identify {
    /// Asks for `cns`, in the NVM command set.
    pub fn new(cns: Cns, nsid: Nsid) -> Self {
        Self { cns, nsid, ..Self::default() }
    }
}

command! {
    /// Reads part of a log page.
    ///
    /// Base 2.2, section 5.1.12, "Get Log Page command".
    #[derive(Default)]
    pub struct GetLogPage: GET_LOG_PAGE {
        /// Which page.
        pub log: LogId = cdw(10, 0..=7),
        /// The namespace, for pages that are kept per namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// Bytes to read, from 4 to 16 GiB. Encoding rounds up to whole dwords.
        pub length: u64 = cdw(10, 16..=47, numd_to_bytes, bytes_to_numd),
        /// Where to start: a multiple of 4 bytes, or the index of an entry.
        pub offset: u64 = cdw(12, 0..=63),
        /// Whether `offset` counts entries (OT).
        pub offset_is_index: bool = cdw(14, 23..=23),
        /// Leaves the page's asynchronous event pending (RAE).
        pub retain_event: bool = cdw(10, 15..=15),
        /// Log specific parameter (LSP), of seven bits.
        pub specific_parameter: u8 = cdw(10, 8..=14),
        /// Log specific identifier (LSI).
        pub specific_id: u16 = cdw(11, 16..=31),
        /// The command set, for pages that depend on one.
        pub csi: CommandSetId = cdw(14, 24..=31),
        /// An index into the UUID list, of seven bits; 0 for none.
        pub uuid_index: u8 = cdw(14, 0..=6),
    }
    checked by refuse_unaligned_offset
}

impl GetLogPage {
    /// Asks for the first `length` bytes of `log`.
    pub fn new(log: LogId, nsid: Nsid, length: u64) -> Self {
        Self { log, nsid, length, ..Self::default() }
    }
}

fn refuse_unaligned_offset(entry: &SubmissionEntry) -> Result<(), CommandError> {
    let is_index: bool = extract(entry.cdw14(), 23..=23);
    let is_valid = is_index || entry.cdw12().is_multiple_of(4);
    if is_valid { Ok(()) } else { Err(CommandError::invalid_bits(12, 0)) }
}

/// Which of a feature's values to read (SEL).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Select {
    /// The one in force.
    #[default]
    Current = 0,
    /// The one that it has unless set.
    Default = 1,
    /// The one that outlasts a reset.
    Saved = 2,
    /// Its [`FeatureCapabilities`](crate::feature::FeatureCapabilities).
    Capabilities = 3,
}

enum_field!(Select: Current, Default, Saved, Capabilities);

command! {
    /// Reads a [`feature`](crate::feature).
    ///
    /// Base 2.2, section 5.1.11, "Get Features command".
    #[derive(Default)]
    pub struct GetFeatures: GET_FEATURES {
        /// Which feature.
        pub feature: FeatureId = cdw(10, 0..=7),
        /// The namespace, for features that are kept per namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// Which of its values.
        pub select: Select = cdw(10, 8..=10),
        /// Dword 11, with which some features choose a sensor or a format.
        pub value: u32 = cdw(11, 0..=31),
        /// An index into the UUID list, of seven bits; 0 for none.
        pub uuid_index: u8 = cdw(14, 0..=6),
    }
}

impl GetFeatures {
    /// Asks for the current value of a controller's feature.
    pub fn new(feature: FeatureId) -> Self {
        Self { feature, ..Self::default() }
    }
}

command! {
    /// Changes a [`feature`](crate::feature).
    ///
    /// Base 2.2, section 5.1.25, "Set Features command".
    #[derive(Default)]
    pub struct SetFeatures: SET_FEATURES {
        /// Which feature.
        pub feature: FeatureId = cdw(10, 0..=7),
        /// The namespace, for features that are kept per namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// Whether the value is to outlast a reset (SV).
        pub save: bool = cdw(10, 31..=31),
        /// Dword 11: the new value.
        pub value: u32 = cdw(11, 0..=31),
        /// An index into the UUID list, of seven bits; 0 for none.
        pub uuid_index: u8 = cdw(14, 0..=6),
    }
}

impl SetFeatures {
    /// Sets a controller's feature without saving it.
    pub fn new(feature: FeatureId, value: u32) -> Self {
        Self { feature, value, ..Self::default() }
    }
}

command! {
    /// Asks the controller to give up an outstanding command.
    ///
    /// Base 2.2, section 5.1.1, "Abort command".
    pub struct Abort: ABORT {
        /// The queue that the command was sent on.
        pub sq_id: QueueId = cdw(10, 0..=15),
        /// The command.
        pub command_id: CommandId = cdw(10, 16..=31),
    }
}

impl Abort {
    /// The bit that is set in the result if the command was not aborted.
    pub const NOT_ABORTED: u32 = 1;

    /// Names the command `command_id` on the queue `sq_id`.
    pub const fn new(sq_id: QueueId, command_id: CommandId) -> Self {
        Self { sq_id, command_id, rest: Rest::NONE }
    }
}

command! {
    /// Asks a controller to stop another one of its subsystem, which the host cannot reach (TP 8028).
    ///
    /// Unless the result says that this is over, [`LogId::CROSS_CONTROLLER_RESET`] says when it is.
    #[doc(alias = "CCR")]
    pub struct CrossControllerReset: CROSS_CONTROLLER_RESET {
        /// The controller to stop (ICID).
        pub impacted: ControllerId = cdw(10, 0..=15),
        /// Its instance uniquifier, from Identify Controller.
        pub ciu: u8 = cdw(10, 16..=23),
        /// Its instance random number, from Identify Controller.
        pub cirn: u64 = cdw(12, 0..=63),
    }
}

impl CrossControllerReset {
    /// The bit that is set in the result if the controller has stopped already (IRS).
    pub const IMMEDIATE_SUCCESS: u32 = 1;

    /// Names one instance of the controller `impacted`.
    pub const fn new(impacted: ControllerId, ciu: u8, cirn: u64) -> Self {
        Self { impacted, ciu, cirn, rest: Rest::NONE }
    }
}

/// What Discovery Information Management does with the entries in its data (TAS).
///
/// Base 2.2, figure 497, "Discovery Information Management – Command Dword 10".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "DIM")]
pub enum DiscoveryTask {
    /// Adds each entry, or replaces the one that has its key.
    Register = 0,
    /// Removes the entries that have these keys.
    Deregister = 1,
    /// Replaces the entry that has the key of the first with the second, in one step.
    Update = 2,
}

enum_field!(DiscoveryTask: Register, Deregister, Update);
