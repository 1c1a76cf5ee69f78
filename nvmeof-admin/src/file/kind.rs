//! Recognising the files that get given in place of one another.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use derive_more::Display;
use rustix::fs::{Mode, OFlags};
use serde_json::Value as Json;

/// How much of a file that may be a disk is looked at.
const HEAD: usize = 4096;
/// A file of up to this size is read whole if it starts as text.
const MAX_TEXT: u64 = 1 << 20;

/// Where each kind of file has which bytes.
const MAGIC: [(usize, &[u8], FileKind); 13] = [
    (0, b"QFI\xfb", FileKind::Image("qcow2")),
    (0, b"QED\0", FileKind::Image("QED")),
    (0, b"KDMV", FileKind::Image("VMDK")),
    (0, b"# Disk DescriptorFile", FileKind::Image("VMDK")),
    (0, b"vhdxfile", FileKind::Image("VHDX")),
    (0, b"conectix", FileKind::Image("VHD")),
    (64, b"\x7f\x10\xda\xbe", FileKind::Image("VDI")),
    (0, b"\x1f\x8b\x08", FileKind::Compressed("gzip")),
    (0, b"\xfd7zXZ\0", FileKind::Compressed("xz")),
    (0, b"\x28\xb5\x2f\xfd", FileKind::Compressed("zstd")),
    (0, b"PK\x03\x04", FileKind::Compressed("zip")),
    (0, b"DHHC-1:", FileKind::Key),
    (0, b"NVMeTLSkey-1:", FileKind::Key),
];

/// What a file is, by its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[non_exhaustive]
pub enum FileKind {
    /// A configuration of this server.
    #[display("a configuration of this server")]
    Configuration,
    /// What `nvmetcli save` writes.
    #[display("a configuration of the kernel's target")]
    Nvmet,
    /// What SPDK's `save_config` writes.
    #[display("a configuration of SPDK")]
    Spdk,
    /// `/etc/nvme/config.json`.
    #[display("the configuration of a host, for nvme-cli")]
    Host,
    /// What `targetcli saveconfig` writes.
    #[display("a configuration of the kernel's SCSI target")]
    Scsi,
    /// Any other JSON.
    #[display("JSON")]
    Json,
    /// A key for DH-HMAC-CHAP or TLS.
    #[display("a key")]
    Key,
    /// A virtual machine's disk in this format.
    #[display("a {_0} image")]
    Image(&'static str),
    /// A file that this program has compressed.
    #[display("a file compressed with {_0}")]
    Compressed(&'static str),
}

impl FileKind {
    /// That of the regular file at `path`, if it can be read and is of a known kind.
    pub fn at(path: &Path) -> Option<Self> {
        let size = path.metadata().ok().filter(|it| it.is_file())?.len();
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
        let mut bytes = Vec::new();
        (&file).take(HEAD as u64).read_to_end(&mut bytes).ok()?;
        if size <= MAX_TEXT && !bytes.contains(&0) {
            file.take(MAX_TEXT).read_to_end(&mut bytes).ok()?;
        }
        Self::of(&bytes)
    }

    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        let has = |at: usize, magic| bytes.get(at..).is_some_and(|it| it.starts_with(magic));
        if let Some(&(.., kind)) = MAGIC.iter().find(|&&(at, magic, _)| has(at, magic)) {
            return Some(kind);
        }
        let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').trim_start();
        if let Some(json) =
            text.starts_with(['{', '[']).then(|| serde_json::from_str(text).ok()).flatten()
        {
            return Some(Self::of_json(&json));
        }
        let is_ours = |line: &str| {
            ["[[port]]", "[[subsystem]]", "port = ["].iter().any(|it| line.starts_with(it))
        };
        text.lines().map(str::trim_start).any(is_ours).then_some(Self::Configuration)
    }

    pub(crate) fn of_json(json: &Json) -> Self {
        let has = |it: &Json, names: &[&str]| names.iter().any(|name| it.get(name).is_some());
        let is_spdk = |it: &Json| has(it, &["subsystem"]) && has(it, &["config"]);
        match json {
            _ if is_spdk(json) || is_spdk(&json["subsystems"][0]) => Self::Spdk,
            _ if has(&json[0], &["hostnqn"]) || has(&json["hosts"][0], &["hostnqn"]) => Self::Host,
            _ if has(json, &["storage_objects", "fabric_modules"]) => Self::Scsi,
            _ if has(json, &["hosts", "ports", "subsystems"]) => Self::Nvmet,
            _ => Self::Json,
        }
    }

    /// Says that a file is of this kind and not the `wanted` one, and which command takes it.
    pub fn instead_of(self, wanted: impl std::fmt::Display) -> String {
        let advice = match self {
            Self::Configuration => "; give it to `serve --config` or `check`",
            Self::Nvmet => "; convert it with `import-nvmetcli`",
            Self::Spdk => "; convert it with `import-spdk`",
            _ => "",
        };
        format!("it is {self}, not {wanted}{advice}")
    }
}
