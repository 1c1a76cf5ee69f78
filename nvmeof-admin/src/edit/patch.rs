//! Writing a patch into a table of the file.

use std::path::Path;

use serde_json::{Map, Value as Json};
use toml_edit::{InlineTable, Item, Value};

use super::document::{Document, Way, odd, set};
use crate::Nqn;
use crate::api::{Code, Refusal};
use crate::schema::{self, BackendName, Origin, Patch, Reader, Table, hint};

impl<T: Table> Patch<T> {
    pub(super) fn sets_anything(&self) -> bool {
        self.settings.values().any(|value| !value.is_null())
    }

    pub(super) fn without(&self, name: &str) -> Self {
        let mut rest = self.settings.clone();
        rest.remove(name);
        Self::new(rest)
    }

    /// The names under `allow`, which is no setting but adds to a list.
    pub(super) fn split_allow(&self) -> Result<(Vec<Nqn>, Self), Refusal> {
        let name = |item: &Json| item.as_str()?.trim().parse().ok();
        let names = match self.settings.get("allow") {
            Some(list) => list.as_array().and_then(|list| list.iter().map(name).collect()),
            None => Some(Vec::new()),
        };
        let names = names.ok_or_else(|| Code::BadRequest.because("`allow` is a list of NQNs"))?;
        Ok((names, self.without("allow")))
    }

    /// The switch `name`, which is no setting either.
    pub(super) fn split_switch(&self, name: &str) -> Result<(bool, Self), Refusal> {
        let switch = self.settings.get(name).map_or(Some(false), Json::as_bool);
        let other = || Code::BadRequest.because(format!("`{name}` is true or false"));
        Ok((switch.ok_or_else(other)?, self.without(name)))
    }

    /// The backend that it names, as it would be read from a file in `directory`.
    pub(super) fn backend_in(&self, directory: &Path) -> Result<Option<BackendName>, Refusal> {
        let Some(value) = self.settings.get("backend") else { return Ok(None) };
        let code = if value.is_string() { Code::Invalid } else { Code::BadRequest };
        let at = Reader::new(Origin::File(directory)).key("backend");
        schema::Value::read(value, &at).map(Some).map_err(|cause| code.because(cause))
    }

    /// A key replaces the file that held it, and the reverse. To remove one removes either.
    pub(super) fn displacing_other_forms(&self) -> Self {
        let mut all = self.settings.clone();
        for name in self.settings.keys() {
            let other = match name.strip_suffix("_file") {
                Some(_) if self.settings[name].is_null() => continue,
                Some(key) => key.to_owned(),
                None if T::key_settings().any(|key| key == name) => format!("{name}_file"),
                None => continue,
            };
            all.entry(other).or_insert(Json::Null);
        }
        Self::new(all)
    }

    /// Refuses all but the table's settings, and those of them that are `fixed`.
    pub(super) fn check(&self, fixed: &[&str]) -> Result<(), Refusal> {
        let free = || T::SETTINGS.iter().map(|it| it.name).filter(|name| !fixed.contains(name));
        let Some(name) = self.settings.keys().find(|name| !free().any(|it| it == *name)) else {
            return Ok(());
        };
        let advice = match hint(name, free()) {
            hint if hint.is_empty() => format!("; there are {}", Vec::from_iter(free()).join(", ")),
            hint => hint,
        };
        Err(Code::BadRequest.because(format!("`{name}` cannot be set here{advice}")))
    }

    pub(super) fn write(
        &self,
        document: &mut Document,
        way: Way,
        fixed: &[&str],
    ) -> Result<(), Refusal> {
        self.check(fixed)?;
        let names = T::SETTINGS.iter().map(|setting| setting.name);
        for (name, value) in names.filter_map(|name| Some((name, self.settings.get(name)?))) {
            match value {
                Json::Null => document.unset(way, name)?,
                Json::Object(states) if name == "ana" => write_states(document, way, states)?,
                value => set(document.table(way)?, name, convert(name, value)?),
            }
        }
        Ok(())
    }
}

/// Sets or removes the states of some groups, and leaves the others.
fn write_states(document: &mut Document, way: Way, new: &Map<String, Json>) -> Result<(), Refusal> {
    for (group, state) in new {
        let no_group = |_| Code::Invalid.because(format!("`ana`: {group:?} is not a number"));
        let group: u32 = group.parse().map_err(no_group)?;
        let port = document.table(way)?;
        if !port.contains_key("ana") && !state.is_null() {
            set(port, "ana", InlineTable::new().into());
        }
        let Some(states) = port.get_mut("ana") else { continue };
        let states = Item::as_table_like_mut(states).ok_or_else(odd)?;
        let is_group = |key: &&str| key.trim().parse() == Ok(group);
        let mut keys: Vec<_> =
            states.iter().map(|it| it.0).filter(is_group).map(str::to_owned).collect();
        if !state.is_null() {
            set(states, &keys.pop().unwrap_or(group.to_string()), convert("ana", state)?);
        }
        keys.iter().for_each(|key| _ = states.remove(key));
    }
    Ok(())
}

fn convert(name: &str, value: &Json) -> Result<Value, Refusal> {
    let scalar = |value: &Json| match value {
        Json::Bool(flag) => Some(Value::from(*flag)),
        Json::Number(number) => number.as_i64().map(Value::from),
        // A pasted key often ends with a newline.
        Json::String(text) => {
            Some(text.trim()).filter(|text| !text.contains(char::is_control)).map(Value::from)
        }
        _ => None,
    };
    let converted = match value {
        Json::Object(members) if name == "management" => {
            let set = members.iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| Some((key, scalar(value)?))).collect()
        }
        Json::Array(items) => items.iter().map(scalar).collect(),
        value => scalar(value),
    };
    converted.ok_or_else(|| {
        let kinds = "one line of text, a whole number, true, false, or a list of those";
        Code::BadRequest.because(format!("`{name}` must be {kinds}"))
    })
}
