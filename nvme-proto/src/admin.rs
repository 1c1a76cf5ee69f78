//! Admin commands.

use crate::bits::{bytes_to_numd, extract, join, numd_to_bytes, place};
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
            Opcode::IDENTIFY => Self::Identify(Identify::parse(entry)),
            Opcode::GET_LOG_PAGE => Self::GetLogPage(GetLogPage::parse(entry)?),
            Opcode::GET_FEATURES => Self::GetFeatures(GetFeatures::parse(entry)?),
            Opcode::SET_FEATURES => Self::SetFeatures(SetFeatures::parse(entry)),
            Opcode::ABORT => Self::Abort(Abort::parse(entry)),
            Opcode::ASYNC_EVENT_REQUEST => Self::AsyncEventRequest,
            Opcode::KEEP_ALIVE => Self::KeepAlive,
            Opcode::DISCOVERY_INFORMATION_MANAGEMENT => {
                Self::DiscoveryInformation(DiscoveryTask::parse(entry)?)
            }
            Opcode::CROSS_CONTROLLER_RESET => {
                Self::CrossControllerReset(CrossControllerReset::parse(entry))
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
            Self::DiscoveryInformation(task) => task.emit(),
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

/// Reads one of the structures in [`identify`].
///
/// Base 2.2, section 5.1.13, "Identify command".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Identify {
    /// Which structure.
    pub cns: Cns,
    /// The namespace to describe, or the one after which a list starts.
    pub nsid: Nsid,
    /// The controller, for the structures that take one (CNTID).
    pub controller_id: ControllerId,
    /// CNS specific identifier.
    pub specific_id: u16,
    /// The command set, for the structures that take one.
    pub csi: CommandSetId,
    /// An index into the UUID list, of seven bits; 0 for none.
    pub uuid_index: u8,
}

impl Identify {
    /// Asks for `cns`, in the NVM command set.
    pub fn new(cns: Cns, nsid: Nsid) -> Self {
        Self { cns, nsid, ..Self::default() }
    }

    fn parse(entry: &SubmissionEntry) -> Self {
        Self {
            cns: extract(entry.cdw10(), 0..=7),
            nsid: entry.nsid(),
            controller_id: ControllerId(extract(entry.cdw10(), 16..=31)),
            specific_id: extract(entry.cdw11(), 0..=15),
            csi: extract(entry.cdw11(), 24..=31),
            uuid_index: extract(entry.cdw14(), 0..=6),
        }
    }

    fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_namespace(Opcode::IDENTIFY, self.nsid);
        entry.set_cdw10(place(self.cns, 0..=7) | place(self.controller_id.0, 16..=31));
        entry.set_cdw11(place(self.specific_id, 0..=15) | place(self.csi, 24..=31));
        entry.set_cdw14(place(self.uuid_index, 0..=6));
        entry
    }
}

/// Reads part of a log page.
///
/// Base 2.2, section 5.1.12, "Get Log Page command".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct GetLogPage {
    /// Which page.
    pub log: LogId,
    /// The namespace, for pages that are kept per namespace.
    pub nsid: Nsid,
    /// Bytes to read, from 4 to 16 GiB. Encoding rounds up to whole dwords.
    pub length: u64,
    /// Where to start: a multiple of 4 bytes, or the index of an entry.
    pub offset: u64,
    /// Whether `offset` counts entries (OT).
    pub offset_is_index: bool,
    /// Leaves the page's asynchronous event pending (RAE).
    pub retain_event: bool,
    /// Log specific parameter (LSP), of seven bits.
    pub specific_parameter: u8,
    /// Log specific identifier (LSI).
    pub specific_id: u16,
    /// The command set, for pages that depend on one.
    pub csi: CommandSetId,
    /// An index into the UUID list, of seven bits; 0 for none.
    pub uuid_index: u8,
}

impl GetLogPage {
    /// Asks for the first `length` bytes of `log`.
    pub fn new(log: LogId, nsid: Nsid, length: u64) -> Self {
        Self { log, nsid, length, ..Self::default() }
    }

    fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        let offset = join(entry.cdw12(), entry.cdw13());
        let offset_is_index: bool = extract(entry.cdw14(), 23..=23);
        if !offset_is_index && !offset.is_multiple_of(4) {
            return Err(CommandError::invalid_bits(12, 0));
        }
        Ok(Self {
            log: extract(entry.cdw10(), 0..=7),
            nsid: entry.nsid(),
            length: numd_to_bytes(extract(join(entry.cdw10(), entry.cdw11()), 16..=47)),
            offset,
            offset_is_index,
            retain_event: extract(entry.cdw10(), 15..=15),
            specific_parameter: extract(entry.cdw10(), 8..=14),
            specific_id: extract(entry.cdw11(), 16..=31),
            csi: extract(entry.cdw14(), 24..=31),
            uuid_index: extract(entry.cdw14(), 0..=6),
        })
    }

    fn emit(&self) -> SubmissionEntry {
        let numd = bytes_to_numd(self.length);
        let mut entry = SubmissionEntry::for_namespace(Opcode::GET_LOG_PAGE, self.nsid);
        entry.set_cdw10(
            place(self.log, 0..=7)
                | place(self.specific_parameter, 8..=14)
                | place(self.retain_event, 15..=15)
                | place(numd, 16..=31),
        );
        entry.set_cdw11(place(numd >> 16, 0..=15) | place(self.specific_id, 16..=31));
        entry.set_cdw12(self.offset as u32);
        entry.set_cdw13((self.offset >> 32) as u32);
        entry.set_cdw14(
            place(self.uuid_index, 0..=6)
                | place(self.offset_is_index, 23..=23)
                | place(self.csi, 24..=31),
        );
        entry
    }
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

/// Reads a [`feature`](crate::feature).
///
/// Base 2.2, section 5.1.11, "Get Features command".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct GetFeatures {
    /// Which feature.
    pub feature: FeatureId,
    /// The namespace, for features that are kept per namespace.
    pub nsid: Nsid,
    /// Which of its values.
    pub select: Select,
    /// Dword 11, with which some features choose a sensor or a format.
    pub value: u32,
    /// An index into the UUID list, of seven bits; 0 for none.
    pub uuid_index: u8,
}

impl GetFeatures {
    /// Asks for the current value of a controller's feature.
    pub fn new(feature: FeatureId) -> Self {
        Self { feature, ..Self::default() }
    }

    fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        let select = match extract::<u8>(entry.cdw10(), 8..=10) {
            0 => Select::Current,
            1 => Select::Default,
            2 => Select::Saved,
            3 => Select::Capabilities,
            _ => return Err(CommandError::invalid_bits(10, 8)),
        };
        Ok(Self {
            feature: extract(entry.cdw10(), 0..=7),
            nsid: entry.nsid(),
            select,
            value: entry.cdw11(),
            uuid_index: extract(entry.cdw14(), 0..=6),
        })
    }

    fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_namespace(Opcode::GET_FEATURES, self.nsid);
        entry.set_cdw10(place(self.feature, 0..=7) | place(self.select as u8, 8..=10));
        entry.set_cdw11(self.value);
        entry.set_cdw14(place(self.uuid_index, 0..=6));
        entry
    }
}

/// Changes a [`feature`](crate::feature).
///
/// Base 2.2, section 5.1.25, "Set Features command".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SetFeatures {
    /// Which feature.
    pub feature: FeatureId,
    /// The namespace, for features that are kept per namespace.
    pub nsid: Nsid,
    /// Whether the value is to outlast a reset (SV).
    pub save: bool,
    /// Dword 11: the new value.
    pub value: u32,
    /// An index into the UUID list, of seven bits; 0 for none.
    pub uuid_index: u8,
}

impl SetFeatures {
    /// Sets a controller's feature without saving it.
    pub fn new(feature: FeatureId, value: u32) -> Self {
        Self { feature, value, ..Self::default() }
    }

    fn parse(entry: &SubmissionEntry) -> Self {
        Self {
            feature: extract(entry.cdw10(), 0..=7),
            nsid: entry.nsid(),
            save: extract(entry.cdw10(), 31..=31),
            value: entry.cdw11(),
            uuid_index: extract(entry.cdw14(), 0..=6),
        }
    }

    fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_namespace(Opcode::SET_FEATURES, self.nsid);
        entry.set_cdw10(place(self.feature, 0..=7) | place(self.save, 31..=31));
        entry.set_cdw11(self.value);
        entry.set_cdw14(place(self.uuid_index, 0..=6));
        entry
    }
}

/// Asks the controller to give up an outstanding command.
///
/// Base 2.2, section 5.1.1, "Abort command".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Abort {
    /// The queue that the command was sent on.
    pub sq_id: QueueId,
    /// The command.
    pub command_id: CommandId,
}

impl Abort {
    /// The bit that is set in the result if the command was not aborted.
    pub const NOT_ABORTED: u32 = 1;

    /// Names the command `command_id` on the queue `sq_id`.
    pub const fn new(sq_id: QueueId, command_id: CommandId) -> Self {
        Self { sq_id, command_id }
    }

    fn parse(entry: &SubmissionEntry) -> Self {
        Self {
            sq_id: QueueId(extract(entry.cdw10(), 0..=15)),
            command_id: CommandId(extract(entry.cdw10(), 16..=31)),
        }
    }

    fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::new(Opcode::ABORT);
        entry.set_cdw10(place(self.sq_id.0, 0..=15) | place(self.command_id.0, 16..=31));
        entry
    }
}

/// Asks a controller to stop another one of its subsystem, which the host cannot reach (TP 8028).
///
/// Unless the result says that this is over, [`LogId::CROSS_CONTROLLER_RESET`] says when it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CCR")]
pub struct CrossControllerReset {
    /// The controller to stop (ICID).
    pub impacted: ControllerId,
    /// Its instance uniquifier, from Identify Controller.
    pub ciu: u8,
    /// Its instance random number, from Identify Controller.
    pub cirn: u64,
}

impl CrossControllerReset {
    /// The bit that is set in the result if the controller has stopped already (IRS).
    pub const IMMEDIATE_SUCCESS: u32 = 1;

    /// Names one instance of the controller `impacted`.
    pub const fn new(impacted: ControllerId, ciu: u8, cirn: u64) -> Self {
        Self { impacted, ciu, cirn }
    }

    fn parse(entry: &SubmissionEntry) -> Self {
        Self {
            impacted: ControllerId(extract(entry.cdw10(), 0..=15)),
            ciu: extract(entry.cdw10(), 16..=23),
            cirn: join(entry.cdw12(), entry.cdw13()),
        }
    }

    fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::new(Opcode::CROSS_CONTROLLER_RESET);
        entry.set_cdw10(place(self.impacted.0, 0..=15) | place(self.ciu, 16..=23));
        entry.set_cdw12(self.cirn as u32);
        entry.set_cdw13((self.cirn >> 32) as u32);
        entry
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

impl DiscoveryTask {
    fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        match extract::<u8>(entry.cdw10(), 0..=3) {
            0 => Ok(Self::Register),
            1 => Ok(Self::Deregister),
            2 => Ok(Self::Update),
            _ => Err(CommandError::invalid_bits(10, 0)),
        }
    }

    fn emit(self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::new(Opcode::DISCOVERY_INFORMATION_MANAGEMENT);
        entry.set_cdw10(self as u32);
        entry
    }
}
