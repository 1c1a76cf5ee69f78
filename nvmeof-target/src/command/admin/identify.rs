//! Identify. Whatever is claimed here is done elsewhere in this crate, and tested.

use nvme_proto::admin::Identify;
use nvme_proto::identify::{
    AnaCapabilities, Cns, CommandSetCombinations, CommandSetId, ControllerAttributes,
    ControllerType, CopyFormats, DeallocateFeatures, DiscoveryControllerType, FabricsAttributes,
    FabricsCommands, FusedOperations, IdentifyController, IdentifyNamespace, IndependentNamespace,
    LbaFormat, LogPageAttributes, MultipathCapabilities, NamespaceAttributes, NamespaceFeatures,
    NamespaceIdentifiers, NamespaceList, NamespaceSharing, NamespaceStatus, NvmController,
    OptionalAdminCommands, OptionalEvents, OptionalNvmCommands, ReservationCapabilities,
    SglSupport, WriteCache, WriteProtectionCapabilities,
};
use nvme_proto::log::CommandEffects;
use nvme_proto::{Ascii, CompletionEntry, Opcode, SubmissionEntry};
use nvmeof_backends::extension::Claim;

use super::put;
use crate::command::io::{ATOMIC_BLOCKS, MAX_COPY_BLOCKS};
use crate::command::{MAX_TRANSFER, opcodes};
use crate::completion::{Failure, field};
use crate::model::TargetState;
use crate::model::controller::{
    ABORTS, CQT, CROSS_RESETS, Controller, ENTRY_SIZES, ErrorLog, KAS, MAX_AERS, VERSION,
};
use crate::model::namespace::{Export, Namespace};
use crate::model::subsystem::Layout;
use crate::{AnaGroup, NamespaceConfig, Nsid};

/// Transfer limits count in pages of this size.
const PAGE_SIZE: usize = 4096;
/// What one Write Zeroes can cover with 512-byte blocks. Without it Linux stops at MDTS.
const MAX_WRITE_ZEROES: usize = 32 << 20;
/// How long an ANA group may stay in the "change" state before hosts should worry.
const ANA_TRANSITION_SECONDS: u8 = 10;
/// There is no sensor, but these must not be zero. They are the values that the standard suggests.
pub(super) const WARNING_KELVINS: u16 = 343;
const CRITICAL_KELVINS: u16 = 358;

pub(super) fn firmware_revision() -> Ascii<8> {
    Ascii::new(env!("CARGO_PKG_VERSION")).unwrap_or_default()
}

/// The structures that the target makes itself.
pub(super) const STRUCTURES: &[Cns] = &[
    Cns::NAMESPACE,
    Cns::CONTROLLER,
    Cns::ACTIVE_NAMESPACES,
    Cns::NAMESPACE_DESCRIPTORS,
    Cns::COMMAND_SET_NAMESPACE,
    Cns::COMMAND_SET_CONTROLLER,
    Cns::COMMAND_SET_ACTIVE_NAMESPACES,
    Cns::INDEPENDENT_NAMESPACE,
    Cns::COMMAND_SET_COMBINATIONS,
];

/// The bytes that the namespace of `command` takes up, if it is thin and `command` reports that.
pub(super) async fn allocated(controller: &Controller, command: &Identify) -> Option<u64> {
    let layout = controller.subsystem.layout.load_full();
    let export = layout.export(command.nsid, &controller.host.nqn);
    export.filter(|_| command.cns == Cns::NAMESPACE)?.allocated().await
}

pub(super) fn fill(
    target: &TargetState,
    controller: &Controller,
    command: &Identify,
    allocated: Option<u64>,
    out: &mut [u8],
) -> Result<(), Failure> {
    let (layout, host, nsid) =
        (controller.subsystem.layout.load_full(), &controller.host.nqn, command.nsid);
    let has_all_sets = controller.state().properties.has_all_command_sets();
    let is_active = |it: &&Export| {
        it.is_active() && (has_all_sets || it.namespace.command_set() == CommandSetId::NVM)
    };
    let command_sets =
        || layout.visible(host).map(|it| it.namespace.command_set()).chain([CommandSetId::NVM]);
    // A valid id with no namespace behind it reads as zeros.
    let export = || match nsid {
        _ if nsid == Nsid::NONE || nsid > layout.highest_nsid() => Err(Failure::INVALID_NAMESPACE),
        _ => Ok(layout.export(nsid, host).filter(is_active)),
    };
    let names_command_set = [
        Cns::COMMAND_SET_NAMESPACE,
        Cns::COMMAND_SET_CONTROLLER,
        Cns::COMMAND_SET_ACTIVE_NAMESPACES,
    ];
    match command.cns {
        Cns::CONTROLLER => put(out, &describe_controller(target, controller, &layout)),
        _ if controller.is_discovery() => return Err(Failure::invalid_field(field::CDW10)),
        cns if names_command_set.contains(&cns) && !command_sets().any(|it| it == command.csi) => {
            return Err(Failure::invalid_field(field::CDW11 + 3));
        }
        // What a new namespace can be is for the extension that creates them to say.
        Cns::NAMESPACE if nsid == Nsid::BROADCAST => {
            let creates = Claim::Admin(Opcode::NAMESPACE_MANAGEMENT, CommandEffects::empty());
            let creator = layout.extensions.iter().find(|it| it.find(creates).is_some());
            creator.ok_or(Failure::INVALID_NAMESPACE)?.extension.identify(command, out);
            return Ok(());
        }
        Cns::NAMESPACE => {
            if let Some(export) = export()? {
                put(out, &describe_namespace(controller, export, allocated));
            }
        }
        Cns::INDEPENDENT_NAMESPACE => {
            if let Some(export) = export()? {
                put(out, &describe_independently(&describe_namespace(controller, export, None)));
            }
        }
        // Without an extension, all of this structure is zero.
        Cns::COMMAND_SET_NAMESPACE => {
            let is_of_another_set = |it: &Export| it.namespace.command_set() != command.csi;
            if command.csi != CommandSetId::NVM && export()?.is_some_and(is_of_another_set) {
                return Err(Failure::invalid_field(field::CDW11 + 3));
            }
            export()?;
        }
        Cns::NAMESPACE_DESCRIPTORS => {
            let namespace = &export()?.ok_or(Failure::INVALID_NAMESPACE)?.namespace;
            let mut identifiers = NamespaceIdentifiers::default();
            identifiers.eui64 = namespace.eui64;
            identifiers.nguid = namespace.nguid;
            identifiers.uuid = Some(namespace.uuid.into_bytes());
            identifiers.csi = Some(namespace.command_set());
            put(out, &identifiers.emit());
        }
        Cns::ACTIVE_NAMESPACES | Cns::COMMAND_SET_ACTIVE_NAMESPACES => {
            // After a full page that ends with the very last id, an error would have Linux try all ids.
            if nsid >= NamespaceConfig::MAX_NSID && nsid > layout.highest_nsid() {
                return Err(Failure::INVALID_NAMESPACE);
            }
            let is_listed = |it: &&Export| {
                command.cns == Cns::ACTIVE_NAMESPACES || it.namespace.command_set() == command.csi
            };
            let active = layout.visible(host).filter(is_active).filter(is_listed);
            let later = active.map(|export| export.nsid).filter(|&it| it > nsid);
            let later: Vec<_> = later.collect();
            let is_last = later.len() < size_of::<NamespaceList>() / size_of::<u32>();
            if let Some(attachment) = &mut controller.state().attachment {
                attachment.note_list(layout.generation, nsid == Nsid::NONE, is_last);
            }
            put(out, &later.into_iter().collect::<NamespaceList>());
        }
        Cns::COMMAND_SET_CONTROLLER if command.csi != CommandSetId::NVM => {}
        Cns::COMMAND_SET_CONTROLLER => {
            let mut limits = NvmController::default();
            limits.wzsl = pages_exponent(MAX_WRITE_ZEROES);
            // Get LBA Status lists allocated blocks.
            limits.aocs = 1.into();
            put(out, &limits);
        }
        Cns::COMMAND_SET_COMBINATIONS => {
            let mut combinations = CommandSetCombinations::default();
            let bits = command_sets().filter_map(|it| 1u64.checked_shl(it.0.into()));
            combinations.iocsc[0] = bits.fold(0, |all, bit| all | bit).into();
            put(out, &combinations);
        }
        _ => return Err(Failure::invalid_field(field::CDW10)),
    }
    let editors: Vec<_> = match command.cns {
        Cns::CONTROLLER | Cns::COMMAND_SET_CONTROLLER => layout.extensions_for(host).collect(),
        Cns::NAMESPACE
        | Cns::NAMESPACE_DESCRIPTORS
        | Cns::COMMAND_SET_NAMESPACE
        | Cns::INDEPENDENT_NAMESPACE => {
            let Some(export) = export()? else { return Ok(()) };
            export.namespace.extension.iter().chain(&layout.extensions).collect()
        }
        _ => return Ok(()),
    };
    editors.iter().for_each(|it| it.extension.identify(command, out));
    Ok(())
}

fn pages_exponent(bytes: usize) -> u8 {
    (bytes / PAGE_SIZE).ilog2() as u8
}

fn describe_controller(
    target: &TargetState,
    controller: &Controller,
    layout: &Layout,
) -> IdentifyController {
    let fabric = &controller.fabric;
    let mut it = IdentifyController::default();
    (it.sn, it.mn, it.fr) = (layout.serial, layout.model, firmware_revision());
    it.subnqn = controller.subsystem.nqn.to_field();
    it.cntlid = controller.id.0.into();
    it.ver = VERSION.0.into();
    it.mdts = pages_exponent(MAX_TRANSFER);
    it.maxcmd = fabric.max_depth.into();
    it.aerl = MAX_AERS - 1;
    it.kas = ((KAS.as_millis() / 100) as u16).into();
    it.lpa = LogPageAttributes::EXTENDED_DATA;
    it.ctratt.set(ControllerAttributes::HOST_ID_128);

    let mut sgls = SglSupport::SUPPORTED;
    sgls |= if fabric.keyed_sgls { SglSupport::KEYED } else { SglSupport::TRANSPORT };
    sgls.set(SglSupport::OFFSET, fabric.capsule_data_size > 0);
    it.sgls.set(sgls);
    it.msdbd = 1;
    it.ioccsz = (((SubmissionEntry::SIZE + fabric.capsule_data_size) / 16) as u32).into();
    it.iorcsz = ((CompletionEntry::SIZE / 16) as u32).into();

    if controller.is_discovery() {
        describe_discovery(&mut it, target.discovery_service.is_central());
    } else {
        describe_io(&mut it, layout);
        if let Some(instance) = controller.instance() {
            (it.ciu, it.cirn, it.ccrl) = (instance.ciu, instance.cirn.into(), CROSS_RESETS);
        }
        it.fcatt.set(FabricsAttributes::STATIC_CONTROLLERS, controller.is_static);
    }
    it
}

fn describe_discovery(it: &mut IdentifyController, is_central: bool) {
    it.cntrltype = ControllerType::DISCOVERY;
    // Linux groups the controllers of a unique name, and refuses a second one without this.
    it.cmic = MultipathCapabilities::MULTIPLE_PORTS | MultipathCapabilities::MULTIPLE_CONTROLLERS;
    it.oaes.set(OptionalEvents::DISCOVERY_CHANGE);
    it.dctype =
        if is_central { DiscoveryControllerType::CENTRAL } else { DiscoveryControllerType::DIRECT };
}

fn describe_io(it: &mut IdentifyController, layout: &Layout) {
    it.cntrltype = ControllerType::IO;
    it.oaes.set(
        OptionalEvents::NAMESPACE_ATTRIBUTES
            | OptionalEvents::ANA_CHANGE
            | OptionalEvents::CROSS_CONTROLLER_RESET,
    );
    it.acl = ABORTS - 1;
    it.cqt = (CQT.as_millis() as u16).into();
    // One slot, which is read-only.
    it.frmw = 0b11;
    it.lpa |= LogPageAttributes::SMART_PER_NAMESPACE
        | LogPageAttributes::COMMAND_EFFECTS
        | LogPageAttributes::SUPPORT_LOGS;
    it.elpe = (ErrorLog::CAPACITY - 1) as u8;
    (it.wctemp, it.cctemp) = (WARNING_KELVINS.into(), CRITICAL_KELVINS.into());
    // Both the least and the largest size, in a nibble each.
    (it.sqes, it.cqes) = (ENTRY_SIZES.0 * 0x11, ENTRY_SIZES.1 * 0x11);
    it.ofcs.set(FabricsCommands::DISCONNECT);

    it.cmic = MultipathCapabilities::MULTIPLE_PORTS
        | MultipathCapabilities::MULTIPLE_CONTROLLERS
        | MultipathCapabilities::ANA;
    it.anatt = ANA_TRANSITION_SECONDS;
    it.anacap = AnaCapabilities::OPTIMIZED
        | AnaCapabilities::NON_OPTIMIZED
        | AnaCapabilities::INACCESSIBLE
        | AnaCapabilities::PERSISTENT_LOSS
        | AnaCapabilities::CHANGE;
    (it.anagrpmax, it.nanagrpid) = (AnaGroup::DOWN.get().into(), AnaGroup::DOWN.get().into());
    (it.nn, it.mnan) = (layout.highest_nsid().0.into(), NamespaceConfig::MAX_COUNT.into());

    it.oncs.set(
        opcodes::oncs()
            | OptionalNvmCommands::SAVE_AND_SELECT
            | OptionalNvmCommands::TIMESTAMP
            | OptionalNvmCommands::COPY_SINGLE_ATOMICITY
            | OptionalNvmCommands::ALL_FAST_COPY,
    );
    it.oacs.set(OptionalAdminCommands::GET_LBA_STATUS);
    it.nwpc = WriteProtectionCapabilities::BASIC.bits();
    it.fuses.set(FusedOperations::COMPARE_AND_WRITE);
    it.ocfs.set(CopyFormats::FORMAT_0 | CopyFormats::FORMAT_2);
    it.vwc = WriteCache::PRESENT | WriteCache::BROADCAST_FLUSH;
    // AWUPF stays at one block. A namespace whose storage promises more says so itself.
    (it.awun, it.acwu) = ((ATOMIC_BLOCKS - 1).into(), (ATOMIC_BLOCKS - 1).into());
}

fn describe_namespace(
    controller: &Controller,
    export: &Export,
    allocated: Option<u64>,
) -> IdentifyNamespace {
    let namespace = &export.namespace;
    let mut it = IdentifyNamespace::default();
    (it.nsze, it.ncap) = (export.blocks.into(), export.blocks.into());
    if export.ana_state(&controller.port).path_error().is_none() {
        let used = allocated.map_or(u64::MAX, |it| it.div_ceil(namespace.block_size.into()));
        it.nuse = used.min(export.blocks).into();
        it.nvmcap = (u128::from(export.blocks) * u128::from(namespace.block_size)).into();
    }
    it.lbaf[0] = LbaFormat::new(namespace.block_size).unwrap_or_default();
    it.nguid = namespace.nguid.unwrap_or_default();
    it.eui64 = namespace.eui64.unwrap_or_default();
    it.nmic = NamespaceSharing::SHARED;
    it.anagrpid = export.ana_group.get().into();
    it.nsattr.set(NamespaceAttributes::WRITE_PROTECTED, export.is_read_only());
    it.rescap.set(ReservationCapabilities::all(), namespace.reservations.are_supported());
    it.rescap.set(
        ReservationCapabilities::PERSIST_THROUGH_POWER_LOSS,
        namespace.reservations.can_persist(),
    );
    if namespace.storage.discard_zeroes() {
        it.dlfeat = DeallocateFeatures::READS_ZEROES | DeallocateFeatures::WRITE_ZEROES_DEALLOCATES;
    }
    it.nsfeat.set(NamespaceFeatures::THIN_PROVISIONING, allocated.is_some());
    describe_geometry(&mut it, namespace);
    (it.msrc, it.mssrl, it.mcl) = (u8::MAX, u16::MAX.into(), MAX_COPY_BLOCKS.into());
    it
}

fn describe_geometry(it: &mut IdentifyNamespace, namespace: &Namespace) {
    let storage = &namespace.storage;
    // Zero-based, and zero too for what does not fit.
    let blocks = |bytes: u32| {
        u16::try_from((bytes / namespace.block_size).saturating_sub(1)).unwrap_or_default()
    };
    let (physical, atomic) =
        (blocks(storage.physical_block_size()), blocks(storage.atomic_write_size()));
    let optimal = storage.optimal_io_size().map_or(0, blocks);
    if physical > 0 || optimal > 0 {
        it.nsfeat |= NamespaceFeatures::OPTIMAL_PERFORMANCE;
        // Linux shows a granularity beyond the atomic size as a RAID chunk, and `mkfs.xfs` warns of
        // one that comes without a stripe.
        let granularity = if optimal > 0 { physical } else { physical.min(atomic) };
        [it.npwg, it.npwa, it.npdg, it.npda, it.nows] =
            [granularity, granularity, physical, physical, optimal].map(Into::into);
    }
    if atomic > 0 {
        it.nsfeat |= NamespaceFeatures::ATOMICS;
        let (unfailing, atomic) = (ATOMIC_BLOCKS - 1, atomic.min(ATOMIC_BLOCKS - 1));
        // The boundary says that only aligned writes are atomic when the power fails.
        [it.nawun, it.nacwu, it.nawupf, it.nabspf] =
            [unfailing, unfailing, atomic, atomic].map(Into::into);
    }
}

fn describe_independently(namespace: &IdentifyNamespace) -> IndependentNamespace {
    let mut it = IndependentNamespace::default();
    (it.nmic, it.rescap, it.nsattr) = (namespace.nmic, namespace.rescap, namespace.nsattr);
    it.anagrpid = namespace.anagrpid;
    it.nstat = NamespaceStatus::READY;
    it
}
