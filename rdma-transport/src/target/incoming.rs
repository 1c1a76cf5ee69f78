//! From a connection request to a queue.

use std::sync::Arc;

use nvme_proto::QueueId;
use nvmeof_fabrics::TransportType;
use nvmeof_fabrics::rdma::{Accept, Reject, Request};
use nvmeof_transport::target::{self, QueueInfo};
use nvmeof_transport::{Address, Error, Pool, Worker, async_trait};

use super::capsule::CAPSULE_DATA_SIZE;
use super::link::Limits;
use super::memlock::QueueBudget;
use super::poll_group::PollGroup;
use super::queue::Queue;
use super::settings::PortSettings;
use crate::ffi::{ConnectRequest, Device, Id};

/// Hosts open an admin queue of this depth before they can learn our limit.
const ADMIN_DEPTH: u16 = 32;

/// A request that we can grant. Dropping it rejects the host for lack of resources.
pub(super) struct Incoming {
    id: Id,
    device: Arc<Device>,
    queue_id: QueueId,
    limits: Limits,
    budget: QueueBudget,
    port: PortSettings,
}

impl Incoming {
    /// Rejects a request that breaks a rule or asks for too much.
    pub(super) fn screen(request: ConnectRequest, port: &PortSettings) -> Result<Self, Reject> {
        let ConnectRequest { id, private_data, reads_answered } = request;
        let device = Arc::clone(id.device().ok_or(Reject::NO_RESOURCES)?);
        let max_depth = port.max_depth.min(max_depth(&device));
        let budget = port.memlock.budget(&device, port.fabric.shared_receives, max_depth);
        let invalidates = device.can_invalidate() && !port.fabric.avoids_invalidation;
        let reads = reads_answered.min(device.max_reads_issued());
        match check(&private_data, budget.max_depth, reads) {
            Ok((queue_id, depth)) => {
                let limits = Limits { depth, reads, invalidates };
                Ok(Self { id, device, queue_id, limits, budget, port: port.clone() })
            }
            Err(reason) => {
                id.reject(reason);
                Err(reason)
            }
        }
    }
}

fn max_depth(device: &Device) -> u16 {
    // A queue has a receive to spare, and its completions must fit beside the shared receives'.
    let depth = device.max_receives().saturating_sub(1).min(device.max_completions() / 8);
    depth.try_into().unwrap_or(u16::MAX).min(u16::MAX - 1)
}

fn check(private_data: &[u8], max_depth: u16, reads: u8) -> Result<(QueueId, u16), Reject> {
    let Request { queue_id, send_queue_size, .. } = Request::parse(private_data)?;
    let max_depth = if queue_id == QueueId::ADMIN { max_depth.max(ADMIN_DEPTH) } else { max_depth };
    let depth = u16::try_from(send_queue_size).ok().filter(|&depth| depth <= max_depth);
    let depth = depth.ok_or(Reject::INVALID_SEND_QUEUE_SIZE)?;
    // Without READs there is no way to get a write's data.
    if reads == 0 {
        return Err(Reject::INVALID_IRD);
    }
    Ok((queue_id, depth))
}

#[async_trait(?Send)]
impl target::Incoming for Incoming {
    fn peer(&self) -> Address {
        Address::new(TransportType::RDMA, self.id.peer())
    }

    fn local_cpus(&self) -> &[usize] {
        self.device.local_cpus()
    }

    async fn establish(mut self: Box<Self>, pool: &Pool) -> Result<Box<dyn target::Queue>, Error> {
        self.port.has_worker = false;
        self.establish_on(pool, &Worker::new()).await
    }

    async fn establish_on(
        self: Box<Self>,
        pool: &Pool,
        worker: &Worker,
    ) -> Result<Box<dyn target::Queue>, Error> {
        let peer = self.peer();
        let Self { id, device, queue_id, limits, budget, port } = *self;
        let mut info =
            QueueInfo::new(Address::new(TransportType::RDMA, id.local()), budget.max_depth);
        info.capsule_data_size = CAPSULE_DATA_SIZE;
        info.keyed_sgls = true;
        info.is_polled = port.has_worker;
        info.agreed = Some((queue_id, limits.depth));

        let group = PollGroup::of(worker, &device, pool, &port, &budget).await?;
        let attachment = PollGroup::attach(&group, id, limits, &budget, port.tos).await?;
        info.max_io_queues = budget.io_queues_to_offer(&device);
        let answer = Accept::new(limits.depth).emit();
        // It does not wait for the host to confirm, since that packet may be lost.
        attachment.link().borrow_mut().queue_pair.accept(&answer, limits.reads)?;
        Ok(Box::new(Queue::new(attachment, info, peer)))
    }
}
