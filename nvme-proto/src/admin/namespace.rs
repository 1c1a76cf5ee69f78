//! Creating, deleting, attaching and detaching namespaces.

use crate::command::Rest;
use crate::identify::{CommandSetId, NamespaceSharing, format_index};
use crate::reserved::Reserved;
use crate::{Le16, Le32, Le64, Nsid};

/// What a [`NamespaceManagement`] does (SEL).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ManagementAction {
    /// Creates the [`NewNamespace`] in the data. The result is its identifier.
    Create = 0,
    /// Deletes the namespace, or all of them.
    Delete = 1,
}

enum_field!(ManagementAction: Create, Delete);

command! {
    /// Creates or deletes a namespace.
    ///
    /// Base 2.2, "Namespace Management command".
    pub struct NamespaceManagement: NAMESPACE_MANAGEMENT {
        /// What to do.
        pub action: ManagementAction = cdw(10, 0..=3),
        /// The namespace to delete, or [`Nsid::BROADCAST`] for all.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// The command set of the namespace to create.
        pub csi: CommandSetId = cdw(11, 24..=31),
    }
}

impl NamespaceManagement {
    /// A command in the NVM command set. To create, pass [`Nsid::NONE`].
    pub const fn new(action: ManagementAction, nsid: Nsid) -> Self {
        Self { action, nsid, csi: CommandSetId::NVM, rest: Rest::NONE }
    }
}

wire_struct! {
    /// The data of [`ManagementAction::Create`]. Its fields are those of
    /// [`IdentifyNamespace`](crate::identify::IdentifyNamespace).
    ///
    /// NVM 1.1, "Namespace Management – Host Software Specified Fields".
    pub struct NewNamespace: 4096 {
        /// Size, in blocks.
        pub nsze: Le64,
        /// Most blocks that can be allocated at once.
        pub ncap: Le64,
        reserved0: Reserved<10>,
        /// The format; see [`format_index`](Self::format_index).
        pub flbas: u8,
        reserved1: Reserved<2>,
        /// [`ProtectionSettings`](crate::protection::ProtectionSettings).
        pub dps: u8,
        /// Sharing.
        pub nmic: NamespaceSharing,
        reserved2: Reserved<61>,
        /// ANA group identifier, or 0 for the controller to choose.
        pub anagrpid: Le32,
        reserved3: Reserved<4>,
        /// NVM set identifier, or 0 for the controller to choose.
        pub nvmsetid: Le16,
        /// Endurance group identifier, or 0 for the controller to choose.
        pub endgid: Le16,
        reserved4: Reserved<280>,
        /// Logical block storage tag mask.
        pub lbstm: Le64,
        reserved5: Reserved<3704>,
    }
}

impl NewNamespace {
    /// The index of the LBA format that is asked for.
    pub fn format_index(&self) -> u8 {
        format_index(self.flbas)
    }
}

/// What a [`NamespaceAttachment`] does (SEL).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AttachmentAction {
    /// Makes the namespace active on the controllers.
    Attach = 0,
    /// Makes it inactive on them.
    Detach = 1,
}

enum_field!(AttachmentAction: Attach, Detach);

command! {
    /// Attaches or detaches a namespace. Its data is a [`ControllerList`](crate::identify::ControllerList).
    ///
    /// Base 2.2, "Namespace Attachment command".
    pub struct NamespaceAttachment: NAMESPACE_ATTACHMENT {
        /// What to do.
        pub action: AttachmentAction = cdw(10, 0..=3),
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
    }
}

impl NamespaceAttachment {
    /// Attaches or detaches `nsid`.
    pub const fn new(action: AttachmentAction, nsid: Nsid) -> Self {
        Self { action, nsid, rest: Rest::NONE }
    }
}
