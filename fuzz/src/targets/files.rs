//! Every file that the server reads: its configuration, changes to that through the API, the
//! saved configurations of other targets, and the state directory.
//!
//! The first three check their own invariants, in `nvmeof_admin::fuzzing`. A state file is
//! loaded or refused by name, and is left as it was.

use std::fs;
use std::sync::Arc;

use nvmeof_admin::fuzzing;
use nvmeof_backends::Memory;
use nvmeof_target::{
    Config, Hosts, NamespaceConfig, Options, StateDir, SubsystemConfig, Uuid, Workers,
};

use crate::Target;
use crate::parser::{self, Parser};
use crate::rig::{SUBSYSTEM, nqn, simulate};

pub const TARGET: Target = Target {
    name: "files",
    run: |bytes| parser::run(&[ALL, super::volumes::ALL], bytes),
    seeds: || parser::seeds(&[ALL, super::volumes::ALL]),
    heap_limit: 16 << 20,
};

const ALL: &[Parser] = &[
    Parser {
        check: fuzzing::configuration,
        seeds: || ["small.toml", "full.toml", "central.toml"].map(|name| seed(name).into()).into(),
    },
    Parser { check: fuzzing::edit, seeds: edits },
    Parser {
        check: fuzzing::import,
        seeds: || {
            let spdk = seed("../../reference-server/tests/import/spdk.json");
            vec![seed("../../nvmeof-admin/tests/import/lab.json").into(), spdk.into()]
        },
    },
    Parser {
        check: |bytes| state("server", bytes),
        seeds: || vec![[&[0], SERVER].concat(), [&[1], body(SERVER)].concat()],
    },
    Parser {
        check: |bytes| state(RESERVATIONS_FILE, bytes),
        seeds: || vec![[&[1], body(RESERVATIONS)].concat()],
    },
    Parser { check: |bytes| state(MARKS_FILE, bytes), seeds: || vec![[&[1], MARKS].concat()] },
];

const SERVER: &[u8] = include_bytes!("../../../nvmeof-target/tests/safety/state/server");
const RESERVATIONS: &[u8] =
    include_bytes!("../../../nvmeof-target/tests/safety/state/reservations");
const RESERVATIONS_FILE: &str = "reservations-00000000-0000-0000-0000-000000000001";
const MARKS: &[u8] = br#"{"write_protected": true, "uncorrectable": {"0": 512, "1024": 4096}}"#;
const MARKS_FILE: &str = "marks-00000000-0000-0000-0000-000000000001";

fn seed(name: &str) -> String {
    let path = format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
    fs::read_to_string(path).expect("the seed is there")
}

fn edits() -> Vec<Vec<u8>> {
    let edit = |line: &str| {
        let (request, body) = line.split_at(line.find(" {").unwrap_or(line.len()));
        format!("{request}\n{}\n{}", body.trim(), seed("small.toml")).into()
    };
    seed("requests.txt").lines().map(edit).collect()
}

/// A state file without its header.
fn body(file: &[u8]) -> &[u8] {
    file.splitn(2, |&byte| byte == b'\n').nth(1).expect("it has a header")
}

/// Starts a target on a state directory that has this file. If the first byte is odd, the rest
/// gets a header with the right checksum.
fn state(name: &str, bytes: &[u8]) -> bool {
    let Some((&needs_header, bytes)) = bytes.split_first() else { return false };
    let header = format!("nvmeof-state 1 {:08x}\n", crc32c::crc32c(bytes));
    let contents = [if needs_header & 1 == 1 { header.as_bytes() } else { &[] }, bytes].concat();
    let directory = tempfile::tempdir().expect("a scratch directory");
    let path = directory.path().join(name);
    let written =
        fs::write(directory.path().join("server"), SERVER).and(fs::write(&path, &contents));
    written.expect("it is writable");

    let outcome = simulate(async {
        let mut options = Options::default();
        options.workers = Workers::Local(1);
        options.state_dir = Some(StateDir::open(directory.path())?);
        let mut namespace = NamespaceConfig::new(Arc::new(Memory::new(4096)?));
        namespace.uuid = Some(Uuid::from_u128(1));
        let subsystem = SubsystemConfig::new(nqn(SUBSYSTEM), Hosts::Any).with_namespace(namespace);
        let config = Config::default().with_subsystem(subsystem);
        nvmeof_target::Target::start(options, config).await?.shutdown().await?;
        Ok::<(), Box<dyn std::error::Error>>(())
    });
    assert!(fs::read(&path).is_ok_and(|now| now == contents), "the file was changed");
    outcome.map_err(|error| assert!(error.to_string().contains(name), "{error}")).is_ok()
}
