//! The `serve` command: start, reload on SIGHUP, stop on SIGTERM.

use std::env;
use std::path::PathBuf;
use std::pin::pin;

use nvmeof_target::{Error as TargetError, Limits, Options, StateDir, Target};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::flags::ServeFlags;
use crate::settings::{self, Cores, Settings};
use crate::storage::Storage;
use crate::{Error, compose, ready};

/// What a reload cannot change.
type Fixed = (Option<PathBuf>, Option<Cores>, Limits);

struct Server<'a> {
    flags: &'a ServeFlags,
    target: Target,
    storage: Storage,
    fixed: Fixed,
    state_dir: StateDir,
}

pub(crate) fn run(flags: &ServeFlags) -> Result<(), Error> {
    flags.check()?;
    // Each queue is a socket, and the usual soft limit is 1024.
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(flags))
}

async fn serve(flags: &ServeFlags) -> Result<(), Error> {
    // Before `ready` is printed, or a signal that follows it at once would kill the process.
    let mut reload = signal(SignalKind::hangup())?;
    let mut stop = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let mut server = Server::start(flags).await?;
    let mut last_reload = Ok(());
    loop {
        tokio::select! {
            _ = reload.recv() => {}
            () = either(&mut stop) => break,
        }
        let mut reloading = pin!(server.reload());
        tokio::select! {
            flushed = &mut reloading => flushed.unwrap_or_else(|error| tracing::error!("{error}")),
            () = either(&mut stop) => {
                // It may be flushing a disk that the shutdown will no longer know of.
                last_reload = unless_stopped(reloading, &mut stop).await?;
                break;
            }
        }
    }

    tracing::info!("stopping");
    let flushed = unless_stopped(server.target.shutdown(), &mut stop).await?;
    Ok(flushed.and(last_reload)?)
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

impl<'a> Server<'a> {
    async fn start(flags: &'a ServeFlags) -> Result<Self, Error> {
        let file = flags.config.as_deref().map(settings::load).transpose()?;
        let named = file.as_ref().map_or(&flags.state_dir, |settings| &settings.state_dir);
        let state_dir = StateDir::open(named.clone().map_or_else(default_state_dir, Ok)?)?;
        let settings = file.unwrap_or_else(|| flags.settings(state_dir.default_nqn()));
        let (config, storage) = compose::config(&settings, &Storage::default())?;

        let mut options = Options::default();
        options.workers = compose::workers(&settings);
        options.limits = compose::limits(&settings);
        options.state_dir = Some(state_dir.clone());
        let target = Target::start(options, config.clone()).await?;
        // Hosts are served all the same if nobody reads this.
        _ = ready::announce(&mut std::io::stdout().lock(), &config, &target.ports());
        Ok(Self { flags, target, storage, fixed: fixed(&settings), state_dir })
    }

    /// Applies the file again and logs how that went. Only a failed flush of a disk that it
    /// removed is an error.
    async fn reload(&mut self) -> Result<(), TargetError> {
        let applied = self.apply_again().await;
        match &applied {
            Ok(_) => tracing::info!("configuration applied"),
            Err(error) => tracing::error!("configuration not applied: {error}"),
        }
        applied.ok().flatten().map_or(Ok(()), Err)
    }

    /// Flags cannot have changed, but the sizes of their backends can. Returns a failed flush.
    async fn apply_again(&mut self) -> Result<Option<TargetError>, Error> {
        let settings = match &self.flags.config {
            Some(path) => settings::load(path)?,
            None => self.flags.settings(self.state_dir.default_nqn()),
        };
        if fixed(&settings) != self.fixed {
            return Err("`state_dir`, `cores` and `limits` change only with a restart".into());
        }
        let (config, storage) = compose::config(&settings, &self.storage)?;
        let failed_flush = match self.target.apply(config).await {
            Ok(()) => None,
            Err(error @ TargetError::Flush { .. }) => Some(error),
            Err(error) => return Err(error.into()),
        };
        self.storage = storage;
        Ok(failed_flush)
    }
}

fn fixed(settings: &Settings) -> Fixed {
    (settings.state_dir.clone(), settings.cores.clone(), compose::limits(settings))
}

/// systemd's state directory, or else XDG's.
fn default_state_dir() -> Result<PathBuf, Error> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(first) = variable("STATE_DIRECTORY").and_then(|list| env::split_paths(&list).next())
    {
        return Ok(first);
    }
    let xdg = variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = xdg.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let base =
        base.ok_or("there is no home directory to keep state in; name one with --state-dir")?;
    Ok(base.join("reference-server"))
}
