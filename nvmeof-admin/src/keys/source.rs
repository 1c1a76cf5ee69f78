//! Reading a key from the configuration, or from a file of its own. No error quotes either.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::str::FromStr;

use nvmeof_fabrics::auth::{KeyError, Secret};
use nvmeof_target::security::{ConfiguredKey, DhchapKey};

use crate::schema::{Fault, Key, Place};

/// Far more than a key with white space around it.
const MAX_FILE_SIZE: usize = 4096;

/// The key that the table at `place` has as `name`, or in the file that it names as `name_file`.
pub(crate) fn read<K: FromStr<Err = KeyError>>(
    (name, inline, file): (&str, Option<&Key>, Option<&Path>),
    place: &Place,
) -> Result<Option<K>, Fault> {
    let twin = format!("{name}_file");
    let (setting, key) = match (inline, file) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => (&*twin, Err(format!("set {name} or {twin}, not both"))),
        (Some(Key(text)), None) => {
            (name, parse(text.expose()).map_err(|cause| format!("{name}: {cause}")))
        }
        (None, Some(path)) if path.iter().any(|it| kind_of(&it.to_string_lossy()).is_some()) => {
            (&*twin, Err(format!("{twin} takes a path; set {name} to the key itself")))
        }
        (None, Some(path)) => {
            let key = load(path).map_err(|cause| format!("{twin} {}: {cause}", path.display()));
            (&*twin, key)
        }
    };
    key.map(Some).map_err(|cause| place.key(setting).fault(cause))
}

/// What kind of key `text` looks like.
fn kind_of(text: &str) -> Option<&'static str> {
    let kinds = [(DhchapKey::PREFIX, "DH-HMAC-CHAP"), (ConfiguredKey::PREFIX, "TLS")];
    let prefix = text.trim().split_once(':')?.0;
    kinds.into_iter().find(|kind| kind.0 == prefix).map(|kind| kind.1)
}

fn parse<K: FromStr<Err = KeyError>>(text: &str) -> Result<K, String> {
    text.parse().map_err(|cause| match (cause, kind_of(text)) {
        (KeyError::Prefix(_), Some(kind)) => format!("that is a {kind} key; {cause}"),
        _ if text.trim().is_empty() => "it is empty".to_owned(),
        _ => cause.to_string(),
    })
}

fn load<K: FromStr<Err = KeyError>>(path: &Path) -> Result<K, String> {
    let mut room = Secret::zeroed(MAX_FILE_SIZE);
    let length = fill(path, room.expose_mut()).map_err(|cause| cause.to_string())?;
    parse(str::from_utf8(&room.expose()[..length]).map_err(|_| "it is not text")?)
}

/// Reads into room that never moves, so that no copy is left behind.
fn fill(path: &Path, room: &mut [u8]) -> io::Result<usize> {
    // Opening a pipe would block a reload for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (mut file, mut length) = (File::open(path)?, 0);
    while length < room.len() {
        match file.read(&mut room[length..]) {
            Ok(0) => return Ok(length),
            Ok(count) => length += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("it is too large to be a key"))
}
