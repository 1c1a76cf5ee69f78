//! The SMART log: the target's own counts, and the health that backends report.

use std::future::poll_fn;
use std::task::Poll;

use nvme_proto::log::SmartLog;

use crate::Nsid;
use crate::completion::Failure;
use crate::model::TargetState;
use crate::model::controller::Controller;

pub(super) async fn page(
    target: &TargetState,
    controller: &Controller,
    nsid: Nsid,
) -> Result<SmartLog, Failure> {
    let (subsystem, host) = (&controller.subsystem, &controller.host.nqn);
    let layout = subsystem.layout.load_full();
    let (usage, exports) = if nsid == Nsid::NONE || nsid == Nsid::BROADCAST {
        (subsystem.usage(), layout.visible(host).collect())
    } else {
        let export = layout.export(nsid, host).ok_or(Failure::INVALID_NAMESPACE)?;
        (export.namespace.usage(), vec![export])
    };
    let mut page = SmartLog::default();
    page.available_spare = 100;
    // All are asked at once, so that those that stall cost one wait together.
    let mut asked: Vec<_> = exports.into_iter().map(|it| Box::pin(it.health())).collect();
    poll_fn(|cx| {
        asked.retain_mut(|it| {
            let Poll::Ready(health) = it.as_mut().poll(cx) else { return true };
            health.iter().for_each(|it| take_the_worse(&mut page, it));
            false
        });
        if asked.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    page.data_units_read = SmartLog::data_units(usage.bytes_read).into();
    page.data_units_written = SmartLog::data_units(usage.bytes_written).into();
    page.host_read_commands = usage.reads.into();
    page.host_write_commands = usage.writes.into();
    page.media_errors = usage.media_errors.into();
    page.error_log_entries = u128::from(controller.state().errors.count()).into();
    page.unsafe_shutdowns = u128::from(target.write_intents.unsafe_shutdowns()).into();
    page.power_on_hours = u128::from(target.uptime().as_secs() / 3600).into();
    Ok(page)
}

fn take_the_worse(page: &mut SmartLog, disk: &SmartLog) {
    page.critical_warning |= disk.critical_warning;
    page.percentage_used = page.percentage_used.max(disk.percentage_used);
    if disk.temperature.get() > page.temperature.get() {
        (page.temperature, page.temperature_sensors) = (disk.temperature, disk.temperature_sensors);
    }
    if disk.available_spare <= page.available_spare {
        page.available_spare = disk.available_spare;
        page.available_spare_threshold = disk.available_spare_threshold;
    }
}
