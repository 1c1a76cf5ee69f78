//! What hosts have made, as the state directory keeps it. They never change the operator's file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::schema::{
    BackendName, Fault, Namespace, Patch, Place, Settings, Size, VolumePath, as_setting,
};
use crate::{Nqn, Nsid};

/// Its name in the state directory.
pub(super) const NAME: &str = "management";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// By NQN.
    pub(super) subsystems: BTreeMap<String, Inventory>,
}

/// The part of one subsystem.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Inventory {
    pub(super) namespaces: Vec<Allocated>,
    /// The volumes that are not yet or no longer namespaces. A start deletes them.
    #[serde(with = "as_setting")]
    pub(super) unfinished: Vec<VolumePath>,
    pub(super) sanitize: Option<Sanitized>,
}

/// A namespace that a host has created.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::server) struct Allocated {
    /// It is [`Nsid::NONE`] until the server has chosen one.
    #[serde(with = "as_setting")]
    pub(super) nsid: Nsid,
    #[serde(with = "as_setting")]
    pub(super) volume: VolumePath,
    pub(super) size: u64,
    pub(super) block_size: u32,
    /// Controllers come and go, so it is attached to their hosts.
    #[serde(with = "as_setting")]
    pub(super) hosts: Vec<Nqn>,
}

/// The latest Sanitize command.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Sanitized {
    pub(super) cdw10: u32,
    pub(super) succeeded: bool,
}

/// The namespaces that are served beside those of the file, by NQN.
#[derive(Clone, Debug, Default)]
pub(in crate::server) struct Additions(pub(super) BTreeMap<String, Vec<Allocated>>);

impl Inventory {
    pub(super) fn namespace(&self, nsid: Nsid) -> Option<&Allocated> {
        self.namespaces.iter().find(|it| it.nsid == nsid)
    }

    pub(super) fn used(&self) -> u64 {
        self.namespaces.iter().fold(0, |sum, it| sum.saturating_add(it.size))
    }
}

impl Allocated {
    pub(super) fn blocks(&self) -> u64 {
        self.size.checked_div(self.block_size.into()).unwrap_or(0)
    }

    fn settings(&self) -> Result<Namespace, Fault> {
        Patch::<Namespace>::default()
            .backend(BackendName::Volume(self.volume.clone()))
            .nsid(Some(self.nsid).filter(|&it| it != Nsid::NONE))
            .block_size(Some(Size(self.block_size.into())))
            .hosts(Some(self.hosts.clone()))
            .build()
    }
}

impl Additions {
    pub(super) fn of(&self, subsystem: &Nqn) -> &[Allocated] {
        self.0.get(subsystem.as_str()).map_or(&[], Vec::as_slice)
    }

    /// Puts them after the namespaces of each subsystem, whether or not it still has `management`.
    pub(in crate::server) fn add_to(&self, settings: &mut Settings) -> Result<(), Fault> {
        for index in 0..settings.subsystems.len() {
            for it in self.of(&settings.subsystems[index].nqn) {
                settings.pool(&it.volume.pool).map_err(|cause| {
                    let cause =
                        format!("a host has made namespace {} in a pool, but {cause}", it.nsid);
                    Place::of("subsystem").item(index).fault(cause)
                })?;
                settings.subsystems[index].namespaces.push(it.settings()?);
            }
        }
        Ok(())
    }

    /// Undoes [`Self::add_to`].
    pub(in crate::server) fn without(&self, mut settings: Settings) -> Settings {
        for it in &mut settings.subsystems {
            it.namespaces.truncate(it.namespaces.len().saturating_sub(self.of(&it.nqn).len()));
        }
        settings
    }
}

/// What the state directory keeps of the namespaces that hosts have made.
#[cfg(any(test, feature = "fuzzing"))]
pub fn management(bytes: &[u8]) -> bool {
    let Ok(record) = serde_json::from_slice::<Record>(bytes) else { return false };
    for inventory in record.subsystems.values() {
        let is_sound = |it: &Allocated| it.blocks() <= inventory.used() && it.settings().is_ok();
        assert!(inventory.namespaces.iter().all(is_sound));
    }
    let written = serde_json::to_vec(&record).and_then(|it| serde_json::from_slice(&it));
    assert_eq!(written.ok(), Some(record));
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_and_written() {
        let stored = serde_json::json!({ "subsystems": { "lab": {
            "namespaces": [
                { "nsid": 2, "volume": "fast/ns-1", "size": 8192, "block_size": 4096, "hosts": ["a"] },
            ],
            "unfinished": ["fast/ns-2"],
            "sanitize": { "cdw10": 2, "succeeded": true },
        }}});
        assert!(crate::fuzzing::management(stored.to_string().as_bytes()));
        let record = Record::deserialize(&stored).unwrap();
        assert_eq!(record.subsystems["lab"].namespace(Nsid(2)).unwrap().blocks(), 2);
        assert_eq!(serde_json::to_value(record).unwrap(), stored);
    }
}
