//! A broken rule, and where in a configuration it is.

/// A rule that a [`Config`](crate::Config) or [`Options`](crate::Options) breaks, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ConfigError {
    /// The part that breaks it. Of two that clash, this is the later.
    pub part: Part,
    /// The name of that part's field.
    pub field: &'static str,
    message: String,
}

/// A part of a configuration, by its index in each list that leads to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// The options.
    Options,
    /// The limits in the options.
    Limits,
    /// A port.
    Port(usize),
    /// A host's keys.
    Host(usize),
    /// The settings of discovery.
    Discovery,
    /// A referral.
    Referral(usize),
    /// A subsystem.
    Subsystem(usize),
    /// A subsystem, and one of its static controllers.
    Controller(usize, usize),
    /// A subsystem, and one of its namespaces.
    Namespace(usize, usize),
}

impl Part {
    pub(crate) fn violation(self, field: &'static str, message: impl Into<String>) -> ConfigError {
        ConfigError { part: self, field, message: message.into() }
    }
}
