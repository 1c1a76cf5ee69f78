//! What sysfs says about block devices.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{major, minor};

/// The directory of a disk or a partition.
#[derive(PartialEq)]
pub(super) struct Device(pub(super) PathBuf);

impl Device {
    pub(super) fn numbered(number: u64) -> Option<Self> {
        fs::canonicalize(link(number)).ok().map(Self)
    }

    /// Every whole disk.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        fs::read_dir("/sys/block").into_iter().flatten().flatten().map(|entry| Self(entry.path()))
    }

    pub(super) fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// An attribute, if it is there and not blank.
    pub(super) fn attribute(&self, name: &str) -> Option<String> {
        let bytes = fs::read(self.0.join(name)).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        (!text.is_empty()).then(|| text.to_owned())
    }

    /// The disk that this is, or is a partition of.
    pub(super) fn whole_disk(&self) -> Self {
        let parent = self.0.parent().filter(|_| self.attribute("partition").is_some());
        Self(parent.unwrap_or(&self.0).to_owned())
    }

    /// Whether this disk can get other media while it is open.
    pub(super) fn is_removable(&self) -> bool {
        self.attribute("removable").as_deref() == Some("1")
            || ["loop", "nbd"].iter().any(|kind| self.name().starts_with(kind))
    }

    /// The controllers of an NVMe disk. With multipath its parent is a subsystem, which lists them.
    pub(super) fn nvme_controllers(&self) -> impl Iterator<Item = Self> + use<> {
        let parent = self.0.join("device");
        let listed = fs::read_dir(&parent).into_iter().flatten().flatten().map(|it| it.path());
        let is_controller = |path: &PathBuf| path.join("transport").is_file();
        listed.chain([parent]).filter(is_controller).map(Self)
    }

    /// The path behind a loop device. It may be stale, or from another mount namespace.
    pub(super) fn backing_file(&self) -> Option<PathBuf> {
        let line = fs::read(self.0.join("loop/backing_file")).ok()?;
        Some(Path::new(OsStr::from_bytes(line.strip_suffix(b"\n")?)).to_owned())
    }
}

/// A device's entry in sysfs, which goes when the device does. The next with its number gets another.
#[derive(Debug)]
pub(super) struct Entry {
    number: u64,
    inode: u64,
}

impl Entry {
    pub(super) fn of(number: u64) -> Option<Self> {
        Some(Self { number, inode: fs::metadata(link(number)).ok()?.ino() })
    }

    /// Whether the device has been removed, or its disk has no capacity.
    pub(super) fn is_gone(&self) -> bool {
        let size = || Device::numbered(self.number)?.whole_disk().attribute("size");
        match fs::metadata(link(self.number)) {
            Ok(entry) => entry.ino() != self.inode || size().as_deref() == Some("0"),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }
}

fn link(number: u64) -> String {
    format!("/sys/dev/block/{}:{}", major(number), minor(number))
}
