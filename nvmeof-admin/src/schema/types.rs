//! The types of settings that no other crate defines, and how they are written.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;

use nvmeof_fabrics::auth::SecretText;

use super::hint::{hint, likely};
use super::{Size, VolumePath};
use crate::{AnaState, TlsPolicy, Uuid};

/// The storage of a namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendName {
    /// `memory:SIZE`, which is lost at exit.
    Memory(u64),
    /// `null:SIZE`, which reads zeros and drops writes.
    Null(u64),
    /// `rbd:POOL/IMAGE`, a Ceph image.
    Rbd(String),
    /// A file or a block device.
    Path(PathBuf),
    /// `volume:POOL/NAME`, a volume or a snapshot.
    Volume(VolumePath),
    /// `nvme:/dev/ngXnY`, an NVMe namespace that is passed through.
    Nvme(PathBuf),
}

value!(
    BackendName,
    Kind::Single("BACKEND"),
    |json, at| match at.parse(json)? {
        Self::Path(path) => at.resolve(&path).map(Self::Path),
        other => Ok(other),
    },
    |it| it.to_string().into()
);

impl BackendName {
    pub(crate) fn is_memory(&self) -> bool {
        matches!(self, Self::Memory(_))
    }

    /// Whether it is made anew each time that it is opened.
    pub(crate) fn is_volatile(&self) -> bool {
        matches!(self, Self::Memory(_) | Self::Null(_))
    }
}

impl FromStr for BackendName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.split_once(':').unwrap_or_default();
        let size = || rest.trim().parse().map(|Size(bytes)| bytes);
        match kind.trim_end().to_ascii_lowercase().as_str() {
            "memory" => size().map(Self::Memory),
            "null" => size().map(Self::Null),
            "rbd" => {
                #[cfg(feature = "server")]
                rest.trim().parse::<nvmeof_backends::RbdName>().map_err(|it| it.to_string())?;
                Ok(Self::Rbd(rest.trim().to_owned()))
            }
            "nvme" if rest.trim().starts_with('/') => Ok(Self::Nvme(rest.trim().into())),
            "volume" => rest.trim().parse().map(Self::Volume),
            _ if text.is_empty() => Err("a backend cannot be empty".to_owned()),
            other => match likely(other, ["memory", "null"]) {
                Some(meant) if size().is_ok() && !other.contains('/') => {
                    Err(format!("{kind:?} is no kind of backend; did you mean `{meant}:{rest}`?"))
                }
                _ => Ok(Self::Path(text.into())),
            },
        }
    }
}

impl Display for BackendName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(bytes) => write!(f, "memory:{}", Size(*bytes)),
            Self::Null(bytes) => write!(f, "null:{}", Size(*bytes)),
            Self::Rbd(name) => write!(f, "rbd:{name}"),
            Self::Nvme(path) => write!(f, "nvme:{}", path.display()),
            Self::Volume(name) => write!(f, "volume:{name}"),
            // Or a file with a name like `null:1G` would be read back as no file at all.
            Self::Path(path)
                if path.to_string_lossy().split('/').take(1).any(|it| it.contains(':')) =>
            {
                write!(f, "./{}", path.display())
            }
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

/// A key as text, like `DHHC-1:00:...:`. It is wiped on drop, and left out of `Debug`.
#[derive(Clone, Debug)]
pub struct Key(pub(crate) SecretText);

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self(text.to_owned().into())
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.0.expose() == other.0.expose()
    }
}

impl Eq for Key {}

value!(Key, Kind::Key, |json, at| at.text(json).map(Self::from), |it| it.0.expose().into());

/// A value that is one of a few words.
pub trait Word: Copy + PartialEq + 'static {
    /// What errors call it.
    const WHAT: &'static str;
    /// Each word, and what it stands for.
    const WORDS: &'static [(&'static str, Self)];

    /// The word for this.
    fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, value)| *value == self).map_or("unknown", |(word, _)| word)
    }

    /// Reads a word in any case, with or without `-`, `_` or a space between its parts.
    fn from_word(text: &str) -> Result<Self, String> {
        let plain = |word: &str| word.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let chosen = Self::WORDS.iter().find(|(word, _)| plain(word) == plain(text));
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let words: Vec<_> = Self::WORDS.iter().map(|&(word, _)| word).collect();
            match hint(text, words.iter().copied()).as_str() {
                "" => format!("{text:?} is not {}; use {}", Self::WHAT, words.join(", ")),
                hint => format!("{text:?} is not {}{hint}", Self::WHAT),
            }
        })
    }
}

macro_rules! words {
    ($type:ty = $name:literal, $what:literal, $words:expr $(, absent: $absent:expr)?) => {
        impl Word for $type {
            const WHAT: &str = $what;
            const WORDS: &[(&str, Self)] = &$words;
        }

        value!(
            $type,
            Kind::Single($name),
            |json, at| Self::from_word(at.text(json)?.trim()).map_err(|cause| at.invalid(cause)),
            |it| it.word().into(),
            shape: serde_json::json!({
                "type": "string",
                "enum": Vec::from_iter(Self::WORDS.iter().map(|it| it.0)),
            })
            $(, absent: $absent)?
        );
    };
}

words!(
    AnaState = "STATE",
    "an ANA state",
    [
        ("optimized", Self::OPTIMIZED),
        ("non-optimized", Self::NON_OPTIMIZED),
        ("inaccessible", Self::INACCESSIBLE),
        ("persistent-loss", Self::PERSISTENT_LOSS),
        ("change", Self::CHANGE),
    ]
);

words!(
    TlsPolicy = "MODE",
    "a TLS mode",
    [("off", Self::Off), ("optional", Self::Optional), ("required", Self::Required)],
    absent: Self::Off
);

/// What carries out the I/O of a file or device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// io_uring, or threads where it is blocked.
    Auto,
    /// One io_uring for each worker.
    IoUring,
    /// Blocking calls on a pool of threads.
    Threads,
}

words!(
    Engine = "ENGINE",
    "an engine",
    [("auto", Self::Auto), ("io_uring", Self::IoUring), ("threads", Self::Threads)]
);

/// The id of an ANA group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnaGroup(pub u32);

value!(
    AnaGroup,
    u32::KIND,
    |json, at| match u32::read(json, at)? {
        id @ 1..=128 => Ok(Self(id)),
        id => Err(at.invalid(format!("an ANA group is from 1 to 128, not {id}"))),
    },
    |it| it.0.into()
);

/// A namespace's globally unique identifier, or with `None` the wish that it have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nguid(pub Option<[u8; 16]>);

value!(
    Nguid,
    Kind::Single("NGUID"),
    |json, at| match at.text(json)?.trim() {
        text if text.eq_ignore_ascii_case("none") => Ok(Self(None)),
        text => text.parse().map(|id: Uuid| Self(Some(id.into_bytes()))).map_err(|_| {
            at.invalid(format!("{text:?} is not an nguid; use 32 hexadecimal digits, or none"))
        }),
    },
    |it| it.0.map_or("none".into(), |id| Uuid::from_bytes(id).simple().to_string().into())
);

/// A namespace's IEEE extended unique identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Eui64(pub [u8; 8]);

texts!(Eui64 = "EUI64");

impl FromStr for Eui64 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.replace(['-', ':'], "");
        let is_whole = digits.len() == 16 && digits.bytes().all(|it| it.is_ascii_hexdigit());
        let id = u64::from_str_radix(&digits, 16).ok().filter(|_| is_whole);
        id.map(|id| Self(id.to_be_bytes()))
            .ok_or_else(|| format!("{text:?} is not an eui64; use 16 hexadecimal digits"))
    }
}

impl Display for Eui64 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backends_parse_as_people_write_them() {
        for text in
            ["memory:1GiB", "memory:1G", "Memory: 1 GiB", "memory:1024m", "memory:1073741824"]
        {
            assert_eq!(text.parse(), Ok(BackendName::Memory(1 << 30)), "{text}");
        }
        let path = "/dev/disk/by-path/pci-0000:01:00.0-nvme-1";
        assert_eq!(path.parse(), Ok(BackendName::Path(path.into())));
        assert_eq!("NVMe: /dev/ng0n1".parse(), Ok(BackendName::Nvme("/dev/ng0n1".into())));
        assert_eq!(BackendName::Path("null:1G".into()).to_string(), "./null:1G");
        for text in ["null:99999999TiB", "memory:4ib", "memory:1e9"] {
            assert!(text.parse::<BackendName>().unwrap_err().contains("not a size"), "{text}");
        }
    }
}
