//! Names for storage that has none of its own: where it is attached, and since when.
//!
//! Hosts remember the identifiers that are made from a slot, so its form must never change.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use uuid::Uuid;

use super::sys;
use super::sysfs::Device;

const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// What the kernel numbers in the order in which it finds them, across the whole machine.
const PROBED: [&str; 7] = ["ata", "host", "mmc", "nvme", "session", "usb", "virtio"];

/// The place of a whole disk: its path on the buses, or its name if it is on none.
pub(super) fn slot(disk: &Device) -> String {
    let is_below_root = |path: &&Path| !path.ends_with("devices") && path.parent().is_some();
    let mut steps = Vec::from_iter(disk.0.ancestors().skip(1).take_while(is_below_root));
    steps.reverse();
    if steps.first().is_none_or(|first| first.ends_with("virtual")) {
        return format!("device={}", disk.name());
    }
    let (mut slot, mut bus) = (String::from("bus="), None);
    for step in steps {
        let name = name_of(step);
        let (kind, number, rest) = split_at_number(&name);
        slot += &if PROBED.contains(&kind) && !number.is_empty() && rest.is_empty() {
            bus = Some(number.to_owned());
            format!("/{kind}{}", rank(step, kind, number))
        } else if bus.as_deref() == Some(number) {
            // SCSI and USB addresses start with the number of their host or bus.
            format!("/{kind}{rest}")
        } else {
            format!("/{name}")
        };
    }
    match disk.attribute("nsid") {
        Some(nsid) => format!("{slot} nsid={nsid}"),
        None if siblings(&disk.0).count() == 1 => slot,
        None => format!("{slot}/{}", disk.name()),
    }
}

/// How many of its `kind` beside `path` were found before it, as for the ports of one adapter.
fn rank(path: &Path, kind: &str, number: &str) -> usize {
    let own = number.parse::<u64>().unwrap_or(0);
    let numbers = siblings(path).filter_map(|name| name.strip_prefix(kind)?.parse::<u64>().ok());
    numbers.filter(|&other| other < own).count()
}

fn siblings(path: &Path) -> impl Iterator<Item = String> {
    let entries = path.parent().and_then(|parent| fs::read_dir(parent).ok());
    entries.into_iter().flatten().flatten().map(|entry| name_of(&entry.path()))
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// What comes before the first number in `name`, that number, and the rest.
fn split_at_number(name: &str) -> (&str, &str, &str) {
    let (kind, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    let (number, rest) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    (kind, number, rest)
}

/// What changes when another disk takes the slot of `device`, which is on `disk`.
pub(super) fn of_device(device: &File, disk: Option<&Device>) -> String {
    // NBD can keep its sequence number for the next connection, but makes this attribute anew.
    let connection = disk.and_then(|disk| disk.0.join("pid").metadata().ok());
    let connection = connection.map_or(String::new(), |it| format!(" connection={}", it.ino()));
    in_this_boot(sys::disk_sequence(device).map(|number| format!("diskseq={number}{connection}")))
}

/// What changes when another file takes the path of `file`.
pub(super) fn of_file(file: &File) -> io::Result<String> {
    let metadata = file.metadata()?;
    // Other file systems use an inode number again, and only a handle tells the two files apart.
    let counts_up = rustix::fs::fstatfs(file)?.f_type as u32 == RAMFS_MAGIC;
    let handle = if counts_up { Some(Vec::new()) } else { sys::file_handle(file) };
    let (device, inode) = (metadata.dev(), metadata.ino());
    Ok(in_this_boot(handle.map(|it| format!("fs={device:x} inode={inode} handle={it:x?}"))))
}

/// Where nothing shows that the storage is still the same, each opening counts as other storage.
fn in_this_boot(detail: Option<String>) -> String {
    match fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().zip(detail) {
        Some((boot, detail)) => format!("boot={} {detail}", boot.trim()),
        None => format!("opening={}", Uuid::new_v4()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The slot of the first of `paths`, on a machine that has them all.
    fn slot_among(paths: &[&str]) -> String {
        let root = tempfile::tempdir().unwrap();
        let place = |path| root.path().join("devices").join(path);
        paths.iter().for_each(|path| fs::create_dir_all(place(path)).unwrap());
        slot(&Device(place(&paths[0])))
    }

    #[test]
    fn a_slot_does_not_depend_on_the_order_of_probing() {
        for (one_boot, another, expected) in [
            (
                "pci0000:00/0000:00:02.0/virtio1/block/vda",
                "pci0000:00/0000:00:02.0/virtio4/block/vdc",
                "bus=/pci0000:00/0000:00:02.0/virtio0/block",
            ),
            (
                "0000:00:05.0/virtio2/host0/target0:0:3/0:0:3:1/block/sda",
                "0000:00:05.0/virtio3/host12/target12:0:3/12:0:3:1/block/sdq",
                "bus=/0000:00:05.0/virtio0/host0/target:0:3/:0:3:1/block",
            ),
            (
                "0000:00:14.0/usb2/2-1/2-1:1.0/host6/target6:0:0/6:0:0:0/block/sdb",
                "0000:00:14.0/usb4/4-1/4-1:1.0/host2/target2:0:0/2:0:0:0/block/sda",
                "bus=/0000:00:14.0/usb0/-1/-1:1.0/host0/target:0:0/:0:0:0/block",
            ),
            ("virtual/block/nbd3", "virtual/block/nbd3", "device=nbd3"),
        ] {
            assert_eq!([one_boot, another].map(|path| slot_among(&[path])), [expected; 2]);
        }
    }

    #[test]
    fn disks_on_one_adapter_have_slots_of_their_own() {
        let ports = ["ahci/ata9/host8/8:0:0:0/block/sda", "ahci/ata10/host9/9:0:0:0/block/sdb"];
        assert_eq!(slot_among(&ports), "bus=/ahci/ata0/host0/:0:0:0/block");
        assert_eq!(slot_among(&[ports[1], ports[0]]), "bus=/ahci/ata1/host0/:0:0:0/block");
        assert_eq!(slot_among(&["floppy/block/fd1", "floppy/block/fd0"]), "bus=/floppy/block/fd1");
    }

    #[test]
    fn a_file_that_takes_the_inode_of_another_is_another_attachment() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("disk");
        let attachment = || of_file(&File::create(&path).unwrap()).unwrap();
        let first = attachment();
        fs::remove_file(&path).unwrap();
        assert_ne!(attachment(), first);
    }
}
