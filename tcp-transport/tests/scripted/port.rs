//! Listening and accepting.

use nvmeof_tcp::Tcp;
use nvmeof_transport::target::{Fabric, ListenOptions, Listener};
use nvmeof_transport::{Error, Pool};
use tokio::net::TcpStream;

use crate::peer::*;
use crate::setup::*;

async fn listen(url: &str) -> Result<Box<dyn Listener>, Error> {
    Tcp::default().listen(url.parse().unwrap(), &ListenOptions::default()).await
}

#[tokio::test]
async fn the_ipv6_wildcard_leaves_ipv4_free_and_queues_know_their_real_address() {
    let v6 = listen("tcp://[::]:0").await.unwrap();
    let port = v6.address().socket().port();
    // Another test may have this port number on 127.0.0.1, so the IPv4 side uses its own address.
    let v4 = listen(&format!("tcp://127.0.0.2:{port}")).await.unwrap();
    for (mut listener, ip) in [(v4, "127.0.0.2"), (v6, "[::1]")] {
        let mut peer = Peer::new(TcpStream::connect(format!("{ip}:{port}")).await.unwrap());
        peer.send(&PLAIN.ic_request()).await;
        let incoming = listener.accept().await.unwrap();
        assert_eq!(incoming.peer().socket(), peer.0.local_addr().unwrap());
        let info = incoming.establish(&Pool::new(MIB)).await.unwrap().info();
        assert_eq!(info.local.to_string(), format!("tcp://{ip}:{port}"));
    }
}

#[tokio::test]
async fn a_missing_address_is_down_but_a_taken_one_is_not() {
    assert!(matches!(listen("tcp://192.0.2.1:0").await, Err(Error::Down(_))));
    let first = listen("tcp://127.0.0.1:0").await.unwrap();
    assert!(matches!(listen(&first.address().to_string()).await, Err(Error::Io(_))));
}

#[tokio::test]
async fn a_port_reopens_while_its_old_connections_linger() {
    let mut listener = listen("tcp://127.0.0.3:0").await.unwrap();
    let address = listener.address();
    let peer = Peer::new(TcpStream::connect(address.socket()).await.unwrap());
    drop((listener.accept().await.unwrap(), listener));
    peer.expect_end().await;
    assert_eq!(listen(&address.to_string()).await.unwrap().address(), address);
}

#[tokio::test]
async fn a_peer_that_leaves_at_any_stage_is_just_closed() {
    for (sent, reset) in [(0, false), (0, true), (100, false)] {
        let (incoming, mut peer) = accept(DEPTH).await;
        peer.send(&PLAIN.ic_request()[..sent]).await;
        if reset {
            socket2::SockRef::from(&peer.0).set_linger(Some(Default::default())).unwrap();
        }
        drop(peer);
        assert!(matches!(soon(incoming.establish(&Pool::new(MIB))).await, Err(Error::Closed)));
    }
    // The last bytes and the end of the stream come in one wake-up.
    let (mut target, mut peer) = Target::new(PLAIN).await;
    peer.send(&PLAIN.read(1, 512).repeat(2)[..100]).await;
    drop(peer);
    assert_eq!(target.command().await.1, Ok(512));
    assert!(matches!(target.event().await, Err(Error::Closed)));
}
