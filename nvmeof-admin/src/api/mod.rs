//! What the admin API is asked, and what it answers.

mod change;
mod refusal;
#[cfg(feature = "server")]
pub(crate) mod route;
pub mod status;
mod volume;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::change::Change;
pub use self::refusal::{Code, Refusal};
pub use self::volume::{Serve, VolumeChange};
use crate::schema::{Port, Subsystem, as_setting};
use crate::{Nqn, Nsid};

/// The name of the admin socket in a state directory.
pub const SOCKET_NAME: &str = "admin.sock";

/// Which server it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct About {
    /// Its version.
    pub version: String,
    /// Its process id.
    pub pid: u32,
    /// Its configuration file, if it has one.
    #[serde(with = "as_setting")]
    pub config: Option<PathBuf>,
}

/// The answer to a request that does something.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// False if all was already as asked.
    pub changed: bool,
    /// The id of the namespace that was set.
    #[serde(default, with = "as_setting", skip_serializing_if = "Option::is_none")]
    pub nsid: Option<Nsid>,
    /// How many controllers were closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disconnected: Option<usize>,
    /// Lines for a person to read.
    pub warnings: Vec<String>,
}

/// The lists of the API. Each namespace has its `nsid` and `ana_group`, set or not.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listing {
    /// The ports.
    pub ports: Vec<Port>,
    /// The subsystems, with their namespaces.
    pub subsystems: Vec<Subsystem>,
    /// The hosts, by name.
    pub hosts: Vec<HostEntry>,
}

/// A host that a subsystem names, that has or had keys, or that has a rate limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostEntry {
    /// Its name.
    #[serde(with = "as_setting")]
    pub nqn: Nqn,
    /// The subsystems that name it.
    #[serde(with = "as_setting")]
    pub subsystems: Vec<Nqn>,
    /// The settings for which it has a key, like `tls_key`.
    pub keys: Vec<String>,
    /// It has lost its key, and is refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub locked: bool,
    /// Its limit on I/O commands in a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_iops: Option<u32>,
    /// Its limit on bytes in a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bandwidth: Option<u64>,
}
