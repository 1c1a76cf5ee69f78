use nvme_proto::{ControllerId, QueueId};
use nvmeof_fabrics::rdma::{Accept, Reject, Request};
use proptest::{collection::vec, prelude::*};

use crate::{seeded, sparse};

#[test]
fn request_layout() {
    let fields: &[(usize, &[u8])] = &[(0, &[0, 0, 2, 1, 128, 0, 127, 0, 4, 3])];
    let mut request = Request::new(QueueId(0x0102), 128, 128);
    request.controller_id = ControllerId(0x0304);
    assert_eq!(request.emit(), sparse(fields));
    assert_eq!(Request::parse(&sparse::<32>(fields)), Ok(request));
    assert_eq!(Request::parse(&sparse::<56>(fields)), Ok(request));
}

#[test]
fn bad_requests_get_their_code() {
    let parse = |start: &[u8]| Request::parse(&sparse::<32>(&[(0, start)]));
    assert_eq!(Request::parse(&[0; 31]), Err(Reject::INVALID_LENGTH));
    assert_eq!(parse(&[0, 1, 0, 0, 32, 0, 31, 0]), Err(Reject::INVALID_RECORD_FORMAT));
    assert_eq!(parse(&[0, 0, 0, 0, 32, 0, 0, 0]), Err(Reject::INVALID_SEND_QUEUE_SIZE));
    assert_eq!(parse(&[0, 0, 0, 0, 0, 0, 31, 0]), Err(Reject::INVALID_RECEIVE_QUEUE_SIZE));
}

#[test]
fn accept_layout() {
    let (accept, bytes) = (Accept::new(0x0102), sparse(&[(2, &[2, 1])]));
    assert_eq!(accept.emit(), bytes);
    assert_eq!(Accept::parse(&bytes), Ok(accept));
    assert_eq!(Accept::parse(&[]), Err(Reject::INVALID_LENGTH));
}

#[test]
fn reject_layout() {
    let codes = [
        Reject::INVALID_LENGTH,
        Reject::INVALID_RECORD_FORMAT,
        Reject::INVALID_QUEUE_ID,
        Reject::INVALID_SEND_QUEUE_SIZE,
        Reject::INVALID_RECEIVE_QUEUE_SIZE,
        Reject::NO_RESOURCES,
        Reject::INVALID_IRD,
        Reject::INVALID_ORD,
        Reject::INVALID_CONTROLLER_ID,
    ];
    for (reject, code) in codes.into_iter().zip(1..) {
        assert_eq!(reject.emit(), [0, 0, code, 0]);
        assert_eq!(Reject::parse(&[0, 0, code, 0, 0, 0]), Some(reject));
    }
    assert_eq!(Reject::parse(&[0; 148]), None);
    assert_eq!(Reject::parse(&[]), None);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn what_parses_is_emitted_unchanged(format in 0..2_u8, rest in vec(any::<u8>(), 0..64)) {
        let bytes = [&[format, 0], &rest[..]].concat();
        if let Ok(request) = Request::parse(&bytes) {
            prop_assert_eq!(&request.emit()[..10], &bytes[..10]);
        }
        if let Ok(accept) = Accept::parse(&bytes) {
            prop_assert_eq!(&accept.emit()[..4], &bytes[..4]);
        }
        if let Some(reject) = Reject::parse(&bytes) {
            prop_assert_eq!(&reject.emit(), &bytes[..4]);
        }
    }
}
