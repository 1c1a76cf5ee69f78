//! What the doctor says. Anything but good news has to come with what to do about it.

use std::fmt::Display;

use nvmeof_transport::Address;
use serde::Serialize;

use crate::output::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Ok,
    /// Worth knowing, and often intended.
    Note,
    /// This could not be read.
    Unknown,
    /// It works, but slower or less reliably than it could.
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    pub(super) level: Level,
    pub(super) check: &'static str,
    pub(super) subject: String,
    pub(super) message: String,
    pub(super) fix: Option<String>,
}

#[derive(Default)]
pub(super) struct Findings(pub(super) Vec<Finding>);

/// One check of one thing.
pub(super) struct Topic<'a> {
    findings: &'a mut Vec<Finding>,
    check: &'static str,
    subject: String,
}

impl Findings {
    pub(super) fn about(&mut self, check: &'static str, subject: impl Display) -> Topic<'_> {
        Topic { findings: &mut self.0, check, subject: subject.to_string() }
    }
}

impl Topic<'_> {
    fn push(&mut self, level: Level, message: String, fix: Option<String>) {
        let (check, subject) = (self.check, self.subject.clone());
        self.findings.push(Finding { level, check, subject, message, fix });
    }

    pub(super) fn ok(&mut self, message: impl Display) {
        self.push(Level::Ok, message.to_string(), None);
    }

    pub(super) fn report(&mut self, level: Level, message: impl Display, fix: impl Display) {
        self.push(level, message.to_string(), Some(fix.to_string()));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Healthy,
    Degraded,
    Broken,
}

#[derive(Serialize)]
pub(super) struct Diagnosis {
    url: Option<String>,
    pub(super) verdict: Verdict,
    findings: Vec<Finding>,
}

impl Diagnosis {
    pub(super) fn new(url: Option<Address>, findings: Vec<Finding>) -> Self {
        let verdict = match findings.iter().map(|finding| finding.level).max() {
            Some(Level::Failure) => Verdict::Broken,
            Some(Level::Warning) => Verdict::Degraded,
            _ => Verdict::Healthy,
        };
        Self { url: url.map(|url| url.to_string()), verdict, findings }
    }

    fn summary(&self) -> String {
        let count = |level| self.findings.iter().filter(|finding| finding.level == level).count();
        let counted = |level, name| match count(level) {
            1 => format!("1 {name}"),
            count => format!("{count} {name}s"),
        };
        let warnings = counted(Level::Warning, "warning");
        let mut summary = match self.verdict {
            Verdict::Healthy => "No fault found.".to_owned(),
            Verdict::Degraded => format!("{warnings}."),
            Verdict::Broken => format!(
                "{} and {warnings}. Start with the first failure: it may cause the others.",
                counted(Level::Failure, "failure")
            ),
        };
        if count(Level::Unknown) > 0 {
            summary += &format!(" {} could not be made.", counted(Level::Unknown, "check"));
        }
        if self.url.is_none() {
            summary += " Give a target's URL to check the path to it as well.";
        }
        summary
    }
}

impl Report for Diagnosis {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Finding { level, check, subject, message, fix } in &self.findings {
            let (mark, advice) = match level {
                Level::Ok => ("ok", ""),
                Level::Note => ("note", "hint"),
                Level::Unknown => ("?", "check"),
                Level::Warning => ("WARN", "fix"),
                Level::Failure => ("FAIL", "fix"),
            };
            lines.push(format!("{mark:<5}{check:<15}{subject}: {message}"));
            lines.extend(fix.as_ref().map(|fix| format!("{advice:>18}: {fix}")));
        }
        lines.extend([String::new(), self.summary()]);
        lines
    }
}
