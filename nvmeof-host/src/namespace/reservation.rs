//! The reservation commands of a namespace.

use nvme_proto::nvm::{
    AcquireAction, AcquireData, ExtendedReportHeader, NvmCommand, PersistChange, RegisterAction,
    RegisterData, RegistrantStatus, ReleaseAction, ReleaseData, ReportHeader, ReservationAcquire,
    ReservationRegister, ReservationRelease, ReservationReport, ReservationType,
};
use nvme_proto::{ControllerId, DataError, Status};
use nvmeof_fabrics::HostId;
use zerocopy::IntoBytes;

use crate::operation::Operation;
use crate::{Error, Namespace};

/// Room for 63 registrants, which is nearly always enough.
const FIRST_REPORT_SIZE: usize = 4096;

/// Who is registered with a namespace, and who has reserved it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reservations {
    /// Goes up when registrations change.
    pub generation: u32,
    /// The reservation that is held, if any.
    pub reservation: Option<ReservationType>,
    /// Whether all this survives a loss of power.
    pub persists: bool,
    /// The registered hosts.
    pub registrants: Vec<Registrant>,
}

/// A registered host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registrant {
    /// Its identifier. One of 64 bits is followed by zeros.
    pub host_id: HostId,
    /// One of its controllers, or [`ControllerId::DYNAMIC`] if it has none.
    pub controller_id: ControllerId,
    /// Its reservation key.
    pub key: u64,
    /// Whether it holds the reservation.
    pub holds_reservation: bool,
}

impl Namespace {
    /// Registers this host under `key`.
    pub async fn register(&self, key: u64, persist: PersistChange) -> Result<(), Error> {
        self.change_registration(RegisterAction::Register, Some(0), key, persist).await
    }

    /// Changes this host's key. With no `current` one, any is replaced.
    pub async fn replace_key(
        &self,
        current: Option<u64>,
        new: u64,
        persist: PersistChange,
    ) -> Result<(), Error> {
        self.change_registration(RegisterAction::Replace, current, new, persist).await
    }

    /// Ends this host's registration. With no `key`, whatever its key is.
    pub async fn unregister(&self, key: Option<u64>) -> Result<(), Error> {
        self.change_registration(RegisterAction::Unregister, key, 0, PersistChange::Keep).await
    }

    /// Reserves the namespace.
    pub async fn acquire(&self, key: u64, kind: ReservationType) -> Result<(), Error> {
        self.take(AcquireAction::Acquire, key, 0, kind).await
    }

    /// Unregisters the hosts whose key is `victim`, and takes over their reservation.
    pub async fn preempt(&self, key: u64, victim: u64, kind: ReservationType) -> Result<(), Error> {
        self.take(AcquireAction::Preempt, key, victim, kind).await
    }

    /// Like [`preempt`](Self::preempt), and also aborts those hosts' commands.
    pub async fn preempt_and_abort(
        &self,
        key: u64,
        victim: u64,
        kind: ReservationType,
    ) -> Result<(), Error> {
        self.take(AcquireAction::PreemptAndAbort, key, victim, kind).await
    }

    /// Gives up the reservation, and stays registered.
    pub async fn release(&self, key: u64, kind: ReservationType) -> Result<(), Error> {
        self.give_up(ReleaseAction::Release(kind), key).await
    }

    /// Removes the reservation and every registration.
    pub async fn clear_reservations(&self, key: u64) -> Result<(), Error> {
        self.give_up(ReleaseAction::Clear, key).await
    }

    /// Reports the reservation and the registrants, in whichever format the controller has.
    pub async fn reservations(&self) -> Result<Reservations, Error> {
        match self.report(true).await {
            Err(Error::Status(status)) if status.code() == Status::HOST_ID_INCONSISTENT_FORMAT => {
                self.report(false).await
            }
            report => report,
        }
    }

    async fn report(&self, extended: bool) -> Result<Reservations, Error> {
        let limit = self.max_transfer();
        let mut length = FIRST_REPORT_SIZE.min(limit);
        loop {
            let mut command = ReservationReport::new(self.info.nsid, length as u64);
            command.extended = extended;
            let operation = Operation::Receive(NvmCommand::ReservationReport(command), length);
            match parse_report(&self.run(operation).await?, extended) {
                Err(_) if length < limit => length = limit.min(8 * length),
                report => return report.map_err(Error::protocol),
            }
        }
    }

    async fn change_registration(
        &self,
        action: RegisterAction,
        current: Option<u64>,
        new: u64,
        persist: PersistChange,
    ) -> Result<(), Error> {
        let (nsid, ignore_existing_key) = (self.info.nsid, current.is_none());
        let mut command = ReservationRegister::new(nsid, action);
        command.ignore_existing_key = ignore_existing_key;
        command.persist = persist;
        let data = RegisterData { crkey: current.unwrap_or(0).into(), nrkey: new.into() };
        self.send(NvmCommand::ReservationRegister(command), data.as_bytes()).await
    }

    async fn take(
        &self,
        action: AcquireAction,
        key: u64,
        victim: u64,
        reservation_type: ReservationType,
    ) -> Result<(), Error> {
        let command = ReservationAcquire::new(self.info.nsid, action, reservation_type);
        let data = AcquireData { crkey: key.into(), prkey: victim.into() };
        self.send(NvmCommand::ReservationAcquire(command), data.as_bytes()).await
    }

    async fn give_up(&self, action: ReleaseAction, key: u64) -> Result<(), Error> {
        let command = ReservationRelease::new(self.info.nsid, action);
        let data = ReleaseData { crkey: key.into() };
        self.send(NvmCommand::ReservationRelease(command), data.as_bytes()).await
    }
}

fn parse_report(bytes: &[u8], extended: bool) -> Result<Reservations, DataError> {
    let registrant = |id: &[u8], controller: u16, key: u64, status: RegistrantStatus| {
        let mut host_id = HostId::default();
        host_id.0[..id.len()].copy_from_slice(id);
        let holds_reservation = status.contains(RegistrantStatus::HOLDS_RESERVATION);
        Registrant { host_id, controller_id: ControllerId(controller), key, holds_reservation }
    };
    let (header, registrants) = if extended {
        let (header, list) = ExtendedReportHeader::parse(bytes)?;
        let list =
            list.iter().map(|r| registrant(&r.hostid, r.cntlid.get(), r.rkey.get(), r.rcsts));
        (header, list.collect())
    } else {
        let (header, list) = ReportHeader::parse(bytes)?;
        let list =
            list.iter().map(|r| registrant(&r.hostid, r.cntlid.get(), r.rkey.get(), r.rcsts));
        (header, list.collect())
    };
    Ok(Reservations {
        generation: header.generation.get(),
        reservation: header.reservation_type(),
        persists: header.ptpls & 1 != 0,
        registrants,
    })
}
