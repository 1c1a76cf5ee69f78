//! The text of a configuration file, and reading settings from it.

mod explain;
mod listing;
mod rewrite;

use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};

use serde_json::{Value as Json, json};
use toml::de::{DeTable, DeValue};

pub use self::explain::sections;
pub(crate) use self::rewrite::{Rewrite, clear_leftovers};
use crate::schema::{Fault, Origin, Place, Reader, Settings, Step, Table, Value};
use crate::{Error, plain};

/// Far more than any configuration, and far less than a disk that was named by mistake.
const MAX_SIZE: u64 = 16 << 20;

/// A configuration file as it was at one moment.
#[derive(Clone, PartialEq, Eq)]
#[expect(missing_debug_implementations, reason = "the text may hold keys")]
pub struct Source {
    /// Where it is.
    pub path: PathBuf,
    /// What it holds.
    pub text: String,
}

impl Source {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let name = path.display();
        let bytes = File::open(path).and_then(read_all);
        let bytes = bytes.map_err(|cause| format!("cannot read {name}: {cause}"))?;
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            format!("{name}, line {line}: this is not UTF-8; save the file in that encoding")
        })?;
        Ok(Self { path: path.to_owned(), text })
    }

    /// What relative paths in it start from.
    pub fn directory(&self) -> PathBuf {
        let path = path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        path.parent().map(Path::to_owned).unwrap_or_default()
    }

    /// Its settings, with every path made absolute. Only their form is checked here.
    pub fn parse(&self) -> Result<Settings, Fault> {
        let mut root: Json =
            toml::from_str(&self.text).map_err(|error| explain::syntax(&self.text, &error))?;
        for list in ["/discovery/register", "/central/pull"] {
            let links = root.pointer_mut(list).and_then(Json::as_array_mut).into_iter().flatten();
            links.filter(|it| it.is_string()).for_each(|it| *it = json!({ "address": it }));
        }
        explain::check_names(&root, Settings::SETTINGS, &Place::default())?;
        let settings = Settings::read(&root, &Reader::new(Origin::File(&self.directory())))?;
        match settings.ports[..] {
            [] => Err(Place::default().fault("there is no [[port]] to listen on")),
            _ => Ok(settings),
        }
    }

    /// A path at its top level. Errors elsewhere are passed over, so that the server that a broken
    /// file belongs to can still be found.
    pub fn path_setting(&self, name: &str) -> Option<PathBuf> {
        let (root, _) = DeTable::parse_recoverable(&self.text);
        Some(self.directory().join(root.get_ref().get(name)?.get_ref().as_str()?))
    }

    /// The message of `error`, without keys. That of a [`Fault`] starts with the file and the line.
    pub fn locate(&self, error: impl Into<Error>) -> String {
        let (name, error) = (self.path.display(), error.into());
        let cause = plain::without_keys(&error.to_string());
        let Some(fault) = error.downcast_ref::<Fault>() else { return cause };
        let Some(offset) = fault.offset.or_else(|| self.offset(&fault.place)) else {
            return format!("{name}: {cause}");
        };
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        format!("{name}, line {line}: {cause}")
    }

    /// Where in the text `place` is, or else the nearest table around it.
    fn offset(&self, place: &Place) -> Option<usize> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut offset) = (&root, None);
        for step in &place.0 {
            let child = match step {
                Step::Key(key) => value.get(key.as_str()),
                Step::Item(index) => value.get(*index),
            };
            let Some(child) = child else { break };
            (value, offset) = (child.get_ref(), Some(child.span().start));
        }
        offset
    }
}

pub(crate) fn read_all(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match input.take(MAX_SIZE).read_to_end(&mut bytes)? as u64 {
        MAX_SIZE => Err(io::Error::other("it is larger than 16 MiB")),
        _ => Ok(bytes),
    }
}
