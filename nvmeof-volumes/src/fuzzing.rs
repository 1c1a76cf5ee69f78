//! Ways into the parsers for fuzzers, and no stable API. They panic if an invariant is broken, and
//! return whether their input was accepted.

use std::fmt::Debug;
use std::path::{Component, Path};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::VolumeName;
use crate::ceph::pending::Pending;
use crate::record::{Record, emit, parse};

/// The name of a volume or a snapshot.
pub fn name(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let Ok(name) = text.parse::<VolumeName>() else { return false };
    assert_eq!(name.to_string(), text);
    let parts: Vec<_> = Path::new(&*text).components().collect();
    assert!(matches!(parts[..], [Component::Normal(_)]) && !text.starts_with(['.', '-']));
    true
}

/// What is stored with a volume.
pub fn record(bytes: &[u8]) -> bool {
    round_trip::<Record>(bytes)
}

/// A Ceph pool's list of the volumes that are being made or deleted.
pub fn pending(bytes: &[u8]) -> bool {
    round_trip::<Pending>(bytes)
}

fn round_trip<T: Debug + DeserializeOwned + PartialEq + Serialize>(bytes: &[u8]) -> bool {
    let Ok(value) = parse::<T>(bytes) else { return false };
    assert_eq!(emit(&value).and_then(|text| parse::<T>(text.as_bytes())).ok(), Some(value));
    true
}
