//! A flag for each setting of a table, made from its description.

use std::io;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use nvmeof_admin::Error;
use nvmeof_admin::schema::{Host, Kind, Namespace, Patch, Port, Setting, Subsystem, Table};

/// A table that has an `add` command.
pub(crate) trait Added: Table {
    /// The settings for which that command has arguments of its own.
    const OWN: &[&str];
}

impl Added for Port {
    const OWN: &[&str] = &["listen"];
}

impl Added for Subsystem {
    const OWN: &[&str] = &["nqn", "hosts", "allow_any_host"];
}

impl Added for Namespace {
    const OWN: &[&str] = &["backend", "nsid", "hosts"];
}

impl Added for Host {
    const OWN: &[&str] = &["nqn"];
}

/// The settings that were given.
pub(crate) struct Flags<T> {
    patch: Patch<T>,
    /// The keys that were given as `-`.
    piped: Vec<&'static str>,
}

impl<T: Added> Flags<T> {
    /// Reads a line of standard input for each key that comes from there.
    pub(super) fn into_patch(self) -> Result<Patch<T>, Error> {
        self.piped.into_iter().try_fold(self.patch, |patch, name| {
            let line =
                io::stdin().lines().next().ok_or("standard input has no line for a key")??;
            Ok(patch.parse(name, &[line.trim_start_matches('\u{feff}')])?)
        })
    }
}

impl<T: Added> Args for Flags<T> {
    fn augment_args(command: Command) -> Command {
        command.args(T::SETTINGS.iter().filter_map(flag::<T>))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: Added> FromArgMatches for Flags<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (mut patch, mut piped) = (Patch::default(), Vec::new());
        for setting in T::SETTINGS.iter().filter(|it| flag::<T>(it).is_some()) {
            let Some(words) = matches.get_many::<String>(setting.name) else { continue };
            let words: Vec<_> = words.map(String::as_str).collect();
            if matches!(setting.kind, Kind::Key) && words == ["-"] {
                piped.push(setting.name);
            }
            let parsed = patch.parse(setting.name, &words);
            patch = parsed.map_err(|cause| clap::Error::raw(ErrorKind::ValueValidation, cause))?;
        }
        Ok(Self { patch, piped })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// `read_only` is `--read-only`. The flag of a list names one item, so `subsystems` is
/// `--subsystem`.
fn flag<T: Added>(setting: &Setting) -> Option<Arg> {
    let long: &str = setting.name.replace('_', "-").leak();
    let help = setting.help.trim_end_matches('.');
    let key = T::key_settings().find(|&key| setting.name.strip_suffix("_file") == Some(key));
    let flag = Arg::new(setting.name).long(long).help(help).conflicts_with_all(key);
    Some(match setting.kind {
        _ if T::OWN.contains(&setting.name) => return None,
        Kind::Switch => flag
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        Kind::Key => flag.value_name("KEY"),
        Kind::Single(value) => flag.value_name(value),
        Kind::Range => flag.value_names(["FIRST", "LAST"]),
        Kind::List(&Kind::Single(value)) => flag
            .long(long.strip_suffix('s').unwrap_or(long))
            .help(format!("{help}; may be repeated"))
            .value_name(value)
            .action(ArgAction::Append),
        _ => return None,
    })
}
