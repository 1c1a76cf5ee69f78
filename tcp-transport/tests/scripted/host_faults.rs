//! The host with a target that breaks the rules.

use nvme_proto::QueueId;
use nvmeof_transport::{Buffer, Error};

use crate::peer::*;
use crate::setup::*;

/// A host with a read (0), a write that waits for an R2T (1) and an in-capsule write (2).
async fn busy_host() -> (Host, Peer) {
    let (mut host, mut peer) = Host::new(PLAIN).await;
    host.submit(READ, 0, &[0; 8]).await;
    host.submit(WRITE, 1, &[0; 8192]).await;
    host.submit(WRITE, 2, b"data").await;
    peer.expect(&[PLAIN.read(0, 8), PLAIN.write_by_r2t(1, 8192)].concat()).await;
    peer.expect(&PLAIN.write_in_capsule(2, b"data")).await;
    (host, peer)
}

#[tokio::test]
async fn a_bad_ic_response_is_told_why() {
    let header_only = Format { digests: 1, ..PLAIN };
    for (pdu, fes, fei) in [
        (PLAIN.response(0, 0), 2, 0),
        (PLAIN.ic_response(4096), 6, 11),
        (DIGESTS.ic_response(4096), 1, 11),
        (header_only.ic_response(0), 1, 12),
        (patched(header_only.ic_response(4096), 8, 1), 6, 8),
        (patched(header_only.ic_response(4096), 10, 32), 1, 10),
    ] {
        let (result, ()) = Host::connect(QueueId::ADMIN, header_only, async |mut peer| {
            peer.send(&pdu).await;
            peer.expect(&termination(2, fes, fei, header_of(&pdu))).await;
            peer.expect_end().await;
        })
        .await;
        assert!(matches!(result, Err(Error::Protocol(_))));
    }
}

#[tokio::test]
async fn each_bad_pdu_gets_its_termination_request() {
    let half = |flags| PLAIN.c2h_data(flags, 0, 0, b"half");
    for (before, pdu, fes, fei) in [
        (vec![], PLAIN.read(0, 8), 1, 0),
        (vec![], PLAIN.ic_response(4096), 2, 0),
        (vec![], PLAIN.response(3, 0), 1, 20),
        (vec![], PLAIN.response(0xffff, 0), 1, 20),
        (vec![], PLAIN.c2h_data(LAST, 0xffff, 0, b"data"), 1, 8),
        (vec![], PLAIN.c2h_data(LAST, 1, 0, b"data"), 1, 8),
        (vec![], PLAIN.c2h_data(LAST, 0, 4, b"data"), 1, 12),
        (half(0), half(0), 1, 12),
        (vec![], PLAIN.c2h_data(LAST, 0, 0, &[0; 12]), 4, 0),
        (vec![], PLAIN.c2h_data(LAST, 0, 0xffff_fffe, b"data"), 4, 0),
        (vec![], half(SUCCESS), 1, 1),
        (half(LAST), PLAIN.c2h_data(LAST, 0, 4, b"more"), 1, 1),
        (vec![], half(LAST | SUCCESS), 2, 0),
        (half(LAST), PLAIN.response(0, 0), 2, 0),
        (vec![], PLAIN.response(0, 0), 2, 0),
        (vec![], PLAIN.r2t(0, 0, 0, 8), 1, 8),
        (vec![], PLAIN.r2t(2, 0, 0, 4), 1, 8),
        (vec![], PLAIN.r2t(9, 0, 0, 4), 1, 8),
        (vec![], PLAIN.r2t(1, 0, 4, 4), 1, 12),
        (vec![], PLAIN.r2t(1, 0, 0, 0), 1, 16),
        (vec![], PLAIN.r2t(1, 0, 0, 8196), 4, 0),
        (PLAIN.r2t(1, 0, 0, 4), PLAIN.r2t(1, 1, 4, 4), 5, 0),
    ] {
        let (mut host, mut peer) = busy_host().await;
        peer.send(&[&before[..], &pdu].concat()).await;
        let (result, ()) = tokio::join!(host.response(), async {
            if before.first() == Some(&9) {
                peer.expect(&PLAIN.h2c_data(LAST, 1, 0, 0, &[0; 4])).await;
            }
            peer.expect(&termination(2, fes, fei, header_of(&pdu))).await;
            peer.expect_end().await;
        });
        assert!(matches!(result, Err(Error::Protocol(_))), "{result:?}");
    }
}

#[tokio::test]
async fn a_bad_header_digest_ends_the_connection() {
    let (mut host, mut peer) = Host::new(DIGESTS).await;
    let pdu = [&DIGESTS.response(1, 0)[..24], b"\x78\x56\x34\x12"].concat();
    peer.send(&pdu).await;
    let (result, ()) = tokio::join!(host.response(), async {
        peer.expect(&termination(2, 3, 0x1234_5678, &pdu[..24])).await;
        peer.expect_end().await;
    });
    assert!(matches!(result, Err(Error::Protocol(_))));
}

#[tokio::test]
async fn no_damage_to_a_stream_causes_a_panic_or_a_short_read() {
    let stream = [
        PLAIN.c2h_data(0, 0, 0, &[0xff; 4]),
        PLAIN.r2t(1, 0, 0, 8192),
        PLAIN.response(2, 0),
        PLAIN.c2h_data(LAST | SUCCESS, 0, 4, &[0xff; 4]),
        PLAIN.response(1, 0),
    ]
    .concat();
    let mut reads = 0;
    for (at, value) in (0..stream.len()).flat_map(|at| [0, 1, 2, 9, 0xfe].map(|value| (at, value)))
    {
        let (mut host, mut peer) = busy_host().await;
        peer.send(&patched(stream.clone(), at, value)).await;
        tokio::io::AsyncWriteExt::shutdown(&mut peer.0).await.unwrap();
        while let Ok(response) = host.response().await {
            if response.data.len() == 8 && response.completion.status().is_success() {
                assert!(response.data.iter().filter(|&&byte| byte == 0xff).count() >= 7);
                reads += 1;
            }
        }
    }
    assert!(reads > 100);
}

#[tokio::test]
async fn a_command_id_in_use_fails_the_queue() {
    for id in [0, DEPTH] {
        let (mut host, _peer) = busy_host().await;
        host.0.submit(entry(READ, id), Buffer::zeroed(8));
        let error = host.response().await.unwrap_err().to_string();
        assert_eq!(error, format!("command id {id} is in use or beyond the queue"));
    }
}
