//! Pins the Fibre Channel formats to the sizes and offsets of `nvme-fc.h` in Linux 6.12.
#![allow(clippy::unwrap_used)]

use nvme_proto::{
    CommandId, CompletionEntry, ControllerId, Opcode, QueueId, Status, SubmissionEntry,
};
use nvmeof_fabrics::fc::*;
use nvmeof_fabrics::{HostId, NqnError};

const ASSOCIATION: AssociationId = AssociationId(0x0102_0304_0506_0000);
const CONNECTION: ConnectionId = ConnectionId(0x0102_0304_0506_0001);
const ASSOCIATION_DESCRIPTOR: &[u8] = &[0, 0, 0, 7, 0, 0, 0, 8, 1, 2, 3, 4, 5, 6, 0, 0];
const CONNECTION_DESCRIPTOR: &[u8] = &[0, 0, 0, 6, 0, 0, 0, 8, 1, 2, 3, 4, 5, 6, 0, 1];

/// `size` zeros with the given bytes at the given offsets.
fn sparse(size: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    edited(vec![0; size], fields)
}

fn edited(mut bytes: Vec<u8>, fields: &[(usize, &[u8])]) -> Vec<u8> {
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

#[test]
fn addresses() {
    let (node, port) = (WorldWideName(0x2000_0090_fa94_2779), WorldWideName(0xab));
    let text = "nn-0x20000090fa942779:pn-0x00000000000000ab";
    assert_eq!(FcAddress { node, port }.to_string(), text);
    for text in [text, "nn-20000090FA942779:pn-00000000000000AB"] {
        assert_eq!(text.parse(), Ok(FcAddress { node, port }));
    }
    for text in [
        "nn-0x20000090fa942779:pn-0xab",
        "nn-0x20000090fa942779:pn-00000000000000ab",
        "nn-0x+0000090fa942779:pn-0x00000000000000ab",
        "pn-0x20000090fa942779:nn-0x00000000000000ab",
    ] {
        assert!(text.parse::<FcAddress>().is_err(), "{text}");
    }
}

#[test]
fn command_layout() {
    let mut command = CommandIu::new(CONNECTION, 0x0a0b, SubmissionEntry::new(Opcode::READ));
    command.category = Category::NVM;
    command.flags = CommandFlags::READ | CommandFlags::PROTECTION_INFORMATION;
    command.data_length = 4096;
    command.protection = 1;
    command.block_size_shift = 12;
    command.metadata_size = 8;
    let bytes = sparse(
        96,
        &[
            (0, &[0xfd, 0x28, 0, 24, 0, 0, 8, 6, 1, 2, 3, 4, 5, 6, 0, 1]),
            (16, &[0, 0, 0x0a, 0x0b, 0, 0, 0x10, 0]),
            (24, zerocopy::IntoBytes::as_bytes(&command.entry)),
            (88, &[1, 12, 0, 8]),
        ],
    );
    assert_eq!((&command.emit()[..], bytes[24]), (&bytes[..], 2));
    assert_eq!(CommandIu::parse(&bytes), Ok(command));

    assert_eq!(CommandIu::parse(&bytes[..95]), Err(FcError::Truncated));
    for (offset, byte, error) in [
        (1, 8, FcError::NotNvme([0xfd, 8])),
        (3, 96, FcError::Length(96)),
        (7, 3, FcError::BothDirections),
    ] {
        assert_eq!(CommandIu::parse(&edited(bytes.clone(), &[(offset, &[byte])])), Err(error));
    }
}

#[test]
fn extended_response_layout() {
    let mut response = ExtendedResponse::new(
        0x0a0b,
        4096,
        CompletionEntry::new(CommandId(0x0102), Status::INVALID_FIELD),
    );
    response.result = ResponseResult::INVALID_FIELD;
    let bytes = sparse(32, &[(0, &[1, 0, 0, 8, 0, 0, 0x0a, 0x0b, 0, 0, 0x10]), (28, &[2, 1, 4])]);
    assert_eq!(response.emit()[..], bytes);
    assert_eq!(ExtendedResponse::parse(&bytes), Ok(response));
    assert_eq!(ExtendedResponse::parse(&[0; 32]), Err(FcError::Length(0)));
}

fn requests() -> [(Request, Vec<u8>); 4] {
    let mut association = CreateAssociation::new(
        HostId([9; 16]),
        "gpu".parse().unwrap(),
        "disks".parse().unwrap(),
        32,
        8,
    );
    association.controller_id = ControllerId(0xfffe);
    let (response_ratio, queue_id) = (25, QueueId(0x0102));
    let connection = CreateConnection::new(ASSOCIATION, queue_id, 128, response_ratio);
    [
        (
            Request::CreateAssociation(association),
            sparse(
                1024,
                &[
                    (0, &[3, 0, 0, 0, 0, 0, 0x03, 0xf8, 0, 0, 0, 3, 0, 0, 0x03, 0xf0, 0, 8]),
                    (56, &[0xff, 0xfe, 0, 31]),
                    (64, &[9; 16]),
                    (80, b"gpu"),
                    (336, b"disks"),
                ],
            ),
        ),
        (
            Request::CreateConnection(connection),
            sparse(
                80,
                &[
                    (0, &[4, 0, 0, 0, 0, 0, 0, 72]),
                    (8, ASSOCIATION_DESCRIPTOR),
                    (24, &[0, 0, 0, 4, 0, 0, 0, 48, 0, 25]),
                    (72, &[1, 2, 0, 127]),
                ],
            ),
        ),
        (
            Request::DisconnectAssociation(ASSOCIATION),
            sparse(
                48,
                &[
                    (0, &[5, 0, 0, 0, 0, 0, 0, 40]),
                    (8, ASSOCIATION_DESCRIPTOR),
                    (24, &[0, 0, 0, 5, 0, 0, 0, 16]),
                ],
            ),
        ),
        (
            Request::DisconnectConnection(ASSOCIATION, CONNECTION),
            [&[6, 0, 0, 0, 0, 0, 0, 32], ASSOCIATION_DESCRIPTOR, CONNECTION_DESCRIPTOR].concat(),
        ),
    ]
}

fn responses() -> [(Response, Vec<u8>); 5] {
    let answer = |code, length, service, rest: &[&[u8]]| {
        let start = [code, 0, 0, 0, 0, 0, 0, length, 0, 0, 0, 1, 0, 0, 0, 8, service];
        [sparse(24, &[(0, &start)]), rest.concat()].concat()
    };
    let mut rejection = Rejection::new(
        LinkService::CREATE_CONNECTION,
        RejectReason::INVALID_PARAMETERS,
        RejectExplanation::QUEUE_SIZE,
    );
    rejection.vendor_code = 7;
    let reject: &[u8] = &[0, 0, 0, 2, 0, 0, 0, 8, 0, 0x42, 0x43, 7, 0, 0, 0, 0];
    let both = [ASSOCIATION_DESCRIPTOR, CONNECTION_DESCRIPTOR];
    [
        (Response::AssociationCreated(ASSOCIATION, CONNECTION), answer(2, 48, 3, &both)),
        (Response::ConnectionCreated(CONNECTION), answer(2, 32, 4, &[CONNECTION_DESCRIPTOR])),
        (Response::AssociationDisconnected, answer(2, 16, 5, &[])),
        (Response::ConnectionDisconnected, answer(2, 16, 6, &[])),
        (Response::Rejected(rejection), answer(1, 32, 4, &[reject])),
    ]
}

#[test]
fn link_service_layouts() {
    for (request, bytes) in requests() {
        assert_eq!(request.emit(), bytes);
        assert_eq!(Request::parse(&[bytes, vec![0xff; 64]].concat()), Ok(request));
    }
    for (response, bytes) in responses() {
        assert_eq!(response.emit(), bytes);
        assert_eq!(Response::parse(&bytes), Ok(response));
    }
}

#[test]
fn create_association_needs_no_padding() {
    let [(request, bytes), ..] = requests();
    let short = edited(bytes[..592].to_vec(), &[(6, &[0x02, 0x48]), (14, &[0x02, 0x40])]);
    assert_eq!(Request::parse(&short), Ok(request));
    assert_eq!(Request::parse(&edited(short, &[(15, &[0x3c])])), Err(FcError::Length(572)));
}

#[test]
fn each_broken_rule_has_its_error_and_rejection() {
    for (request, offset, value, error, codes) in [
        (0, 0, &[9][..], FcError::Service(LinkService(9)), [0x01, 0]),
        (0, 6, &[4], FcError::Truncated, [0x03, 0x2d]),
        (0, 11, &[4], FcError::Descriptor { expected: 3, found: 4 }, [0x03, 0]),
        (0, 17, &[0], FcError::ResponseRatio(0), [0x42, 0x40]),
        (0, 17, &[31], FcError::ResponseRatio(31), [0x42, 0x40]),
        (0, 58, &[0, 0], FcError::QueueSize, [0x42, 0x43]),
        (0, 58, &[0xff, 0xff], FcError::QueueSize, [0x42, 0x43]),
        (0, 80, &[0], FcError::HostNqn(NqnError::Empty), [0x42, 0x45]),
        (0, 336, &[0xff], FcError::SubsystemNqn(NqnError::NotUtf8), [0x42, 0x46]),
        (1, 15, &[4], FcError::Length(4), [0x03, 0x2d]),
        (1, 72, &[0, 0], FcError::AdminQueue, [0x42, 0x42]),
    ] {
        let bytes = edited(requests()[request].1.clone(), &[(offset, value)]);
        assert_eq!(Request::parse(&bytes), Err(error));
        let Rejection { service, reason, explanation, .. } = error.rejection(&bytes);
        assert_eq!((service.0, [reason.0, explanation.0]), (bytes[0], codes), "{error}");
    }
}

#[test]
fn no_payload_that_is_cut_short_parses() {
    for (_, bytes) in requests() {
        assert!(
            (0..bytes.len()).all(|end| Request::parse(&bytes[..end]) == Err(FcError::Truncated))
        );
    }
    for (_, bytes) in responses() {
        assert!(
            (0..bytes.len()).all(|end| Response::parse(&bytes[..end]) == Err(FcError::Truncated))
        );
    }
}
