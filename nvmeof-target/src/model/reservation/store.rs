//! Reservations on disk.

use nvme_proto::nvm::ReservationType;
use nvmeof_fabrics::HostId;
use serde::{Deserialize, Serialize};

use super::rules::{Held, State};
use crate::{StateDir, StateError, Uuid};

/// What "persist through power loss" takes for one namespace.
pub(crate) enum PtplStore {
    /// A file in the state directory.
    File { directory: StateDir, name: String },
    /// Nothing: after a restart hosts find another disk in its place.
    Needless,
    /// The disk lasts, but there is no state directory.
    Impossible,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    generation: u32,
    registrants: Vec<RegistrantRecord>,
    reservation: Option<ReservationRecord>,
}

#[derive(Serialize, Deserialize)]
struct RegistrantRecord {
    host_id: Uuid,
    key: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<Uuid>,
}

#[derive(Serialize, Deserialize)]
struct ReservationRecord {
    #[serde(rename = "type")]
    kind: u8,
    holder: Uuid,
}

impl PtplStore {
    /// For a disk whose UUID lasts. The file goes by that, so that reservations follow the disk
    /// to any subsystem or id.
    pub(crate) fn lasting(directory: Option<&StateDir>, namespace: Uuid) -> Self {
        directory.map_or(Self::Impossible, |directory| Self::File {
            directory: directory.clone(),
            name: format!("reservations-{namespace}"),
        })
    }

    pub(super) fn load(&self) -> Result<State, StateError> {
        let Self::File { directory, name } = self else { return Ok(State::default()) };
        let Some(record) = directory.read::<Record>(name)? else { return Ok(State::default()) };
        record.into_state().ok_or_else(|| directory.damaged(name, "its reservation is impossible"))
    }

    /// Removes the file. This blocks.
    pub(crate) fn clear(&self) -> Result<(), StateError> {
        self.save(&State::default())
    }

    /// Makes the file match `state`. This blocks.
    pub(super) fn save(&self, state: &State) -> Result<(), StateError> {
        match self {
            Self::File { directory, name } if state.persistent => {
                directory.write(name, &Record::of(state))
            }
            Self::File { directory, name } => directory.remove(name),
            Self::Needless | Self::Impossible => Ok(()),
        }
    }
}

impl Record {
    pub(super) fn of(state: &State) -> Self {
        let registrant = |(host, &key): (&HostId, &u64)| RegistrantRecord {
            host_id: Uuid::from_bytes(host.0),
            key,
            owner: state.owners.get(host).map(|alias| Uuid::from_bytes(alias.0)),
        };
        Self {
            generation: state.generation,
            registrants: state.keys.iter().map(registrant).collect(),
            reservation: state.held.map(|held| ReservationRecord {
                kind: held.kind.code(),
                holder: Uuid::from_bytes(held.holder.0),
            }),
        }
    }

    pub(super) fn into_state(self) -> Option<State> {
        let host = |id: Uuid| HostId(id.into_bytes());
        let held = match self.reservation {
            Some(it) => {
                Some(Held { kind: ReservationType::from_code(it.kind)?, holder: host(it.holder) })
            }
            None => None,
        };
        let keys = self.registrants.iter().map(|it| (host(it.host_id), it.key)).collect();
        let owners =
            self.registrants.iter().filter_map(|it| Some((host(it.host_id), host(it.owner?))));
        let owners = owners.collect();
        Some(State { generation: self.generation, persistent: true, keys, owners, held })
            .filter(State::is_consistent)
    }
}
