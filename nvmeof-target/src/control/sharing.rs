//! Following the disks that other servers export too, and telling hosts what happens to them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use nvmeof_backends::{Agreement, Peer, Sharing, Terms};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::Uuid;
use crate::model::namespace::Export;
use crate::model::subsystem::Subsystem;
use crate::model::{TargetState, Topology};

/// How one server exports a shared disk. Release 0.1.0 needs every member.
#[derive(Serialize, Deserialize)]
struct Introduction {
    subsystem: String,
    controller_ids: RangeInclusive<u16>,
    nsid: u32,
    ana_group: u32,
    block_size: u32,
    uuid: Uuid,
}

/// A task for each shared disk of `topology`.
pub(super) fn follow_all(topology: &Topology, target: &Arc<TargetState>) -> JoinSet<()> {
    // Nothing is awaited, so no host is accepted before the terms have been proposed.
    let mut tasks = JoinSet::new();
    for subsystem in topology.subsystems.values() {
        for export in subsystem.layout.load().exports.values() {
            if let Some(sharing) = export.namespace.sharing.clone() {
                sharing.propose(terms(subsystem, export));
                let own = serde_json::to_string(&Introduction::of(subsystem, export));
                sharing.introduce(own.unwrap_or_default());
                let (subsystem, export) = (Arc::clone(subsystem), Arc::clone(export));
                tasks.spawn_local(follow(subsystem, export, sharing, Arc::clone(target)));
            }
        }
    }
    tasks
}

/// The settings have the names and the text that they have in an [`Introduction`], which is all
/// that release 0.1.0 tells.
fn terms(subsystem: &Subsystem, export: &Export) -> Terms {
    let namespace = &export.namespace;
    let nguid = namespace.nguid.map_or("none".to_owned(), |it| Uuid::from_bytes(it).to_string());
    let mut terms = Terms::new(subsystem.nqn.to_string(), export.nsid.0);
    terms.settings.extend([
        ("block_size".to_owned(), namespace.block_size.to_string()),
        ("uuid".to_owned(), namespace.uuid.to_string()),
        ("nguid".to_owned(), nguid),
    ]);
    let eui64 = namespace.eui64.map(|it| format!("{:016x}", u64::from_be_bytes(it)));
    terms.settings.insert("eui64".to_owned(), eui64.unwrap_or("none".to_owned()));
    terms
}

async fn follow(
    subsystem: Arc<Subsystem>,
    export: Arc<Export>,
    sharing: Arc<dyn Sharing>,
    target: Arc<TargetState>,
) {
    let (namespace, nsid) = (&export.namespace, export.nsid);
    let own = Introduction::of(&subsystem, &export);
    let (mut seen, mut size, mut known_clashes) = (0, export.size(), Vec::new());
    let mut was_active = true;
    loop {
        let standing = sharing.standing();
        let is_known = sharing.agreement() != Agreement::Pending;
        if is_known && std::mem::replace(&mut was_active, export.is_active()) != was_active {
            subsystem.notify(nsid, |aens| aens.namespace_changed(nsid));
        }
        if namespace.reported_standing.lock().replace(standing) != Some(standing) {
            subsystem.notify(nsid, |aens| aens.ana_changed());
        }
        match namespace.reservations.take_notices() {
            Ok(notices) => subsystem.notify_of_reservations(nsid, &notices),
            Err(error) => throttled!(error, "namespace {nsid} of {}: {error}", subsystem.nqn),
        }
        let clashes: Vec<_> = sharing.peers().iter().filter_map(|peer| own.clash(peer)).collect();
        for clash in clashes.iter().filter(|clash| !known_clashes.contains(*clash)) {
            tracing::error!("namespace {nsid} of {}: {clash}", subsystem.nqn);
        }
        known_clashes = clashes;
        let now = namespace.storage.size();
        if std::mem::replace(&mut size, now) != now && !export.has_size(now) {
            target.disk_changed.notify_one();
        }
        seen = sharing.changed(seen).await;
    }
}

impl Introduction {
    fn of(subsystem: &Subsystem, export: &Export) -> Self {
        let ids = subsystem.layout.load_full().controller_ids.clone();
        Self {
            subsystem: subsystem.nqn.to_string(),
            controller_ids: ids.start().0..=ids.end().0,
            nsid: export.nsid.0,
            ana_group: export.configured_group.get(),
            block_size: export.namespace.block_size,
            uuid: export.namespace.uuid,
        }
    }

    /// What would stop a host from using both this server and `peer`. Where data is at stake, the
    /// backend also cuts one of them off.
    fn clash(&self, peer: &Peer) -> Option<String> {
        let theirs: Self = serde_json::from_str(&peer.introduction).ok()?;
        let (own, other, name) = (&self.controller_ids, &theirs.controller_ids, &peer.name);
        let differences = [
            ("subsystem's NQN", self.subsystem != theirs.subsystem),
            ("nsid", self.nsid != theirs.nsid),
            ("ANA group", self.ana_group != theirs.ana_group),
            ("block size", self.block_size != theirs.block_size),
            ("UUID", self.uuid != theirs.uuid),
        ];
        if let Some((what, _)) = differences.iter().find(|(_, differs)| *differs) {
            return Some(format!("the server {name:?} exports this disk with another {what}"));
        }
        (own.start() <= other.end() && other.start() <= own.end()).then(|| {
            format!(
                "the cntlid range {own:?} overlaps {other:?} of the server {name:?}, so hosts \
                 will refuse one of the two paths"
            )
        })
    }
}
