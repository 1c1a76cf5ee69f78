//! Get Log Page.

use std::collections::BTreeMap;

use nvme_proto::Status;
use nvme_proto::admin::GetLogPage;
use nvme_proto::log::{
    AnaGroupDescriptor, AnaHeader, AnaLog, ChangedNamespaces, CrossControllerResetLog,
    FirmwareSlotLog, LogId, LogSupport, MiCommandEffectsLog, ReservationNotification, SmartLog,
    SupportedLogPages,
};
use nvmeof_backends::extension::Claim;
use zerocopy::IntoBytes;

use super::{features, identify};
use crate::command::opcodes;
use crate::completion::{Failure, copy_prefix, field};
use crate::model::TargetState;
use crate::model::controller::Controller;
use crate::{AnaGroup, AnaState, Nsid};

const DISCOVERY_LOGS: &[LogId] =
    &[LogId::SUPPORTED_LOG_PAGES, LogId::FEATURE_EFFECTS, LogId::DISCOVERY];
const CENTRAL_LOGS: &[LogId] =
    &[LogId::SUPPORTED_LOG_PAGES, LogId::FEATURE_EFFECTS, LogId::DISCOVERY, LogId::HOST_DISCOVERY];
pub(super) const IO_LOGS: &[LogId] = &[
    LogId::SUPPORTED_LOG_PAGES,
    LogId::ERROR_INFORMATION,
    LogId::SMART,
    LogId::FIRMWARE_SLOT,
    LogId::CHANGED_NAMESPACES,
    LogId::COMMAND_EFFECTS,
    LogId::ANA,
    LBA_STATUS,
    LogId::FEATURE_EFFECTS,
    LogId::MI_COMMAND_EFFECTS,
    LogId::CROSS_CONTROLLER_RESET,
    LogId::RESERVATION_NOTIFICATION,
];

/// It lists blocks that may have gone bad by themselves, of which the target knows none.
const LBA_STATUS: LogId = LogId(0x0e);
/// Its first field is its length.
const EMPTY_LBA_STATUS: u128 = 16;

const INVALID_LOG: Failure = Failure::at(Status::INVALID_LOG_PAGE, field::CDW10);

pub(super) fn fill(
    target: &TargetState,
    controller: &Controller,
    command: &GetLogPage,
    smart: Option<SmartLog>,
    out: &mut [u8],
) -> Result<(), Failure> {
    let supported = match controller.is_discovery() {
        true if target.discovery_service.is_central() => CENTRAL_LOGS,
        true => DISCOVERY_LOGS,
        false => IO_LOGS,
    };
    if !supported.contains(&command.log) {
        return Err(INVALID_LOG);
    }
    if command.offset_is_index {
        return Err(Failure::invalid_field(field::CDW14 + 2));
    }
    let retain = command.retain_event;
    // This comes before the log is built, so that a change in between raises a new event.
    if !retain && matches!(command.log, LogId::ANA | LogId::CROSS_CONTROLLER_RESET | LogId::SMART) {
        controller.notify(|aens| aens.acknowledge(command.log));
    }
    let page = match command.log {
        LogId::DISCOVERY | LogId::HOST_DISCOVERY => {
            target.discovery_service.read(controller, command, out);
            return Ok(());
        }
        LogId::SUPPORTED_LOG_PAGES => bytes(supported_logs(target, controller, supported)),
        LogId::ERROR_INFORMATION => controller.state().errors.page(),
        LogId::SMART => bytes(smart.ok_or(INVALID_LOG)?),
        LogId::FIRMWARE_SLOT => bytes(firmware()),
        LogId::COMMAND_EFFECTS => {
            let layout = controller.subsystem.layout.load_full();
            bytes(opcodes::effects(command.csi, layout.extensions_for(&controller.host.nqn)))
        }
        LogId::FEATURE_EFFECTS => bytes(features::effects(controller)),
        LBA_STATUS => bytes(EMPTY_LBA_STATUS.to_le_bytes()),
        LogId::MI_COMMAND_EFFECTS => bytes(MiCommandEffectsLog::default()),
        LogId::ANA => ana(controller, command.specific_parameter & AnaLog::RETURN_GROUPS_ONLY != 0),
        // Reading these changes them, which a command that fails must not do.
        LogId::CHANGED_NAMESPACES => {
            check_offset(command, size_of::<ChangedNamespaces>())?;
            bytes(controller.notify(|aens| aens.read_changed_namespaces(retain)))
        }
        LogId::CROSS_CONTROLLER_RESET => {
            check_offset(command, CrossControllerResetLog::SIZE)?;
            let remove = command.specific_parameter & CrossControllerResetLog::REMOVE_COMPLETED;
            bytes(controller.state().cross_resets.read(remove != 0))
        }
        LogId::RESERVATION_NOTIFICATION => {
            check_offset(command, size_of::<ReservationNotification>())?;
            bytes(controller.notify(|aens| aens.read_reservation_notification(retain)))
        }
        _ => return Err(INVALID_LOG),
    };
    match check_offset(command, page.len()) {
        Ok(offset) => copy_prefix(out, &page[offset..]),
        // Hosts read this one in pieces, up to the largest size that it could have.
        Err(_) if command.log == LogId::ANA => {}
        Err(failure) => return Err(failure),
    }
    Ok(())
}

/// Where in a log of `size` bytes the command starts.
fn check_offset(command: &GetLogPage, size: usize) -> Result<usize, Failure> {
    let offset = usize::try_from(command.offset).ok().filter(|&offset| offset <= size);
    offset.ok_or(Failure::invalid_field(field::CDW12))
}

fn bytes(page: impl IntoBytes + zerocopy::Immutable) -> Vec<u8> {
    page.as_bytes().to_vec()
}

fn supported_logs(
    target: &TargetState,
    controller: &Controller,
    logs: &[LogId],
) -> SupportedLogPages {
    let mut page = SupportedLogPages::default();
    for &log in logs {
        page.logs[usize::from(log.0)].set(match log {
            LogId::DISCOVERY => target.discovery_service.forms().support(),
            _ => LogSupport::SUPPORTED,
        });
    }
    for claim in controller.subsystem.layout.load_full().claims_for(&controller.host.nqn) {
        if let Claim::Log(log) = claim {
            page.logs[usize::from(log.0)].set(LogSupport::SUPPORTED);
        }
    }
    page
}

fn firmware() -> FirmwareSlotLog {
    let mut page = FirmwareSlotLog::default();
    (page.afi, page.frs[0]) = (1, identify::firmware_revision());
    page
}

fn ana(controller: &Controller, groups_only: bool) -> Vec<u8> {
    let changes = controller.state().aens.ana_changes;
    let mut groups = BTreeMap::<AnaGroup, (AnaState, Vec<Nsid>)>::new();
    for export in controller.subsystem.layout.load_full().visible(&controller.host.nqn) {
        let state = || (export.ana_state(&controller.port), Vec::new());
        let (_, nsids) = groups.entry(export.ana_group).or_insert_with(state);
        nsids.extend((!groups_only).then_some(export.nsid));
    }
    let mut page = bytes(AnaHeader::new(changes, groups.len() as u16));
    for (group, (state, nsids)) in groups {
        // A change count of zero says that groups have none of their own.
        page.extend(AnaGroupDescriptor::new(group.get(), state, 0, nsids.len() as u32).as_bytes());
        page.extend(nsids.iter().flat_map(|nsid| nsid.0.to_le_bytes()));
    }
    page
}
