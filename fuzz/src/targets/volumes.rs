//! The names of volumes, and what a pool stores beside their data. The target `files` runs these.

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
];
