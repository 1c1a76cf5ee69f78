//! Reading the running target's configfs tree into the shape of nvmetcli's JSON.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::Error;

/// configfs shows at most a page.
const MAX_ATTRIBUTE: u64 = 64 << 10;
/// The root holds ports, which hold referrals, and those hold only attributes.
const MAX_DEPTH: usize = 2;
/// The directories that hold objects, and the setting that an object's name stands for.
const COLLECTIONS: [(&str, &str); 6] = [
    ("ana_groups", "grpid"),
    ("hosts", "nqn"),
    ("namespaces", "nsid"),
    ("ports", "portid"),
    ("referrals", "name"),
    ("subsystems", "nqn"),
];

/// Reads the tree at `root`, which may also be where configfs is mounted.
pub(super) fn read(root: &Path) -> Result<Value, Error> {
    let trees = [root.to_owned(), root.join("nvmet")];
    let is_tree = |it: &&PathBuf| it.join("subsystems").is_dir() && it.join("ports").is_dir();
    let root =
        trees.iter().find(is_tree).ok_or("it is a directory, but not nvmet's configfs tree")?;
    Ok(object(root, 0)?.into())
}

fn object(directory: &Path, depth: usize) -> Result<Map<String, Value>, Error> {
    let mut members = Map::new();
    for (name, path) in entries(directory)? {
        let found = fs::symlink_metadata(&path).map_err(|cause| unreadable(&path, cause))?;
        let key = COLLECTIONS.iter().find(|(known, _)| *known == name).map(|(_, key)| *key);
        let value = match (name.as_str(), key) {
            // Nobody can read these: they are commands, like `revalidate_size`.
            _ if found.permissions().mode() & 0o444 == 0 => continue,
            _ if found.is_file() => attribute(&path).map_err(|it| unreadable(&path, it))?.into(),
            _ if !found.is_dir() || depth == MAX_DEPTH => continue,
            ("passthru", _) => vec![object(&path, depth + 1)?].into(),
            ("subsystems", _) if depth > 0 => names(&path)?,
            (_, None) => names(&path)?,
            (_, Some(key)) => objects(&path, key, depth + 1)?,
        };
        members.insert(name, value);
    }
    Ok(members)
}

fn objects(directory: &Path, key: &str, depth: usize) -> Result<Value, Error> {
    let named = |(name, path): (String, PathBuf)| {
        let mut members = object(&path, depth)?;
        members.insert(key.to_owned(), name.into());
        Ok(Value::from(members))
    };
    entries(directory)?.into_iter().map(named).collect()
}

fn names(directory: &Path) -> Result<Value, Error> {
    Ok(entries(directory)?.into_iter().map(|(name, _)| name).collect())
}

fn entries(directory: &Path) -> Result<Vec<(String, PathBuf)>, Error> {
    let named = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let name = entry.file_name().into_string();
        Ok((name.map_err(|_| io::Error::other("a name in it is not UTF-8"))?, entry.path()))
    };
    let entries = fs::read_dir(directory).and_then(|entries| entries.map(named).collect());
    entries.map_err(|cause| unreadable(directory, cause))
}

fn attribute(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    File::open(path)?.take(MAX_ATTRIBUTE).read_to_string(&mut text)?;
    Ok(text)
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    format!("cannot read {path:?}: {cause}").into()
}
