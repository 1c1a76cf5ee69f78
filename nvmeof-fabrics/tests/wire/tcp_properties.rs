use nvme_proto::CommandId;
use nvmeof_fabrics::tcp::*;
use proptest::{collection::vec, prelude::*};
use zerocopy::transmute;

use crate::{opening, pair, seeded};

/// An encoded header, the codec that should receive it, and what that should find.
#[derive(Debug)]
struct Sent {
    wire: Vec<u8>,
    receiver: Codec,
    header: Header,
    data_len: usize,
}

prop_compose! {
    fn sent(digests: impl Strategy<Value = u8>)(
        digests in digests,
        dwords in [1..=32_usize, 1..=32],
        kind in 0..6,
        (id, tag, last, success) in any::<(u16, u16, bool, bool)>(),
        offset in 0..u32::MAX - 8192,
        length in 1..=8192_u32,
        entry in any::<[[u8; 16]; 4]>(),
    ) -> Sent {
        let [host, controller] =
            pair(Digests::from_bits_retain(digests), 4 * dwords[0], 4 * dwords[1]);
        let (command_id, tag, mut wire) = (CommandId(id), TransferTag(tag), Vec::new());
        let (receiver, header, data_len) = match kind {
            0 | 1 => {
                let (entry, data_len) = (transmute!(entry), if kind == 0 { 0 } else { length });
                host.encode_command(&mut wire, &entry, data_len);
                (controller, Header::Command(entry), data_len)
            }
            2 => {
                let data = H2cData::new(command_id, tag, offset, length).with_last(last);
                host.encode_h2c_data(&mut wire, &data);
                (controller, Header::H2cData(data), length)
            }
            3 => {
                let data = C2hData::new(command_id, offset, length).with_last(last);
                let data = data.with_success(success && last);
                controller.encode_c2h_data(&mut wire, &data);
                (host, Header::C2hData(data), length)
            }
            4 => {
                let r2t = R2t::new(command_id, tag, offset, length);
                controller.encode_r2t(&mut wire, &r2t);
                (host, Header::R2t(r2t), 0)
            }
            _ => {
                let entry = transmute!(entry[0]);
                controller.encode_response(&mut wire, &entry);
                (host, Header::Response(entry), 0)
            }
        };
        Sent { wire, receiver, header, data_len: data_len as usize }
    }
}

/// Checks what `decode` promises about any input that holds the longest possible header.
fn assert_sound(codec: &Codec, bytes: &[u8]) {
    assert!(bytes.len() >= MAX_DATA_OFFSET);
    match codec.decode(bytes) {
        Ok(frame) => {
            let frame = frame.expect("no header is longer than this");
            let plen = u32::from_le_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]);
            assert_eq!(frame.pdu_len(), plen as usize);
            assert!((usize::from(bytes[2])..=MAX_DATA_OFFSET).contains(&frame.data_offset));
        }
        Err(error) => {
            let mut answer = Vec::new();
            codec.encode_termination(&mut answer, &error, bytes);
            assert!(answer.is_empty() || (25..=152).contains(&answer.len()));
        }
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn headers_round_trip_however_they_are_split(sent in sent(0..4_u8)) {
        for len in 0..sent.wire.len() {
            prop_assert_eq!(sent.receiver.decode(&sent.wire[..len]), Ok(None));
        }
        let frame = sent.receiver.decode(&sent.wire).unwrap().unwrap();
        prop_assert_eq!(frame.header, sent.header);
        prop_assert_eq!((frame.data_offset, frame.data_len), (sent.wire.len(), sent.data_len));
        let data_digests = sent.receiver.digests().contains(Digests::DATA);
        prop_assert_eq!(frame.has_data_digest, data_digests && sent.data_len > 0);
    }

    #[test]
    fn any_flipped_bit_is_caught_without_waiting_for_more(mut sent in sent(Just(3))) {
        let header_end = usize::from(sent.wire[2]) + DIGEST_SIZE;
        for bit in 0..8 * header_end {
            sent.wire[bit / 8] ^= 1 << (bit % 8);
            prop_assert!(sent.receiver.decode(&sent.wire[..header_end]).is_err(), "bit {}", bit);
            sent.wire[bit / 8] ^= 1 << (bit % 8);
        }
    }

    #[test]
    fn nearly_valid_headers_are_handled(
        mut sent in sent(0..4_u8),
        edits in vec((0..24_usize, any::<u8>()), 1..4),
    ) {
        sent.wire.resize(MAX_DATA_OFFSET, 0);
        for (offset, byte) in edits {
            sent.wire[offset] = byte;
        }
        assert_sound(&sent.receiver, &sent.wire);
    }

    #[test]
    fn arbitrary_bytes_are_handled(
        mut bytes in vec(any::<u8>(), MAX_DATA_OFFSET),
        start in (0..11_u8, 0..16_u8, prop::sample::select(&[24, 72, 128])),
        digests in 0..4_u8,
    ) {
        bytes[..3].copy_from_slice(&[start.0, start.1, start.2]);
        let established = pair(Digests::from_bits_retain(digests), 4, 4);
        for codec in established.into_iter().chain([Side::Host, Side::Controller].map(opening)) {
            assert_sound(&codec, &bytes);
        }
    }
}
