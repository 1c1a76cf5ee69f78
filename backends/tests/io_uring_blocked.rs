//! Where io_uring is blocked, as by Docker's default policy, files use threads.
//!
//! The probe is made once per process, so this test has a process of its own.
#![allow(unsafe_code)]

mod common;

use common::*;
use nvmeof_backends::{Engine, FileOptions};

/// Makes `io_uring_setup` fail with EPERM on this thread and those that it starts.
fn block_io_uring() {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_io_uring_setup as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: the first call takes no pointer, and the second copies the program it is given.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused), 0);
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program), 0);
    }
}

#[test]
fn auto_falls_back_and_a_demand_is_refused() {
    block_io_uring();
    let image = image(3 * MIB);
    let mut options = FileOptions::default();
    options.engine = Engine::IoUring;
    assert_refused(&image, &options, "io_uring was demanded, but is unavailable");

    let file = open(&image);
    assert_eq!(file.engine(), Engine::Threads);
    check_against_model(&file);
}
