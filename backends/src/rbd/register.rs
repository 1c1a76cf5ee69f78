//! The settings that gateways have agreed on, and who has. This owns no connection.
//!
//! A gateway stays listed when it stops, since its hosts may still have commands waiting that they
//! would send to any other path. So the settings change only when every listed gateway has come
//! with other ones.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::record;

/// Gateways whose names change at every start must not fill the object.
const MAX_GATEWAYS: usize = 256;

pub(super) type Settings = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Register {
    pub(super) settings: Settings,
    /// The oldest comes first.
    pub(super) gateways: Vec<String>,
}

impl Register {
    pub(super) fn parse(bytes: &[u8]) -> io::Result<Self> {
        record::parse_line(bytes).map(|(register, _)| register)
    }

    pub(super) fn emit(&self) -> io::Result<Vec<u8>> {
        record::emit_line(self)
    }

    /// Lists `gateway` if it agrees, or if no other is left that has the old settings.
    pub(super) fn enroll(&mut self, gateway: &str, settings: &Settings) {
        if differences(&self.settings, settings).is_some() {
            self.gateways.retain(|it| it != gateway);
            if !self.gateways.is_empty() {
                return;
            }
            self.settings.clear();
        }
        self.settings.extend(settings.clone());
        if !self.gateways.iter().any(|it| it == gateway) {
            self.gateways.drain(..self.gateways.len().saturating_sub(MAX_GATEWAYS - 1));
            self.gateways.push(gateway.to_owned());
        }
    }
}

/// How `theirs` differ from `ours`, in words. A setting that only one side knows is no difference.
pub(super) fn differences(theirs: &Settings, ours: &Settings) -> Option<String> {
    let each = ours.iter().filter_map(|(name, own)| {
        let other = theirs.get(name).filter(|other| *other != own)?;
        Some(format!("{name} {} instead of {own}", other.escape_debug()))
    });
    each.reduce(|all, next| format!("{all} and {next}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(size: u32) -> Settings {
        [("block_size".to_owned(), size.to_string())].into()
    }

    fn register(size: u32, gateways: &[&str]) -> Register {
        Register {
            settings: blocks(size),
            gateways: gateways.iter().map(|&it| it.into()).collect(),
        }
    }

    #[test]
    fn the_first_format_is_read_and_written() {
        let stored = "{\"format\":1,\"settings\":{\"block_size\":\"512\"},\"gateways\":[\"a\"]}\n";
        assert_eq!(Register::parse(stored.as_bytes()).unwrap(), register(512, &["a"]));
        assert_eq!(register(512, &["a"]).emit().unwrap(), stored.as_bytes());
    }

    #[test]
    fn settings_change_only_with_the_last_gateway_that_had_them() {
        let mut found = Register::default();
        for (gateway, size, expected) in [
            ("a", 512, register(512, &["a"])),
            ("b", 4096, register(512, &["a"])),
            ("b", 512, register(512, &["a", "b"])),
            ("a", 4096, register(512, &["b"])),
            ("a", 4096, register(512, &["b"])),
            ("b", 4096, register(4096, &["b"])),
            ("a", 4096, register(4096, &["b", "a"])),
        ] {
            found.enroll(gateway, &blocks(size));
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn only_the_latest_gateways_are_kept() {
        let mut found = Register::default();
        (0..=MAX_GATEWAYS).for_each(|number| found.enroll(&number.to_string(), &blocks(512)));
        assert_eq!((found.gateways.len(), &*found.gateways[0]), (MAX_GATEWAYS, "1"));
    }
}
