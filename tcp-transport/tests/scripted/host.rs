//! The host with targets that keep the rules, each in its own way.

use std::task::Poll;

use nvme_proto::{CommandId, QueueId, Status};
use nvmeof_fabrics::FabricsCommand;
use nvmeof_transport::Buffer;

use crate::peer::*;
use crate::setup::*;

#[tokio::test]
async fn data_goes_in_the_capsule_only_if_it_fits() {
    let data = noise(1, 8196);
    for (id, limit) in [(QueueId::ADMIN, 8192), (QueueId(1), 4096)] {
        let (mut host, mut peer) = Host::with_id(id, PLAIN, PLAIN).await;
        host.submit(WRITE, 0, &data[..limit]).await;
        peer.expect(&PLAIN.write_in_capsule(0, &data[..limit])).await;
        host.submit(WRITE, 1, &data[..limit + 4]).await;
        peer.expect(&PLAIN.write_by_r2t(1, limit + 4)).await;
        host.submit(WRITE, 2, &[]).await;
        peer.expect(&PLAIN.write_by_r2t(2, 0)).await;

        let mut connect = entry(0x7f, 3);
        connect.set_fabrics_type(1);
        host.0.submit(connect, Buffer::copy_of(&data[..8192]));
        host.flush().await;
        let capsule = PLAIN.command(0x7f, 3, (IN_CAPSULE, 0, 8192), &data[..8192]);
        peer.expect(&patched(capsule, 12, 1)).await;
    }
}

#[tokio::test]
async fn an_authentication_message_may_be_shorter_than_its_buffer() {
    let message = |flags| PLAIN.c2h_data(flags, 0, 0, b"half");
    for answer in [message(LAST | SUCCESS), [message(LAST), PLAIN.response(0, 0)].concat()] {
        let (mut host, mut peer) = Host::new(PLAIN).await;
        let receive = FabricsCommand::AuthenticationReceive { length: 8 }.emit();
        host.0.submit(receive, Buffer::copy_of(b"previous"));
        host.flush().await;
        peer.send(&answer).await;
        assert_eq!(host.response().await.unwrap().data[..], *b"half\0\0\0\0");
    }
}

#[tokio::test]
async fn r2ts_in_sequence_are_answered_aligned_and_cut_to_size() {
    for granted in [PLAIN, DIGESTS, Format { digests: 3, alignment: 128 }] {
        let asked = Format { alignment: 16, ..granted };
        let (mut host, mut peer) = Host::with_id(QueueId(1), asked, granted).await;
        let data = noise(1, 12000);
        host.submit(WRITE, 4, b"small").await;
        peer.expect(&granted.write_in_capsule(4, b"small")).await;
        host.submit(WRITE, 5, &data).await;
        peer.expect(&granted.write_by_r2t(5, 12000)).await;
        let (response, ()) = tokio::join!(host.response(), async {
            peer.send(&asked.r2t(5, 77, 0, 5000)).await;
            peer.expect(&granted.h2c_data(0, 5, 77, 0, &data[..4096])).await;
            peer.expect(&granted.h2c_data(LAST, 5, 77, 4096, &data[4096..5000])).await;
            peer.send(&asked.r2t(5, 78, 5000, 7000)).await;
            peer.expect(&granted.h2c_data(0, 5, 78, 5000, &data[5000..9096])).await;
            peer.expect(&granted.h2c_data(LAST, 5, 78, 9096, &data[9096..])).await;
            peer.send(&asked.response(5, 0)).await;
        });
        let response = response.unwrap();
        assert_eq!((response.completion.status(), &response.data[..]), (Status(0), &data[..]));
    }
}

#[tokio::test]
async fn reads_may_interleave_end_in_either_form_and_be_split_anywhere() {
    for (size, segment) in [(64, 1), (4096, 16), (MIB, 30011)] {
        let format = Format { digests: 3, alignment: 64 };
        let (mut host, mut peer) = Host::new(format).await;
        let data = [noise(0, size), noise(1, size)];
        host.submit(READ, 0, &vec![0; size]).await;
        host.submit(READ, 1, &vec![0; size]).await;
        let stream = [
            format.c2h_data(0, 1, 0, &data[1][..20]),
            format.c2h_data(LAST, 0, 0, &data[0]),
            format.response(0, 0),
            format.c2h_data(LAST | SUCCESS, 1, 20, &data[1][20..]),
        ];
        let mut responses = Vec::new();
        for piece in stream.concat().chunks(segment) {
            peer.send(piece).await;
            while let Poll::Ready(response) = poll_once(|cx| host.0.poll_response(cx)).await {
                responses.push(response.unwrap());
            }
        }
        while responses.len() < 2 {
            responses.push(host.response().await.unwrap());
        }
        for (id, response) in responses.iter().enumerate() {
            assert_eq!(response.completion.command_id(), CommandId(id as u16));
            assert!(response.completion.status().is_success() && response.data[..] == data[id]);
        }
        assert_eq!(responses[1].completion.sq_id(), QueueId(1));
    }
}

#[tokio::test]
async fn damaged_data_fails_only_its_command() {
    let (mut host, mut peer) = Host::new(DIGESTS).await;
    let first = DIGESTS.c2h_data(0, 1, 0, b"data");
    let second = |flags| DIGESTS.c2h_data(flags, 1, 4, b"more");
    for (pdus, status) in [
        (vec![damaged(first.clone()), second(LAST), DIGESTS.response(1, 0)], 0x22),
        (vec![first.clone(), damaged(second(LAST | SUCCESS))], 0x22),
        (vec![damaged(first.clone()), DIGESTS.response(1, 0x281)], 0x281),
        (vec![first.clone(), second(LAST | SUCCESS)], 0),
    ] {
        host.submit(READ, 1, &[0; 8]).await;
        peer.send(&pdus.concat()).await;
        assert_eq!(host.response().await.unwrap().completion.status(), Status(status));
    }
}

#[tokio::test]
async fn an_early_response_waits_until_the_data_has_left() {
    let (mut host, mut peer) = Host::new(PLAIN).await;
    let data = vec![7; 16 * MIB];
    host.submit(WRITE, 1, &data).await;
    peer.expect(&PLAIN.write_by_r2t(1, data.len())).await;
    peer.send(&[PLAIN.r2t(1, 0, 0, data.len()), PLAIN.response(1, 7)].concat()).await;
    assert!(poll_once(|cx| host.0.poll_response(cx)).await.is_pending());
    let (response, ()) = tokio::join!(host.response(), async {
        for at in (0..data.len()).step_by(4096) {
            let flags = if at + 4096 == data.len() { LAST } else { 0 };
            peer.expect(&PLAIN.h2c_data(flags, 1, 0, at, &data[..4096])).await;
        }
    });
    assert_eq!(response.unwrap().completion.status(), Status(7));
}
