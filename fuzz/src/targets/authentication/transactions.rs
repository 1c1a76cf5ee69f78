//! Both sides of a transaction, with an attacker between them who has no key.
//!
//! Neither side accepts a peer that has another key, settles for less than it asked for, or changes
//! its mind. Left alone, two sides with the same keys agree on everything.

use nvmeof_fabrics::auth::{
    ControllerSettings, ControllerTransaction, Credentials, Hash, HostSettings, HostTransaction,
    SecureChannel,
};

use super::{WITH_DH, entropy, group};
use crate::input::{Input, Script, overwrite};
use crate::parser::printable;
use crate::rig::keys::dhchap_key;
use crate::rig::{HOSTS, SUBSYSTEM, nqn};

#[derive(Clone, Copy, PartialEq)]
enum Attack {
    Pass,
    Patch,
    Truncate,
    /// Delivers an earlier message, of either side, in its place.
    Repeat,
}

use Attack::*;
const ATTACKS: &[Attack] = &[Pass, Patch, Truncate, Repeat];

struct Attacker<'a> {
    input: Input<'a>,
    seen: Vec<Vec<u8>>,
    has_struck: bool,
}

impl Attacker<'_> {
    fn relay(&mut self, original: Vec<u8>) -> Vec<u8> {
        let (input, mut message) = (&mut self.input, original.clone());
        self.seen.push(original.clone());
        match input.choice(ATTACKS) {
            Pass => {}
            Patch => overwrite(&mut message, input.u16().into(), input.chunk()),
            Truncate => message.truncate(input.u16().into()),
            Repeat => message.clone_from(&self.seen[input.below(self.seen.len())]),
        }
        self.has_struck |= message != original;
        message
    }
}

/// A side's host key and its controller key, of which 0 means none.
fn credentials([host_key, controller_key]: [u8; 2]) -> Credentials {
    let mut credentials = Credentials::new(nqn(HOSTS[0]), nqn(SUBSYSTEM), dhchap_key(host_key));
    credentials.controller_key = (controller_key != 0).then(|| dhchap_key(controller_key));
    credentials
}

pub(super) fn run(mut input: Input<'_>) -> bool {
    let [of_host, of_controller] = [(); 2].map(|()| input.array::<2>().map(|key| key % 4));
    let (mut wanted, mut offer) = (ControllerSettings::default(), HostSettings::default());
    (wanted.hash, wanted.group) = (input.choice(Hash::ALL), group(input.byte()));
    // A larger group would only cost time.
    offer.groups.truncate(3);
    let concatenates = input.byte() == WITH_DH;
    if concatenates {
        offer.secure_channel = SecureChannel::NEW_TLS_KEY;
        offer.legacy_concatenation = input.flag();
        wanted.secure_channel = SecureChannel::NEW_TLS_KEY;
        wanted.secure_channel_required = input.flag();
    }
    let (least_hash, least_group) = (wanted.hash.min(Hash::Sha384), wanted.group);
    let mut host = HostTransaction::new(credentials(of_host), offer, 7, entropy(1));
    let mut controller = ControllerTransaction::new(credentials(of_controller), wanted, entropy(2));

    let mut attacker = Attacker { input, seen: Vec::new(), has_struck: false };
    while let Some(message) = host.next_message() {
        controller.handle_message(&attacker.relay(message));
        if host.outcome().is_none() {
            host.handle_message(&attacker.relay(controller.next_message()));
        }
        assert!(attacker.seen.len() <= 6, "the transaction goes on and on");
    }

    let by_host = host.outcome().expect("the host has ended").map_err(printable).ok();
    let by_controller = controller.outcome().and_then(|it| it.map_err(printable).ok());
    let is_mutual = of_host[1] != 0;
    if let Some(passed) = by_controller {
        assert_eq!(of_host[0], of_controller[0], "a host with another key passed");
        assert!(passed.hash >= least_hash && passed.group >= least_group, "it was downgraded");
    }
    if let Some(passed) = by_host {
        assert_eq!(passed.mutual, is_mutual);
        assert!(!is_mutual || of_host == of_controller, "a controller with another key passed");
        assert_eq!(passed.generated_key.is_some(), concatenates);
    }
    if !attacker.has_struck
        && of_host[0] == of_controller[0]
        && (!is_mutual || of_host == of_controller)
    {
        let (ours, theirs) = by_host.zip(by_controller).expect("both sides pass");
        assert_eq!(
            (ours.hash, ours.group, ours.mutual),
            (theirs.hash, theirs.group, theirs.mutual)
        );
        assert_eq!(ours.generated_key, theirs.generated_key);
    }

    let verdict = controller.outcome().map(|it| it.is_ok());
    let has_passed = by_host.is_some() && by_controller.is_some();
    for message in attacker.seen.iter().filter(|_| verdict.is_some()) {
        controller.handle_message(message);
        controller.next_message();
        assert_eq!(controller.outcome().map(|it| it.is_ok()), verdict, "an outcome changed");
    }
    has_passed
}

pub(super) fn seeds(start: &Script) -> Vec<Script> {
    let mut seeds = Vec::new();
    for keys in [[1, 0, 1, 0], [2, 3, 2, 3]] {
        for terms in [&[0, 0, 0][..], &[2, WITH_DH, 0], &[1, 0, WITH_DH, 0, 1]] {
            // Each message has a reserved byte set, so that mutations have patches to move.
            let patch = |script: Script, _| script.step(ATTACKS, Patch).u16(2).chunk(&[1]);
            seeds.push((0..5).fold(start.clone().array(&keys).array(terms), patch));
        }
    }
    seeds
}
