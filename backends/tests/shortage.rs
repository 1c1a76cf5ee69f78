//! Lack of threads or descriptors fails no request. The limits are the whole process's, so this test
//! has one of its own.
#![allow(unsafe_code, clippy::unwrap_used)]

mod common;

use std::io::ErrorKind;

use common::*;
use nvmeof_backends::{Backend, BlockIo, Buffer, DirectIo, Engine, File, FileOptions};

const NOBODY: libc::uid_t = 65534;

/// Sets a soft limit, and returns what it was.
fn limit(resource: libc::c_int, value: libc::rlim_t) -> libc::rlim_t {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call takes a pointer to one `rlimit`.
    unsafe {
        assert_eq!(libc::getrlimit(resource as _, &raw mut limit), 0);
        let before = std::mem::replace(&mut limit.rlim_cur, value);
        assert_eq!(libc::setrlimit(resource as _, &raw const limit), 0);
        before
    }
}

#[test]
fn requests_succeed_without_new_threads_or_descriptors() {
    let images = [(); 3].map(|()| image(MIB));
    let open = |index: usize, engine| open_with(images[index].path(), engine, DirectIo::Off);
    let Some(with_ring) = open(0, Engine::IoUring) else { return };
    let with_threads = open(1, Engine::Threads).unwrap();
    block_on(async {
        let mut disks = vec![with_ring.open().await.unwrap(), with_threads.open().await.unwrap()];
        let descriptors = limit(libc::RLIMIT_NOFILE as _, 0);
        let refusal = File::open(&images[2], &FileOptions::default()).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);
        disks.push(with_ring.open().await.unwrap());

        // Root is exempt from the limit on threads. For anyone else this fails, and does no harm.
        // SAFETY: the call takes no pointer.
        let was_root = unsafe { libc::setresuid(NOBODY, NOBODY, 0) } == 0;
        let threads = limit(libc::RLIMIT_NPROC as _, 1);
        assert!(std::thread::Builder::new().spawn(|| {}).is_err());
        for disk in &disks {
            let (written, zeroed, flushed) = tokio::join!(
                disk.write_durably(0, Buffer::copy_of(&[7; 4096])),
                disk.write_zeroes(4096..8192, true),
                disk.flush()
            );
            written.and(zeroed).and(flushed).unwrap();
            assert!(read(disk, 0..4096).await == [7; 4096]);
        }
        limit(libc::RLIMIT_NPROC as _, threads);
        limit(libc::RLIMIT_NOFILE as _, descriptors);
        // SAFETY: the call takes no pointer.
        assert!(!was_root || unsafe { libc::setresuid(0, 0, 0) } == 0);
    });
}
