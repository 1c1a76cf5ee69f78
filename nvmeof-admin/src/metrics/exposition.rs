//! Prometheus's text format, version 0.0.4.
//!
//! It is written as it is sent, since a page for thousands of namespaces is too large to keep for
//! each client. The client library builds whole pages, in a format that `promtool` cannot check.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

#[derive(Clone, Copy, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// A set of labels, as text.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels(String);

impl Labels {
    pub(super) fn of(name: &str, value: impl Display) -> Self {
        Self::default().with(name, value)
    }

    /// These labels and one more. Characters that do not print become `\u{..}`, and different
    /// values stay different, since Prometheus refuses a series that comes twice.
    pub(super) fn with(&self, name: &str, value: impl Display) -> Self {
        let (mut text, value) = (self.0.clone(), value.to_string());
        _ = write!(text, "{}{name}=\"", if text.is_empty() { "" } else { "," });
        for (index, character) in value.char_indices() {
            let is_hidden = character != '\'' && character.escape_debug().len() > 1;
            _ = match character {
                '\\' if value[index..].starts_with("\\u{") => write!(text, "\\\\u{{5c}}"),
                '\\' | '"' => write!(text, "\\{character}"),
                _ if is_hidden => write!(text, "\\{}", character.escape_unicode()),
                _ => text.write_char(character),
            };
        }
        Self(text + "\"")
    }
}

impl Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(f, "{{{}}}", self.0) }
    }
}

pub(super) struct Page<'a>(pub(super) &'a mut dyn Write);

impl Page<'_> {
    pub(super) fn describe(&mut self, name: &str, kind: Kind, help: &str) -> io::Result<()> {
        writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}")
    }

    /// A metric and all its series. One with no series is left out.
    pub(super) fn family<V: Display>(
        &mut self,
        (name, kind, help): (&str, Kind, &str),
        series: impl IntoIterator<Item = (Labels, V)>,
    ) -> io::Result<()> {
        for (index, (labels, value)) in series.into_iter().enumerate() {
            if index == 0 {
                self.describe(name, kind, help)?;
            }
            writeln!(self.0, "{name}{labels} {value}")?;
        }
        Ok(())
    }

    /// A metric without labels.
    pub(super) fn single(&mut self, it: (&str, Kind, &str), value: impl Display) -> io::Result<()> {
        self.family(it, [(Labels::default(), value)])
    }

    /// One histogram, from each bucket's upper bound and its own count. The last has no bound.
    pub(super) fn histogram(
        &mut self,
        name: &str,
        labels: &Labels,
        buckets: impl Iterator<Item = (Option<f64>, u64)>,
        sum: f64,
    ) -> io::Result<()> {
        let mut total = 0;
        for (bound, count) in buckets {
            total += count;
            let bound: &dyn Display = bound.as_ref().map_or(&"+Inf", |bound| bound);
            writeln!(self.0, "{name}_bucket{} {total}", labels.with("le", bound))?;
        }
        writeln!(self.0, "{name}_sum{labels} {sum}\n{name}_count{labels} {total}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_label_or_pass_for_another() {
        for (name, written) in [
            ("nqn.2026-12.example:λ'", "nqn.2026-12.example:λ'"),
            ("a\"} 1\nup{b=\"\\", r#"a\"} 1\\u{a}up{b=\"\\"#),
            ("\u{202e}\u{2028}\u{1b}", r"\\u{202e}\\u{2028}\\u{1b}"),
            (r"\u{202e}", r"\\u{5c}u{202e}"),
        ] {
            assert_eq!(Labels::of("host", name).to_string(), format!("{{host=\"{written}\"}}"));
        }
    }

    #[test]
    fn buckets_add_up() {
        let (mut text, buckets) = (Vec::new(), [(Some(0.000004), 2), (Some(0.5), 0), (None, 1)]);
        Page(&mut text)
            .histogram("t", &Labels::of("op", "read"), buckets.into_iter(), 1.5)
            .unwrap();
        let wanted = r#"t_bucket{op="read",le="0.000004"} 2
t_bucket{op="read",le="0.5"} 2
t_bucket{op="read",le="+Inf"} 3
t_sum{op="read"} 1.5
t_count{op="read"} 3
"#;
        assert_eq!(String::from_utf8(text).unwrap(), wanted);
    }
}
