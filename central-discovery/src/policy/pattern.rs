//! Names, and families of names.

use std::collections::{BTreeSet, HashMap};
use std::str::FromStr;

use derive_more::Display;
use nvmeof_fabrics::{Nqn, NqnError};

/// An NQN, or with `*` at its end all that begin so.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Display)]
#[display("{text}{}", if *is_prefix { "*" } else { "" })]
pub struct Pattern {
    text: String,
    is_prefix: bool,
}

/// Why some text is not a [`Pattern`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    /// It is no name, nor the start of one.
    #[error(transparent)]
    Nqn(#[from] NqnError),
    /// It has a `*` before its end.
    #[error("{0:?} has a * that is not at its end")]
    InnerStar(String),
}

impl Pattern {
    /// The pattern `*`, which every name matches.
    pub fn any() -> Self {
        Self { text: String::new(), is_prefix: true }
    }

    /// Whether `nqn` is among its names.
    pub fn matches(&self, nqn: &Nqn) -> bool {
        if self.is_prefix {
            nqn.as_str().starts_with(&self.text)
        } else {
            nqn.as_str() == self.text
        }
    }
}

impl From<Nqn> for Pattern {
    fn from(nqn: Nqn) -> Self {
        Self { text: nqn.to_string(), is_prefix: false }
    }
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(pattern: &str) -> Result<Self, PatternError> {
        let prefix = pattern.strip_suffix('*');
        match prefix.unwrap_or(pattern) {
            "" if prefix.is_some() => Ok(Self::any()),
            text if text.contains('*') => Err(PatternError::InnerStar(pattern.to_owned())),
            text => Ok(Self { is_prefix: prefix.is_some(), ..text.parse::<Nqn>()?.into() }),
        }
    }
}

/// Finds the lists of patterns that a name matches, without trying each.
#[derive(Debug, Default)]
pub(crate) struct PatternIndex {
    names: HashMap<String, Vec<usize>>,
    prefixes: HashMap<String, Vec<usize>>,
    prefix_lengths: BTreeSet<usize>,
}

impl PatternIndex {
    pub(crate) fn new<'a>(lists: impl Iterator<Item = &'a [Pattern]>) -> Self {
        let mut index = Self::default();
        for (position, list) in lists.enumerate() {
            for Pattern { text, is_prefix } in list {
                let map = if *is_prefix { &mut index.prefixes } else { &mut index.names };
                map.entry(text.clone()).or_default().push(position);
                index.prefix_lengths.extend(is_prefix.then_some(text.len()));
            }
        }
        index
    }

    /// The positions of the lists that have `nqn`, in order.
    pub(crate) fn find(&self, nqn: &Nqn) -> Vec<usize> {
        let name = nqn.as_str();
        let starts = self.prefix_lengths.iter().filter_map(|&length| name.get(..length));
        let lists = starts.filter_map(|start| self.prefixes.get(start)).chain(self.names.get(name));
        let mut found: Vec<_> = lists.flatten().copied().collect();
        found.sort_unstable();
        found.dedup();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_final_star_stands_for_more() {
        let lists = ["gpu-1", "gpu-1*", "*", "gpu", "gé*"].map(|it| [it.parse().unwrap()]);
        let index = PatternIndex::new(lists.iter().map(|it: &[Pattern; 1]| &it[..]));
        for (name, expected) in [
            ("gpu-1", &[0, 1, 2][..]),
            ("gpu-10", &[1, 2]),
            ("gp", &[2]),
            ("gpé", &[2]),
            ("gé", &[2, 4]),
        ] {
            let nqn = name.parse().unwrap();
            assert_eq!(index.find(&nqn), expected, "{name}");
            let tried = (0..lists.len()).filter(|&at| lists[at][0].matches(&nqn));
            assert_eq!(tried.collect::<Vec<_>>(), expected, "{name}");
        }
        assert_eq!("a*b".parse::<Pattern>(), Err(PatternError::InnerStar("a*b".into())));
        assert_eq!("".parse::<Pattern>(), Err(NqnError::Empty.into()));
    }
}
