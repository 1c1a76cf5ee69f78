//! Where things are unless a setting says otherwise.

use std::env;
use std::path::PathBuf;

use nvmeof_admin::Error;

/// The file of the packaged systemd unit.
pub(crate) const PACKAGED_CONFIG: &str = "/etc/reference-server/config.toml";
/// The state directory that systemd gives that unit.
pub(crate) const PACKAGED_STATE_DIR: &str = "/var/lib/reference-server";

/// systemd's state directory, or else XDG's.
pub(crate) fn default_state_dir() -> Result<PathBuf, Error> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(first) = variable("STATE_DIRECTORY").and_then(|list| env::split_paths(&list).next())
    {
        return Ok(first);
    }
    let xdg = variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = xdg.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let base =
        base.ok_or("there is no home directory to keep state in; name one with --state-dir")?;
    Ok(base.join("reference-server"))
}
