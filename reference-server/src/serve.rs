//! The `serve` command: start, take on jobs one at a time, and stop on SIGTERM or after an upgrade.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nvmeof_admin::Error;
use nvmeof_admin::file::Source;
use nvmeof_admin::schema::Settings;
use nvmeof_admin::server::{Job, Server, predecessor_socket};
use nvmeof_target::StateDir;
use nvmeof_target::handover::{self, Predecessor};
use rustix::process::{self, Pid, Resource, Rlimit, getrlimit, kill_process, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::Receiver;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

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
    // A call on a disk that hangs may never return.
    runtime.shutdown_background();
    outcome
}

async fn serve(flags: ServeFlags) -> Result<(), Error> {
    let served = serve_after(flags, predecessor_socket()?).await;
    if let (Err(error), Ok(Some(socket))) = (&served, predecessor_socket()) {
        handover::refuse(socket, &error.to_string()).await;
    }
    served
}

/// `predecessor` leads to the server that is being upgraded, if one has started this program.
async fn serve_after(flags: ServeFlags, predecessor: Option<UnixStream>) -> Result<(), Error> {
    // Before `ready` is printed, or a signal that follows it at once would kill the process.
    let mut reload = signal(SignalKind::hangup())?;
    let mut stop = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let is_first = predecessor.is_none();
    let Some(created) = until_stopped(create(flags, predecessor), &mut stop).await else {
        return Ok(());
    };
    let (mut server, jobs, source) = created?;
    let working = work(&mut server, jobs, &mut reload, is_first);
    if let Some(served) = until_stopped(working, &mut stop).await {
        served.map_err(|error| locate(source.as_ref(), error))?;
    }
    tokio::select! {
        flushed = server.stop() => Ok(flushed?),
        () = either(&mut stop) => Err("stopped by a second signal, before all was flushed".into()),
    }
}

async fn create(
    flags: ServeFlags,
    predecessor: Option<UnixStream>,
) -> Result<(Server, Receiver<Job>, Option<Source>), Error> {
    // On other threads, so that a disk that hangs does not keep signals from being heard.
    let config = flags.config.clone();
    let (source, file) = spawn_blocking(move || read(config.as_deref())).await??;
    let named = file.as_ref().map_or(&flags.state_dir, |settings| &settings.state_dir);
    let state_path = named.clone().map_or_else(places::default_state_dir, Ok)?;
    let mut predecessor = match predecessor {
        Some(socket) => Some(Predecessor::greet(socket).await?),
        None => None,
    };
    let path = state_path.clone();
    let open = move || {
        let state_dir = match &mut predecessor {
            Some(predecessor) => predecessor.state_dir(path)?,
            None => StateDir::open(path).map_err(adopt::advise)?,
        };
        Ok::<_, Error>((state_dir, predecessor))
    };
    let (state_dir, predecessor) = spawn_blocking(open).await??;
    let settings = file.map_or_else(|| flags.settings(state_dir.default_nqn()), Ok)?;
    let created = match predecessor {
        Some(it) => Server::succeeding(it, settings, source.clone(), state_dir, &state_path).await,
        None => Server::new(settings, source.clone(), state_dir, &state_path).await,
    };
    let (server, jobs) = created.map_err(|error| locate(source.as_ref(), error))?;
    Ok((server, jobs, source))
}

fn read(config: Option<&Path>) -> Result<(Option<Source>, Option<Settings>), Error> {
    let source = config.map(Source::read).transpose()?;
    let file =
        source.as_ref().map(|it| it.parse().map_err(|fault| it.locate(fault))).transpose()?;
    Ok((source, file))
}

/// Starts the server and does its jobs, until another process has taken over or the start fails.
/// systemd hears only the main process, which a later one is once its predecessor has said so.
async fn work(
    server: &mut Server,
    mut jobs: Receiver<Job>,
    reload: &mut Signal,
    is_first: bool,
) -> Result<(), Error> {
    server.start().await?;
    // Hosts are served all the same if nobody reads this.
    _ = ready::announce(&mut std::io::stdout().lock(), server.config(), &server.target().ports());
    if is_first {
        notify::ready();
    }
    loop {
        // The choice is random, so that a stream of signals cannot starve requests.
        let job = tokio::select! {
            _ = reload.recv() => Job::reload(),
            Some(job) = jobs.recv() => job,
        };
        let is_reload = job.is_reload();
        if is_reload {
            notify::reloading();
        }
        server.work(job).await;
        if is_reload {
            notify::ready();
        }
        if let Some(pid) = server.successor() {
            notify::hand_over(pid);
            // The file may have been edited after the new program had read it.
            if timeout(Duration::ZERO, reload.recv()).await.is_ok() {
                Pid::from_raw(pid.cast_signed()).map(|it| kill_process(it, process::Signal::HUP));
            }
            return Ok(());
        }
    }
}

fn locate(source: Option<&Source>, error: Error) -> Error {
    match source {
        Some(source) => source.locate(error).into(),
        None => error,
    }
}

/// Gives `work` up at a signal to stop.
async fn until_stopped<T>(work: impl Future<Output = T>, stop: &mut [Signal; 2]) -> Option<T> {
    tokio::select! {
        biased;
        () = either(stop) => {
            tracing::info!("stopping");
            notify::stopping();
            None
        }
        result = work => Some(result),
    }
}

async fn either([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}
