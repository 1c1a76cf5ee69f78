//! Which host sees which of the target's subsystems on one port.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::Topology;
use crate::{ControllerId, Hosts, Nqn, PortConfig};

/// What an entry has that its port does not.
pub(super) type Row = (Nqn, ControllerId);

/// Rows that hosts share. Equal rows keep their `Arc` from one catalog to the next, so a host's
/// log is compared by pointer.
pub(super) type Rows = Arc<[Row]>;

/// It grows with the access lists, and not with hosts times subsystems.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Visibility {
    /// Every subsystem that admits someone.
    pub(super) subsystems: Vec<Nqn>,
    /// What a host that is named nowhere sees.
    open: Rows,
    /// What a named host sees of the open subsystems, and what it sees beyond those.
    named: BTreeMap<Nqn, [Rows; 2]>,
}

impl Visibility {
    pub(super) fn new(topology: &Topology, port: &PortConfig, previous: Option<&Self>) -> Self {
        let (mut subsystems, mut open) = (Vec::new(), Vec::new());
        let mut private = BTreeMap::<Nqn, Vec<Row>>::new();
        for (nqn, subsystem) in topology.subsystems.iter().filter(|(nqn, _)| port.serves(nqn)) {
            let (layout, dynamic) =
                (subsystem.layout.load_full(), (nqn.clone(), ControllerId::DYNAMIC));
            for fixed in layout.static_controllers_on(port) {
                private.entry(fixed.host.clone()).or_default().push((nqn.clone(), fixed.id));
            }
            match &layout.hosts {
                Hosts::Any => open.push(dynamic),
                Hosts::Only(hosts) if hosts.is_empty() => continue,
                Hosts::Only(hosts) => {
                    for host in hosts {
                        let rows = private.entry(host.clone()).or_default();
                        if rows.last().is_none_or(|(last, _)| last != nqn) {
                            rows.push(dynamic.clone());
                        }
                    }
                }
            }
            subsystems.push(nqn.clone());
        }

        let open = reuse(open, previous.map(|it| &it.open));
        let named = private.into_iter().map(|(host, own)| {
            let before = previous.map(|it| it.rows(&host));
            let common = match without_static(&open, &own) {
                Some(rest) => reuse(rest, before.and_then(<[_]>::first)),
                None => Arc::clone(&open),
            };
            let own = reuse(own, before.and_then(|it| it.get(1)));
            (host, [common, own])
        });
        Self { subsystems, named: named.collect(), open }
    }

    pub(super) fn rows(&self, host: &Nqn) -> &[Rows] {
        self.named.get(host).map_or(std::slice::from_ref(&self.open), |rows| rows)
    }
}

/// A host's static controllers take the place of their subsystem's dynamic entry. Both lists are
/// in the order of their names.
fn without_static(open: &[Row], own: &[Row]) -> Option<Vec<Row>> {
    let has = |rows: &[Row], nqn: &Nqn| rows.binary_search_by(|(it, _)| it.cmp(nqn)).is_ok();
    let rest = || open.iter().filter(|(nqn, _)| !has(own, nqn)).cloned().collect();
    own.iter().any(|(nqn, _)| has(open, nqn)).then(rest)
}

fn reuse(rows: Vec<Row>, previous: Option<&Rows>) -> Rows {
    previous.filter(|previous| previous[..] == rows[..]).cloned().unwrap_or_else(|| rows.into())
}
