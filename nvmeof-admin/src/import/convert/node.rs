//! One object of another target, whose settings are taken out as they are carried over.
//!
//! Whatever is left at the end is reported, so no setting is dropped in silence, not even one that
//! a later version adds.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde_json::Value;

use super::report::{Report, plain};
use crate::Error;

/// A setting with no counterpart here: its name, the values at which it does nothing, and what
/// holds instead.
pub(super) type Uncarried = (&'static str, &'static [&'static str], &'static str);

pub(super) struct Node {
    /// What messages call it.
    pub(super) place: String,
    /// By their names in configfs: `{"attr": {"serial": ..}}` is `attr_serial`.
    attributes: BTreeMap<String, String>,
    lists: BTreeMap<String, Vec<Value>>,
}

impl Node {
    pub(super) fn new(place: String, value: Value) -> Result<Self, Error> {
        let mut node = Self { place, attributes: BTreeMap::new(), lists: BTreeMap::new() };
        let Value::Object(members) = value else { return Err(node.fault("it is not an object")) };
        // `ana_grpid` is saved in both forms, and nvmetcli restores the bare one last.
        let (groups, bare): (Vec<_>, _) = members.into_iter().partition(|(_, it)| it.is_object());
        for (name, value) in groups.into_iter().chain(bare) {
            node.insert(name, value);
        }
        Ok(node)
    }

    fn insert(&mut self, name: String, value: Value) {
        match value {
            Value::Null => {}
            Value::Array(items) => _ = self.lists.insert(name, items),
            Value::String(text) => _ = self.attributes.insert(name, text.trim().to_owned()),
            Value::Bool(_) | Value::Number(_) => {
                self.attributes.insert(name, value.to_string());
            }
            Value::Object(members) => {
                // Cut short, or one long name would be copied for each of many members.
                let group: String = name.chars().take(64).collect();
                for (member, value) in members {
                    self.insert(format!("{group}_{member}"), value);
                }
            }
        }
    }

    pub(super) fn fault(&self, cause: impl AsRef<str>) -> Error {
        format!("{}: {}", self.place, cause.as_ref()).into()
    }

    pub(super) fn has_list(&self, name: &str) -> bool {
        self.lists.contains_key(name)
    }

    /// Takes a setting. An empty one is not set.
    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        self.attributes.remove(name).filter(|text| !text.is_empty())
    }

    pub(super) fn parsed<T: FromStr>(
        &mut self,
        name: &str,
        what: &str,
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let fault = |_| self.fault(format!("{name} is \"{}\", which is not {what}", plain(&text)));
        text.parse().map(Some).map_err(fault)
    }

    pub(super) fn required<T: FromStr>(&mut self, name: &str, what: &str) -> Result<T, Error> {
        self.parsed(name, what)?.ok_or_else(|| self.fault(format!("it has no {name}")))
    }

    /// Takes a switch, which is off unless it is set.
    pub(super) fn switch(&mut self, name: &str) -> Result<bool, Error> {
        match self.text(name).map(|text| text.to_ascii_lowercase()).as_deref() {
            None | Some("0" | "n" | "no" | "off" | "false") => Ok(false),
            Some("1" | "y" | "yes" | "on" | "true") => Ok(true),
            Some(_) => Err(self.fault(format!("{name} is neither 0 nor 1"))),
        }
    }

    fn list(&mut self, name: &str) -> Result<Vec<Value>, Error> {
        match self.attributes.contains_key(name) {
            true => Err(self.fault(format!("{name} is not a list"))),
            false => Ok(self.lists.remove(name).unwrap_or_default()),
        }
    }

    pub(super) fn children(&mut self, name: &str) -> Result<Vec<Self>, Error> {
        let items = self.list(name)?.into_iter().enumerate();
        items.map(|(index, it)| Self::new(format!("{}, {name}[{index}]", self.place), it)).collect()
    }

    /// Takes a list of objects, in the order of the setting `key` that tells them apart. `name`
    /// makes each one's place.
    pub(super) fn children_by<K: FromStr + Ord>(
        &mut self,
        list: &str,
        (key, what): (&str, &str),
        name: impl Fn(&K) -> String,
    ) -> Result<BTreeMap<K, Self>, Error> {
        let mut found = BTreeMap::new();
        for mut child in self.children(list)? {
            let key = child.required(key, what)?;
            child.place = name(&key);
            if let Some(twin) = found.insert(key, child) {
                return Err(twin.fault("it is listed twice"));
            }
        }
        Ok(found)
    }

    pub(super) fn names<T: FromStr + Ord>(&mut self, list: &str) -> Result<BTreeSet<T>, Error> {
        let items = self.list(list)?;
        let names = items.iter().map(|item| item.as_str()?.trim().parse().ok());
        names.collect::<Option<_>>().ok_or_else(|| self.fault(format!("{list} has a bad NQN")))
    }

    /// Takes settings that make no difference to hosts.
    pub(super) fn ignore(&mut self, names: &[&str]) {
        for name in names {
            self.attributes.remove(*name);
            self.lists.remove(*name);
        }
    }

    /// The names of the settings that are set and have not been taken.
    pub(super) fn untaken(&self) -> impl Iterator<Item = &String> {
        let set = self.attributes.iter().filter(|(_, value)| !value.is_empty()).map(|it| it.0);
        set.chain(self.lists.iter().filter(|it| !it.1.is_empty()).map(|it| it.0))
    }

    /// Reports all that was not taken.
    pub(super) fn finish(mut self, uncarried: &[Uncarried], report: &mut Report) {
        for (name, idle, instead) in uncarried {
            if let Some(value) = self.text(name).filter(|value| !idle.contains(&value.as_str())) {
                let value = plain(&value);
                report.note(&self.place, format!("{name} ({value}) is not carried: {instead}"));
            }
        }
        for name in self.untaken() {
            // Without its value, which could be a key.
            report.warn(&self.place, format!("{} is unknown, and not carried", plain(name)));
        }
    }
}
