//! SPDK's configuration, which is a list of the calls that would set it up again.

mod bdevs;
mod hosts;
mod namespaces;
mod ports;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use nvmeof_target::{ControllerId, Nqn};
use serde_json::{Value, json};
use toml_edit::Array;

use self::bdevs::Bdevs;
use self::hosts::Hosts;
use self::namespaces::Namespaces;
use super::machine::Machine;
use super::node::{Node, Uncarried};
use super::report::{Report, plain};
use super::text::Table;
use super::{Imported, parse};
use crate::Error;
use crate::file::FileKind;
use crate::schema::BackendName;

const SERIAL: &str = "00000000000000000000";
const MODEL: &str = "SPDK bdev Controller";
/// The calls that serve disks in other ways than by NVMe over Fabrics.
const OTHER_EXPORTS: [&str; 5] = [
    "iscsi_create_target_node",
    "vhost_create_",
    "nbd_start_disk",
    "ublk_start_disk",
    "vfu_virtio_create_",
];

const UNCARRIED: [Uncarried; 2] = [
    ("enable_nssr", &["false"], "the server has no subsystem reset"),
    ("passthrough", &["false"], "only an `nvme:` backend gets a host's own commands"),
];

/// The parameters of the calls that have not been taken yet, by method.
struct Calls(BTreeMap<String, Vec<Value>>);

struct Subsystem {
    table: Table,
    is_open: bool,
    has_ana: bool,
}

pub(crate) fn json(
    json: &[u8],
    backends: &[(String, BackendName)],
    machine: &dyn Machine,
) -> Result<Imported, Error> {
    let (mut calls, mut report) = (Calls::of(parse(json, FileKind::Spdk)?)?, Report::default());
    // SPDK always saves this, and people who write a file leave it out.
    let was_saved = !calls.take("nvmf_set_max_subsystems")?.is_empty();
    let subsystems = subsystems(&mut calls, &mut report)?;
    let ports = ports::convert(&mut calls, &subsystems, &mut report)?;
    let hosts = Hosts::read(&mut calls, &subsystems, &ports.plain, machine, &mut report)?;
    let bdevs = Bdevs::read(&mut calls, backends, machine)?;
    let mut namespaces = Namespaces::read(&mut calls, &subsystems, bdevs, was_saved)?;

    let mut body = ports.text + &hosts.text;
    for (nqn, Subsystem { mut table, is_open, has_ana }) in subsystems {
        let admitted = hosts.admitted.get(&nqn).cloned().unwrap_or_default();
        match is_open {
            true => table.set("allow_any_host", true),
            false => table.set_list("hosts", admitted),
        }
        body += &table.into_text();
        body += &namespaces.convert(&nqn, has_ana, &mut report)?;
    }
    let disks = namespaces.finish()?;
    calls.finish(&mut report);
    Ok(Imported::new("SPDK", &body, report, !hosts.text.is_empty(), disks))
}

impl Calls {
    fn of(mut root: Value) -> Result<Self, Error> {
        if FileKind::of_json(&root) != FileKind::Spdk {
            return Err(
                "it has no `subsystems` with a `config` each, so it is not from SPDK".into()
            );
        }
        let list = |value: Value| match value {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            single => vec![single],
        };
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        let parts = root.get_mut("subsystems").map(Value::take).unwrap_or(root);
        let configs =
            list(parts).into_iter().filter_map(|mut it| it.get_mut("config").map(Value::take));
        // Later versions put calls into batches, which are lists.
        for mut call in configs.flat_map(list).flat_map(list) {
            let method = call["method"].as_str().ok_or("a call has no method")?.to_owned();
            calls
                .entry(method)
                .or_default()
                .push(call.get_mut("params").map_or(json!({}), Value::take));
        }
        Ok(Self(calls))
    }

    fn take(&mut self, method: &str) -> Result<Vec<Node>, Error> {
        let calls = self.0.remove(method).into_iter().flatten().zip(1..);
        calls.map(|(call, number)| Node::new(format!("call {number} of {method}"), call)).collect()
    }

    /// The same for calls that are about a subsystem, each with its name.
    fn take_for(
        &mut self,
        method: &str,
        subsystems: &BTreeMap<Nqn, Subsystem>,
    ) -> Result<Vec<(Nqn, Node)>, Error> {
        let may_be_discovery = method == "nvmf_subsystem_add_listener";
        let named = |mut node: Node| {
            let nqn: Nqn = node.required("nqn", "an NQN")?;
            node.ignore(&["tgt_name"]);
            match subsystems.contains_key(&nqn) || may_be_discovery && nqn.is_discovery() {
                true => Ok((nqn, node)),
                false => Err(node.fault(format!("there is no {}", place(&nqn)))),
            }
        };
        self.take(method)?.into_iter().map(named).collect()
    }

    /// Reports the calls that bear on hosts and were not taken.
    fn finish(mut self, report: &mut Report) {
        self.0.remove("nvmf_set_crdt");
        for method in self.0.keys() {
            if method.starts_with("nvmf_") {
                report.warn(&plain(method), "this call is unknown, and not carried");
            } else if OTHER_EXPORTS.iter().any(|it| method.starts_with(it)) {
                report.warn(
                    &plain(method),
                    "it is not carried: the server has only NVMe over Fabrics",
                );
            }
        }
    }
}

fn place(nqn: &Nqn) -> String {
    format!("subsystem {}", plain(nqn.as_str()))
}

fn subsystems(calls: &mut Calls, report: &mut Report) -> Result<BTreeMap<Nqn, Subsystem>, Error> {
    let (mut subsystems, mut serials) = (BTreeMap::new(), BTreeSet::new());
    for mut node in calls.take("nvmf_create_subsystem")? {
        let nqn: Nqn = node.required("nqn", "an NQN")?;
        node.place = place(&nqn);
        let mut table = Table::new("[[subsystem]]");
        table.set("nqn", nqn.as_str());
        let usual = [1, ControllerId::MAX.0];
        let range = [
            node.parsed("min_cntlid", "a controller id")?.unwrap_or(usual[0]),
            node.parsed("max_cntlid", "a controller id")?.unwrap_or(usual[1]).min(usual[1]),
        ];
        table.set_if_some(
            "cntlid",
            (range != usual).then(|| Array::from_iter(range.map(i64::from))),
        );
        let serial = node.text("serial_number").unwrap_or(SERIAL.to_owned());
        if !serials.insert(serial.clone()) {
            report.note(
                &node.place,
                "another subsystem has the same serial_number, and both keep it",
            );
        }
        table.set("serial", serial);
        table.set("model", node.text("model_number").as_deref().unwrap_or(MODEL));
        let (is_open, has_ana) = (node.switch("allow_any_host")?, node.switch("ana_reporting")?);
        if has_ana {
            let lost = "SPDK does not save ANA states, so every path is optimized; set any others \
                        with `ana` in [[port]]";
            report.warn(&node.place, lost);
        }
        if subsystems.insert(nqn, Subsystem { table, is_open, has_ana }).is_some() {
            return Err(node.fault("it is listed twice"));
        }
        node.ignore(&["tgt_name", "max_namespaces", "dmrsl", "wzsl"]);
        node.ignore(&["max_discard_size_kib", "max_write_zeroes_size_kib"]);
        node.finish(&UNCARRIED, report);
    }
    match subsystems.is_empty() {
        true => {
            Err("it has no call of nvmf_create_subsystem, so there is nothing to import".into())
        }
        false => Ok(subsystems),
    }
}
