//! Printing results, so that nothing a peer sent can steer a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::Result;

/// The result of a command.
pub(crate) trait Report: Serialize {
    /// What a person reads. The lines are escaped afterwards.
    fn lines(&self) -> Vec<String>;
}

pub(crate) fn print(report: &impl Report, as_json: bool) -> Result<()> {
    let text = if as_json {
        ascii_json(&serde_json::to_string_pretty(report).map_err(|error| error.to_string())?)
    } else {
        report.lines().iter().map(|line| escaped(line)).collect::<Vec<_>>().join("\n")
    };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the result: {error}"))
        }
        _ => Ok(()),
    }
}

/// One line of a list of facts.
pub(crate) fn fact(name: &str, value: impl Display) -> String {
    format!("  {name:<14}{value}")
}

/// Spells out control characters, line breaks and invisible marks.
pub(crate) fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for character in text.chars() {
        match character {
            ' '..='~' => safe.push(character),
            _ => safe.extend(character.escape_debug()),
        }
    }
    safe
}

/// JSON escapes only the control characters below the space.
pub(crate) fn ascii_json(json: &str) -> String {
    let mut safe = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => safe.push(byte.into()),
            _ => safe += &format!("\\u{unit:04x}"),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\"\x1b[2J\n\u{9b}\u{202e}\u{1f4be}";

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(escaped(HOSTILE), "é\"\\u{1b}[2J\\n\\u{9b}\\u{202e}\u{1f4be}");
    }

    #[test]
    fn json_is_printable_ascii_and_means_the_same() {
        let json = ascii_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(json.bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
