//! Sizes, as flags and settings write them.

use std::fmt::{self, Display};
use std::str::FromStr;

/// A number of bytes. Every unit is a power of 1024, however it is spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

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

value!(
    Size,
    Kind::Single("SIZE"),
    |json, at| match json {
        Json::String(_) => at.parse(json),
        _ => json.as_u64().map(Self).ok_or_else(|| at.expected("a size, like 4096 or \"64MiB\"")),
    },
    |it| it.0.into(),
    shape: serde_json::json!({ "type": ["integer", "string"], "minimum": 0 })
);
