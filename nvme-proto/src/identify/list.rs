//! Lists of namespace identifiers.

use crate::{Le32, Nsid};

wire_struct! {
    /// Up to 1,024 namespaces in rising order (CNS 02h and 07h).
    ///
    /// Base 2.2, figure 139, "Namespace List Format".
    pub struct NamespaceList: 4096 {
        /// The identifiers. The first zero ends them.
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
