//! Connect, names, addresses, and the wire formats of the transports.

use nvme_proto::{CommandId, CompletionEntry, Opcode, SubmissionEntry};
use nvmeof_fabrics::tcp::{
    Alignment, C2hData, Codec, Digests, H2cData, Header, IcRequest, MAX_DATA_OFFSET, PduError, R2t,
    Side, TransferTag,
};
use nvmeof_fabrics::{ConnectData, HostId, Nqn, rdma};
use nvmeof_transport::{Address, Url};

use crate::input::{Input, Script};
use crate::parser::{Parser, printable, round_trip, text_round_trip, texts};
use crate::rig::SUBSYSTEM;
use crate::rig::samples::{DYNAMIC, connect};

pub(super) const ALL: &[Parser] = &[
    Parser { check: pdu, seeds: pdus },
    Parser {
        check: connect_data,
        seeds: || vec![Script::default().sparse(&connect(0, SUBSYSTEM, DYNAMIC, 0).data).0],
    },
    Parser {
        check: private_data,
        seeds: || vec![[&[0, 0, 1, 0, 32, 0, 31][..], &[0; 25]].concat()],
    },
    Parser { check: text_round_trip::<Nqn>, seeds: || texts(&[SUBSYSTEM, "dïsk"]) },
    Parser {
        check: text_round_trip::<HostId>,
        seeds: || texts(&["91fdba0d-f87b-4c25-b80f-db7be1418b9e"]),
    },
    Parser {
        check: text_round_trip::<Address>,
        seeds: || texts(&["tcp://127.0.0.1", "rdma://[fe80::1%2]:1/", "tcp://[::ffff:192.0.2.1]"]),
    },
    Parser { check: text_round_trip::<Url>, seeds: || texts(&["tcp://storage-1.example:8009"]) },
];

fn connect_data(bytes: &[u8]) -> bool {
    let data = Input::new(bytes).sparse(ConnectData::SIZE);
    round_trip(&data, ConnectData::parse, ConnectData::emit).is_some()
}

fn private_data(bytes: &[u8]) -> bool {
    round_trip(bytes, |it| rdma::Reject::parse(it).ok_or("no code"), rdma::Reject::emit);
    round_trip(bytes, rdma::Accept::parse, rdma::Accept::emit);
    round_trip(bytes, rdma::Request::parse, rdma::Request::emit).is_some()
}

/// The sender and the receiver that the bits of `format` describe. The digest is a constant that a
/// fuzzer can find; the `tcp` and `host` targets use the real one.
fn codecs(format: u8) -> [Codec; 2] {
    let digest: fn(&[u8]) -> u32 = |_| 0;
    let mut codecs = [Side::Host, Side::Controller].map(|side| Codec::new(side, digest));
    if format & 4 != 0 {
        let alignment = Alignment::new(4 + 8 * usize::from(format >> 4)).expect("in range");
        let digests = Digests::from_bits_truncate(format);
        let mut request = IcRequest::new(digests);
        request.alignment = alignment;
        let mut response = request.respond(4096);
        response.alignment = alignment;
        for codec in &mut codecs {
            codec.establish(&request, &response).expect("they agree");
        }
    }
    codecs.rotate_left(usize::from(format >> 3 & 1));
    codecs
}

fn encode(sender: &Codec, header: &Header, data_len: u32) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    sender.encode_header(&mut out, header, data_len);
    // A termination request would come back without its data.
    (!matches!(header, Header::Termination(_))).then_some(out)
}

fn pdu(bytes: &[u8]) -> bool {
    let [format, cut, bytes @ ..] = bytes else { return false };
    let [sender, receiver] = codecs(*format);
    let decoded = receiver.decode(bytes);
    let early = receiver.decode(&bytes[..bytes.len().min(usize::from(*cut))]);
    assert!(early == Ok(None) || early == decoded || early.is_err() && decoded.is_err());
    match decoded {
        Ok(None) => assert!(bytes.len() < MAX_DATA_OFFSET, "it waits for more than any header"),
        Ok(Some(frame)) => {
            assert_eq!(frame.pdu_len().to_le_bytes()[..4], bytes[4..8]);
            assert!((usize::from(bytes[2])..=bytes.len()).contains(&frame.data_offset));
            if let Header::Termination(reason) = frame.header {
                printable(reason);
            }
            // With padding, the longest lengths do not fit again.
            let length = u32::try_from(frame.data_len).ok().filter(|&it| it < u32::MAX - 256);
            if let Some(again) = length.and_then(|length| encode(&sender, &frame.header, length)) {
                let again = receiver.decode(&again).expect("it is valid").expect("it is whole");
                assert_eq!((again.header, again.data_len), (frame.header, frame.data_len));
            }
        }
        Err(error) => {
            printable(error);
            let mut answer = Vec::new();
            receiver.encode_termination(&mut answer, &error, bytes);
            if !answer.is_empty() {
                let frame = sender.decode(&answer).expect("it is valid").expect("it is whole");
                assert!(
                    matches!(frame.header, Header::Termination(it) if it.status == error.status())
                );
                assert_eq!(frame.pdu_len(), answer.len());
            }
        }
    }
    matches!(decoded, Ok(Some(_)))
}

fn pdus() -> Vec<Vec<u8>> {
    let (command_id, tag, offset, length) = (CommandId(1), TransferTag(2), 0, 512);
    let request = IcRequest::default();
    let mut termination = Vec::new();
    codecs(0)[0].encode_termination(&mut termination, &PduError::LastFlag, &[6; 24]);
    let headers = [
        (0b0000, Header::IcRequest(request)),
        (0b1000, Header::IcResponse(request.respond(4096))),
        (0b1_0111, Header::Command(SubmissionEntry::new(Opcode::WRITE))),
        (0b0100, Header::H2cData(H2cData::new(command_id, tag, offset, length).with_last(true))),
        (0b1101, Header::Response(CompletionEntry::default())),
        (0b1100, Header::R2t(R2t::new(command_id, tag, offset, length))),
        (
            0b1110,
            Header::C2hData(
                C2hData::new(command_id, offset, length).with_last(true).with_success(true),
            ),
        ),
    ];
    let encoded = headers.map(|(format, header)| {
        (format, encode(&codecs(format)[0], &header, length).expect("it can be encoded"))
    });
    let all = encoded.into_iter().chain([(0, termination)]);
    all.map(|(format, pdu)| [&[format, 8], &pdu[..]].concat()).collect()
}
