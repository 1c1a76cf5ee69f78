//! Get Features and Set Features. No feature can be saved.

use std::time::Duration;

use nvme_proto::Status;
use nvme_proto::admin::{GetFeatures, Select, SetFeatures};
use nvme_proto::feature::{
    Arbitration, AsyncEventConfiguration, CommandSetProfile, ErrorRecovery, FeatureCapabilities,
    FeatureId, HostIdentifier, NumberOfQueues, PowerManagement, ReservationNotificationMask,
    ReservationPersistence, TemperatureThreshold, ThresholdType, Timestamp, TimestampAttributes,
    VolatileWriteCache, WriteAtomicity, WriteProtection, WriteProtectionState,
};
use nvme_proto::log::{FeatureEffects, FeatureEffectsLog};
use nvmeof_backends::extension::Claim;
use tokio::time::Instant;
use zerocopy::FromBytes;

use super::identify::WARNING_KELVINS;
use super::put;
use crate::Nsid;
use crate::command::{LiveQueue, Request, io};
use crate::completion::{Failure, copy_prefix, field};
use crate::model::TargetState;
use crate::model::controller::Controller;

const DISCOVERY_FEATURES: &[FeatureId] =
    &[FeatureId::ASYNC_EVENT_CONFIGURATION, FeatureId::KEEP_ALIVE_TIMER];
pub(super) const IO_FEATURES: &[FeatureId] = &[
    FeatureId::ARBITRATION,
    FeatureId::POWER_MANAGEMENT,
    FeatureId::TEMPERATURE_THRESHOLD,
    FeatureId::ERROR_RECOVERY,
    FeatureId::VOLATILE_WRITE_CACHE,
    FeatureId::NUMBER_OF_QUEUES,
    FeatureId::WRITE_ATOMICITY,
    FeatureId::ASYNC_EVENT_CONFIGURATION,
    FeatureId::KEEP_ALIVE_TIMER,
    FeatureId::TIMESTAMP,
    LBA_STATUS_ATTRIBUTES,
    FeatureId::HOST_BEHAVIOR,
    FeatureId::COMMAND_SET_PROFILE,
    FeatureId::HOST_IDENTIFIER,
    FeatureId::RESERVATION_NOTIFICATION_MASK,
    FeatureId::RESERVATION_PERSISTENCE,
    FeatureId::WRITE_PROTECTION,
];
const NAMESPACE_FEATURES: &[FeatureId] = &[
    FeatureId::ERROR_RECOVERY,
    FeatureId::RESERVATION_NOTIFICATION_MASK,
    FeatureId::RESERVATION_PERSISTENCE,
    FeatureId::WRITE_PROTECTION,
];

/// How often a host is told of, and reads, the LBA Status log. Ours never has anything new.
const LBA_STATUS_ATTRIBUTES: FeatureId = FeatureId(0x15);
/// The arbitration burst that means "no limit".
const ANY_BURST: u8 = 7;
/// The sensor number that means "all of them" in Set Features.
const ALL_SENSORS: u8 = 0xf;
const BAD_VALUE: Failure = Failure::invalid_field(field::CDW11);

fn supported(controller: &Controller) -> &'static [FeatureId] {
    if controller.is_discovery() { DISCOVERY_FEATURES } else { IO_FEATURES }
}

fn check_supported(controller: &Controller, feature: FeatureId) -> Result<(), Failure> {
    let is_supported = supported(controller).contains(&feature);
    if is_supported { Ok(()) } else { Err(Failure::invalid_field(field::CDW10)) }
}

pub(super) fn effects(controller: &Controller) -> FeatureEffectsLog {
    let mut page = FeatureEffectsLog::default();
    for feature in supported(controller) {
        let scope = match NAMESPACE_FEATURES.contains(feature) {
            true => FeatureEffects::NAMESPACE_SCOPE,
            false => FeatureEffects::CONTROLLER_SCOPE,
        };
        page.features[usize::from(feature.0)].set(FeatureEffects::SUPPORTED | scope);
    }
    for claim in controller.subsystem.layout.load_full().claims_for(&controller.host.nqn) {
        if let Claim::Feature(feature) = claim {
            page.features[usize::from(feature.0)].set(FeatureEffects::SUPPORTED);
        }
    }
    page
}

pub(super) fn get(
    target: &TargetState,
    controller: &Controller,
    command: &GetFeatures,
    out: &mut [u8],
) -> Result<u32, Failure> {
    let feature = command.feature;
    check_supported(controller, feature)?;
    let is_per_namespace = NAMESPACE_FEATURES.contains(&feature);
    if command.select == Select::Capabilities {
        let mut capabilities = FeatureCapabilities::empty();
        capabilities.set(FeatureCapabilities::NAMESPACE_SPECIFIC, is_per_namespace);
        capabilities.set(FeatureCapabilities::CHANGEABLE, feature != FeatureId::HOST_IDENTIFIER);
        return Ok(capabilities.bits());
    }
    let layout = controller.subsystem.layout.load_full();
    let export = layout.export(command.nsid, &controller.host.nqn);
    if is_per_namespace && export.is_none() {
        return Err(Failure::INVALID_NAMESPACE);
    }

    let stored = |selector| controller.state().features.get(feature, selector);
    let (default, current) = match feature {
        FeatureId::ARBITRATION => (Arbitration::default().with_burst(ANY_BURST).0, stored(0)),
        FeatureId::TEMPERATURE_THRESHOLD => {
            let kind = threshold_type(command.value, false)?;
            let default = if kind == ThresholdType::OVER { WARNING_KELVINS.into() } else { 0 };
            (default, stored(kind.0.into()))
        }
        FeatureId::VOLATILE_WRITE_CACHE => (1, Some(controller.has_write_cache().into())),
        FeatureId::NUMBER_OF_QUEUES => (queues(target, controller), None),
        FeatureId::ASYNC_EVENT_CONFIGURATION => (0, Some(controller.state().aens.enabled.bits())),
        FeatureId::KEEP_ALIVE_TIMER => {
            (0, controller.keep_alive.kato().map(|timeout| timeout.as_millis() as u32))
        }
        FeatureId::HOST_IDENTIFIER if HostIdentifier(command.value).extended() => {
            copy_prefix(out, &controller.host.id.0);
            (HostIdentifier::default().with_extended(true).0, None)
        }
        // Over fabrics every host identifier has 128 bits.
        FeatureId::HOST_IDENTIFIER => return Err(BAD_VALUE),
        FeatureId::RESERVATION_PERSISTENCE => {
            (0, export.map(|it| it.namespace.reservations.snapshot().state.persistent.into()))
        }
        FeatureId::WRITE_PROTECTION => (0, export.map(|it| it.is_read_only().into())),
        FeatureId::TIMESTAMP | FeatureId::HOST_BEHAVIOR if command.select != Select::Current => {
            (0, None)
        }
        FeatureId::TIMESTAMP => {
            put(out, &timestamp(controller));
            (0, None)
        }
        FeatureId::HOST_BEHAVIOR => {
            controller.state().features.host_behavior.iter().for_each(|it| put(out, &**it));
            (0, None)
        }
        _ => (0, stored(if is_per_namespace { command.nsid.0 } else { 0 })),
    };
    Ok(current.filter(|_| command.select == Select::Current).unwrap_or(default))
}

pub(super) async fn set(
    request: Request<'_>,
    queue: &LiveQueue,
    command: &SetFeatures,
) -> Result<u32, Failure> {
    let (controller, feature, value) = (&*queue.controller, command.feature, command.value);
    check_supported(controller, feature)?;
    if command.save {
        return Err(Failure::at(Status::FEATURE_NOT_SAVEABLE, field::CDW10 + 3));
    }
    let nsids = namespaces_meant(controller, command)?;
    let store = |selector, value| controller.state().features.set(feature, selector, value);
    match feature {
        FeatureId::ARBITRATION => store(0, value),
        FeatureId::POWER_MANAGEMENT if PowerManagement(value).power_state() == 0 => store(0, value),
        FeatureId::TEMPERATURE_THRESHOLD => {
            store(
                threshold_type(value, true)?.0.into(),
                TemperatureThreshold(value).kelvins().into(),
            );
        }
        // Nothing is ever retried here, so any time limit on recovery is kept.
        FeatureId::ERROR_RECOVERY if !ErrorRecovery(value).deallocated_error() => {
            nsids.iter().for_each(|nsid| store(nsid.0, ErrorRecovery(value).time_limit().into()));
        }
        FeatureId::VOLATILE_WRITE_CACHE => {
            controller.set_write_cache(VolatileWriteCache(value).enabled());
            if !controller.has_write_cache() {
                io::flush_all(request, queue).await?;
            }
        }
        FeatureId::NUMBER_OF_QUEUES => {
            NumberOfQueues::parse(value)?;
            if controller.has_io_queues() {
                return Err(Failure::OUT_OF_SEQUENCE);
            }
            return Ok(queues(request.context.target(), controller));
        }
        FeatureId::WRITE_ATOMICITY => store(0, WriteAtomicity(value).disable_normal().into()),
        // SPDK's host enables events whatever Identify says, and asks for none after an error.
        FeatureId::ASYNC_EVENT_CONFIGURATION => {
            controller.state().aens.enabled = AsyncEventConfiguration::from_bits_truncate(value);
            if controller.is_discovery() {
                request.context.target().discovery_service.watch(controller);
            }
        }
        FeatureId::KEEP_ALIVE_TIMER => {
            controller.set_kato(Duration::from_millis(value.into()));
        }
        FeatureId::COMMAND_SET_PROFILE if CommandSetProfile(value).index() == 0 => {}
        FeatureId::COMMAND_SET_PROFILE => {
            return Err(Failure::at(Status::COMMAND_SET_COMBINATION_REJECTED, field::CDW11));
        }
        // Connect has set it.
        FeatureId::HOST_IDENTIFIER => return Err(Failure::OUT_OF_SEQUENCE),
        FeatureId::RESERVATION_NOTIFICATION_MASK => {
            let mask = ReservationNotificationMask::from_bits_truncate(value);
            nsids.iter().for_each(|nsid| store(nsid.0, mask.bits()));
        }
        FeatureId::RESERVATION_PERSISTENCE => {
            for nsid in nsids {
                io::set_persistence(request, queue, nsid, ReservationPersistence(value).enabled())
                    .await?;
            }
        }
        FeatureId::WRITE_PROTECTION if command.nsid == Nsid::BROADCAST => {
            return Err(Failure::invalid_field(field::NSID));
        }
        FeatureId::WRITE_PROTECTION => {
            let is_protected = match WriteProtection(value).state() {
                WriteProtectionState::NONE => false,
                WriteProtectionState::PROTECTED => true,
                _ => return Err(BAD_VALUE),
            };
            io::set_write_protection(request, queue, command.nsid, is_protected).await?;
        }
        LBA_STATUS_ATTRIBUTES => {
            store(0, value);
            return Ok(value);
        }
        FeatureId::TIMESTAMP => {
            let milliseconds = receive::<Timestamp>(request).await?.milliseconds();
            controller.state().features.timestamp = Some((milliseconds, Instant::now()));
        }
        FeatureId::HOST_BEHAVIOR => {
            let behavior = Box::new(receive(request).await?);
            controller.state().features.host_behavior = Some(behavior);
        }
        _ => return Err(BAD_VALUE),
    }
    Ok(0)
}

async fn receive<T: FromBytes>(request: Request<'_>) -> Result<T, Failure> {
    request.command().check_length(size_of::<T>() as u64)?;
    let data = request.receive().await?;
    T::read_from_prefix(&data).map(|(fields, _)| fields).map_err(|_| Failure::BAD_LENGTH)
}

/// Until the host sets it, it counts from when the controller was made.
fn timestamp(controller: &Controller) -> Timestamp {
    let set = controller.state().features.timestamp;
    let (start, since) = set.unwrap_or((0, controller.connected));
    let mut it = Timestamp::new(start + since.elapsed().as_millis() as u64);
    it.attributes.set(TimestampAttributes::SET_BY_HOST, set.is_some());
    it
}

fn namespaces_meant(controller: &Controller, command: &SetFeatures) -> Result<Vec<Nsid>, Failure> {
    let (layout, host) = (controller.subsystem.layout.load_full(), &controller.host.nqn);
    match (NAMESPACE_FEATURES.contains(&command.feature), command.nsid) {
        (true, Nsid::BROADCAST) => Ok(layout.visible(host).map(|export| export.nsid).collect()),
        (true, nsid) => {
            layout.export(nsid, host).map(|_| vec![nsid]).ok_or(Failure::INVALID_NAMESPACE)
        }
        (false, Nsid::NONE | Nsid::BROADCAST) => Ok(Vec::new()),
        (false, _) => Err(Failure::at(Status::FEATURE_NOT_NAMESPACE_SPECIFIC, field::NSID)),
    }
}

/// Every controller has all the queues that it may have, whatever its host asks for.
fn queues(target: &TargetState, controller: &Controller) -> u32 {
    let count =
        controller.fabric.max_io_queues.unwrap_or(u16::MAX).clamp(1, target.limits.io_queues);
    NumberOfQueues { submission: count, completion: count }.emit()
}

fn threshold_type(value: u32, may_name_all: bool) -> Result<ThresholdType, Failure> {
    let threshold = TemperatureThreshold(value);
    let is_composite = threshold.sensor() == 0 || may_name_all && threshold.sensor() == ALL_SENSORS;
    match threshold.threshold_type() {
        kind @ (ThresholdType::OVER | ThresholdType::UNDER) if is_composite => Ok(kind),
        _ => Err(BAD_VALUE),
    }
}
