//! Writing TOML that people will go on to edit.

use std::fmt::Write;

use toml_edit::Value;

/// Lists that are longer than this on one line get a line for each item.
const WIDTH: usize = 100;

/// One table, as text.
pub(super) struct Table(String);

impl Table {
    pub(super) fn new(header: &str) -> Self {
        Self(format!("\n{header}\n"))
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        _ = writeln!(self.0, "{key} = {}", value.into());
    }

    pub(super) fn set_list<T: ToString>(&mut self, key: &str, items: impl IntoIterator<Item = T>) {
        let items = items.into_iter().map(|item| Value::from(item.to_string()).to_string());
        let items: Vec<_> = items.collect();
        _ = match format!("{key} = [{}]", items.join(", ")) {
            line if line.len() <= WIDTH => writeln!(self.0, "{line}"),
            _ => writeln!(self.0, "{key} = [\n    {},\n]", items.join(",\n    ")),
        };
    }

    pub(super) fn set_if_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    pub(super) fn into_text(self) -> String {
        self.0
    }

    /// The table as a comment, ready to be put in force by hand.
    pub(super) fn into_comment(self, reason: &str) -> String {
        let mut text = format!("\n# Not served: {reason}.\n");
        self.0.lines().skip(1).for_each(|line| _ = writeln!(text, "# {line}"));
        text
    }
}
