use alloc::{format, string::String, vec::Vec};

use super::{Derivation::*, IdentityVersion::*, *};
use crate::Nqn;
use crate::auth::KeyError;

/// The key of libnvme's tests.
const KEY: &str = "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:";
const KEY_BYTES: &str = "5512dbb6737d0106f65975b773dfb011ffc344bcf442e2dd6d8bc4870b5d5b03";

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..][..2], 16).unwrap()).collect()
}

fn nqn(name: &str) -> Nqn {
    name.parse().unwrap()
}

fn derive(key: &ConfiguredKey, version: IdentityVersion, derivation: Derivation) -> Psk {
    key.derive(&nqn("nqn.psk-test-host"), &nqn("nqn.psk-test-subsys"), version, derivation).unwrap()
}

fn long_key() -> ConfiguredKey {
    ConfiguredKey::new(&bytes(&format!("{KEY_BYTES}{}", &KEY_BYTES[32..]))).unwrap()
}

#[test]
fn the_interchange_format_is_libnvmes() {
    let key = ConfiguredKey::new(&bytes(KEY_BYTES)).unwrap();
    assert_eq!(key.to_text().expose(), KEY);
    assert_eq!(format!(" {KEY}\n").parse(), Ok(key));
    assert_eq!(long_key().to_text().expose().parse(), Ok(long_key()));
    assert!(long_key().to_text().expose().starts_with("NVMeTLSkey-1:02:"));
}

#[test]
fn damaged_keys_are_refused() {
    for (good, bad, error) in [
        ("VRLb", "VRLc", KeyError::Checksum),
        (":01:", ":03:", KeyError::Hash),
        ("NVMeTLSkey", "DHHC", KeyError::Prefix("NVMeTLSkey-1")),
    ] {
        assert_eq!(KEY.replace(good, bad).parse::<ConfiguredKey>(), Err(error));
    }
    assert_eq!(ConfiguredKey::new(&[0; 64]), Err(crate::auth::KeyError::Length));
}

#[test]
fn version_1_identities_are_libnvmes() {
    let short = KEY.parse().unwrap();
    for (key, derivation, hash, digest) in [
        (&short, Rfc, 1, "iSbjiStwJ/1TrTvDlt2fjFmzvsytOJelidNnA+X5lEU="),
        (&short, Compat, 1, "66GuqV08TsAGII39teWUfwQwizjv06Jy8jOcX3NAAzM="),
        (&long_key(), Rfc, 2, "QhW2+Rp6RzHlNtCslyRxMnwJ11tKKhz8JCAQpQ+XUD8f9td1VeH5h53yz2wKJG1a"),
        (
            &long_key(),
            Compat,
            2,
            "RsKmYJ3nAn1ApjjMloJFbAkLPivONDAX/xW327YBUsn2eGShXSjCZvBaOxscLqmz",
        ),
    ] {
        let text = format!("NVMe1R0{hash} nqn.psk-test-host nqn.psk-test-subsys {digest}");
        let psk = derive(key, V1, derivation);
        assert_eq!(psk.identity().as_str(), text);
        assert_eq!(key.candidates(&Identity::parse(text.as_bytes()).unwrap()), [psk]);
    }
}

#[test]
fn generated_keys_are_linuxs() {
    for (generated, identity, secret) in [
        (
            "1733c59fa7f48fcf37f5f26fc4ff0268ad4f78e030f4f3b0bfd1d47e7bb1447a",
            "NVMe1G01 hostnqn subsysnqn OldoKuTfKddMuyCznAZojkWD7P4D9/AtzDzLimtOxqI=",
            "3c17da628474a04d2247c4cab47968c915388193f7c071bd9489cc3666cd7cc8",
        ),
        (
            "f14b2dd3234c459694d3bc63f8968bd6b37c2c6de849e22e118749001ce4bbe8\
             640b9e3a748cb11ce4b1d71d359cce39",
            "NVMe1G02 hostnqn subsysnqn \
             cffMWk8TSS7HOQebjgYEIkrPrjWPV4JE5cdPB8WhEvY4JBW5YynKyv66XscN4A9n",
            "2774753233537b3fa50eb7d16a8e43457d85f4906c005b2236616c5d80939d08\
             98fff15bb8b77119d2be0aac423e7590",
        ),
    ] {
        let psk = Psk::generated(&bytes(generated), &nqn("hostnqn"), &nqn("subsysnqn")).unwrap();
        assert_eq!((psk.identity().as_str(), psk.expose()), (identity, &bytes(secret)[..]));
        assert_eq!(&Identity::parse(identity.as_bytes()).unwrap(), psk.identity());
    }
    assert_eq!(Psk::generated(&[0; 64], &nqn("a"), &nqn("b")), Err(IdentityError::Hash));
}

#[test]
fn an_identity_without_a_telling_digest_has_a_key_for_each_derivation() {
    let retained: ConfiguredKey = KEY.replace(":01:", ":00:").parse().unwrap();
    for (key, version) in [(KEY.parse().unwrap(), V0), (retained, V1)] {
        let both: Vec<_> =
            Derivation::ALL.iter().map(|&derivation| derive(&key, version, derivation)).collect();
        assert_ne!(both[0], both[1]);
        assert_eq!(key.candidates(both[0].identity()), both);
        assert_eq!(long_key().candidates(both[0].identity()), []);
    }
}

#[test]
fn identities_are_checked() {
    use IdentityError::*;
    let parsed = Identity::parse(b"NVMe0R02 host a subsystem").unwrap();
    assert_eq!((parsed.host().as_str(), parsed.subsystem().as_str()), ("host", "a subsystem"));
    assert_eq!((parsed.suite(), parsed.version()), (Suite::Aes256GcmSha384, V0));
    for (text, error) in [
        ("Client_identity", Malformed),
        ("NVMe0R01 host", Malformed),
        ("NVMe1R01 host subsystem", Malformed),
        ("NVMe1R01 host subsystem short", Malformed),
        ("NVMe2R01 host subsystem", Version),
        ("NVMe0R03 host subsystem", Hash),
        ("NVMe0R11 host subsystem", Hash),
        ("NVMe0R01 ho\nst subsystem", Nqn(crate::NqnError::ControlCharacter)),
    ] {
        assert_eq!(Identity::parse(text.as_bytes()), Err(error), "{text}");
    }
}

#[test]
fn names_that_do_not_fit_an_identity_are_refused() {
    let (key, long) = (long_key(), nqn(&"n".repeat(Nqn::MAX_LEN)));
    assert_eq!(key.derive(&long, &long, V0, Rfc), Err(IdentityError::TooLong));
    assert!(key.derive(&long, &long, V1, Rfc).is_ok());
    assert_eq!(key.derive(&nqn("a b"), &long, V1, Rfc), Err(IdentityError::SpaceInHostNqn));
}

#[test]
fn debug_shows_no_secret() {
    let key: ConfiguredKey = KEY.parse().unwrap();
    let shown: String = format!("{key:?} {:?}", derive(&key, V0, Rfc));
    assert_eq!(
        shown,
        "ConfiguredKey { secret: <secret>, suite: Aes128GcmSha256, \
         transform: Some(Aes128GcmSha256) } \
         Psk { identity: \"NVMe0R01 nqn.psk-test-host nqn.psk-test-subsys\", secret: <secret> }"
    );
}

/// A ClientHello for one suite, whose binders are their offers' numbers.
fn hello(identities: &[&str], after_the_keys: &[u8]) -> Vec<u8> {
    let vector = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let names =
        identities.iter().flat_map(|name| [vector(name.as_bytes()), [0; 4].into()].concat());
    let binders = (0..identities.len() as u8).flat_map(|number| [1, number]);
    let keys = [vector(&names.collect::<Vec<_>>()), vector(&binders.collect::<Vec<_>>())].concat();
    let extensions = [&[0, 43, 0, 0, 0, 41], &vector(&keys)[..], after_the_keys].concat();
    let body = [&[3; 34][..], &[0, 0, 2, 0x13, 2, 1, 0], &vector(&extensions)].concat();
    [&[1, 0], &vector(&body)[..]].concat()
}

#[test]
fn a_client_hello_gives_its_offers_in_order_up_to_a_limit() {
    let names = ["a", "", "ccc", "d", "e", "f", "g", "h", "i"];
    let message = hello(&names, &[]);
    let parsed = ClientHello::parse(&message).unwrap();
    let offered = parsed.offers().iter().map(Offer::identity);
    assert!(offered.eq(names[..8].iter().map(|name| name.as_bytes())));
    assert!(parsed.has_suite(Suite::Aes256GcmSha384) && !parsed.has_suite(Suite::Aes128GcmSha256));

    let cut_short = (0..message.len()).map(|length| message[..length].to_vec());
    for bad in cut_short.chain([hello(&[], &[]), hello(&names, &[0, 43, 0, 0])]) {
        assert_eq!(ClientHello::parse(&bad).unwrap_err(), HelloError::Malformed);
    }
}
