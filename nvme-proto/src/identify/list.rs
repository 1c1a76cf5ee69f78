//! Lists of namespaces and of controllers.

use crate::{ControllerId, Le16, Le32, Nsid};

wire_struct! {
    /// Up to 1,024 namespaces in rising order (CNS 02h and 07h).
    ///
    /// Base 2.2, figure 139, "Namespace List Format".
    pub struct NamespaceList: 4096 {
        /// The identifiers. The first zero ends them.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub nsids: [Le32; 1024],
    }
}

impl NamespaceList {
    /// How many namespaces fit. A host that gets this many asks again, from the last.
    pub const CAPACITY: usize = 1024;

    /// The namespaces listed.
    pub fn iter(&self) -> impl Iterator<Item = Nsid> + '_ {
        self.nsids.iter().map(|nsid| Nsid(nsid.get())).take_while(|&nsid| nsid != Nsid::NONE)
    }
}

/// Takes the first [`NamespaceList::CAPACITY`] identifiers, in the order given.
impl FromIterator<Nsid> for NamespaceList {
    fn from_iter<I: IntoIterator<Item = Nsid>>(nsids: I) -> Self {
        let mut list = Self::default();
        for (slot, nsid) in list.nsids.iter_mut().zip(nsids) {
            slot.set(nsid.0);
        }
        list
    }
}

wire_struct! {
    /// Up to 2,047 controllers in rising order (CNS 12h and 13h, and Namespace Attachment).
    ///
    /// Base 2.2, "Controller List Format".
    pub struct ControllerList: 4096 {
        /// How many there are. A peer may claim more than fit.
        pub numids: Le16,
        /// The identifiers.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub ids: [Le16; 2047],
    }
}

impl ControllerList {
    /// How many controllers fit.
    pub const CAPACITY: usize = 2047;

    /// The controllers listed.
    pub fn iter(&self) -> impl Iterator<Item = ControllerId> + '_ {
        self.ids.iter().take(self.numids.get().into()).map(|id| ControllerId(id.get()))
    }
}

/// Takes the first [`ControllerList::CAPACITY`] identifiers, in the order given.
impl FromIterator<ControllerId> for ControllerList {
    fn from_iter<I: IntoIterator<Item = ControllerId>>(ids: I) -> Self {
        let mut list = Self::default();
        for ((slot, id), count) in list.ids.iter_mut().zip(ids).zip(1..) {
            slot.set(id.0);
            list.numids.set(count);
        }
        list
    }
}
