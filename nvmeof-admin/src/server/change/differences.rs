//! What differs between two configurations, in words. No key is shown.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value as Json, json};

use crate::api::route::Mode;
use crate::plain;
use crate::schema::{Origin, Reader, Settings, Value};

/// A line for each port, subsystem, namespace and host that differs, and one for all the rest.
/// Every namespace must have its id.
pub(super) fn between(old: &Settings, new: &Settings, mode: Mode) -> Vec<String> {
    let mut lines = Lines { mode, lines: Vec::new() };
    let rest =
        |it: &Settings| Settings { ports: vec![], subsystems: vec![], hosts: vec![], ..it.clone() };
    lines.compare(&[], [old, new].map(|it| [("the server".to_owned(), rest(it))].into()));
    lines.compare(
        &["listen"],
        [old, new].map(|it| {
            it.ports.iter().map(|it| (format!("port {}", it.listen), it.clone())).collect()
        }),
    );
    lines.compare(
        &["nqn"],
        [old, new].map(|it| {
            let all = it.subsystems.iter().cloned().map(|mut it| {
                it.namespaces.clear();
                (format!("subsystem {}", it.nqn), it)
            });
            all.collect()
        }),
    );
    lines.compare(
        &["nsid", "backend"],
        [old, new].map(|it| {
            let all = it.subsystems.iter().flat_map(|of| {
                let name =
                    move |nsid, backend| format!("namespace {nsid} of {} ({backend})", of.nqn);
                of.numbered().map(move |(nsid, it)| (name(nsid, &it.backend), it.clone()))
            });
            all.collect()
        }),
    );
    lines.compare(
        &["nqn"],
        [old, new]
            .map(|it| it.hosts.iter().map(|it| (format!("host {}", it.nqn), it.clone())).collect()),
    );
    lines.lines
}

struct Lines {
    mode: Mode,
    lines: Vec<String>,
}

impl Lines {
    /// Compares tables by their names, which are made from the settings in `identity`.
    fn compare<T: Value + PartialEq>(
        &mut self,
        identity: &[&str],
        [old, new]: [BTreeMap<String, T>; 2],
    ) {
        for (name, table) in old.iter().filter(|(name, _)| !new.contains_key(*name)) {
            self.add(("remove", "removed"), name, unusual(table, identity));
        }
        for (name, table) in &new {
            match old.get(name) {
                None => self.add(("add", "added"), name, unusual(table, identity)),
                Some(old) if old == table => {}
                Some(old) => self.add(("change", "changed"), name, changed(old, table)),
            }
        }
    }

    fn add(&mut self, (present, past): (&str, &str), name: &str, details: Vec<String>) {
        let (verb, colon) =
            (self.mode.verb(present, past), if details.is_empty() { "" } else { ": " });
        self.lines
            .push(plain::without_keys(&format!("{verb} {name}{colon}{}", details.join(", "))));
    }
}

/// The settings of `table` that are not at their defaults.
fn unusual<T: Value>(table: &T, identity: &[&str]) -> Vec<String> {
    let (all, shown) = (table.write(), table.show());
    let bare = identity.iter().map(|&name| (name, all[name].clone())).collect();
    let usual = T::read(&bare, &Reader::new(Origin::Api)).map_or(json!({}), |it| it.write());
    let describe = |name: &String| match shown.get(name) {
        Some(value) => format!("{name} = {}", text(value)),
        None => format!("{name} is set"),
    };
    differing(&usual, &all).map(describe).collect()
}

fn changed<T: Value>(old: &T, new: &T) -> Vec<String> {
    let (secret, shown) = ([old.write(), new.write()], [old.show(), new.show()]);
    let describe = |name: &String| match shown.each_ref().map(|it| it.get(name)) {
        [Some(old), Some(new)] if old != new => value(name, old, new),
        [Some(_), Some(_)] => vec![format!("a key in {name} is replaced")],
        _ if secret[0][name].is_null() => vec![format!("{name} is set")],
        _ if secret[1][name].is_null() => vec![format!("{name} is removed")],
        _ => vec![format!("{name} is replaced")],
    };
    differing(&secret[0], &secret[1]).flat_map(describe).collect()
}

fn value(name: &str, old: &Json, new: &Json) -> Vec<String> {
    match (old, new) {
        (Json::Array(old), Json::Array(new)) if !old.iter().chain(new).any(Json::is_number) => {
            let only_in = |these: &[Json], those: &[Json], verb| {
                let those: HashSet<_> = those.iter().collect();
                let only = Vec::from_iter(these.iter().filter(|it| !those.contains(it)).map(text));
                (!only.is_empty()).then(|| format!("{name} {verb} {}", only.join(" and ")))
            };
            only_in(new, old, "gains").into_iter().chain(only_in(old, new, "loses")).collect()
        }
        (Json::Object(before), Json::Object(after)) => {
            let names =
                before.keys().filter(|it| !after.contains_key(*it)).chain(differing(old, new));
            names.flat_map(|it| value(&format!("{name}.{it}"), &old[it], &new[it])).collect()
        }
        (_, Json::Null) => vec![format!("{name} is unset (was {})", text(old))],
        _ => vec![format!("{name} = {} (was {})", text(new), text(old))],
    }
}

/// The members of `new` that `old` does not have with the same value.
fn differing<'a>(old: &'a Json, new: &'a Json) -> impl Iterator<Item = &'a String> {
    new.as_object().into_iter().flatten().filter(|(name, it)| old[name] != **it).map(|it| it.0)
}

fn text(value: &Json) -> String {
    match value {
        Json::Null => "unset".to_owned(),
        Json::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(text)).join(", ")),
        Json::Object(members) => {
            let set = members.iter().filter(|(_, it)| !it.is_null());
            let set = Vec::from_iter(set.map(|(name, it)| format!("{name} = {}", text(it))));
            format!("{{ {} }}", set.join(", "))
        }
        _ => value.to_string(),
    }
}
