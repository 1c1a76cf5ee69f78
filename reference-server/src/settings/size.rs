//! Sizes, as flags and settings write them.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

/// A number of bytes. Every unit is a power of 1024, however it is spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub(crate) u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        nvmeof_io::size::parse(text)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a size, like 512MiB or 1GiB"))
    }
}

impl Display for Size {
    /// In the largest unit that leaves nothing over.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = if self.0 == 0 { 0 } else { (self.0.trailing_zeros() / 10).min(5) };
        let unit = ["", "KiB", "MiB", "GiB", "TiB", "PiB"][power as usize];
        write!(f, "{}{unit}", self.0 >> (10 * power))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SizeVisitor)
    }
}

struct SizeVisitor;

impl Visitor<'_> for SizeVisitor {
    type Value = Size;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a size, like 4096 or \"64MiB\"")
    }

    fn visit_i64<E: Error>(self, bytes: i64) -> Result<Size, E> {
        self.visit_str(&bytes.to_string())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Size, E> {
        text.trim().parse().map_err(E::custom)
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Size")]
pub(crate) struct BlockSize(pub(crate) u32);

impl TryFrom<Size> for BlockSize {
    type Error = String;

    fn try_from(size: Size) -> Result<Self, String> {
        size.0.try_into().map(Self).map_err(|_| format!("{size} is too large for a block"))
    }
}

impl FromStr for BlockSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Size>()?.try_into()
    }
}
