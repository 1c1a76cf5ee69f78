//! Pins each format to literal bytes, in both directions, and tries it on generated input.
#![allow(clippy::unwrap_used)]

mod extended;
mod log;
mod registration;
mod txt;

use nvmeof_discovery::{AddressSubtype, Entry};
use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    let rng_seed = RngSeed::Fixed(8009);
    Config { cases: 128, rng_seed, failure_persistence: None, ..Config::default() }
}

/// A record of zeros with the given bytes at the given offsets.
fn record(fields: &[(usize, &[u8])]) -> [u8; 1024] {
    let mut bytes = [0; 1024];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

fn entry(transport: AddressSubtype, address: &str) -> Entry {
    Entry::ip(transport, address.parse().expect("an address"), "disks".parse().expect("an NQN"))
}
