use nvme_proto::{CommandId, CompletionEntry, Opcode, Status, SubmissionEntry};
use nvmeof_fabrics::tcp::*;

use crate::{encoded, opening, pair, sparse};

const COMMAND_ID: CommandId = CommandId(0x0102);
const TAG: TransferTag = TransferTag(0x0304);

/// The header, data offset, data length and data digest flag of a PDU that must decode.
#[track_caller]
fn decoded(codec: &Codec, bytes: &[u8]) -> (Header, usize, usize, bool) {
    let frame = codec.decode(bytes).expect("a valid header").expect("a whole header");
    (frame.header, frame.data_offset, frame.data_len, frame.has_data_digest)
}

#[test]
fn ic_request() {
    let alignment = Alignment::new(32).unwrap();
    let mut request = IcRequest::new(Digests::HEADER);
    request.alignment = alignment;
    request.additional_r2ts = 0x0102;
    let bytes: [u8; 128] = sparse(&[(0, &[0, 0, 128, 0, 128, 0, 0, 0, 0, 0, 7, 1, 2, 1])]);
    assert_eq!(encoded(|out| opening(Side::Host).encode_ic_request(out, &request)), bytes);
    let header = Header::IcRequest(request);
    assert_eq!(decoded(&opening(Side::Controller), &bytes), (header, 128, 0, false));
}

#[test]
fn ic_response_has_no_digest_even_once_established() {
    let alignment = Alignment::new(128).unwrap();
    let mut response = IcResponse::new(Digests::DATA, 0x2_0000);
    response.alignment = alignment;
    let bytes: [u8; 128] = sparse(&[(0, &[1, 0, 128, 0, 128, 0, 0, 0, 0, 0, 31, 2, 0, 0, 2])]);
    let [_, controller] = pair(Digests::all(), 4, 4);
    assert_eq!(encoded(|out| controller.encode_ic_response(out, &response)), bytes);
    let header = Header::IcResponse(response);
    assert_eq!(decoded(&opening(Side::Host), &bytes), (header, 128, 0, false));
}

#[test]
fn the_response_is_one_that_linux_accepts() {
    let request = IcRequest::new(Digests::from_bits_retain(0xfd));
    for (wanted, max_h2c_data) in [(0, 4096), (8195, 8192)] {
        let (alignment, digests) = (Alignment::default(), Digests::HEADER);
        assert_eq!(request.respond(wanted), {
            let mut response = IcResponse::new(digests, max_h2c_data);
            response.alignment = alignment;
            response
        });
    }
}

#[test]
fn alignments_are_dwords_up_to_128() {
    assert_eq!([0, 6, 132].map(Alignment::new), [None; 3]);
    assert_eq!(Alignment::new(4), Some(Alignment::default()));
}

#[test]
fn command() {
    let [host, controller] = pair(Digests::DATA, 4, 4);
    let mut entry = SubmissionEntry::new(Opcode::WRITE);
    entry.set_cdw15(0xaa00_0000);
    for (data_len, common) in [(0, [4, 0, 72, 0, 72, 0]), (512, [4, 2, 72, 72, 76, 2])] {
        let bytes: [u8; 72] = sparse(&[(0, &common), (8, &[1, 0x40]), (71, &[0xaa])]);
        assert_eq!(encoded(|out| host.encode_command(out, &entry, data_len)), bytes);
        let expected = (Header::Command(entry), 72, data_len as usize, data_len > 0);
        assert_eq!(decoded(&controller, &bytes), expected);
    }
}

#[test]
fn response() {
    let [host, controller] = pair(Digests::DATA, 128, 4);
    let entry = CompletionEntry::new(COMMAND_ID, Status::INVALID_FIELD);
    let bytes: [u8; 24] = sparse(&[(0, &[5, 0, 24, 0, 24]), (20, &[2, 1, 4, 0])]);
    assert_eq!(encoded(|out| controller.encode_response(out, &entry)), bytes);
    assert_eq!(decoded(&host, &bytes), (Header::Response(entry), 24, 0, false));
}

#[test]
fn r2t() {
    let [host, controller] = pair(Digests::empty(), 4, 4);
    let r2t = R2t::new(COMMAND_ID, TAG, 0x2000, 0x1_0000);
    let bytes = [9, 0, 24, 0, 24, 0, 0, 0, 2, 1, 4, 3, 0, 0x20, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0];
    assert_eq!(encoded(|out| controller.encode_r2t(out, &r2t)), bytes);
    assert_eq!(decoded(&host, &bytes), (Header::R2t(r2t), 24, 0, false));
}

#[test]
fn h2c_data() {
    let [host, controller] = pair(Digests::empty(), 128, 4);
    let data = H2cData::new(COMMAND_ID, TAG, 8, 8192).with_last(true);
    let bytes = [6, 4, 24, 24, 24, 0x20, 0, 0, 2, 1, 4, 3, 8, 0, 0, 0, 0, 0x20, 0, 0, 0, 0, 0, 0];
    assert_eq!(encoded(|out| host.encode_h2c_data(out, &data)), bytes);
    assert_eq!(decoded(&controller, &bytes), (Header::H2cData(data), 24, 8192, false));
}

#[test]
fn c2h_data_with_digests_and_padding() {
    let [host, controller] = pair(Digests::all(), 20, 4);
    let data = C2hData::new(COMMAND_ID, 8, 512).with_last(true).with_success(true);
    let header = [7, 15, 24, 40, 44, 2, 0, 0, 2, 1, 0, 0, 8, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0];
    let bytes: [u8; 40] = sparse(&[(0, &header), (24, &crc32c::crc32c(&header).to_le_bytes())]);
    assert_eq!(encoded(|out| controller.encode_c2h_data(out, &data)), bytes);
    assert_eq!(decoded(&host, &bytes), (Header::C2hData(data), 40, 512, true));
}

#[test]
fn data_digests_are_little_endian_crc32c() {
    let [host, _] = pair(Digests::DATA, 4, 4);
    // The CRC's check value is e3069283.
    assert_eq!(host.data_digest(b"123456789"), Some([0x83, 0x92, 0x06, 0xe3]));
    assert_eq!(host.data_digest(b""), None);
    assert_eq!(pair(Digests::HEADER, 4, 4)[0].data_digest(b"123456789"), None);
}

#[test]
fn termination_requests_have_no_digests_or_padding() {
    let [host, controller] = pair(Digests::all(), 128, 128);
    let (error, offending) = (PduError::HeaderDigest(0x0403_0201), [9; 100]);
    let status = FatalErrorStatus::HEADER_DIGEST_ERROR;
    let header = Header::Termination(Termination::new(status, 0x0403_0201));
    for (sender, receiver, pdu_type) in [(host, controller, 2), (controller, host, 3)] {
        let start = [pdu_type, 0, 24, 0, 48, 0, 0, 0, 3, 0, 1, 2, 3, 4];
        let bytes: [u8; 48] = sparse(&[(0, &start), (24, &[9; 24])]);
        assert_eq!(encoded(|out| sender.encode_termination(out, &error, &offending)), bytes);
        assert_eq!(decoded(&receiver, &bytes), (header, 24, 24, false));
        assert_eq!(decoded(&opening(Side::Host), &[&[3], &bytes[1..]].concat()).0, header);
    }
}

#[test]
fn termination_requests_quote_something_and_are_not_answered() {
    let codec = opening(Side::Controller);
    let len = |offending: &[u8]| {
        encoded(|out| codec.encode_termination(out, &PduError::QueueOverflow, offending)).len()
    };
    assert_eq!(len(&[]), 32);
    assert_eq!(len(&[4; 8]), 32);
    assert_eq!(len(&[0xff; 500]), 32);
    assert_eq!(len(&[0; 500]), 152);
    assert_eq!(len(&[2; 24]), 0);
}

#[test]
fn pdo_and_the_data_digest_flag_are_ignored_without_data() {
    let [_, controller] = pair(Digests::DATA, 4, 128);
    for (flags, pdo) in [(0, 0), (2, 0), (0, 72), (2, 128)] {
        let bytes: [u8; 72] = sparse(&[(0, &[4, flags, 72, pdo, 72])]);
        let header = Header::Command(SubmissionEntry::default());
        assert_eq!(decoded(&controller, &bytes), (header, 72, 0, false));
    }
}

#[test]
fn c2h_data_may_leave_pdo_zero() {
    let [host, _] = pair(Digests::empty(), 4, 4);
    let (_, offset, len, _) =
        decoded(&host, &sparse::<24>(&[(0, &[7, 4, 24, 0, 40]), (16, &[16])]));
    assert_eq!((offset, len), (24, 16));
}
