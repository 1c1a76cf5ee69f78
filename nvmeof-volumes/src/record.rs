//! What is stored with a volume, beside its data: a line of JSON with a format number.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Provisioning, Volume, VolumeName};

/// The name of the file's attribute, after `user.`, and the key in the image's metadata.
pub(crate) const KEY: &str = "nvmeof.volume";
const FORMAT: u32 = 1;

/// A volume that has none, as one from a backup may, is thin and no clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    /// Tells it from others that have had its name.
    pub(crate) id: String,
    pub(crate) reserved: bool,
    pub(crate) origin: Option<Origin>,
}

/// The snapshot that a clone was made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) name: VolumeName,
    pub(crate) id: String,
}

#[derive(Serialize, Deserialize)]
struct Head<T> {
    format: u32,
    #[serde(flatten)]
    rest: T,
}

impl Record {
    pub(crate) fn new(reserved: bool, origin: Option<Origin>) -> Self {
        Self { id: uuid::Uuid::new_v4().to_string(), reserved, origin }
    }

    pub(crate) fn describe(&self, name: VolumeName, size: u64, allocated: Option<u64>) -> Volume {
        let provisioning = if self.reserved { Provisioning::Reserved } else { Provisioning::Thin };
        let origin = self.origin.as_ref().map(|it| it.name.clone());
        Volume { name, size, allocated, provisioning, origin }
    }
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Ignored {}

    let damaged = |cause| io::Error::other(format!("its record is damaged: {cause}"));
    match serde_json::from_slice::<Head<Ignored>>(bytes).map_err(damaged)?.format {
        FORMAT => Ok(serde_json::from_slice::<Head<T>>(bytes).map_err(damaged)?.rest),
        other => {
            Err(io::Error::other(format!("its record has format {other}, of a later release")))
        }
    }
}

pub(crate) fn emit(rest: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(&Head { format: FORMAT, rest })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_and_written() {
        let stored = r#"{"format":1,"id":"7","reserved":true,"origin":{"name":"a@b","id":"5"}}"#;
        let origin = Some(Origin { name: "a@b".parse().unwrap(), id: "5".into() });
        let record = Record { id: "7".into(), reserved: true, origin };
        assert_eq!(parse::<Record>(stored.as_bytes()).unwrap(), record);
        assert_eq!(emit(&record).unwrap(), stored);
    }

    #[test]
    fn other_formats_and_damage_are_named() {
        let error = |text: &str| parse::<Record>(text.as_bytes()).unwrap_err().to_string();
        assert!(error(r#"{"format":2,"id":7}"#).contains("format 2"));
        assert!(error(r#"{"format":1,"id":7}"#).contains("damaged"));
    }
}
