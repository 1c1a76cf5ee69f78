//! What an import has to say about settings that it could not carry.

use std::collections::BTreeMap;

use derive_more::Display;

/// A note that is true of more objects than this only counts the others.
const MAX_NOTED_PLACES: usize = 3;
/// Longer than any NQN.
const MAX_QUOTED: usize = 256;

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// Hosts keep their disks.
    Note,
    /// A host may lose a disk, a path or a protection.
    Warning,
}

/// Something that differs from the other target.
#[derive(Debug, Display)]
#[display("{severity}: {text}")]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    pub(crate) text: String,
}

#[derive(Default)]
pub(super) struct Report {
    /// The places that each note is true of.
    notes: BTreeMap<String, Vec<String>>,
    warnings: Vec<String>,
}

impl Report {
    pub(super) fn note(&mut self, place: &str, text: impl Into<String>) {
        self.notes.entry(text.into()).or_default().push(place.to_owned());
    }

    pub(super) fn warn(&mut self, place: &str, text: impl AsRef<str>) {
        self.warnings.push(format!("{place}: {}", text.as_ref()));
    }

    /// Warnings come last, where they stay on the screen.
    pub(super) fn into_findings(self) -> Vec<Finding> {
        let notes = self.notes.into_iter().map(|(text, places)| {
            let (named, others) = places.split_at(places.len().min(MAX_NOTED_PLACES));
            let text = match others.len() {
                0 => format!("{}: {text}", named.join("; ")),
                others => format!("{} and {others} more: {text}", named.join("; ")),
            };
            Finding { severity: Severity::Note, text }
        });
        let warning = |text| Finding { severity: Severity::Warning, text };
        notes.chain(self.warnings.into_iter().map(warning)).collect()
    }
}

/// Text from the input, made safe for a terminal and for a comment.
pub(super) fn plain(text: &str) -> String {
    text.chars().take(MAX_QUOTED).flat_map(char::escape_debug).collect()
}
