//! What the admin API is asked, and what it answers.

#[macro_use]
mod answer;
mod change;
#[cfg(feature = "server")]
mod openapi;
#[cfg(feature = "server")]
mod operations;
mod refusal;
#[cfg(feature = "server")]
pub(crate) mod route;
pub mod status;
mod volume;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::change::Change;
#[cfg(feature = "server")]
pub use self::openapi::openapi;
pub use self::refusal::{Code, Refusal};
pub use self::volume::{Serve, VolumeChange};
use crate::schema::{Port, Subsystem, as_setting};
use crate::{Nqn, Nsid};

/// The name of the admin socket in a state directory.
pub const SOCKET_NAME: &str = "admin.sock";

answers! {
    ""

    /// Which server it is.
    pub struct About {
        /// Its version.
        version: String,
        /// Its process id.
        pid: u32,
        /// Its configuration file, if it has one.
        config: Option<PathBuf> as "as_setting",
    }

    /// The answer to a request that does something.
    #[derive(Default)]
    pub struct Outcome {
        /// False if all was already as asked.
        changed: bool,
        /// What was added, changed and removed, in a line each. No line shows a key.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        changes: Vec<String>,
        /// Whether it was a dry run, so that all this is only what would happen.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        dry_run: bool,
        /// Says so if there was nothing to remove or disconnect, and the server has not had that
        /// name since its start. The name is then likely misspelt.
        #[serde(skip_serializing_if = "Option::is_none")]
        unknown: Option<String>,
        /// The id of the namespace that was set.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        nsid: Option<Nsid> as "as_setting",
        /// How many controllers were closed.
        #[serde(skip_serializing_if = "Option::is_none")]
        disconnected: Option<usize>,
        /// The id of the process that has taken over.
        #[serde(skip_serializing_if = "Option::is_none")]
        pid: Option<u32>,
        /// Lines for a person to read.
        warnings: Vec<String>,
    }

    /// A host that a subsystem names, that has or had keys, or that has a rate limit.
    pub struct HostEntry {
        /// Its name.
        nqn: Nqn as "as_setting",
        /// The subsystems that name it.
        subsystems: Vec<Nqn> as "as_setting",
        /// The settings for which it has a key, like `tls_key`.
        keys: Vec<String>,
        /// Changes whenever one of its current keys does, and shows none of them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key_digest: Option<String>,
        /// It has lost its key, and is refused.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        locked: bool,
        /// Its limit on I/O commands in a second.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_iops: Option<u32>,
        /// Its limit on bytes in a second.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_bandwidth: Option<u64>,
    }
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
