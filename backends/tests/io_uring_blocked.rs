//! Where io_uring is blocked, as by Docker's default policy, files use threads.
//!
//! The probe is made once per process, so this test has a process of its own.

mod common;

use common::*;
use nvmeof_backends::{Engine, FileOptions};

#[test]
fn auto_falls_back_and_a_demand_is_refused() {
    seccomp::block(libc::SYS_io_uring_setup);
    let image = image(3 * MIB);
    let mut options = FileOptions::default();
    options.engine = Engine::IoUring;
    assert_refused(&image, &options, "io_uring was demanded, but is unavailable");

    let file = open(&image);
    assert_eq!(file.engine(), Engine::Threads);
    check_against_model(&file);
}
