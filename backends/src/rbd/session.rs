//! The open image of one connection to the cluster.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{SetOnce, oneshot};

use super::ffi::{Image, Request};
use super::lease::cut_off;

pub(super) struct Session {
    /// Closing it blocks, so a worker must never be the one to drop it.
    image: RwLock<Option<Image>>,
    /// When each request started, oldest first.
    requests: Mutex<BTreeMap<u64, Instant>>,
    abandoned: SetOnce<()>,
}

impl Session {
    pub(super) fn new(image: Image) -> Self {
        Self {
            image: RwLock::new(Some(image)),
            requests: Mutex::default(),
            abandoned: SetOnce::new(),
        }
    }

    pub(super) fn with_image<T>(&self, use_it: impl FnOnce(&Image) -> T) -> io::Result<T> {
        let image = self.image.read();
        image.as_ref().filter(|_| !self.is_abandoned()).map(use_it).ok_or_else(cut_off)
    }

    pub(super) async fn run(&self, request: Request) -> io::Result<Vec<u8>> {
        let end = self.with_image(|image| image.submit(request))?;
        let _counted = Outstanding::new(self);
        self.unless_abandoned(end).await?
    }

    /// How long its oldest request has been waiting.
    pub(super) fn longest_wait(&self) -> Duration {
        self.requests.lock().first_key_value().map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    pub(super) async fn unless_abandoned<T>(&self, mut end: oneshot::Receiver<T>) -> io::Result<T> {
        let mut abandoned = pin!(self.abandoned.wait());
        poll_fn(|cx| match Pin::new(&mut end).poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(outcome.map_err(|_| cut_off())),
            Poll::Pending => abandoned.as_mut().poll(cx).map(|()| Err(cut_off())),
        })
        .await
    }

    /// Stops waiting for requests. They may still land, until this client has been fenced.
    pub(super) fn abandon(&self) {
        _ = self.abandoned.set(());
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.initialized()
    }

    /// Waits for all requests, which takes for as long as the cluster is away.
    pub(super) fn close(&self) {
        let image = self.image.write().take();
        drop(image);
    }
}

/// Lists a request for as long as it is waited for.
struct Outstanding<'a>(&'a Session, u64);

impl<'a> Outstanding<'a> {
    fn new(session: &'a Session) -> Self {
        let mut requests = session.requests.lock();
        let number = requests.last_key_value().map_or(0, |(last, _)| last + 1);
        requests.insert(number, Instant::now());
        Self(session, number)
    }
}

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        self.0.requests.lock().remove(&self.1);
    }
}
