//! The wire formats of Fibre Channel.

use nvme_proto::QueueId;
use nvmeof_fabrics::fc::{
    AssociationId, CommandIu, ConnectionId, CreateAssociation, CreateConnection, ExtendedResponse,
    FcAddress, Request, Response,
};

use crate::parser::{Parser, padded, round_trip, text_round_trip, texts};
use crate::rig::samples::host_id;
use crate::rig::{HOSTS, SUBSYSTEM, nqn};

pub(super) const ALL: &[Parser] = &[
    Parser { check: request, seeds: requests },
    Parser {
        check: |it| round_trip(it, Response::parse, Response::emit).is_some(),
        seeds: responses,
    },
    Parser {
        check: |it| round_trip(it, CommandIu::parse, CommandIu::emit).is_some(),
        seeds: || vec![padded::<{ CommandIu::SIZE }>(&[0xfd, 0x28, 0, 24]).into()],
    },
    Parser {
        check: |it| round_trip(it, ExtendedResponse::parse, ExtendedResponse::emit).is_some(),
        seeds: || vec![padded::<{ ExtendedResponse::SIZE }>(&[0, 0, 0, 8]).into()],
    },
    Parser {
        check: text_round_trip::<FcAddress>,
        seeds: || texts(&["nn-0x20000090fa942779:pn-0x10000090fa942779"]),
    },
];

const ASSOCIATION: AssociationId = AssociationId(0x1122_0000);
const CONNECTION: ConnectionId = ConnectionId(0x1122_0001);

fn request(bytes: &[u8]) -> bool {
    if let Err(error) = Request::parse(bytes) {
        let rejection = Response::Rejected(error.rejection(bytes));
        assert_eq!(Response::parse(&rejection.emit()), Ok(rejection));
    }
    round_trip(bytes, Request::parse, Request::emit).is_some()
}

fn requests() -> Vec<Vec<u8>> {
    let (response_ratio, queue_size) = (3, 32);
    let requests = [
        Request::CreateAssociation(CreateAssociation::new(
            host_id(0),
            nqn(HOSTS[0]),
            nqn(SUBSYSTEM),
            queue_size,
            response_ratio,
        )),
        Request::CreateConnection(CreateConnection::new(
            ASSOCIATION,
            QueueId(1),
            queue_size,
            response_ratio,
        )),
        Request::DisconnectAssociation(ASSOCIATION),
        Request::DisconnectConnection(ASSOCIATION, CONNECTION),
    ];
    requests.iter().map(Request::emit).collect()
}

fn responses() -> Vec<Vec<u8>> {
    let responses = [
        Response::AssociationCreated(ASSOCIATION, CONNECTION),
        Response::ConnectionCreated(CONNECTION),
        Response::AssociationDisconnected,
        Response::Rejected(Request::parse(&[3]).expect_err("it is too short").rejection(&[3])),
    ];
    responses.iter().map(Response::emit).collect()
}
