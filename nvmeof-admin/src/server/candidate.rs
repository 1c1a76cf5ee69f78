//! The process of a new program, from its start until it has taken over or ended.
//!
//! systemd waits at a stop only for a main process that was its own child when it was named, and
//! kills any other at once. So the program is the child of a shell, whose end makes it an orphan.

use std::env;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tokio::time::{sleep, timeout};

use super::predecessor;
use crate::Error;

/// Runs its arguments in a child that first writes its id to the socket, and ends as that does.
const SCRIPT: &str = r#"/bin/sh -c 'printf %10d $$ >&0 && exec "$@"' sh "$@"; exit"#;
const ID_LENGTH: usize = 10;
/// A shell adds this to the number of a signal that has ended its child.
const SIGNALLED: i32 = 128;
/// How long a program that has not taken over gets to write its log and end.
const EXIT_TIME: Duration = Duration::from_secs(1);

/// Dropping it, as a stop does, tells the program to stop too.
pub(super) struct Candidate {
    shell: Child,
    pid: Pid,
}

impl Candidate {
    /// With this process's arguments, and the socket that leads to it. By default the program is what
    /// this one's name now leads to.
    pub(super) fn start(program: Option<PathBuf>) -> Result<(Self, UnixStream), Error> {
        let own = || env::args_os().next().map(PathBuf::from);
        let program = program.or_else(own).ok_or("this program does not know its name")?;
        Self::run(&program)
            .map_err(|cause| format!("cannot run {}: {cause}", program.display()).into())
    }

    fn run(program: &Path) -> io::Result<(Self, UnixStream)> {
        let program = locate(program);
        check_trust(&fs::metadata(&program)?)?;
        access(&program, Access::EXEC_OK)?;
        let ((mut ours, theirs), mut id) = (UnixStream::pair()?, [0; ID_LENGTH]);
        let shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "sh"])
            .arg(program)
            .args(env::args_os().skip(1))
            .env(predecessor::VARIABLE, "1")
            .stdin(OwnedFd::from(theirs))
            .spawn()?;
        ours.read_exact(&mut id)?;
        let pid = String::from_utf8_lossy(&id).trim().parse().ok().and_then(Pid::from_raw);
        Ok((Self { shell, pid: pid.ok_or(io::ErrorKind::InvalidData)? }, ours))
    }

    pub(super) fn pid(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// Lets it run on by itself. This blocks until the shell has ended.
    pub(super) fn release(mut self) {
        _ = self.shell.kill();
        _ = self.shell.wait();
    }

    /// Returns how it has ended, unless it had to be killed.
    pub(super) async fn end(mut self) -> Option<ExitStatus> {
        let ended = async {
            loop {
                match self.shell.try_wait() {
                    Ok(None) => sleep(Duration::from_millis(10)).await,
                    ended => return ended.ok().flatten(),
                }
            }
        };
        let Ok(status) = timeout(EXIT_TIME, ended).await else {
            self.signal(Signal::KILL);
            // A process that is stuck on a disk does not die before that answers.
            tokio::task::spawn_blocking(move || self.shell.wait());
            return None;
        };
        let signal = status?.code().map(|code| code - SIGNALLED).filter(|&signal| signal > 0);
        signal.map(ExitStatus::from_raw).or(status)
    }

    fn signal(&mut self, signal: Signal) {
        // Once the shell has ended, the id may be another process's.
        if let Ok(None) = self.shell.try_wait() {
            _ = kill_process(self.pid, signal);
        }
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        self.signal(Signal::TERM);
    }
}

/// The file that a shell would run, with a slash in its name so that the shell looks no further.
fn locate(program: &Path) -> PathBuf {
    let path = env::var_os("PATH").filter(|_| program.components().count() == 1);
    let mut files = path.iter().flat_map(env::split_paths).map(|it| it.join(program));
    let found = files.find(|it| it.is_file() && access(it, Access::EXEC_OK).is_ok());
    Path::new(".").join(found.as_deref().unwrap_or(program))
}

/// The new program gets every key and every disk, so no other user may have had a hand in it.
fn check_trust(program: &Metadata) -> io::Result<()> {
    let supplier = fs::metadata("/proc/self/exe").map(|it| it.uid()).ok();
    let cause = match program.uid() {
        owner if ![Some(0), Some(geteuid().as_raw()), supplier].contains(&Some(owner)) => {
            format!("it belongs to user {owner}")
        }
        _ if program.mode() & 0o002 != 0 => "every user may write to it".to_owned(),
        _ if program.mode() & 0o6000 != 0 => "it would run as another user or group".to_owned(),
        _ => return Ok(()),
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, cause))
}
