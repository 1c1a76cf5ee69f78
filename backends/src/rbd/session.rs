//! The open image of one connection to the cluster.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{PoisonError, RwLock};
use std::task::Poll;

use tokio::sync::{SetOnce, oneshot};

use super::ffi::{Image, Request};
use super::gate::cut_off;

pub(super) struct Session {
    /// Closing it blocks, so a worker must never be the one to drop it.
    image: RwLock<Option<Image>>,
    abandoned: SetOnce<()>,
}

impl Session {
    pub(super) fn new(image: Image) -> Self {
        Self { image: RwLock::new(Some(image)), abandoned: SetOnce::new() }
    }

    fn with_image<T>(&self, use_it: impl FnOnce(&Image) -> T) -> io::Result<T> {
        let image = self.image.read().unwrap_or_else(PoisonError::into_inner);
        image.as_ref().filter(|_| !self.is_abandoned()).map(use_it).ok_or_else(cut_off)
    }

    /// This blocks.
    pub(super) fn size(&self) -> io::Result<u64> {
        self.with_image(Image::size)?
    }

    /// This blocks.
    pub(super) fn break_lock(&self, address: &str) -> io::Result<()> {
        self.with_image(|image| image.break_lock(address))?
    }

    pub(super) async fn run(&self, request: Request) -> io::Result<Vec<u8>> {
        self.unless_abandoned(self.with_image(|image| image.submit(request))?).await?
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
        let image = self.image.write().unwrap_or_else(PoisonError::into_inner).take();
        drop(image);
    }
}
