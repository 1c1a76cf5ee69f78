//! The names of volumes, and what pools and the server store of them. The target `files` runs these.

use nvmeof_volumes::fuzzing;

use crate::parser::Parser;

pub(super) const ALL: &[Parser] = &[
    Parser { check: fuzzing::name, seeds: || vec![b"data".into(), b"set-1.a@monday".into()] },
    Parser {
        check: fuzzing::record,
        seeds: || {
            vec![
                br#"{"format":1,"id":"7","reserved":true,"origin":{"name":"a@b","id":"5"}}"#.into(),
            ]
        },
    },
    Parser {
        check: fuzzing::pending,
        seeds: || vec![br#"{"format":1,"volumes":{"a":{"gateway":"one","token":"7"}}}"#.into()],
    },
    Parser { check: nvmeof_admin::fuzzing::management, seeds: || vec![MANAGEMENT.into()] },
];

const MANAGEMENT: &str = r#"{"subsystems":{"lab":{
    "namespaces":[{"nsid":2,"volume":"fast/ns-1","size":8192,"block_size":4096,"hosts":["a"]}],
    "unfinished":["fast/ns-2"],"sanitize":{"cdw10":2,"succeeded":true}}}}"#;
