//! Block devices, on loop devices that the tests make.
//!
//! Run as root, with util-linux, e2fsprogs, xfsprogs and btrfs-progs installed:
//! `cargo test -p nvmeof-backends --test block_device -- --ignored`.
#![allow(clippy::unwrap_used)]

mod common;

use std::fs;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use common::changes::*;
use common::*;
use nvmeof_backends::{
    Backend, BlockIo, Buffer, DirectIo, Engine, File, FileOptions, Handle, Identity, SmallBlocks,
    Worker,
};

fn run(program: &str, options: &[&str], paths: &[&Path]) -> String {
    let output = Command::new(program).args(options).args(paths).output().unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A path, and the command that undoes what was set up there.
struct Undo(PathBuf, &'static [&'static str]);

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = Command::new(self.1[0]).args(&self.1[1..]).arg(&self.0).status();
    }
}

impl AsRef<Path> for Undo {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

/// Held to take a free loop device, so that a test can have the same one twice.
static FREE_DEVICES: Mutex<()> = Mutex::new(());

fn attach(image: impl AsRef<Path>, options: &[&str]) -> Undo {
    let _alone = FREE_DEVICES.lock();
    let device = run("losetup", &[&["--find", "--show"], options].concat(), &[image.as_ref()]);
    Undo(device.into(), &["losetup", "--detach"])
}

fn mount(options: &[&str], source: impl AsRef<Path>, directory: impl AsRef<Path>) -> Undo {
    run("mount", options, &[source.as_ref(), directory.as_ref()]);
    Undo(directory.as_ref().to_owned(), &["umount"])
}

/// A DOS partition table, for the second and third mebibytes.
fn two_partitions() -> [u8; 512] {
    let mut table = [0; 512];
    for (entry, start) in table[446..].chunks_mut(16).zip([2048u32, 4096]) {
        entry[4] = 0x83;
        entry[8..12].copy_from_slice(&start.to_le_bytes());
        entry[12..].copy_from_slice(&2048u32.to_le_bytes());
    }
    table[510..].copy_from_slice(&[0x55, 0xAA]);
    table
}

#[test]
#[ignore = "needs root"]
fn devices_behave_like_the_model() {
    for sector in [512, 4096] {
        let image = image(3 * MIB);
        let device = attach(&image, &["--sector-size", &sector.to_string()]);
        assert_eq!(in_every_mode(&device.0).count(), 4);
        for disk in in_every_mode(&device.0) {
            assert_eq!((disk.size(), disk.block_size()), (3 * MIB, sector));
            let model = check_against_model(&*disk);
            block_on(async { disk.open().await.unwrap().flush().await.unwrap() });
            assert!(fs::read(&image).unwrap() == model);

            let small = SmallBlocks::new(disk, 512);
            check_against_model(&small);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn discard_reaches_the_device_and_growth_is_seen() {
    let image = image(2 * MIB);
    let device = attach(&image, &[]);
    let file = open(&device);
    let used = || image.as_file().metadata().unwrap().blocks() * 512;
    block_on(async {
        let disk = file.open().await.unwrap();
        disk.write_durably(0, Buffer::copy_of(&vec![1; MIB as usize])).await.unwrap();
        assert!(used() >= MIB);
        disk.discard(0..MIB).await.unwrap();
        assert!(used() < MIB / 2);
    });
    image.as_file().set_len(4 * MIB).unwrap();
    run("losetup", &["--set-capacity"], &[&device.0]);
    file.refresh_size().unwrap();
    assert_eq!(file.size(), 4 * MIB);
}

#[test]
#[ignore = "needs root"]
fn a_device_that_shrinks_fails() {
    let image = image(SIZE);
    let device = attach(&image, &[]);
    let resize = |length| {
        image.as_file().set_len(length).unwrap();
        run("losetup", &["--set-capacity"], &[&device.0]);
    };
    for first in 0..5 {
        for file in in_every_mode(&device.0) {
            block_on(async {
                let disk = file.open().await.unwrap();
                resize(MIB);
                match first {
                    0 => assert!(disk.read(2 * MIB, block(0)).await.is_err()),
                    1 => assert!(disk.write(2 * MIB, block(1)).await.is_err()),
                    2 => assert!(disk.write_zeroes(0..2 * MIB, true).await.is_err()),
                    3 => assert!(disk.flush().await.is_err()),
                    _ => file.refresh_size().unwrap(),
                }
                resize(SIZE);
                assert_failed(&*file, "shrunk").await;
            });
        }
    }
}

/// Gives a read-only loop device another file, which the kernel allows while it is open.
#[allow(unsafe_code)]
fn change_media(device: &Path, image: &Path) {
    const LOOP_CHANGE_FD: libc::Ioctl = 0x4C06;
    let [device, image] = [device, image].map(|path| fs::File::open(path).unwrap());
    // SAFETY: this request takes a descriptor, and no pointer.
    assert_eq!(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CHANGE_FD, image.as_raw_fd()) }, 0);
}

#[test]
#[ignore = "needs root"]
fn a_device_whose_media_change_fails() {
    let (first, second) = (image(MIB), image(MIB));
    for engine in [Engine::IoUring, Engine::Threads] {
        let (device, mut options) = (attach(&first, &["--read-only"]), read_only());
        options.engine = engine;
        let file = File::open(&device, &options).unwrap();
        block_on(async {
            let disk = file.open().await.unwrap();
            disk.read(0, block(0)).await.unwrap();
            change_media(&device.0, second.path());
            assert!(disk.read(0, block(0)).await.is_err());
            assert_failed(&file, "media").await;
        });
    }
}

#[test]
#[ignore = "needs root"]
fn each_file_system_shows_a_truncation_and_nothing_else_as_one() {
    for kind in ["ext4", "xfs", "btrfs", "tmpfs"] {
        let (image, directory) = (image(320 * MIB), tempfile::tempdir().unwrap());
        let device = attach(&image, &[]);
        if kind != "tmpfs" {
            run(&format!("mkfs.{kind}"), &["-q"], &[&device.0]);
        }
        let _mounted = mount(&["-t", kind], &device, &directory);
        check_harmless_changes(&directory.path().join("disk"));
        check_truncation_and_extension(&directory.path().join("disk"));
    }
}

#[test]
#[ignore = "needs root"]
fn what_is_mounted_or_in_use_is_refused() {
    let (image, directory) = (image(16 * MIB), tempfile::tempdir().unwrap());
    let device = attach(&image, &[]);
    let held = open(&device);
    assert_refused(&device, &FileOptions::default(), "mounted or in use");
    drop(held);

    run("mkfs.ext4", &["-q"], &[&device.0]);
    let _mounted = mount(&[], &device, &directory);
    for options in [FileOptions::default(), read_only()] {
        assert_refused(&device, &options, "mounted or in use");
        assert_refused(&image, &options, &format!("backing file of {}", device.0.display()));
    }

    let swap = directory.path().join("swap file");
    fs::write(&swap, vec![0; MIB as usize]).unwrap();
    run("mkswap", &[], &[&swap]);
    run("swapon", &[], &[&swap]);
    let swap = Undo(swap, &["swapoff"]);
    assert_refused(&swap, &read_only(), "in use as swap");
}

#[test]
#[ignore = "needs root"]
fn a_device_behind_a_loop_device_is_refused() {
    let image = image(4 * MIB);
    image.as_file().write_all_at(&two_partitions(), 0).unwrap();
    let device = attach(&image, &["--partscan"]);
    run("partx", &["--update"], &[&device.0]);
    let [disk, first, second] = ["", "p1", "p2"].map(|end| format!("{}{end}", device.0.display()));
    for behind in [&first, &disk] {
        let stacked = attach(behind, &[]);
        for options in [FileOptions::default(), read_only()] {
            for path in [&first, &disk] {
                assert_refused(path, &options, &format!("backing file of {}", stacked.0.display()));
            }
        }
        assert_eq!(File::open(&second, &FileOptions::default()).is_ok(), behind == &first);
    }
}

#[test]
#[ignore = "needs root"]
fn a_read_only_device_opens_only_as_such() {
    let image = image(MIB);
    let device = attach(&image, &["--read-only"]);
    assert_refused(&device, &FileOptions::default(), "the device is read-only");
    assert_eq!(File::open(&device, &read_only()).unwrap().size(), MIB);
    File::open(&image, &read_only()).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_loop_device_is_named_after_its_file_offset_and_partition() {
    let (first, second) = (image(4 * MIB), image(4 * MIB));
    first.as_file().write_all_at(&two_partitions(), 0).unwrap();
    let identity = |device: &Path| open(device).identity().unwrap();
    let (device, twin) = (attach(&first, &["--partscan"]), attach(&first, &[]));
    assert_eq!(identity(&device.0), identity(&twin.0));

    let (shifted, other) = (attach(&first, &["--offset", "4096"]), attach(&second, &[]));
    let mut all = [&device, &shifted, &other].map(|device| identity(&device.0)).to_vec();
    run("partx", &["--update"], &[&device.0]);
    for number in [1, 2] {
        all.push(identity(format!("{}p{number}", device.0.display()).as_ref()));
    }
    assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), 5);

    drop(second);
    let is_attached = matches!(identity(&other.0), Identity::Attached { .. });
    assert!(is_attached, "its file has no path any more");
}

#[track_caller]
fn slot_and_attachment(path: impl AsRef<Path>) -> (Vec<u8>, Vec<u8>) {
    match open(path).identity() {
        Some(Identity::Attached { slot, attachment }) => (slot, attachment),
        other => panic!("{other:?}"),
    }
}

#[test]
#[ignore = "needs root"]
fn a_device_with_no_id_keeps_its_slot_and_shows_when_another_disk_takes_it() {
    let _alone = FREE_DEVICES.lock();
    let path = PathBuf::from(run("losetup", &["--find"], &[]));
    let [first, second] = [(); 2].map(|()| {
        let image = image(4 * MIB);
        image.as_file().write_all_at(&two_partitions(), 0).unwrap();
        run("losetup", &["--partscan"], &[&path, image.path()]);
        let _device = Undo(path.clone(), &["losetup", "--detach"]);
        drop(image);
        run("partx", &["--update"], &[&path]);
        let whole = slot_and_attachment(&path);
        assert_eq!(slot_and_attachment(&path), whole);
        assert_ne!(slot_and_attachment(format!("{}p1", path.display())).0, whole.0);
        whole
    });
    assert_eq!(first.0, format!("device={}", path.file_name().unwrap().display()).as_bytes());
    assert_eq!(first.0, second.0);
    assert_ne!(first.1, second.1);
}

#[test]
#[ignore = "needs root"]
fn only_direct_io_to_a_write_through_device_has_no_write_cache() {
    let image = image(MIB);
    assert!(open(&image).has_write_cache());
    assert!(!File::open(&image, &read_only()).unwrap().has_write_cache());
    let device = attach(&image, &[]);
    let name = device.0.file_name().unwrap();
    let setting = Path::new("/sys/block").join(name).join("queue/write_cache");
    // The setting outlasts the attachment, so it is put back before anything can fail.
    let found = ["write through", "write back"].map(|mode| {
        fs::write(&setting, mode).unwrap();
        [DirectIo::On, DirectIo::Off].map(|direct| {
            open_with(&device.0, Engine::Threads, direct).map(|file| file.has_write_cache())
        })
    });
    assert_eq!(found, [[Some(false), Some(true)], [Some(true), Some(true)]]);
}

/// A snapshot keeps a file's attributes, inode number, birth time and generation.
#[test]
#[ignore = "needs root"]
fn a_file_and_its_snapshots_are_different_disks() {
    let (image, directory) = (image(128 * MIB), tempfile::tempdir().unwrap());
    run("mkfs.btrfs", &["-q"], &[image.path()]);
    let (root, snapshot) = (directory.path(), directory.path().join("snapshot"));
    let identities = || [root, &snapshot].map(|volume| open(volume.join("disk")).identity());
    let device = attach(&image, &[]);
    let mounted = mount(&[], &device, root);
    fs::File::create(root.join("disk")).unwrap().set_len(MIB).unwrap();
    let original = open(root.join("disk")).identity();
    run("btrfs", &["subvolume", "snapshot"], &[root, &snapshot]);
    let both = identities();
    assert_eq!(both[0], original);
    assert_ne!(both[1], original);

    drop(mounted);
    let _mounted = mount(&[], &device, root);
    assert_eq!(identities(), both);
}

#[test]
#[ignore = "needs root"]
fn a_file_without_a_stored_id_keeps_its_name_when_disks_are_renumbered() {
    let (image, directory) = (image(320 * MIB), tempfile::tempdir().unwrap());
    run("mkfs.xfs", &["-q"], &[image.path()]);
    let (devices, path) = ([(); 2].map(|()| attach(&image, &[])), directory.path().join("disk"));
    {
        let _mounted = mount(&[], &devices[0], &directory);
        fs::File::create(&path).unwrap().set_len(MIB).unwrap();
    }
    let [before, after] = devices.each_ref().map(|device| {
        let _mounted = mount(&["-o", "ro"], device, &directory);
        File::open(&path, &read_only()).unwrap().identity()
    });
    assert!(matches!(before, Some(Identity::Local(_))));
    assert_eq!(before, after);
}

#[test]
#[ignore = "needs root"]
fn a_file_takes_its_block_size_from_the_device_under_it() {
    let (image, directory) = (image(32 * MIB), tempfile::tempdir().unwrap());
    let device = attach(&image, &["--sector-size", "4096"]);
    run("mkfs.ext4", &["-q", "-b", "4096"], &[&device.0]);
    let path = directory.path().join("disk");
    let local_identity = || {
        let _mounted = mount(&["-o", "ro"], &device, &directory);
        File::open(&path, &read_only()).unwrap().identity()
    };
    {
        let _mounted = mount(&[], &device, &directory);
        fs::File::create(&path).unwrap().set_len(3 * MIB + 512).unwrap();
    }
    assert!(matches!(local_identity(), Some(Identity::Local(_))));
    assert_eq!(local_identity(), local_identity());

    let _mounted = mount(&[], &device, &directory);
    let mut direct = FileOptions::default();
    direct.direct = DirectIo::On;
    assert_refused(&path, &direct, "extend it to a multiple of 4096 bytes");
    let whole = open(&path);
    assert_eq!((whole.is_direct(), whole.block_size(), whole.size()), (false, 512, 3 * MIB + 512));
    assert!(check_against_model(&whole) == fs::read(&path).unwrap());
    drop(whole);

    fs::File::options().write(true).open(&path).unwrap().set_len(3 * MIB + 100).unwrap();
    let file = open(&path);
    assert!(matches!(file.identity(), Some(Identity::Global(_))));
    assert_eq!(file.serial_number(), None, "a loop device has no id of its own");
    assert_eq!((file.is_direct(), file.block_size(), file.size()), (true, 4096, 3 * MIB));
    check_against_model(&SmallBlocks::new(Arc::new(file), 512));
}

#[test]
#[ignore = "needs root"]
fn a_file_system_without_direct_io_or_holes_still_works() {
    let directory = tempfile::tempdir().unwrap();
    let _mounted = mount(&["-t", "ramfs"], "none", &directory);
    let path = directory.path().join("disk");
    fs::File::create(&path).unwrap().set_len(3 * MIB).unwrap();
    let mut options = FileOptions::default();
    options.direct = DirectIo::On;
    assert_refused(&path, &options, "O_DIRECT was demanded");

    let file = open(&path);
    assert_eq!((file.is_direct(), file.discard_zeroes()), (false, false));
    check_against_model(&file);
    drop(file);

    // Nothing but its path names a file here.
    let first = slot_and_attachment(&path);
    assert_eq!(slot_and_attachment(directory.path().join("./disk")), first);
    fs::remove_file(&path).unwrap();
    fs::File::create(&path).unwrap().set_len(MIB).unwrap();
    let second = slot_and_attachment(&path);
    assert!(second.0 == first.0 && second.1 != first.1);
}

/// The kernel's own error, which it reports once: the device's backing store is full.
#[test]
#[ignore = "needs root"]
fn a_real_writeback_error_is_never_forgotten() {
    let directory = tempfile::tempdir().unwrap();
    let _mounted = mount(&["-t", "tmpfs", "-o", "size=64k"], "none", &directory);
    let path = directory.path().join("thin");
    fs::File::create(&path).unwrap().set_len(4 * MIB).unwrap();
    let device = attach(&path, &[]);
    let mut options = FileOptions::default();
    options.direct = DirectIo::Off;
    let file = File::open(&device, &options).unwrap();
    block_on(async {
        let disk = file.open().await.unwrap();
        disk.write(MIB, Buffer::copy_of(&vec![1; MIB as usize])).await.unwrap();
        for _ in 0..3 {
            assert!(disk.flush().await.is_err());
        }
    });
}

/// A new file system on a loop device. The fields are undone in their order.
struct FileSystem {
    mounted: Undo,
    device: Undo,
    _directory: tempfile::TempDir,
    image: tempfile::NamedTempFile,
}

impl FileSystem {
    fn new(kind: &str) -> Self {
        Self::in_image(kind, image(400 * MIB))
    }

    fn in_image(kind: &str, image: tempfile::NamedTempFile) -> Self {
        run(&format!("mkfs.{kind}"), &["-q"], &[image.path()]);
        let (device, directory) = (attach(&image, &[]), tempfile::tempdir().unwrap());
        Self { mounted: mount(&[], &device, &directory), device, _directory: directory, image }
    }

    fn file(&self, name: &str) -> PathBuf {
        let path = self.mounted.0.join(name);
        fs::File::create(&path).unwrap().set_len(16 * MIB).unwrap();
        path
    }

    fn freeze(&self) -> Frozen {
        run("fsfreeze", &["--freeze"], &[&self.mounted.0]);
        Frozen(fs::File::open(&self.mounted.0).unwrap())
    }
}

/// Thaws without starting a program. That could inherit the last descriptor of a hung device, and
/// would then wait for the thaw itself.
struct Frozen(fs::File);

impl Drop for Frozen {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        const FITHAW: libc::Ioctl = 0xc004_5878;
        // SAFETY: the kernel ignores this request's argument.
        assert_eq!(unsafe { libc::ioctl(self.0.as_raw_fd(), FITHAW, 0) }, 0);
    }
}

/// Runs a worker that is given `freeze` to call. It must say that it is done before the thaw, which
/// comes from this thread, so that a worker that blocks fails the test and does not hang it.
fn with_frozen(frozen: &FileSystem, work: impl AsyncFnOnce(&dyn Fn(), &dyn Fn()) + Send) {
    let ((step, steps), (go_on, is_frozen)) = (mpsc::channel(), mpsc::channel());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let done = || step.send(()).unwrap();
            let freeze = || {
                done();
                is_frozen.recv().unwrap()
            };
            block_on(work(&freeze, &done));
        });
        steps.recv().unwrap();
        let _thaw = frozen.freeze();
        go_on.send(()).unwrap();
        steps.recv_timeout(Duration::from_secs(60)).expect("the healthy disk had to wait");
    });
}

fn spawn_write(disk: &Rc<Handle>, offset: u64) -> tokio::task::JoinHandle<()> {
    let disk = Rc::clone(disk);
    tokio::task::spawn_local(async move { disk.write(offset, block(1)).await.unwrap() })
}

async fn use_healthy(disk: &Handle) {
    tokio::time::sleep(Duration::from_millis(20)).await;
    disk.write_durably(0, block(2)).await.unwrap();
    disk.write_zeroes(0..4096, true).await.unwrap();
    assert!(read(disk, 0..4096).await == [0; 4096]);
}

#[test]
#[ignore = "needs root"]
fn a_frozen_file_system_takes_no_others_threads() {
    for kind in ["ext4", "xfs"] {
        let (frozen, healthy) = (FileSystem::new(kind), image(MIB));
        for engine in [Engine::IoUring, Engine::Threads] {
            let open = |path: &Path| open_with(path, engine, DirectIo::On);
            let Some(healthy) = open(healthy.path()) else { continue };
            let files = ["a", "b", "c"].map(|name| open(&frozen.file(name)).unwrap());
            with_frozen(&frozen, async |freeze, done| {
                let (worker, mut writes) = (Worker::new(), Vec::new());
                let healthy = healthy.open_on(&worker).await.unwrap();
                freeze();
                for file in &files {
                    let disk = Rc::new(file.open_on(&worker).await.unwrap());
                    writes.extend((0..500).map(|index| spawn_write(&disk, index * 4096)));
                }
                for _ in 0..25 {
                    use_healthy(&healthy).await;
                }
                assert!(!writes.iter().any(|write| write.is_finished()));
                assert!(thread_count() < 500, "{} threads", thread_count());
                done();
                for write in writes {
                    write.await.unwrap();
                }
            });
        }
    }
}

/// Freezing the file system that has a loop device's file makes that device hang.
#[test]
#[ignore = "needs root"]
fn a_hung_device_under_a_file_system_blocks_no_worker() {
    let (outer, healthy) = (FileSystem::new("ext4"), image(MIB));
    for kind in ["ext4", "xfs"] {
        let image = tempfile::NamedTempFile::new_in(&outer.mounted).unwrap();
        image.as_file().set_len(320 * MIB).unwrap();
        let inner = FileSystem::in_image(kind, image);
        let path = inner.file("disk");
        // So many extents that they have blocks of their own, which a new mount has yet to read.
        let file = fs::File::options().write(true).open(&path).unwrap();
        (0..2048).for_each(|index| file.write_all_at(&[7; 4096], index * 8192).unwrap());
        drop(file);
        for engine in [Engine::IoUring, Engine::Threads] {
            run("umount", &[], &[&inner.mounted.0]);
            run("mount", &["-o", "strictatime"], &[&inner.device.0, &inner.mounted.0]);
            let open = |path: &Path| open_with(path, engine, DirectIo::On);
            let Some((hung, healthy)) = open(&path).zip(open(healthy.path())) else { continue };
            with_frozen(&outer, async |freeze, done| {
                let (worker, mut requests) = (Worker::new(), Vec::new());
                let healthy = healthy.open_on(&worker).await.unwrap();
                let hung = Rc::new(hung.open_on(&worker).await.unwrap());
                hung.write_durably(0, block(1)).await.unwrap();
                freeze();
                for step in 0..16 {
                    let (reader, flusher) = (Rc::clone(&hung), Rc::clone(&hung));
                    let read =
                        async move { drop(reader.read(step * MIB, block(0)).await.unwrap()) };
                    let flush = async move { flusher.flush().await.unwrap() };
                    requests.push(spawn_write(&hung, step * 8192));
                    requests
                        .extend([tokio::task::spawn_local(read), tokio::task::spawn_local(flush)]);
                    use_healthy(&healthy).await;
                }
                assert!(!requests.iter().all(|request| request.is_finished()));
                done();
                for request in requests {
                    request.await.unwrap();
                }
            });
        }
    }
}

/// The last close of a device writes back its page cache.
#[test]
#[ignore = "needs root"]
fn closing_a_hung_device_blocks_no_worker() {
    let outer = FileSystem::new("ext4");
    let device = attach(outer.file("disk"), &[]);
    for engine in [Engine::IoUring, Engine::Threads] {
        let Some(file) = open_with(&device.0, engine, DirectIo::Off) else { continue };
        with_frozen(&outer, async move |freeze, done| {
            let disk = file.open().await.unwrap();
            freeze();
            disk.write(0, block(1)).await.unwrap();
            drop((file, disk));
            done();
        });
    }
}

async fn assert_gone(file: &dyn Backend, path: &Path, cause: &str) {
    let failure = file.failure().unwrap();
    assert!(failure.contains(cause) && failure.contains(path.to_str().unwrap()), "{failure}");
    let disk = file.open().await.unwrap();
    for result in [
        disk.read(0, block(0)).await.map(drop),
        disk.write(0, block(1)).await,
        disk.discard(0..4096).await,
    ] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::NotConnected);
    }
}

#[test]
#[ignore = "needs root"]
fn a_device_that_loses_its_capacity_is_gone_and_can_come_back() {
    let image = image(SIZE);
    let device = attach(&image, &[]);
    let resize = |length| {
        image.as_file().set_len(length).unwrap();
        run("losetup", &["--set-capacity"], &[&device.0]);
    };
    for first in 0..4 {
        for file in in_every_mode(&device.0) {
            block_on(async {
                let disk = file.open().await.unwrap();
                resize(0);
                let error = match first {
                    0 => disk.read(MIB, block(0)).await.err(),
                    1 => disk.write(MIB, block(1)).await.err(),
                    2 => disk.write_zeroes(0..MIB, true).await.err(),
                    _ => file.refresh_size().err(),
                };
                assert_eq!(error.map(|it| it.kind()), Some(ErrorKind::NotConnected));
                assert_gone(&*file, &device.0, "gone").await;
            });
            drop(file);
            assert_eq!(File::open(&device, &read_only()).unwrap_err().kind(), ErrorKind::NotFound);
            resize(SIZE);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_node_without_a_device_is_missing() {
    let directory = tempfile::tempdir_in("/dev").unwrap();
    let node = directory.path().join("node");
    // This major number is set aside for examples.
    run("mknod", &[node.to_str().unwrap(), "b", "42", "0"], &[]);
    assert_eq!(File::open(&node, &read_only()).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
#[ignore = "needs root"]
fn a_file_is_gone_with_its_device_or_file_system_even_if_it_is_idle() {
    for (kind, cause) in
        ["ext4", "xfs"].into_iter().flat_map(|it| [(it, "gone"), (it, "shut down")])
    {
        let file_system = FileSystem::new(kind);
        let path = file_system.file("disk");
        let file = open(&path);
        file.refresh_size().unwrap();
        assert_eq!(file.failure(), None);
        if cause == "gone" {
            file_system.image.as_file().set_len(0).unwrap();
            run("losetup", &["--set-capacity"], &[&file_system.device.0]);
        } else {
            run("xfs_io", &["-x", "-c", "shutdown"], &[&file_system.mounted.0]);
        }
        assert_eq!(file.refresh_size().unwrap_err().kind(), ErrorKind::NotConnected);
        block_on(assert_gone(&file, &path, cause));
    }
}
