//! TLS with a key that authentication generates.

use nvmeof_fabrics::auth::{AuthError, FailureReason, SecureChannel};
use nvmeof_fabrics::psk::Psk;
use nvmeof_target::TlsPolicy;

use crate::rig::*;

const MISMATCH: Verdict = Err(AuthError::Refused(FailureReason::CONCATENATION));

async fn start(policy: TlsPolicy) -> Rig {
    Rig::start_with(|config| config.ports[0].tls = policy).await
}

async fn generate(admin: &mut Queue, channel: SecureChannel) -> Psk {
    let passed = admin.authenticate(&Keys::right().asking(channel)).await.unwrap();
    Psk::generated(passed.generated_key.unwrap().expose(), &nqn(HOST), &nqn(SUBSYSTEM)).unwrap()
}

/// The way in with a new key, once the connection that made it has gone.
async fn concatenate(rig: &Rig, demands: u64) -> Path {
    let mut first = rig.plain().apply(Connect::admin(), demands).await;
    let key = generate(&mut first, SecureChannel::NEW_TLS_KEY).await;
    drop(first);
    pause(1).await;
    rig.secured(key)
}

#[test]
fn the_key_outlives_its_connection_and_lasts_as_long_as_its_controller() {
    for (policy, demands) in [(TlsPolicy::Optional, ATR), (TlsPolicy::Required, ATR | ASCR)] {
        simulate(async {
            let rig = start(policy).await;
            let (path, unused) =
                (concatenate(&rig, demands).await, concatenate(&rig, demands).await);
            let mut admin = path.apply(Connect::admin(), 0).await;
            admin.ok(configure(ENABLE)).await;
            pause(3600).await;
            assert!(unused.open(0).await.is_err());
            let mut io = path.apply(Connect::io(admin.controller, 1), 0).await;
            io.works().await;
            assert_eq!(rig.controllers(), ["1 tls (generated key)"]);
            assert_eq!(rig.plain().attempt(Connect::io(admin.controller, 2)).await.0, 0x184);

            drop((admin, io));
            pause(5).await;
            assert!(path.open(0).await.is_err());
        });
    }
}

#[test]
fn plain_text_on_a_required_port_gets_a_key_and_no_more() {
    simulate(async {
        let rig = start(TlsPolicy::Required).await;
        for subsystem in [SUBSYSTEM, DISCOVERY] {
            let keyless = Connect { host: KEYLESS_HOST, subsystem, ..Connect::admin() };
            assert_eq!(rig.plain().attempt(keyless).await.0, 0x184);
        }
        let mut admin = rig.plain().apply(Connect::admin(), ATR | ASCR).await;
        assert_eq!(admin.authenticate(&Keys::right()).await, MISMATCH);
        admin.closes().await;

        let mut admin = rig.plain().apply(Connect::admin(), ATR | ASCR).await;
        let key = generate(&mut admin, SecureChannel::NEW_TLS_KEY).await;
        for command in [configure(ENABLE), identify(1, 0), log(0x05, 4096), log(0x0c, 4096)] {
            admin.ok(command).await;
        }
        for command in [identify(2, 0), log(0x70, 1024), set_feature(0x83, 1).nsid(1)] {
            assert_eq!(admin.status(command).await, 0x4191);
        }
        for path in [rig.plain(), rig.secured(key)] {
            assert_eq!(path.attempt(Connect::io(admin.controller, 1)).await.0, 0x184);
        }
        admin.closes().await;
    });
}

#[test]
fn only_the_admin_queue_of_a_port_with_tls_can_ask() {
    simulate(async {
        let asking = |channel| Keys::right().asking(channel);
        let mut rig = start(TlsPolicy::Off).await;
        let (mut admin, _io) = rig.plain().host_with(&Keys::right()).await;
        assert_eq!(admin.authenticate(&asking(SecureChannel::NEW_TLS_KEY)).await, MISMATCH);

        rig.change(|config| config.ports[0].tls = TlsPolicy::Optional).await;
        let (mut admin, mut io) = rig.plain().host_with(&Keys::right()).await;
        assert_eq!(io.authenticate(&asking(SecureChannel::NEW_TLS_KEY)).await, MISMATCH);
        assert_eq!(admin.authenticate(&asking(SecureChannel::REPLACE_TLS_KEY)).await, MISMATCH);
    });
}

#[test]
fn a_key_is_replaced_inside_tls() {
    simulate(async {
        let rig = start(TlsPolicy::Required).await;
        let old = concatenate(&rig, ATR | ASCR).await;
        let mut admin = old.enabled(Connect::admin()).await;
        let new = rig.secured(generate(&mut admin, SecureChannel::REPLACE_TLS_KEY).await);
        pause(3600).await;
        assert!(old.open(1).await.is_err());
        new.connect(Connect::io(admin.controller, 1)).await.works().await;
    });
}

#[test]
fn a_generated_key_goes_with_the_key_that_made_it() {
    simulate(async {
        let mut rig = start(TlsPolicy::Optional).await;
        let (used, unused) = (concatenate(&rig, ATR).await, concatenate(&rig, ATR).await);
        let (mut admin, mut io) = used.host(HOST).await;
        rig.change(|config| config.hosts[0].dhchap_key = Some(key(NEW_KEY))).await;
        assert!(unused.open(0).await.is_err());
        for connect in [Connect::admin(), Connect::io(admin.controller, 2)] {
            assert_eq!(used.attempt(connect).await.0, 0x184);
        }
        io.works().await;

        rig.change(|config| config.hosts.clear()).await;
        admin.closes().await;
        io.closes().await;
    });
}
