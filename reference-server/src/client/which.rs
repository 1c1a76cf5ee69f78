//! Finding a running server.

use std::io::ErrorKind::{ConnectionRefused, NotFound, PermissionDenied};
use std::path::{Path, PathBuf};
use std::{fs, iter};

use nvmeof_admin::api::SOCKET_NAME;
use nvmeof_admin::file::Source;
use nvmeof_admin::{Client, Error};

use crate::places::{self, PACKAGED_CONFIG, PACKAGED_STATE_DIR};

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
            misses.push(match Client::connect(socket).await {
                Ok(client) if self.is_meant(&client).await? => return Ok(client),
                Ok(_) => format!("the one on {name} has another configuration"),
                Err(cause) => match cause.kind() {
                    PermissionDenied => format!("{name} is only for the server's user and root"),
                    NotFound | ConnectionRefused => format!("nothing listens on {name}"),
                    _ => format!("{name}: {cause}"),
                },
            });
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
        let running = client.about().await?.config.and_then(|path| fs::canonicalize(path).ok());
        Ok(running.is_some() && running == fs::canonicalize(meant).ok())
    }
}

fn socket_named_in(source: &Source) -> Option<PathBuf> {
    let in_state_dir = || Some(source.path_setting("state_dir")?.join(SOCKET_NAME));
    source.path_setting("admin_socket").or_else(in_state_dir)
}
