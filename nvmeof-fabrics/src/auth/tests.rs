//! Fixed values: the primes, published vectors, and whole transactions.

use alloc::{format, string::String, vec, vec::Vec};
use core::convert::Infallible;

use crypto_bigint::{BoxedUint, Limb, NonZero};

use super::message::{Body, Message};
use super::transaction::{Negotiated, Session};
use super::*;
use crate::psk::Psk;

/// The example in nvme-cli's manual.
const EXAMPLE: &str = "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn entropy(seed: u8) -> Entropy {
    let count = |bytes: &mut [u8]| {
        bytes.iter_mut().zip(0..).for_each(|(byte, index)| *byte = seed.wrapping_add(index));
        Ok::<_, Infallible>(())
    };
    Entropy::new(count).unwrap()
}

fn credentials(transform: u8) -> Credentials {
    let name = |name| format!("nqn.2026-12.example:{name}").parse().unwrap();
    let key = EXAMPLE.replace(":00:", &format!(":0{transform}:")).parse().unwrap();
    let mut credentials = Credentials::new(name("host"), name("disks"), key);
    credentials.controller_key =
        DhchapKey::new(Secret::new(&[0xc5; 48]), Hash::from_id(transform)).ok();
    credentials
}

/// What the two sides start with. By default: mutual, SHA-256 and no group.
struct Plan {
    host: (Credentials, HostSettings),
    controller: (Credentials, ControllerSettings),
}

struct Run {
    messages: Vec<Vec<u8>>,
    host: Result<Authenticated, AuthError>,
    controller: Option<Result<Authenticated, AuthError>>,
}

impl Plan {
    fn new(transform: u8) -> Self {
        let settings = ControllerSettings { group: DhGroup::Null, ..Default::default() };
        Self {
            host: (credentials(transform), HostSettings::default()),
            controller: (credentials(transform), settings),
        }
    }

    fn with_group(mut self, group: DhGroup) -> Self {
        self.controller.1.group = group;
        self
    }

    fn with_channel(mut self, channel: SecureChannel) -> Self {
        (self.host.1.secure_channel, self.controller.1.secure_channel) = (channel, channel);
        self
    }

    fn run(self) -> Run {
        self.run_changing(usize::MAX, |_| {})
    }

    /// Changes the message with this index on its way.
    fn run_changing(self, index: usize, change: impl Fn(&mut Vec<u8>)) -> Run {
        let mut host = HostTransaction::new(self.host.0, self.host.1, 0x1234, entropy(200));
        let mut controller =
            ControllerTransaction::new(self.controller.0, self.controller.1, entropy(1));
        let mut messages = Vec::new();
        let mut carry = |mut message: Vec<u8>| {
            if messages.len() == index {
                change(&mut message);
            }
            messages.push(message.clone());
            message
        };
        while let Some(message) = host.next_message() {
            controller.handle_message(&carry(message));
            if host.outcome().is_none() {
                host.handle_message(&carry(controller.next_message()));
            }
        }
        let host = host.outcome().unwrap().cloned();
        Run { messages, host, controller: controller.outcome().map(Result::<&_, _>::cloned) }
    }
}

impl Run {
    #[track_caller]
    fn passed(self) -> Authenticated {
        assert_eq!(self.controller.as_ref(), Some(&self.host));
        self.host.unwrap()
    }

    #[track_caller]
    fn controller_refused(&self, error: AuthError, code: u8) {
        assert_eq!(self.controller, Some(Err(error)));
        assert_eq!(self.host, Err(AuthError::Refused(FailureReason(code))));
    }

    #[track_caller]
    fn host_refused(&self, error: AuthError, code: u8) {
        assert_eq!(self.host, Err(error));
        assert_eq!(self.controller, Some(Err(AuthError::Refused(FailureReason(code)))));
    }
}

/// RFC 7919 defines each as 2^b - 2^(b-64) + ([2^(b-130) e] + X) 2^64 - 1.
#[test]
fn the_primes_are_those_of_the_formula() {
    const WIDTH: u32 = 8192 + 128;
    let power = |exponent| BoxedUint::one_with_precision(WIDTH).wrapping_shl_vartime(exponent);
    let (mut e, mut term) = (BoxedUint::zero_with_precision(WIDTH), power(8192));
    for divisor in 1..1100_u32 {
        e = e.wrapping_add(&term);
        term = term.div_rem_limb(NonZero::new(Limb::from(divisor)).unwrap()).0;
    }
    let offsets = [560_316_u32, 2_625_351, 5_736_041, 15_705_020, 10_965_728];
    for (&group, offset) in DhGroup::ALL[1..].iter().zip(offsets) {
        let bits = group.value_len() as u32 * 8;
        let middle =
            e.wrapping_shr_vartime(8192 + 130 - bits).wrapping_add(BoxedUint::from(offset));
        let prime = (power(bits).wrapping_sub(power(bits - 64)))
            .wrapping_add(middle.wrapping_shl_vartime(64))
            .wrapping_sub(power(0));
        assert_eq!(hex(&prime.to_be_bytes_trimmed_vartime()), hex(&group.prime().to_be_bytes()));
    }
}

#[test]
fn only_values_between_1_and_p_minus_1_are_accepted() {
    for &group in &DhGroup::ALL[1..] {
        let with_last = |mut value: Vec<u8>, last| {
            *value.last_mut().unwrap() = last;
            group.accepts(&value)
        };
        let small = [0, 1, 2].map(|last| with_last(vec![0; group.value_len()], last));
        let large =
            [0xfd, 0xfe, 0xff].map(|last| with_last(group.prime().to_be_bytes().into(), last));
        assert_eq!((small, large), ([false, false, true], [true, false, false]));
        assert!(!group.accepts(&vec![0xff; group.value_len()]));
        assert!(!group.accepts(&vec![2; group.value_len() - 1]) && !group.accepts(&[]));
    }
    assert!(DhGroup::Null.accepts(&[]) && !DhGroup::Null.accepts(&[2]));
}

#[test]
fn a_small_power_is_padded_on_the_left() {
    let value = DhGroup::Ffdhe2048.public_value(&[0, 0, 0, 0, 0, 0, 0, 9]);
    assert_eq!(value.expose(), [&[0; 254][..], &[2, 0]].concat());
}

#[test]
fn the_text_of_a_key() {
    let key: DhchapKey = format!(" {EXAMPLE}\n").parse().unwrap();
    let secret = "89aeb31a874eaf84841b46736b0dfdf2ba58d30aa2a545a3e235a3521e07594c";
    assert_eq!(hex(key.transformed(&crate::Nqn::discovery()).expose()), secret);
    assert_eq!(key.to_text().expose(), EXAMPLE);
    let long = DhchapKey::new(Secret::new(&[9; 64]), Some(Hash::Sha512)).unwrap();
    assert_eq!(long.to_text().expose().parse(), Ok(long));
    for (text, error) in [
        (EXAMPLE.replace("DHHC-1", "DHHC-2"), KeyError::Prefix("DHHC-1")),
        (EXAMPLE.replace(":00:", ":04:"), KeyError::Hash),
        (EXAMPLE.replace("ia6", "i!6"), KeyError::Encoding),
        (format!("{EXAMPLE}x"), KeyError::Encoding),
        (EXAMPLE.replace("ia6", "ia7"), KeyError::Checksum),
        ("DHHC-1:00::".into(), KeyError::Length),
        (key_text::emit("DHHC-1", None, &Secret::zeroed(16)).expose().into(), KeyError::Length),
    ] {
        assert_eq!(text.parse::<DhchapKey>(), Err(error), "{text}");
    }
}

#[test]
fn debug_shows_no_secret() {
    let shown = format!("{:?} {:?}", credentials(0).host_key, credentials(0).host_key.to_text());
    assert_eq!(shown, "DhchapKey { transform: None, secret: <secret> } <secret>");
    assert_eq!(format!("{:?}", entropy(1)), "Entropy(<secret>)");
}

/// The vectors of Linux's unit tests for secure channel concatenation.
#[test]
fn generated_keys_are_those_of_linux() {
    for (hash, start, digest) in [
        (Hash::Sha256, "1733c59fa7f48fcf", "OldoKuTfKddMuyCznAZojkWD7P4D9/AtzDzLimtOxqI="),
        (
            Hash::Sha384,
            "f14b2dd3234c4596",
            "cffMWk8TSS7HOQebjgYEIkrPrjWPV4JE5cdPB8WhEvY4JBW5YynKyv66XscN4A9n",
        ),
    ] {
        let bytes = |byte: fn(u8) -> u8| (0..hash.output_len() as u8).map(byte).collect::<Vec<_>>();
        let (secure_channel, group) = (SecureChannel::NEW_TLS_KEY, DhGroup::Ffdhe2048);
        let negotiated = Negotiated { transaction: 0, secure_channel, hash, group };
        let session = Session { negotiated, key: Some(bytes(|n| b'A' + n).into()) };
        let passed = session.conclude([&bytes(|n| n), &bytes(|n| !n)], false);
        let key = passed.generated_key.unwrap();
        assert_eq!(hex(&key.expose()[..8]), start);
        let (host, subsystem) = ("hostnqn".parse().unwrap(), "subsysnqn".parse().unwrap());
        let psk = Psk::generated(key.expose(), &host, &subsystem).unwrap();
        assert!(psk.identity().as_str().ends_with(digest));
    }
}

/// The values come from a separate calculation, with Python's `hmac` and `pow`.
#[test]
fn responses_and_generated_keys_with_each_hash_group_and_transform() {
    for (hash, group, transform, channel, wanted) in [
        (1, 0, 0, 0, "3d7a5b5887d627a4 01ca3838fcbeefb1"),
        (2, 1, 1, 0, "4c73b7882969c6b6 b69103c50dc148b7"),
        (3, 2, 2, 0, "dce87a66b60e4872 c5780532d0df36cf"),
        (1, 3, 3, 2, "c41e6cf9f8a2b950 cf14850cbe6a4c37 b50d1b9faed75e58"),
        (2, 4, 0, 3, "5637ded95206413f 93bb2e5e81f18d6b e24b09a9a5200769"),
        (3, 5, 1, 0, "ead319d2d3c89728 832ec37fafd5d833"),
    ] {
        let (hash, group) = (Hash::from_id(hash).unwrap(), DhGroup::from_id(group).unwrap());
        let mut plan = Plan::new(transform).with_group(group).with_channel(SecureChannel(channel));
        plan.controller.1.hash = hash;
        let run = plan.run();
        let mut found = vec![hex(&run.messages[2][16..24]), hex(&run.messages[3][16..24])];
        let passed = run.passed();
        found.extend(passed.generated_key.map(|key| hex(&key.expose()[..8])));
        assert_eq!(found.join(" "), wanted);
        assert_eq!((passed.hash, passed.group, passed.mutual), (hash, group, true));
    }
}

#[test]
fn message_layouts() {
    let (hashes, groups) = (&[1, 3][..], &[0, 1, 5][..]);
    let secure_channel = SecureChannel::NEW_TLS_KEY;
    let offer = format!("0201 01000203 {:0<60} {:0<60}", "0103", "000105");
    let (sequence, dh_value) = (0x0403_0201, &[0xdd; 3][..]);
    let (challenge, response) = (&[0xcc; 2][..], &[0xee; 2][..]);
    let reply = |challenge| Body::Reply { response, sequence, challenge, dh_value };
    for (body, kind, rest) in [
        (Body::Negotiate { secure_channel, hashes, groups }, "0000", &*offer),
        (
            Body::Challenge { hash: 3, group: 5, sequence, challenge, dh_value },
            "0101",
            "0200 0305 0300 01020304 cccc dddddd",
        ),
        (reply(Some(challenge)), "0102", "0200 0100 0300 01020304 eeee cccc dddddd"),
        (reply(None), "0102", "0200 0000 0300 01020304 eeee 0000 dddddd"),
        (
            Body::Success1 { hash_len: 2, response: Some(response) },
            "0103",
            "0200 0100000000000000 eeee",
        ),
        (Body::Success1 { hash_len: 32, response: None }, "0103", "2000 0000000000000000"),
        (Body::Success2, "0104", "0000 0000000000000000"),
        (Body::Failure1(FailureReason::GROUP), "00f1", "0105"),
        (Body::Failure2(FailureReason::HASH), "00f0", "0104"),
    ] {
        let message = Message { transaction: 0x1234, body };
        let mut bytes = message.emit();
        assert_eq!(hex(&bytes), format!("{kind}00003412{rest}").replace(' ', ""));
        let needed = if body == Body::Success2 { 8 } else { bytes.len() };
        assert!((0..needed).all(|len| Message::parse(&bytes[..len]).is_err()), "{body:?}");
        bytes.resize(MAX_MESSAGE_SIZE, 0);
        assert_eq!(Message::parse(&bytes), Ok(message));
    }
}

#[test]
fn one_way_ends_with_success1_whatever_the_sequence_number() {
    for sequence in [0, 7] {
        let mut plan = Plan::new(1);
        plan.host.0.controller_key = None;
        let run = plan.run_changing(2, |reply| reply[12] = sequence);
        assert_eq!(run.messages.len(), 4);
        assert!(!run.passed().mutual);
    }
}

#[test]
fn wrong_and_missing_keys() {
    let changed = |change: fn(&mut Credentials)| {
        let mut plan = Plan::new(1);
        change(&mut plan.controller.0);
        plan.run()
    };
    changed(|it| it.host_key = credentials(2).host_key)
        .controller_refused(AuthError::WrongHostResponse, 1);
    changed(|it| it.subsystem_nqn = crate::Nqn::discovery())
        .controller_refused(AuthError::WrongHostResponse, 1);
    changed(|it| it.controller_key = None).controller_refused(AuthError::NoControllerKey, 1);
    changed(|it| it.controller_key = credentials(2).controller_key)
        .host_refused(AuthError::WrongControllerResponse, 1);
}

#[test]
fn a_controller_cannot_get_out_of_responding() {
    let run = Plan::new(0).run_changing(3, |success| success[8] = 0);
    run.host_refused(AuthError::NoControllerResponse, 1);
}

#[test]
fn each_broken_rule_has_its_error() {
    let run = |index, change: fn(&mut Vec<u8>)| {
        Plan::new(0).with_group(DhGroup::Ffdhe2048).run_changing(index, change)
    };
    run(0, |it| it[8] = 2).controller_refused(AuthError::NoCommonProtocol, 2);
    run(0, |it| it[6] = 2).controller_refused(AuthError::ConcatenationNotOffered, 3);
    run(0, |it| it[10] = 0).controller_refused(AuthError::NoCommonHash, 4);
    run(0, |it| it[11] = 1).controller_refused(AuthError::NoCommonGroup, 5);
    run(1, |it| it[8] = 4).host_refused(AuthError::NoCommonHash, 4);
    run(1, |it| it[9] = 6).host_refused(AuthError::NoCommonGroup, 5);
    run(1, |it| it[9] = 0).host_refused(AuthError::InvalidDhValue, 6);
    run(1, |it| it[48..].fill(0)).host_refused(AuthError::InvalidDhValue, 6);
    run(1, |it| it[4] ^= 1).host_refused(AuthError::WrongTransaction, 6);
    run(1, |it| it[1] = 4).host_refused(AuthError::UnexpectedMessage, 7);
    run(2, |it| it[80..].fill(0xff)).controller_refused(AuthError::InvalidDhValue, 6);
    run(2, |it| it[11] = 0).controller_refused(AuthError::InvalidDhValue, 6);
    run(2, |it| it[4] ^= 1).controller_refused(AuthError::WrongTransaction, 6);
    run(2, |it| it[1] = 4).controller_refused(AuthError::UnexpectedMessage, 7);
    run(2, |it| it[48..80].copy_from_slice(entropy(1).challenge(Hash::Sha256)))
        .controller_refused(AuthError::ReflectedChallenge, 1);
    let short = AuthError::Malformed("its hash length is not that of the hash");
    run(2, |it| it[6] = 0).controller_refused(short, 6);
}

#[test]
fn the_controller_never_settles_for_less_than_it_is_set_to() {
    let offer = |hashes: &[Hash], groups: &[DhGroup]| {
        let mut plan = Plan::new(0).with_group(DhGroup::Ffdhe2048);
        plan.controller.1.hash = Hash::Sha384;
        (plan.host.1.hashes, plan.host.1.groups) = (hashes.into(), groups.into());
        plan.run()
    };
    let passed =
        offer(&[Hash::Sha256, Hash::Sha512], &[DhGroup::Null, DhGroup::Ffdhe3072]).passed();
    assert_eq!((passed.hash, passed.group), (Hash::Sha512, DhGroup::Ffdhe3072));
    offer(&[Hash::Sha256], DhGroup::ALL).controller_refused(AuthError::NoCommonHash, 4);
    offer(Hash::ALL, &[DhGroup::Null]).controller_refused(AuthError::NoCommonGroup, 5);
}

#[test]
fn concatenation_in_both_generations_gets_a_hash_and_group_that_suit_tls() {
    for (is_legacy, is_mutual) in [(false, false), (true, false), (true, true)] {
        let mut plan = Plan::new(0).with_channel(SecureChannel::NEW_TLS_KEY);
        (plan.controller.1.hash, plan.host.1.legacy_concatenation) = (Hash::Sha512, is_legacy);
        plan.host.0.controller_key.take_if(|_| !is_mutual);
        // Linux offers every hash and group even then.
        let all = Plan::new(0).run().messages.remove(0);
        let passed = plan.run_changing(0, |it| it[8..].copy_from_slice(&all[8..])).passed();
        assert_eq!((passed.hash, passed.group), (Hash::Sha384, DhGroup::Ffdhe2048));
        assert_eq!((passed.mutual, passed.generated_key.unwrap().expose().len()), (is_mutual, 48));
    }
}

#[test]
fn concatenation_can_be_required() {
    let mut plan = Plan::new(0).with_channel(SecureChannel::NEW_TLS_KEY);
    plan.controller.1.secure_channel_required = true;
    plan.host.1.secure_channel = SecureChannel::NONE;
    plan.run().controller_refused(AuthError::ConcatenationRequired, 3);
}

#[test]
fn names_are_padded_as_asked() {
    let (hash, group) = (Hash::Sha256, DhGroup::Null);
    assert_eq!(format!("{hash:>7}|{group:<5}|"), " sha256|null |");
}
