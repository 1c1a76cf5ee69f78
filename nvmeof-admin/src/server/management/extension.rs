//! The extension through which the target hands over the commands of one subsystem.

use std::sync::Arc;
use std::{fmt, io};

use nvme_proto::admin::{FormatNvm, NamespaceAttachment, NamespaceManagement, Sanitize};
use nvme_proto::log::{SanitizeLog, SanitizeOutcome, SanitizeStatus};
use nvmeof_backends::async_trait;
use nvmeof_target::extension::{
    Claim, CommandEffects, Extension, Identify, LogId, Opcode, Request, Status,
};
use zerocopy::IntoBytes;

use super::record::Inventory;
use super::{Manager, identify, self_test};
use crate::Nqn;
use crate::schema::{BackendName, Management, Namespace, Subsystem};

pub(super) struct Managed {
    pub(super) manager: Arc<Manager>,
    pub(super) nqn: Nqn,
    pub(super) settings: Management,
    /// What hosts are told is the highest id, which the operator's namespaces may raise.
    pub(super) highest_nsid: u32,
    /// All its namespaces, whoever has made them.
    pub(super) namespaces: Vec<Namespace>,
}

impl Managed {
    pub(super) fn new(manager: &Arc<Manager>, subsystem: &Subsystem) -> Option<Self> {
        let settings = subsystem.management.clone()?;
        let ids = subsystem.numbered().map(|(nsid, _)| nsid.0);
        Some(Self {
            manager: Arc::clone(manager),
            nqn: subsystem.nqn.clone(),
            highest_nsid: ids.fold(settings.highest_nsid(), u32::max),
            namespaces: subsystem.namespaces.clone(),
            settings,
        })
    }

    /// Sanitize stands for all data in the subsystem, so it is offered only if hosts made all of it.
    pub(super) fn can_sanitize(&self) -> bool {
        let Inventory { namespaces: made, unfinished, .. } = self.manager.inventory(&self.nqn);
        self.namespaces.iter().all(|it| match &it.backend {
            BackendName::Volume(volume) => {
                unfinished.contains(volume) || made.iter().any(|it| it.volume == *volume)
            }
            _ => false,
        })
    }

    fn sanitize_log(&self) -> SanitizeLog {
        let last = self.manager.inventory(&self.nqn).sanitize;
        let outcome = match last.map(|it| it.succeeded) {
            None => SanitizeOutcome::NEVER,
            Some(true) => SanitizeOutcome::SUCCEEDED,
            Some(false) => SanitizeOutcome::FAILED,
        };
        let mut log = SanitizeLog::default();
        log.sprog = u16::MAX.into();
        log.sstat = SanitizeStatus::default().with_outcome(outcome).0.into();
        log.scdw10 = last.map_or(0, |it| it.cdw10).into();
        [log.eto, log.etbe, log.etce, log.etond, log.etbend, log.etcend] =
            [SanitizeLog::NO_ESTIMATE.into(); 6];
        log
    }
}

#[async_trait(?Send)]
impl Extension for Managed {
    fn claims(&self) -> Vec<Claim> {
        let erases = CommandEffects::CHANGES_BLOCKS | CommandEffects::EXCLUSIVE_IN_NAMESPACE;
        let commands = [
            Claim::Admin(Opcode::NAMESPACE_MANAGEMENT, CommandEffects::CHANGES_INVENTORY),
            Claim::Admin(Opcode::NAMESPACE_ATTACHMENT, CommandEffects::CHANGES_INVENTORY),
            Claim::Admin(Opcode::FORMAT_NVM, erases | CommandEffects::CHANGES_NAMESPACE),
            Claim::Admin(Opcode::SANITIZE, erases),
            Claim::Admin(Opcode::DEVICE_SELF_TEST, CommandEffects::empty()),
            Claim::Log(LogId::SANITIZE_STATUS),
            Claim::Log(self_test::LOG),
        ];
        commands.into_iter().chain(identify::STRUCTURES.map(Claim::Identify)).collect()
    }

    async fn execute(&self, request: &mut Request<'_>) -> io::Result<u64> {
        let sender = (self.nqn.clone(), request.controller);
        self.manager.senders.send_modify(|all| _ = all.insert(sender, request.host.to_owned()));
        let entry = &request.entry.clone();
        let invalid = |_| refusal(Status::INVALID_FIELD);
        match request.claim {
            Claim::Admin(Opcode::NAMESPACE_MANAGEMENT, _) => {
                self.manage(NamespaceManagement::parse(entry).map_err(invalid)?, request).await
            }
            Claim::Admin(Opcode::NAMESPACE_ATTACHMENT, _) => {
                self.attach(NamespaceAttachment::parse(entry).map_err(invalid)?, request).await
            }
            Claim::Admin(Opcode::FORMAT_NVM, _) => {
                self.format(FormatNvm::parse(entry).map_err(invalid)?, request).await
            }
            Claim::Admin(Opcode::SANITIZE, _) => {
                self.sanitize(Sanitize::parse(entry).map_err(invalid)?, request).await
            }
            Claim::Admin(Opcode::DEVICE_SELF_TEST, _) => self.self_test(entry).await,
            Claim::Log(LogId::SANITIZE_STATUS) => request.reply(self.sanitize_log().as_bytes()),
            Claim::Log(_) => request.reply(&self.manager.self_tests.log(&self.nqn)),
            Claim::Identify(_) => self.describe(Identify::parse(entry).map_err(invalid)?, request),
            _ => Err(refusal(Status::INVALID_OPCODE)),
        }
    }

    fn identify(&self, command: &Identify, data: &mut [u8]) {
        self.amend(command, data);
    }
}

impl fmt::Debug for Managed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Managed").field(&self.settings).finish()
    }
}

pub(super) fn refusal(status: Status) -> io::Error {
    io::Error::other(status.with_do_not_retry())
}
