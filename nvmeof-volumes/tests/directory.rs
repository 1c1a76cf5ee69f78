//! Pools in directories: on whatever file system has the build, and as root on XFS and ext4.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use nvmeof_backends::BlockIo;
use nvmeof_volumes::Provisioning::{Reserved, Thin};
use nvmeof_volumes::{Error, ErrorKind, Pool, VolumeName};
use tempfile::TempDir;

const MIB: u64 = 1 << 20;

struct Rig {
    pool: Pool,
    path: PathBuf,
    is_mounted: bool,
    _scratch: TempDir,
}

impl Rig {
    fn plain() -> Self {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let path = scratch.path().join("pool");
        fs::create_dir(&path).unwrap();
        Self { pool: Pool::directory(&path), path, is_mounted: false, _scratch: scratch }
    }

    fn on(file_system: &str) -> Option<Self> {
        let mut rig = Self::plain();
        let image = rig.path.with_file_name("image");
        File::create(&image).unwrap().set_len(320 * MIB).unwrap();
        let run = |command: &mut Command| command.output().is_ok_and(|it| it.status.success());
        rig.is_mounted = run(Command::new(format!("mkfs.{file_system}")).arg("-q").arg(&image))
            && run(Command::new("mount").args(["-o", "loop"]).arg(&image).arg(&rig.path));
        if !rig.is_mounted {
            test_support::skip(format!("{file_system} cannot be made or mounted"));
        }
        rig.is_mounted.then_some(rig)
    }

    fn file(&self, volume: &str) -> File {
        File::options().read(true).write(true).open(self.pool.path(&name(volume)).unwrap()).unwrap()
    }

    fn write(&self, volume: &str, offset: u64, value: u64) {
        self.file(volume).write_all_at(&value.to_le_bytes(), offset).unwrap();
    }

    fn read(&self, volume: &str, offset: u64) -> u64 {
        let mut bytes = [0; 8];
        self.file(volume).read_exact_at(&mut bytes, offset).unwrap();
        u64::from_le_bytes(bytes)
    }

    fn allocated(&self, volume: &str) -> u64 {
        let mut all = self.pool.list().unwrap().into_iter();
        all.find(|it| it.name == name(volume)).unwrap().allocated.unwrap()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if self.is_mounted {
            _ = Command::new("umount").arg("--lazy").arg(&self.path).status();
        }
    }
}

fn name(text: &str) -> VolumeName {
    text.parse().unwrap()
}

fn refusal(outcome: Result<bool, Error>) -> ErrorKind {
    outcome.unwrap_err().kind()
}

fn files(directory: &Path) -> Vec<String> {
    let names = fs::read_dir(directory).unwrap().map(|it| it.unwrap().file_name());
    let mut names: Vec<_> = names.map(|it| it.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn each_change_is_safe_to_repeat() {
    let rig = Rig::plain();
    let pool = &rig.pool;
    let changes: [&dyn Fn() -> Result<bool, Error>; 7] = [
        &|| pool.create(&name("a"), MIB, Thin),
        &|| pool.grow(&name("a"), 2 * MIB),
        &|| pool.snapshot(&name("a@s")),
        &|| pool.clone_snapshot(&name("a@s"), &name("b")),
        &|| pool.resize(&name("b"), MIB),
        &|| pool.delete(&name("a@s")),
        &|| pool.delete(&name("a")),
    ];
    for (step, change) in changes.iter().enumerate() {
        assert_eq!([change().unwrap(), change().unwrap()], [true, false], "step {step}");
    }
    assert_eq!(files(&rig.path), ["b.volume"]);
    let left = &pool.list().unwrap()[0];
    assert_eq!((left.size, &left.origin), (MIB, &Some(name("a@s"))));
}

#[test]
fn a_slip_loses_nothing() {
    let rig = Rig::plain();
    let pool = &rig.pool;
    pool.create(&name("a"), 2 * MIB, Thin).unwrap();
    rig.write("a", MIB, 7);
    pool.snapshot(&name("a@s")).unwrap();
    for (outcome, kind) in [
        (pool.create(&name("a"), MIB, Thin), ErrorKind::Exists),
        (pool.create(&name("a"), 2 * MIB, Reserved), ErrorKind::Exists),
        (pool.create(&name("a@t"), MIB, Thin), ErrorKind::Invalid),
        (pool.create(&name("b"), 0, Thin), ErrorKind::Invalid),
        (pool.create(&name("b"), 1000, Thin), ErrorKind::Invalid),
        (pool.create(&name("b"), 1 << 63, Thin), ErrorKind::Invalid),
        (pool.create(&name("b"), 1 << 60, Reserved), ErrorKind::Full),
        (pool.grow(&name("a"), MIB), ErrorKind::WouldShrink),
        (pool.grow(&name("a@s"), 4 * MIB), ErrorKind::Invalid),
        (pool.grow(&name("b"), MIB), ErrorKind::NotFound),
        (pool.snapshot(&name("a")), ErrorKind::Invalid),
        (pool.snapshot(&name("b@s")), ErrorKind::NotFound),
        (pool.clone_snapshot(&name("a@s"), &name("a")), ErrorKind::Exists),
        (pool.clone_snapshot(&name("a@t"), &name("b")), ErrorKind::NotFound),
        (pool.delete(&name("a")), ErrorKind::HasSnapshots),
    ] {
        assert_eq!(refusal(outcome), kind);
    }
    let served = pool.open(&name("a@s")).unwrap();
    assert!(served.is_read_only());
    assert_eq!(refusal(pool.delete(&name("a@s"))), ErrorKind::InUse);
    assert_eq!(files(&rig.path), ["a.volume", "a@s.volume"]);
    assert_eq!([rig.read("a", MIB), rig.read("a@s", MIB)], [7, 7]);
}

#[test]
fn a_name_that_is_used_again_has_neither_the_old_data_nor_the_old_identity() {
    let rig = Rig::plain();
    let (pool, identity) = (&rig.pool, |it| rig.pool.open(&name(it)).unwrap().identity().unwrap());
    pool.create(&name("a"), 2 * MIB, Thin).unwrap();
    rig.write("a", MIB, 7);
    let old = identity("a");
    pool.snapshot(&name("a@s")).unwrap();
    pool.clone_snapshot(&name("a@s"), &name("b")).unwrap();
    pool.delete(&name("a@s")).unwrap();
    pool.delete(&name("a")).unwrap();
    pool.create(&name("a"), 2 * MIB, Thin).unwrap();
    assert_eq!([rig.read("a", MIB), rig.read("b", MIB)], [0, 7]);
    assert!(identity("a") != old && identity("b") != old);

    pool.snapshot(&name("a@s")).unwrap();
    assert_eq!(refusal(pool.clone_snapshot(&name("a@s"), &name("b"))), ErrorKind::Exists);
    pool.resize(&name("b"), MIB).unwrap();
    pool.grow(&name("b"), 2 * MIB).unwrap();
    assert_eq!(rig.read("b", MIB), 0);
}

#[test]
fn a_link_does_not_lead_out_of_the_pool() {
    let rig = Rig::plain();
    let outside = rig.path.with_file_name("outside");
    fs::write(&outside, [7; 512]).unwrap();
    symlink(&outside, rig.path.join("a.volume")).unwrap();
    symlink("a", rig.path.join(".nvmeof-growing")).unwrap();
    let (pool, a) = (&rig.pool, name("a"));
    let opened = pool.open(&a).map(|_| true);
    for outcome in [pool.grow(&a, MIB), pool.snapshot(&name("a@s")), pool.delete(&a), opened] {
        assert!(outcome.unwrap_err().to_string().contains("not a regular file"));
    }
    assert_eq!(pool.list().unwrap(), []);
    assert_eq!(fs::read(outside).unwrap(), [7; 512]);
}

#[test]
fn of_several_that_make_one_volume_one_does() {
    let rig = Rig::plain();
    let create = || Pool::directory(&rig.path).create(&name("a"), MIB, Thin).unwrap();
    let made = thread::scope(|it| [(); 8].map(|()| it.spawn(create)).map(|it| it.join().unwrap()));
    assert_eq!(made.iter().filter(|&&it| it).count(), 1);
}

#[test]
fn a_listing_frees_what_a_killed_change_had_taken() {
    let rig = Rig::plain();
    rig.pool.create(&name("a"), MIB, Thin).unwrap();
    let keep_size = rustix::fs::FallocateFlags::KEEP_SIZE;
    rustix::fs::fallocate(rig.file("a"), keep_size, MIB, MIB).unwrap();
    symlink("a", rig.path.join(".nvmeof-growing")).unwrap();
    fs::write(rig.path.join(".nvmeof-unfinished"), [7; 512]).unwrap();
    fs::write(rig.path.join("notes.txt"), "not ours").unwrap();
    assert!(rig.allocated("a") < MIB / 2);
    assert_eq!(files(&rig.path), ["a.volume", "notes.txt"]);
}

#[tokio::test]
async fn only_a_thin_volume_gives_back_what_is_discarded() {
    let Some(rig) = Rig::on("xfs") else { return };
    for (volume, provisioning, left) in [("thin", Thin, 0), ("reserved", Reserved, 8 * MIB)] {
        rig.pool.create(&name(volume), 4 * MIB, provisioning).unwrap();
        rig.pool.grow(&name(volume), 8 * MIB).unwrap();
        assert_eq!(rig.allocated(volume), left);
        rig.write(volume, 0, 7);
        let backend = rig.pool.open(&name(volume)).unwrap();
        let discard = async {
            let disk = backend.open().await?;
            disk.discard(0..8 * MIB).await?;
            disk.write_zeroes(0..8 * MIB, true).await
        };
        tokio::task::LocalSet::new().run_until(discard).await.unwrap();
        assert_eq!((rig.allocated(volume), rig.read(volume, 0)), (left, 0));
    }
    assert_eq!(refusal(rig.pool.grow(&name("reserved"), 1 << 30)), ErrorKind::Full);
    assert_eq!(rig.allocated("reserved"), 8 * MIB);
}

#[test]
fn without_shared_extents_only_an_idle_volume_has_a_snapshot() {
    let Some(rig) = Rig::on("ext4") else { return };
    rig.pool.create(&name("a"), 1 << 30, Thin).unwrap();
    rig.write("a", 500 * MIB, 7);
    let served = rig.pool.open(&name("a")).unwrap();
    let error = rig.pool.snapshot(&name("a@s")).unwrap_err();
    assert!(error.kind() == ErrorKind::InUse && error.to_string().contains("cannot share extents"));
    assert_eq!(files(&rig.path), ["a.volume", "lost+found"]);
    drop(served);
    rig.pool.snapshot(&name("a@s")).unwrap();
    assert!(rig.read("a@s", 500 * MIB) == 7 && rig.allocated("a@s") < MIB);
}

/// A writer numbers its writes and goes round the volume, so each moment has its own pattern.
#[test]
fn a_snapshot_of_a_busy_volume_is_of_one_moment() {
    const PLACES: u64 = 64;
    let Some(rig) = Rig::on("xfs") else { return };
    rig.pool.create(&name("a"), PLACES * MIB, Thin).unwrap();
    let _served = rig.pool.open(&name("a")).unwrap();
    (0..PLACES).for_each(|number| rig.write("a", number * MIB, number));
    let (completed, is_done) = (AtomicU64::new(PLACES - 1), AtomicBool::new(false));
    let taken = thread::scope(|scope| {
        scope.spawn(|| {
            for number in (PLACES..).take_while(|_| !is_done.load(SeqCst)) {
                rig.write("a", number % PLACES * MIB, number);
                completed.store(number, SeqCst);
            }
        });
        let take = |it| (it, completed.load(SeqCst), rig.pool.snapshot(&name(it)));
        let taken = ["a@1", "a@2", "a@3"].map(take);
        is_done.store(true, SeqCst);
        taken
    });
    for (snapshot, completed, outcome) in taken {
        outcome.unwrap();
        let mut found: Vec<_> = (0..PLACES).map(|it| rig.read(snapshot, it * MIB)).collect();
        found.sort_unstable();
        let last = found[found.len() - 1];
        assert!(last >= completed && found[0] + PLACES - 1 == last, "{completed}: {found:?}");
    }
}
