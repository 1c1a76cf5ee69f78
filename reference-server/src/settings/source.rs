//! The text of a configuration file, and reading settings from it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};

use super::explain::explain;
use super::{BackendName, Fault, Place, Settings};
use crate::{Error, plain};

/// Far more than any configuration, and far less than a disk that was named by mistake.
const MAX_SIZE: u64 = 16 << 20;

/// A configuration file as it was at one moment.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        let name = path.display();
        let bytes = read(path).map_err(|cause| format!("cannot read {name}: {cause}"))?;
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            format!("{name}, line {line}: this is not UTF-8; save the file in that encoding")
        })?;
        Ok(Self { path: path.to_owned(), text })
    }

    /// What relative paths in it start from.
    pub(crate) fn directory(&self) -> PathBuf {
        let path = path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        path.parent().map(Path::to_owned).unwrap_or_default()
    }

    pub(crate) fn parse(&self) -> Result<Settings, Fault> {
        let mut settings: Settings =
            toml::from_str(&self.text).map_err(|error| explain(&self.text, &error))?;
        if settings.ports.is_empty() {
            return Err(Place::default().fault("there is no [[port]] to listen on"));
        }
        settings.narrow_loopback_ports();
        let directory = self.directory();
        for path in [&mut settings.state_dir, &mut settings.admin_socket].into_iter().flatten() {
            *path = directory.join(&*path);
        }
        for namespace in settings.subsystems.iter_mut().flat_map(|it| &mut it.namespaces) {
            if let BackendName::Path(path) = &mut namespace.backend.0 {
                *path = directory.join(&*path);
            }
        }
        Ok(Settings { directory, ..settings })
    }

    /// The message of `error`. That of a [`Fault`] starts with the file's name and the line.
    pub(crate) fn locate(&self, error: impl Into<Error>) -> String {
        let (name, error) = (self.path.display(), error.into());
        let cause = plain::without_keys(&error.to_string());
        match error.downcast_ref::<Fault>().map(|fault| fault.line(&self.text)) {
            Some(Some(line)) => format!("{name}, line {line}: {cause}"),
            Some(None) => format!("{name}: {cause}"),
            None => cause,
        }
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path)?.take(MAX_SIZE).read_to_end(&mut bytes)? as u64 {
        MAX_SIZE => Err(io::Error::other("it is larger than 16 MiB")),
        _ => Ok(bytes),
    }
}
