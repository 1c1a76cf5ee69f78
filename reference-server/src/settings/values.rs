//! The values that flags and settings take, and how they are written.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use nvmeof_backends::Engine;
use nvmeof_target::{AnaGroup, AnaState, Nguid, Uuid};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

/// A value that a file has as a string. Space around it is ignored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Parsed<T>(pub(crate) T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.trim().parse().map(Self).map_err(D::Error::custom)
    }
}

/// A number of bytes. Every unit is a power of 1024, however it is spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub(crate) u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = parse_size::Config::new().with_binary().parse_size(text);
        size.map(Self).map_err(|_| format!("{text:?} is not a size, like 512MiB or 1GiB"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum BackendName {
    Memory(u64),
    Null(u64),
    /// A file or a block device.
    Path(PathBuf),
}

impl FromStr for BackendName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.split_once(':').unwrap_or_default();
        let size = || rest.trim().parse().map(|Size(bytes)| bytes);
        match kind.to_ascii_lowercase().as_str() {
            "memory" => size().map(Self::Memory),
            "null" => size().map(Self::Null),
            "rbd" => Err("rbd backends are not supported yet".to_owned()),
            _ if text.is_empty() => Err("a backend cannot be empty".to_owned()),
            _ => Ok(Self::Path(text.into())),
        }
    }
}

/// CPU numbers, none of them twice.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<u16>")]
pub(crate) struct Cores(pub(crate) Vec<usize>);

impl TryFrom<Vec<u16>> for Cores {
    type Error = String;

    fn try_from(mut cores: Vec<u16>) -> Result<Self, String> {
        cores.sort_unstable();
        match cores.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(format!("core {} is listed twice", pair[0])),
            None if cores.is_empty() => Err("the list of cores is empty".to_owned()),
            None => Ok(Self(cores.into_iter().map(usize::from).collect())),
        }
    }
}

impl FromStr for Cores {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut cores = Vec::new();
        for item in list.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (first.trim().parse::<u16>(), last.trim().parse()) {
                (Ok(first), Ok(last)) if first <= last => cores.extend(first..=last),
                _ => return Err(format!("{item:?} is not a core or a range, like 0 or 2-3")),
            }
        }
        cores.try_into()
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

/// One of a few words, in any case, with `-` and `_` alike.
pub(crate) fn choose<T: Copy>(what: &str, text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let plain = |word: &str| word.to_ascii_lowercase().replace('_', "-");
    let chosen = choices.iter().find(|(word, _)| plain(word) == plain(text));
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        format!("{text:?} is not {what}; use {}", words.join(", "))
    })
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PathState(pub(crate) AnaState);

impl FromStr for PathState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choices = [
            ("optimized", AnaState::OPTIMIZED),
            ("non-optimized", AnaState::NON_OPTIMIZED),
            ("inaccessible", AnaState::INACCESSIBLE),
            ("persistent-loss", AnaState::PERSISTENT_LOSS),
            ("change", AnaState::CHANGE),
        ];
        choose("an ANA state", text, &choices).map(Self)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct EngineName(pub(crate) Engine);

impl FromStr for EngineName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let choices =
            [("auto", Engine::Auto), ("io_uring", Engine::IoUring), ("threads", Engine::Threads)];
        choose("an engine", text, &choices).map(Self)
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

/// A setting that is planned but not built. Its value, which may be a secret, is not kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planned;

impl<'de> Deserialize<'de> for Planned {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde::de::IgnoredAny::deserialize(deserializer).map(|_| Self)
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
        assert!("null:99999999TiB".parse::<BackendName>().unwrap_err().contains("not a size"));
    }

    #[test]
    fn core_lists_expand() {
        assert_eq!("0,2-3".parse(), Ok(Cores(vec![0, 2, 3])));
        assert_eq!("0-2,1".parse::<Cores>(), Err("core 1 is listed twice".to_owned()));
        assert!("3-2".parse::<Cores>().is_err());
    }
}
