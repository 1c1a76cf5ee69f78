//! Looking after one host of a running server: [setting it up](setup()), and [rotating](Rotation)
//! its keys.
//!
//! The admin API gives out no key. These read the server's own files, so they work only on its
//! machine, and only for a user who may read the keys anyway.

mod paths;
mod rotation;
mod setup;

use nvmeof_target::security::HostConfig;

pub use self::rotation::Rotation;
pub use self::setup::{Setup, SetupOptions, setup};
use crate::file::Source;
use crate::schema::{Host, Place};
use crate::{Client, Error, Nqn, keys};

/// The table of a host in the server's file, and the keys that it leads to.
struct Keys {
    settings: Host,
    config: HostConfig,
}

impl Keys {
    /// Those of `nqn`, if it has any. They are the ones in force: a host that got others would be
    /// refused, and Linux would then give up its disks.
    async fn in_force(client: &Client, nqn: &Nqn) -> Result<Option<Self>, Error> {
        let Some(listed) = client.hosts().await?.into_iter().find(|it| it.nqn == *nqn) else {
            return Ok(None);
        };
        if listed.locked {
            return Err(
                format!("{nqn} has lost its key, and is locked out; give it one first").into()
            );
        } else if listed.keys.is_empty() {
            return Ok(None);
        }
        let path = client.about().await?.config.ok_or("the server has no configuration file")?;
        let source = Source::read(&path)?;
        let hosts = source.parse().map_err(|fault| source.locate(fault))?.hosts;
        let found = hosts.into_iter().enumerate().find(|(_, it)| it.nqn == *nqn);
        let read = found.map(|(index, settings)| {
            let config = keys::host(&settings, &Place::of("host").item(index));
            config.map(|config| Self { settings, config })
        });
        match read.transpose().map_err(|fault| source.locate(fault))? {
            Some(it) if keys::digest(&it.config) == listed.key_digest => Ok(Some(it)),
            _ => Err(format!(
                "the keys of {nqn} in {} or its key files are not those in force; use `reload` first",
                path.display()
            )
            .into()),
        }
    }
}
