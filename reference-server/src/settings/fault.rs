//! A fault in the configuration, and the setting that it is about.

use std::fmt::{self, Display};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The way from the top of the file to a setting: `Place::of("host").item(2).key("nqn")`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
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

    pub(super) fn keys(&self) -> Vec<&str> {
        let keys = self.0.iter().filter_map(|step| match step {
            Step::Key(key) => Some(key.as_str()),
            Step::Item(_) => None,
        });
        keys.collect()
    }

    /// The innermost setting whose key or value is at `offset`, and that value.
    pub(super) fn at<'a, 'i>(
        &self,
        value: &'a DeValue<'i>,
        offset: usize,
    ) -> Option<(Self, &'a DeValue<'i>)> {
        let search = |step: Step, is_key: bool, child: &'a Spanned<DeValue<'i>>| {
            let (place, is_here) = (self.then(step), is_key || child.span().contains(&offset));
            place.at(child.get_ref(), offset).or(is_here.then_some((place, child.get_ref())))
        };
        match value {
            DeValue::Table(table) => table.iter().find_map(|(key, child)| {
                search(Step::Key(key.get_ref().to_string()), key.span().contains(&offset), child)
            }),
            DeValue::Array(items) => (items.iter().enumerate())
                .find_map(|(index, child)| search(Step::Item(index), false, child)),
            _ => None,
        }
    }

    /// Where in `text` this is, or else the nearest table around it.
    fn offset(&self, text: &str) -> Option<usize> {
        let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
        let (mut value, mut offset) = (&root, None);
        for step in &self.0 {
            let child = match step {
                Step::Key(key) => value.get(key.as_str()),
                Step::Item(index) => value.get(*index),
            };
            let Some(child) = child else { break };
            (value, offset) = (child.get_ref(), Some(child.span().start));
        }
        offset
    }
}

/// An error that is reported with the line of its place, or else of the nearest table around it.
#[derive(Debug)]
pub(crate) struct Fault {
    place: Place,
    offset: Option<usize>,
    cause: String,
}

impl Fault {
    pub(super) fn at(offset: Option<usize>, cause: String) -> Self {
        Self { place: Place::default(), offset, cause }
    }

    pub(super) fn line(&self, text: &str) -> Option<usize> {
        let offset = self.offset.or_else(|| self.place.offset(text))?;
        Some(1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count())
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Fault {}
