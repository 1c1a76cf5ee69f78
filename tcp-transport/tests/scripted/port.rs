//! Listening and accepting.

use nvme_proto::QueueId;
use nvmeof_tcp::Tcp;
use nvmeof_transport::host::{Connector, QueueOptions};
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
async fn a_peer_that_leaves_at_any_stage_has_closed_or_reset() {
    for (sent, reset) in [(0, false), (0, true), (100, false)] {
        let (incoming, mut peer) = accept(DEPTH).await;
        peer.send(&PLAIN.ic_request()[..sent]).await;
        if reset {
            socket2::SockRef::from(&peer.0).set_linger(Some(Default::default())).unwrap();
        }
        drop(peer);
        let error = soon(incoming.establish(&Pool::new(MIB))).await.err().unwrap();
        assert!(
            matches!((&error, reset), (Error::Closed, false) | (Error::Reset, true)),
            "{error}"
        );
    }
    // The last bytes and the end of the stream come in one wake-up.
    let (mut target, mut peer) = Target::new(PLAIN).await;
    peer.send(&PLAIN.read(1, 512).repeat(2)[..100]).await;
    drop(peer);
    assert_eq!(target.command().await.1, Ok(512));
    assert!(matches!(target.event().await, Err(Error::Closed)));
}

#[tokio::test]
async fn a_host_connects_from_where_it_is_told() {
    let mut listener = listen("tcp://127.0.0.1:0").await.unwrap();
    let (tcp, address) = (Tcp::default(), listener.address());
    let from = |source: &str, interface: &str| {
        let mut options = QueueOptions::new(QueueId::ADMIN, 2);
        (options.source, options.interface) = (source.parse().ok(), Some(interface.to_owned()));
        options
    };
    for (options, cause) in [
        (from("::1", "lo"), "another IP version"),
        (from("", "no-such-name"), "through the interface no-such-name"),
        (from("", ""), "through the interface"),
    ] {
        let error = tcp.connect(address, &options).await.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let options = from("127.0.0.9", "lo");
    tokio::select! {
        _ = tcp.connect(address, &options) => panic!("nothing has answered"),
        incoming = listener.accept() => {
            assert_eq!(incoming.unwrap().peer().socket().ip(), options.source.unwrap());
        }
    }
}

#[cfg(not(feature = "tls"))]
#[tokio::test]
async fn without_the_feature_a_host_that_wants_tls_sends_nothing() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("tcp://{}", listener.local_addr().unwrap()).parse().unwrap();
    let (name, mut options) = ("name".parse().unwrap(), QueueOptions::new(QueueId::ADMIN, 2));
    options.tls = Some(nvmeof_fabrics::psk::Psk::generated(&[1; 32], &name, &name).unwrap());
    let outcome = Tcp::default().connect(address, &options).await;
    assert!(matches!(outcome, Err(Error::Unsupported(_))));
    Peer::new(listener.accept().await.unwrap().0).expect_end().await;
}
