//! Opening a queue: the fabric's handshake, Connect, and authentication.

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::{ControllerId, QueueId, Status};
use nvmeof_fabrics::{
    Connect, ConnectAttributes, ConnectData, ConnectResponse, FabricsCommand, Nqn,
};
use nvmeof_transport::host::{Connector, QueueOptions};
use nvmeof_transport::{Address, Buffer};

use super::security::Keys;
use crate::error::within;
use crate::queue::Association;
use crate::{ConnectOptions, Error, RawQueue};

/// The size that every controller's admin queue can have.
const ADMIN_QUEUE_SIZE: u16 = 32;
const BUSY_TRIES: u32 = 10;
const BUSY_PAUSE: Duration = Duration::from_millis(50);

/// All that it takes to reach a controller.
pub(super) struct Endpoint {
    pub(super) connector: Arc<dyn Connector>,
    pub(super) address: Address,
    pub(super) subsystem: Nqn,
    pub(super) options: ConnectOptions,
    pub(super) keys: Keys,
}

impl Endpoint {
    pub(super) fn new(
        connector: Arc<dyn Connector>,
        address: Address,
        subsystem: &Nqn,
        options: &ConnectOptions,
    ) -> Result<Self, Error> {
        if (options.tls_key.is_some() || options.concatenate) && !connector.supports_tls() {
            let scheme = address.scheme();
            return Err(Error::Unsupported(format!("this {scheme}:// transport has no TLS")));
        }
        let keys = Keys::new(options, subsystem)?;
        let (subsystem, options) = (subsystem.clone(), options.clone());
        Ok(Self { connector, address, subsystem, options, keys })
    }

    /// Opens the first queue, which settles the TLS key of the others.
    pub(super) async fn open_admin_queue(
        &self,
        association: &Association,
    ) -> Result<(RawQueue, ControllerId), Error> {
        let options = QueueOptions::new(QueueId::ADMIN, ADMIN_QUEUE_SIZE);
        let open = || self.open(&options, self.options.controller_id, association);
        if self.options.concatenate {
            // This connection is in the clear, and is only good for making the key.
            drop(open().await?);
            if self.keys.tls().is_none() {
                return Err(Error::protocol("authentication generated no TLS key"));
            }
        }
        let mut first_refusal = None;
        for candidate in self.keys.tls_candidates()? {
            self.keys.set_tls(candidate);
            match open().await {
                Err(error) if error.is_tls_refusal() => _ = first_refusal.get_or_insert(error),
                outcome => return outcome,
            }
        }
        match first_refusal {
            Some(refusal) => Err(refusal),
            None => open().await,
        }
    }

    pub(super) async fn open_io_queue(
        &self,
        options: &QueueOptions,
        association: &Association,
    ) -> Result<RawQueue, Error> {
        let controller = options.controller.unwrap_or(ControllerId::DYNAMIC);
        Ok(self.open(options, controller, association).await?.0)
    }

    /// Tries again while the target is busy, as it is until it notices that an earlier connection
    /// to the same static controller has closed.
    async fn open(
        &self,
        options: &QueueOptions,
        controller: ControllerId,
        association: &Association,
    ) -> Result<(RawQueue, ControllerId), Error> {
        let is_busy = |status: Status| {
            status.code() == Status::CONNECT_CONTROLLER_BUSY && !status.do_not_retry()
        };
        within(self.options.connect_timeout, "connecting", async {
            for _ in 1..BUSY_TRIES {
                match self.try_open(options, controller, association).await {
                    Err(error) if error.status().is_some_and(is_busy) => {}
                    outcome => return outcome,
                }
                tokio::time::sleep(BUSY_PAUSE).await;
            }
            self.try_open(options, controller, association).await
        })
        .await
        .map_err(|error| match error {
            Error::Timeout { .. } => error.at(self.address),
            error => error,
        })
    }

    async fn try_open(
        &self,
        options: &QueueOptions,
        controller_id: ControllerId,
        association: &Association,
    ) -> Result<(RawQueue, ControllerId), Error> {
        let mut options = options.clone();
        options.tls = self.keys.tls();
        (options.source, options.interface) = (self.options.source, self.options.interface.clone());
        options.tos = self.options.tos;
        let fabric = self.connector.connect(self.address, &options).await;
        let fabric = fabric.map_err(|error| Error::from(error).at(self.address))?;
        let mut queue = RawQueue::new(fabric, &options, self.options.command_timeout, association);

        let is_admin = options.id == QueueId::ADMIN;
        let mut attributes = ConnectAttributes::empty();
        attributes.set(ConnectAttributes::INDIVIDUAL_QUEUE_DELETION, is_admin);
        attributes.set(ConnectAttributes::DISABLE_SQ_FLOW_CONTROL, !self.options.sq_flow_control);
        let mut connect = Connect::new(options.id, options.depth.into());
        connect.attributes = attributes;
        connect.keep_alive_timeout =
            if is_admin { self.options.keep_alive } else { Duration::ZERO };
        let command = FabricsCommand::Connect(connect);
        let mut data = ConnectData::new(
            self.options.host_id,
            self.options.host_nqn.clone(),
            self.subsystem.clone(),
        );
        data.controller_id = controller_id;
        queue.submit(command.emit(), Buffer::copy_of(&data.emit())).expect("a new queue has room");

        let response =
            ConnectResponse::parse(&queue.reap().await?.completion).map_err(Error::Refused)?;
        let granted = response.controller_id;
        let was_named = controller_id <= ControllerId::MAX;
        if is_admin && (granted > ControllerId::MAX || was_named && granted != controller_id) {
            return Err(Error::Protocol(format!("Connect gave controller {granted}")));
        }
        self.keys.admit(&mut queue, response.authentication).await?;
        Ok((queue, granted))
    }
}
