//! Ways into the parsers for fuzzers. They open no file, and panic if an invariant is broken.
//!
//! Each returns whether its input was accepted.

use std::collections::BTreeMap;

use toml::Value;

use crate::admin::route::{Call, route};
use crate::edit::{self, Change};
pub use crate::import::fuzz as import;
use crate::listing::Listing;
use crate::server::Task;
use crate::settings::{Settings, Source};
use crate::storage::Access;
use crate::{check, plain};

/// Reads a configuration file.
pub fn configuration(input: &[u8]) -> bool {
    str::from_utf8(input).ok().and_then(accept).is_some()
}

/// Makes a request of a file. The input is a line `METHOD PATH`, a line of JSON, and then the file.
pub fn edit(input: &[u8]) -> bool {
    str::from_utf8(input).ok().and_then(make_request).is_some()
}

fn make_request(input: &str) -> Option<()> {
    let ((method, target), (body, text)) = input
        .split_once('\n')
        .and_then(|(line, rest)| line.split_once(' ').zip(rest.split_once('\n')))?;
    let Call::Do(Task::Change(change)) = route(method, target, body.as_bytes()).ok()? else {
        return None;
    };
    let before = accept(text)?;
    let edited = edit::apply(text, &before, &change).ok()?;
    assert!(edited.text.parse::<toml::Table>().is_ok(), "the edit broke the syntax");
    let after = accept(&edited.text)?;
    let again = edit::apply(&edited.text, &after, &change).map(|again| again.text);
    assert_eq!(again.ok().as_ref(), Some(&edited.text), "repeating the request did something");

    let (mut old, mut new) = (disks(&before), disks(&after));
    for disks in [&mut old, &mut new] {
        disks.retain(|(nqn, id), _| match &change {
            Change::RemoveSubsystem { nqn: gone, .. } => nqn != gone.as_str(),
            Change::RemoveNamespace { subsystem, nsid, .. } => {
                (&nqn[..], *id) != (subsystem.as_str(), nsid.0)
            }
            Change::SetNamespace { subsystem, .. } => {
                nqn != subsystem.as_str() || Some(*id) != edited.nsid.map(|nsid| nsid.0)
            }
            _ => true,
        });
    }
    assert_eq!(old, new, "another disk has changed");
    Some(())
}

fn accept(text: &str) -> Option<Settings> {
    let source = Source { path: "/fuzz.toml".into(), text: text.to_owned() };
    let has_key_files = text.parse().is_ok_and(|file| names_a_file(&Value::Table(file)));
    let judged = match has_key_files {
        true => source.parse().map_err(Into::into),
        false => check::judge(&source, Access::Trust).map(|(settings, _)| settings),
    };
    let mut settings = judged.map_err(|error| plain::text(&source.locate(error))).ok()?;
    settings.number_by_position();
    (!has_key_files).then_some(settings)
}

fn names_a_file(value: &Value) -> bool {
    match value {
        Value::Table(table) => {
            table.iter().any(|(key, it)| key.ends_with("_file") || names_a_file(it))
        }
        // A table can be written as a list of its values.
        Value::Array(items) => items.iter().any(|it| it.is_array() || names_a_file(it)),
        _ => false,
    }
}

/// Each namespace's settings, by its subsystem and id.
fn disks(settings: &Settings) -> BTreeMap<(String, u32), serde_json::Value> {
    let subsystems = Listing::of(settings).subsystems;
    let disks = subsystems.iter().flat_map(|subsystem| {
        subsystem
            .namespaces
            .iter()
            .map(|it| ((subsystem.nqn.clone(), it.nsid), serde_json::json!(it)))
    });
    disks.collect()
}
