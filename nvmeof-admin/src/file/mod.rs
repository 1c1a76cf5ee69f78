//! The text of a configuration file, and reading settings from it.

mod explain;
mod kind;
mod listing;
mod rewrite;
mod size;

use std::cell::LazyCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{self, Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde_json::{Value as Json, json};
use toml::de::{DeTable, DeValue};

pub use self::explain::sections;
pub use self::kind::FileKind;
pub(crate) use self::rewrite::{Rewrite, clear_leftovers};
pub(crate) use self::size::read_all;
use crate::schema::{Fault, Origin, Place, Reader, Settings, Step, Table, Value};
use crate::{Error, plain};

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
        let bytes = read_path(path);
        let kind = bytes.as_deref().map_or_else(|_| FileKind::at(path), FileKind::of);
        if let Some(kind) = kind.filter(|&it| it != FileKind::Configuration) {
            return Err(format!("{name}: {}", kind.instead_of(FileKind::Configuration)).into());
        }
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
        self.check_size()?;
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
        let (root, _) = DeTable::parse_recoverable(size::head(&self.text));
        Some(self.directory().join(root.get_ref().get(name)?.get_ref().as_str()?))
    }

    /// The message of `error`, without keys. That of a [`Fault`] starts with the file and the line.
    pub fn locate(&self, error: impl Into<Error>) -> String {
        match error.into().downcast::<Fault>() {
            Ok(fault) => self.locate_all([*fault]).concat(),
            Err(error) => plain::without_keys(&error.to_string()),
        }
    }

    /// What [`Self::locate`] says of each, for the cost of one.
    pub(crate) fn locate_all(&self, faults: impl IntoIterator<Item = Fault>) -> Vec<String> {
        let root = LazyCell::new(|| {
            self.check_size().ok()?;
            Some(DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner()))
        });
        let line_ends: LazyCell<Vec<_>, _> =
            LazyCell::new(|| self.text.match_indices('\n').map(|(offset, _)| offset).collect());
        let located = faults.into_iter().map(|fault| {
            let (name, cause) = (self.path.display(), plain::without_keys(&fault.cause));
            match fault.offset.or_else(|| offset(root.as_ref()?, &fault.place)) {
                Some(offset) => {
                    let line = 1 + line_ends.partition_point(|&end| end < offset);
                    format!("{name}, line {line}: {cause}")
                }
                None => format!("{name}: {cause}"),
            }
        });
        located.collect()
    }

    /// Refuses a text that is too large to be read and parsed.
    pub(crate) fn check_size(&self) -> Result<(), Fault> {
        let fault = |cause| Place::default().fault(format!("the file is too large: {cause}"));
        size::check(&self.text).map_err(fault)
    }
}

/// Where in the text `place` is, or else the nearest table around it.
fn offset(root: &DeValue<'_>, place: &Place) -> Option<usize> {
    let (mut value, mut offset) = (root, None);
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

/// Reads a file, or a pipe that has a writer. A plain `open` would wait for one without end.
pub(crate) fn read_path(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    let bytes = read_all(&file)?;
    if bytes.is_empty() && file.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("it is a pipe that nothing writes to"));
    }
    Ok(bytes)
}
