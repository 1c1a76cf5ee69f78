//! The target with a host that breaks the rules.

use nvmeof_transport::{Error, Pool};

use crate::peer::*;
use crate::setup::*;

async fn expect_termination(mut target: Target, mut peer: Peer, pdu: &[u8], fes: u8, fei: u32) {
    // The bytes behind the bad PDU stay unread, which must not turn the close into a reset.
    let stream = [pdu, &[0; 300_000]].concat();
    let host = async {
        peer.send(&stream).await;
        peer.expect(&termination(3, fes, fei, header_of(pdu))).await;
        peer.expect_end().await;
    };
    tokio::join!(host, async {
        assert!(matches!(target.event().await, Err(Error::Protocol(_))));
        target.close().await;
    });
}

#[tokio::test]
async fn a_bad_first_pdu_is_told_why() {
    for (pdu, fes, fei) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), 1, 0),
        (PLAIN.read(1, 512), 2, 0),
        (patched(PLAIN.ic_request(), 2, 24), 1, 2),
        (patched(PLAIN.ic_request(), 4, 132), 1, 4),
        (patched(PLAIN.ic_request(), 8, 1), 6, 8),
        (patched(PLAIN.ic_request(), 10, 32), 1, 10),
    ] {
        let (incoming, mut peer) = accept(DEPTH).await;
        peer.send(&pdu).await;
        let pool = Pool::new(MIB);
        let (result, ()) = tokio::join!(incoming.establish(&pool), async {
            peer.expect(&termination(3, fes, fei, header_of(&pdu))).await;
            peer.expect_end().await;
        });
        assert!(matches!(result, Err(Error::Protocol(_))));
    }
}

#[tokio::test]
async fn each_bad_pdu_gets_its_termination_request() {
    let data = vec![7; MIB + 4];
    for (pdu, fes, fei) in [
        (patched(PLAIN.read(2, 512), 0, 0x0c), 1, 0),
        (PLAIN.response(1, 0), 1, 0),
        (DIGESTS.read(2, 512), 1, 1),
        (patched(PLAIN.read(2, 512), 2, 24), 1, 2),
        (patched(PLAIN.write_in_capsule(2, b"data"), 3, 8), 1, 3),
        (patched(PLAIN.read(2, 512), 4, 8), 1, 4),
        (PLAIN.ic_request(), 2, 0),
        (PLAIN.write_in_capsule(2, &data[..16388]), 5, 0),
        // Command 1, with tag 0, has been asked for 8192 bytes. Tag 1 is a read.
        (PLAIN.h2c_data(0, 9, 0, 0, &data[..4096]), 1, 8),
        (PLAIN.h2c_data(0, 1, 1, 0, &data[..4096]), 1, 10),
        (PLAIN.h2c_data(0, 1, 0xffff, 0, &data[..4096]), 1, 10),
        (PLAIN.h2c_data(LAST, 1, 0, 4096, &data[..4096]), 1, 12),
        (patched(PLAIN.h2c_data(0, 1, 0, 0, &data[..4096]), 16, 4), 1, 16),
        (PLAIN.h2c_data(LAST, 1, 0, 0, &data[..4096]), 1, 1),
        (PLAIN.h2c_data(0, 1, 0, 0, &data[..8192]), 1, 1),
        (PLAIN.h2c_data(LAST, 1, 0, 0, &data[..8196]), 4, 0),
        (PLAIN.h2c_data(LAST, 1, 0, 0xffff_fffc, &data[..8]), 4, 0),
        (PLAIN.h2c_data(LAST, 1, 0, 0, &data), 5, 0),
    ] {
        let (mut target, mut peer) = Target::new(PLAIN).await;
        peer.send(&[PLAIN.write_by_r2t(1, 8192), PLAIN.read(5, 512)].concat()).await;
        target.solicit().await;
        assert_eq!(target.command().await.1, Ok(512));
        peer.expect(&PLAIN.r2t(1, 0, 0, 8192)).await;
        expect_termination(target, peer, &pdu, fes, fei).await;
    }
}

#[tokio::test]
async fn a_bad_header_digest_ends_the_connection() {
    let (target, peer) = Target::new(DIGESTS).await;
    let pdu = [&DIGESTS.read(1, 512)[..72], b"\x78\x56\x34\x12"].concat();
    expect_termination(target, peer, &pdu, 3, 0x1234_5678).await;
}

#[tokio::test]
async fn one_command_too_many_ends_the_connection() {
    let (mut target, mut peer) = Target::new(PLAIN).await;
    for id in 0..DEPTH {
        peer.send(&PLAIN.read(id, 512)).await;
        assert_eq!(target.command().await.0.0, id);
    }
    expect_termination(target, peer, &PLAIN.read(DEPTH, 512), 2, 0).await;
}

#[tokio::test]
async fn a_termination_request_follows_a_half_sent_pdu() {
    let (mut target, mut peer) = Target::new(PLAIN).await;
    let data = vec![7; 16 * MIB];
    peer.send(&PLAIN.read(1, data.len())).await;
    let (tag, _) = target.command().await;
    target.succeed(tag, 1, payload(&data));
    assert!(poll_once(|cx| target.0.poll_flush(cx)).await.is_pending());
    peer.send(&PLAIN.ic_request()).await;
    assert!(target.event().await.is_err());
    let mut expected = [PLAIN.c2h_data(LAST, 1, 0, &data), PLAIN.response(1, 0)].concat();
    expected.extend(termination(3, 2, 0, &PLAIN.ic_request()));
    tokio::join!(target.close(), async {
        peer.expect(&expected).await;
        peer.expect_end().await;
    });
}

#[tokio::test]
async fn a_host_that_never_closes_is_not_waited_for() {
    let (mut target, mut peer) = Target::new(PLAIN).await;
    peer.send(&PLAIN.ic_request()).await;
    assert!(target.event().await.is_err());
    assert!(poll_once(|cx| target.0.poll_close(cx)).await.is_pending());
    tokio::time::pause();
    target.close().await;
}

#[tokio::test]
async fn the_hosts_termination_request_is_reported_and_not_answered() {
    let (mut target, mut peer) = Target::new(DIGESTS).await;
    peer.send(&termination(2, 1, 12, &[0; 24])).await;
    let error = target.event().await.unwrap_err().to_string();
    assert_eq!(error, "the peer ended the connection: invalid PDU header field at byte 12");
    tokio::join!(target.close(), peer.expect_end());
}
