//! What connections allocate, counted for each test's own thread.

use std::future::poll_fn;
use std::task::Poll;

use nvme_proto::QueueId;
use nvmeof_tcp::Tcp;
use nvmeof_transport::Pool;
use nvmeof_transport::host::{Connector, QueueOptions};
use nvmeof_transport::target::{Event, Fabric, ListenOptions};
use test_support::Counting;

use crate::peer::*;
use crate::setup::*;

#[global_allocator]
static HEAP: Counting = Counting::new();

pub(crate) fn live_bytes() -> isize {
    HEAP.thread_bytes()
}

#[tokio::test]
async fn an_idle_connection_holds_no_receive_buffer() {
    let mut connections = Vec::with_capacity(50);
    let mut before = 0;
    for _ in 0..50 {
        let (mut target, mut peer) = Target::new(PLAIN).await;
        peer.send(&PLAIN.write_in_capsule(1, &[7; 4096])).await;
        let (tag, _) = target.command().await;
        target.succeed(tag, 1, None);
        target.flush().await;
        assert!(poll_once(|cx| target.0.poll_event(cx)).await.is_pending());
        connections.push((target, peer));
        if connections.len() == 1 {
            before = live_bytes();
        }
    }
    let each = (live_bytes() - before) / 49;
    assert!((100..4096).contains(&each), "{each} bytes");
}

/// OpenSSL allocates for itself, but all that it keeps after a handshake is two AES keys.
#[cfg(feature = "tls")]
#[tokio::test]
async fn an_idle_connection_with_tls_holds_no_buffer_either() {
    use crate::tls;

    let (mut listener, _) = tls::listen(&tls::key(32)).await;
    let (tcp, mut connections) = (Tcp::default(), Vec::with_capacity(20));
    let mut before = 0;
    for _ in 0..20 {
        let (host, target) =
            tls::connect_with(&tcp, &mut *listener, Some(tls::psk(&tls::key(32)))).await;
        let (mut host, mut target) = (host.unwrap(), target.unwrap());
        for _ in 0..2 {
            host.submit(READ, 1, &[0; 4096]).await;
            let (tag, _) = target.command().await;
            target.succeed(tag, 1, payload(&[7; 4096]));
            target.flush().await;
            host.response().await.unwrap();
        }
        assert!(poll_once(|cx| target.0.poll_event(cx)).await.is_pending());
        assert!(poll_once(|cx| host.0.poll_response(cx)).await.is_pending());
        connections.push((host, target));
        if connections.len() == 1 {
            before = live_bytes();
        }
    }
    let both_ends = (live_bytes() - before) / 19;
    assert!((100..8192).contains(&both_ends), "{both_ends} bytes");
}

#[tokio::test]
async fn neither_side_allocates_in_the_steady_state() {
    let pool = Pool::new(16 * MIB);
    let buffer = |length| pool.quota().try_acquire(length).unwrap().into_buffer();
    let tcp = Tcp::default().with_header_digest(true).with_data_digest(true);
    let address = "tcp://127.0.0.1:0".parse().unwrap();
    let mut listener = tcp.listen(address, &ListenOptions::default()).await.unwrap();
    let mut options = QueueOptions::new(QueueId(1), DEPTH);
    options.capsule_data_size = 4096;
    let (mut host, target) = tokio::try_join!(tcp.connect(listener.address(), &options), async {
        listener.accept().await?.establish(&pool).await
    })
    .unwrap();
    let mut target = Target(target);

    let mut round = async |mix: &[(u8, usize)]| {
        for (id, &(opcode, length)) in (0..).zip(mix) {
            host.submit(entry(opcode, id), buffer(length));
        }
        let (mut outstanding, mut ids) = (mix.len(), [0; DEPTH as usize]);
        soon(poll_fn(|cx| {
            while let Poll::Ready(event) = target.0.poll_event(cx) {
                let (tag, data) = match event.unwrap() {
                    Event::Command { tag, entry, length, .. } => {
                        ids[usize::from(tag.0)] = entry.command_id().0;
                        let data = buffer(length.unwrap() as usize);
                        match entry.opcode().0 {
                            READ => (tag, Some(data.into())),
                            _ if target.0.fetch(tag, data).is_some() => (tag, None),
                            _ => continue,
                        }
                    }
                    Event::Data { tag, data: Ok(_), .. } => (tag, None),
                    other => panic!("{other:?}"),
                };
                target.succeed(tag, ids[usize::from(tag.0)], data);
            }
            while let Poll::Ready(response) = host.poll_response(cx) {
                assert!(response.unwrap().completion.status().is_success());
                outstanding -= 1;
            }
            let _ = (target.0.poll_flush(cx), host.poll_flush(cx));
            if outstanding == 0 { Poll::Ready(()) } else { Poll::Pending }
        }))
        .await;
    };
    let mix = [(READ, 4096), (WRITE, 4096), (READ, 65536), (WRITE, 65536)];
    round(&mix.repeat(8)).await;
    // The first time that a PDU is split, or a batch is larger, may come at any round.
    let mut allocating_rounds = 0;
    for _ in 0..200 {
        let before = HEAP.thread_allocations();
        round(&mix).await;
        allocating_rounds += usize::from(HEAP.thread_allocations() != before);
    }
    assert!(allocating_rounds <= 4, "{allocating_rounds} rounds allocated");
}
