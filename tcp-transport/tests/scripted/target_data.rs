//! The target with a host that keeps the rules.

use std::task::Poll;

use nvme_proto::{CommandId, CompletionEntry, Status};
use nvmeof_transport::Buffer;
use nvmeof_transport::target::{Event, Tag};

use crate::peer::*;
use crate::setup::*;

#[tokio::test]
async fn a_read_is_answered_with_these_bytes() {
    let (mut target, mut peer) = Target::new(Format { digests: 2, alignment: 32 }).await;
    peer.send(&PLAIN.read(0x1234, 32)).await;
    let (tag, length) = target.command().await;
    assert_eq!((tag, length), (Tag(0), Ok(32)));
    target.succeed(tag, 0x1234, payload(&[0; 32]));
    target.flush().await;
    peer.expect(b"\x07\x06\x18\x20\x44\0\0\0\x34\x12\0\0\0\0\0\0\x20\0\0\0\0\0\0\0").await;
    peer.expect(&[0; 8 + 32]).await;
    peer.expect(b"\xaa\x36\x91\x8a").await;
    peer.expect(b"\x05\0\x18\0\x18\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x34\x12\0\0").await;
    tokio::join!(target.close(), peer.expect_end());
}

#[tokio::test]
async fn a_write_is_asked_for_with_these_bytes() {
    let (mut target, mut peer) = Target::new(PLAIN).await;
    peer.send(&PLAIN.write_by_r2t(0x1234, 4)).await;
    let tag = target.solicit().await;
    peer.expect(b"\x09\0\x18\0\x18\0\0\0\x34\x12\0\0\0\0\0\0\x04\0\0\0\0\0\0\0").await;
    peer.send(b"\x06\x04\x18\x18\x1c\0\0\0\x34\x12\0\0\0\0\0\0\x04\0\0\0\0\0\0\0data").await;
    assert_eq!(target.data().await, (tag, Ok(b"data".to_vec())));
}

#[tokio::test]
async fn data_is_aligned_as_asked_with_every_digest() {
    for (digests, alignment) in (0..4).flat_map(|d| [4, 8, 12, 28, 64, 128].map(|a| (d, a))) {
        let format = Format { digests, alignment };
        let (mut target, mut peer) = Target::new(format).await;
        peer.send(&format.read(7, 513)).await;
        let (tag, _) = target.command().await;
        target.succeed(tag, 7, payload(&noise(1, 513)));
        target.flush().await;
        peer.expect(&format.c2h_data(LAST, 7, 0, &noise(1, 513))).await;
        peer.expect(&format.response(7, 0)).await;
    }
}

#[tokio::test]
async fn the_success_flag_replaces_only_an_empty_response_without_flow_control() {
    let (mut target, mut peer) = Target::new(PLAIN).await;
    target.0.disable_flow_control();
    for (status, result, data) in [(0, 0, true), (0, 9, true), (0x281, 0, true), (0, 0, false)] {
        peer.send(&PLAIN.read(7, 4)).await;
        let (tag, _) = target.command().await;
        let mut completion = CompletionEntry::new(CommandId(7), Status(status));
        completion.set_result(result.into());
        target.0.complete(tag, completion, payload(b"data").filter(|_| data));
        target.flush().await;
        if (status, result, data) == (0, 0, true) {
            peer.expect(&PLAIN.c2h_data(LAST | SUCCESS, 7, 0, b"data")).await;
            continue;
        }
        if data {
            peer.expect(&PLAIN.c2h_data(LAST, 7, 0, b"data")).await;
        }
        peer.expect(&patched(PLAIN.response(7, status), 8, result)).await;
    }
}

#[tokio::test]
async fn each_bad_sgl_gets_its_status_and_the_connection_goes_on() {
    let (mut target, mut peer) = Target::new(PLAIN).await;
    let data = noise(1, 512);
    for (opcode, sgl, in_capsule, status) in [
        (WRITE, (0x40, 0, 512), 0, 0x4011),
        (WRITE, (0x00, 0, 512), 0, 0x4011),
        (READ, (0x20, 0, 16), 0, 0x4011),
        (WRITE, (TRANSPORT, 0, 512), 512, 0x4011),
        (READ, (IN_CAPSULE, 0, 512), 512, 0x4002),
        (WRITE, (IN_CAPSULE, 512, 4), 512, 0x4016),
        (WRITE, (IN_CAPSULE, u64::MAX, 4), 512, 0x4016),
        (WRITE, (IN_CAPSULE, 0, 513), 512, 0x400f),
        (WRITE, (IN_CAPSULE, 4, 512), 512, 0x400f),
        (WRITE, (IN_CAPSULE, 4, u32::MAX), 512, 0x400f),
        (WRITE, (IN_CAPSULE, 0, 512), 0, 0x400f),
    ] {
        peer.send(&PLAIN.command(opcode, 1, sgl, &data[..in_capsule])).await;
        let (tag, length) = target.command().await;
        assert_eq!((length, target.0.capsule_data(tag)), (Err(Status(status)), None), "{sgl:x?}");
    }
    peer.send(&PLAIN.command(WRITE, 1, (IN_CAPSULE, 16, 100), &data)).await;
    let (tag, length) = target.command().await;
    assert_eq!((length, target.0.capsule_data(tag)), (Ok(100), Some(&data[16..116])));
}

#[tokio::test]
async fn damaged_data_fails_only_its_command_and_only_after_all_of_it() {
    let (mut target, mut peer) = Target::new(DIGESTS).await;
    let data = noise(1, 4096);
    peer.send(&damaged(DIGESTS.write_in_capsule(1, &data))).await;
    let (tag, length) = target.command().await;
    assert_eq!((length, target.0.capsule_data(tag)), (Err(Status(0x22)), None));

    peer.send(&DIGESTS.write_by_r2t(2, 8192)).await;
    let tag = target.solicit().await;
    peer.send(&damaged(DIGESTS.h2c_data(0, 2, tag.0, 0, &data))).await;
    peer.send(&DIGESTS.read(3, 512)).await;
    assert_eq!(target.command().await.1, Ok(512));
    peer.send(&DIGESTS.h2c_data(LAST, 2, tag.0, 4096, &data)).await;
    assert_eq!(target.data().await, (tag, Err(Status(0x22))));

    peer.send(&DIGESTS.write_in_capsule(4, &data)).await;
    let (tag, _) = target.command().await;
    assert_eq!(target.0.capsule_data(tag), Some(&data[..]));
}

/// Sends a mix of PDUs in `pieces`, with a poll after each.
async fn receive_in_pieces(size: usize, pieces: impl Fn(&[u8]) -> Vec<&[u8]>) {
    let (mut target, mut peer) = Target::new(DIGESTS).await;
    let (large, small) = (noise(1, 2 * size), noise(2, size.min(16384)));
    peer.send(&DIGESTS.write_by_r2t(1, large.len())).await;
    let tag = target.solicit().await;
    let stream = [
        DIGESTS.h2c_data(0, 1, tag.0, 0, &large[..size]),
        DIGESTS.write_in_capsule(2, &small),
        DIGESTS.h2c_data(LAST, 1, tag.0, size, &large[size..]),
        DIGESTS.write_in_capsule(3, &small),
    ]
    .concat();
    let mut seen = Vec::new();
    let mut record = |target: &Target, event| match event {
        Event::Command { tag, .. } => seen.push(target.0.capsule_data(tag).unwrap().to_vec()),
        Event::Data { data, .. } => seen.push(data.unwrap().to_vec()),
        _ => unreachable!(),
    };
    let mut missing = 3;
    for piece in pieces(&stream) {
        peer.send(piece).await;
        while let Poll::Ready(event) = poll_once(|cx| target.0.poll_event(cx)).await {
            record(&target, event.unwrap());
            missing -= 1;
        }
    }
    for _ in 0..missing {
        let event = target.event().await.unwrap();
        record(&target, event);
    }
    assert!(seen == [&small[..], &large, &small]);
}

#[tokio::test]
async fn pdus_may_be_split_anywhere() {
    for at in 1..2 * (28 + 76 + 2 * 20) {
        receive_in_pieces(16, |stream| vec![&stream[..at], &stream[at..]]).await;
    }
    for (size, segment) in [(100, 1), (4096, 16), (MIB / 2, 1448), (MIB / 2, 30011)] {
        receive_in_pieces(size, |stream| stream.chunks(segment).collect()).await;
    }
}

#[tokio::test]
async fn capsule_data_can_be_fetched_late_while_h2c_data_flows() {
    let (mut target, mut peer) = Target::new(PLAIN).await;
    peer.send(&PLAIN.write_by_r2t(0, MIB)).await;
    let large = target.solicit().await;
    let mut stream: Vec<_> =
        (1..DEPTH).flat_map(|id| PLAIN.write_in_capsule(id, &noise(id.into(), 16384))).collect();
    stream.extend(PLAIN.h2c_data(LAST, 0, large.0, 0, &noise(0, MIB)));
    tokio::join!(peer.send(&stream), async {
        let mut waiting = Vec::new();
        for id in 1..DEPTH {
            waiting.push((id, target.command().await.0));
        }
        assert!(target.data().await == (large, Ok(noise(0, MIB))));
        for (id, tag) in waiting.into_iter().rev() {
            assert_eq!(target.0.capsule_data(tag), None);
            let data = target.0.fetch(tag, Buffer::zeroed(16384)).unwrap();
            assert!(data[..] == noise(id.into(), 16384));
        }
    });
}

#[tokio::test]
async fn a_reused_tag_has_nothing_of_the_last_command() {
    let (mut target, mut peer) = Target::new(PLAIN).await;
    for set_aside in [false, true] {
        peer.send(&PLAIN.write_in_capsule(1, b"old!")).await;
        let (first, _) = target.command().await;
        assert!(!set_aside || poll_once(|cx| target.0.poll_event(cx)).await.is_pending());
        target.succeed(first, 1, None);
        peer.send(&PLAIN.write_by_r2t(2, 4)).await;
        assert_eq!(target.solicit().await, first);
        peer.send(&PLAIN.h2c_data(LAST, 2, first.0, 0, b"new!")).await;
        assert_eq!(target.data().await, (first, Ok(b"new!".to_vec())));
        target.succeed(first, 2, None);
    }
}
