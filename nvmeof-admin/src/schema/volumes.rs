//! Pools, and how their volumes are named.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;

use super::Size;
use crate::{Name, VolumeName};

tables! {
    /// Where volumes are kept: `[[pool]]`.
    pub struct Pool {
        /// Its name, which comes before that of each volume.
        name: Name,
        /// Its directory.
        path: Option<PathBuf>,
        /// Its Ceph pool, in place of a directory.
        ceph: Option<String>,
        /// Another Ceph pool for the data of new volumes, such as an erasure-coded one.
        data_pool: Option<String>,
    }

    /// Lets the hosts of a subsystem create, format and delete namespaces: `[subsystem.management]`.
    pub struct Management {
        /// The pool that their volumes go into.
        pool: Name,
        /// The most that their sizes may add up to.
        capacity: Size,
        /// The highest id that they can get, by default 32.
        max_nsid: Option<u32>,
    }
}

impl Management {
    pub(crate) fn highest_nsid(&self) -> u32 {
        self.max_nsid.unwrap_or(32)
    }
}

/// A volume or a snapshot, with its pool: `POOL/NAME` or `POOL/NAME@SNAPSHOT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VolumePath {
    /// The pool.
    pub pool: Name,
    /// What it is called there.
    pub name: VolumeName,
}

impl FromStr for VolumePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "a volume is named POOL/NAME, and a snapshot POOL/NAME@SNAPSHOT";
        let (pool, name) = text.split_once('/').ok_or(form)?;
        let explain = |cause| format!("{form}; {cause}");
        Ok(Self { pool: pool.parse().map_err(explain)?, name: name.parse().map_err(explain)? })
    }
}

impl Display for VolumePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pool, self.name)
    }
}

value!(Name, Kind::Single("NAME"), |json, at| at.parse(json), |it| it.as_str().into());
value!(VolumePath, Kind::Single("VOLUME"), |json, at| at.parse(json), |it| it.to_string().into());
