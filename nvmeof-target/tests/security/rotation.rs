//! Old and new keys side by side.

use nvmeof_fabrics::auth::SecureChannel;
use nvmeof_fabrics::psk::Psk;
use nvmeof_target::security::KeyAge::{self, Current, Old, Replaced};
use nvmeof_target::{Config, TlsPolicy};

use crate::rig::*;

const NEW_CONTROLLER_KEY: u8 = 5;

fn ages(rig: &Rig) -> Vec<KeyAge> {
    let controllers = rig.target.monitor().snapshot().subsystems.remove(0).controllers;
    controllers.iter().map(|it| it.key.unwrap()).collect()
}

fn begin(config: &mut Config) {
    let host = &mut config.hosts[0];
    host.old_dhchap_key = host.dhchap_key.replace(key(NEW_KEY));
    host.old_dhchap_ctrl_key = host.dhchap_ctrl_key.replace(key(NEW_CONTROLLER_KEY));
}

fn finish(config: &mut Config) {
    let host = &mut config.hosts[0];
    (host.old_dhchap_key, host.old_dhchap_ctrl_key, host.old_tls_key) = (None, None, None);
}

#[test]
fn each_host_key_is_answered_with_its_own_controller_key_until_the_old_ones_go() {
    simulate(async {
        let mut rig = Rig::start().await;
        let old = Keys::right().mutual(CONTROLLER_KEY);
        let new = Keys::new(NEW_KEY).mutual(NEW_CONTROLLER_KEY);
        let (mut first, _io) = rig.plain().host_with(&old).await;
        let mut halfway = rig.plain().apply(Connect::admin(), ATR).await;
        let mut host = old.start();
        halfway.step(&mut host).await;
        assert_eq!(ages(&rig), [Current]);

        rig.change(begin).await;
        halfway.finish(host).await.unwrap();
        let (_second, mut io) = rig.plain().host_with(&old).await;
        let _third = rig.plain().host_with(&new).await;
        assert_eq!(ages(&rig), [Old, Old, Old, Current]);
        let mut stranger = rig.plain().apply(Connect::admin(), ATR).await;
        assert_eq!(stranger.authenticate(&Keys::new(OTHER_HOST_KEY)).await, REFUSED);
        first.authenticate(&new).await.unwrap();

        rig.change(finish).await;
        assert_eq!(ages(&rig), [Current, Replaced, Replaced, Current]);
        io.works().await;
        let mut late = rig.plain().apply(Connect::admin(), ATR).await;
        assert_eq!(late.authenticate(&old).await, REFUSED);
    });
}

#[test]
fn a_host_that_has_only_one_of_its_new_keys_keeps_its_queues_but_gets_no_new_one() {
    simulate(async {
        let mut rig = Rig::start().await;
        let (mut admin, mut io) =
            rig.plain().host_with(&Keys::right().mutual(CONTROLLER_KEY)).await;
        rig.change(begin).await;
        let mixed = Keys::new(NEW_KEY).mutual(CONTROLLER_KEY);
        admin.authenticate(&mixed).await.unwrap_err();
        io.works().await;
        assert_eq!(ages(&rig), [Old]);
        let mut other = rig.plain().apply(Connect::admin(), ATR).await;
        other.authenticate(&mixed).await.unwrap_err();
        other.closes().await;

        admin.authenticate(&Keys::new(NEW_KEY).mutual(NEW_CONTROLLER_KEY)).await.unwrap();
        rig.change(finish).await;
        admin.authenticate(&mixed).await.unwrap_err();
        admin.closes().await;
    });
}

#[test]
fn both_tls_keys_hold_and_are_told_apart_under_one_identity() {
    simulate(async {
        let mut rig = Rig::with_tls(TlsPolicy::Required).await;
        let _first = rig.tls().host(HOST).await;
        let mut early = rig.tls().open(0).await.unwrap();
        rig.change(|it| it.hosts[0].old_tls_key = it.hosts[0].tls_key.replace(tls_key(NEW_KEY)))
            .await;
        early.ok(Connect::admin().command()).await;
        let _third = rig.secured(psk(NEW_KEY, HOST, SUBSYSTEM)).host(HOST).await;
        assert_eq!(ages(&rig), [Old, Old, Current]);

        let mut late = rig.tls().open(0).await.unwrap();
        rig.change(finish).await;
        assert_eq!(ages(&rig), [Replaced, Replaced, Current]);
        assert_eq!(late.status(Connect::admin().command()).await, 0x184);
        assert!(rig.tls().open(0).await.is_err());
    });
}

#[test]
fn a_tls_key_that_the_old_key_has_generated_holds_and_counts_as_old() {
    simulate(async {
        let mut rig = Rig::start_with(|config| config.ports[0].tls = TlsPolicy::Optional).await;
        let mut plain = rig.plain().apply(Connect::admin(), ATR).await;
        let passed = plain.authenticate(&Keys::right().asking(SecureChannel::NEW_TLS_KEY)).await;
        let secret = passed.unwrap().generated_key.unwrap();
        drop(plain);
        pause(1).await;
        rig.change(begin).await;
        let generated = Psk::generated(secret.expose(), &nqn(HOST), &nqn(SUBSYSTEM)).unwrap();
        rig.secured(generated).host(HOST).await.1.works().await;
        assert_eq!(ages(&rig), [Old]);
    });
}

#[test]
fn an_old_controller_key_needs_an_old_host_key_to_be_chosen_by() {
    simulate(async {
        let mut config = Rig::start().await.config;
        config.hosts[0].old_dhchap_ctrl_key = Some(key(NEW_KEY));
        for old in [None, Some(key(HOST_KEY))] {
            config.hosts[0].old_dhchap_key = old;
            assert_eq!(config.check().unwrap_err().field, "old_dhchap_ctrl_key");
        }
    });
}
