//! Names, which can be put into a path, a URL or a command line as they are.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 100;

/// Up to 100 ASCII letters, digits, `.`, `_` and `-`, of which the first is a letter or a digit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

/// A volume or a snapshot within its pool: `NAME` or `NAME@SNAPSHOT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VolumeName {
    volume: Name,
    snapshot: Option<Name>,
}

/// Text that is no [`Name`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a name has 1 to {MAX_LENGTH} ASCII letters, digits, `.`, `_` and `-`, and starts with a letter \
     or a digit"
)]
#[non_exhaustive]
pub struct NameError;

impl Name {
    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl VolumeName {
    /// The name of a volume, or of one of its snapshots.
    pub fn new(volume: Name, snapshot: Option<Name>) -> Self {
        Self { volume, snapshot }
    }

    /// The part before the `@`.
    pub fn volume(&self) -> &Name {
        &self.volume
    }

    /// The part after the `@`, if it is a snapshot.
    pub fn snapshot(&self) -> Option<&Name> {
        self.snapshot.as_ref()
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let is_valid = text.len() <= MAX_LENGTH
            && text.starts_with(|it: char| it.is_ascii_alphanumeric())
            && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
        is_valid.then(|| Self(text.to_owned())).ok_or(NameError)
    }
}

impl FromStr for VolumeName {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        Ok(match text.split_once('@') {
            Some((volume, snapshot)) => Self::new(volume.parse()?, Some(snapshot.parse()?)),
            None => Self::new(text.parse()?, None),
        })
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Display for VolumeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.volume)?;
        self.snapshot.iter().try_for_each(|snapshot| write!(f, "@{snapshot}"))
    }
}

impl From<Name> for VolumeName {
    fn from(volume: Name) -> Self {
        Self::new(volume, None)
    }
}

impl From<VolumeName> for String {
    fn from(name: VolumeName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for Name {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

impl TryFrom<String> for VolumeName {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_pool_or_pass_for_a_flag() {
        for text in ["a", "Data_1.b-c", "0@2026-12-31", &"a".repeat(MAX_LENGTH)] {
            assert_eq!(text.parse::<VolumeName>().unwrap().to_string(), text);
        }
        let long = "a".repeat(MAX_LENGTH + 1);
        for text in
            ["", ".", "..", "../a", "a/b", "-a", ".a", "a b", "a\0", "é", "a@", "@a", "a@b@c"]
        {
            assert_eq!(text.parse::<VolumeName>(), Err(NameError), "{text:?}");
        }
        assert_eq!(long.parse::<Name>(), Err(NameError));
    }
}
