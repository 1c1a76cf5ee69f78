//! Answering scrapes, with a bound on all that a client can hold.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

/// One more closes the oldest, so clients that sit idle cannot keep Prometheus out.
const MAX_CLIENTS: usize = 32;
/// How many pages are written at once. Each takes a thread.
const MAX_PAGES: usize = 4;
/// From accepting a connection to the end of its one answer.
const DEADLINE: Duration = Duration::from_secs(20);
/// Bounds a request's head, and is the size of the pieces that a page is sent in.
const BUFFER: usize = 32 << 10;
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);

struct Source<F> {
    write: F,
    pages: Arc<Semaphore>,
}

/// Serves what `write` writes, which may block, at `/metrics`. It never returns.
pub(super) async fn serve<F>(listener: &TcpListener, write: F)
where
    F: Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
{
    let source = Arc::new(Source { write, pages: Arc::new(Semaphore::new(MAX_PAGES)) });
    let (mut tasks, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely no descriptor is left, and the listener stays ready.
            sleep(ACCEPT_AGAIN).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        by_age.retain(|client| !client.is_finished());
        if by_age.len() == MAX_CLIENTS {
            by_age.pop_front().inspect(AbortHandle::abort);
        }
        by_age.push_back(tasks.spawn(timeout(DEADLINE, Arc::clone(&source).converse(stream))));
        // Lets the oldest close, and this one be read, before the next is taken.
        tokio::task::yield_now().await;
    }
}

impl<F: Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static> Source<F> {
    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(move |request| Arc::clone(&self).answer(request));
        let mut http = http1::Builder::new();
        // Half-closed for `printf .. | nc`, which closes its side at once.
        http.keep_alive(false).half_close(true).max_buf_size(BUFFER);
        _ = http.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Pieces>> {
        let (sender, receiver) = mpsc::channel(1);
        let mut response = Response::new(Pieces(receiver));
        let headers = response.headers_mut();
        let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        headers.insert(CONTENT_TYPE, kind);
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/metrics") => {
                let permit = Arc::clone(&self.pages).acquire_owned().await;
                let permit = permit.map_err(io::Error::other)?;
                tokio::task::spawn_blocking(move || {
                    let mut out = BufWriter::with_capacity(BUFFER, Sink(sender));
                    // It fails only if the client has gone.
                    _ = (self.write)(&mut out).and_then(|()| out.flush());
                    drop(permit);
                });
            }
            (&Method::HEAD, "/metrics") => {}
            (_, "/metrics") => {
                headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
                *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
            }
            _ => {
                _ = sender.try_send(Bytes::from_static(b"Metrics are at /metrics.\n"));
                *response.status_mut() = StatusCode::NOT_FOUND;
            }
        }
        Ok(response)
    }
}

/// Where a page is written. It blocks while the client does not read.
struct Sink(mpsc::Sender<Bytes>);

impl Write for Sink {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(piece));
        sent.map(|()| piece.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Pieces(mpsc::Receiver<Bytes>);

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|piece| piece.map(|piece| Ok(Frame::data(piece))))
    }
}
