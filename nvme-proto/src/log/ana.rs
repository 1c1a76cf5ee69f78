//! The asymmetric namespace access log.

use zerocopy::FromBytes;

use crate::reserved::Reserved;
use crate::{DataError, Le16, Le32, Le64, Nsid, Status};

code_field! {
    /// How well a controller reaches the namespaces of a group.
    pub struct AnaState {
        /// A preferred path.
        OPTIMIZED = 0x1,
        /// A path that works, but is not preferred.
        NON_OPTIMIZED = 0x2,
        /// No access for now.
        INACCESSIBLE = 0x3,
        /// No access through this controller, for good.
        PERSISTENT_LOSS = 0x4,
        /// Between two states.
        CHANGE = 0xf,
    }
}

impl AnaState {
    /// The status with which I/O fails in this state, or `None` if it is served.
    #[inline]
    pub const fn path_error(self) -> Option<Status> {
        match self {
            Self::OPTIMIZED | Self::NON_OPTIMIZED => None,
            Self::PERSISTENT_LOSS => Some(Status::ANA_PERSISTENT_LOSS),
            Self::CHANGE => Some(Status::ANA_TRANSITION),
            _ => Some(Status::ANA_INACCESSIBLE),
        }
    }
}

wire_struct! {
    /// The start of the ANA log. Group descriptors follow, in rising order.
    ///
    /// Base 2.2, figure 224, "Asymmetric Namespace Access Log Page".
    pub struct AnaHeader: 16 {
        /// Counts changes to the log.
        pub chgcnt: Le64,
        /// How many groups follow.
        pub ngrps: Le16,
        reserved0: Reserved<6>,
    }
}

impl AnaHeader {
    /// A header for `groups` descriptors.
    pub fn new(change_count: u64, groups: u16) -> Self {
        Self { chgcnt: change_count.into(), ngrps: groups.into(), ..Self::default() }
    }
}

wire_struct! {
    /// One group. Its namespaces follow in rising order, four little-endian bytes each.
    ///
    /// Base 2.2, figure 225, "ANA Group Descriptor format".
    pub struct AnaGroupDescriptor: 32 {
        /// The group's identifier.
        pub grpid: Le32,
        /// How many namespaces follow; 0 if only groups were asked for.
        pub nnsids: Le32,
        /// Counts changes to this descriptor.
        pub chgcnt: Le64,
        /// The group's state, in the low four bits.
        pub state: AnaState,
        reserved0: Reserved<15>,
    }
}

impl AnaGroupDescriptor {
    /// A descriptor for `namespaces` identifiers.
    pub fn new(group_id: u32, state: AnaState, change_count: u64, namespaces: u32) -> Self {
        Self {
            grpid: group_id.into(),
            nnsids: namespaces.into(),
            chgcnt: change_count.into(),
            state,
            ..Self::default()
        }
    }
}

/// A whole ANA log whose counts agree with its length.
///
/// Base 2.2, figure 224, "Asymmetric Namespace Access Log Page".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnaLog<'a> {
    header: &'a AnaHeader,
    groups: &'a [u8],
}

impl<'a> AnaLog<'a> {
    /// The log specific parameter that leaves out the namespaces (RGO).
    pub const RETURN_GROUPS_ONLY: u8 = 1;

    /// Checks a log. Bytes after its last group are ignored.
    ///
    /// # Errors
    /// If the log promises more groups or namespaces than `bytes` holds.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, DataError> {
        let truncated = DataError::truncated("ANA log");
        let (header, groups) = AnaHeader::ref_from_prefix(bytes).map_err(|_| truncated)?;
        let log = Self { header, groups };
        if log.groups().count() == usize::from(header.ngrps.get()) {
            Ok(log)
        } else {
            Err(truncated)
        }
    }

    /// Counts changes to the log.
    pub fn change_count(&self) -> u64 {
        self.header.chgcnt.get()
    }

    /// The groups, in the log's order.
    pub fn groups(&self) -> impl Iterator<Item = AnaGroup<'a>> + use<'a> {
        let mut rest = self.groups;
        (0..self.header.ngrps.get()).map_while(move |_| {
            let (descriptor, tail) = AnaGroupDescriptor::ref_from_prefix(rest).ok()?;
            let count = usize::try_from(descriptor.nnsids.get()).ok()?;
            let (nsids, tail) = <[Le32]>::ref_from_prefix_with_elems(tail, count).ok()?;
            rest = tail;
            Some(AnaGroup { descriptor, nsids })
        })
    }
}

/// One group of an [`AnaLog`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnaGroup<'a> {
    descriptor: &'a AnaGroupDescriptor,
    nsids: &'a [Le32],
}

impl<'a> AnaGroup<'a> {
    /// The group's identifier.
    pub fn id(&self) -> u32 {
        self.descriptor.grpid.get()
    }

    /// Its state on the controller that gave the log.
    pub fn state(&self) -> AnaState {
        AnaState(self.descriptor.state.0 & 0x0f)
    }

    /// Counts changes to the group.
    pub fn change_count(&self) -> u64 {
        self.descriptor.chgcnt.get()
    }

    /// Its namespaces.
    pub fn namespaces(&self) -> impl ExactSizeIterator<Item = Nsid> + use<'a> {
        self.nsids.iter().map(|nsid| Nsid(nsid.get()))
    }
}
