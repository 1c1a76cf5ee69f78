use nvmeof_fabrics::{AddressFamily, HostId, Nqn, NqnError, TransportType};
use proptest::prelude::*;

use crate::{seeded, sparse};

const UUID: [u8; 16] = 0x91fdba0d_f87b_4c25_b80f_db7be1418b9e_u128.to_be_bytes();

#[test]
fn well_known_forms() {
    assert_eq!(Nqn::discovery().as_str(), "nqn.2014-08.org.nvmexpress.discovery");
    assert!(Nqn::discovery().is_discovery());
    let host = Nqn::from_uuid(UUID);
    assert!(!host.is_discovery());
    assert_eq!(
        host.as_str(),
        "nqn.2014-08.org.nvmexpress:uuid:91fdba0d-f87b-4c25-b80f-db7be1418b9e"
    );
}

#[test]
fn loose_names_are_accepted() {
    for name in ["nqn.2014-08.local:nvme:esxi-1", "blktests-subsystem-1", "é", &"a".repeat(223)] {
        assert_eq!(name.parse::<Nqn>().unwrap().to_string(), name);
    }
}

#[test]
fn bad_names_say_why() {
    assert_eq!("".parse::<Nqn>(), Err(NqnError::Empty));
    assert_eq!("é".repeat(112).parse::<Nqn>(), Err(NqnError::TooLong(224)));
    for name in ["a\nb", "a\0", "\x1b[2J", "\u{9b}"] {
        assert_eq!(name.parse::<Nqn>(), Err(NqnError::ControlCharacter));
    }
    assert_eq!(Nqn::from_field(&[b'a'; 256]), Err(NqnError::TooLong(256)));
    assert_eq!(Nqn::from_field(&sparse(&[(0, &[0xff])])), Err(NqnError::NotUtf8));
}

#[test]
fn a_field_ends_at_its_first_nul() {
    let nqn = Nqn::from_field(&sparse(&[(0, b"abc\0\xffjunk")])).unwrap();
    assert_eq!(nqn.to_field(), sparse(&[(0, b"abc")]));
}

#[test]
fn host_ids_are_uuids() {
    assert_eq!("91FDBA0D-f87b-4c25-b80f-db7be1418b9e".parse(), Ok(HostId(UUID)));
    for text in [
        "",
        "91fdba0df87b4c25b80fdb7be1418b9e",
        "91fdba0-df87b-4c25-b80f-db7be1418b9e",
        "+1fdba0d-f87b-4c25-b80f-db7be1418b9e",
        "éfdba0d-f87b-4c25-b80f-db7be1418b9e",
        "91fdba0d-f87b-4c25-b80f-db7be1418b9e-",
    ] {
        assert!(text.parse::<HostId>().is_err(), "{text}");
    }
}

#[test]
fn code_points_print_their_name_or_number() {
    assert_eq!(format!("{:?}", [TransportType(3), TransportType(9)]), "[TCP, TransportType(0x09)]");
    assert_eq!(TransportType(3).to_string(), "tcp");
    assert_eq!(AddressFamily(0x42).to_string(), "unknown (0x42)");
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn nqns_round_trip(name in "[ -~é-ü]{1,111}") {
        let nqn: Nqn = name.parse().unwrap();
        prop_assert_eq!(Nqn::from_field(&nqn.to_field()), Ok(nqn));
    }

    #[test]
    fn host_ids_round_trip(bytes: [u8; 16]) {
        prop_assert_eq!(HostId(bytes).to_string().parse(), Ok(HostId(bytes)));
    }
}
