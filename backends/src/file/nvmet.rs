//! What the kernel's NVMe target is serving. It neither claims nor locks its disks.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::sysfs::Device;

const SUBSYSTEMS: &str = "/sys/kernel/config/nvmet/subsystems";

/// Every file and block device that is served, with its subsystem's NQN.
pub(super) fn served() -> Vec<(PathBuf, String)> {
    served_by(Path::new(SUBSYSTEMS))
}

fn served_by(subsystems: &Path) -> Vec<(PathBuf, String)> {
    let mut served = Vec::new();
    for subsystem in entries(subsystems) {
        let nqn = subsystem.file_name().unwrap_or_default().to_string_lossy();
        let own = entries(&subsystem.join("namespaces")).filter_map(|it| enabled_path(&it));
        let passed_through = enabled_path(&subsystem.join("passthru")).map(|it| disks_of(&it));
        let paths = own.chain(passed_through.into_iter().flatten());
        served.extend(paths.map(|path| (path, nqn.to_string())));
    }
    served
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn enabled_path(object: &Path) -> Option<PathBuf> {
    fs::read(object.join("enable")).ok().filter(|value| value.starts_with(b"1"))?;
    let line = fs::read(object.join("device_path")).ok()?;
    Some(OsStr::from_bytes(line.strip_suffix(b"\n").unwrap_or(&line)).into())
}

/// The block devices of the NVMe controller at `path`.
fn disks_of(path: &Path) -> Vec<PathBuf> {
    let Ok(path) = path.canonicalize() else { return Vec::new() };
    let is_this = |controller: Device| {
        controller.0.canonicalize().is_ok_and(|it| it.file_name() == path.file_name())
    };
    let disks = Device::all().filter(|disk| disk.nvme_controllers().any(is_this));
    disks.map(|disk| Path::new("/dev").join(disk.name())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_enabled_namespaces_are_served() {
        let root = tempfile::tempdir().unwrap();
        for (nsid, enable) in [("1", "0\n"), ("2", "1\n")] {
            let namespace = root.path().join("nqn.a/namespaces").join(nsid);
            fs::create_dir_all(&namespace).unwrap();
            fs::write(namespace.join("enable"), enable).unwrap();
            fs::write(namespace.join("device_path"), format!("/srv/disk {nsid}\n")).unwrap();
        }
        assert_eq!(served_by(root.path()), [("/srv/disk 2".into(), "nqn.a".into())]);
        assert_eq!(served_by(&root.path().join("absent")), []);
    }
}
