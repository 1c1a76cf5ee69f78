//! A fault in the configuration, and the setting that it is about.

use std::fmt::Display;

/// The way from the top of the file to a setting: `Place::of("host").item(2).key("nqn")`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place(pub(crate) Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Item(usize),
}

impl Place {
    pub(crate) fn of(key: &str) -> Self {
        Self::default().key(key)
    }

    pub(crate) fn namespace(subsystem: usize, namespace: usize) -> Self {
        Self::of("subsystem").item(subsystem).key("namespace").item(namespace)
    }

    pub(crate) fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    /// An item of a list, or one of the tables that share a `[[name]]`. The first is 0.
    pub(crate) fn item(&self, index: usize) -> Self {
        self.then(Step::Item(index))
    }

    pub(crate) fn fault(&self, cause: impl Display) -> Fault {
        Fault { place: self.clone(), offset: None, cause: cause.to_string() }
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    fn keys(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter_map(|step| match step {
            Step::Key(key) => Some(key.as_str()),
            Step::Item(_) => None,
        })
    }

    /// The name of the setting that this is in. The keys of `ana` are numbers, and so no names.
    pub(super) fn name(&self) -> &str {
        self.keys().rfind(|key| key.starts_with(char::is_alphabetic)).unwrap_or_default()
    }

    /// How the table that is here is written. The top level has no header.
    pub(crate) fn header(&self) -> String {
        let dotted = Vec::from_iter(self.keys()).join(".");
        match self.0.last() {
            Some(Step::Item(_)) => format!("[[{dotted}]]"),
            Some(Step::Key(_)) => format!("[{dotted}]"),
            None => dotted,
        }
    }
}

/// An error that knows which setting it is about, so that it can be reported with its line.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Fault {
    pub(crate) place: Place,
    /// Where in the text it is, if that does not even parse.
    pub(crate) offset: Option<usize>,
    pub(crate) cause: String,
}
