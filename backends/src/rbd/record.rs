//! What the gateways of an image store and send to each other.
//!
//! The record is the object `nvmeof.IMAGE_ID` beside the image's header. Its first line is JSON
//! that says who owns the image, and the rest is the target's note.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::register::Settings;

const FORMAT: u32 = 1;
/// The most bytes that a record may have.
pub(super) const MAX_SIZE: usize = 512 << 10;

/// One connection of one gateway to the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Client {
    pub(super) gateway: String,
    /// What Ceph knows it by. No other client ever has it.
    pub(super) address: String,
}

/// Who has the image, and who wants it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Holders {
    pub(super) owner: Option<Client>,
    pub(super) claimant: Option<Client>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(flatten)]
    pub(super) holders: Holders,
    /// How often the image has shrunk, for gateways that were away until it had grown again.
    /// Release 0.1.0 ignores this, and drops it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) shrinks: u32,
    #[serde(skip)]
    pub(super) note: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Head<T> {
    format: u32,
    #[serde(flatten)]
    rest: T,
}

/// Every message between gateways, and every answer. It also says "read the record again".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Notification {
    pub(super) client: Client,
    pub(super) introduction: String,
    #[serde(default)]
    pub(super) stance: Stance,
}

/// Whether a gateway serves the image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stance {
    /// It is of release 0.1.0, and serves whatever the others do.
    #[default]
    Unchecked,
    /// It has the image open, and has proposed no terms.
    Idle,
    Pending,
    Refused,
    Agreed(Settings),
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// The first line of an object, and the bytes after it.
pub(super) fn parse_line<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<(T, &[u8])> {
    let end = bytes.iter().position(|&byte| byte == b'\n').filter(|_| bytes.len() <= MAX_SIZE);
    let (line, after) = bytes.split_at(end.ok_or_else(|| io::Error::other("it is damaged"))? + 1);
    let damaged = |error| io::Error::other(format!("it is damaged: {error}"));
    let Head { format, rest } =
        serde_json::from_slice::<Head<serde_json::Value>>(line).map_err(damaged)?;
    if format != FORMAT {
        return Err(io::Error::other(format!("it has format {format}, of a later release")));
    }
    Ok((serde_json::from_value(rest).map_err(damaged)?, after))
}

pub(super) fn emit_line(rest: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(&Head { format: FORMAT, rest })?;
    bytes.push(b'\n');
    Ok(bytes)
}

impl Record {
    pub(super) fn parse(bytes: &[u8]) -> io::Result<Self> {
        let (Self { holders, shrinks, .. }, note) = parse_line(bytes)?;
        // Without its number, an address stands for every client on that machine.
        if !holders.owner.iter().chain(&holders.claimant).all(Client::is_one_client) {
            return Err(io::Error::other("it is damaged: an address is not that of one client"));
        }
        Ok(Self { holders, shrinks, note: note.to_vec() })
    }

    pub(super) fn emit(&self) -> io::Result<Vec<u8>> {
        let mut bytes = emit_line(self)?;
        bytes.extend(&self.note);
        Ok(bytes)
    }
}

impl Client {
    fn is_one_client(&self) -> bool {
        let number = self.address.rsplit_once('/').and_then(|(_, it)| it.parse::<u32>().ok());
        number.is_some_and(|number| number != 0)
    }

    /// Of the gateways that run, the one with the highest rank should own the image. That spreads
    /// images evenly, and one that comes or goes moves no image between the others.
    pub(super) fn rank(&self, image: &str) -> (Uuid, &str) {
        let pair = format!("{image} {}", self.gateway);
        (Uuid::new_v5(&Uuid::NAMESPACE_OID, pair.as_bytes()), &self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &[u8] = b"{\"format\":1,\"owner\":{\"gateway\":\"gw-1\",\"address\":\
        \"192.0.2.1:0/77\"},\"claimant\":null}\nthe\nnote";

    #[test]
    fn the_first_format_is_read_and_written() {
        let owner = Client { gateway: "gw-1".into(), address: "192.0.2.1:0/77".into() };
        let holders = Holders { owner: Some(owner), claimant: None };
        let record = Record { holders, shrinks: 0, note: b"the\nnote".to_vec() };
        assert_eq!(Record::parse(STORED).unwrap(), record);
        assert_eq!(record.emit().unwrap(), STORED);
    }

    #[test]
    fn a_bad_record_is_refused_with_its_cause() {
        let stored = str::from_utf8(STORED).unwrap();
        for (text, cause) in [
            (String::new(), "damaged"),
            (stored.replace("gateway", "gate"), "missing field `gateway`"),
            (stored.replace(":1,", ":2,"), "format 2"),
            (stored.replace("/77", "/0"), "not that of one client"),
            (stored.replace("/77", ""), "not that of one client"),
            (stored.to_owned() + &" ".repeat(MAX_SIZE), "damaged"),
        ] {
            let message = Record::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn images_spread_over_the_gateways() {
        let gateways = ["a", "b", "c"].map(|it| Client { gateway: it.into(), address: it.into() });
        let mut owned = [0; 3];
        for image in (0..300).map(|number| format!("10{number:x}")) {
            owned[(0..3).max_by_key(|&index| gateways[index].rank(&image)).unwrap()] += 1;
        }
        assert!(owned.iter().all(|count| (75..125).contains(count)), "{owned:?}");
    }
}
