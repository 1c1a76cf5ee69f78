//! The reservation commands.

use nvme_proto::Status;
use nvme_proto::nvm::{
    AcquireAction, AcquireData, ExtendedRegistrant, ExtendedReportHeader, PersistChange,
    RegisterAction, RegisterData, Registrant, RegistrantStatus, ReleaseAction, ReleaseData,
    ReportHeader, ReservationAcquire, ReservationRegister, ReservationRelease, ReservationReport,
};
use nvmeof_fabrics::HostId;
use nvmeof_io::Access;
use zerocopy::{FromBytes, IntoBytes};

use crate::command::io::{Task, backend, find_namespace};
use crate::command::{LiveQueue, Request};
use crate::completion::{Failure, Outcome, Reply, copy_prefix, field};
use crate::model::reservation::{Action, Change, State};
use crate::{ControllerId, Nsid};

pub(super) async fn register(task: &Task<'_>, command: ReservationRegister) -> Outcome {
    let data: RegisterData = receive(task).await?;
    let key = (!command.ignore_existing_key).then_some(data.crkey.get());
    let action = match command.action {
        RegisterAction::Register => Action::Register { new_key: data.nrkey.get() },
        RegisterAction::Replace => Action::Replace { key, new_key: data.nrkey.get() },
        RegisterAction::Unregister => Action::Unregister { key },
        _ => return Err(Failure::invalid_field(field::CDW10)),
    };
    change(task, action, command.persist, false).await
}

pub(super) async fn acquire(task: &Task<'_>, command: ReservationAcquire) -> Outcome {
    let data: AcquireData = receive(task).await?;
    let (key, kind) = (data.crkey.get(), command.reservation_type);
    let action = match command.action {
        AcquireAction::Acquire => Action::Acquire { key, kind },
        AcquireAction::Preempt | AcquireAction::PreemptAndAbort => {
            Action::Preempt { key, victim: data.prkey.get(), kind }
        }
        _ => return Err(Failure::invalid_field(field::CDW10)),
    };
    change(task, action, PersistChange::Keep, command.action == AcquireAction::PreemptAndAbort)
        .await
}

pub(super) async fn release(task: &Task<'_>, command: ReservationRelease) -> Outcome {
    let key = receive::<ReleaseData>(task).await?.crkey.get();
    let action = match command.action {
        ReleaseAction::Release(kind) => Action::Release { key, kind },
        ReleaseAction::Clear => Action::Clear { key },
        _ => return Err(Failure::invalid_field(field::CDW10)),
    };
    change(task, action, PersistChange::Keep, false).await
}

async fn receive<T: FromBytes>(task: &Task<'_>) -> Result<T, Failure> {
    let data = task.request.receive().await?;
    T::read_from_prefix(&data).map(|(fields, _)| fields).map_err(|_| Failure::BAD_LENGTH)
}

async fn change(task: &Task<'_>, action: Action, persist: PersistChange, abort: bool) -> Outcome {
    let (channel, host) = (task.recheck()?, task.queue.controller.reservation_host);
    // All hosts without an identifier would count as one, and fence nobody.
    if host.id == HostId::default() {
        return Err(Failure::OUT_OF_SEQUENCE.because("the host has no identifier"));
    }
    task.enter(&channel).await?;
    let _tenure = task.own(&channel).await?;
    task.request.submit()?;
    let namespace = channel.namespace();
    let change = Change { host, action: Some(action), persist, abort };
    let notices = namespace.reservations.change(change).await.map_err(refusal)?;
    task.queue.controller.subsystem.notify_of_reservations(channel.export.nsid, &notices);
    if matches!(action, Action::Acquire { .. } | Action::Preempt { .. }) {
        // Commands check the reservation under their range lock. Once we have had all of it, the
        // last one that was let through under the old rules has finished.
        drop(namespace.ranges.lock(0..u64::MAX, Access::Exclusive).await);
    }
    Ok(Reply::default())
}

/// The Reservation Persistence feature.
pub(crate) async fn set_persistence(
    request: Request<'_>,
    queue: &LiveQueue,
    nsid: Nsid,
    enabled: bool,
) -> Result<(), Failure> {
    let channel = find_namespace(queue, nsid)?;
    if !channel.namespace().reservations.are_supported() {
        return if enabled { Err(refusal(Status::INVALID_FIELD)) } else { Ok(()) };
    }
    let _place = request.enter(&channel).await?;
    let _tenure = backend::own(request, &channel).await?;
    request.submit()?;
    let persist = if enabled { PersistChange::Enable } else { PersistChange::Disable };
    let change =
        Change { host: queue.controller.reservation_host, action: None, persist, abort: false };
    channel.namespace().reservations.change(change).await.map(drop).map_err(refusal)
}

fn refusal(status: Status) -> Failure {
    if status.is_path_error() { Failure::retryable(status) } else { Failure::do_not_retry(status) }
}

pub(super) async fn report(task: &Task<'_>, command: ReservationReport) -> Outcome {
    let snapshot = {
        let channel = task.channel()?;
        let _tenure = task.own(&channel).await?;
        channel.namespace().reservations.snapshot()
    };
    let fill = |out: &mut [u8]| {
        copy_prefix(out, &describe(&snapshot.state, command.extended));
        Ok(0)
    };
    task.request.reply_with(command.length, fill).await
}

fn describe(state: &State, extended: bool) -> Vec<u8> {
    let mut header = ReportHeader::default();
    header.generation = state.generation.into();
    header.rtype = state.held.map_or(0, |held| held.kind.code());
    header.regctl = (state.keys.len() as u16).into();
    header.ptpls = state.persistent.into();
    let mut report = match extended {
        true => ExtendedReportHeader::from(header).as_bytes().to_vec(),
        false => header.as_bytes().to_vec(),
    };
    for (host, &key) in &state.keys {
        let mut status = RegistrantStatus::empty();
        status.set(RegistrantStatus::HOLDS_RESERVATION, state.is_holder(host));
        // A registration belongs to the host, not to any one of its controllers.
        let controller = ControllerId::DYNAMIC.0.into();
        if extended {
            let mut it = ExtendedRegistrant::default();
            (it.cntlid, it.rcsts, it.rkey, it.hostid) = (controller, status, key.into(), host.0);
            report.extend(it.as_bytes());
        } else {
            let mut it = Registrant::default();
            (it.cntlid, it.rcsts, it.rkey) = (controller, status, key.into());
            copy_prefix(&mut it.hostid, &host.0);
            report.extend(it.as_bytes());
        }
    }
    report
}
