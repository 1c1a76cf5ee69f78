//! Making requests of a running server.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use crate::api::status::{Pool, Status, Volume};
use crate::api::{About, Change, HostEntry, Outcome, Refusal, Serve, VolumeChange};
use crate::schema::{Namespace, Patch, Port, Subsystem, Value, VolumePath};
use crate::{Address, Error, Name, Nqn, Nsid, Provisioning, socket};

/// A server, by its admin socket. It needs a tokio runtime.
///
/// Each request has a connection of its own, so a client outlasts a restart of the server. None has
/// a time limit, and a change that the server has taken on is finished even if its future is dropped.
#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
    is_dry_run: bool,
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The server said no.
    #[error(transparent)]
    Refused(Refusal),
    /// The server on this socket gave no answer that makes sense. A change may have been made.
    #[error("no answer from the server on {path}: {1}", path = .0.display())]
    NoAnswer(PathBuf, Error),
}

impl Client {
    /// Fails if nothing listens on `socket`, or if this user may not use it.
    pub async fn connect(socket: impl Into<PathBuf>) -> io::Result<Self> {
        let path = socket.into();
        socket::connect(&path).await.map(|_| Self { socket: path, is_dry_run: false })
    }

    /// A client whose requests are checked and say what they would do, but change nothing.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self { is_dry_run: true, ..self.clone() }
    }

    /// Which server it is.
    pub async fn about(&self) -> Result<About, ClientError> {
        self.ask(Method::GET, "server", None).await
    }

    /// What it is doing. Rates are measured for `interval`, from zero for none to a minute.
    pub async fn status(&self, interval: Duration) -> Result<Status, ClientError> {
        self.ask(Method::GET, &format!("status?interval={}", interval.as_secs_f64()), None).await
    }

    /// The ports in force.
    pub async fn ports(&self) -> Result<Vec<Port>, ClientError> {
        self.ask(Method::GET, "ports", None).await
    }

    /// The subsystems in force. Each namespace has its `nsid` and `ana_group`.
    pub async fn subsystems(&self) -> Result<Vec<Subsystem>, ClientError> {
        self.ask(Method::GET, "subsystems", None).await
    }

    /// The namespaces of one subsystem.
    pub async fn namespaces(&self, subsystem: &Nqn) -> Result<Vec<Namespace>, ClientError> {
        self.ask(Method::GET, &namespaces(subsystem), None).await
    }

    /// The hosts that have access or keys.
    pub async fn hosts(&self) -> Result<Vec<HostEntry>, ClientError> {
        self.ask(Method::GET, "hosts", None).await
    }

    /// Its pools and their volumes, measured now.
    pub async fn pools(&self) -> Result<Vec<Pool>, ClientError> {
        self.ask(Method::GET, "pools", None).await
    }

    /// One port. This and the other requests for one item are refused if there is no such item.
    pub async fn port(&self, url: Address) -> Result<Port, ClientError> {
        self.ask(Method::GET, &port(&url), None).await
    }

    /// One subsystem.
    pub async fn subsystem(&self, nqn: &Nqn) -> Result<Subsystem, ClientError> {
        self.ask(Method::GET, &subsystem(nqn), None).await
    }

    /// One namespace.
    pub async fn namespace(&self, subsystem: &Nqn, nsid: Nsid) -> Result<Namespace, ClientError> {
        self.ask(Method::GET, &format!("{}/{nsid}", namespaces(subsystem)), None).await
    }

    /// One host.
    pub async fn host(&self, nqn: &Nqn) -> Result<HostEntry, ClientError> {
        self.ask(Method::GET, &host(nqn), None).await
    }

    /// One pool, measured now.
    pub async fn pool(&self, name: &Name) -> Result<Pool, ClientError> {
        self.ask(Method::GET, &format!("pools/{name}"), None).await
    }

    /// One volume or snapshot, measured now.
    pub async fn volume(&self, path: &VolumePath) -> Result<Volume, ClientError> {
        self.ask(Method::GET, &volume(path), None).await
    }

    /// Has it make, resize or delete a volume or a snapshot.
    pub async fn change_volume(&self, change: &VolumeChange) -> Result<Outcome, ClientError> {
        let (method, route, body) = volume_request(change);
        self.ask(method, &route, body).await
    }

    /// Has it apply its file again.
    pub async fn reload(&self) -> Result<Outcome, ClientError> {
        self.ask(Method::POST, "reload", None).await
    }

    /// Has it hand all over to `program`, whose path must be absolute, or else to the program that
    /// now has the running one's path. After a refusal the running one carries on.
    pub async fn upgrade(&self, program: Option<&Path>) -> Result<Outcome, ClientError> {
        let body = program.map(|path| json!({ "program": path.to_path_buf().write() }));
        self.ask(Method::POST, "upgrade", body).await
    }

    /// Has it edit its file and apply the result, or else leave both as they are.
    pub async fn change(&self, change: &Change) -> Result<Outcome, ClientError> {
        let (method, route, body) = request(change);
        self.ask(method, &route, body).await
    }

    /// Says that this is the disk that its hosts mean, after it has changed or lost writes.
    pub async fn accept(&self, subsystem: &Nqn, nsid: Nsid) -> Result<Outcome, ClientError> {
        self.ask(Method::POST, &format!("{}/{nsid}/accept", namespaces(subsystem)), None).await
    }

    /// Closes the controllers of `host`, or `only` those of one subsystem. It may connect again.
    pub async fn disconnect(&self, host: &Nqn, only: Option<&Nqn>) -> Result<Outcome, ClientError> {
        let only = only.map(|it| format!("?subsystem={}", segment(it))).unwrap_or_default();
        self.ask(Method::POST, &format!("hosts/{}/disconnect{only}", segment(host)), None).await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
        body: Option<Json>,
    ) -> Result<T, ClientError> {
        let mut target = format!("/v1/{route}");
        if self.is_dry_run && method != Method::GET {
            target += if route.contains('?') { "&dry_run=true" } else { "?dry_run=true" };
        }
        let exchange = async {
            let request = Request::builder().method(method).uri(target);
            let request =
                request.header("host", "localhost").header("content-type", "application/json");
            let request = request.body(body.map(|it| it.to_string()).unwrap_or_default())?;
            let stream = TokioIo::new(socket::connect(&self.socket).await?);
            let (mut sender, connection) = http1::handshake(stream).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            let answer: Json = serde_json::from_slice(&body.collect().await?.to_bytes())?;
            Ok(match head.status.is_success() {
                true => Ok(T::deserialize(answer)?),
                false => Err(ClientError::Refused(Refusal::deserialize(&answer["error"])?)),
            })
        };
        exchange.await.map_err(|cause| ClientError::NoAnswer(self.socket.clone(), cause))?
    }
}

fn request(change: &Change) -> (Method, String, Option<Json>) {
    fn body<T>(patch: &Patch<T>) -> Option<Json> {
        Some(patch.settings.clone().into())
    }
    match change {
        Change::SetPort(url, patch) => (Method::PUT, port(url), body(patch)),
        Change::SetAnaStates(url, all) => (Method::PUT, port(url) + "/ana", Some(all.write())),
        Change::RemovePort(url) => (Method::DELETE, port(url), None),
        Change::SetSubsystem(nqn, patch) => (Method::PUT, subsystem(nqn), body(patch)),
        Change::RemoveSubsystem { nqn, force } => {
            (Method::DELETE, format!("{}?force={force}", subsystem(nqn)), None)
        }
        Change::SetNamespace { subsystem, nsid, patch } => match nsid {
            Some(nsid) => (Method::PUT, format!("{}/{nsid}", namespaces(subsystem)), body(patch)),
            None => (Method::POST, namespaces(subsystem), body(patch)),
        },
        Change::RemoveNamespace { subsystem, nsid, force } => {
            (Method::DELETE, format!("{}/{nsid}?force={force}", namespaces(subsystem)), None)
        }
        Change::SetHost(nqn, patch) => (Method::PUT, host(nqn), body(patch)),
        Change::RemoveHost(nqn) => (Method::DELETE, host(nqn), None),
        Change::SetAccess { subsystem: of, host: nqn, allowed } => {
            let method = if *allowed { Method::PUT } else { Method::DELETE };
            (method, format!("{}/{}", subsystem(of), host(nqn)), None)
        }
    }
}

fn volume_request(change: &VolumeChange) -> (Method, String, Option<Json>) {
    let route = volume(change.volume());
    let served = |mut body: Json, serve: &Option<Serve>| {
        if let Some(Serve { subsystem, hosts }) = serve {
            (body["subsystem"], body["hosts"]) = (subsystem.write(), hosts.write());
        }
        Some(body)
    };
    match change {
        VolumeChange::Create { size, provisioning, serve, .. } => {
            let body = json!({ "size": size, "reserve": *provisioning == Provisioning::Reserved });
            (Method::PUT, route, served(body, serve))
        }
        VolumeChange::Resize { size, force, .. } => {
            (Method::POST, format!("{route}/resize?force={force}"), Some(json!({ "size": size })))
        }
        VolumeChange::Snapshot(_) => (Method::PUT, route, None),
        VolumeChange::Clone { source, serve, .. } => {
            (Method::PUT, route, served(json!({ "from": source.write() }), serve))
        }
        VolumeChange::Delete { force, .. } => {
            (Method::DELETE, format!("{route}?force={force}"), None)
        }
    }
}

fn port(url: &Address) -> String {
    format!("ports/{}/{}", url.scheme(), segment(url.authority()))
}

fn host(nqn: &Nqn) -> String {
    format!("hosts/{}", segment(nqn))
}

fn volume(path: &VolumePath) -> String {
    format!("pools/{}/volumes/{}", path.pool, path.name)
}

fn subsystem(nqn: &Nqn) -> String {
    format!("subsystems/{}", segment(nqn))
}

fn namespaces(nqn: &Nqn) -> String {
    subsystem(nqn) + "/namespaces"
}

fn segment(name: impl Display) -> String {
    utf8_percent_encode(&name.to_string(), NON_ALPHANUMERIC).to_string()
}
