//! What a namespace's storage is known by: to hosts, and to the target's own history.

use nvmeof_backends::{Backend, Identity};
use serde::{Deserialize, Serialize};

use crate::{NamespaceConfig, StateDir, Uuid};

/// Default UUIDs are derived from this one. Changing it would give every disk new identifiers.
const IDENTITY_SPACE: Uuid = Uuid::from_u128(0x6e76_6d65_6f66_4e53_9c1d_52a7_0b8e_43f6);

/// The UUID that `backend` gets at every start unless one is set, if there is such a one.
pub(crate) fn default_uuid(backend: &dyn Backend, state_dir: Option<&StateDir>) -> Option<Uuid> {
    // A clone's local disks have the ids of the original's. A shared disk is the same disk.
    let is_copy = state_dir.is_some_and(StateDir::is_clone) && backend.sharing().is_none();
    match backend.identity()? {
        Identity::Global(bytes) if !is_copy => Some(Uuid::new_v5(&IDENTITY_SPACE, &bytes)),
        Identity::Global(bytes)
        | Identity::Local(bytes)
        | Identity::Attached { slot: bytes, .. } => {
            Some(Uuid::new_v5(&state_dir?.server_id(), &bytes))
        }
        _ => None,
    }
}

/// What tells lasting storage from other storage, whichever UUID it is served under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// A digest of its identity.
    pub(crate) id: Uuid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) serial_number: Option<String>,
    /// For storage that is known only by its slot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) attachment: Option<Uuid>,
}

impl Fingerprint {
    /// `None` for storage whose contents do not last.
    pub(crate) fn of(config: &NamespaceConfig) -> Option<Self> {
        let (backend, digest) = (&config.backend, |it: &[u8]| Uuid::new_v5(&IDENTITY_SPACE, it));
        let (id, attachment) = match backend.identity() {
            Some(Identity::Global(bytes) | Identity::Local(bytes)) => (digest(&bytes), None),
            Some(Identity::Attached { slot, attachment }) => {
                (digest(&slot), Some(digest(&attachment)))
            }
            // Memory has no write cache. Other storage that was given a UUID is meant to last.
            _ => (config.uuid.filter(|_| backend.has_write_cache())?, None),
        };
        Some(Self { id, serial_number: backend.serial_number(), attachment })
    }

    /// Whether nothing shows that the two are different disks.
    pub(crate) fn may_be(&self, other: &Self) -> bool {
        let serial_numbers = self.serial_number.as_ref().zip(other.serial_number.as_ref());
        self.id == other.id && serial_numbers.is_none_or(|(own, theirs)| own == theirs)
    }

    /// The UUID that it gets if another disk has the same identity.
    pub(crate) fn uuid_as_twin(&self, state_dir: Option<&StateDir>) -> Option<Uuid> {
        let server = state_dir.map(StateDir::server_id).unwrap_or_default();
        let name = format!("{server} {}", self.serial_number.as_ref()?);
        Some(Uuid::new_v5(&self.id, name.as_bytes()))
    }
}
