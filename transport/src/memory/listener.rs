//! Ports, and the connections that wait on them.

use std::sync::Arc;

use async_trait::async_trait;
use nvmeof_fabrics::psk::Psk;
use tokio::sync::{mpsc, oneshot};

use super::delay::Chance;
use super::link::Link;
use super::target_queue::TargetQueue;
use crate::target::{Incoming, Listener, Queue, TlsPolicy, TlsSource};
use crate::{Address, Error, Pool};

pub(super) struct Request {
    pub(super) link: Arc<Link>,
    pub(super) chance: Chance,
    pub(super) key: Option<Psk>,
    pub(super) established: oneshot::Sender<()>,
}

pub(super) struct MemoryListener {
    pub(super) address: Address,
    pub(super) max_depth: u16,
    pub(super) tls: Option<Arc<dyn TlsSource>>,
    pub(super) requests: mpsc::UnboundedReceiver<Request>,
}

#[async_trait]
impl Listener for MemoryListener {
    fn address(&self) -> Address {
        self.address
    }

    async fn accept(&mut self) -> Result<Box<dyn Incoming>, Error> {
        match self.requests.recv().await {
            Some(request) => Ok(Box::new(MemoryIncoming {
                request,
                max_depth: self.max_depth,
                tls: self.tls.clone(),
            })),
            None => Err(Error::Down("the in-memory fabric was dropped".to_owned())),
        }
    }
}

struct MemoryIncoming {
    request: Request,
    max_depth: u16,
    tls: Option<Arc<dyn TlsSource>>,
}

#[async_trait(?Send)]
impl Incoming for MemoryIncoming {
    fn peer(&self) -> Address {
        self.request.link.peer
    }

    async fn establish(self: Box<Self>, _: &Pool) -> Result<Box<dyn Queue>, Error> {
        let Request { link, chance, key, established } = self.request;
        self.tls.as_ref().map_or(TlsPolicy::Off, |tls| tls.policy()).check(key.is_some())?;
        if let (Some(tls), Some(key)) = (&self.tls, &key)
            && !tls.keys(key.identity()).map_err(Error::Tls)?.contains(key)
        {
            return Err(Error::Tls(format!("the host has another key for {}", key.identity())));
        }
        established.send(()).map_err(|()| Error::Closed)?;
        Ok(Box::new(TargetQueue::new(link, self.max_depth, chance)))
    }
}
