//! The conversion itself. All that it knows of the world comes from a [`Machine`].

mod hosts;
mod machine;
mod node;
mod ports;
mod report;
mod subsystems;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use nvmeof_target::Nqn;
use serde_json::Value;

pub(crate) use self::machine::{Machine, Storage};
use self::node::Node;
use self::report::Report;
pub use self::report::{Finding, Severity};
use self::subsystems::{Disk, Subsystems};
use self::text::Table;
use crate::Error;

const HEADER: &str = "# Imported from the configuration of the kernel's NVMe target.\n";
const SUGGESTIONS: &str = "\n# metrics = \"127.0.0.1:9420\"\n";

/// The result of an import.
#[expect(missing_debug_implementations, reason = "the text may hold keys")]
pub struct Imported {
    /// The configuration file.
    pub text: String,
    /// What could not be carried over. The file has them as comments too.
    pub findings: Vec<Finding>,
    /// Whether the file must be kept from other users.
    pub has_keys: bool,
    /// Those that are served, by their places.
    pub(crate) disks: BTreeMap<String, Disk>,
    /// Every `device_path` of the input.
    pub(crate) paths: BTreeSet<String>,
}

impl Imported {
    /// Asks for each block size that is not known. With a wrong one, hosts would write to the wrong
    /// places.
    pub(crate) fn check_block_sizes(&self) -> Result<(), Error> {
        let unknown = self.disks.iter().filter_map(|(place, disk)| disk.question(place));
        match Vec::from_iter(unknown).join("; ") {
            unknown if unknown.is_empty() => Ok(()),
            unknown => Err(format!(
                "cannot tell the block size that the kernel's target gave {unknown}. Read it on a \
                 host with `blockdev --getss`, and give it as --block-size PATH=BYTES"
            )
            .into()),
        }
    }
}

pub(crate) fn json(json: &[u8], machine: &dyn Machine) -> Result<Imported, Error> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    tree(serde_json::from_slice(json).map_err(|cause| format!("it is not JSON: {cause}"))?, machine)
}

pub(crate) fn tree(root: Value, machine: &dyn Machine) -> Result<Imported, Error> {
    let mut root = Node::new("the top level".to_owned(), root)?;
    if !["hosts", "ports", "subsystems"].iter().any(|list| root.has_list(list)) {
        return Err("it has no hosts, ports or subsystems, so it is not from nvmetcli".into());
    }
    let mut report = Report::default();
    let mut ports = ports::read(&mut root, machine, &mut report)?;
    let subsystems = Subsystems::read(&mut root, &ports.linked(), machine, &mut report)?;
    ports.settle(&subsystems, &mut report);
    let hosts = hosts::convert(&mut root, &subsystems, &mut report)?;

    let mut body = String::from(SUGGESTIONS);
    if let Some(queues) = subsystems.io_queues(&mut report) {
        let mut table = Table::new("[limits]");
        table.set("io_queues", i64::from(queues));
        body += &table.into_text();
    }
    if let Some(nqn) =
        root.parsed::<Nqn>("discovery_nqn", "an NQN")?.filter(|it| !it.is_discovery())
    {
        let mut table = Table::new("[discovery]");
        table.set("nqn", nqn.as_str());
        body += &table.into_text();
    }
    root.finish(&[], &mut report);
    body.extend([&ports.into_text(), &hosts, &subsystems.text].map(String::as_str));

    let findings = report.into_findings();
    let comments = findings.iter().map(|finding| format!("# {finding}\n"));
    let text = [HEADER.to_owned()].into_iter().chain(comments).chain([body]).collect::<String>();
    let Subsystems { disks, paths, .. } = subsystems;
    Ok(Imported { text, findings, has_keys: !hosts.is_empty(), disks, paths })
}
