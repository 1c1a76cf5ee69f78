//! Finding a running server, and making requests of it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, iter};

use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use toml::de::DeTable;

use crate::Error;
use crate::admin::socket;
use crate::places::{self, PACKAGED_CONFIG, PACKAGED_STATE_DIR, SOCKET_NAME};
use crate::refusal::Kind;
use crate::settings::Source;

/// Which server is meant.
#[derive(clap::Args)]
#[command(next_help_heading = "Which server (by default this user's, or else the packaged one)")]
pub(crate) struct Which {
    /// The one that was started with this file
    #[arg(long, global = true, value_name = "FILE", conflicts_with_all = ["state_dir", "socket"])]
    config: Option<PathBuf>,

    /// The one with this state directory
    #[arg(long, global = true, value_name = "DIR", conflicts_with = "socket")]
    state_dir: Option<PathBuf>,

    /// The one with this admin socket
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
}

impl Which {
    pub(super) async fn find(&self) -> Result<Client, Error> {
        let mut misses = Vec::new();
        for socket in self.candidates()? {
            let name = socket.display().to_string();
            match socket::connect(&socket).await {
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                    misses.push(format!("{name} is only for the server's user and root"));
                }
                Err(cause)
                    if matches!(
                        cause.kind(),
                        ErrorKind::NotFound | ErrorKind::ConnectionRefused
                    ) =>
                {
                    misses.push(format!("nothing listens on {name}"));
                }
                Err(cause) => misses.push(format!("{name}: {cause}")),
                Ok(_) => match Client(socket) {
                    client if self.is_meant(&client).await? => return Ok(client),
                    _ => misses.push(format!("the one on {name} has another configuration")),
                },
            }
        }
        let is_named = self.config.is_some() || self.state_dir.is_some() || self.socket.is_some();
        let advice =
            if is_named { "" } else { "; name one with --config, --state-dir or --socket" };
        Err(format!("cannot reach a server: {}{advice}", misses.join(", and ")).into())
    }

    /// Where its socket may be, the likeliest first. Each is worked out only if it is needed.
    fn candidates(&self) -> Result<Box<dyn Iterator<Item = PathBuf>>, Error> {
        let named = match &self.config {
            Some(path) => socket_named_in(&Source::read(path)?),
            None => self.socket.clone().or(self.state_dir.as_ref().map(|it| it.join(SOCKET_NAME))),
        };
        if let Some(named) = named {
            return Ok(Box::new(iter::once(named)));
        }
        let own = places::default_state_dir().ok().map(|directory| directory.join(SOCKET_NAME));
        let packaged = iter::once_with(|| {
            let source = Source::read(PACKAGED_CONFIG.as_ref()).ok();
            let named = source.as_ref().and_then(socket_named_in);
            named.unwrap_or_else(|| Path::new(PACKAGED_STATE_DIR).join(SOCKET_NAME))
        });
        Ok(Box::new(own.into_iter().chain(packaged)))
    }

    /// Several files can lead to one socket, and a change must not land in another of them.
    async fn is_meant(&self, client: &Client) -> Result<bool, Error> {
        let Some(meant) = &self.config else { return Ok(true) };
        let server = client.get("server").await?;
        let running = server["config"].as_str().and_then(|path| fs::canonicalize(path).ok());
        Ok(running.is_some() && running == fs::canonicalize(meant).ok())
    }
}

/// Errors elsewhere in the file are passed over, so that `reload` can reach the server with them.
fn socket_named_in(source: &Source) -> Option<PathBuf> {
    let (root, _) = DeTable::parse_recoverable(&source.text);
    let path = |name| Some(source.directory().join(root.get_ref().get(name)?.get_ref().as_str()?));
    path("admin_socket").or_else(|| Some(path("state_dir")?.join(SOCKET_NAME)))
}

/// A server, by its socket.
pub(super) struct Client(PathBuf);

impl Client {
    pub(super) async fn get(&self, route: &str) -> Result<Value, Error> {
        self.send(Method::GET, route, &Value::Null).await
    }

    pub(super) async fn send(
        &self,
        method: Method,
        route: &str,
        body: &Value,
    ) -> Result<Value, Error> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = Request::builder().method(method).uri(format!("/v1/{route}"));
        let request =
            request.header("host", "localhost").header("content-type", "application/json");
        let answer = self.exchange(request.body(body)?).await;
        let (is_done, answer) = answer.map_err(|cause| {
            format!("no answer from the server on {}: {cause}", self.0.display())
        })?;
        if is_done {
            return Ok(answer);
        }
        let message = answer["error"]["message"].as_str().unwrap_or("the server gave no reason");
        let needs_force = answer["error"]["code"] == Kind::NeedsForce.code().1;
        Err(format!("{message}{}", if needs_force { "; use --force to go ahead" } else { "" })
            .into())
    }

    async fn exchange(&self, request: Request<String>) -> Result<(bool, Value), Error> {
        let stream = TokioIo::new(socket::connect(&self.0).await?);
        let (mut sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head.status.is_success(), serde_json::from_slice(&body.collect().await?.to_bytes())?))
    }
}
