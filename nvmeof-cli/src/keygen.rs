//! `nvmeof keygen`: a new random key, in the form that nvme-cli and the server read.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use nvmeof_fabrics::auth::{DhchapKey, Hash, Secret, SecretText};
use nvmeof_fabrics::psk::ConfiguredKey;
use serde::Serialize;

use crate::Result;
use crate::output::{self, Report};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// What the key is for
    kind: Kind,
    /// The hash, which sets the key's length: sha256, sha384 or, for dhchap, sha512
    #[arg(long, default_value_t = Hash::Sha256)]
    hash: Hash,
    /// Write the key to a new file that only its owner can read, and print nothing
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Kind {
    /// Authentication by DH-HMAC-CHAP, of a host or of a controller
    Dhchap,
    /// Encryption by TLS
    Tls,
}

#[derive(Serialize)]
struct NewKey<'a> {
    kind: Kind,
    key: &'a str,
}

impl Report for NewKey<'_> {
    fn lines(&self) -> Vec<String> {
        vec![self.key.to_owned()]
    }
}

pub(crate) fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let key = generate(arguments.kind, arguments.hash)?;
    match &arguments.output {
        Some(path) => save(&key, path),
        None => output::print(&NewKey { kind: arguments.kind, key: key.expose() }, json),
    }
}

fn generate(kind: Kind, hash: Hash) -> Result<SecretText> {
    let mut secret = Secret::zeroed(hash.output_len());
    getrandom::fill(secret.expose_mut()).map_err(|error| format!("no random numbers: {error}"))?;
    match kind {
        Kind::Dhchap => match DhchapKey::new(secret, Some(hash)) {
            Ok(key) => Ok(key.to_text()),
            Err(error) => Err(error.to_string()),
        },
        Kind::Tls => match ConfiguredKey::new(secret.expose()) {
            Ok(key) => Ok(key.to_text()),
            Err(_) => Err(format!("TLS has no cipher suite with {hash}; use sha256 or sha384")),
        },
    }
}

/// Never replaces a file, since the key in it may be the only copy.
fn save(key: &SecretText, path: &Path) -> Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| writeln!(file, "{}", key.expose()).and_then(|()| file.sync_all()))
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}
