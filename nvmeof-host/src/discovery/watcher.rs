//! A persistent discovery connection.

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::Status;
use nvme_proto::event::AsyncEvent;
use nvme_proto::log::LogId;
use nvmeof_discovery::{DiscoveryForm, HostDiscoveryForm, HostLog, Log};
use nvmeof_fabrics::Nqn;
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;
use smart_default::SmartDefault;
use tokio::time::{Instant, sleep, sleep_until};

use super::for_discovery;
use crate::error::refusable;
use crate::{ConnectOptions, Controller, Error};

/// A connection without keep-alives is not a persistent one. Linux and nvme-stas use this value.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// What a [`Watcher`] watches, and how.
#[derive(Clone, Debug, SmartDefault)]
#[non_exhaustive]
pub struct WatchOptions {
    /// The discovery subsystem. The default is the well-known name.
    #[default(Nqn::discovery())]
    pub nqn: Nqn,
    /// Whether to read the discovery log, as is the default. One that only registers need not.
    #[default(true)]
    pub subsystems: bool,
    /// The form of the discovery log, as far as the controller offers it. The default is basic.
    pub form: DiscoveryForm,
    /// Whether to read the host discovery log, and in which form. The default is not to.
    pub hosts: Option<HostDiscoveryForm>,
    /// How often to look at the generation even without a notice, for controllers that send none:
    /// 30 s.
    #[default(Duration::from_secs(30))]
    pub poll_interval: Duration,
    /// The wait before connecting again starts at 0.1 s and doubles up to this: 5 s.
    #[default(Duration::from_secs(5))]
    pub max_retry_delay: Duration,
}

/// What a [`Watcher`] reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum Change {
    /// It has connected, for the first time or again. This is when to [register](Controller::register).
    /// Leave the controller's events to the watcher.
    Connected(Controller),
    /// The discovery log, after connecting and after each change.
    Log(Log),
    /// The host discovery log likewise, or the status with which the controller refuses it.
    HostLog(Result<HostLog, Status>),
    /// The connection is lost, or could not be made. It will try again.
    Lost(Error),
}

/// A persistent connection to one discovery controller, which comes back by itself when it is lost.
///
/// It connects and reads only within [`next`](Self::next), so changes that come faster than they
/// are asked for merge into one. Keep-alives go on regardless; they are turned on if the
/// [`ConnectOptions`] have none.
#[derive(Debug)]
pub struct Watcher {
    connector: Arc<dyn Connector>,
    address: Address,
    connect_options: ConnectOptions,
    options: WatchOptions,
    connection: Option<Connection>,
    retry_at: Instant,
    retry_delay: Duration,
}

#[derive(Debug)]
struct Connection {
    controller: Controller,
    since: Instant,
    form: DiscoveryForm,
    subsystems: LogState,
    hosts: LogState,
    has_events: bool,
    polled: Instant,
}

/// What the caller knows of one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LogState {
    Unwanted,
    Stale,
    Generation(u64),
}

impl Watcher {
    /// A watcher for the controller at `address`, not yet connected.
    pub fn new(
        connector: Arc<dyn Connector>,
        address: Address,
        connect_options: &ConnectOptions,
        options: WatchOptions,
    ) -> Self {
        let mut connect_options = for_discovery(connect_options);
        if connect_options.keep_alive.is_zero() {
            connect_options.keep_alive = KEEP_ALIVE;
        }
        let (retry_at, retry_delay) = (Instant::now(), FIRST_RETRY);
        Self {
            connector,
            address,
            connect_options,
            options,
            connection: None,
            retry_at,
            retry_delay,
        }
    }

    /// Waits for the next change. Dropping the future loses none.
    pub async fn next(&mut self) -> Change {
        let outcome = match &mut self.connection {
            Some(connection) => connection.next(&self.options).await,
            None => self.connect().await,
        };
        outcome.unwrap_or_else(|error| self.lose(error))
    }

    /// The controller, while there is a connection.
    pub fn controller(&self) -> Option<&Controller> {
        self.connection.as_ref().map(|connection| &connection.controller)
    }

    /// What the controller offers of the form that was asked for, while there is a connection.
    pub fn form(&self) -> Option<DiscoveryForm> {
        self.connection.as_ref().map(|connection| connection.form)
    }

    /// Shuts the controller down. Dropping the watcher just closes the connection.
    pub async fn shutdown(self) -> Result<(), Error> {
        match self.controller() {
            Some(controller) => controller.shutdown().await,
            None => Ok(()),
        }
    }

    async fn connect(&mut self) -> Result<Change, Error> {
        if Instant::now() < self.retry_at {
            sleep_until(self.retry_at).await;
        }
        let (connector, options) = (Arc::clone(&self.connector), &self.options);
        let controller =
            Controller::connect(connector, self.address, &options.nqn, &self.connect_options)
                .await?;
        let known = |wanted| if wanted { LogState::Stale } else { LogState::Unwanted };
        self.connection = Some(Connection {
            form: controller.offered(options.form).await?,
            controller: controller.clone(),
            since: Instant::now(),
            subsystems: known(options.subsystems),
            hosts: known(options.hosts.is_some()),
            has_events: true,
            polled: Instant::now(),
        });
        Ok(Change::Connected(controller))
    }

    fn lose(&mut self, error: Error) -> Change {
        let longest = self.options.max_retry_delay.max(FIRST_RETRY);
        if let Some(Connection { controller, since, .. }) = self.connection.take() {
            // The caller may hold a clone, which would keep the connection open.
            controller.association().end(error.clone());
            // One that fails soon after each connect is backed away from too.
            if since.elapsed() >= longest {
                self.retry_delay = FIRST_RETRY;
            }
        }
        // Hosts that lost one controller together do not all return together.
        let spread = self.connect_options.host_id.0.iter().fold(0, |sum, byte| sum ^ byte);
        self.retry_at = Instant::now() + self.retry_delay.mul_f64(1.0 - f64::from(spread) / 1024.0);
        self.retry_delay = self.retry_delay.saturating_mul(2).min(longest);
        Change::Lost(error)
    }
}

impl Connection {
    async fn next(&mut self, options: &WatchOptions) -> Result<Change, Error> {
        let host_form = options.hosts.unwrap_or_default();
        loop {
            if self.subsystems == LogState::Stale {
                let log = self.controller.discovery_log_as(self.form).await?;
                self.subsystems = LogState::Generation(log.generation);
                return Ok(Change::Log(log));
            }
            if self.hosts == LogState::Stale {
                let log = refusable(self.controller.host_discovery_log(host_form).await)?;
                self.hosts = log
                    .as_ref()
                    .map_or(LogState::Unwanted, |it| LogState::Generation(it.generation));
                return Ok(Change::HostLog(log));
            }
            tokio::select! {
                biased;
                error = self.controller.closed() => return Err(error),
                event = self.controller.next_event(), if self.has_events => match event {
                    Ok(AsyncEvent::DISCOVERY_CHANGED) => self.subsystems.invalidate(),
                    Ok(AsyncEvent::HOST_DISCOVERY_CHANGED) => self.hosts.invalidate(),
                    Ok(_) => {}
                    Err(_) => self.has_events = false,
                },
                () = sleep(options.poll_interval.saturating_sub(self.polled.elapsed())) => {
                    self.subsystems.poll(&self.controller, LogId::DISCOVERY, self.form.bits()).await?;
                    self.hosts.poll(&self.controller, LogId::HOST_DISCOVERY, host_form.bits()).await?;
                    self.polled = Instant::now();
                }
            }
        }
    }
}

impl LogState {
    fn invalidate(&mut self) {
        if *self != Self::Unwanted {
            *self = Self::Stale;
        }
    }

    async fn poll(&mut self, controller: &Controller, log: LogId, form: u8) -> Result<(), Error> {
        if let Self::Generation(known) = *self {
            let header = refusable(controller.log_header(log, form).await)?;
            if !header.is_ok_and(|header| header.generation == known) {
                self.invalidate();
            }
        }
        Ok(())
    }
}
