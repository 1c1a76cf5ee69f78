//! What tells apart storage that has the same identity.

use std::fs;

use super::sysfs::Device;

/// The serial number of a drive in this machine. That of a disk on a fabric or in an array may
/// belong to a path or a controller, and be another tomorrow.
pub(super) fn of_drive(disk: &Device) -> Option<String> {
    let is_usb = disk.0.iter().any(|step| step.to_string_lossy().starts_with("usb"));
    let serial = if is_pcie_nvme(disk) {
        disk.attribute("device/serial")?
    } else if is_usb || disk.attribute("device/vendor").as_deref() == Some("ATA") {
        // SCSI's Unit Serial Number page has a header of four bytes.
        let page = fs::read(disk.0.join("device/vpd_pg80")).ok()?;
        let text = String::from_utf8_lossy(page.get(4..)?);
        text.trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned()
    } else {
        return None;
    };
    serial.chars().any(|c| c != '0').then_some(serial)
}

fn is_pcie_nvme(disk: &Device) -> bool {
    let transports = Vec::from_iter(disk.nvme_controllers().map(|it| it.attribute("transport")));
    !transports.is_empty() && transports.iter().all(|it| it.as_deref() == Some("pcie"))
}
