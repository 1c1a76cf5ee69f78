//! What new keys and policies do to connected hosts, and to those on their way in.

use nvmeof_target::security::HostConfig;
use nvmeof_target::{Hosts, TlsPolicy, Workers};

use crate::rig::*;

#[test]
fn a_rotated_key_holds_from_the_next_authentication_on() {
    simulate(async {
        let mut rig = Rig::start().await;
        let (mut admin, mut io) = rig.plain().host_with(&Keys::right()).await;
        let mut halfway = rig.plain().apply(Connect::admin(), ATR).await;
        let mut host = Keys::right().start();
        halfway.step(&mut host).await;

        rig.change(|config| config.hosts[0].dhchap_key = Some(key(NEW_KEY))).await;
        io.works().await;
        halfway.ok(send(host.next_message().unwrap())).await;
        assert_eq!(halfway.status(receive(4096)).await, 0x191);
        halfway.closes().await;
        let mut stale = rig.plain().apply(Connect::admin(), ATR).await;
        assert_eq!(stale.authenticate(&Keys::right()).await, REFUSED);

        admin.authenticate(&Keys::new(NEW_KEY)).await.unwrap();
        io.authenticate(&Keys::new(NEW_KEY)).await.unwrap();
        io.works().await;
    });
}

#[test]
fn a_host_that_gets_a_key_must_come_back_and_prove_it() {
    gets_a_key(|host| host.dhchap_key = Some(key(NEW_KEY)));
    gets_a_key(|host| host.tls_key = Some(tls_key(NEW_KEY)));
}

fn gets_a_key(give: fn(&mut HostConfig)) {
    simulate(async {
        let mut rig = Rig::start().await;
        let (_admin, mut bystander) = rig.plain().host_with(&Keys::right()).await;
        let (admin, io) = rig.plain().host(KEYLESS_HOST).await;
        let connect = Connect { host: KEYLESS_HOST, subsystem: DISCOVERY, ..Connect::admin() };
        let discovery = rig.plain().connect(connect).await;
        let mut host = HostConfig::new(nqn(KEYLESS_HOST));
        give(&mut host);
        rig.change(|config| config.hosts.push(host)).await;
        for mut queue in [admin, io, discovery] {
            queue.closes().await;
        }
        bystander.works().await;
    });
}

#[test]
fn a_host_can_be_exempt_for_discovery_alone() {
    simulate(async {
        let mut rig = Rig::start_with(|config| config.hosts[0].dhchap_discovery = false).await;
        let connect = Connect { subsystem: DISCOVERY, ..Connect::admin() };
        let mut discovery = rig.plain().apply(connect, 0).await;
        discovery.ok(configure(ENABLE)).await;
        rig.plain().apply(Connect::admin(), ATR).await;
        rig.change(|config| config.hosts[0].dhchap_discovery = true).await;
        discovery.closes().await;
    });
}

#[test]
fn a_locked_host_is_disconnected_and_may_try_again_but_gets_in_nowhere() {
    simulate(async {
        let mut rig = Rig::start().await;
        let (mut admin, mut io) = rig.plain().host_with(&Keys::right()).await;
        let mut locked = HostConfig::new(nqn(HOST));
        locked.locked = true;
        rig.change(|config| config.hosts[0] = locked).await;
        admin.closes().await;
        io.closes().await;
        for subsystem in [SUBSYSTEM, DISCOVERY] {
            let connect = Connect { subsystem, ..Connect::admin() };
            assert_eq!(rig.plain().attempt(connect).await.0, 0x184);
        }
    });
}

#[test]
fn a_controller_whose_key_is_removed_gets_no_weaker_queue() {
    simulate(async {
        let mut rig = Rig::start().await;
        let (admin, mut io) = rig.plain().host_with(&Keys::right()).await;
        rig.change(|config| config.hosts.clear()).await;
        io.works().await;
        assert_eq!(rig.plain().attempt(Connect::io(admin.controller, 2)).await.0, 0x184);
        rig.plain().apply(Connect::admin(), 0).await;
    });
}

#[test]
fn a_host_that_is_removed_with_its_key_is_never_let_in_without_it() {
    simulate(async {
        // Many workers make the change take long enough for several Connects.
        let mut rig = Rig::start_on(Workers::Local(32), |config| {
            config.subsystems[0].hosts = Hosts::Only([nqn(HOST)].into());
        })
        .await;
        let path = rig.plain();
        let removal = rig.change(|config| {
            config.hosts.remove(0);
            config.subsystems[0].hosts = Hosts::Only([].into());
        });
        let attempts = async {
            loop {
                match path.attempt(Connect::admin()).await {
                    (0, result) => assert_eq!(result >> 16, ATR, "it needed no key"),
                    (status, _) => break status,
                }
            }
        };
        assert_eq!(tokio::join!(removal, attempts).1, 0x4184);
    });
}

#[test]
fn a_host_that_loses_access_while_it_authenticates_does_not_get_in() {
    simulate(async {
        let changes: [(fn(&mut nvmeof_target::Config), _); 2] = [
            (|config| config.subsystems[0].hosts = Hosts::Only([].into()), 0x4184),
            (|config| config.ports[0].tls = TlsPolicy::Required, 0x184),
        ];
        for (change, status) in changes {
            let mut rig = Rig::start().await;
            let mut admin = rig.plain().apply(Connect::admin(), ATR).await;
            let mut host = Keys::right().start();
            admin.step(&mut host).await;
            rig.change(change).await;
            admin.ok(send(host.next_message().unwrap())).await;
            assert_eq!(admin.status(receive(4096)).await, status);
            admin.closes().await;
            assert_eq!(rig.controllers(), [""; 0]);
        }
    });
}

#[test]
fn a_port_that_comes_to_require_tls_drops_plain_text() {
    simulate(async {
        let mut rig = Rig::with_tls(TlsPolicy::Optional).await;
        let (mut admin, mut io) = rig.plain().host(KEYLESS_HOST).await;
        let (_admin, mut secured) = rig.tls().host(HOST).await;
        let mut early = rig.plain().open(0).await.unwrap();
        rig.change(|config| config.ports[0].tls = TlsPolicy::Required).await;
        admin.closes().await;
        io.closes().await;
        assert_eq!(early.status(Connect::admin().command()).await, 0x184);
        assert!(rig.plain().open(0).await.is_err());
        secured.works().await;
    });
}

#[test]
fn a_tls_key_that_changes_keeps_its_controllers_and_one_that_goes_does_not() {
    simulate(async {
        let mut rig = Rig::with_tls(TlsPolicy::Required).await;
        let (mut admin, mut io) = rig.tls().host(HOST).await;
        let mut early = [rig.tls().open(0).await.unwrap(), rig.tls().open(0).await.unwrap()];
        rig.change(|config| config.hosts[1].tls_key = None).await;
        early[0].ok(Connect::admin().command()).await;

        rig.change(|config| config.hosts[0].tls_key = Some(tls_key(NEW_KEY))).await;
        io.works().await;
        assert_eq!(early[1].status(Connect::admin().command()).await, 0x184);
        assert!(rig.tls().open(0).await.is_err());
        rig.secured(psk(NEW_KEY, HOST, SUBSYSTEM)).connect(Connect::admin()).await;

        rig.change(|config| config.hosts[0].tls_key = None).await;
        admin.closes().await;
        io.closes().await;
    });
}

#[test]
fn a_tls_key_that_is_replaced_during_authentication_gets_no_controller() {
    simulate(async {
        let mut rig = Rig::with_tls(TlsPolicy::Required).await;
        rig.change(|config| config.hosts[0].dhchap_key = Some(key(NEW_KEY))).await;
        let mut halfway = rig.tls().apply(Connect::admin(), ATR).await;
        let mut host = Keys::new(NEW_KEY).start();
        halfway.step(&mut host).await;

        rig.change(|config| config.hosts[0].tls_key = Some(tls_key(NEW_KEY))).await;
        halfway.ok(send(host.next_message().unwrap())).await;
        assert_eq!(halfway.status(receive(4096)).await, 0x191);
        assert!(rig.controllers().is_empty());
    });
}
