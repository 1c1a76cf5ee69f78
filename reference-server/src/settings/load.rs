//! Reading the configuration file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{BackendName, Settings};
use crate::Error;

/// Far more than any configuration, and far less than a disk that was named by mistake.
const MAX_SIZE: u64 = 16 << 20;

/// Reads the file at `path`. Relative paths in it start from its directory.
pub(crate) fn load(path: &Path) -> Result<Settings, Error> {
    let name = path.display();
    let text = read(path).map_err(|cause| format!("cannot read {name}: {cause}"))?;
    let fault = |offset: Option<usize>, cause: &str| match offset {
        Some(offset) => {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            format!("{name}, line {line}: {cause}")
        }
        None => format!("{name}: {cause}"),
    };
    // The parser's own report quotes the line, which may hold a key.
    let mut settings: Settings = toml::from_str(&text)
        .map_err(|error| fault(error.span().map(|span| span.start), error.message()))?;
    if let Some((offset, setting)) = first_unsupported(&settings) {
        return Err(fault(offset, &format!("{setting} is not supported yet")).into());
    }
    if settings.ports.is_empty() {
        return Err(fault(None, "there is no [[port]] to listen on").into());
    }

    let directory = path.parent().unwrap_or(Path::new(""));
    settings.state_dir = settings.state_dir.map(|relative| directory.join(relative));
    for namespace in settings.subsystems.iter_mut().flat_map(|it| &mut it.namespaces) {
        if let BackendName::Path(relative) = &mut namespace.backend.0 {
            *relative = directory.join(&*relative);
        }
    }
    Ok(settings)
}

fn read(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    match File::open(path)?.take(MAX_SIZE).read_to_string(&mut text)? as u64 {
        MAX_SIZE => Err(io::Error::other("it is larger than 16 MiB")),
        _ => Ok(text),
    }
}

/// Where the first setting is that would otherwise be ignored, and its name.
fn first_unsupported(settings: &Settings) -> Option<(Option<usize>, String)> {
    let top = [("metrics", &settings.metrics), ("referral", &settings.referral)];
    let top = top.into_iter().filter_map(|(name, value)| Some((value.as_ref()?.span(), name)));
    let tls = settings.ports.iter().filter_map(|port| port.tls.as_ref());
    let tls = tls.filter(|mode| !mode.get_ref().eq_ignore_ascii_case("off"));
    let located = top.chain(tls.map(|mode| (mode.span(), "tls")));
    let keys = settings.hosts.iter().flat_map(|host| host.others.keys());
    located
        .map(|(span, name)| (Some(span.start), format!("`{name}`")))
        .chain(keys.map(|key| (None, format!("`{key}` in [[host]]"))))
        .chain(settings.hosts.first().map(|_| (None, "`[[host]]`".to_owned())))
        .next()
}
