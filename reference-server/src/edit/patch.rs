//! The body of a request: settings to set or, where they are null, to remove.

use std::path::Path;

use nvmeof_target::Nqn;
use serde_json::{Map, Value as Json};
use toml_edit::{InlineTable, Item, Value};

use super::document::{Document, Way, odd, set};
use crate::listing::KEYS;
use crate::refusal::{Kind, Refusal};
use crate::settings::{BackendName, Group, hint};

/// Settings by their names in the file. It may hold keys.
#[derive(Clone, Default)]
pub(crate) struct Patch(pub(crate) Map<String, Json>);

impl std::fmt::Debug for Patch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Patch {
    pub(super) fn sets_anything(&self) -> bool {
        self.0.values().any(|value| !value.is_null())
    }

    pub(super) fn without(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.0.remove(name);
        rest
    }

    /// The names under `allow`, which is no setting but adds to the hosts of a subsystem.
    pub(super) fn split_allow(&self) -> Result<(Vec<Nqn>, Self), Refusal> {
        let name = |item: &Json| item.as_str()?.trim().parse().ok();
        let names = match self.0.get("allow") {
            Some(list) => list.as_array().and_then(|list| list.iter().map(name).collect()),
            None => Some(Vec::new()),
        };
        let names = names.ok_or_else(|| Kind::BadRequest.because("`allow` is a list of NQNs"))?;
        Ok((names, self.without("allow")))
    }

    /// The backend that it names, as it would be read from a file in `directory`.
    pub(super) fn backend(&self, directory: &Path) -> Result<Option<BackendName>, Refusal> {
        let Some(value) = self.0.get("backend") else { return Ok(None) };
        let text = value.as_str().ok_or_else(|| Kind::BadRequest.because("`backend` is text"))?;
        Ok(Some(match text.trim().parse().map_err(|cause| Kind::Invalid.because(cause))? {
            BackendName::Path(path) => BackendName::Path(directory.join(path)),
            other => other,
        }))
    }

    /// A key replaces the file that held it, and the reverse. To remove one removes either.
    pub(super) fn displacing_other_forms(&self) -> Self {
        let mut all = self.clone();
        for name in self.0.keys() {
            let other = match name.strip_suffix("_file") {
                Some(_) if self.0[name].is_null() => continue,
                Some(key) => key.to_owned(),
                None if KEYS.contains(&name.as_str()) => format!("{name}_file"),
                None => continue,
            };
            all.0.entry(other).or_insert(Json::Null);
        }
        all
    }

    /// Refuses all but the table's `names`, and those of them that are `fixed`.
    pub(super) fn check(&self, names: &[&str], fixed: &[&str]) -> Result<(), Refusal> {
        let free = || names.iter().copied().filter(|name| !fixed.contains(name));
        let Some(name) = self.0.keys().find(|name| !free().any(|it| it == *name)) else {
            return Ok(());
        };
        let advice = match hint(name, free()) {
            hint if hint.is_empty() => format!("; there are {}", Vec::from_iter(free()).join(", ")),
            hint => hint,
        };
        Err(Kind::BadRequest.because(format!("`{name}` cannot be set here{advice}")))
    }

    pub(super) fn write(
        &self,
        document: &mut Document,
        way: Way,
        names: &[&str],
        fixed: &[&str],
    ) -> Result<(), Refusal> {
        self.check(names, fixed)?;
        // In the order of the manual.
        for (&name, value) in names.iter().filter_map(|name| Some((name, self.0.get(*name)?))) {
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
        let Group(group) = group.parse().map_err(|cause| Kind::Invalid.because(cause))?;
        let port = document.table(way)?;
        if !port.contains_key("ana") && !state.is_null() {
            set(port, "ana", InlineTable::new().into());
        }
        let Some(states) = port.get_mut("ana") else { continue };
        let states = Item::as_table_like_mut(states).ok_or_else(odd)?;
        let is_group = |key: &&str| key.trim().parse() == Ok(Group(group));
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
        Json::Array(items) => items.iter().map(scalar).collect(),
        value => scalar(value),
    };
    converted.ok_or_else(|| {
        let kinds = "one line of text, a whole number, true, false, or a list of those";
        Kind::BadRequest.because(format!("`{name}` must be {kinds}"))
    })
}
