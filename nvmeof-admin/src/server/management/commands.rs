//! Namespace Management, Namespace Attachment, Format NVM and Sanitize.

use std::io;

use nvme_proto::admin::{
    AttachmentAction, FormatNvm, ManagementAction, NamespaceAttachment, NamespaceManagement,
    NewNamespace, Sanitize, SanitizeAction, SecureErase,
};
use nvme_proto::event::AsyncEvent;
use nvme_proto::identify::{CommandSetId, ControllerList};
use nvme_proto::protection::ProtectionType;
use nvmeof_target::extension::{Request, Status};
use zerocopy::FromBytes;

use super::Turn;
use super::extension::{Managed, refusal};
use super::identify::BLOCK_SIZES;
use super::record::{Allocated, Inventory, Sanitized};
use crate::api::route::Task;
use crate::api::{Code, Refusal};
use crate::schema::VolumePath;
use crate::server::job;
use crate::{Nsid, Provisioning, Uuid, plain};

/// Hosts choose their own names, and must not be able to fill the record with them.
const MAX_ATTACHED_HOSTS: usize = 1024;
const MAX_LINES_A_MINUTE: u32 = 20;

impl Managed {
    pub(super) async fn manage(
        &self,
        command: NamespaceManagement,
        request: &Request<'_>,
    ) -> io::Result<u64> {
        let turn = self.manager.take_turn(&self.nqn).await;
        match command.action {
            ManagementAction::Create if command.csi != CommandSetId::NVM => {
                Err(refusal(Status::COMMAND_SET_NOT_SUPPORTED))
            }
            ManagementAction::Create => {
                let nsid = self.create(&turn, &data(request)?).await?;
                self.log(request, format_args!("created namespace {nsid}"));
                Ok(nsid.0.into())
            }
            ManagementAction::Delete => {
                let going = match command.nsid {
                    Nsid::BROADCAST => turn.inventory().namespaces,
                    nsid => vec![allocated(&turn.inventory(), nsid)?],
                };
                self.check_writable(&going)?;
                if !going.is_empty() {
                    turn.delete(|it| going.contains(it)).await.map_err(failure)?;
                }
                going.iter().for_each(|it| {
                    self.log(request, format_args!("deleted namespace {}", it.nsid))
                });
                Ok(0)
            }
            _ => Err(refusal(Status::INVALID_FIELD)),
        }
    }

    async fn create(&self, turn: &Turn<'_>, wanted: &NewNamespace) -> io::Result<Nsid> {
        let (blocks, inventory) = (wanted.nsze.get(), turn.inventory());
        let block_size = block_size(wanted.format_index(), wanted.dps & 7 != 0)?;
        let size = blocks.saturating_mul(block_size.into());
        let has_sets = wanted.nvmsetid.get() != 0 || wanted.endgid.get() != 0;
        if blocks == 0 || wanted.ncap.get() > blocks || has_sets {
            return Err(refusal(Status::INVALID_FIELD));
        } else if wanted.ncap.get() < blocks {
            // Nothing would hold its use to the smaller capacity.
            return Err(refusal(Status::THIN_PROVISIONING_NOT_SUPPORTED));
        } else if wanted.anagrpid.get() != 0 {
            return Err(refusal(Status::ANA_GROUP_ID_INVALID));
        } else if size > self.settings.capacity.0.saturating_sub(inventory.used()) {
            return Err(refusal(Status::NAMESPACE_INSUFFICIENT_CAPACITY));
        }
        let name = format!("ns-{}", Uuid::new_v4().simple()).parse().map_err(io::Error::other)?;
        let volume = VolumePath { pool: self.settings.pool.clone(), name };
        let new =
            Allocated { nsid: Nsid::NONE, volume: volume.clone(), size, block_size, hosts: vec![] };
        let created = async {
            turn.save(|it| it.unfinished.push(volume.clone())).await?;
            let pool = self.manager.pools.take_turn(&volume.pool).await?;
            pool.run(move |pool| pool.create(&volume.name, size, Provisioning::Thin)).await?;
            drop(pool);
            turn.commit([inventory.namespaces, vec![new]].concat()).await
        };
        let created = created.await.map(|all| Some(all?.last()?.nsid));
        if !matches!(created, Ok(Some(_))) {
            // What this leaves is tried again later.
            _ = turn.delete_unfinished().await;
        }
        created.map_err(failure)?.ok_or(refusal(Status::NAMESPACE_ID_UNAVAILABLE))
    }

    pub(super) async fn attach(
        &self,
        command: NamespaceAttachment,
        request: &Request<'_>,
    ) -> io::Result<u64> {
        let (list, turn) =
            (data::<ControllerList>(request)?, self.manager.take_turn(&self.nqn).await);
        let old = allocated(&turn.inventory(), command.nsid)?;
        let controllers =
            self.manager.status(&self.nqn).map(|it| it.controllers).unwrap_or_default();
        // A reset gives a controller a new id, which a script that is meant for drives does not expect.
        let was_own = |id| {
            self.manager
                .senders
                .borrow()
                .get(&(self.nqn.clone(), id))
                .is_some_and(|it| it == request.host)
        };
        let find = |id| controllers.iter().find(|it| it.id == id);
        let host = |id| {
            find(id).or(find(request.controller).filter(|_| was_own(id))).map(|it| it.host.clone())
        };
        let hosts = list.iter().map(host).collect::<Option<Vec<_>>>();
        let is_whole = (1..=ControllerList::CAPACITY).contains(&list.numids.get().into());
        let hosts = hosts.filter(|_| is_whole).ok_or(refusal(Status::CONTROLLER_LIST_INVALID))?;
        let mut new = old.clone();
        let (done, unchanged) = match command.action {
            AttachmentAction::Attach => {
                new.hosts.extend(hosts);
                new.hosts.sort();
                new.hosts.dedup();
                ("attached", Status::NAMESPACE_ALREADY_ATTACHED)
            }
            AttachmentAction::Detach => {
                new.hosts.retain(|it| !hosts.contains(it));
                ("detached", Status::NAMESPACE_NOT_ATTACHED)
            }
            _ => return Err(refusal(Status::INVALID_FIELD)),
        };
        if new == old {
            return Err(refusal(unchanged));
        } else if new.hosts.len() > MAX_ATTACHED_HOSTS {
            return Err(refusal(Status::NAMESPACE_ATTACHMENT_LIMIT_EXCEEDED));
        }
        replace(&turn, new).await?;
        self.log(request, format_args!("{done} namespace {}", command.nsid));
        Ok(0)
    }

    pub(super) async fn format(
        &self,
        command: FormatNvm,
        request: &Request<'_>,
    ) -> io::Result<u64> {
        if command.nsid == Nsid::BROADCAST || command.secure_erase == SecureErase::Cryptographic {
            return Err(refusal(Status::INVALID_FIELD));
        }
        let turn = self.manager.take_turn(&self.nqn).await;
        let old = allocated(&turn.inventory(), command.nsid)?;
        let is_protected = command.protection != ProtectionType::default();
        let new = Allocated {
            block_size: block_size(command.format_index(), is_protected)?,
            ..old.clone()
        };
        // It may have been detached, or deleted and made anew, while this waited for its turn.
        if !old.hosts.iter().any(|it| it.as_str() == request.host) {
            return Err(refusal(Status::INVALID_NAMESPACE));
        } else if new.blocks() == 0 {
            return Err(refusal(Status::INVALID_FORMAT));
        } else if new != old && old.hosts.len() > 1 {
            // The others would go on with the old block size.
            return Err(refusal(Status::OPERATION_DENIED));
        }
        if command.secure_erase == SecureErase::UserData {
            turn.check_no_snapshots(std::slice::from_ref(&old)).await.map_err(failure)?;
        }
        self.erase(old.nsid).await?;
        if new != old {
            replace(&turn, new).await?;
            // The only host that has it is the one that asked for the change.
            let accept = Task::Accept { subsystem: self.nqn.clone(), nsid: old.nsid };
            job::ask(&self.manager.jobs, accept).await.map_err(failure)?;
        }
        self.log(request, format_args!("formatted namespace {}", old.nsid));
        Ok(0)
    }

    /// It completes only once all is erased. Until then the log says that it has failed, as it has
    /// if the server dies meanwhile.
    pub(super) async fn sanitize(
        &self,
        command: Sanitize,
        request: &Request<'_>,
    ) -> io::Result<u64> {
        match command.action {
            SanitizeAction::BlockErase if !command.no_deallocate && !command.verify_media => {}
            SanitizeAction::ExitFailureMode => return Ok(0),
            _ => return Err(refusal(Status::INVALID_FIELD)),
        }
        let turn = self.manager.take_turn(&self.nqn).await;
        if !self.can_sanitize() {
            return Err(refusal(Status::OPERATION_DENIED));
        }
        let (all, cdw10) = (turn.inventory().namespaces, request.entry.cdw10());
        self.check_writable(&all)?;
        turn.check_no_snapshots(&all).await.map_err(failure)?;
        let record =
            |succeeded| turn.save(move |it| it.sanitize = Some(Sanitized { cdw10, succeeded }));
        record(false).await.map_err(failure)?;
        turn.delete_unfinished().await.map_err(failure)?;
        for it in &all {
            self.erase(it.nsid).await?;
        }
        record(true).await.map_err(failure)?;
        if let Some(target) = self.manager.target.upgrade() {
            target.raise(&self.nqn, None, AsyncEvent::SANITIZE_COMPLETED);
        }
        self.log(request, format_args!("sanitized all namespaces"));
        Ok(0)
    }

    fn check_writable(&self, namespaces: &[Allocated]) -> io::Result<()> {
        let mut served = self.manager.status(&self.nqn).into_iter().flat_map(|it| it.namespaces);
        match served
            .any(|served| served.read_only && namespaces.iter().any(|it| it.nsid == served.nsid))
        {
            true => Err(refusal(Status::NAMESPACE_WRITE_PROTECTED)),
            false => Ok(()),
        }
    }

    async fn erase(&self, nsid: Nsid) -> io::Result<()> {
        let erasing = self.manager.target.upgrade().map(|it| it.erase(&self.nqn, nsid));
        erasing.ok_or_else(|| failure(job::stopping()))?.await
    }

    fn log(&self, request: &Request<'_>, deed: std::fmt::Arguments<'_>) {
        self.manager.logged.send_modify(|(minute, lines)| {
            let now = self.manager.started.elapsed().as_secs() / 60;
            *lines =
                if std::mem::replace(minute, now) != now { 1 } else { lines.saturating_add(1) };
            if *lines <= MAX_LINES_A_MINUTE {
                tracing::info!("{} has {deed} of {}", plain::text(request.host), self.nqn);
            }
        });
    }
}

/// A namespace that a host has made. Those of the operator are not theirs to touch.
fn allocated(inventory: &Inventory, nsid: Nsid) -> io::Result<Allocated> {
    inventory.namespace(nsid).cloned().ok_or(refusal(Status::INVALID_NAMESPACE))
}

async fn replace(turn: &Turn<'_>, new: Allocated) -> io::Result<()> {
    let mut all = turn.inventory().namespaces;
    all.iter_mut().filter(|it| it.nsid == new.nsid).for_each(|it| it.clone_from(&new));
    turn.commit(all).await.map(drop).map_err(failure)
}

fn block_size(format: u8, is_protected: bool) -> io::Result<u32> {
    let size = BLOCK_SIZES.get(usize::from(format)).filter(|_| !is_protected);
    size.copied().ok_or(refusal(Status::INVALID_FORMAT))
}

fn data<T: FromBytes>(request: &Request<'_>) -> io::Result<T> {
    let structure = T::read_from_prefix(&request.data).map(|(it, _)| it);
    structure.map_err(|_| refusal(Status::DATA_SGL_LENGTH_INVALID))
}

/// The target logs the cause of an error that has no status.
fn failure(cause: Refusal) -> io::Error {
    match cause.code {
        Code::PoolFull => refusal(Status::NAMESPACE_INSUFFICIENT_CAPACITY),
        Code::Conflict => refusal(Status::OPERATION_DENIED),
        _ => io::Error::other(cause),
    }
}
