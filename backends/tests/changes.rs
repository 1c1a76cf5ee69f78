//! Files that are truncated, deleted, replaced or renamed while they are served.
#![allow(clippy::unwrap_used)]

mod common;

use std::fs;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use common::changes::*;
use common::*;
use nvmeof_backends::{Backend, BlockIo, Buffer, File};

fn place() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = directory.path().join("disk");
    (directory, path)
}

#[test]
fn whatever_comes_first_after_a_truncation_fails_and_extends_nothing() {
    let (_directory, path) = place();
    for first in 0..7 {
        on_new_files(&path, async |file, disk, outside| {
            outside.set_len(MIB).unwrap();
            let result = match first {
                0 => disk.write(2 * MIB, block(1)).await,
                1 => disk.copy(0..4096, 2 * MIB).await,
                2 => disk.write_zeroes(2 * MIB..3 * MIB, false).await,
                3 => disk.discard(2 * MIB..3 * MIB).await,
                4 => disk.read(2 * MIB, block(0)).await.map(drop),
                5 => disk.read(0, block(0)).await.map(drop),
                _ => disk.flush().await,
            };
            assert!(result.is_err(), "request {first}");
            assert_failed(file, &format!("{path:?} fails all I/O")).await;
            assert!(fs::read(&path).unwrap() == [7; MIB as usize]);
        });
    }
}

/// A busy file is not looked at for every request.
#[test]
fn a_truncation_in_a_stream_of_requests_gives_no_zeros_and_no_flush() {
    let (_directory, path) = place();
    for by_flush in [false, true].repeat(5) {
        on_new_files(&path, async |file, disk, outside| {
            for _ in 0..200 {
                disk.read(0, block(0)).await.unwrap();
            }
            outside.set_len(SIZE - 8192).and_then(|()| outside.set_len(SIZE)).unwrap();
            match by_flush {
                true => disk.flush().await.unwrap_err(),
                false => disk.read(SIZE - 8192, block(1)).await.unwrap_err(),
            };
            assert_failed(file, "shrunk").await;
        });
    }
}

#[test]
fn a_write_does_not_undo_a_cut_in_the_last_page() {
    let (_directory, path) = place();
    on_new_files(&path, async |file, disk, outside| {
        outside.set_len(SIZE - 1024).unwrap();
        let length = file.block_size() as usize;
        disk.write(SIZE - length as u64, Buffer::zeroed(length)).await.unwrap_err();
        assert_failed(file, "shrunk").await;
        assert_eq!(outside.metadata().unwrap().len(), SIZE - 1024);
    });
}

#[test]
fn a_truncation_is_seen_after_the_file_was_extended_again() {
    let (_directory, path) = place();
    check_truncation_and_extension(&path);
}

#[test]
fn a_reload_neither_adopts_nor_hides_a_truncation() {
    let (_directory, path) = place();
    for length in [MIB, 2 * SIZE] {
        on_new_files(&path, async |file, _, outside| {
            outside.set_len(MIB).and_then(|()| outside.set_len(length)).unwrap();
            file.refresh_size().unwrap();
            assert_eq!(file.size(), SIZE);
            assert_failed(file, "shrunk").await;
        });
    }
}

#[test]
fn what_a_file_has_grown_by_is_watched_too() {
    let (_directory, path) = place();
    on_new_files(&path, async |file, disk, outside| {
        outside.set_len(2 * SIZE).unwrap();
        file.refresh_size().unwrap();
        disk.write(SIZE + MIB, block(1)).await.unwrap();
        outside.set_len(SIZE).and_then(|()| outside.set_len(2 * SIZE)).unwrap();
        assert!(disk.read(SIZE + MIB, block(0)).await.is_err());
    });
}

#[test]
fn holes_copies_and_growth_are_no_failure() {
    let (_directory, path) = place();
    check_harmless_changes(&path);
}

#[test]
fn a_deleted_or_replaced_file_makes_nothing_durable() {
    let (directory, path) = place();
    for (is_replaced, by_flush) in [(false, false), (false, true), (true, false), (true, true)] {
        on_new_files(&path, async |file, disk, _| {
            disk.write(0, block(1)).await.unwrap();
            let other = directory.path().join("other");
            match is_replaced {
                true => fs::write(&other, [0; 4096]).and_then(|()| fs::rename(&other, &path)),
                false => fs::remove_file(&path),
            }
            .unwrap();
            match by_flush {
                true => disk.flush().await.unwrap_err(),
                false => disk.write_durably(0, block(2)).await.unwrap_err(),
            };
            assert_failed(file, "deleted").await;
        });
    }
}

#[test]
fn a_renamed_file_keeps_working() {
    let (directory, path) = place();
    on_new_files(&path, async |file, disk, _| {
        let renamed = directory.path().join("renamed");
        fs::rename(&path, &renamed).unwrap();
        disk.write_durably(0, block(1)).await.unwrap();
        file.refresh_size().unwrap();
        assert_eq!((file.failure(), fs::read(renamed).unwrap()[0]), (None, 1));
    });
}

#[test]
fn a_file_that_never_had_a_name_is_not_taken_for_deleted() {
    let unnamed = image(MIB).into_file();
    let file = open(format!("/proc/self/fd/{}", unnamed.as_raw_fd()));
    block_on(async { file.open().await.unwrap().write_durably(0, block(1)).await.unwrap() });
}

#[test]
fn a_read_only_file_is_watched_and_opening_it_again_ends_the_failure() {
    let image = image(SIZE);
    let file = File::open(&image, &read_only()).unwrap();
    fs::write(&image, vec![1; SIZE as usize]).unwrap();
    block_on(async {
        assert!(file.open().await.unwrap().read(0, block(0)).await.is_err());
        assert_failed(&file, "truncated").await;
        let again = File::open(&image, &read_only()).unwrap();
        assert!(read(&again.open().await.unwrap(), 0..4096).await == [1; 4096]);
    });
}
