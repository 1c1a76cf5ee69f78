//! The keys of hosts: `[[host]]`.

mod advice;
mod core_dumps;
mod lockout;
mod source;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use nvmeof_target::security::{DhGroup, Hash, HostConfig};
use nvmeof_target::{Config, Nqn};
use serde::Deserialize;

pub(crate) use self::advice::{connect_options, doubts};
pub(crate) use self::core_dumps::forbid_core_dumps;
pub(crate) use self::lockout::Lockout;
pub(crate) use self::source::{Inline, read};
use crate::Error;
use crate::settings::{Parsed, Place};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Host {
    pub(crate) nqn: Parsed<Nqn>,
    pub(crate) dhchap_key: Option<Inline>,
    pub(crate) dhchap_key_file: Option<PathBuf>,
    pub(crate) dhchap_ctrl_key: Option<Inline>,
    pub(crate) dhchap_ctrl_key_file: Option<PathBuf>,
    pub(crate) dhchap_hash: Option<Parsed<Hash>>,
    pub(crate) dhchap_group: Option<Parsed<DhGroup>>,
    pub(crate) dhchap_discovery: Option<bool>,
    pub(crate) tls_key: Option<Inline>,
    pub(crate) tls_key_file: Option<PathBuf>,
    #[serde(default)]
    pub(crate) allow_without_key: bool,
}

/// The name of a key's setting, and its value and that of its `_file` twin.
type Setting<'a> = (&'static str, Option<&'a Inline>, Option<&'a Path>);

impl Host {
    fn keys(&self) -> [Setting<'_>; 3] {
        [
            ("dhchap_key", self.dhchap_key.as_ref(), self.dhchap_key_file.as_deref()),
            (
                "dhchap_ctrl_key",
                self.dhchap_ctrl_key.as_ref(),
                self.dhchap_ctrl_key_file.as_deref(),
            ),
            ("tls_key", self.tls_key.as_ref(), self.tls_key_file.as_deref()),
        ]
    }

    pub(crate) fn has_key(&self) -> bool {
        self.keys().iter().any(|(_, inline, file)| inline.is_some() || file.is_some())
    }

    fn to_config(&self, directory: &Path, place: &Place) -> Result<HostConfig, Error> {
        let [(name, inline, file), controller, tls] = self.keys();
        let mut config = HostConfig::new(self.nqn.0.clone());
        config.dhchap_key = read(inline, file, directory, place, name)?;
        let (name, inline, file) = controller;
        config.dhchap_ctrl_key = read(inline, file, directory, place, name)?;
        let (name, inline, file) = tls;
        config.tls_key = read(inline, file, directory, place, name)?;

        // Left beside a key, it would open the name on the day that the key is lost.
        if self.allow_without_key && self.has_key() {
            let cause = format!("{} has both a key and `allow_without_key`", config.nqn);
            return Err(place.key("allow_without_key").fault(cause).into());
        }
        // They would make a host look protected that is not.
        let hash = self.dhchap_hash.as_ref().map(|_| "dhchap_hash");
        let idle = hash.or(self.dhchap_group.as_ref().map(|_| "dhchap_group"));
        if let Some(name) = idle.filter(|_| config.dhchap_key.is_none()) {
            return Err(place
                .key(name)
                .fault(format!("{name} needs a dhchap_key beside it"))
                .into());
        }
        config.dhchap_hash = self.dhchap_hash.as_ref().map_or(config.dhchap_hash, |it| it.0);
        config.dhchap_group = self.dhchap_group.as_ref().map_or(config.dhchap_group, |it| it.0);
        config.dhchap_discovery = self.dhchap_discovery.unwrap_or(config.dhchap_discovery);
        Ok(config)
    }
}

/// Adds `hosts` to `config`, reading their key files. Relative paths start from `directory`.
pub(crate) fn configure(
    hosts: &[Host],
    directory: &Path,
    config: &mut Config,
) -> Result<(), Error> {
    for (index, host) in hosts.iter().enumerate() {
        config.hosts.push(host.to_config(directory, &Place::of("host").item(index))?);
    }
    Ok(())
}
