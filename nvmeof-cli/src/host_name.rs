//! The name that this machine connects under.

use std::fmt::Display;
use std::io::ErrorKind;
use std::str::FromStr;

use nvmeof_fabrics::Nqn;
use nvmeof_host::ConnectOptions;
use uuid::Uuid;

use crate::Result;

/// The options for `name`, or else for the name and identifier that nvme-cli uses here.
pub(crate) fn options(name: Option<&Nqn>) -> Result<ConnectOptions> {
    if let Some(name) = name {
        return Ok(ConnectOptions::new(name.clone()));
    }
    let Some(name) = read("/etc/nvme/hostnqn")? else {
        return Ok(ConnectOptions::new(machine_name()?));
    };
    let mut options = ConnectOptions::new(name);
    options.host_id = read("/etc/nvme/hostid")?.unwrap_or(options.host_id);
    Ok(options)
}

/// A stable name. It is a hash, because the machine id is not meant to be seen on a network.
fn machine_name() -> Result<Nqn> {
    for path in ["/etc/machine-id", "/proc/sys/kernel/hostname"] {
        if let Some(seed) = read::<String>(path)? {
            let uuid = Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("nvmeof host {seed}").as_bytes());
            return Ok(Nqn::from_uuid(uuid.into_bytes()));
        }
    }
    Err("this machine has no id to derive a host NQN from; give --host-nqn".to_owned())
}

/// The value on a file's first line, unless the file is missing or empty.
fn read<T: FromStr<Err: Display>>(path: &str) -> Result<Option<T>> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| format!("cannot read {path}: {error}; give --host-nqn"))?,
    };
    let line = text.trim().lines().next();
    line.map(|line| line.trim().parse().map_err(|error| format!("{path}: {error}"))).transpose()
}
