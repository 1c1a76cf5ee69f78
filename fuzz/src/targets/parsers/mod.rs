//! Every parser of what a peer sends, and of keys, names and addresses.
//!
//! What parses survives being encoded again, and no error can carry a control character into a log.

mod discovery;
mod fabrics;
mod fibre_channel;
mod nvme;
mod security;

use crate::Target;
use crate::parser::{self, Parser};

pub const TARGET: Target = Target {
    name: "parsers",
    run: |bytes| parser::run(ALL, bytes),
    seeds: || parser::seeds(ALL),
    heap_limit: 1 << 20,
};

const ALL: &[&[Parser]] =
    &[nvme::ALL, security::ALL, discovery::ALL, fabrics::ALL, fibre_channel::ALL];
