//! What is printed once the server listens.

use std::io::{self, Write};

use nvmeof_target::status::PortStatus;
use nvmeof_target::{Config, Nqn};

use crate::keys;

/// A script that reads only the first line must not leave us blocked on a full pipe.
const MAX_CONNECT_LINES: usize = 16;

/// Prints the `ready` line, and `nvme connect` lines to paste.
pub(crate) fn announce(
    out: &mut impl Write,
    config: &Config,
    ports: &[PortStatus],
) -> io::Result<()> {
    let describe = |port: &PortStatus| match port.down {
        None => port.address.to_string(),
        Some(_) => format!("{} (down)", port.address),
    };
    writeln!(out, "ready on {}", ports.iter().map(describe).collect::<Vec<_>>().join(", "))?;

    let paths = config.subsystems.iter().flat_map(|subsystem| {
        let serving = config.ports.iter().zip(ports).filter(|(port, _)| {
            !port.retired && port.subsystems.as_ref().is_none_or(|it| it.contains(&subsystem.nqn))
        });
        serving.map(move |(port, status)| (port, status.address, subsystem))
    });
    for (port, address, subsystem) in paths.take(MAX_CONNECT_LINES) {
        let (transport, socket) = (address.scheme(), address.socket());
        let host = match socket.ip() {
            ip if ip.is_unspecified() => {
                rustix::system::uname().nodename().to_string_lossy().into()
            }
            ip => ip.to_string(),
        };
        writeln!(
            out,
            "nvme connect -t {transport} -a {host} -s {} -n {}{}",
            socket.port(),
            quoted(&subsystem.nqn),
            keys::connect_options(config, port, subsystem)
        )?;
    }
    out.flush()
}

/// The name as one word for a shell.
fn quoted(nqn: &Nqn) -> String {
    let name = nqn.as_str();
    if name.chars().all(|it| it.is_ascii_alphanumeric() || ".:-_".contains(it)) {
        name.to_owned()
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}
