//! Starting a new program, and handing all over to it.

use std::env;
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tokio::sync::OwnedRwLockWriteGuard;
use tokio::time::{sleep, timeout};

use super::job::Reply;
use super::{Server, predecessor, unblocked};
use crate::Error;
use crate::api::{Code, Outcome};

/// How long a volume or a host's namespace that is being changed is waited for.
const CHANGE_TIME: Duration = Duration::from_secs(2);
/// How long a program that has not taken over gets to write its log and end.
const EXIT_TIME: Duration = Duration::from_secs(1);

/// What is left to do once another process serves.
pub(super) struct Upgraded {
    pub(super) pid: u32,
    reply: Reply,
    outcome: Outcome,
    no_changes: OwnedRwLockWriteGuard<()>,
}

impl Upgraded {
    /// Returns what keeps the requests that are left from changing a volume.
    pub(super) fn answer(self) -> OwnedRwLockWriteGuard<()> {
        _ = self.reply.send(Ok(self.outcome));
        self.no_changes
    }
}

/// The new program until the handover has ended. Dropping it, as a stop does, tells it to stop too.
struct Candidate(Option<Child>);

impl Server {
    pub(super) async fn upgrade(&mut self, program: Option<PathBuf>, reply: Reply) {
        match self.hand_over(program).await {
            Ok((pid, outcome, no_changes)) => {
                outcome.changes.iter().for_each(|line| tracing::info!("{line}"));
                self.upgraded = Some(Upgraded { pid, reply, outcome, no_changes });
            }
            Err(cause) => {
                let cause = format!("not upgraded, and the server carries on: {cause}");
                tracing::warn!("{cause}");
                _ = reply.send(Err(Code::UpgradeFailed.because(cause)));
            }
        }
    }

    async fn hand_over(
        &self,
        program: Option<PathBuf>,
    ) -> Result<(u32, Outcome, OwnedRwLockWriteGuard<()>), Error> {
        if std::process::id() == 1 {
            return Err("it is the first process of its container, which would end with it".into());
        }
        let changes = timeout(CHANGE_TIME, self.manager.changes().write_owned()).await;
        let changes =
            changes.map_err(|_| "a volume, or a namespace of a host, is being changed")?;
        let (parcel, (ours, theirs)) = (predecessor::pack(self)?, UnixStream::pair()?);
        let mut candidate = unblocked(move || Candidate::start(program, theirs)).await?;
        let pid = candidate.0.as_ref().map_or(0, Child::id);
        tracing::info!("process {pid} is to take over");
        let report = match self.target.hand_over(ours, parcel).await {
            Ok(report) => report,
            Err(cause) => {
                let end =
                    candidate.end().await.map(|it| format!(" (the new program ended with {it})"));
                return Err(format!("{cause}{}", end.unwrap_or_default()).into());
            }
        };
        candidate.0 = None;
        let (kept, pause) = (report.connections, report.pause.as_secs_f64() * 1e3);
        let line = format!(
            "upgraded: process {pid} has taken over {kept} connections, after a pause of {pause:.1} ms"
        );
        let warning = |count| {
            format!(
                "{count} controllers could not be handed over, as none on RDMA or of a central \
                 discovery controller can; their hosts connect again"
            )
        };
        let outcome = Outcome {
            changed: true,
            changes: vec![line],
            pid: Some(pid),
            disconnected: Some(report.disconnected),
            warnings: Vec::from_iter(Some(report.disconnected).filter(|&it| it > 0).map(warning)),
            ..Outcome::default()
        };
        Ok((pid, outcome, changes))
    }
}

impl Candidate {
    /// With this process's arguments. By default the program is what its own name now leads to.
    fn start(program: Option<PathBuf>, socket: UnixStream) -> Result<Self, Error> {
        let mut arguments = env::args_os();
        let own = arguments.next().map(PathBuf::from);
        let program = program.or(own).ok_or("this program does not know its name")?;
        let start = || {
            if program.components().count() > 1 {
                check_trust(&fs::metadata(&program)?)?;
            }
            let mut command = Command::new(&program);
            command.args(arguments).env(predecessor::VARIABLE, "1").stdin(OwnedFd::from(socket));
            command.spawn()
        };
        let child =
            start().map_err(|cause| format!("cannot run {}: {cause}", program.display()))?;
        Ok(Self(Some(child)))
    }

    /// Returns how it has ended, unless it had to be killed.
    async fn end(&mut self) -> Option<ExitStatus> {
        let mut child = self.0.take()?;
        let ended = async {
            loop {
                match child.try_wait() {
                    Ok(None) => sleep(Duration::from_millis(10)).await,
                    ended => return ended.ok().flatten(),
                }
            }
        };
        timeout(EXIT_TIME, ended).await.unwrap_or_else(|_| {
            _ = child.kill();
            // A process that is stuck on a disk does not die before that answers.
            tokio::task::spawn_blocking(move || child.wait());
            None
        })
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        self.0.iter().for_each(|child| _ = kill_process(Pid::from_child(child), Signal::TERM));
    }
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
