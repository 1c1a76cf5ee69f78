//! Who must prove what: at Connect, and again when the configuration changes.

use std::sync::Arc;

use nvme_proto::QueueId;
use nvmeof_fabrics::{Authentication, ConnectData};

use super::keyring::Table;
use super::{GeneratedKey, HostConfig, Identity, Security};
use crate::TlsPolicy;
use crate::model::TargetState;
use crate::model::controller::Controller;
use crate::model::queue::Endpoint;

/// Why a queue is not secure enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("the port requires TLS, and the connection is plain text")]
    TlsRequired,
    #[error("the host's only key is for TLS, and the connection is plain text")]
    TlsKeyUnused,
    #[error("the host has lost its key, and is locked out")]
    Locked,
    #[error("its keys cannot be looked up")]
    NoAnswer,
    #[error("its TLS key is for another host or subsystem than it names in Connect")]
    OtherIdentity,
    #[error("no TLS key is set for that host")]
    NoTlsKey,
    #[error("the host's TLS key is not the one that is set for it")]
    OtherTlsKey,
    #[error("the generated TLS key is unknown, or has expired")]
    UnknownGeneratedKey,
    #[error("the key that it proved has been changed or removed")]
    KeyChanged,
    #[error("the host has a DH-HMAC-CHAP key now, and has not proved it")]
    NotAuthenticated,
    #[error("an I/O queue must be secured as its admin queue is")]
    WeakerThanAdminQueue,
}

/// What the queue that sent `data` must still do, and the generated key that its TLS uses.
/// `key_generation` is that of the keyring before its handshake.
pub(crate) fn demands(
    target: &TargetState,
    table: &Table,
    endpoint: &Endpoint,
    data: &ConnectData,
    queue: QueueId,
    key_generation: u64,
) -> Result<(Authentication, Option<Arc<GeneratedKey>>), Denial> {
    let tls = endpoint.fabric.tls.as_ref();
    let host_key = table.dhchap_key(&data.host_nqn);
    let mut demands = Authentication::empty();
    let subsystem = target.subsystem(&data.subsystem_nqn);
    let is_discovery = subsystem.is_some_and(|subsystem| subsystem.is_discovery());
    let host = table.host(&data.host_nqn);
    if host.is_some_and(|host| host.locked) {
        return Err(Denial::Locked);
    }
    if host.is_some_and(|host| host.must_authenticate(is_discovery)) {
        demands = Authentication::REQUIRED;
    }
    let mut generated = None;
    match tls {
        Some(it) if (it.host(), it.subsystem()) != (&data.host_nqn, &data.subsystem_nqn) => {
            return Err(Denial::OtherIdentity);
        }
        Some(identity) if identity.is_generated() => {
            let key = target.keyring.generated.find(identity).ok_or(Denial::UnknownGeneratedKey)?;
            if !table.accepts(&data.host_nqn, &key.host_key) {
                return Err(Denial::KeyChanged);
            }
            // Only who has authenticated can have this key.
            (demands, generated) = (Authentication::empty(), Some(key));
        }
        Some(_) if !table.keeps_tls_key(&data.host_nqn, key_generation) => {
            return Err(Denial::KeyChanged);
        }
        None if endpoint.port.config().tls == TlsPolicy::Required => {
            if host_key.is_none() || queue != QueueId::ADMIN {
                return Err(Denial::TlsRequired);
            }
            demands = Authentication::REQUIRED | Authentication::SECURE_CHANNEL_REQUIRED;
        }
        None if host.is_some_and(|host| host.must_use_tls(is_discovery)) => {
            return Err(Denial::TlsKeyUnused);
        }
        _ => {}
    }
    Ok((demands, generated))
}

/// Whether an I/O queue that meets its `demands` is secure enough to join `controller`.
pub(crate) fn check_io_queue(
    own: &Security,
    demands: Authentication,
    controller: &Controller,
) -> Result<(), Denial> {
    let admin = controller.security.load();
    let kind_of_tls = |it: &Security| it.tls.as_ref().map(Identity::is_generated);
    let is_weaker = admin.awaits_tls
        || (admin.tls.is_some() && kind_of_tls(own) != kind_of_tls(&admin))
        || (admin.rests_on_dhchap() && !own.rests_on_dhchap() && demands.is_empty());
    if is_weaker { Err(Denial::WeakerThanAdminQueue) } else { Ok(()) }
}

/// Whether `controller` may stay, by the settings that are in force now.
pub(crate) fn check_controller(
    target: &TargetState,
    controller: &Controller,
) -> Result<(), Denial> {
    let table = target.keyring.table_for(&controller.host.nqn);
    let security = controller.security.load_full();
    let (host, port) = (table.host(&controller.host.nqn), controller.port.config().tls);
    let must_authenticate = host.is_some_and(|it| it.must_authenticate(controller.is_discovery()));
    let has_dhchap_key = host.is_some_and(|host| host.dhchap_key.is_some());
    let has_tls_key = host.is_some_and(|host| host.tls_key.is_some());
    let must_use_tls = host.is_some_and(|host| host.must_use_tls(controller.is_discovery()));
    match &security.tls {
        _ if host.is_some_and(|host| host.locked) => Err(Denial::Locked),
        None if must_use_tls => Err(Denial::TlsKeyUnused),
        None if port == TlsPolicy::Required && !security.awaits_tls => Err(Denial::TlsRequired),
        Some(identity) if identity.is_generated() && !has_dhchap_key => Err(Denial::KeyChanged),
        Some(identity) if !identity.is_generated() && !has_tls_key => Err(Denial::KeyChanged),
        _ if must_authenticate && !security.rests_on_dhchap() => Err(Denial::NotAuthenticated),
        _ => Ok(()),
    }
}

/// Puts the keys in force, after the ports have their new settings and before new ones open.
///
/// A controller is checked after it is registered, so either it sees these keys or this sees it.
pub(crate) fn apply(target: &TargetState, hosts: Vec<HostConfig>) {
    target.keyring.replace(hosts);
    for controller in target.controllers() {
        if let Err(denial) = check_controller(target, &controller) {
            tracing::info!("disconnecting {controller}: {denial}");
            controller.close();
        }
    }
}
