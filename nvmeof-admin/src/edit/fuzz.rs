//! Ways into the reading and the editing of a file, for fuzzers.

use std::collections::BTreeMap;

use toml::Value;

use crate::api::Change;
use crate::api::route::{Call, route};
use crate::compose::Access;
use crate::file::Source;
use crate::schema::{Namespace, Settings};
use crate::{Nqn, Nsid, check, edit, plain};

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
    let (Call::Change(change), _) = route(method, target, body.as_bytes()).ok()? else {
        return None;
    };
    let before = accept(text)?;
    let edited = edit::apply(&source(text), &before, &change).ok()?;
    assert!(edited.text.parse::<toml::Table>().is_ok(), "the edit broke the syntax");
    let after = accept(&edited.text)?;
    let set = edited.place.and_then(|(index, at)| after.subsystems[index].namespaces[at].nsid);
    let again = edit::apply(&source(&edited.text), &after, &change).map(|again| again.text);
    assert_eq!(again.ok().as_ref(), Some(&edited.text), "repeating the request did something");

    let (mut old, mut new) = (disks(&before), disks(&after));
    for disks in [&mut old, &mut new] {
        disks.retain(|(nqn, id), _| match &change {
            Change::RemoveSubsystem { nqn: gone, .. } => nqn != gone,
            Change::RemoveNamespace { subsystem, nsid, .. } => (nqn, id) != (subsystem, nsid),
            Change::SetNamespace { subsystem, .. } => nqn != subsystem || Some(*id) != set,
            _ => true,
        });
    }
    assert_eq!(old, new, "another disk has changed");
    Some(())
}

fn accept(text: &str) -> Option<Settings> {
    let source = source(text);
    let has_key_files = text.parse().is_ok_and(|file| names_a_file(&Value::Table(file)));
    let judged = match has_key_files {
        true => source.parse().map_err(Into::into),
        false => check::judge(&source, Access::Trust).map(|(settings, _)| settings),
    };
    let mut settings = judged.map_err(|error| plain::text(&source.locate(error))).ok()?;
    number_by_position(&mut settings);
    (!has_key_files).then_some(settings)
}

fn names_a_file(value: &Value) -> bool {
    match value {
        Value::Table(table) => {
            table.iter().any(|(key, it)| key.ends_with("_file") || names_a_file(it))
        }
        Value::Array(items) => items.iter().any(names_a_file),
        _ => false,
    }
}

/// Each namespace's settings, by its subsystem and id.
fn disks(settings: &Settings) -> BTreeMap<(Nqn, Nsid), &Namespace> {
    let disks = settings.subsystems.iter().flat_map(|subsystem| {
        subsystem.numbered().map(|(nsid, it)| ((subsystem.nqn.clone(), nsid), it))
    });
    disks.collect()
}

fn source(text: &str) -> Source {
    Source { path: "/fuzz.toml".into(), text: text.to_owned() }
}

/// Numbers the namespaces as a first start does.
pub(super) fn number_by_position(settings: &mut Settings) {
    for subsystem in &mut settings.subsystems {
        for (position, namespace) in (1..).zip(&mut subsystem.namespaces) {
            namespace.nsid.get_or_insert(Nsid(position));
        }
    }
}
