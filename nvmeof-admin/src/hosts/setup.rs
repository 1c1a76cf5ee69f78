//! The script that makes a Linux host connect, now and at each boot.

use std::fmt::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use nvmeof_fabrics::psk::{Derivation, IdentityVersion};
use nvmeof_target::security::{ConfiguredKey, DhchapKey, HostConfig};

use super::Keys;
use super::paths::{self, Channel, Path};
use crate::plain::shell_word;
use crate::{Client, Error, Nqn, Uuid};

/// What a server cannot know about a host.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SetupOptions {
    /// Where the host finds the ports that listen on all addresses. It is needed if the server has
    /// several.
    pub addresses: Vec<IpAddr>,
    /// The host's interface for link-local addresses, or `OURS=THEIRS` for those on one of ours.
    pub interfaces: Vec<String>,
    /// Options for its kernel, like `nr_io_queues=4`.
    pub options: Vec<String>,
    /// What its service is called. By default that is particular to the server.
    pub name: Option<String>,
}

/// All that one host needs. `Debug` leaves the script out.
#[non_exhaustive]
pub struct Setup {
    /// What to run on the host as root, with any POSIX shell.
    pub script: String,
    /// Whether that holds keys.
    pub has_keys: bool,
    /// Lines for a person to read.
    pub warnings: Vec<String>,
}

impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("warnings", &self.warnings).finish_non_exhaustive()
    }
}

/// Writes the script that gives `host` its keys and a controller on each of its paths.
///
/// It needs no discovery, for which nvme-cli 2 cannot authenticate. Run again, it adds new paths,
/// and gives new keys to the controllers that are there.
pub async fn setup(client: &Client, host: &Nqn, options: &SetupOptions) -> Result<Setup, Error> {
    let keys = Keys::in_force(client, host).await?;
    let host = keys.map_or_else(|| HostConfig::new(host.clone()), |keys| keys.config);
    let (subsystems, mut ports) = (client.subsystems().await?, client.ports().await?);
    let status = client.status(Duration::ZERO).await?;
    if ports.len() != status.ports.len() {
        return Err("the server's ports are changing; try again".into());
    }
    for (port, status) in ports.iter_mut().zip(&status.ports) {
        if port.listen.socket().port() == 0 {
            port.listen = status.address;
        }
    }
    let mut warnings = Vec::new();
    let paths =
        paths::find(&host, &subsystems, &ports, options, &paths::own_addresses, &mut warnings)?;
    if paths.iter().any(|path| path.channel == Channel::Concatenated) {
        warnings.push(
            "it has no tls_key, so a port that requires TLS needs a kernel with `concat`".into(),
        );
    }
    let name = match (&options.name, status.discovery.nqn) {
        (Some(name), _) => name.clone(),
        (None, server) => {
            let server = server.ok_or("the server is starting; try again")?;
            let digest = Uuid::new_v5(&Uuid::NAMESPACE_OID, server.as_str().as_bytes());
            format!("nvmeof-{:08x}", digest.as_fields().0)
        }
    };
    let script = script(&host, &paths, &name, &options.options)?;
    Ok(Setup { script, has_keys: host.has_key(), warnings })
}

fn script(
    host: &HostConfig,
    paths: &[Path],
    name: &str,
    options: &[String],
) -> Result<String, Error> {
    let is_word = |text: &str, marks: &str| {
        text.starts_with(|it: char| it.is_ascii_alphanumeric())
            && text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
    };
    if !is_word(name, "-_") {
        return Err(format!("{name:?} cannot name a service; use letters, digits, - and _").into());
    }
    if let Some(option) = options.iter().find(|it| !is_word(it, "-_=.:%")) {
        return Err(format!("{option:?} is not an option like nr_io_queues=4").into());
    }
    let mut names =
        paths.iter().flat_map(|it| [it.subsystem.as_str(), &it.traddr]).chain([host.nqn.as_str()]);
    if let Some(name) = names.find(|name| name.contains(',')) {
        return Err(format!("Linux cannot use {name}, since it has a comma").into());
    }

    let text = |key: &Option<DhchapKey>| key.as_ref().map(|it| it.to_text().expose().to_owned());
    // A path that is given up stays away until the next boot, and the last one takes the disk along.
    let options = ["ctrl_loss_tmo=-1"].into_iter().chain(options.iter().map(String::as_str));
    let mut connect = String::new();
    for (variable, value) in [
        ("host", host.nqn.to_string()),
        ("dhchap_secret", text(&host.dhchap_key).unwrap_or_default()),
        ("dhchap_ctrl_secret", text(&host.dhchap_ctrl_key).unwrap_or_default()),
        ("options", Vec::from_iter(options).join(",")),
    ] {
        writeln!(connect, "{variable}={}", shell_word(&value))?;
    }
    write!(connect, "\n{}", include_str!("connect.sh"))?;
    for paths in paths.chunk_by(|a, b| a.subsystem == b.subsystem) {
        let subsystem = &paths[0].subsystem;
        writeln!(connect, "\nsubsystem {}", shell_word(subsystem.as_str()))?;
        let has_tls = paths.iter().any(|path| path.channel == Channel::Tls);
        if let Some(key) = host.tls_key.as_ref().filter(|_| has_tls) {
            // With version 0 a new key has the identity of the old, and so takes its place.
            let psk = key.derive(&host.nqn, subsystem, IdentityVersion::V0, Derivation::Rfc)?;
            let (identity, key) =
                (psk.identity().as_str(), ConfiguredKey::new(psk.expose())?.to_text());
            writeln!(connect, "tls_key {} {}", shell_word(identity), shell_word(key.expose()))?;
        }
        for Path { address, traddr, channel, .. } in paths {
            let (transport, port) = (address.scheme(), address.socket().port());
            let channel = match channel {
                Channel::Plain => "",
                Channel::Tls => " tls",
                Channel::Concatenated => " concat",
            };
            writeln!(connect, "path {transport} {} {port}{channel}", shell_word(traddr))?;
        }
    }

    let node = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let node = if is_word(&node, "-_.") { &node } else { "a server" };
    let tlshd =
        if paths.iter().all(|it| it.channel == Channel::Plain) { "" } else { " tlshd.service" };
    let values = [
        ("NAME", name),
        ("SERVER", node),
        ("TLSHD", tlshd),
        ("HOST", &shell_word(host.nqn.as_str())),
        ("CONNECT", &connect),
    ];
    // In one pass, so that no name is taken for a placeholder.
    let fill = |part| values.iter().find(|it| it.0 == part).map_or(part, |it| it.1);
    Ok(include_str!("install.sh").split('@').map(fill).collect())
}
