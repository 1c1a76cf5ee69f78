//! The admin commands that extensions have claimed, and what they may not claim.

use nvme_proto::admin::AdminCommand;
use nvme_proto::log::{CommandEffects, LogId};
use nvme_proto::{Nsid, Opcode, SubmissionEntry};
use nvmeof_backends::extension::Claim;

use super::{features, identify, logs};
use crate::command::{LiveQueue, Request, extension, io, opcodes};
use crate::completion::{Failure, Outcome};
use crate::model::controller::Controller;
use crate::model::extension::{Installed, effects, subject};
use crate::{Config, ConfigError, Part};

/// Who answers a command.
pub(super) enum Owner {
    Subsystem(Installed),
    Disk(Nsid),
}

/// The extension that has claimed `entry`, if any has.
pub(super) fn owner(controller: &Controller, entry: &SubmissionEntry) -> Option<(Owner, Claim)> {
    let wanted = match AdminCommand::parse(entry) {
        Ok(AdminCommand::Identify(it)) => Claim::Identify(it.cns),
        Ok(AdminCommand::GetLogPage(it)) => Claim::Log(it.log),
        Ok(AdminCommand::GetFeatures(it)) => Claim::Feature(it.feature),
        Ok(AdminCommand::SetFeatures(it)) => Claim::Feature(it.feature),
        _ if is_reserved(Claim::Admin(entry.opcode(), CommandEffects::empty())) => return None,
        _ => Claim::Admin(entry.opcode(), CommandEffects::empty()),
    };
    let (layout, host) = (controller.subsystem.layout.load_full(), &controller.host.nqn);
    let export = match entry.nsid() {
        Nsid::NONE | Nsid::BROADCAST => {
            let mut visible = layout.visible(host);
            visible.next().filter(|_| visible.next().is_none())
        }
        nsid => layout.export(nsid, host),
    };
    let of_disk = export.filter(|it| it.outage.is_none()).and_then(|export| {
        Some((Owner::Disk(export.nsid), export.namespace.extension.as_ref()?.find(wanted)?))
    });
    of_disk.or_else(|| {
        let mut all = layout.extensions.iter();
        all.find_map(|it| it.find(wanted).map(|claim| (Owner::Subsystem(it.clone()), claim)))
    })
}

pub(super) async fn execute(
    request: Request<'_>,
    queue: &LiveQueue,
    (owner, claim): (Owner, Claim),
) -> Outcome {
    let command = request.command();
    let parsed = AdminCommand::parse(&command.entry).ok();
    if !matches!(claim, Claim::Feature(_)) {
        command.check_length(parsed.and_then(|it| it.data_length()).unwrap_or(0))?;
    }
    if let Some(AdminCommand::GetLogPage(it)) = parsed
        && !it.retain_event
    {
        queue.controller.notify(|aens| aens.acknowledge(it.log));
    }
    let installed = match owner {
        Owner::Subsystem(installed) => installed,
        Owner::Disk(nsid) => {
            let grant = io::extended::authorize(queue, nsid, claim)?;
            return io::extended::execute(request, queue, claim, grant).await;
        }
    };
    let has_data = extension::buffer_size(command)? > 0;
    let permit = if has_data { Some(request.buffer().await) } else { None };
    let data = extension::data(request, permit).await?;
    check_access(queue, command.entry.nsid(), claim)?;
    request.submit()?;
    let call = extension::call((request, queue), (&installed, claim), None, data);
    call.await.map_err(extension::admin_failure)
}

/// Holds no namespace afterwards, so that the extension can remove one.
fn check_access(queue: &LiveQueue, nsid: Nsid, claim: Claim) -> Result<(), Failure> {
    let (controller, effects) = (&queue.controller, effects(claim));
    let check = |nsid| io::extended::authorize(queue, nsid, claim).map(drop);
    let changes_inventory = effects.contains(CommandEffects::CHANGES_INVENTORY);
    let changes_blocks = effects.contains(CommandEffects::CHANGES_BLOCKS);
    // A host that is fenced off a namespace must not erase, detach or delete it either.
    let check_all = || io::check_not_fenced(queue, &queue.channels.nsids());
    match nsid {
        _ if matches!(claim, Claim::Identify(_)) => Ok(()),
        Nsid::BROADCAST if changes_inventory => check_all(),
        _ if changes_inventory => io::check_not_fenced(queue, &[nsid]),
        Nsid::BROADCAST if changes_blocks => {
            let layout = controller.subsystem.layout.load_full();
            layout.visible(&controller.host.nqn).try_for_each(|it| check(it.nsid))
        }
        Nsid::NONE if changes_blocks => check_all(),
        Nsid::NONE | Nsid::BROADCAST => Ok(()),
        nsid => check(nsid),
    }
}

/// Whether the target cannot do its work without answering this itself.
fn is_reserved(claim: Claim) -> bool {
    match claim {
        Claim::Admin(opcode, _) => opcode == Opcode::FABRICS || opcodes::ADMIN.contains(&opcode),
        Claim::Io(opcode, _) => {
            let is_own = opcodes::io(opcode).is_some() && !opcodes::is_on_blocks(opcode);
            is_own || opcode == Opcode::FABRICS
        }
        Claim::Log(LogId::SMART | LogId::FIRMWARE_SLOT) => false,
        Claim::Log(log) => logs::IO_LOGS.contains(&log),
        Claim::Feature(feature) => features::IO_FEATURES.contains(&feature),
        Claim::Identify(cns) => identify::STRUCTURES.contains(&cns),
        _ => true,
    }
}

/// Finds the first claim in `config` that cannot be granted.
pub(crate) fn check_claims(config: &Config) -> Result<(), ConfigError> {
    const RESERVED: &str = "which the target answers itself";
    for (index, subsystem) in config.subsystems.iter().enumerate() {
        let refusal = |part: Part, field, claim: Claim, why: &str| {
            let rule = format!("subsystem {}: an extension claims {claim:?}, {why}", subsystem.nqn);
            Err(part.violation(field, rule))
        };
        let mut taken = Vec::new();
        for claim in subsystem.extensions.iter().flat_map(|it| it.claims()) {
            let why = match claim {
                Claim::Io(..) => "which only the extension of a backend can",
                _ if is_reserved(claim) => RESERVED,
                _ if taken.contains(&subject(claim)) => "which is claimed already",
                _ => {
                    taken.push(subject(claim));
                    continue;
                }
            };
            return refusal(Part::Subsystem(index), "extensions", claim, why);
        }
        for (at, namespace) in subsystem.namespaces.iter().enumerate() {
            let claims = namespace.backend.extension().map(|it| it.claims()).unwrap_or_default();
            if let Some(claim) = claims.into_iter().find(|&claim| is_reserved(claim)) {
                return refusal(Part::Namespace(index, at), "backend", claim, RESERVED);
            }
        }
    }
    Ok(())
}
