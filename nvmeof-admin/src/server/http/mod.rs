//! The admin API: HTTP and JSON on a Unix socket.

mod items;
mod names;
mod session;

use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use nvmeof_target::Target;
use nvmeof_target::status::Monitor;
use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use self::names::Names;
use self::session::Session;
use super::files::Files;
use super::job::Job;
use super::listener::Socket;
use super::status;
use super::volumes::Volumes;
use crate::api::route::route;
use crate::api::status::Status;
use crate::api::{Code, Listing, Refusal};
use crate::metrics::Space;
use crate::{discovery, plain};

/// More wait until one closes.
pub(super) const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD: usize = 16 << 10;
const MAX_BODY: usize = 1 << 20;
/// How long a client may take over the head of a request, and again over its body.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long answers that are on their way may delay the exit.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

/// What requests are answered from. Only those that change something wait for each other.
pub(super) struct Context {
    pub(super) config: Option<PathBuf>,
    pub(super) target: Weak<Target>,
    pub(super) monitor: Monitor,
    pub(super) discovery: discovery::Monitor,
    pub(super) listing: watch::Receiver<Listing>,
    pub(super) jobs: mpsc::Sender<Job>,
    pub(super) files: Files,
    pub(super) volumes: Volumes,
}

pub(super) struct Admin {
    stop: watch::Sender<()>,
    task: JoinHandle<()>,
}

impl Admin {
    pub(super) fn start(socket: Arc<Socket>, context: Arc<Context>) -> Self {
        let (stop, stopped) = watch::channel(());
        Self { stop, task: tokio::spawn(listen(socket, context, stopped)) }
    }

    /// Takes no more requests, but answers those that it has.
    pub(super) fn close(&self) {
        self.stop.send_replace(());
    }

    pub(super) async fn stop(self) {
        drop(self.stop);
        _ = timeout(LAST_ANSWERS, self.task).await;
    }
}

async fn listen(socket: Arc<Socket>, context: Arc<Context>, mut stopped: watch::Receiver<()>) {
    let (mut connections, names) = (JoinSet::new(), Names::default());
    loop {
        tokio::select! {
            biased;
            _ = stopped.changed() => break,
            Some(_) = connections.join_next() => {}
            accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok(stream) => {
                    let session = Session::new(&stream, Arc::clone(&context), names.clone());
                    connections.spawn(converse(stream, session, stopped.clone()));
                }
                // There is no file descriptor left, for now.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }
    drop(socket);
    while connections.join_next().await.is_some() {}
}

async fn converse(stream: UnixStream, session: Session, mut stopped: watch::Receiver<()>) {
    let service = service_fn(|request| {
        let session = session.clone();
        async move { Ok::<_, Infallible>(respond(answer(session, request).await)) }
    });
    let mut builder = http1::Builder::new();
    // Tools such as socat close their side as soon as they have sent the request.
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEAD)
        .half_close(true);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = stopped.changed() => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
}

fn respond(answer: Result<Value, Refusal>) -> Response<String> {
    let (status, body) = match answer {
        Ok(body) => (200, body),
        Err(refusal) => (refusal.code.http_status(), json!({ "error": refusal })),
    };
    let mut response = Response::new(plain::json(&body));
    *response.status_mut() = status.try_into().unwrap_or(hyper::StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

async fn answer(session: Session, request: Request<Incoming>) -> Result<Value, Refusal> {
    let (head, body) = request.into_parts();
    let body = match timeout(PATIENCE, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => {
            return Err(Code::TooLarge.because("a body has at most 1 MiB"));
        }
        Ok(Err(cause)) => return Err(Code::BadRequest.because(cause)),
        Err(_) => return Err(Code::Timeout.because("the body did not arrive in time")),
    };
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let (call, mode) = route(head.method.as_str(), target, &body)?;
    session.answer(call, mode, head.uri.path()).await
}

impl Context {
    async fn status(&self, interval: Option<Duration>) -> Status {
        let (pools, files) = tokio::join!(self.volumes.pools.recent(), self.files.measure());
        let before = interval.map(|_| self.monitor.snapshot());
        if let Some(interval) = interval {
            sleep(interval).await;
        }
        let now = self.monitor.snapshot();
        status::of(
            &now,
            before.as_ref(),
            &self.listing.borrow(),
            self.discovery.status(),
            Space { pools, files },
        )
    }
}
