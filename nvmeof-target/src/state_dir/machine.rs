//! Telling a state directory's own machine from a clone of it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Dev, major, minor, statfs};
use serde::{Deserialize, Serialize};

use crate::Uuid;

const MACHINE_ID: &str = "/etc/machine-id";
const TMPFS_MAGIC: u32 = 0x0102_1994;
const OVERLAYFS_MAGIC: u32 = 0x794c_7630;

/// What is known of a machine. Each part can be missing, as most are in a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Machine {
    /// A digest of `/etc/machine-id`, which is meant to stay private.
    id: Option<Uuid>,
    /// The addresses of its network cards. Clones often keep the id, but cannot keep these.
    cards: BTreeSet<String>,
    /// Names the state directory until the next boot, or until its device gets other contents.
    directory: Option<String>,
}

impl Machine {
    pub(super) fn this(directory: &File) -> Self {
        Self { id: machine_id(), cards: cards(), directory: name_in_this_boot(directory) }
    }

    /// What to remember if this is the machine of `earlier`, or else how the two differ.
    pub(super) fn after(mut self, earlier: &Self) -> Result<Self, &'static str> {
        // The very same directory is no copy, whatever a new container says of itself.
        if self.directory.is_none() || self.directory != earlier.directory {
            if self.id.zip(earlier.id).is_some_and(|(now, then)| now != then) {
                return Err("another /etc/machine-id");
            }
            let are_known = !self.cards.is_empty() && !earlier.cards.is_empty();
            if are_known && self.cards.is_disjoint(&earlier.cards) {
                return Err("other network cards");
            }
        }
        // A card's driver may not have been loaded yet.
        self.cards.extend(earlier.cards.iter().cloned());
        Ok(Self { id: self.id.or(earlier.id), ..self })
    }
}

/// What differs after each boot of this machine.
pub(crate) fn boot_id() -> Option<String> {
    line("/proc/sys/kernel/random/boot_id")
}

fn machine_id() -> Option<Uuid> {
    // There it belongs to a container's image, or was made up for one boot.
    let kind = statfs(MACHINE_ID).ok()?.f_type as u32;
    let id = line(MACHINE_ID).filter(|_| ![TMPFS_MAGIC, OVERLAYFS_MAGIC].contains(&kind))?;
    Some(Uuid::new_v5(&Uuid::try_parse(&id).ok()?, b"nvmeof"))
}

fn cards() -> BTreeSet<String> {
    let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    let cards = interfaces.map(|entry| entry.path()).filter(|it| {
        let is_physical = it.join("device").exists() && !it.join("device/physfn").exists();
        let is_permanent = line(it.join("addr_assign_type")).as_deref() == Some("0");
        // An InfiniBand address holds a queue pair's number, which changes.
        is_physical && is_permanent && line(it.join("addr_len")).as_deref() == Some("6")
    });
    cards.filter_map(|it| line(it.join("address"))).collect()
}

fn name_in_this_boot(directory: &File) -> Option<String> {
    let found = directory.metadata().ok()?;
    let number = found.dev() as Dev;
    let device = format!("{}:{}", major(number), minor(number));
    // A partition's is in the directory of its disk.
    let media = ["diskseq", "../diskseq"]
        .into_iter()
        .find_map(|name| line(format!("/sys/dev/block/{device}/{name}")));
    Some(format!("{} {device} {} {}", boot_id()?, media.unwrap_or_default(), found.ino()))
}

fn line(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(id: Option<u128>, cards: &[&str], directory: &str) -> Machine {
        let cards = cards.iter().map(ToString::to_string).collect();
        Machine { id: id.map(Uuid::from_u128), cards, directory: Some(directory.to_owned()) }
    }

    #[test]
    fn a_clone_has_another_id_or_none_of_the_cards() {
        let original = machine(Some(1), &["a", "b"], "first boot");
        let judge = |id, cards| machine(id, cards, "second boot").after(&original).map(drop);
        assert_eq!(judge(Some(2), &["a", "b"]), Err("another /etc/machine-id"));
        assert_eq!(judge(Some(1), &["c", "d"]), Err("other network cards"));
        assert_eq!(judge(Some(1), &["a", "b"]), Ok(()));
        assert_eq!(judge(Some(1), &["b", "c"]), Ok(()));
    }

    #[test]
    fn a_restarted_container_is_no_clone() {
        let first = machine(Some(1), &["a"], "first boot");
        let with_another_id = machine(Some(2), &["b"], "first boot").after(&first).unwrap();
        assert_eq!(with_another_id.id, Some(Uuid::from_u128(2)));
        let with_none = machine(None, &[], "second boot").after(&first).unwrap();
        assert_eq!(with_none, machine(Some(1), &["a"], "second boot"));
    }
}
