//! Tests that need no device. The others are in `tests/device`.

use std::fmt::Write;
use std::process::Command;

use nvme_proto::QueueId;

use super::*;
use crate::ffi::{library, sys};

#[test]
fn a_missing_library_names_its_package() {
    let Err(Error::Unsupported(message)) = library::open("librdmacm-absent.so.1") else {
        panic!("a library that does not exist is unsupported");
    };
    for part in ["librdmacm-absent.so.1", "No such file", "install librdmacm1"] {
        assert!(message.contains(part), "{message}");
    }
}

/// No machine has an RDMA device on loopback, whatever else it has or lacks.
#[tokio::test]
async fn listening_without_a_device_names_the_fix() {
    let address = "rdma://127.0.0.1:0".parse().unwrap();
    match Rdma::default().listen(address, &ListenOptions::default()).await.map(drop) {
        Err(Error::Down(message)) => {
            assert!(message.contains("rdma_ucm"), "{message}");
        }
        Err(Error::Unsupported(message)) => {
            assert!(message.contains("install") || message.contains("ulimit -l"), "{message}");
        }
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn addresses_of_other_transports_are_refused() {
    let (address, options) =
        ("tcp://127.0.0.1:1".parse().unwrap(), QueueOptions::new(QueueId(0), 2));
    let error = Rdma::default().connect(address, &options).await.map(drop).unwrap_err();
    assert_eq!(error.to_string(), "tcp://127.0.0.1:1 is not an rdma:// address");
}

#[test]
fn statistics_outlive_their_workers() {
    let rdma = Rdma::default();
    let (first, second) =
        (rdma.target.counters.counters(), rdma.clone().target.counters.counters());
    first.commands.add(1);
    second.commands.add(20);
    drop(first);
    rdma.target.counters.counters().commands.add(300);
    assert_eq!(rdma.statistics(), Statistics { commands: 321, ..Statistics::default() });
}

#[test]
#[ignore = "needs the rdma-core headers"]
fn our_declarations_match_the_c_headers() {
    let assumptions = sys::assumptions();
    let mut source = "#include <stddef.h>\n#include <stdio.h>\n#include <infiniband/verbs.h>\n\
                      #include <rdma/rdma_cma.h>\nint main(void) {\n"
        .to_owned();
    for (expression, _) in &assumptions {
        writeln!(source, "printf(\"%zu\\n\", (size_t)({expression}));").unwrap();
    }
    source.push_str("return 0; }\n");
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("layout.c"), source).unwrap();
    let compile = Command::new("cc").args(["layout.c", "-o", "layout"]).current_dir(&dir).status();
    assert!(compile.unwrap().success(), "install libibverbs-dev and librdmacm-dev");

    let output = Command::new(dir.path().join("layout")).output().unwrap().stdout;
    let values: Vec<usize> =
        String::from_utf8(output).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(values.len(), assumptions.len());
    let wrong: Vec<_> =
        assumptions.iter().zip(values).filter(|((_, ours), theirs)| ours != theirs).collect();
    assert!(wrong.is_empty(), "((expression, our value), its value in C): {wrong:#?}");
}
