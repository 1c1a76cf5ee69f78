//! One test for each rule. A case gives the error, then FES and FEI as they reach the peer.

use nvme_proto::CommandId;
use nvmeof_fabrics::tcp::{PduError::*, *};

use crate::{encoded, opening, pair, sparse};

fn host() -> Codec {
    pair(Digests::empty(), 4, 4)[0]
}

fn controller() -> Codec {
    pair(Digests::empty(), 4, 4)[1]
}

fn digesting(digests: Digests) -> Codec {
    pair(digests, 4, 4)[1]
}

/// The error from a common header alone.
#[track_caller]
fn common(codec: Codec, start: &[u8]) -> PduError {
    codec.decode(&sparse::<8>(&[(0, start)])).expect_err("the common header is broken")
}

/// The error from a whole header with this start, and these bytes at this offset.
#[track_caller]
fn whole(codec: Codec, start: &[u8], offset: usize, field: &[u8]) -> PduError {
    codec.decode(&sparse::<128>(&[(0, start), (offset, field)])).expect_err("the header is broken")
}

#[track_caller]
fn negotiation(asked: Digests, digests: Digests, max_h2c_data: u32) -> PduError {
    let request = IcRequest::new(asked);
    let response = IcResponse::new(digests, max_h2c_data);
    opening(Side::Host).establish(&request, &response).expect_err("the response is broken")
}

#[track_caller]
fn assert_reported(error: PduError, fes: u16, fei: u32) {
    let wire = encoded(|out| controller().encode_termination(out, &error, &[4; 8]));
    let termination = Termination::new(FatalErrorStatus(fes), fei);
    let header = host().decode(&wire).map(|frame| frame.map(|frame| frame.header));
    assert_eq!(header, Ok(Some(Header::Termination(termination))));
}

macro_rules! rules {
    ($($name:ident: $found:expr => [$error:expr, $fes:literal, $fei:literal];)*) => {$(
        #[test]
        fn $name() {
            assert_eq!($found, $error);
            assert_reported($error, $fes, $fei);
        }
    )*};
}

rules! {
    unknown_type: common(controller(), &[8, 0, 24, 0, 24]) => [UnknownType(PduType(8)), 1, 0];
    r2t_to_a_controller: common(controller(), &[9, 0, 24, 0, 24])
        => [WrongDirection(PduType::R2T), 1, 0];
    command_to_a_host: common(host(), &[4, 0, 72, 0, 72])
        => [WrongDirection(PduType::COMMAND), 1, 0];
    command_before_ic_request: common(opening(Side::Controller), &[4, 0, 72, 0, 72])
        => [OutOfSequence(PduType::COMMAND), 2, 0];
    second_ic_request: common(controller(), &[0, 0, 128, 0, 128])
        => [OutOfSequence(PduType::IC_REQUEST), 2, 0];
    header_length: common(controller(), &[4, 0, 24, 0, 72]) => [HeaderLength(24), 1, 2];
    header_digest_flag_unasked: common(controller(), &[4, 1, 72, 0, 76])
        => [HeaderDigestFlag, 1, 1];
    header_digest_flag_missing: common(digesting(Digests::HEADER), &[4, 0, 72, 0, 72])
        => [HeaderDigestFlag, 1, 1];
    header_digest: whole(digesting(Digests::HEADER), &[4, 1, 72, 0, 76], 72, &[2, 1])
        => [HeaderDigest(0x0102), 3, 0x0102];
    damage_outranks_a_bad_length: whole(digesting(Digests::HEADER), &[4, 1, 72, 0, 1], 72, &[7])
        => [HeaderDigest(7), 3, 7];
    data_digest_flag_unasked: common(controller(), &[4, 2, 72, 72, 100]) => [DataDigestFlag, 1, 1];
    data_digest_flag_missing: common(digesting(Digests::DATA), &[4, 0, 72, 72, 100])
        => [DataDigestFlag, 1, 1];
    data_offset_zero: common(controller(), &[4, 0, 72, 0, 100]) => [DataOffset(0), 1, 3];
    data_offset_in_the_digest: common(digesting(Digests::HEADER), &[4, 1, 72, 72, 100])
        => [DataOffset(72), 1, 3];
    data_offset_not_a_dword: common(controller(), &[4, 0, 72, 74, 100]) => [DataOffset(74), 1, 3];
    data_offset_not_aligned: common(pair(Digests::empty(), 16, 4)[0], &[7, 0, 24, 24, 100])
        => [DataOffset(24), 1, 3];
    shorter_than_the_header: common(controller(), &[4, 0, 72, 0, 71]) => [PduLength(71), 1, 4];
    shorter_than_the_offset: common(controller(), &[4, 0, 72, 128, 100]) => [PduLength(100), 1, 4];
    a_digest_but_no_data: common(digesting(Digests::DATA), &[4, 2, 72, 72, 76])
        => [PduLength(76), 1, 4];
    data_pdu_without_data: common(controller(), &[6, 0, 24, 24, 24]) => [PduLength(24), 1, 4];
    response_with_data: common(host(), &[5, 0, 24, 24, 28]) => [PduLength(28), 1, 4];
    long_ic_request: common(opening(Side::Controller), &[0, 0, 128, 0, 132])
        => [PduLength(132), 1, 4];
    long_termination: common(host(), &[3, 0, 24, 0, 153]) => [PduLength(153), 1, 4];
    data_length: whole(controller(), &[6, 0, 24, 24, 40], 16, &[20]) => [DataLength(20), 1, 16];
    h2c_data_too_long: whole(controller(), &[6, 0, 24, 24, 28, 0x20], 16, &[4, 0x20])
        => [H2cDataTooLong(8196), 5, 0];
    success_without_last: whole(host(), &[7, 8, 24, 24, 40], 16, &[16])
        => [SuccessWithoutLast, 1, 1];
    empty_r2t: whole(host(), &[9, 0, 24, 0, 24], 16, &[0]) => [EmptyR2t, 1, 16];
    range_overflows: whole(host(), &[9, 0, 24, 0, 24], 12, &[0xff; 8]) => [OutOfRange, 4, 0];
    unsupported_version: whole(opening(Side::Controller), &[0, 0, 128, 0, 128], 8, &[1])
        => [UnsupportedVersion(1), 6, 8];
    invalid_alignment: whole(opening(Side::Host), &[1, 0, 128, 0, 128], 10, &[32])
        => [InvalidAlignment(32), 1, 10];
    digest_not_requested: negotiation(Digests::HEADER, Digests::all(), 4096)
        => [DigestNotRequested, 1, 11];
    digest_declined: negotiation(Digests::all(), Digests::HEADER, 4096) => [DigestDeclined, 6, 11];
    small_max_h2c_data: negotiation(Digests::DATA, Digests::DATA, 4092)
        => [InvalidMaxH2cData(4092), 1, 12];
    odd_max_h2c_data: negotiation(Digests::DATA, Digests::DATA, 4098)
        => [InvalidMaxH2cData(4098), 1, 12];
}

#[test]
fn errors_that_a_transport_raises() {
    assert_reported(UnknownCommand(CommandId(1)), 1, 8);
    assert_reported(UnknownResponse(CommandId(1)), 1, 20);
    assert_reported(UnknownTransferTag(TransferTag(1)), 1, 10);
    assert_reported(NotContiguous(4), 1, 12);
    assert_reported(LastFlag, 1, 1);
    assert_reported(CapsuleTooLong(9000), 5, 0);
    assert_reported(TooManyR2ts, 5, 0);
    assert_reported(QueueOverflow, 2, 0);
}
