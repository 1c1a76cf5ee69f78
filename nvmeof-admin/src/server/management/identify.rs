//! The Identify structures of a subsystem whose hosts manage namespaces.

use std::io;

use nvme_proto::identify::{
    Cns, CommandSetId, ControllerList, FormatAttributes, IdentifyController, IdentifyNamespace,
    LbaFormat, NamespaceList, NamespaceSharing, OptionalAdminCommands, SanitizeCapabilities,
};
use nvmeof_target::extension::{Identify, Request, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::extension::{Managed, refusal};
use crate::Nsid;

/// The LBA formats, by index.
pub(super) const BLOCK_SIZES: [u32; 2] = [512, 4096];

/// Those that the target lacks.
pub(super) const STRUCTURES: [Cns; 5] = [
    Cns::ALLOCATED_NAMESPACES,
    Cns::ALLOCATED_NAMESPACE,
    Cns::NAMESPACE_CONTROLLERS,
    Cns::CONTROLLERS,
    Cns::COMMAND_SET_ALLOCATED_NAMESPACES,
];

impl Managed {
    /// Of the operator's namespaces, a host is told only of those that it sees anyway.
    pub(super) fn describe(&self, command: Identify, request: &mut Request<'_>) -> io::Result<u64> {
        let (inventory, nsid) = (self.manager.inventory(&self.nqn), command.nsid);
        let status = self.manager.status(&self.nqn).ok_or(refusal(Status::INTERNAL_ERROR))?;
        let is_known = |nsid| inventory.namespace(nsid).is_some() || self.shows(nsid, request.host);
        let mut known = status.namespaces.iter().filter(|it| is_known(it.nsid));
        let is_valid = (1..=self.highest_nsid).contains(&nsid.0);
        match command.cns {
            Cns::COMMAND_SET_ALLOCATED_NAMESPACES if command.csi != CommandSetId::NVM => {
                Err(refusal(Status::INVALID_FIELD))
            }
            Cns::ALLOCATED_NAMESPACES | Cns::COMMAND_SET_ALLOCATED_NAMESPACES => {
                if nsid.0 >= Nsid::BROADCAST.0 - 1 {
                    return Err(refusal(Status::INVALID_NAMESPACE));
                }
                let later = known.map(|it| it.nsid).filter(|&it| it > nsid);
                request.reply(later.collect::<NamespaceList>().as_bytes())
            }
            Cns::ALLOCATED_NAMESPACE | Cns::NAMESPACE_CONTROLLERS if !is_valid => {
                Err(refusal(Status::INVALID_NAMESPACE))
            }
            Cns::ALLOCATED_NAMESPACE => {
                let mut it = IdentifyNamespace::default();
                if let Some(found) = known.find(|it| it.nsid == nsid) {
                    let blocks = found.size.checked_div(found.block_size.into()).unwrap_or(0);
                    [it.nsze, it.ncap, it.nuse] = [blocks.into(); 3];
                    (it.nvmcap, it.nmic) =
                        (u128::from(found.size).into(), NamespaceSharing::SHARED);
                    it.anagrpid = found.ana_group.get().into();
                    it.lbaf[0] = LbaFormat::new(found.block_size).unwrap_or_default();
                    if inventory.namespace(nsid).is_some() {
                        list_formats(&mut it);
                    }
                }
                request.reply(it.as_bytes())
            }
            cns => {
                let is_listed = |host: &str| {
                    cns == Cns::CONTROLLERS || is_known(nsid) && self.shows(nsid, host)
                };
                let listed = status.controllers.iter().filter(|it| is_listed(it.host.as_str()));
                let mut ids: Vec<_> = listed.map(|it| it.id).collect();
                ids.retain(|&id| id >= command.controller_id);
                ids.sort();
                request.reply(ids.into_iter().collect::<ControllerList>().as_bytes())
            }
        }
    }

    /// Adds to a structure that the target has made.
    pub(super) fn amend(&self, command: &Identify, data: &mut [u8]) {
        let inventory = self.manager.inventory(&self.nqn);
        if command.cns == Cns::CONTROLLER
            && let Ok((it, _)) = IdentifyController::mut_from_prefix(data)
        {
            let commands = OptionalAdminCommands::NAMESPACE_MANAGEMENT
                | OptionalAdminCommands::FORMAT
                | OptionalAdminCommands::SELF_TEST;
            it.oacs.set(it.oacs.get() | commands);
            let capacity = self.settings.capacity.0;
            it.tnvmcap = u128::from(capacity).into();
            it.unvmcap = u128::from(capacity.saturating_sub(inventory.used())).into();
            let most = self.highest_nsid.min(nvmeof_target::NamespaceConfig::MAX_COUNT);
            (it.nn, it.mnan) = (self.highest_nsid.into(), most.into());
            it.fna = FormatAttributes::NO_BROADCAST.bits();
            it.edstt = 1.into();
            if self.can_sanitize() {
                let erase = SanitizeCapabilities::BLOCK_ERASE
                    | SanitizeCapabilities::NO_DEALLOCATE_INHIBITED;
                it.sanicap = erase.bits().into();
            }
        } else if command.cns == Cns::NAMESPACE
            && (command.nsid == Nsid::BROADCAST || inventory.namespace(command.nsid).is_some())
            && let Ok((it, _)) = IdentifyNamespace::mut_from_prefix(data)
        {
            list_formats(it);
        }
    }

    fn shows(&self, nsid: Nsid, host: &str) -> bool {
        let namespace = self.namespaces.iter().find(|it| it.nsid == Some(nsid));
        namespace.is_some_and(|it| {
            it.hosts.as_ref().is_none_or(|all| all.iter().any(|it| it.as_str() == host))
        })
    }
}

/// Replaces the one format that the target lists, if any, with all that hosts can choose.
fn list_formats(it: &mut IdentifyNamespace) {
    let served = it.lbaf[0].block_size();
    it.flbas = BLOCK_SIZES.iter().position(|&size| Some(size) == served).unwrap_or(0) as u8;
    it.nlbaf = BLOCK_SIZES.len() as u8 - 1;
    for (format, size) in it.lbaf.iter_mut().zip(BLOCK_SIZES) {
        *format = LbaFormat::new(size).unwrap_or_default();
    }
    it.nmic = NamespaceSharing::SHARED;
}
