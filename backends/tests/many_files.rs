//! Many files share few threads. The whole process is counted, so this test has one of its own.
#![allow(clippy::unwrap_used)]

mod common;

use common::*;
use nvmeof_backends::{Backend, BlockIo, Buffer, DirectIo, Engine, Worker};

#[test]
fn files_that_are_all_written_and_flushed_at_once_take_under_a_hundred_threads() {
    // As many as the usual limit on descriptors allows.
    let paths: Vec<_> = (0..900).map(|_| image(4096).into_temp_path()).collect();
    let open = |path: &tempfile::TempPath| open_with(path, Engine::Threads, DirectIo::Off).unwrap();
    let files: Vec<_> = paths.iter().map(open).collect();
    assert!(thread_count() < 10);
    block_on(async {
        let (worker, mut writes) = (Worker::new(), Vec::new());
        for file in &files {
            let disk = file.open_on(&worker).await.unwrap();
            let write = async move { disk.write_durably(0, Buffer::zeroed(4096)).await };
            writes.push(tokio::task::spawn_local(write));
        }
        for write in writes {
            write.await.unwrap().unwrap();
            assert!(thread_count() < 100, "{} threads", thread_count());
        }
    });
}
