//! Names for storage that follow its contents, wherever anything does.
//!
//! Hosts remember the identifiers that are made from these bytes, so their form must never change.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::{Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use uuid::Uuid;

use super::sysfs::Device;
use super::{attachment, serial, sys};
use crate::Identity;

const ID_ATTRIBUTE: &str = "user.nvmeof.id";

const BTRFS_MAGIC: u32 = 0x9123_683e;
const ZFS_MAGIC: u32 = 0x2fc1_2fc1;

/// The identity of `file`, which was opened at `path`.
pub(super) fn of(file: &File, path: &Path) -> io::Result<Identity> {
    let Name { text, scope } = name(file, path)?;
    Ok(match scope {
        Scope::Global => Identity::Global(text.into()),
        Scope::Local => Identity::Local(text.into()),
        Scope::Attached(since) => {
            Identity::Attached { slot: text.into(), attachment: since.into() }
        }
    })
}

/// What a drive does not share with others of its WWID, nor a file with its twin in a copy of its
/// file system.
pub(super) fn serial_number(metadata: &Metadata) -> Option<String> {
    match metadata.is_file() {
        true => global_name(&Device::numbered(metadata.dev())?),
        false => drive_serial(&Device::numbered(metadata.rdev())?.whole_disk()),
    }
}

fn global_name(device: &Device) -> Option<String> {
    let name = disk_name(&device.whole_disk()).filter(|name| name.scope == Scope::Global)?;
    Some(with_partition(name, device).text)
}

fn drive_serial(disk: &Device) -> Option<String> {
    wwid(disk).and_then(|_| serial::of_drive(disk))
}

#[derive(Debug, PartialEq)]
struct Name {
    text: String,
    scope: Scope,
}

#[derive(Debug, PartialEq)]
enum Scope {
    /// It can be trusted to differ between machines.
    Global,
    Local,
    /// It names a place, which has the same storage for as long as this stays the same.
    Attached(String),
}

impl Name {
    fn lasting(text: String, is_global: bool) -> Self {
        Self { text, scope: if is_global { Scope::Global } else { Scope::Local } }
    }

    fn attached(slot: String, attachment: String) -> Self {
        Self { text: slot, scope: Scope::Attached(attachment) }
    }

    fn and(self, detail: &str) -> Self {
        Self { text: format!("{} {detail}", self.text), ..self }
    }
}

fn name(file: &File, path: &Path) -> io::Result<Name> {
    let metadata = file.metadata()?;
    if !metadata.file_type().is_block_device() {
        return file_name(file)?.map_or_else(|| place_of_file(file, path), Ok);
    }
    let Some(device) = Device::numbered(metadata.rdev()) else {
        let slot = format!("number={:x}", metadata.rdev());
        return Ok(Name::attached(slot, attachment::of_device(file, None)));
    };
    let disk = device.whole_disk();
    let name = match disk.backing_file() {
        Some(path) => loop_name(file, &path)?,
        None => disk_name(&disk).or_else(|| given_name(&disk, || sys::zvol_name(file))),
    };
    let place =
        || Name::attached(attachment::slot(&disk), attachment::of_device(file, Some(&disk)));
    Ok(with_partition(name.unwrap_or_else(place), &device))
}

fn place_of_file(file: &File, path: &Path) -> io::Result<Name> {
    // A file that is reached only through a descriptor has no other path.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let slot = format!("path={}", path.as_os_str().as_bytes().escape_ascii());
    Ok(Name::attached(slot, attachment::of_file(file)?))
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
        return Ok(Some(Name::lasting(format!("file={id} {inode}"), is_distinct)));
    }
    // XFS and others give their device number, which may be another disk's after a reboot.
    let file_system = match rustix::fs::fstatvfs(file)?.f_fsid {
        id if id == metadata.dev() => 0,
        id => id,
    };
    Ok(is_distinct.then(|| Name::lasting(format!("fs={file_system:x} {inode}"), false)))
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

fn loop_name(device: &File, path: &Path) -> io::Result<Option<Name>> {
    let status = sys::loop_status(device)?;
    let is_backing = |found: Metadata| {
        (found.dev(), found.ino()) == (status.backing_device, status.backing_inode)
    };
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let backing = Some(path)
        .filter(|path| path.metadata().is_ok_and(is_backing))
        .and_then(|path| rustix::fs::open(path, flags, Mode::empty()).ok())
        .map(File::from)
        .filter(|file| file.metadata().is_ok_and(is_backing));
    let Some(backing) = backing else { return Ok(None) };
    Ok(Some(name(&backing, path)?.and(&format!("loop={}", status.offset))))
}

fn disk_name(disk: &Device) -> Option<Name> {
    let starts_with_any = |id: &str, all: &[&str]| all.iter().any(|start| id.starts_with(start));
    if let Some(wwid) = wwid(disk) {
        // The other forms are built from a model and a serial number, which virtual machines
        // share, as they do QEMU's default EUI.
        let global =
            starts_with_any(&wwid, &["naa.", "eui.", "uuid."]) && !wwid.starts_with("eui.525400");
        return Some(Name::lasting(format!("wwid={wwid}"), global));
    }
    if let Some(uuid) = disk.attribute("dm/uuid") {
        // Other owners derive it from a name that the operator chose.
        let global = starts_with_any(&uuid, &["LVM-", "CRYPT-LUKS", "mpath-3"]);
        return Some(Name::lasting(format!("dm={uuid}"), global));
    }
    if let Some(uuid) = disk.attribute("md/uuid").filter(|uuid| is_plausible(uuid)) {
        return Some(Name::lasting(format!("md={uuid}"), true));
    }
    let serial = disk.attribute("serial").or_else(|| disk.attribute("device/serial"))?;
    // The namespaces of an NVMe drive share its serial number.
    let [model, nsid] =
        ["device/model", "nsid"].map(|name| disk.attribute(name).unwrap_or_default());
    let name = Name::lasting(format!("serial={serial} model={model} nsid={nsid}"), false);
    serial.chars().any(|c| c != '0').then_some(name)
}

fn wwid(disk: &Device) -> Option<String> {
    let mut wwids = ["wwid", "device/wwid"].into_iter().filter_map(|name| disk.attribute(name));
    wwids.find(|id| is_plausible(id.split_once('.').map_or(id, |(_, id)| id)))
}

/// The name that the operator gave to a disk with no id.
fn given_name(disk: &Device, zvol: impl FnOnce() -> Option<String>) -> Option<Name> {
    // Another driver may mean something else by ZFS's request.
    let text = match disk.name().starts_with("zd") {
        true => format!("zvol={}", zvol()?),
        false => format!("dm-name={}", disk.attribute("dm/name")?),
    };
    Some(Name::lasting(text, false))
}

/// Whether `id` is more than filler: firmware reports all zeros, all ones, or a lone digit.
fn is_plausible(id: &str) -> bool {
    id.chars().filter(|c| c.is_alphanumeric() && !matches!(c, '0' | 'f' | 'F')).count() > 2
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Shows `look` the directory `device` of a sysfs that has `attributes`.
    fn in_sysfs<T>(device: &str, attributes: &[(&str, &str)], look: impl Fn(&Device) -> T) -> T {
        let root = tempfile::tempdir().unwrap();
        for (name, value) in attributes {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{value}\n")).unwrap();
        }
        look(&Device(root.path().join(device)))
    }

    fn name_in(device: &str, attributes: &[(&str, &str)]) -> Option<(String, bool)> {
        in_sysfs(device, attributes, |device| {
            let name = with_partition(disk_name(&device.whole_disk())?, device);
            Some((name.text, name.scope == Scope::Global))
        })
    }

    #[test]
    fn a_disk_with_no_id_goes_by_the_name_that_it_was_given() {
        let given = |disk, attributes| {
            in_sysfs(disk, attributes, |disk| given_name(disk, || Some("tank/a".into())))
        };
        let local = |text: &str| Some(Name { text: text.into(), scope: Scope::Local });
        assert_eq!(given("zd16", &[]), local("zvol=tank/a"));
        assert_eq!(given("dm-3", &[("dm-3/dm/name", "data")]), local("dm-name=data"));
        assert_eq!(given("vda", &[]), None);
    }

    #[test]
    fn only_a_drive_in_this_machine_gives_its_serial_number() {
        let serial = |attributes: &[_]| {
            in_sysfs("", &[&[("wwid", "eui.0025385")], attributes].concat(), drive_serial)
        };
        let nvme = ("device/serial", "S4  ");
        for (controller, transport, expected) in [
            ("device/transport", "pcie", Some("S4")),
            ("device/nvme0/transport", "pcie", Some("S4")),
            ("device/transport", "tcp", None),
            ("device/nvme0/transport", "rdma", None),
        ] {
            assert_eq!(serial(&[nvme, (controller, transport)]).as_deref(), expected);
        }
        assert_eq!(serial(&[nvme]), None, "a subsystem that has lost its paths");
        let page = ("device/vpd_pg80", "\0?\0\x06  WD-1");
        assert_eq!(serial(&[page, ("device/vendor", "ATA  ")]).as_deref(), Some("WD-1"));
        assert_eq!(serial(&[page, ("device/vendor", "NETAPP")]), None);
        assert_eq!(serial(&[("device/vpd_pg80", ""), ("device/vendor", "ATA")]), None);
    }

    #[test]
    fn only_a_global_id_tells_a_file_system_from_its_copy() {
        let under = |attribute| in_sysfs("", &[attribute], global_name);
        assert_eq!(under(("dm/uuid", "LVM-x9Qk")).as_deref(), Some("dm=LVM-x9Qk"));
        assert_eq!(under(("dm/uuid", "CRYPT-PLAIN-data")), None);
        assert_eq!(under(("serial", "disk1")), None);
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
