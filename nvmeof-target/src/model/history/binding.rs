//! The disk behind one namespace id, as hosts got to know it.

use std::sync::{Arc, Weak};

use nvmeof_backends::Backend;
use serde::{Deserialize, Serialize};

use super::Generation;
use crate::Uuid;
use crate::model::identity::Fingerprint;
use crate::model::namespace::Export;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Binding {
    /// `None` for storage that does not last.
    pub(super) storage: Option<Fingerprint>,
    pub(super) uuid: Uuid,
    pub(super) block_size: u32,
    pub(super) size: u64,
    pub(super) since: Generation,
    /// The first generation without it.
    pub(super) until: Option<Generation>,
    /// Its storage has gone missing, and has not been seen since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_missing: bool,
    /// `None` if it was last served before this start.
    #[serde(skip)]
    backend: Option<Weak<dyn Backend>>,
}

impl Binding {
    pub(super) fn new(export: &Export, since: Generation) -> Self {
        let namespace = &export.namespace;
        Self {
            storage: namespace.fingerprint.clone(),
            uuid: namespace.uuid,
            block_size: namespace.block_size,
            size: export.size(),
            since,
            until: None,
            is_missing: false,
            backend: Some(Arc::downgrade(namespace.backend())),
        }
    }

    pub(super) fn is_from_earlier_run(&self) -> bool {
        self.backend.is_none()
    }

    /// The address of the backend that it has had in this run. No other backend can get it.
    pub(super) fn backend_address(&self) -> Option<usize> {
        self.backend.as_ref().map(|it| it.as_ptr().addr())
    }

    /// Whether the file has to change if `next` takes its place.
    pub(super) fn is_stored_like(&self, next: &Self) -> bool {
        let facts = |it: &Self| (it.block_size, it.size, it.since, it.until, it.is_missing);
        self.storage == next.storage && facts(self) == facts(next) && self.uuid == next.uuid
    }

    /// How `next` differs, in a way that would misdirect the commands that were meant for this.
    /// `is_fresh` says that its backend has not been served before.
    pub(super) fn difference(&self, next: &Self, is_fresh: bool) -> Option<String> {
        if self.backend_address() != next.backend_address() {
            match (&self.storage, &next.storage) {
                // Nothing is there to be damaged.
                (None, None) if is_fresh => return None,
                (Some(old), Some(new)) if old.may_be(new) => {
                    if old.attachment != new.attachment {
                        return Some(
                            "its device has no id, and has been attached again".to_owned(),
                        );
                    }
                    if next.size < self.size {
                        let (old, new) = (self.size, next.size);
                        return Some(format!("it has shrunk from {old} to {new} bytes"));
                    }
                }
                _ => return Some("its id stood for other storage".to_owned()),
            }
        }
        let (old, new) = (self.block_size, next.block_size);
        (old != new).then(|| format!("its block size has changed from {old} to {new}"))
    }
}
