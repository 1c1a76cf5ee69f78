//! A connection to another discovery controller that is kept up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use derive_more::Display;
use nvmeof_fabrics::Nqn;
use nvmeof_host::{ConnectOptions, Controller};
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Short, since a central controller that has restarted has an empty log until its targets are back.
pub(crate) const LAST_RETRY: Duration = Duration::from_secs(2);
/// How often entries are sent or read again unasked, in case something was missed or refused.
pub(crate) const REFRESH: Duration = Duration::from_secs(20);

/// Why a connection is given up.
pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The way to another discovery controller.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Link {
    /// The transport that `url` is on.
    pub connector: Arc<dyn Connector>,
    /// Where it is. A host name is looked up for each connection.
    pub url: String,
    /// Its name, by default the well-known one.
    pub nqn: Nqn,
    /// Who connects, and with which keys.
    pub options: ConnectOptions,
}

impl Link {
    /// A link to the well-known discovery NQN at `url`.
    pub fn new(
        connector: Arc<dyn Connector>,
        url: impl Into<String>,
        options: ConnectOptions,
    ) -> Self {
        Self { connector, url: url.into(), nqn: Nqn::discovery(), options }
    }

    async fn connect(&self) -> Result<Controller, Failure> {
        let address = match self.url.parse() {
            Ok(address) => address,
            Err(_) => {
                let url = self.url.clone();
                spawn_blocking(move || Address::resolve(&url)).await??
            }
        };
        let connector = Arc::clone(&self.connector);
        Ok(Controller::connect(connector, address, &self.nqn, &self.options).await?)
    }
}

/// How a link is doing.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[non_exhaustive]
pub enum LinkState {
    /// The first attempt is under way.
    #[display("connecting")]
    Connecting,
    /// This many entries have been registered or pulled.
    #[display("up, with {_0} {}", if *_0 == 1 { "entry" } else { "entries" })]
    Up(usize),
    /// It is connected, but some or all entries are refused, for this cause. It keeps trying.
    #[display("refused: {_0}")]
    Refused(String),
    /// It is not connected, for this cause. It keeps trying.
    #[display("down: {_0}")]
    Down(String),
}

/// What is done over a link.
pub(crate) trait LinkTask: Send + 'static {
    /// For the log, as in "registering with".
    const ACTIVITY: &str;

    /// Works until the connection fails.
    fn serve(
        &mut self,
        link: &Link,
        controller: &Controller,
        report: &mut Reporter,
    ) -> impl Future<Output = Result<Infallible, Failure>> + Send;

    /// Takes back the entries that it has put in place.
    fn withdraw(&mut self, link: &Link) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// Publishes a link's state, and logs its changes.
pub(crate) struct Reporter {
    title: String,
    state: watch::Sender<LinkState>,
    /// Since when lines have been counted, and how many there were.
    lines: (Instant, u32),
}

impl Reporter {
    const LINES_A_MINUTE: u32 = 10;

    pub(crate) fn set(&mut self, state: LinkState) {
        if self.state.send_replace(state.clone()) == state {
            return;
        }
        if self.lines.0.elapsed() >= Duration::from_secs(60) {
            self.lines = (Instant::now(), 0);
        }
        self.lines.1 = self.lines.1.saturating_add(1);
        match state {
            _ if self.lines.1 > Self::LINES_A_MINUTE => {}
            LinkState::Up(_) => tracing::info!("{}: {state}", self.title),
            _ => tracing::warn!("{}: {state}", self.title),
        }
    }
}

/// The task that keeps a link up. Dropping this ends it.
#[derive(Debug)]
pub(crate) struct LinkHandle {
    task: AbortOnDropHandle<()>,
    state: watch::Receiver<LinkState>,
    withdrawing: watch::Sender<bool>,
}

impl LinkHandle {
    pub(crate) fn spawn<D: LinkTask>(link: Link, mut work: D) -> Self {
        let (sender, state) = watch::channel(LinkState::Connecting);
        let (withdrawing, mut asked) = watch::channel(false);
        let title = format!("{} {}", D::ACTIVITY, link.url);
        let mut report = Reporter { title, state: sender, lines: (Instant::now(), 0) };
        let task = tokio::spawn(async move {
            tokio::select! {
                () = keep_up(&link, &mut work, &mut report) => {}
                Ok(()) = asked.changed() => {}
            }
            if let Err(cause) = work.withdraw(&link).await {
                tracing::warn!("entries are left to expire at {}: {cause}", link.url);
            }
        });
        Self { task: AbortOnDropHandle::new(task), state, withdrawing }
    }

    pub(crate) fn state(&self) -> LinkState {
        self.state.borrow().clone()
    }

    pub(crate) async fn withdraw(self) {
        self.withdrawing.send_replace(true);
        _ = self.task.await;
    }
}

async fn keep_up(link: &Link, work: &mut impl LinkTask, report: &mut Reporter) {
    let mut pause = FIRST_RETRY;
    loop {
        let started = Instant::now();
        let Err(cause) = match link.connect().await {
            Ok(controller) => work.serve(link, &controller, report).await,
            Err(cause) => Err(cause),
        };
        report.set(LinkState::Down(cause.to_string()));
        pause = if started.elapsed() > LAST_RETRY { FIRST_RETRY } else { pause };
        sleep(pause).await;
        pause = LAST_RETRY.min(pause * 2);
    }
}
