//! What a port's TLS policy and a connection's identity allow.

use std::sync::Arc;

use async_trait::async_trait;
use nvmeof_target::security::HostConfig;
use nvmeof_target::{Address, Config, Part, PortConfig, TlsPolicy};
use nvmeof_transport::Error;
use nvmeof_transport::target::{Fabric, ListenOptions, Listener};

use crate::rig::*;

#[test]
fn each_policy_takes_what_it_says() {
    for (policy, wanted) in [
        (TlsPolicy::Off, [true, false]),
        (TlsPolicy::Optional, [true, true]),
        (TlsPolicy::Required, [false, true]),
    ] {
        simulate(async {
            let rig = Rig::with_tls(policy).await;
            let paths = [(rig.plain(), KEYLESS_HOST), (rig.tls(), HOST)];
            for ((path, host), is_taken) in paths.into_iter().zip(wanted) {
                assert_eq!(path.open(0).await.is_ok(), is_taken, "{policy:?}");
                if is_taken {
                    let (_admin, mut io) = path.host(host).await;
                    io.works().await;
                }
            }
        });
    }
}

#[test]
fn a_host_whose_only_key_is_for_tls_must_use_it_on_every_port() {
    for policy in [TlsPolicy::Off, TlsPolicy::Optional] {
        simulate(async {
            let mut rig = Rig::with_tls(policy).await;
            let discovery = || Connect { subsystem: DISCOVERY, ..Connect::admin() };
            for connect in [Connect::admin(), discovery()] {
                assert_eq!(rig.plain().attempt(connect).await.0, 0x184, "{policy:?}");
            }
            rig.change(|config| config.hosts[0].dhchap_discovery = false).await;
            rig.plain().apply(discovery(), 0).await;
            assert_eq!(rig.plain().attempt(Connect::admin()).await.0, 0x184, "{policy:?}");
        });
    }
}

#[test]
fn wrong_keys_do_not_get_through_the_handshake() {
    simulate(async {
        let rig = Rig::with_tls(TlsPolicy::Required).await;
        for (key, host) in [(NEW_KEY, HOST), (OTHER_HOST_KEY, HOST), (HOST_KEY, KEYLESS_HOST)] {
            assert!(rig.secured(psk(key, host, SUBSYSTEM)).open(0).await.is_err());
        }
    });
}

#[test]
fn connect_must_name_what_the_identity_does() {
    simulate(async {
        let rig = Rig::with_tls(TlsPolicy::Required).await;
        let (admin, _io) = rig.tls().host(HOST).await;
        let other = rig.secured(psk(OTHER_HOST_KEY, OTHER_HOST, SUBSYSTEM));
        let for_discovery = rig.secured(psk(HOST_KEY, HOST, DISCOVERY));
        for path in [other, for_discovery] {
            for connect in [Connect::admin(), Connect::io(admin.controller, 2)] {
                assert_eq!(path.attempt(connect).await.0, 0x4184);
            }
        }
        assert_eq!(rig.controllers(), ["1 tls"]);
    });
}

#[test]
fn no_plain_queue_joins_a_controller_with_tls() {
    simulate(async {
        let rig = Rig::with_tls(TlsPolicy::Optional).await;
        let (admin, _io) = rig.tls().host(HOST).await;
        assert_eq!(rig.plain().attempt(Connect::io(admin.controller, 2)).await.0, 0x184);
    });
}

#[test]
fn a_host_with_both_keys_needs_both() {
    simulate(async {
        let mut rig = Rig::with_tls(TlsPolicy::Required).await;
        rig.change(|config| config.hosts[0].dhchap_key = Some(key(HOST_KEY))).await;
        let (_admin, mut io) = rig.tls().host_with(&Keys::right()).await;
        io.works().await;
        assert_eq!(rig.controllers(), ["1 tls + dhchap (sha256, ffdhe2048, one-way)"]);
    });
}

#[derive(Debug)]
struct WithoutTls;

#[async_trait]
impl Fabric for WithoutTls {
    async fn listen(&self, _: Address, _: &ListenOptions) -> Result<Box<dyn Listener>, Error> {
        Err(Error::Closed)
    }
}

#[test]
fn settings_that_would_protect_nothing_are_errors() {
    let at = |config: Config| config.check().map_err(|it| (it.part, it.field));
    let mut port = PortConfig::new(Arc::new(WithoutTls), "rdma://[::1]:4420".parse().unwrap());
    port.tls = TlsPolicy::Optional;
    assert_eq!(at(Config::default().with_port(port)), Err((Part::Port(0), "tls")));

    let mut host = HostConfig::new(nqn(HOST));
    let twice = Config::default().with_host(host.clone()).with_host(host.clone());
    assert_eq!(at(twice), Err((Part::Host(1), "nqn")));
    host.dhchap_ctrl_key = Some(key(CONTROLLER_KEY));
    assert_eq!(at(Config::default().with_host(host)), Err((Part::Host(0), "dhchap_ctrl_key")));
}
