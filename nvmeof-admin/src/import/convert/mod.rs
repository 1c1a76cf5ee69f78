//! The conversion itself. All that it knows of the world comes from a [`Machine`].

mod disks;
mod hosts;
mod machine;
mod node;
mod ports;
mod report;
pub(super) mod spdk;
mod subsystems;
mod text;

use nvmeof_target::Nqn;
use serde_json::Value;

use self::disks::Disks;
pub(crate) use self::machine::{Machine, Storage};
use self::node::Node;
use self::report::Report;
pub use self::report::{Finding, Severity};
use self::subsystems::Subsystems;
use self::text::Table;
use crate::Error;
use crate::file::FileKind;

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
    pub(crate) disks: Disks,
}

impl Imported {
    fn new(origin: &str, body: &str, report: Report, has_keys: bool, disks: Disks) -> Self {
        let findings = report.into_findings();
        let comments: String = findings.iter().map(|finding| format!("# {finding}\n")).collect();
        let text = format!(
            "# Imported from the configuration of {origin}.\n{comments}{SUGGESTIONS}{body}"
        );
        Self { text, findings, has_keys, disks }
    }
}

/// Reads JSON, unless it is some other kind of file than the `wanted` one.
fn parse(bytes: &[u8], wanted: FileKind) -> Result<Value, Error> {
    let json = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
    match json.as_ref().map_or_else(|_| FileKind::of(bytes), |it| Some(FileKind::of_json(it))) {
        Some(kind) if kind != wanted && kind != FileKind::Json => {
            Err(kind.instead_of(wanted).into())
        }
        _ => json.map_err(|cause| format!("it is not JSON: {cause}").into()),
    }
}

pub(crate) fn json(json: &[u8], machine: &dyn Machine) -> Result<Imported, Error> {
    tree(parse(json, FileKind::Nvmet)?, machine)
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

    let mut body = String::new();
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
    Ok(Imported::new(
        "the kernel's NVMe target",
        &body,
        report,
        !hosts.is_empty(),
        subsystems.disks,
    ))
}
