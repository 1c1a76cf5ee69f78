//! Bad syntax and unknown names, put in the words of the manual.
//!
//! The parser's own report is never shown, since it quotes the line, which may hold a key.

use serde_json::Value as Json;
use toml::de::{DeTable, Error};

use super::size;
use crate::schema::{Fault, Kind, Place, Setting, Settings, Table, hint};

const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

pub(super) fn syntax(text: &str, error: &Error) -> Fault {
    let start = |error: &Error| error.span().map(|span| span.start);
    let head = size::head(text);
    let (_, mut errors) = DeTable::parse_recoverable(head);
    if head.len() < text.len() {
        // Cutting the text makes errors of its own, in its last line.
        errors.retain(|error| start(error).is_some_and(|it| Some(it) < head.rfind('\n')));
    }
    // The parser's first error is not always the first in the file, from which others follow.
    let first = errors.iter().min_by_key(|error| start(error).unwrap_or(usize::MAX));
    let first = first.unwrap_or(error);
    Fault { place: Place::default(), offset: start(first), cause: likely_slip(text, first) }
}

fn likely_slip(text: &str, error: &Error) -> String {
    let (span, message) = (error.span().unwrap_or_default(), error.message());
    let (before, after) = text.split_at_checked(span.start).unwrap_or_default();
    let line = [before.rsplit('\n').next(), after.split('\n').next()];
    let line: String = line.into_iter().flatten().collect();
    let code = line.split('#').next().unwrap_or_default();
    let is_odd =
        |it: &char| !it.is_ascii() && (it.is_whitespace() || "\u{200b}\u{feff}".contains(*it));
    if let Some(name) = text.get(span).filter(|it| message == "duplicate key" && is_name(it)) {
        format!("`{name}` is set twice")
    } else if code.trim_start().starts_with("```") {
        "this is the fence of a Markdown code block; remove it".to_owned()
    } else if code.contains(CURLY_QUOTES) {
        "there are curly quotes here; use straight ones".to_owned()
    } else if let Some(odd) = code.chars().find(is_odd) {
        format!("there is an invisible character here, U+{:04X}; type the line again", odd as u32)
    } else if line.trim_end_matches('\r').contains('\r') {
        "lines end with CR alone; save the file with LF or CRLF".to_owned()
    } else if code.matches('"').count() == 1 || code.matches('\'').count() == 1 {
        "a string must end on the line where it starts".to_owned()
    } else if code.split_once('=').is_some_and(|(_, value)| lacks_quotes(value.trim())) {
        "text must be in quotes, and `true` and `false` in lower case".to_owned()
    } else {
        message.to_owned()
    }
}

fn lacks_quotes(value: &str) -> bool {
    value.contains(|it: char| it.is_ascii_alphabetic())
        && !value.contains(['"', '\'', '[', '{'])
        && !["true", "false"].iter().any(|word| value.starts_with(word))
}

/// Whether a word looks like the name of a setting, and so is no secret.
fn is_name(word: &str) -> bool {
    word.len() <= 32 && word.chars().all(|it| it.is_ascii_alphanumeric() || "_- ".contains(it))
}

/// Refuses any name in `table` that is none of `settings`, and likewise in the tables within it.
pub(super) fn check_names(table: &Json, settings: &[Setting], place: &Place) -> Result<(), Fault> {
    for (name, value) in table.as_object().into_iter().flatten() {
        let Some(setting) = settings.iter().find(|setting| setting.name == name) else {
            return Err(place.key(name).fault(unknown(name, &place.header(), settings)));
        };
        match (setting.kind, value) {
            (Kind::Table(inner), _) => check_names(value, inner, &place.key(name))?,
            (Kind::List(Kind::Table(inner)), Json::Array(tables)) => {
                let check = |(index, it)| check_names(it, inner, &place.key(name).item(index));
                tables.iter().enumerate().try_for_each(check)?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn unknown(name: &str, header: &str, settings: &[Setting]) -> String {
    let within = if header.is_empty() { String::new() } else { format!(" in {header}") };
    let choices: Vec<_> = settings.iter().map(|setting| setting.name).collect();
    if !is_name(name) {
        return format!("unknown setting{within}; there are {}", choices.join(", "));
    }
    let hint = hint(name, choices.iter().copied());
    let is_slip = choices.iter().any(|choice| strsim::osa_distance(name, choice) == 1);
    let home = sections().into_iter().find(|(_, all)| all.iter().any(|it| it.name == name));
    let advice = match home.map(|(header, _)| header).as_deref() {
        _ if is_slip && !hint.is_empty() => hint,
        Some("") => "; it belongs at the top of the file, before the first table".to_owned(),
        Some("[[subsystem]]") if ["namespace", "controller"].contains(&name) => {
            format!("; did you mean `[[subsystem.{name}]]`?")
        }
        Some(header) => format!("; it belongs in {header}"),
        None if hint.is_empty() => format!("; there are {}", choices.join(", ")),
        None => hint,
    };
    format!("unknown setting `{name}`{within}{advice}")
}

/// The header of every table that a file can have, with its settings. The top level's is empty.
pub fn sections() -> Vec<(String, &'static [Setting])> {
    fn within(place: &Place, settings: &'static [Setting]) -> Vec<(String, &'static [Setting])> {
        let inner = settings.iter().flat_map(|setting| match setting.kind {
            Kind::Table(inner) => within(&place.key(setting.name), inner),
            Kind::List(Kind::Table(inner)) => within(&place.key(setting.name).item(0), inner),
            _ => Vec::new(),
        });
        [(place.header(), settings)].into_iter().chain(inner).collect()
    }
    within(&Place::default(), Settings::SETTINGS)
}
