//! Enabling, disabling and shutting down a controller.

use std::time::Duration;

use nvme_proto::admin::{AdminCommand, SetFeatures};
use nvme_proto::feature::{FeatureId, NumberOfQueues};
use nvme_proto::identify::{Cns, ControllerType, IdentifyController};
use nvme_proto::register::{
    Capabilities, CommandSetSelection, Configuration, ControllerStatus, Property, Shutdown,
    ShutdownStatus, Version,
};
use nvme_proto::{CompletionEntry, ControllerId, Nsid, SubmissionEntry};

use super::admin::Admin;
use super::background::keep_alive;
use super::connect::Endpoint;
use crate::Error;
use crate::error::within;
use crate::queue::Association;

/// The unit of CAP.TO.
const TIMEOUT_UNIT: Duration = Duration::from_millis(500);
const STATUS_POLL: Duration = Duration::from_millis(10);

/// What a controller says about itself as it comes up.
pub(super) struct ControllerInfo {
    pub(super) capabilities: Capabilities,
    pub(super) version: Version,
    pub(super) identity: Box<IdentifyController>,
    pub(super) io_queues: u16,
}

pub(super) async fn run(
    admin: &Admin,
    id: ControllerId,
    endpoint: &Endpoint,
    association: &Association,
) -> Result<ControllerInfo, Error> {
    let capabilities = enable(admin).await?;
    let version = Version(admin.property(Property::VS).await? as u32);
    let identity: Box<IdentifyController> = admin.identify(Cns::CONTROLLER, Nsid::NONE).await?;
    if identity.cntlid != id.0 {
        let identified = identity.cntlid;
        return Err(Error::Protocol(format!(
            "Connect gave controller {id}, Identify {identified}"
        )));
    }
    if identity.icdoff != 0 {
        return Err(Error::Unsupported("the controller offsets data in capsules".to_owned()));
    }
    if !endpoint.options.keep_alive.is_zero() {
        tokio::spawn(keep_alive(admin.clone(), endpoint.options.keep_alive, association.clone()));
    }
    let does_io = !endpoint.subsystem.is_discovery()
        && matches!(identity.cntrltype, ControllerType::IO | ControllerType::NOT_REPORTED);
    let io_queues = match endpoint.options.io_queues {
        wanted @ 1.. if does_io => negotiate_queues(admin, wanted).await?,
        _ => 0,
    };
    Ok(ControllerInfo { capabilities, version, identity, io_queues })
}

async fn enable(admin: &Admin) -> Result<Capabilities, Error> {
    let capabilities = Capabilities(admin.property(Property::CAP).await?);
    if capabilities.mpsmin() != 0 {
        return Err(Error::Unsupported("the controller cannot use 4 KiB pages".to_owned()));
    }
    configure(admin, configuration(capabilities)).await?;
    // The timeout may depend on the configuration.
    let capabilities = Capabilities(admin.property(Property::CAP).await?);
    configure(admin, configuration(capabilities).with_enable(true)).await?;
    let limit = ready_limit(admin, capabilities);
    wait_for(admin, limit, "enabling the controller", ControllerStatus::ready).await?;
    Ok(capabilities)
}

pub(super) async fn disable(admin: &Admin, capabilities: Capabilities) -> Result<(), Error> {
    configure(admin, configuration(capabilities)).await?;
    let limit = ready_limit(admin, capabilities);
    wait_for(admin, limit, "disabling the controller", |status| !status.ready()).await
}

pub(super) async fn shut_down(admin: &Admin, capabilities: Capabilities) -> Result<(), Error> {
    let enabled = configuration(capabilities).with_enable(true);
    configure(admin, enabled.with_shutdown(Shutdown::NORMAL)).await?;
    let is_done = |status: ControllerStatus| status.shutdown() == ShutdownStatus::COMPLETE;
    wait_for(admin, admin.timeout, "shutting the controller down", is_done).await
}

fn configuration(capabilities: Capabilities) -> Configuration {
    let command_sets = if capabilities.io_command_sets() {
        CommandSetSelection::ALL_SUPPORTED
    } else {
        CommandSetSelection::NVM
    };
    Configuration(0)
        .with_command_sets(command_sets)
        .with_iosqes(SubmissionEntry::SIZE.ilog2() as u8)
        .with_iocqes(CompletionEntry::SIZE.ilog2() as u8)
}

async fn configure(admin: &Admin, configuration: Configuration) -> Result<(), Error> {
    admin.set_property(Property::CC, configuration.0.into()).await
}

fn ready_limit(admin: &Admin, capabilities: Capabilities) -> Duration {
    (TIMEOUT_UNIT * (u32::from(capabilities.timeout()) + 1)).min(admin.timeout)
}

async fn wait_for(
    admin: &Admin,
    limit: Duration,
    what: &'static str,
    is_done: fn(ControllerStatus) -> bool,
) -> Result<(), Error> {
    within(limit, what, async {
        loop {
            let status = ControllerStatus(admin.property(Property::CSTS).await? as u32);
            if status.fatal() {
                return Err(Error::Protocol(format!("{what} ended in a fatal status")));
            }
            if is_done(status) {
                return Ok(());
            }
            tokio::time::sleep(STATUS_POLL).await;
        }
    })
    .await
}

async fn negotiate_queues(admin: &Admin, wanted: u16) -> Result<u16, Error> {
    let request = NumberOfQueues { submission: wanted, completion: wanted }.emit();
    let command = AdminCommand::SetFeatures(SetFeatures::new(FeatureId::NUMBER_OF_QUEUES, request));
    let granted = NumberOfQueues::parse(admin.send(command).await?.completion.dword0())
        .map_err(|_| Error::protocol("it granted 65,536 queues"))?;
    Ok(wanted.min(granted.submission).min(granted.completion))
}
