use std::time::Duration;

use nvme_proto::register::Property;
use nvme_proto::{CommandId, CompletionEntry, ControllerId, QueueId, Status, SubmissionEntry};
use nvmeof_fabrics::{
    Authentication, Connect, ConnectAttributes, ConnectData, ConnectParameter, ConnectResponse,
    FabricsCommand, FabricsError, HostId, PropertySize,
};
use proptest::prelude::*;
use zerocopy::{IntoBytes, transmute};

use crate::{seeded, sparse};

const CONNECT: Connect = {
    let mut connect = Connect::new(QueueId(0x0102), 128);
    connect.attributes = ConnectAttributes::DISABLE_SQ_FLOW_CONTROL;
    connect.keep_alive_timeout = Duration::from_secs(5);
    connect
};

/// A Fabrics command of this type, with these bytes from dword 10 on.
fn entry(fabrics_type: u8, tail: &[u8]) -> SubmissionEntry {
    transmute!(sparse::<64>(&[(0, &[0x7f, 0x40]), (4, &[fabrics_type]), (40, tail)]))
}

#[test]
fn command_layouts() {
    let value = 0x0807_0605_0403_0201;
    for (command, entry) in [
        (FabricsCommand::Connect(CONNECT), entry(1, &[0, 0, 2, 1, 127, 0, 4, 0, 0x88, 0x13])),
        (
            FabricsCommand::PropertyGet { property: Property::CSTS, size: PropertySize::Four },
            entry(4, &[0, 0, 0, 0, 0x1c]),
        ),
        (
            FabricsCommand::PropertySet {
                property: Property(0x114),
                size: PropertySize::Eight,
                value,
            },
            entry(0, &[1, 0, 0, 0, 0x14, 1, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8]),
        ),
        (FabricsCommand::AuthenticationSend { length: 72 }, entry(5, &[0, 1, 1, 0xe9, 72])),
        (FabricsCommand::AuthenticationReceive { length: 4096 }, entry(6, &[0, 1, 1, 0xe9, 0, 16])),
        (FabricsCommand::Disconnect, entry(8, &[])),
    ] {
        assert_eq!(command.emit().as_bytes(), entry.as_bytes());
        assert_eq!(FabricsCommand::parse(&entry), Ok(command));
    }
}

#[test]
fn a_four_byte_property_ignores_the_high_half() {
    assert_eq!(
        FabricsCommand::parse(&entry(0, &[0, 0, 0, 0, 0x14, 0, 0, 0, 1, 0, 0, 0, 0xff])),
        Ok(FabricsCommand::PropertySet {
            property: Property::CC,
            size: PropertySize::Four,
            value: 1
        })
    );
}

#[test]
fn connect_values_are_rounded_to_what_the_wire_holds() {
    let emit = |queue_size, keep_alive_timeout| {
        let mut connect = CONNECT;
        (connect.queue_size, connect.keep_alive_timeout) = (queue_size, keep_alive_timeout);
        let entry = FabricsCommand::Connect(connect).emit();
        (entry.cdw11(), entry.cdw12())
    };
    assert_eq!(emit(0, Duration::from_nanos(1)), (0x4_0000, 1));
    assert_eq!(emit(u32::MAX, Duration::MAX), (0x4_ffff, u32::MAX));
}

#[test]
fn bad_commands_get_their_status() {
    for (entry, status, dword0) in [
        (entry(0x42, &[]), 0x4001, 0),
        (SubmissionEntry::default(), 0x4001, 0),
        (entry(4, &[2]), 0x4002, 0),
        (entry(0, &[7]), 0x4002, 0),
        (entry(1, &[1, 0, 0, 0, 31]), 0x4180, 0),
        (entry(8, &[0, 1]), 0x4180, 0),
        (entry(1, &[]), 0x4182, 44),
    ] {
        let error = FabricsCommand::parse(&entry).unwrap_err();
        assert_eq!((error.status(), error.dword0()), (Status(status), dword0));
    }
}

#[test]
fn connect_data_layout() {
    let bytes: [u8; 1024] =
        sparse(&[(0, b"0123456789abcdef"), (16, &[2, 1]), (256, b"subsystem"), (512, b"host")]);
    let mut data = ConnectData::new(
        HostId(*b"0123456789abcdef"),
        "host".parse().unwrap(),
        "subsystem".parse().unwrap(),
    );
    data.controller_id = ControllerId(0x0102);
    assert_eq!(data.emit(), bytes);
    assert_eq!(ConnectData::parse(&bytes), Ok(data));
}

#[test]
fn a_host_without_a_name_is_named_after_its_identifier() {
    let bytes = sparse::<1024>(&[(0, b"0123456789abcdef"), (256, b"subsystem"), (513, b"stale")]);
    assert_eq!(
        ConnectData::parse(&bytes).unwrap().host_nqn.as_str(),
        "nqn.2014-08.org.nvmexpress:uuid:30313233-3435-3637-3839-616263646566"
    );
}

#[test]
fn bad_connect_data_gets_its_status() {
    for (bytes, status, dword0) in [
        (&sparse::<1024>(&[(512, b"host")])[..], 0x4182, 0x1_0100),
        (&sparse::<1024>(&[(256, b"subsystem"), (512, b"a\n")]), 0x4182, 0x1_0200),
        // Neither a name nor an identifier.
        (&sparse::<1024>(&[(256, b"subsystem")]), 0x4182, 0x1_0200),
        (&[0; 1023], 0x400f, 0),
        (&[0; 1025], 0x400f, 0),
    ] {
        let error = ConnectData::parse(bytes).unwrap_err();
        assert_eq!((error.status(), error.dword0()), (Status(status), dword0));
    }
}

fn completion(status: Status, dword0: u32) -> CompletionEntry {
    let mut completion = CompletionEntry::new(CommandId(1), status);
    completion.set_dword0(dword0);
    completion
}

#[test]
fn connect_success_layout() {
    for (authentication, dword0) in [
        (Authentication::empty(), 0x0_0102),
        (Authentication::REQUIRED, 0x2_0102),
        (Authentication::SECURE_CHANNEL_REQUIRED, 0x4_0102),
    ] {
        let response = ConnectResponse::new(ControllerId(0x0102), authentication);
        assert_eq!(response.dword0(), dword0);
        assert_eq!(ConnectResponse::parse(&completion(Status::SUCCESS, dword0)), Ok(response));
    }
}

#[test]
fn connect_failure_layout() {
    for (parameter, dword0) in [
        (ConnectParameter::RECORD_FORMAT, 40),
        (ConnectParameter::QUEUE_ID, 42),
        (ConnectParameter::QUEUE_SIZE, 44),
        (ConnectParameter::ATTRIBUTES, 46),
        (ConnectParameter::KEEP_ALIVE_TIMEOUT, 48),
        (ConnectParameter::HOST_ID, 0x1_0000),
        (ConnectParameter::CONTROLLER_ID, 0x1_0010),
        (ConnectParameter::SUBSYSTEM_NQN, 0x1_0100),
        (ConnectParameter::HOST_NQN, 0x1_0200),
    ] {
        let error = FabricsError::invalid_parameter(parameter);
        assert_eq!(error.dword0(), dword0);
        assert_eq!(ConnectResponse::parse(&completion(Status(0x4182), dword0)), Err(error));
    }
    let refused = ConnectResponse::parse(&completion(Status::CONNECT_INVALID_HOST, 7)).unwrap_err();
    assert_eq!((refused.status(), refused.parameter()), (Status::CONNECT_INVALID_HOST, None));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn connect_round_trips(id: u16, queue_size in 2..=65536_u32, attributes: u8, millis: u32) {
        let mut connect = Connect::new(QueueId(id), queue_size);
        connect.attributes = ConnectAttributes::from_bits_retain(attributes);
        connect.keep_alive_timeout = Duration::from_millis(millis.into());
        let command = FabricsCommand::Connect(connect);
        prop_assert_eq!(FabricsCommand::parse(&command.emit()), Ok(command));
    }

    #[test]
    fn any_command_fails_or_round_trips(kind in 0..10_u8, first in 0..3_u8, mut tail: [u8; 24]) {
        tail[..2].copy_from_slice(&[first, 0]);
        match FabricsCommand::parse(&entry(kind, &tail)) {
            Ok(command) => prop_assert_eq!(FabricsCommand::parse(&command.emit()), Ok(command)),
            Err(error) => prop_assert!(error.status().do_not_retry()),
        }
    }

    #[test]
    fn any_connect_data_fails_or_round_trips(ids: [u8; 18], subsystem: [u8; 2], host: [u8; 2]) {
        match ConnectData::parse(&sparse::<1024>(&[(0, &ids), (256, &subsystem), (512, &host)])) {
            Ok(data) => prop_assert_eq!(ConnectData::parse(&data.emit()), Ok(data)),
            Err(error) => prop_assert!(error.parameter().is_some_and(|at| at.in_data)),
        }
    }
}
