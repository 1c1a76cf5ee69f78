//! The controllers that mDNS finds.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use nvmeof_discovery::mdns::{self, Browser, Event, Refusal};
use nvmeof_host::discovery::Service;
use nvmeof_transport::Address;

use crate::Result;

const MAX_REFUSED: usize = 64;

pub(super) struct Announced {
    browser: Browser,
    refused: BTreeMap<String, Refusal>,
}

impl Announced {
    pub(super) fn start(interface: &Option<String>) -> Result<Self> {
        let browser = match interface.as_slice() {
            [] => Browser::start_everywhere(),
            interfaces => Browser::start(interfaces),
        };
        Ok(Self { browser: browser.map_err(|error| error.to_string())?, refused: BTreeMap::new() })
    }

    pub(super) async fn listen(&mut self, time: Duration) -> Result<()> {
        let listening = async {
            loop {
                self.changed().await?;
            }
        };
        tokio::time::timeout(time, listening).await.unwrap_or(Ok(()))
    }

    /// Dropping the future loses nothing.
    pub(super) async fn changed(&mut self) -> Result<()> {
        // The browser knows no runtime, so a flood of events would otherwise starve the timers.
        tokio::task::yield_now().await;
        match self.browser.next().await.map_err(|error| error.to_string())? {
            Event::Found(service) | Event::Gone(service) => _ = self.refused.remove(&service.name),
            Event::Refused { name, cause, .. } if self.refused.len() < MAX_REFUSED => {
                self.refused.insert(name, cause);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &mdns::Service> {
        self.browser.services()
    }

    pub(super) fn refused(&self) -> impl Iterator<Item = (&String, &Refusal)> {
        self.refused.iter()
    }

    /// Responders list all of a machine's addresses, whether or not the port listens on them. So
    /// only those of the best kind are asked: IPv4, else IPv6, else link-local IPv6.
    pub(super) fn controllers(&self) -> Vec<Service> {
        let kind = |address: &SocketAddr| match address {
            SocketAddr::V4(_) => None,
            SocketAddr::V6(address) => Some(address.ip().is_unicast_link_local()),
        };
        let mut controllers = Vec::new();
        for service in self.services() {
            let best = service.addresses.chunk_by(|a, b| kind(a) == kind(b)).take(1).flatten();
            let urls = best.map(|&socket| Address::new(service.protocol.transport_type(), socket));
            controllers.extend(urls.map(|url| Service::new(url, service.nqn.clone())));
        }
        controllers
    }
}
