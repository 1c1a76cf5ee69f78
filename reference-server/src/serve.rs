//! The `serve` command: start, take on jobs one at a time, and stop on SIGTERM.

use std::pin::pin;

use nvmeof_admin::Error;
use nvmeof_admin::file::Source;
use nvmeof_admin::server::{Job, Server};
use nvmeof_target::StateDir;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::Receiver;

use crate::core_dumps::forbid_core_dumps;
use crate::flags::ServeFlags;
use crate::{adopt, notify, places, ready};

pub(crate) fn run(flags: ServeFlags) -> Result<(), Error> {
    flags.check()?;
    if flags.config.is_some() {
        forbid_core_dumps()?;
    }
    // Each queue is a socket, and the usual soft limit is 1024.
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(flags));
    // After a second signal, a reload may still be stuck on a file.
    runtime.shutdown_background();
    outcome
}

async fn serve(flags: ServeFlags) -> Result<(), Error> {
    // Before `ready` is printed, or a signal that follows it at once would kill the process.
    let mut reload = signal(SignalKind::hangup())?;
    let mut stop = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let source = flags.config.as_deref().map(Source::read).transpose()?;
    let (mut server, mut jobs) = match (start(&flags, source.clone()).await, source) {
        (Err(error), Some(source)) => return Err(source.locate(error).into()),
        (started, _) => started?,
    };
    // Hosts are served all the same if nobody reads this.
    _ = ready::announce(&mut std::io::stdout().lock(), server.config(), &server.target().ports());
    notify::ready();
    let last_job = loop {
        let job = tokio::select! {
            biased;
            () = stopping(&mut stop) => break Ok(()),
            _ = reload.recv() => Job::reload(),
            Some(job) = jobs.recv() => job,
        };
        let is_reload = job.is_reload();
        if is_reload {
            notify::reloading();
        }
        let mut working = pin!(server.work(job));
        tokio::select! {
            biased;
            // It may be flushing a disk that the shutdown will no longer know of.
            () = stopping(&mut stop) => break unless_stopped(working, &mut stop).await?,
            flushed = &mut working => flushed.unwrap_or_else(|error| tracing::error!("{error}")),
        }
        if is_reload {
            notify::ready();
        }
    };
    drop(jobs);
    Ok(unless_stopped(server.stop(), &mut stop).await?.and(last_job)?)
}

async fn start(
    flags: &ServeFlags,
    source: Option<Source>,
) -> Result<(Server, Receiver<Job>), Error> {
    let file = source.as_ref().map(Source::parse).transpose()?;
    let named = file.as_ref().map_or(&flags.state_dir, |settings| &settings.state_dir);
    let state_path = named.clone().map_or_else(places::default_state_dir, Ok)?;
    let state_dir = StateDir::open(&state_path).map_err(adopt::advise)?;
    let settings = file.map_or_else(|| flags.settings(state_dir.default_nqn()), Ok)?;
    Server::start(settings, source, state_dir, &state_path).await
}

async fn stopping(stop: &mut [Signal; 2]) {
    either(stop).await;
    tracing::info!("stopping");
    notify::stopping();
}

async fn unless_stopped<T>(
    work: impl Future<Output = T>,
    stop: &mut [Signal; 2],
) -> Result<T, Error> {
    tokio::select! {
        result = work => Ok(result),
        () = either(stop) => Err("stopped by a second signal, before all was flushed".into()),
    }
}

async fn either([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}
