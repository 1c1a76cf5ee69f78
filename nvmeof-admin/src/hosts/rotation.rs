//! Giving a host new keys while its old ones still hold.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;
use std::time::Duration;

use nvmeof_fabrics::auth::{Secret, SecretText};
use nvmeof_target::security::{ConfiguredKey, DhchapKey, KeyAge};
use tempfile::TempPath;

use super::Keys;
use crate::api::{Change, Code, Outcome};
use crate::schema::{Host, Patch, Table};
use crate::{Client, ClientError, Error, Hash, Nqn};

const OLD: &str = "old_";

/// One of the two steps of a rotation, as a change that is yet to be sent.
#[derive(Debug)]
pub struct Rotation {
    change: Change,
    files: Vec<TempPath>,
}

impl Rotation {
    /// Makes a new key for each that `host` has, and keeps those as its old keys.
    ///
    /// A key that is in a file gets a new file beside that, which is deleted again unless the
    /// change is [made](Self::send).
    pub async fn begin(client: &Client, host: &Nqn) -> Result<Self, Error> {
        let keys = Keys::in_force(client, host).await?;
        let Keys { settings, config } =
            keys.ok_or_else(|| format!("{host} has no key to rotate"))?;
        if settings.key_names().any(|name| name.starts_with(OLD)) {
            let cause =
                format!("{host} still has old keys; end that rotation first, with --finish");
            return Err(cause.into());
        }
        let new = [
            config.dhchap_key.as_ref().map(next_dhchap_key),
            config.dhchap_ctrl_key.as_ref().map(next_dhchap_key),
            config.tls_key.as_ref().map(next_tls_key),
        ];
        let (mut patch, mut files) = (Patch::<Host>::default(), Vec::new());
        for ((name, inline, file), new) in settings.keys().into_iter().zip(new) {
            let Some(new) = new.transpose()? else { continue };
            if let Some(old) = inline {
                patch = patch.with(&format!("{OLD}{name}"), old.0.expose().into());
                patch = patch.with(name, new.expose().into());
            } else if let Some(old) = file {
                let failed =
                    |cause| format!("cannot write a key beside {}: {cause}", old.display());
                let file = write_beside(old, &new).map_err(failed)?;
                patch = patch.with(&format!("{OLD}{name}_file"), old.to_string_lossy().into());
                patch = patch.with(&format!("{name}_file"), file.to_string_lossy().into());
                files.push(file);
            }
        }
        Ok(Self { change: Change::SetHost(host.clone(), patch), files })
    }

    /// Takes the old keys of `host` away. Without `force`, it must be connected, and only with its
    /// current keys: nothing else shows that it has them.
    pub async fn finish(client: &Client, host: &Nqn, force: bool) -> Result<Self, Error> {
        let listed = client.hosts().await?.into_iter().find(|it| it.nqn == *host);
        let listed = listed.ok_or_else(|| format!("there is no host {host}"))?;
        if !force && listed.keys.iter().any(|name| name.starts_with(OLD)) {
            let subsystems = client.status(Duration::ZERO).await?.subsystems;
            let own =
                subsystems.iter().flat_map(|it| &it.controllers).filter(|it| it.host == *host);
            let ages = Vec::from_iter(own.filter_map(|it| it.key.as_deref()));
            let doubt = match ages.iter().filter(|&&age| age != KeyAge::Current.name()).count() {
                _ if ages.is_empty() => {
                    Some("is not connected, so it may not have its new keys".into())
                }
                0 => None,
                count => Some(format!("still uses an old key on {count} of {} paths", ages.len())),
            };
            if let Some(doubt) = doubt {
                let advice = "give it the output of `host config`, or use --force to go ahead";
                return Err(format!("{host} {doubt}; {advice}").into());
            }
        }
        let old = Host::key_settings().filter(|name| name.starts_with(OLD));
        let change = Change::SetHost(host.clone(), old.fold(Patch::default(), Patch::unset));
        Ok(Self { change, files: Vec::new() })
    }

    /// Has the server make the change.
    pub async fn send(mut self, client: &Client) -> Result<Outcome, ClientError> {
        // From here on the server's file may name them, even if no answer comes.
        self.files.iter_mut().for_each(|file| file.disable_cleanup(true));
        let answer = client.change(&self.change).await;
        let is_unmade = match &answer {
            Ok(outcome) => outcome.dry_run,
            Err(ClientError::Refused(refusal)) => refusal.code != Code::FlushFailed,
            Err(_) => false,
        };
        self.files.iter_mut().for_each(|file| file.disable_cleanup(!is_unmade));
        answer
    }
}

fn random(length: usize) -> Result<Secret, Error> {
    let mut secret = Secret::zeroed(length);
    getrandom::fill(secret.expose_mut()).map_err(|cause| format!("no random numbers: {cause}"))?;
    Ok(secret)
}

fn next_dhchap_key(old: &DhchapKey) -> Result<SecretText, Error> {
    let length = old.transform().unwrap_or(Hash::Sha256).output_len();
    Ok(DhchapKey::new(random(length)?, old.transform())?.to_text())
}

fn next_tls_key(old: &ConfiguredKey) -> Result<SecretText, Error> {
    Ok(ConfiguredKey::new(random(old.suite().key_len())?.expose())?.to_text())
}

/// After `host.key` come `host.key.2` and `host.key.3`. The new file is durable, and has the owner
/// and group of the old, but is never open to all.
fn write_beside(old: &Path, key: &SecretText) -> io::Result<TempPath> {
    let number = old.extension().and_then(|it| it.to_str()?.parse::<u16>().ok());
    let stem = if number.is_some() { old.with_extension("") } else { old.to_owned() };
    let model = fs::metadata(old)?;
    for number in u32::from(number.unwrap_or(1)) + 1..=u32::from(u16::MAX) {
        let path = stem.with_added_extension(number.to_string());
        let mut file = match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => continue,
            file => file?,
        };
        let path = TempPath::try_from_path(path)?;
        fchown(&file, Some(model.uid()), Some(model.gid()))?;
        file.set_permissions(fs::Permissions::from_mode(model.mode() & 0o660))?;
        file.write_all(key.expose().as_bytes())?;
        file.write_all(b"\n")?;
        file.sync_all()?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()?;
        return Ok(path);
    }
    Err(ErrorKind::AlreadyExists.into())
}
