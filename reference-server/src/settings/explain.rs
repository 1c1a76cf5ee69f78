//! The parser's errors, put in the words of the manual.
//!
//! The parser's own report is never shown, since it quotes the line, which may hold a key.

use toml::de::{DeTable, DeValue, Error};

use super::{Fault, Place, hint, tables};
use crate::plain;

const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];

pub(super) fn explain(text: &str, error: &Error) -> Fault {
    let start = |error: &Error| error.span().map(|span| span.start);
    let (root, errors) = DeTable::parse_recoverable(text);
    // The parser's first error is not always the first in the file, from which others follow.
    if let Some(first) = errors.iter().min_by_key(|error| start(error).unwrap_or(usize::MAX)) {
        return Fault::at(start(first), syntax(text, first));
    }
    let root = DeValue::Table(root.into_inner());
    let cause = match start(error).and_then(|offset| Place::default().at(&root, offset)) {
        Some((place, value)) => meaning(error.message(), &place.keys(), value),
        None => error.message().to_owned(),
    };
    Fault::at(start(error), cause)
}

fn syntax(text: &str, error: &Error) -> String {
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

fn meaning(message: &str, keys: &[&str], value: &DeValue) -> String {
    let Some((&name, table)) = keys.split_last() else { return message.to_owned() };
    let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
    let choices: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    if message.starts_with("unknown field") {
        unknown(name, table, &choices)
    } else if let Some(missing) = message.strip_prefix("missing field ") {
        format!("{} needs {missing}", header(keys))
    } else if message.starts_with("unknown variant") {
        let hint = hint(value.as_str().unwrap_or_default(), choices.iter().copied());
        format!("`{name}` must be one of {}{hint}", choices.join(", "))
    } else if ["invalid type", "invalid value"].iter().any(|it| message.starts_with(it)) {
        wrong_kind(keys, name, value, expected)
    } else {
        let secret =
            value.as_str().map(str::trim).filter(|it| name.ends_with("key") && it.len() > 3);
        let message = secret.map_or(message.to_owned(), |it| message.replace(it, plain::HIDDEN));
        // The keys of `ana` are numbers.
        let name = keys.iter().rfind(|key| key.starts_with(char::is_alphabetic)).unwrap_or(&name);
        format!("`{name}`: {message}")
    }
}

fn unknown(name: &str, table: &[&str], choices: &[&str]) -> String {
    let within = if table.is_empty() { String::new() } else { format!(" in {}", header(table)) };
    if !is_name(name) {
        return format!("unknown setting{within}; there are {}", choices.join(", "));
    }
    let hint = hint(name, choices.iter().copied());
    let is_slip = choices.iter().any(|choice| strsim::osa_distance(name, choice) == 1);
    let home = tables().into_iter().find(|(_, names)| names.contains(&name));
    let advice = match home.map(|(header, _)| header) {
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

fn wrong_kind(keys: &[&str], name: &str, value: &DeValue, expected: &str) -> String {
    let is_table = header(keys).starts_with('[');
    let kind = match expected {
        _ if is_table && (value.is_table() || value.is_array() || expected == "a sequence") => {
            return format!("`{name}` must be written as {}", header(keys));
        }
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" if value.is_integer() => "a whole number from 0 to 4294967295",
        "u32" | "u64" | "usize" | "i64" => "a whole number",
        "a boolean" => "true or false",
        "a string" | "path string" => "text in quotes",
        "a sequence" => "a list in square brackets",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        other => other,
    };
    let is_bare = kind.starts_with("a whole") || expected == "a boolean";
    format!(
        "`{name}` must be {kind}{}",
        if is_bare && value.is_str() { ", without quotes" } else { "" }
    )
}

/// How the table at `keys` is written.
fn header(keys: &[&str]) -> String {
    let dotted = keys.join(".");
    let mut headers = tables().into_iter().map(|(header, _)| header);
    let known = headers.find(|header| header.trim_matches(['[', ']']) == dotted);
    known.map_or(format!("`{dotted}`"), str::to_owned)
}
