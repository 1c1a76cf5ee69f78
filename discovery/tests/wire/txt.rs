//! The TXT record of an announcement.

use nvmeof_discovery::{Protocol, TxtError, TxtRecord};
use nvmeof_fabrics::{Nqn, NqnError};

#[test]
fn layout() {
    let record = TxtRecord::new(Protocol::Roce, "disks".parse().unwrap());
    assert_eq!(record.emit(), b"\x06p=roce\x09nqn=disks");
    assert_eq!(TxtRecord::parse(&record.emit()), Ok(record));

    let longest = TxtRecord::new(Protocol::Iwarp, "x".repeat(223).parse().unwrap());
    assert_eq!(TxtRecord::parse(&longest.emit()), Ok(longest));
}

#[test]
fn case_order_repeats_and_other_keys_do_not_matter() {
    let expected = TxtRecord::new(Protocol::Tcp, "a=b".parse().unwrap());
    assert_eq!(TxtRecord::parse(b"\x07NQN=a=b\0\x01x\x05P=TCP\x04p=fc"), Ok(expected));
    for data in [&b"\x06p=rdma"[..], b"\x06p=rdma\x04nqn="] {
        assert_eq!(TxtRecord::parse(data), Ok(TxtRecord::new(Protocol::Rdma, Nqn::discovery())));
    }
}

#[test]
fn each_broken_rule_has_its_error() {
    for (data, error) in [
        (&b"\x06p=tcp"[..], TxtError::Truncated),
        (b"", TxtError::NoProtocol),
        (b"\x05nqn=a", TxtError::NoProtocol),
        (b"\x01p", TxtError::UnknownProtocol),
        (b"\x04p=fc\x05p=tcp", TxtError::UnknownProtocol),
        (b"\x05p=tcp\x05nqn=\xff", TxtError::Nqn(NqnError::NotUtf8)),
        (b"\x05p=tcp\x05nqn=\x1b", TxtError::Nqn(NqnError::ControlCharacter)),
    ] {
        assert_eq!(TxtRecord::parse(data), Err(error));
    }
}
