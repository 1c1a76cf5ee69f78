//! Picking entries from a log.

use nvmeof_fabrics::{AddressFamily, Nqn, PortId, TransportType};

use crate::{Entry, Log, SubsystemType};

/// What an entry must have to be picked. The default picks all.
///
/// ```
/// use nvmeof_discovery::{AddressSubtype, Entry, Filter, Log, RdmaProvider};
/// use nvmeof_fabrics::TransportType;
///
/// let entries = [AddressSubtype::TCP, AddressSubtype::rdma(RdmaProvider::ROCE_V2)]
///     .map(|transport| Ok(Entry::ip(transport, "192.0.2.1:4420".parse()?, "disks".parse()?)));
/// let entries = entries.into_iter().collect::<Result<_, Box<dyn std::error::Error>>>()?;
/// let log = Log::new(1, entries);
///
/// let mut filter = Filter::default();
/// filter.transport_type = Some(TransportType::RDMA);
/// assert_eq!(log.matching(&filter).collect::<Vec<_>>(), [&log.entries[1]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Filter {
    /// The kind of fabric.
    pub transport_type: Option<TransportType>,
    /// The kind of address.
    pub address_family: Option<AddressFamily>,
    /// The kind of subsystem.
    pub subsystem_type: Option<SubsystemType>,
    /// The subsystem's name.
    pub nqn: Option<Nqn>,
    /// The port.
    pub port_id: Option<PortId>,
}

impl Filter {
    /// Whether `entry` has all that is asked for.
    pub fn matches(&self, entry: &Entry) -> bool {
        self.transport_type.is_none_or(|it| it == entry.transport_type())
            && self.address_family.is_none_or(|it| it == entry.address_family)
            && self.subsystem_type.is_none_or(|it| it == entry.subsystem_type)
            && self.nqn.as_ref().is_none_or(|it| *it == entry.nqn)
            && self.port_id.is_none_or(|it| it == entry.port_id)
    }
}

impl Log {
    /// The entries that `filter` picks, in order. Collect them into a [`Page`](crate::Page) to
    /// serve them.
    pub fn matching<'a>(&'a self, filter: &Filter) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(|entry| filter.matches(entry))
    }
}
