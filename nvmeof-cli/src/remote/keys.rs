//! The flags for authentication and TLS.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, Args, Command};
use nvmeof_fabrics::auth::{DhchapKey, KeyError, Secret};
use nvmeof_fabrics::psk::{ConfiguredKey, Derivation, IdentityVersion};
use nvmeof_host::ConnectOptions;

use crate::Result;
use crate::output::escaped;

/// Several times the longest key.
const MAX_FILE_SIZE: usize = 1024;
const HEADING: &str = "Security";

#[derive(Clone, Debug, Args)]
pub(super) struct KeyArgs {
    /// This host's DH-HMAC-CHAP key. Other users can see arguments, so prefer the file
    #[arg(long, alias = "dhchap-secret", value_name = "KEY", help_heading = HEADING)]
    #[arg(value_parser = KeyParser::<DhchapKey>::TEXT)]
    dhchap_key: Option<DhchapKey>,
    /// A file with this host's DH-HMAC-CHAP key
    #[arg(long, value_name = "FILE", help_heading = HEADING, conflicts_with = "dhchap_key")]
    #[arg(value_parser = KeyParser::<DhchapKey>::FILE)]
    dhchap_key_file: Option<DhchapKey>,
    /// The DH-HMAC-CHAP key that the target must prove that it has
    #[arg(long, alias = "dhchap-ctrl-secret", value_name = "KEY", help_heading = HEADING)]
    #[arg(value_parser = KeyParser::<DhchapKey>::TEXT)]
    dhchap_ctrl_key: Option<DhchapKey>,
    /// A file with the target's DH-HMAC-CHAP key
    #[arg(long, value_name = "FILE", help_heading = HEADING, conflicts_with = "dhchap_ctrl_key")]
    #[arg(value_parser = KeyParser::<DhchapKey>::FILE)]
    dhchap_ctrl_key_file: Option<DhchapKey>,
    /// Fail unless TLS is used. A TLS key or --concat implies this
    #[arg(long, help_heading = HEADING)]
    tls: bool,
    /// Use TLS with this key
    #[arg(long, value_name = "KEY", help_heading = HEADING)]
    #[arg(value_parser = KeyParser::<ConfiguredKey>::TEXT)]
    tls_key: Option<ConfiguredKey>,
    /// Use TLS with the key in this file
    #[arg(long, value_name = "FILE", help_heading = HEADING, conflicts_with = "tls_key")]
    #[arg(value_parser = KeyParser::<ConfiguredKey>::FILE)]
    tls_key_file: Option<ConfiguredKey>,
    /// The version of the TLS key's identity [default: try 1, then 0]
    #[arg(long, value_name = "VERSION", help_heading = HEADING)]
    #[arg(value_parser = choice([("0", IdentityVersion::V0), ("1", IdentityVersion::V1)]))]
    tls_identity: Option<IdentityVersion>,
    /// How the TLS key is derived; compat is as libnvme before 1.16 does [default: try both]
    #[arg(long, value_name = "HOW", help_heading = HEADING)]
    #[arg(value_parser = choice([("rfc", Derivation::Rfc), ("compat", Derivation::Compat)]))]
    tls_derivation: Option<Derivation>,
    /// Use TLS with a key that DH-HMAC-CHAP generates (secure channel concatenation)
    #[arg(long, help_heading = HEADING, conflicts_with_all = ["tls_key", "tls_key_file"])]
    concat: bool,
}

impl KeyArgs {
    pub(super) fn apply(&self, options: &mut ConnectOptions) -> Result<()> {
        options.dhchap_key = self.dhchap_key.clone().or_else(|| self.dhchap_key_file.clone());
        options.dhchap_ctrl_key =
            self.dhchap_ctrl_key.clone().or_else(|| self.dhchap_ctrl_key_file.clone());
        options.tls_key = self.tls_key.clone().or_else(|| self.tls_key_file.clone());
        (options.tls_identity, options.tls_derivation) = (self.tls_identity, self.tls_derivation);
        options.concatenate = self.concat;

        let (has_host_key, has_tls_key) = (options.dhchap_key.is_some(), options.tls_key.is_some());
        let lack = if self.tls && !has_tls_key && !self.concat {
            "--tls needs --tls-key, --tls-key-file or --concat"
        } else if (self.tls_identity.is_some() || self.tls_derivation.is_some()) && !has_tls_key {
            "--tls-identity and --tls-derivation need --tls-key or --tls-key-file"
        } else if (self.concat || options.dhchap_ctrl_key.is_some()) && !has_host_key {
            "--concat and a controller key need --dhchap-key or --dhchap-key-file"
        } else {
            return Ok(());
        };
        Err(lack.to_owned())
    }
}

fn choice<T: Copy + Send + Sync + 'static>(
    [first, second]: [(&'static str, T); 2],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new([first.0, second.0])
        .map(move |name| if name == first.0 { first.1 } else { second.1 })
}

/// Unlike clap's parsers it leaves the value out of its errors, even a path: that may be a key given
/// to the wrong flag. A file is read once, so it can be a pipe.
#[derive(Clone)]
struct KeyParser<K> {
    is_path: bool,
    key: PhantomData<K>,
}

impl<K> KeyParser<K> {
    const TEXT: Self = Self { is_path: false, key: PhantomData };
    const FILE: Self = Self { is_path: true, key: PhantomData };
}

impl<K: FromStr<Err = KeyError> + Clone + Send + Sync + 'static> TypedValueParser for KeyParser<K> {
    type Value = K;

    fn parse_ref(
        &self,
        _: &Command,
        flag: Option<&Arg>,
        value: &OsStr,
    ) -> std::result::Result<K, clap::Error> {
        let parse = |bytes| {
            let text = str::from_utf8(bytes).map_err(|_| "the key is not text".to_owned())?;
            text.parse().map_err(|error: KeyError| error.to_string())
        };
        let key = match self.is_path.then(|| read(Path::new(value))) {
            None => parse(value.as_encoded_bytes()),
            Some(Ok((ref buffer, length))) => parse(&buffer.expose()[..length]),
            Some(Err(error)) => Err(format!("cannot read the file: {error}")),
        };
        let flag = flag.and_then(Arg::get_long).unwrap_or_default();
        key.map_err(|cause| {
            clap::Error::raw(ErrorKind::InvalidValue, format!("--{flag}: {cause}\n"))
        })
    }
}

/// A buffer that never grew, and so left no copy behind, and how much of it the file filled.
fn read(path: &Path) -> io::Result<(Secret, usize)> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.permissions().mode() & 0o044 != 0 {
        let path = escaped(&path.display().to_string());
        _ = writeln!(io::stderr(), "nvmeof: warning: other users can read {path}; chmod 600 it");
    }
    let (mut buffer, mut length) = (Secret::zeroed(MAX_FILE_SIZE), 0);
    while length < MAX_FILE_SIZE {
        match file.read(&mut buffer.expose_mut()[length..])? {
            0 => return Ok((buffer, length)),
            count => length += count,
        }
    }
    Err(io::Error::other("it is too long to be a key"))
}
