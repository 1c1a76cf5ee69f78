//! Finding the link to a block device that udev makes again after a reboot.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

/// The best first. Not `by-uuid` or `by-label`, which follow what hosts write to the disk.
const DIRECTORIES: [&str; 4] = ["zvol", "mapper", "disk/by-id", "disk/by-path"];
/// Hosts choose this one too.
const FROM_CONTENTS: &str = "lvm-pv-uuid-";
/// Cheap drives share these, so a link with the serial number is better. An array can be renamed.
const WEAKER: [&str; 5] = ["wwn-", "scsi-", "nvme-eui.", "nvme-nvme.", "md-name-"];

/// A path that stays with the device at `path`, which is that path if it is a link already. `dev`
/// is `/dev`.
pub(super) fn of(path: &Path, dev: &Path) -> Option<PathBuf> {
    let device = path.canonicalize().ok()?;
    // `/dev/block` has links by device number, and `by-diskseq` by order of arrival.
    let is_fleeting = ["block", "disk/by-diskseq"].iter().any(|it| path.starts_with(dev.join(it)));
    if !is_fleeting && (path.is_symlink() || device.parent() != Some(dev)) {
        return Some(path.to_owned());
    }
    DIRECTORIES.iter().find_map(|directory| {
        let leads_here = |link: &PathBuf| link.canonicalize().is_ok_and(|it| it == device);
        let links = links_in(&dev.join(directory)).into_iter().filter(leads_here);
        links.filter_map(|link| Some((rank(&link)?, link))).min().map(|(_, link)| link)
    })
}

/// Lower is better. Of an NVMe drive's two links, the longer one names the namespace.
fn rank(link: &Path) -> Option<(bool, Reverse<usize>)> {
    let name = link.file_name()?.to_str().filter(|name| !name.starts_with(FROM_CONTENTS))?;
    Some((WEAKER.iter().any(|start| name.starts_with(start)), Reverse(name.len())))
}

fn links_in(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path());
    entries.flat_map(|path| if path.is_symlink() { vec![path] } else { links_in(&path) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_link_that_follows_the_disk_best_is_chosen() {
        let root = tempfile::tempdir().unwrap();
        let dev = root.path().canonicalize().unwrap();
        for (device, best, others) in [
            (
                "sdb",
                "disk/by-id/ata-WD_S1",
                &["disk/by-id/wwn-0x5000c500a1b2c3d4", "block/8:16"][..],
            ),
            (
                "sdc",
                "disk/by-id/wwn-0x5000c500",
                &["disk/by-id/lvm-pv-uuid-x9Qk", "disk/by-path/p1"],
            ),
            ("nvme0n2", "disk/by-id/nvme-M_S4_2", &["disk/by-id/nvme-M_S4"]),
            ("zd16", "zvol/tank/vm/a", &[]),
            ("dm-3", "mapper/vg-a", &["disk/by-id/dm-name-vg-a"]),
            ("vdb", "disk/by-path/pci-0000:00:05.0", &["disk/by-uuid/91fdba0d"]),
        ] {
            fs::write(dev.join(device), "").unwrap();
            for link in others.iter().chain([&best]).map(|link| dev.join(link)) {
                fs::create_dir_all(link.parent().unwrap()).unwrap();
                std::os::unix::fs::symlink(dev.join(device), link).unwrap();
            }
            assert_eq!(of(&dev.join(device), &dev), Some(dev.join(best)));
        }
        let stable = |path| of(&dev.join(path), &dev);
        assert_eq!(stable("block/8:16"), stable("sdb"));
        assert_eq!(stable("disk/by-path/p1"), Some(dev.join("disk/by-path/p1")));
        fs::write(dev.join("loop0"), "").unwrap();
        assert_eq!(stable("loop0"), None);
    }
}
