//! Loop devices, and file systems on them that can be frozen. They need root.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::Scratch;

fn run(command: &str, path: impl AsRef<Path>) -> Option<String> {
    let mut words = command.split_whitespace();
    let output = Command::new(words.next()?).args(words).arg(path.as_ref()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub(crate) struct LoopDevice {
    pub(crate) path: String,
}

impl LoopDevice {
    pub(crate) fn on(file: &Path) -> Option<Self> {
        let device = run("losetup --find --show", file).map(|path| Self { path });
        if device.is_none() {
            test_support::skip("a loop device cannot be made");
        }
        device
    }

    /// Gives it the size that its file has now.
    pub(crate) fn measure(&self) {
        run("losetup --set-capacity", &self.path).expect("the device is there");
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        run("losetup --detach", &self.path);
    }
}

/// A file system at `mnt` in a scratch directory.
pub(crate) struct Mount {
    point: PathBuf,
    _device: LoopDevice,
}

/// Thaws when it is dropped, which must be before a server that is stuck on it is waited for.
pub(crate) struct Frozen<'a>(&'a Mount);

impl Mount {
    pub(crate) fn new(scratch: &Scratch) -> Option<Self> {
        Self::of(scratch, "ext4", 32 << 20)
    }

    pub(crate) fn of(scratch: &Scratch, kind: &str, size: u64) -> Option<Self> {
        scratch.disk("mnt.img", size);
        let (device, point) = (LoopDevice::on(&scratch.path("mnt.img"))?, scratch.path("mnt"));
        let mounted = run(&format!("mkfs.{kind} -q"), &device.path)
            .and_then(|_| run("mkdir", &point))
            .and_then(|_| run(&format!("mount {}", device.path), &point));
        if mounted.is_none() {
            test_support::skip(format!("{kind} cannot be made or mounted"));
        }
        mounted.map(|_| Self { point, _device: device })
    }

    pub(crate) fn freeze(&self) -> Frozen<'_> {
        run("fsfreeze --freeze", &self.point).expect("ext4 can be frozen");
        Frozen(self)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        run("umount --lazy", &self.point);
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        run("fsfreeze --unfreeze", &self.0.point);
    }
}
