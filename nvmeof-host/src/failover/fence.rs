//! Making sure that a lost controller carries out no more of the commands that it was sent.

use std::time::Duration;

use nvme_proto::admin::{AdminCommand, CrossControllerReset, GetLogPage};
use nvme_proto::identify::{ControllerAttributes, IdentifyController};
use nvme_proto::log::{CrossControllerResetLog, LogId, ResetStatus};
use nvme_proto::{Nsid, Status};
use nvmeof_transport::Buffer;
use tokio::time::{sleep, timeout};
use zerocopy::FromBytes;

use super::table::PathTable;
use crate::error::successful;
use crate::{Controller, Error, MultipathOptions};

/// The pauses between asking after a reset, or looking for a path for it, double between these.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The unit of KAS, which a controller rounds the keep-alive timeout up to a multiple of.
const KAS_MILLIS: u128 = 100;

/// Waits until another controller has stopped `lost`, or until it must have stopped by itself.
pub(super) async fn wait(lost: &Controller, table: &PathTable, options: &MultipathOptions) {
    let limit = options.fence_time.unwrap_or_else(|| time_to_stop(lost.identity(), options));
    // All the commands that were lost together share one reset.
    _ = timeout(limit, lost.stopped().get_or_init(|| stop(lost, table))).await;
}

/// How long TP 4129 gives a controller to notice the loss of its host, and to quiesce.
fn time_to_stop(identity: &IdentifyController, options: &MultipathOptions) -> Duration {
    if options.connect.keep_alive.is_zero() {
        // Nothing bounds it but the transport.
        return options.failover_timeout;
    }
    let granularity = (u128::from(identity.kas.get()) * KAS_MILLIS).max(1);
    let kato = options.connect.keep_alive.as_millis().next_multiple_of(granularity);
    let is_traffic_based = identity.ctratt.contains(ControllerAttributes::TRAFFIC_BASED_KEEP_ALIVE);
    let millis = kato * if is_traffic_based { 3 } else { 2 } + u128::from(identity.cqt.get());
    Duration::from_millis(millis.try_into().unwrap_or(u64::MAX))
}

/// Ends only if a Cross-Controller Reset of `lost` succeeds.
async fn stop(lost: &Controller, table: &PathTable) {
    if lost.identity().ciu == 0 {
        return std::future::pending().await;
    }
    let (name, mut unable, mut pause) = (name_of(lost), Vec::new(), FIRST_PAUSE);
    loop {
        for source in table.controllers() {
            if source.identity().ccrl == 0 || unable.contains(&name_of(&source)) {
                continue;
            }
            match reset(&source, name).await {
                Ok(Some(true)) => return,
                Ok(None) => {}
                Err(Error::Status(status)) if !status.do_not_retry() => {}
                Ok(Some(false)) | Err(_) => unable.push(name_of(&source)),
            }
        }
        back_off(&mut pause).await;
    }
}

async fn back_off(pause: &mut Duration) {
    sleep(*pause).await;
    *pause = LONGEST_PAUSE.min(*pause * 2);
}

fn name_of(controller: &Controller) -> CrossControllerReset {
    let identity = controller.identity();
    CrossControllerReset::new(controller.id(), identity.ciu, identity.cirn.get())
}

/// Says whether the reset succeeded. `None` means that another reader took it from the log.
async fn reset(source: &Controller, name: CrossControllerReset) -> Result<Option<bool>, Error> {
    let command = AdminCommand::CrossControllerReset(name).emit();
    match successful(source.execute(command, Buffer::default()).await?) {
        Ok(it) if it.completion.dword0() & CrossControllerReset::IMMEDIATE_SUCCESS != 0 => {
            return Ok(Some(true));
        }
        Ok(_) => {}
        Err(Error::Status(it)) if it.code() == Status::CROSS_CONTROLLER_RESET_IN_PROGRESS => {}
        Err(error) => return Err(error),
    }
    let size = CrossControllerResetLog::SIZE as u64;
    let mut request = GetLogPage::new(LogId::CROSS_CONTROLLER_RESET, Nsid::NONE, size);
    request.specific_parameter = CrossControllerResetLog::REMOVE_COMPLETED;
    let mut pause = FIRST_PAUSE;
    loop {
        let page = source.read_log(request).await?;
        let log = CrossControllerResetLog::ref_from_bytes(&page).map_err(Error::protocol)?;
        let own =
            log.entries().iter().filter(|it| it.icid == name.impacted.0 && it.ciu == name.ciu);
        // An earlier controller may have had the same id and uniquifier.
        let statuses: Vec<_> = own.map(|entry| entry.ccrs).collect();
        if !statuses.contains(&ResetStatus::IN_PROGRESS) {
            let has_succeeded = statuses.iter().all(|&status| status == ResetStatus::SUCCESS);
            return Ok((!statuses.is_empty()).then_some(has_succeeded));
        }
        back_off(&mut pause).await;
    }
}
