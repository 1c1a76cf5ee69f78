//! File systems on loop devices, which are thawed and unmounted however the benchmark ends.

use std::fs;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use nvmeof_benchmarks::Result;

/// Waits for the end of its input, which comes even if the benchmark is killed.
const CLEAN_UP: &str = r#"
    trap '' HUP INT TERM
    read -r line
    for point in "$1"/*.mnt; do
        mountpoint -q "$point" || continue
        fsfreeze --unfreeze "$point" 2>/dev/null
        umount --lazy "$point"
    done
    rm -rf --one-file-system "$1"
"#;

/// A new directory with numbered file systems in it.
pub(crate) struct Mounts {
    directory: PathBuf,
    // Dropped in this order, since the second waits for the first to close.
    input: PipeWriter,
    _cleaner: Awaited,
}

struct Awaited(Child);

impl Drop for Awaited {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

impl Mounts {
    pub(crate) fn new(parent: &Path, kind: &str, count: usize, size: u64) -> Result<Self> {
        let (directory, (reader, input)) = (tempfile::tempdir_in(parent)?, io::pipe()?);
        let mut shell = Command::new("sh");
        shell.args(["-c", CLEAN_UP, "sh"]).arg(directory.path()).stdin(reader).process_group(0);
        let cleaner = Awaited(shell.spawn()?);
        let mounts = Self { directory: directory.keep(), input, _cleaner: cleaner };
        for point in (0..count).map(|index| mounts.point(index)) {
            let image = point.with_extension("img");
            fs::File::create(&image)?.set_len(size)?;
            fs::create_dir(&point)?;
            mounts.run(Command::new(format!("mkfs.{kind}")).arg("-q").arg(&image))?;
            mounts.run(Command::new("mount").args(["-o", "loop"]).args([&image, &point]))?;
        }
        Ok(mounts)
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn point(&self, index: usize) -> PathBuf {
        self.directory.join(format!("{index}.mnt"))
    }

    /// Freezes one of them until the result is dropped.
    pub(crate) fn freeze(&self, index: usize) -> Result<Frozen<'_>> {
        self.run(Command::new("fsfreeze").arg("--freeze").arg(self.point(index)))?;
        Ok(Frozen(self, index))
    }

    /// The tool holds the pipe open too, so that cleaning up cannot overtake it.
    fn run(&self, tool: &mut Command) -> Result<()> {
        match tool.stdin(self.input.try_clone()?).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(_) => Err(format!("{tool:?} failed").into()),
            Err(error) => Err(format!("cannot run {tool:?}: {error}").into()),
        }
    }
}

pub(crate) struct Frozen<'a>(&'a Mounts, usize);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        _ = self.0.run(Command::new("fsfreeze").arg("--unfreeze").arg(self.0.point(self.1)));
    }
}
