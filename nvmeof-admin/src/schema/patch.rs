//! Some of the settings of a table.

use std::fmt;
use std::marker::PhantomData;

use serde_json::{Map, Value as Json};

use super::value::{Origin, Reader};
use super::{Fault, Kind, Table};

/// Settings of the table `T` to set or to remove. Those that it does not name stay as they are.
///
/// It has a method for each setting. `None` removes one, and a list replaces the old list.
#[derive(Clone)]
pub struct Patch<T> {
    /// By their names in the file. Null removes one.
    pub(crate) settings: Map<String, Json>,
    table: PhantomData<T>,
}

impl<T: Table> Patch<T> {
    /// Sets the setting `name` from the words of a command line: one for each item of a list.
    pub fn parse(self, name: &str, words: &[&str]) -> Result<Self, Fault> {
        let at = Reader::new(Origin::Flag).key(name);
        let setting = T::SETTINGS.iter().find(|setting| setting.name == name);
        let setting = setting.ok_or_else(|| at.invalid("there is no such setting"))?;
        let given = match setting.kind {
            Kind::List(_) | Kind::Range => words.into(),
            _ => words.last().copied().into(),
        };
        Ok(self.with(name, (setting.respell)(&given, &at)?))
    }

    /// Removes the setting `name` from the file, so that it has its default.
    #[must_use]
    pub fn unset(self, name: &str) -> Self {
        self.with(name, Json::Null)
    }

    /// Whether it names no setting.
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
    }

    pub(crate) fn new(settings: Map<String, Json>) -> Self {
        Self { settings, table: PhantomData }
    }

    pub(crate) fn with(mut self, name: &str, value: Json) -> Self {
        self.settings.insert(name.to_owned(), value);
        self
    }
}

impl<T: Table> Default for Patch<T> {
    fn default() -> Self {
        Self::new(Map::new())
    }
}

impl<T> fmt::Debug for Patch<T> {
    /// Only the names, since the values may be keys.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.settings.keys()).finish()
    }
}
