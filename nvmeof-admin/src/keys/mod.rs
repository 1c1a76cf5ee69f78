//! The keys of hosts: `[[host]]`.

mod advice;
mod lockout;
mod removed;
mod source;
#[cfg(test)]
mod tests;

use std::num::NonZeroU64;

use nvmeof_target::Config;
use nvmeof_target::security::HostConfig;

pub(crate) use self::advice::doubts;
pub(crate) use self::lockout::Lockout;
pub(crate) use self::source::read;
use crate::schema::{Fault, Host, Place};

/// Adds `hosts` to `config`, reading their key files.
pub(crate) fn configure(hosts: &[Host], config: &mut Config) -> Result<(), Fault> {
    for (index, settings) in hosts.iter().enumerate() {
        config.hosts.push(host(settings, &Place::of("host").item(index))?);
    }
    Ok(())
}

pub(crate) fn host(settings: &Host, place: &Place) -> Result<HostConfig, Fault> {
    let [key, ctrl_key, tls_key, old_key, old_ctrl_key, old_tls_key] = settings.keys();
    let mut config = HostConfig::new(settings.nqn.clone());
    config.dhchap_key = read(key, place)?;
    config.dhchap_ctrl_key = read(ctrl_key, place)?;
    config.tls_key = read(tls_key, place)?;
    config.old_dhchap_key = read(old_key, place)?;
    config.old_dhchap_ctrl_key = read(old_ctrl_key, place)?;
    config.old_tls_key = read(old_tls_key, place)?;

    // Left beside a key, it would open the name on the day that the key is lost.
    if settings.allow_without_key && settings.key_names().next().is_some() {
        let cause = format!("{} has both a key and `allow_without_key`", config.nqn);
        return Err(place.key("allow_without_key").fault(cause));
    }
    // They would make a host look protected that is not.
    let hash = settings.dhchap_hash.map(|_| "dhchap_hash");
    let idle = hash.or(settings.dhchap_group.map(|_| "dhchap_group"));
    if let Some(name) = idle.filter(|_| config.dhchap_key.is_none()) {
        return Err(place.key(name).fault(format!("{name} needs a dhchap_key beside it")));
    }
    config.dhchap_hash = settings.dhchap_hash.unwrap_or(config.dhchap_hash);
    config.dhchap_group = settings.dhchap_group.unwrap_or(config.dhchap_group);
    config.dhchap_discovery = settings.dhchap_discovery.unwrap_or(config.dhchap_discovery);
    config.max_iops = settings.max_iops.and_then(|it| NonZeroU64::new(it.into()));
    config.max_bandwidth = settings.max_bandwidth.and_then(|it| NonZeroU64::new(it.0));
    Ok(config)
}

/// What changes with the current keys of `host`, if it has any, and shows none of them.
pub(crate) fn digest(host: &HostConfig) -> Option<String> {
    let [key, ctrl_key] =
        [&host.dhchap_key, &host.dhchap_ctrl_key].map(|it| Some(it.as_ref()?.id()));
    let ids = [key, ctrl_key, host.tls_key.as_ref().map(|it| it.id())];
    let digest = ids.iter().fold(0, |all: u64, id| all.rotate_left(21) ^ id.map_or(0, |id| id.0));
    host.has_key().then(|| format!("{digest:016x}"))
}
