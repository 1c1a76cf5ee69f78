//! Opening a queue: the fabric's handshake, then Connect.

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::{ControllerId, QueueId, Status};
use nvmeof_fabrics::{
    Authentication, Connect, ConnectAttributes, ConnectData, ConnectResponse, FabricsCommand, Nqn,
};
use nvmeof_transport::host::{Connector, QueueOptions};
use nvmeof_transport::{Address, Buffer};

use crate::error::within;
use crate::queue::Association;
use crate::{ConnectOptions, Error, RawQueue};

/// The size that every controller's admin queue can have.
const ADMIN_QUEUE_SIZE: u16 = 32;
const BUSY_TRIES: u32 = 10;
const BUSY_PAUSE: Duration = Duration::from_millis(50);

/// All that it takes to reach a controller.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) connector: Arc<dyn Connector>,
    pub(super) address: Address,
    pub(super) subsystem: Nqn,
    pub(super) options: ConnectOptions,
}

impl Endpoint {
    pub(super) async fn open_admin_queue(
        &self,
        association: &Association,
    ) -> Result<(RawQueue, ControllerId), Error> {
        let options = QueueOptions::new(QueueId::ADMIN, ADMIN_QUEUE_SIZE);
        self.open(&options, self.options.controller_id, association).await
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
    }

    async fn try_open(
        &self,
        options: &QueueOptions,
        controller_id: ControllerId,
        association: &Association,
    ) -> Result<(RawQueue, ControllerId), Error> {
        let fabric = self.connector.connect(self.address, options).await?;
        let mut queue = RawQueue::new(fabric, options, self.options.command_timeout, association);

        let is_admin = options.id == QueueId::ADMIN;
        let mut attributes = ConnectAttributes::empty();
        attributes.set(ConnectAttributes::INDIVIDUAL_QUEUE_DELETION, is_admin);
        attributes.set(ConnectAttributes::DISABLE_SQ_FLOW_CONTROL, !self.options.sq_flow_control);
        let command = FabricsCommand::Connect(Connect {
            queue_id: options.id,
            queue_size: options.depth.into(),
            attributes,
            keep_alive_timeout: if is_admin { self.options.keep_alive } else { Duration::ZERO },
        });
        let data = ConnectData {
            host_id: self.options.host_id,
            controller_id,
            subsystem_nqn: self.subsystem.clone(),
            host_nqn: self.options.host_nqn.clone(),
        };
        queue.submit(command.emit(), Buffer::copy_of(&data.emit())).expect("a new queue has room");

        let response =
            ConnectResponse::parse(&queue.reap().await?.completion).map_err(Error::Refused)?;
        let demands = Authentication::REQUIRED | Authentication::SECURE_CHANNEL_REQUIRED;
        if response.authentication.intersects(demands) {
            let reason = "the target requires authentication, which this host does not support";
            return Err(Error::Unsupported(reason.to_owned()));
        }
        let granted = response.controller_id;
        let was_named = controller_id <= ControllerId::MAX;
        if is_admin && (granted > ControllerId::MAX || was_named && granted != controller_id) {
            return Err(Error::Protocol(format!("Connect gave controller {granted}")));
        }
        Ok((queue, granted))
    }
}
