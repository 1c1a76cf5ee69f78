//! The features `serde` and `arbitrary`.

use std::collections::HashSet;
use std::mem::discriminant;

use arbitrary::{Arbitrary, Unstructured};
use nvme_proto::admin::{AdminCommand, FormatNvm, GetLbaStatus, Sanitize};
use nvme_proto::identify::{IdentifyController, IdentifyNamespace, OptionalNvmCommands};
use nvme_proto::nvm::NvmCommand;
use nvme_proto::zoned::{ZoneManagementReceive, ZoneManagementSend, ZonedNamespace};
use nvme_proto::{Nsid, Status, SubmissionEntry};
use proptest::prelude::*;
use serde_json::json;

fn generated<T: for<'a> Arbitrary<'a>>(count: usize) -> Vec<T> {
    let mut bytes = vec![0; count * size_of::<T>().max(64)];
    proptest::test_runner::TestRunner::deterministic().rng().fill(&mut bytes[..]);
    let mut input = Unstructured::new(&bytes);
    (0..count).map(|_| input.arbitrary().expect("any bytes will do")).collect()
}

#[test]
fn any_bytes_make_a_command_that_parses_and_every_kind_is_made() {
    macro_rules! check {
        ($($type:ty),*) => {$(
            for command in generated::<$type>(200) {
                assert_eq!(<$type>::parse(&command.emit()), Ok(command));
            }
        )*};
    }
    check!(NvmCommand, AdminCommand, FormatNvm, Sanitize, GetLbaStatus);
    check!(ZoneManagementSend, ZoneManagementReceive);
    assert_eq!(
        generated::<NvmCommand>(200).iter().map(discriminant).collect::<HashSet<_>>().len(),
        12
    );
    assert_eq!(
        generated::<AdminCommand>(200).iter().map(discriminant).collect::<HashSet<_>>().len(),
        9
    );
}

#[test]
fn a_layout_survives_json_with_its_reserved_bytes() {
    macro_rules! check {
        ($($type:ty),*) => {$(
            for layout in generated::<$type>(3) {
                let text = serde_json::to_string(&layout).unwrap();
                assert!(serde_json::from_str::<$type>(&text).unwrap() == layout);
            }
        )*};
    }
    check!(SubmissionEntry, IdentifyNamespace, ZonedNamespace);
}

#[test]
fn fields_have_their_names_and_plain_values() {
    let given = json!({"sn": "S1", "nn": 1024, "oncs": 4, "vs": [7]});
    let controller: IdentifyController = serde_json::from_value(given.clone()).unwrap();
    assert_eq!((controller.sn.as_str(), controller.nn.get()), (Some("S1"), 1024));
    assert_eq!(controller.oncs.get(), OptionalNvmCommands::DATASET_MANAGEMENT);
    let written = serde_json::to_value(controller).unwrap();
    for (name, value) in given.as_object().unwrap() {
        assert_eq!(&written[name], value);
    }
    assert_eq!(json!((Nsid(3), Status::RESERVATION_CONFLICT)), json!([3, 0x83]));
    for bad in [json!({"fr": "123456789"}), json!({"vs": vec![0; 1025]})] {
        assert!(serde_json::from_value::<IdentifyController>(bad).is_err());
    }
}
