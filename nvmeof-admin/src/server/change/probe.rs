//! Finding out, without listening, whether new ports could.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use tokio::net::TcpSocket;

use crate::Error;
use crate::schema::Settings;

/// Fails for a new TCP port whose address another program has, or that this user may not take.
pub(super) fn ports(old: &Settings, new: &Settings) -> Result<(), Error> {
    for address in new.ports.iter().map(|it| it.listen).filter(|it| it.scheme() == "tcp") {
        // This server would be in its own way.
        if old.ports.iter().any(|it| it.listen.socket().port() == address.socket().port()) {
            continue;
        }
        // An address that is not there yet makes a port that is down, which is allowed.
        if let Err(cause) = bind(address.socket())
            && matches!(cause.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied)
        {
            return Err(format!("cannot listen on {address}: {cause}").into());
        }
    }
    Ok(())
}

fn bind(address: SocketAddr) -> io::Result<()> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, true)?;
    }
    socket.bind(address)
}
