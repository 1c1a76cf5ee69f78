//! Answering the requests of one client.

use std::fs;
use std::sync::Arc;

use nvmeof_target::status::OutageKind;
use serde_json::{Value, json};
use tokio::net::UnixStream;

use super::names::Names;
use super::{Context, items};
use crate::api::route::{Asker, Call, Mode, Order, Task};
use crate::api::{self, About, Change, Code, Outcome, Refusal, VolumeChange};
use crate::server::job::{self, stopping};
use crate::{Nqn, Nsid, plain};

#[derive(Clone)]
pub(super) struct Session {
    context: Arc<Context>,
    names: Names,
    client: Arc<str>,
}

impl Session {
    pub(super) fn new(stream: &UnixStream, context: Arc<Context>, names: Names) -> Self {
        Self { context, names, client: client(stream).into() }
    }

    pub(super) async fn answer(self, call: Call, mode: Mode, path: &str) -> Result<Value, Refusal> {
        let (context, asker) = (&self.context, Asker { name: Arc::clone(&self.client), mode });
        let pools = &context.volumes.pools;
        let outcome = match call {
            Call::Description => return Ok(api::openapi()),
            Call::Server => {
                let (version, pid) = (env!("CARGO_PKG_VERSION").to_owned(), std::process::id());
                return Ok(json!(About { version, pid, config: context.config.clone() }));
            }
            Call::Status(interval) => return Ok(json!(context.status(interval).await)),
            Call::Get(item) => return items::find(&context.listing.borrow(), &item),
            Call::Pools => return Ok(json!(pools.current().await)),
            Call::Pool(name) => return Ok(json!(pools.current_of(&name).await?)),
            Call::Volumes(name) => return Ok(json!(pools.readable(&name).await?.volumes)),
            Call::Volume(path) => {
                return Ok(json!(items::volume(&pools.readable(&path.pool).await?, &path)?));
            }
            Call::Change(change) => self.change(change, asker).await?,
            Call::ChangeVolume(change) => self.change_volume(change, asker).await?,
            Call::Disconnect { host, subsystem } => self.disconnect(&host, subsystem, &asker)?,
            Call::Do(Task::Accept { subsystem, nsid }) => {
                self.accept(subsystem, nsid, asker).await?
            }
            Call::Do(Task::Reload) if mode == Mode::DryRun => {
                job::ask(&context.jobs, Task::Change(Order { change: None, asker })).await?
            }
            Call::Do(_) if mode == Mode::DryRun => {
                return Err(Code::BadRequest.because("this route has no dry run"));
            }
            Call::Do(task) => {
                tracing::info!("{} asks for {path}", self.client);
                job::ask(&context.jobs, task).await?
            }
        };
        Ok(json!(Outcome { dry_run: mode == Mode::DryRun, ..outcome }))
    }

    async fn change(&self, change: Change, asker: Asker) -> Result<Outcome, Refusal> {
        let unknown = self.names.doubt(&self.context.listing.borrow(), &change);
        let order = Order { change: Some(change), asker };
        let outcome = job::ask(&self.context.jobs, Task::Change(order)).await?;
        Ok(Outcome { unknown: unknown.filter(|_| !outcome.changed), ..outcome })
    }

    async fn change_volume(&self, change: VolumeChange, asker: Asker) -> Result<Outcome, Refusal> {
        let (volumes, path) = (&self.context.volumes, change.volume().clone());
        let is_deletion = matches!(change, VolumeChange::Delete { .. });
        self.names.note(&self.context.listing.borrow());
        // What a creation that was cut short has left is not listed, but is deleted by its name.
        if matches!(change, VolumeChange::Create { .. } | VolumeChange::Clone { .. }) {
            self.names.note_volume(&path);
        }
        // A task of its own, which goes on if the client leaves.
        let outcome = tokio::spawn(volumes.clone().change(change, asker)).await;
        let mut outcome = outcome.map_err(|_| stopping())??;
        if is_deletion {
            outcome.unknown =
                self.names.doubt_volume(&volumes.pools.reports(), &path, outcome.changed);
        }
        Ok(outcome)
    }

    fn disconnect(&self, host: &Nqn, only: Option<Nqn>, asker: &Asker) -> Result<Outcome, Refusal> {
        // It would miss a controller that the new program has been sent.
        let no_upgrade = self.context.volumes.manager.changes().try_read_owned();
        let _no_upgrade =
            no_upgrade.map_err(|_| Code::Conflict.because("an upgrade is under way; try again"))?;
        let snapshot = self.context.monitor.snapshot();
        let count = match asker.mode {
            Mode::Real => {
                self.context.target.upgrade().ok_or_else(stopping)?.disconnect(host, only.as_ref())
            }
            Mode::DryRun => {
                let meant = |nqn| only.as_ref().is_none_or(|only| only == nqn);
                let subsystems = snapshot.subsystems.iter().filter(|it| meant(&it.nqn));
                let of_discovery = only.as_ref().is_none_or(Nqn::is_discovery);
                let of_discovery = snapshot.discovery_controllers.iter().filter(|_| of_discovery);
                let all = subsystems.flat_map(|it| &it.controllers).chain(of_discovery);
                all.filter(|it| it.host == *host).count()
            }
        };
        let listing = self.context.listing.borrow();
        let unknown = self.names.doubt_peer(&listing, &snapshot, host, only.as_ref());
        let verb = asker.mode.verb("disconnect", "disconnected");
        let from = only.map(|nqn| format!(" from {nqn}")).unwrap_or_default();
        let noun = if count == 1 { "controller" } else { "controllers" };
        let line = format!("{verb} {host}{from}: {count} {noun}");
        let changes = Vec::from_iter((count > 0).then(|| plain::without_keys(&line)));
        asker.record(&changes);
        let (changed, unknown) = (count > 0, unknown.filter(|_| count == 0));
        Ok(Outcome { changed, changes, unknown, disconnected: Some(count), ..Outcome::default() })
    }

    async fn accept(&self, subsystem: Nqn, nsid: Nsid, asker: Asker) -> Result<Outcome, Refusal> {
        let subsystems = self.context.monitor.snapshot().subsystems.into_iter();
        let mut namespaces =
            subsystems.filter(|it| it.nqn == subsystem).flat_map(|it| it.namespaces);
        let missing = || Code::NotFound.because(format!("{subsystem} has no namespace {nsid}"));
        let found = namespaces.find(|it| it.nsid == nsid).ok_or_else(missing)?;
        let has_changed = found.down.is_some_and(|it| it.kind == OutageKind::Changed);
        let name = found.name.map(|name| format!(" ({name})")).unwrap_or_default();
        let verb = asker.mode.verb("accept", "accepted");
        let line = format!("{verb} namespace {nsid} of {subsystem}{name}");
        let jobs = self.context.jobs.clone();
        // A task of its own, so that it is logged even if the client leaves.
        let accept = tokio::spawn(async move {
            let mut outcome = match asker.mode {
                Mode::Real => job::ask(&jobs, Task::Accept { subsystem, nsid }).await?,
                Mode::DryRun => {
                    let changed = has_changed || !found.lost_writes.is_empty();
                    Outcome { changed, ..Outcome::default() }
                }
            };
            outcome.changes.extend(outcome.changed.then_some(line));
            asker.record(&outcome.changes);
            Ok(outcome)
        });
        accept.await.map_err(|_| stopping())?
    }
}

/// Who the kernel says is at the other end. The login uid tells who has become root with `sudo`.
fn client(stream: &UnixStream) -> String {
    let Ok(peer) = stream.peer_cred() else { return "an unknown user".to_owned() };
    let uid = peer.uid();
    // A process in another container has no id here.
    let Some(pid) = peer.pid().filter(|&pid| pid > 0) else { return format!("uid {uid}") };
    let login = fs::read_to_string(format!("/proc/{pid}/loginuid")).ok();
    match login.and_then(|it| it.trim().parse::<u32>().ok()) {
        Some(login) if login != uid && login != u32::MAX => {
            format!("uid {uid} (pid {pid}, logged in as uid {login})")
        }
        _ => format!("uid {uid} (pid {pid})"),
    }
}
