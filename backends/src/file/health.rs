//! The health of the NVMe drive that a block device is on.

use std::fs::{self, File};

use nvme_proto::log::{LogId, SmartLog};
use zerocopy::FromBytes;

use super::nvme_ioctl;
use super::sysfs::Device;

/// Whether the block device with this number is an NVMe namespace, or a partition of one.
pub(super) fn is_nvme(device: u64) -> bool {
    Device::numbered(device).is_some_and(|it| it.whole_disk().nvme_controllers().next().is_some())
}

/// Its SMART log. Linux gives that only to `CAP_SYS_ADMIN`, and the temperature to all. This blocks.
pub(super) fn read(file: &File, device: u64) -> Option<SmartLog> {
    if let Ok(page) = nvme_ioctl::read_log(file, LogId::SMART, size_of::<SmartLog>()) {
        return SmartLog::read_from_bytes(&page).ok();
    }
    let mut page = SmartLog::default();
    let mut controllers = Device::numbered(device)?.whole_disk().nvme_controllers();
    (page.temperature, page.available_spare) = (controllers.find_map(kelvins)?.into(), 100);
    Some(page)
}

fn kelvins(controller: Device) -> Option<u16> {
    let mut entries = fs::read_dir(&controller.0).ok()?.flatten();
    let sensor = entries.find(|it| it.file_name().to_string_lossy().starts_with("hwmon"))?;
    let millicelsius: i32 = Device(sensor.path()).attribute("temp1_input")?.parse().ok()?;
    u16::try_from(millicelsius.checked_add(273_150)? / 1000).ok()
}
