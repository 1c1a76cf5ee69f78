//! Regular files: opening, exclusion, identity, space, and requests that are abandoned.
#![allow(clippy::unwrap_used)]

mod common;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use common::*;
use nvmeof_backends::{Backend, BlockIo, Buffer, DirectIo, Engine, File, FileOptions, Identity};
use nvmeof_io::{Pool, Worker};

fn directory() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn what_is_no_disk_is_refused_by_name() {
    let directory = directory();
    let path = |name| directory.path().join(name);
    fs::write(path("empty"), []).unwrap();
    fs::write(path("tiny"), [0; 100]).unwrap();
    assert!(Command::new("mkfifo").arg(path("fifo")).status().unwrap().success());
    for options in [FileOptions::default(), read_only()] {
        assert_refused(path("missing"), &options, "No such file");
        assert_refused(path(""), &options, "it is a directory");
        assert_refused(path("fifo"), &options, "it is a FIFO");
        assert_refused(path("empty"), &options, "it is empty");
        assert_refused(path("tiny"), &options, "smaller than one block");
        assert_refused("/dev/null", &options, "it is a character device");
    }
    assert!(!path("missing").exists());
    let kind = |name| File::open(path(name), &FileOptions::default()).unwrap_err().kind();
    assert_eq!(["missing", "empty"].map(kind), [ErrorKind::NotFound, ErrorKind::InvalidInput]);
}

#[test]
fn a_file_without_write_permission_opens_only_read_only() {
    let image = image(MIB);
    fs::set_permissions(&image, fs::Permissions::from_mode(0o444)).unwrap();
    let test = move || {
        // Root ignores permissions. Capabilities belong to a thread, so no other test loses this.
        let mut capabilities = rustix::thread::capabilities(None).unwrap();
        capabilities.effective -= rustix::thread::CapabilitySet::DAC_OVERRIDE;
        rustix::thread::set_capabilities(None, capabilities).unwrap();

        assert_refused(&image, &FileOptions::default(), "Permission denied");
        // It cannot be given an id either.
        let identity = || File::open(&image, &read_only()).unwrap().identity();
        assert!(!matches!(identity(), Some(Identity::Global(_))));
        assert_eq!(identity(), identity());
    };
    std::thread::spawn(test).join().unwrap();
}

#[test]
fn a_writer_excludes_everyone_until_its_last_handle_is_gone() {
    let image = image(MIB);
    block_on(async {
        let disk = open(&image).open().await.unwrap();
        assert_refused(&image, &FileOptions::default(), "in use");
        assert_refused(&image, &read_only(), "in use");
        assert!(image.as_file().try_lock_shared().is_err());
        disk.write_durably(0, Buffer::zeroed(4096)).await.unwrap();
        drop(disk);
        // Another thread closes it, which opening waits for.
        drop(open(&image));
        image.as_file().try_lock().unwrap();
    });
}

#[test]
fn readers_share_and_change_nothing() {
    let image = image(0);
    fs::write(&image, [7; 8192]).unwrap();
    let readers = [(); 2].map(|()| File::open(&image, &read_only()).unwrap());
    let refusal = File::open(&image, &FileOptions::default()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ResourceBusy);
    assert!(readers[0].is_read_only());
    block_on(async {
        let disk = readers[0].open().await.unwrap();
        for result in [
            disk.write(0, Buffer::zeroed(4096)).await,
            disk.write_zeroes(0..4096, true).await,
            disk.discard(0..4096).await,
            disk.copy(0..4096, 4096).await,
        ] {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
        }
        disk.flush().await.unwrap();
        assert!(read(&disk, 0..8192).await == [7; 8192]);
    });
}

#[test]
fn identity_survives_reopening_and_renaming_but_not_copying() {
    let directory = directory();
    let [first, renamed, copy] =
        ["first", "renamed", "copy"].map(|name| directory.path().join(name));
    let identity = |path: &Path| open(path).identity().unwrap();
    fs::write(&first, [1; 4096]).unwrap();
    let original = identity(&first);
    if !matches!(original, Identity::Global(_)) {
        test_support::skip("this file system has no user attributes to store an id in");
    }
    assert_eq!(identity(&first), original);
    assert_eq!(File::open(&first, &read_only()).unwrap().identity().unwrap(), original);

    fs::rename(&first, &renamed).unwrap();
    assert!(Command::new("cp").arg("-a").args([&renamed, &copy]).status().unwrap().success());
    let copied = identity(&copy);
    assert_ne!(copied, original);
    assert_eq!((identity(&renamed), identity(&copy)), (original.clone(), copied));

    // A new file may well get the inode of the old one.
    fs::remove_file(&renamed).unwrap();
    fs::write(&renamed, [1; 4096]).unwrap();
    assert_ne!(identity(&renamed), original);
}

#[test]
fn the_size_is_whole_blocks_and_follows_the_file() {
    let image = image(MIB + 100);
    for file in in_every_mode(image.path()) {
        assert_eq!(file.size(), MIB);
        block_on(async {
            let disk = file.open().await.unwrap();
            assert!(disk.write(MIB, Buffer::zeroed(4096)).await.is_err());
            assert_eq!(image.as_file().metadata().unwrap().len(), MIB + 100);

            image.as_file().set_len(2 * MIB).unwrap();
            file.refresh_size().unwrap();
            assert_eq!(file.size(), 2 * MIB);
            disk.write(MIB, Buffer::zeroed(4096)).await.unwrap();

            image.as_file().set_len(MIB + 100).unwrap();
            assert!(disk.read(MIB - 4096, Buffer::zeroed(16384)).await.is_err());
        });
    }
}

#[test]
fn discarding_frees_space_and_plain_zeroing_keeps_it() {
    let image = image(4 * MIB);
    let mebibytes_used = || (image.as_file().metadata().unwrap().blocks() * 512 + MIB / 2) / MIB;
    for file in in_every_mode(image.path()) {
        assert!(file.discard_zeroes(), "the build directory's file system has no holes");
        let mut noise = vec![0; MIB as usize];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        block_on(async {
            let disk = file.open().await.unwrap();
            for index in 0..4 {
                disk.write_durably(index * MIB, Buffer::copy_of(&noise)).await.unwrap();
            }
            disk.write_zeroes(0..MIB, false).await.unwrap();
            assert_eq!(mebibytes_used(), 4);
            disk.discard(MIB..2 * MIB).await.unwrap();
            assert_eq!(mebibytes_used(), 3);
            disk.write_zeroes(3 * MIB..4 * MIB, true).await.unwrap();
            assert_eq!(mebibytes_used(), 2);
        });
        assert_eq!(image.as_file().metadata().unwrap().len(), 4 * MIB);
    }
}

#[test]
fn more_requests_than_the_ring_holds_all_complete() {
    const REQUESTS: u64 = 3000;
    let image = image(REQUESTS * 4096);
    for (round, file) in in_every_mode(image.path()).enumerate() {
        block_on(async {
            let disk = Rc::new(file.open().await.unwrap());
            let mut requests: Vec<_> = (0..REQUESTS)
                .map(|index| {
                    let (disk, stamp) = (Rc::clone(&disk), index + round as u64);
                    Box::pin(async move {
                        let data = stamp.to_le_bytes().repeat(512);
                        disk.write(index * 4096, Buffer::copy_of(&data)).await.unwrap();
                        assert!(read(&disk, index * 4096..(index + 1) * 4096).await == data);
                    })
                })
                .collect();
            // From one task, so that all are waiting before the first is submitted.
            let all = std::future::poll_fn(|cx| {
                requests.retain_mut(|request| request.as_mut().poll(cx).is_pending());
                if requests.is_empty() { ().into() } else { std::task::Poll::Pending }
            });
            tokio::task::unconstrained(all).await;
        });
    }
}

/// A buffer that came back to its pool too soon would be overwritten by its read afterwards.
#[test]
fn an_abandoned_read_keeps_its_buffer_until_the_kernel_is_done() {
    let image = image(0);
    fs::write(&image, vec![7; MIB as usize]).unwrap();
    image.as_file().sync_all().unwrap();
    let pool = Pool::new(MIB as usize);
    let take_and_wipe = async || {
        let mut buffer = pool.quota().acquire(MIB as usize).await.into_buffer();
        buffer.fill(0);
        buffer
    };
    let assert_left_alone = async || {
        let buffer = take_and_wipe().await;
        tokio::time::sleep(Duration::from_millis(5)).await;
        assert!(buffer[..] == [0; MIB as usize]);
    };
    for file in in_every_mode(image.path()) {
        for (submitted, runtime_goes_too) in
            [(false, false), (true, false), (false, true), (true, true)]
        {
            block_on(async {
                let disk = file.open().await.unwrap();
                let buffer = take_and_wipe().await;
                tokio::select! {
                    biased;
                    _ = disk.read(0, buffer) => {}
                    () = async { if submitted { tokio::task::yield_now().await } } => {}
                }
                drop(disk);
                if !runtime_goes_too {
                    assert_left_alone().await;
                }
            });
            block_on(assert_left_alone());
        }
    }
    // Nothing still holds the file.
    open(&image);
}

/// A ring registers the start of the first pool that it meets, and has to tell all else from that.
#[test]
fn buffers_from_anywhere_in_several_pools_carry_their_own_bytes() {
    // One of them lies across the end of what is registered.
    const SIZE: usize = 96 << 10;
    let image = image(4 * MIB);
    for (round, file) in in_every_mode(image.path()).enumerate() {
        block_on(async {
            let (disk, mut kept) = (file.open().await.unwrap(), Vec::new());
            let pools = [(); 2].map(|()| Pool::new(8 * MIB as usize));
            for (index, pool) in pools.iter().cycle().take(32).enumerate() {
                let (offset, byte) = ((index * SIZE) as u64, (round * 32 + index + 1) as u8);
                let mut buffer = pool.quota().acquire(SIZE).await.into_buffer();
                buffer.fill(byte);
                disk.write(offset, buffer).await.unwrap();
                let mut buffer = pool.quota().acquire(SIZE).await.into_buffer();
                buffer.fill(0);
                let buffer = kept.push_mut(disk.read(offset, buffer).await.unwrap());
                assert!(buffer[..] == [byte; SIZE], "buffer {index}");
            }
        });
    }
}

#[test]
fn a_handle_that_outlives_its_runtime_neither_hangs_nor_spoils_the_next() {
    let image = image(MIB);
    for file in in_every_mode(image.path()) {
        let worker = Worker::new();
        let old = block_on(file.open_on(&worker)).unwrap();
        block_on(async {
            let _ = old.read(0, Buffer::zeroed(4096)).await;
            file.open_on(&worker).await.unwrap().read(0, Buffer::zeroed(4096)).await.unwrap();
        });
    }
}

#[test]
fn a_ring_that_fails_reports_each_write_as_it_really_ended() {
    let image = image(33 * MIB);
    let Some(file) = open_with(image.path(), Engine::IoUring, DirectIo::On) else { return };
    let test = async || {
        let handle = file.open().await.unwrap();
        let submitted = handle.write(0, Buffer::copy_of(&vec![1; 32 << 20]));
        let too_late = async {
            tokio::task::yield_now().await;
            seccomp::block(libc::SYS_io_uring_enter);
            handle.write(32 * MIB, Buffer::copy_of(&[2; 4096])).await
        };
        let (submitted, too_late) = tokio::join!(submitted, too_late);
        submitted.unwrap();
        too_late.unwrap_err();
    };
    // The filter stays with its thread.
    std::thread::scope(|scope| scope.spawn(|| block_on(test())).join().unwrap());
    let stored = std::fs::read(image.path()).unwrap();
    assert_eq!(stored[(32 << 20) - 1..][..2], [1, 0]);
}

#[tokio::test]
async fn a_file_that_is_handed_over_is_locked_for_as_long_as_either_side_keeps_it() {
    use nvmeof_backends::{Inherited, Parcel};

    let image = tempfile::NamedTempFile::new().unwrap();
    image.as_file().set_len(1 << 20).unwrap();
    let is_locked = || std::fs::File::open(image.path()).unwrap().try_lock().is_err();
    let mut options = FileOptions::default();
    options.direct = DirectIo::Off;
    let old = File::open(image.path(), &options).unwrap();
    let mut parcel = old.begin_handover().await.unwrap();
    // This is format 1.
    let parcel = [Parcel::new("file").with_descriptor(parcel.take_descriptor().unwrap())];
    let mut take = |direct| {
        (options.inherited, options.direct) = (Inherited::new(&parcel).unwrap(), direct);
        File::open(image.path(), &options)
    };
    assert!(take(DirectIo::On).unwrap_err().to_string().contains("another setting for `direct`"));
    drop(take(DirectIo::Auto).unwrap());
    assert!(is_locked());

    let new = take(DirectIo::Auto).unwrap();
    assert_eq!((new.identity(), new.is_direct()), (old.identity(), false));
    drop(old);
    new.end_handover();
    assert!(is_locked());
    drop(new);
    assert!(!is_locked());
}

#[tokio::test]
async fn a_file_that_is_taken_over_for_reading_still_has_the_writes_before_to_flush() {
    let image = tempfile::NamedTempFile::new().unwrap();
    image.as_file().set_len(1 << 20).unwrap();
    let mut options = FileOptions::default();
    let old = File::open(image.path(), &options).unwrap();
    let parcel = [old.begin_handover().await.unwrap()];
    options.inherited = nvmeof_backends::Inherited::new(&parcel).unwrap();
    options.read_only = true;
    let new = File::open(image.path(), &options).unwrap();
    assert!(new.is_read_only() && new.has_write_cache());
}
