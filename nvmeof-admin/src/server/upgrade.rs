//! Handing all over to a new program.

use std::path::PathBuf;
use std::time::Duration;

use nvmeof_target::handover::Report;
use tokio::sync::OwnedRwLockWriteGuard;
use tokio::time::timeout;

use super::candidate::Candidate;
use super::job::Reply;
use super::{Server, predecessor, unblocked};
use crate::Error;
use crate::api::{Code, Outcome};

/// How long a volume or a host's namespace that is being changed is waited for.
const CHANGE_TIME: Duration = Duration::from_secs(2);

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
        let parcel = predecessor::pack(self)?;
        let (candidate, socket) = unblocked(move || Candidate::start(program)).await?;
        let pid = candidate.pid();
        tracing::info!("process {pid} is to take over");
        let report = match self.target.hand_over(socket, parcel).await {
            Ok(report) => report,
            Err(cause) => {
                let end =
                    candidate.end().await.map(|it| format!(" (the new program ended with {it})"));
                return Err(format!("{cause}{}", end.unwrap_or_default()).into());
            }
        };
        unblocked(move || candidate.release()).await;
        Ok((pid, outcome(pid, &report), changes))
    }
}

fn outcome(pid: u32, report: &Report) -> Outcome {
    let (kept, pause) = (report.connections, report.pause.as_secs_f64() * 1e3);
    let line = format!(
        "upgraded: process {pid} has taken over {kept} connections, after a pause of {pause:.1} ms"
    );
    let mut warnings = Vec::new();
    if let count @ 1.. = report.disconnected {
        warnings.push(format!(
            "{count} controllers could not be handed over, as none on RDMA or of a central \
             discovery controller can; their hosts connect again"
        ));
    }
    if let count @ 1.. = report.excluded {
        warnings.push(format!(
            "{count} controllers were disconnected, since the configuration has changed their port \
             or no longer admits their host; the log names them"
        ));
    }
    Outcome {
        changed: true,
        changes: vec![line],
        pid: Some(pid),
        disconnected: Some(report.disconnected + report.excluded),
        warnings,
        ..Outcome::default()
    }
}
