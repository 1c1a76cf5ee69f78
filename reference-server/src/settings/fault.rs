//! A fault in the configuration, and the setting that it is about.

use std::fmt::{self, Display};

/// The way from the top of the file to a setting: `Place::of("host").item(2).key("nqn")`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place(pub(super) Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Key(String),
    Item(usize),
}

impl Place {
    pub(crate) fn of(key: &str) -> Self {
        Self::default().key(key)
    }

    pub(crate) fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    /// An item of a list, or one of the tables that share a `[[name]]`. The first is 0.
    pub(crate) fn item(&self, index: usize) -> Self {
        self.then(Step::Item(index))
    }

    pub(crate) fn fault(&self, cause: impl Display) -> Fault {
        Fault { place: self.clone(), cause: cause.to_string() }
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

/// An error that is reported with the line of its place, or else of the nearest table around it.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(super) place: Place,
    cause: String,
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Fault {}
