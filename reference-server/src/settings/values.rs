//! The values that flags and settings take, and how they are written.

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use nvmeof_backends::{Engine, RbdName};
use nvmeof_target::{AnaGroup, AnaState, Nguid, TlsPolicy, Uuid};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Size, hint, likely};

/// A value that a file has as a string. Space around it is ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Parsed<T>(pub(crate) T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.trim().parse().map(Self).map_err(Error::custom)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BackendName {
    Memory(u64),
    Null(u64),
    Rbd(RbdName),
    /// A file or a block device.
    Path(PathBuf),
}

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
                RbdName::from_str(rest.trim()).map(Self::Rbd).map_err(|error| error.to_string())
            }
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
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

/// Where metrics are served. The URL that Prometheus shows for it will do too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MetricsAddress(pub(crate) SocketAddr);

impl FromStr for MetricsAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = text.to_ascii_lowercase();
        let bare = url.trim_start_matches("http://").trim_end_matches("/metrics");
        let address = bare.trim_end_matches('/').parse().map(Self);
        address.map_err(|_| format!("{text:?} is not an IP address and port, like 127.0.0.1:9420"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "i64")]
pub(crate) struct Group(pub(crate) AnaGroup);

impl TryFrom<i64> for Group {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let group = u32::try_from(number).ok().and_then(AnaGroup::new);
        group.map(Self).ok_or_else(|| no_group(number))
    }
}

impl FromStr for Group {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<i64>().map_err(|_| no_group(text))?.try_into()
    }
}

fn no_group(given: impl Display) -> String {
    format!("an ANA group is from {} to {}, not {given}", AnaGroup::FIRST, AnaGroup::LAST)
}

/// One of a few words, in any case, with or without `-`, `_` or a space between its parts.
fn choose<T: Copy>(what: &str, text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let plain = |word: &str| word.to_ascii_lowercase().replace(['-', '_', ' '], "");
    let chosen = choices.iter().find(|(word, _)| plain(word) == plain(text));
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        match hint(text, words.iter().copied()) {
            hint if hint.is_empty() => format!("{text:?} is not {what}; use {}", words.join(", ")),
            hint => format!("{text:?} is not {what}{hint}"),
        }
    })
}

/// A type that is read from, and shown as, one of a few words.
macro_rules! words {
    ($name:ident($inner:ty), $what:literal, $choices:expr) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) struct $name(pub(crate) $inner);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                choose($what, text, &$choices).map(Self)
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let chosen = $choices.into_iter().find(|(_, value)| *value == self.0);
                f.write_str(chosen.map_or("unknown", |(word, _)| word))
            }
        }
    };
}

words!(
    PathState(AnaState),
    "an ANA state",
    [
        ("optimized", AnaState::OPTIMIZED),
        ("non-optimized", AnaState::NON_OPTIMIZED),
        ("inaccessible", AnaState::INACCESSIBLE),
        ("persistent-loss", AnaState::PERSISTENT_LOSS),
        ("change", AnaState::CHANGE),
    ]
);

words!(
    EngineName(Engine),
    "an engine",
    [("auto", Engine::Auto), ("io_uring", Engine::IoUring), ("threads", Engine::Threads)]
);

words!(
    TlsMode(TlsPolicy),
    "a TLS mode",
    [("off", TlsPolicy::Off), ("optional", TlsPolicy::Optional), ("required", TlsPolicy::Required)]
);

impl Default for TlsMode {
    fn default() -> Self {
        Self(TlsPolicy::Off)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NguidName(pub(crate) Nguid);

impl FromStr for NguidName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Uuid>() {
            Ok(bytes) => Ok(Self(Nguid::Fixed(bytes.into_bytes()))),
            Err(_) if text.eq_ignore_ascii_case("none") => Ok(Self(Nguid::None)),
            Err(_) => Err(format!("{text:?} is not an nguid; use 32 hexadecimal digits, or none")),
        }
    }
}

impl Display for NguidName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Nguid::Fixed(bytes) => Uuid::from_bytes(bytes).simple().fmt(f),
            _ => f.write_str("none"),
        }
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
        for text in ["null:99999999TiB", "memory:4ib", "memory:1e9"] {
            assert!(text.parse::<BackendName>().unwrap_err().contains("not a size"), "{text}");
        }
    }
}
