//! The volumes that are being made or deleted, and so do not exist.
//!
//! librbd takes many steps over either. One object lists these volumes, and a write to it is the
//! moment at which a volume comes or goes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nvmeof_backends::RbdPool;
use serde::{Deserialize, Serialize};

use crate::{Name, record};

const OBJECT: &str = "nvmeof.volumes.pending";

/// The tokens of the changes that this process is making, in any pool.
static UNDER_WAY: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pending {
    volumes: BTreeMap<Name, Owner>,
}

/// Who is at work on a volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Owner {
    pub(super) gateway: String,
    token: String,
}

/// A volume that this process has put on the list. Dropping this leaves it there, as a crash would.
pub(super) struct Claim<'a> {
    pool: &'a RbdPool,
    name: &'a Name,
    owner: Owner,
}

impl Pending {
    pub(super) fn read(pool: &RbdPool) -> io::Result<Self> {
        Self::update(pool, |pending| Ok(pending.clone()))
    }

    pub(super) fn owner(&self, name: &Name) -> Option<&Owner> {
        self.volumes.get(name)
    }

    /// What `gateway` has begun, and is no longer at work on.
    pub(super) fn abandoned(&self, gateway: &str) -> Vec<(&Name, &Owner)> {
        let under_way = under_way();
        let own = self.volumes.iter().filter(|(_, it)| it.gateway == gateway);
        own.filter(|(_, it)| !under_way.contains(&it.token)).collect()
    }

    fn update<T: Default>(
        pool: &RbdPool,
        change: impl Fn(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut outcome = T::default();
        pool.update_object(OBJECT, |bytes| {
            let named = |cause| io::Error::other(format!("the object {OBJECT}: {cause}"));
            let old: Self = if bytes.is_empty() {
                Self::default()
            } else {
                record::parse(bytes).map_err(named)?
            };
            let mut new = old.clone();
            outcome = change(&mut new)?;
            (new != old).then(|| record::emit(&new).map(String::into_bytes)).transpose()
        })?;
        Ok(outcome)
    }
}

impl<'a> Claim<'a> {
    /// Puts `name` on the list. `None` means that its owner there is no longer `expected`. No
    /// volume comes or goes between a `check` that passes and the claim.
    pub(super) fn take(
        pool: &'a RbdPool,
        name: &'a Name,
        gateway: &str,
        expected: Option<&Owner>,
        check: impl Fn() -> io::Result<()>,
    ) -> io::Result<Option<Self>> {
        let owner = Owner { gateway: gateway.to_owned(), token: uuid::Uuid::new_v4().to_string() };
        under_way().insert(owner.token.clone());
        let claim = Self { pool, name, owner };
        let is_taken = Pending::update(pool, |pending| {
            let is_free = pending.owner(name) == expected;
            if is_free {
                check()?;
                pending.volumes.insert(name.clone(), claim.owner.clone());
            }
            Ok(is_free)
        })?;
        Ok(is_taken.then_some(claim))
    }

    /// Takes the name off the list, so that the volume exists if its image does.
    pub(super) fn release(self) -> io::Result<()> {
        let was_ours = Pending::update(self.pool, |pending| {
            let is_ours = pending.owner(self.name) == Some(&self.owner);
            Ok(is_ours && pending.volumes.remove(self.name).is_some())
        })?;
        was_ours.then_some(()).ok_or_else(|| io::Error::other("another gateway is deleting it"))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        under_way().remove(&self.owner.token);
    }
}

fn under_way() -> MutexGuard<'static, BTreeSet<String>> {
    UNDER_WAY.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_clears_up_only_what_it_has_itself_abandoned() {
        let stored = concat!(
            r#"{"format":1,"volumes":{"a":{"gateway":"one","token":"dead"},"#,
            r#""b":{"gateway":"one","token":"live"},"c":{"gateway":"two","token":"other"}}}"#
        );
        let pending: Pending = record::parse(stored.as_bytes()).unwrap();
        assert_eq!(record::emit(&pending).unwrap(), stored);
        under_way().insert("live".to_owned());
        let abandoned: Vec<_> = pending.abandoned("one").iter().map(|it| it.0.as_str()).collect();
        assert_eq!(abandoned, ["a"]);
    }
}
