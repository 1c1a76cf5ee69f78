//! Names for storage that follow its contents, never its path.
//!
//! Hosts remember the identifiers that are made from these bytes, so their form must never change.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::UNIX_EPOCH;

use rustix::fs::{Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use uuid::Uuid;

use super::sys;
use super::sysfs::Device;
use crate::Identity;

const ID_ATTRIBUTE: &str = "user.nvmeof.id";

const BTRFS_MAGIC: u32 = 0x9123_683e;
const ZFS_MAGIC: u32 = 0x2fc1_2fc1;

pub(super) fn of(file: &File) -> io::Result<Option<Identity>> {
    Ok(name(file)?.map(|Name { text, global }| match global {
        true => Identity::Global(text.into()),
        false => Identity::Local(text.into()),
    }))
}

#[derive(Debug, PartialEq)]
struct Name {
    text: String,
    /// Whether it can be trusted to differ between machines.
    global: bool,
}

impl Name {
    fn and(self, detail: &str) -> Self {
        Self { text: format!("{} {detail}", self.text), ..self }
    }
}

fn name(file: &File) -> io::Result<Option<Name>> {
    let metadata = file.metadata()?;
    if !metadata.file_type().is_block_device() {
        return file_name(file);
    }
    let Some(device) = Device::numbered(metadata.rdev()) else { return Ok(None) };
    let disk = device.whole_disk();
    let name = match disk.backing_file() {
        Some(_) => loop_name(file, &disk)?,
        None => disk_name(&disk),
    };
    Ok(name.map(|name| with_partition(name, &device)))
}

fn with_partition(disk: Name, device: &Device) -> Name {
    match device.attribute("partition").zip(device.attribute("start")) {
        Some((number, start)) => disk.and(&format!("partition={number} start={start}")),
        None => disk,
    }
}

fn file_name(file: &File) -> io::Result<Option<Name>> {
    let metadata = file.metadata()?;
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let born = born.map_or(0, |time| time.as_nanos());
    let generation = sys::generation(file).unwrap_or(0);
    // An inode number alone comes up again, for the next file or on the next machine.
    let is_distinct = born != 0 || generation != 0;
    let mut inode = format!("inode={} born={born} generation={generation}", metadata.ino());
    if let Some(volume) = volume(file)? {
        inode += &format!(" volume={volume:x}");
    }

    // `cp -a` copies the id but not the inode, so the two together tell a copy from its original.
    if let Some(id) = stored_id(file)? {
        return Ok(Some(Name { text: format!("file={id} {inode}"), global: is_distinct }));
    }
    // XFS and others give their device number, which may be another disk's after a reboot.
    let file_system = match rustix::fs::fstatvfs(file)?.f_fsid {
        id if id == metadata.dev() => 0,
        id => id,
    };
    Ok(is_distinct.then(|| Name { text: format!("fs={file_system:x} {inode}"), global: false }))
}

/// What tells a file from its snapshots and clones, which have the same inode and attributes.
fn volume(file: &File) -> io::Result<Option<u64>> {
    Ok(match rustix::fs::fstatfs(file)?.f_type as u32 {
        BTRFS_MAGIC => Some(sys::btrfs_subvolume(file)?),
        ZFS_MAGIC => Some(rustix::fs::fstatvfs(file)?.f_fsid),
        _ => None,
    })
}

/// The file's random id, made now if it has none. `None` if it cannot have one.
fn stored_id(file: &File) -> io::Result<Option<Uuid>> {
    let mut value = [0; uuid::fmt::Hyphenated::LENGTH];
    let mut read = || rustix::fs::fgetxattr(file, ID_ATTRIBUTE, &mut value);
    let mut length = read();
    if length == Err(Errno::NODATA) {
        let id = Uuid::new_v4().to_string();
        length = match rustix::fs::fsetxattr(file, ID_ATTRIBUTE, id.as_bytes(), XattrFlags::CREATE)
        {
            // Another read-only opener may have been first.
            Ok(()) | Err(Errno::EXIST) => read(),
            Err(errno) => Err(errno),
        };
    }
    let id = match length {
        Ok(length) => Uuid::try_parse_ascii(&value[..length]).ok(),
        Err(Errno::RANGE) => None,
        Err(Errno::NOTSUP | Errno::PERM | Errno::ACCESS | Errno::ROFS) => return Ok(None),
        // Going on under another name after a passing fault would make hosts lose the disk.
        Err(errno) => return Err(errno.into()),
    };
    let damaged = || io::Error::new(ErrorKind::InvalidData, format!("{ID_ATTRIBUTE} is no UUID"));
    let id = id.ok_or_else(damaged)?;
    // Even an id that was found is synced: whoever stored it may have died before doing so.
    match rustix::fs::fsync(file) {
        Ok(()) | Err(Errno::INVAL | Errno::ROFS) => Ok(Some(id)),
        Err(errno) => Err(errno.into()),
    }
}

fn loop_name(device: &File, disk: &Device) -> io::Result<Option<Name>> {
    let status = sys::loop_status(device)?;
    let is_backing = |found: std::fs::Metadata| {
        (found.dev(), found.ino()) == (status.backing_device, status.backing_inode)
    };
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let backing = disk
        .backing_file()
        .filter(|path| path.metadata().is_ok_and(is_backing))
        .and_then(|path| rustix::fs::open(path, flags, Mode::empty()).ok())
        .map(File::from)
        .filter(|file| file.metadata().is_ok_and(is_backing));
    let Some(backing) = backing else { return Ok(None) };
    Ok(name(&backing)?.map(|name| name.and(&format!("loop={}", status.offset))))
}

fn disk_name(disk: &Device) -> Option<Name> {
    let starts_with_any = |id: &str, all: &[&str]| all.iter().any(|start| id.starts_with(start));
    let mut wwids = ["wwid", "device/wwid"].into_iter().filter_map(|name| disk.attribute(name));
    if let Some(wwid) = wwids.find(|id| is_plausible(id.split_once('.').map_or(id, |(_, id)| id))) {
        // The other forms are built from a model and a serial number, which virtual machines
        // share, as they do QEMU's default EUI.
        let global =
            starts_with_any(&wwid, &["naa.", "eui.", "uuid."]) && !wwid.starts_with("eui.525400");
        return Some(Name { text: format!("wwid={wwid}"), global });
    }
    if let Some(uuid) = disk.attribute("dm/uuid") {
        // Other owners derive it from a name that the operator chose.
        let global = starts_with_any(&uuid, &["LVM-", "CRYPT-LUKS", "mpath-3"]);
        return Some(Name { text: format!("dm={uuid}"), global });
    }
    if let Some(uuid) = disk.attribute("md/uuid").filter(|uuid| is_plausible(uuid)) {
        return Some(Name { text: format!("md={uuid}"), global: true });
    }
    let serial = disk.attribute("serial").or_else(|| disk.attribute("device/serial"))?;
    // The namespaces of an NVMe drive share its serial number.
    let [model, nsid] =
        ["device/model", "nsid"].map(|name| disk.attribute(name).unwrap_or_default());
    let name = Name { text: format!("serial={serial} model={model} nsid={nsid}"), global: false };
    serial.chars().any(|c| c != '0').then_some(name)
}

/// Whether `id` is more than filler: firmware reports all zeros, all ones, or a lone digit.
fn is_plausible(id: &str) -> bool {
    id.chars().filter(|c| c.is_alphanumeric() && !matches!(c, '0' | 'f' | 'F')).count() > 2
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn name_in(device: &str, attributes: &[(&str, &str)]) -> Option<(String, bool)> {
        let root = tempfile::tempdir().unwrap();
        for (name, value) in attributes {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{value}\n")).unwrap();
        }
        let device = Device(root.path().join(device));
        let name = with_partition(disk_name(&device.whole_disk())?, &device);
        Some((name.text, name.global))
    }

    #[test]
    fn disks_are_named_by_their_best_id() {
        for (attribute, value, text, global) in [
            ("wwid", "eui.002538b471b40718", "wwid=eui.002538b471b40718", true),
            ("wwid", "eui.5254000000000001", "wwid=eui.5254000000000001", false),
            ("wwid", "nvme.1b36-6465-51454d55-01", "wwid=nvme.1b36-6465-51454d55-01", false),
            ("device/wwid", "naa.5000c500a1b2c3d4", "wwid=naa.5000c500a1b2c3d4", true),
            ("device/wwid", "t10.ATA QEMU QM00001  ", "wwid=t10.ATA QEMU QM00001", false),
            ("dm/uuid", "LVM-x9Qk", "dm=LVM-x9Qk", true),
            ("dm/uuid", "CRYPT-PLAIN-data", "dm=CRYPT-PLAIN-data", false),
            ("md/uuid", "91fdba0d-f87b", "md=91fdba0d-f87b", true),
            ("serial", "disk1", "serial=disk1 model= nsid=", false),
        ] {
            assert_eq!(name_in("", &[(attribute, value)]), Some((text.into(), global)));
        }
    }

    #[test]
    fn filler_is_no_id() {
        for filler in [
            ("wwid", "eui.0000000000000000"),
            ("wwid", "eui.0100000000000000"),
            ("wwid", "uuid.00000000-0000-0000-0000-000000000000"),
            ("device/wwid", "naa.5000000000000000"),
            ("device/wwid", "naa.ffffffffffffffff"),
            ("md/uuid", "00000000-0000-0000-0000-000000000000"),
            ("dm/uuid", ""),
            ("serial", "000000"),
        ] {
            assert_eq!(name_in("", &[filler]), None, "{filler:?}");
        }
        let drive = [("wwid", "eui.0000000000000000"), ("device/serial", "S4"), ("nsid", "2")];
        assert_eq!(name_in("", &drive), Some(("serial=S4 model= nsid=2".into(), false)));
    }

    #[test]
    fn a_partition_adds_to_its_disk() {
        let disk = [("wwid", "naa.5123"), ("p2/partition", "2"), ("p2/start", "2048")];
        let expected = "wwid=naa.5123 partition=2 start=2048";
        assert_eq!(name_in("p2", &disk), Some((expected.into(), true)));
    }
}
