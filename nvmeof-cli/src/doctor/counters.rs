//! Reading the error counters.

use std::collections::BTreeMap;

use nvmeof_rdma::port_counters::CAUSES;

use super::facts::Facts;
use crate::machine::{Directory, Machine};

/// InfiniBand's counters stop at these values.
pub(super) const CEILINGS: [(&str, u64); 6] = [
    ("symbol_error", 0xffff),
    ("port_rcv_errors", 0xffff),
    ("port_xmit_discards", 0xffff),
    ("link_error_recovery", 0xff),
    ("link_downed", 0xff),
    ("local_link_integrity_errors", 0xf),
];

pub(super) type Values = BTreeMap<&'static str, u64>;
/// For each port, device or interface, its counters by name.
pub(super) type Sample = BTreeMap<String, Values>;

pub(super) fn read(machine: &Machine, facts: &Facts) -> Sample {
    let mut sample = Sample::new();
    for port in &facts.ports {
        let files = machine.port_files(&port.device, port.number);
        let own = values(&[files.join("counters"), files.join("hw_counters")]);
        // cxgb4 counts only for the whole device, and so does mlx4 with some firmware.
        let shared = if files.has("hw_counters") {
            Values::new()
        } else {
            values(&[machine.device_files(&port.device).join("hw_counters")])
        };
        if !own.is_empty() || shared.is_empty() {
            sample.insert(port.to_string(), own);
        }
        if !shared.is_empty() {
            sample.insert(port.device.clone(), shared);
        }
    }
    for link in facts.interfaces.iter().filter(|link| link.has_hardware) {
        let files = machine.interfaces().join(&link.name);
        sample.insert(link.name.clone(), values(&[files.join("statistics"), files]));
    }
    sample
}

fn values(places: &[Directory]) -> Values {
    let names = CAUSES.iter().flat_map(|(_, names)| names.iter().copied());
    names.filter_map(|name| Some((name, places.iter().find_map(|at| at.number(name))?))).collect()
}
