//! Keys, and what a peer sends before it has proved anything.

use nvmeof_fabrics::auth::message::{Body, Message};
use nvmeof_fabrics::auth::{DhGroup, DhchapKey, FailureReason, Hash, SecureChannel};
use nvmeof_fabrics::psk::{ClientHello, ConfiguredKey, Derivation, Identity, IdentityVersion, Psk};

use crate::parser::{Parser, accepted, printable, round_trip, text_round_trip, texts};
use crate::rig::keys::{dhchap_key, tls_key};
use crate::rig::{HOSTS, SUBSYSTEM, nqn};

pub(super) const ALL: &[Parser] = &[
    Parser { check: message, seeds: messages },
    Parser { check: dhchap_text, seeds: || texts(&[dhchap_key(1).to_text().expose()]) },
    Parser { check: tls_text, seeds: || texts(&[tls_key(1).to_text().expose()]) },
    Parser { check: identity, seeds: || psks().map(|it| it.identity().to_string().into()).into() },
    Parser { check: client_hello, seeds: || psks().iter().map(hello).collect() },
    Parser { check: text_round_trip::<Hash>, seeds: || texts(&["hmac(sha256)"]) },
    Parser { check: text_round_trip::<DhGroup>, seeds: || texts(&["ffdhe2048"]) },
];

fn message(bytes: &[u8]) -> bool {
    let Some(message) = accepted(Message::parse(bytes)) else { return false };
    assert_eq!(Message::parse(&message.emit()), Ok(message));
    assert_eq!(Message::is_negotiate(bytes), matches!(message.body, Body::Negotiate { .. }));
    true
}

fn messages() -> Vec<Vec<u8>> {
    let (value, sequence) = (&[7; 32][..], 1);
    let bodies = [
        Body::Negotiate { secure_channel: SecureChannel::NONE, hashes: &[1, 2], groups: &[0, 1] },
        Body::Challenge { hash: 1, group: 1, sequence, challenge: value, dh_value: value },
        Body::Reply { response: value, sequence, challenge: Some(value), dh_value: value },
        Body::Success1 { hash_len: 32, response: Some(value) },
        Body::Success2,
        Body::Failure1(FailureReason::HASH),
        Body::Failure2(FailureReason::FAILED),
    ];
    bodies.map(|body| Message::new(1, body).emit()).into()
}

/// Neither a key's `Debug` nor an error may show any of the secret, even of one with a typo.
fn assert_hidden(text: &str, shown: impl std::fmt::Debug) {
    let secret = text.splitn(3, ':').nth(2).and_then(|it| it.get(..24));
    if let Some(secret) = secret.filter(|it| it.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
        assert!(!format!("{shown:?}").contains(secret), "a secret is shown");
    }
}

fn dhchap_text(bytes: &[u8]) -> bool {
    let parse = |bytes: &[u8]| String::from_utf8_lossy(bytes).parse::<DhchapKey>();
    assert_hidden(&String::from_utf8_lossy(bytes), parse(bytes).map_err(|it| it.to_string()));
    round_trip(bytes, parse, |key| key.to_text().expose().to_owned()).is_some()
}

fn tls_text(bytes: &[u8]) -> bool {
    let parse = |bytes: &[u8]| String::from_utf8_lossy(bytes).parse::<ConfiguredKey>();
    assert_hidden(&String::from_utf8_lossy(bytes), parse(bytes).map_err(|it| it.to_string()));
    round_trip(bytes, parse, |key| key.to_text().expose().to_owned()).is_some()
}

fn psks() -> [Psk; 2] {
    let (host, subsystem) = (nqn(HOSTS[0]), nqn(SUBSYSTEM));
    let derive = |version| tls_key(1).derive(&host, &subsystem, version, Derivation::Rfc);
    [IdentityVersion::V0, IdentityVersion::V1].map(|version| derive(version).expect("short names"))
}

fn identity(bytes: &[u8]) -> bool {
    let Some(identity) = accepted(Identity::parse(bytes)) else { return false };
    assert_eq!(identity.as_str().as_bytes(), bytes);
    printable(&identity);
    assert!(tls_key(1).candidates(&identity).iter().all(|key| *key.identity() == identity));
    true
}

/// No seed has the right binder, so no input can have it.
fn client_hello(bytes: &[u8]) -> bool {
    let Some(hello) = accepted(ClientHello::parse(bytes)) else { return false };
    assert!((1..=ClientHello::MAX_OFFERS).contains(&hello.offers().len()));
    for offer in hello.offers() {
        if let Some(identity) = accepted(Identity::parse(offer.identity())) {
            hello.has_suite(identity.suite());
            let keys = tls_key(1).candidates(&identity);
            assert!(!keys.iter().any(|key| offer.suite_for(key).is_some()), "a binder was forged");
        }
    }
    true
}

fn hello(key: &Psk) -> Vec<u8> {
    let vector = |width: usize, parts: &[&[u8]]| {
        let bytes = parts.concat();
        [&(bytes.len() as u32).to_be_bytes()[4 - width..], &bytes].concat()
    };
    let identities = vector(2, &[&vector(2, &[key.identity().as_str().as_bytes()]), &[0; 4]]);
    let binders = vector(2, &[&vector(1, &[&[0; 32]])]);
    let versions = [0, 43, 0, 3, 2, 3, 4];
    let extensions = vector(2, &[&versions, &[0, 41], &vector(2, &[&identities, &binders])]);
    let suites = vector(2, &[&key.identity().suite().code()]);
    [&[1][..], &vector(3, &[&[3; 34], &[0], &suites, &[1, 0], &extensions])].concat()
}
