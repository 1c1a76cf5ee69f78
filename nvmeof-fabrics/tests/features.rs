//! The features `serde` and `arbitrary`.

use std::collections::HashSet;
use std::mem::discriminant;

use arbitrary::{Arbitrary, Unstructured};
use nvmeof_fabrics::tcp::{Codec, Digests, Header, IcRequest, Side};
use nvmeof_fabrics::{ConnectData, FabricsCommand, HostId, Nqn};
use proptest::prelude::*;

fn generated<T: for<'a> Arbitrary<'a>>() -> Vec<T> {
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    let one = |_| Unstructured::new(&runner.rng().random::<[u8; 128]>()).arbitrary();
    (0..300).map(one).collect::<Result<_, _>>().expect("any bytes will do")
}

#[test]
fn any_bytes_make_a_command_that_parses() {
    let commands = generated::<FabricsCommand>();
    assert_eq!(commands.iter().map(discriminant).collect::<HashSet<_>>().len(), 6);
    for command in commands {
        assert_eq!(FabricsCommand::parse(&command.emit()), Ok(command));
    }
    for data in generated::<ConnectData>() {
        assert_eq!(ConnectData::parse(&data.emit()), Ok(data));
    }
}

#[test]
fn any_bytes_make_a_header_that_its_receiver_decodes() {
    let headers = generated::<Header>();
    assert_eq!(headers.iter().map(discriminant).collect::<HashSet<_>>().len(), 8);
    for header in headers {
        let mut ends: [Codec; 2] =
            [Side::Host, Side::Controller].map(|side| Codec::new(side, crc32c::crc32c as _));
        if !matches!(header, Header::IcRequest(_) | Header::IcResponse(_)) {
            let request = IcRequest::new(Digests::all());
            ends.iter_mut().for_each(|end| end.establish(&request, &request.respond(0)).unwrap());
        }
        if !matches!(header, Header::IcRequest(_) | Header::Command(_) | Header::H2cData(_)) {
            ends.reverse();
        }
        let mut bytes = Vec::new();
        ends[0].encode_header(&mut bytes, &header, 512);
        assert_eq!(ends[1].decode(&bytes).unwrap().unwrap().header, header);
    }
}

#[test]
fn names_are_text_and_are_checked() {
    let text = r#"["nqn.2026-12.example:a","91fdba0d-f87b-4c25-b80f-db7be1418b9e"]"#;
    let names: (Nqn, HostId) = serde_json::from_str(text).unwrap();
    assert_eq!(serde_json::to_string(&names).unwrap(), text);
    assert!(serde_json::from_str::<Nqn>(r#""""#).is_err());
}
