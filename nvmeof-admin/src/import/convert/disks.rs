//! The disks of an import, whichever target they come from.
//!
//! When Linux reconnects it drops a disk whose identifiers differ, even by gaining one, and a
//! mounted file system does not survive another block size. So neither is left to our defaults.

use std::collections::{BTreeMap, BTreeSet};

use nvmeof_target::{AnaGroup, NamespaceConfig, Nqn, Nsid, Uuid};

use super::machine::Machine;
use super::node::Node;
use super::report::{Report, plain};
use super::text::Table;
use crate::Error;

/// What the packaged service cannot write to.
const SHIELDED: [&str; 7] = ["/boot/", "/etc/", "/home/", "/root/", "/tmp/", "/usr/", "/var/tmp/"];

/// What makes a namespace the same disk.
#[derive(PartialEq, Eq)]
pub(crate) struct Disk {
    pub(super) backend: String,
    pub(super) uuid: Option<Uuid>,
    pub(super) nguid: Option<Uuid>,
    pub(super) eui64: Option<String>,
    pub(super) block_size: BlockSize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockSize {
    /// Both targets take a device's own.
    OfDevice,
    Bytes(u64),
    /// With the reason.
    Unknown(&'static str),
}

#[derive(Default)]
pub(crate) struct Disks {
    /// Those that are served, by their places.
    pub(crate) served: BTreeMap<String, Disk>,
    /// Every path of the input.
    pub(crate) paths: BTreeSet<String>,
    /// The namespace that has each path and identifier, and its subsystem if it only reads.
    owners: BTreeMap<(&'static str, String), (String, Option<Nqn>)>,
}

impl Disk {
    pub(super) fn table(&self, nsid: Nsid, group: u32) -> Table {
        let mut table = Table::new("[[subsystem.namespace]]");
        table.set("nsid", i64::from(nsid.0));
        table.set("backend", &self.backend);
        match self.block_size {
            BlockSize::OfDevice => {}
            BlockSize::Bytes(size) => table.set("block_size", size.cast_signed()),
            // Only a comment gets as far as the file, where this keeps it from being served as it is.
            BlockSize::Unknown(_) => table.set("block_size", "unknown"),
        }
        table.set_if_some("uuid", self.uuid.map(|uuid| uuid.to_string()));
        table.set("nguid", self.nguid.map_or("none".to_owned(), |id| id.simple().to_string()));
        table.set_if_some("eui64", self.eui64.as_ref());
        if group != AnaGroup::FIRST.get() {
            table.set("ana_group", i64::from(group));
        }
        table
    }
}

impl Disks {
    /// Takes the disk's storage and identifiers for it, or says why the server cannot serve it.
    /// `names` are those of its path, UUID and NGUID in the input. `reader` is its subsystem, if it is
    /// read-only.
    pub(super) fn claim(
        &mut self,
        place: &str,
        (nsid, group): (Nsid, u32),
        disk: &Disk,
        [path, uuid, nguid]: [&'static str; 3],
        reader: Option<&Nqn>,
    ) -> Result<(), String> {
        if !(Nsid(1)..=NamespaceConfig::MAX_NSID).contains(&nsid) {
            return Err(format!("an nsid is from 1 to {}", NamespaceConfig::MAX_NSID));
        }
        if AnaGroup::new(group).is_none() {
            return Err(format!("{} is the last ANA group", AnaGroup::LAST));
        }
        let is_volatile = ["memory:", "null:"].iter().any(|it| disk.backend.starts_with(it));
        let claims = [
            (!is_volatile).then(|| (path, disk.backend.clone())),
            disk.uuid.map(|id| (uuid, id.to_string())),
            disk.nguid.map(|id| (nguid, id.to_string())),
            disk.eui64.clone().map(|id| ("eui64", id)),
        ];
        for ((what, _), (owner, other)) in
            claims.iter().flatten().filter_map(|it| self.owners.get_key_value(it))
        {
            let only_read = *what == path && disk.backend.starts_with('/');
            if !(only_read && reader.zip(other.as_ref()).is_some_and(|(own, other)| own != other)) {
                return Err(format!("it has the same {what} as {owner}"));
            }
        }
        let owner = (place.to_owned(), reader.cloned());
        self.owners.extend(claims.into_iter().flatten().map(|claim| (claim, owner.clone())));
        Ok(())
    }

    pub(super) fn serve(&mut self, place: &str, disk: Disk, report: &mut Report) {
        if let Some(directory) = SHIELDED.iter().find(|&&it| disk.backend.starts_with(it)) {
            let hidden = format!("the systemd service needs BindPaths= for a disk in {directory}");
            report.note(place, hidden);
        }
        self.served.insert(place.to_owned(), disk);
    }

    /// Asks for each block size that is not known. With a wrong one, hosts would write to the wrong
    /// places.
    pub(crate) fn check_block_sizes(&self, target: &str) -> Result<(), Error> {
        let unknown = self.served.iter().filter_map(|(place, disk)| match disk.block_size {
            BlockSize::Unknown(reason) => {
                Some(format!("{} ({place}), which {reason}", plain(&disk.backend)))
            }
            _ => None,
        });
        match Vec::from_iter(unknown).join("; ") {
            unknown if unknown.is_empty() => Ok(()),
            unknown => Err(format!(
                "cannot tell the block size that {target} gave {unknown}. Read it on a host with \
                 `blockdev --getss`, and give it as --block-size PATH=BYTES"
            )
            .into()),
        }
    }
}

/// The server would start a relative path elsewhere, or take `null:1G` for no file at all.
pub(super) fn check_absolute(name: &str, path: &str) -> Result<(), String> {
    match path.starts_with('/') {
        true => Ok(()),
        false => Err(format!("its {name}, \"{}\", is not absolute", plain(path))),
    }
}

/// An identifier is 32 digits, which `-` or `:` may part. All zeros mean that there is none.
pub(super) fn identifier(node: &mut Node, name: &str) -> Result<Option<Uuid>, Error> {
    let Some(text) = node.text(name) else { return Ok(None) };
    match text.replace(['-', ':'], "").parse::<Uuid>() {
        Ok(id) => Ok(Some(id).filter(|id| !id.is_nil())),
        Err(_) => Err(node.fault(format!("{name} is not 32 hexadecimal digits"))),
    }
}

/// The disk's UUID is pinned to its path, and `/dev/sdb` can be another disk after a reboot.
pub(super) fn stable_path(
    place: &str,
    path: String,
    machine: &dyn Machine,
    report: &mut Report,
) -> String {
    let Some(stable) = machine.stable_path(&path) else {
        report.note(place, format!("{} has no link that lasts through a reboot", plain(&path)));
        return path;
    };
    if stable != path {
        report.note(place, format!("{} is written as {}", plain(&path), plain(&stable)));
    }
    stable
}
