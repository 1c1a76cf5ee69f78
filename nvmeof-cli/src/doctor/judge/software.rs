//! Kernel modules, libraries, permissions and locked memory.

use crate::doctor::facts::Facts;
use crate::doctor::finding::Level::{self, Failure, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::doctor::support::{Node, RdmaSupport};
use crate::machine::family::{Driver, Family};
use crate::machine::system::{Memlock, Module};
use crate::units::show_size;

/// The least that the server needs for a worker.
const LEAST_MEMLOCK: u64 = 2 << 20;
const AMPLE_MEMLOCK: u64 = 256 << 20;

pub(super) fn judge(facts: &Facts, findings: &mut Findings) {
    let has_target = facts.path.is_some();
    for &(name, module) in &facts.host_modules {
        // Neither `nvmeof` nor the server needs these, so they cannot fail a machine.
        let level = if has_target && module == Module::Missing { Warning } else { Note };
        judge_module(&mut findings.about("module", name), name, module, level, "`nvme connect`");
    }
    let blocking = if has_target { Failure } else { Warning };
    for card in &facts.idle_cards {
        let Some(family) = card.family else { continue };
        let is_missed = facts.ports.is_empty() && (has_target || family.is_meant_for_rdma());
        findings.about("rdma-device", &card.slot).report(
            if is_missed { blocking } else { Note },
            format!("this {} has no RDMA device", family.name),
            how_to_add_device(family, &card.slot),
        );
    }
    match &facts.rdma {
        Some(rdma) => judge_rdma(facts, rdma, blocking, findings),
        None if has_target || !facts.idle_cards.is_empty() => {}
        None => findings.about("rdma-device", "this machine").report(
            Note,
            "no RDMA device. tcp:// needs none",
            "to try rdma:// without a card: `modprobe rdma_rxe; rdma link add rxe0 type rxe netdev INTERFACE`",
        ),
    }
}

fn how_to_add_device(family: Family, slot: &str) -> String {
    let module = family.driver.module();
    let is_roce_off =
        format!(", and `devlink dev param show pci/{slot} name enable_roce` whether RoCE is off");
    let (log, more) = match family.driver {
        Driver::Mlx4 => ("mlx4", ""),
        Driver::Mlx5 if !family.has_roce => ("mlx5", ""),
        Driver::Mlx5 => ("mlx5", is_roce_off.as_str()),
        Driver::Irdma if !family.has_roce => ("-w -e i40e -e irdma", ""),
        Driver::Irdma => ("-w -e ice -e irdma", is_roce_off.as_str()),
        Driver::BnxtRe => ("bnxt", "; RDMA may be off in the card's firmware settings"),
        Driver::Cxgb4 => ("cxgb4", ""),
    };
    format!("`modprobe {module}`. If it is loaded, `dmesg | grep {log}` tells why{more}")
}

fn judge_module(topic: &mut Topic, name: &str, module: Module, level: Level, user: &str) {
    let load = format!("`modprobe {name}`, and list it in /etc/modules-load.d/nvmeof.conf");
    match module {
        Module::Loaded => topic.ok("loaded"),
        Module::Installed | Module::NotLoaded => {
            topic.report(level, format!("not loaded, and {user} needs it"), load);
        }
        Module::Missing => topic.report(
            level,
            format!("not installed for this kernel, and {user} needs it"),
            format!("install the kernel's modules (Ubuntu: `apt install linux-modules-extra-$(uname -r)`), then {load}"),
        ),
    }
}

/// `blocking` is the level of what stops RDMA from working.
fn judge_rdma(facts: &Facts, rdma: &RdmaSupport, blocking: Level, findings: &mut Findings) {
    if !rdma.has_ports && facts.idle_cards.is_empty() {
        findings.about("rdma-device", "this machine").report(
            blocking,
            "no RDMA device",
            "use tcp://, or load the card's RDMA driver, or pass a virtual function to this machine. \
             Without a card: `modprobe rdma_rxe; rdma link add rxe0 type rxe netdev INTERFACE`",
        );
    }
    for (name, module) in rdma.modules {
        judge_module(
            &mut findings.about("module", name),
            name,
            module,
            blocking,
            "RDMA in user space",
        );
    }
    judge_access(rdma, blocking, findings);
    for library in &rdma.missing_libraries {
        findings.about("library", library).report(
            Warning,
            "not found in the usual places",
            "`apt install librdmacm1 ibverbs-providers`, or `dnf install librdmacm libibverbs`",
        );
    }
    for provider in &rdma.missing_providers {
        findings.about("library", format!("lib{provider}")).report(
            Warning,
            "not found in the usual places, and libibverbs sees no device without its provider",
            "`apt install ibverbs-providers`, or `dnf install libibverbs`",
        );
    }
    judge_memlock(&mut findings.about("memlock", "this process"), rdma.memlock, blocking);
}

fn judge_access(rdma: &RdmaSupport, blocking: Level, findings: &mut Findings) {
    let mut judge = |name: &str, node, level_if_missing| {
        let mut topic = findings.about("access", format!("/dev/infiniband/{name}"));
        match node {
            Node::Forbidden => topic.report(
                blocking,
                "this user may not open it",
                "install rdma-core, whose udev rules open /dev/infiniband to all, or `chmod a+rw /dev/infiniband/{rdma_cm,uverbs*}`",
            ),
            Node::Missing if rdma.modules.iter().all(|(_, module)| *module == Module::Loaded) => topic.report(
                level_if_missing,
                "it is missing, although its module is loaded",
                "give this container the devices: `--device /dev/infiniband`",
            ),
            _ => {}
        }
    };
    // The fix for this one mends the others too.
    if rdma.connection_manager != Node::Usable {
        return judge("rdma_cm", rdma.connection_manager, blocking);
    }
    // A container sees every device in sysfs, and may have been given only one on purpose.
    let has_one = rdma.verbs.values().any(|node| *node == Node::Usable);
    for (name, &node) in &rdma.verbs {
        judge(name, node, if has_one { Note } else { blocking });
    }
}

fn judge_memlock(topic: &mut Topic, memlock: Option<Memlock>, blocking: Level) {
    let raise = "put `* - memlock unlimited` in /etc/security/limits.d/rdma.conf and log in again; \
                 for a service, set LimitMEMLOCK=infinity";
    let limit = |bytes| format!("may lock {} of memory", show_size(bytes));
    match memlock {
        None => topic.report(Unknown, "cannot read its limit on locked memory", "`ulimit -Hl`"),
        Some(Memlock::Unlimited) => topic.ok("may lock any amount of memory"),
        Some(Memlock::Exempt) => topic.ok("may lock any amount of memory, through CAP_IPC_LOCK"),
        Some(Memlock::Bytes(bytes @ ..LEAST_MEMLOCK)) => {
            topic.report(blocking, limit(bytes) + ", too little for RDMA's buffers", raise);
        }
        Some(Memlock::Bytes(bytes @ ..AMPLE_MEMLOCK)) => {
            topic.report(Warning, limit(bytes) + ", which limits large and deep RDMA I/O", raise);
        }
        Some(Memlock::Bytes(bytes)) => topic.ok(limit(bytes)),
    }
}
