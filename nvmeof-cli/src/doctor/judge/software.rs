//! Kernel modules, libraries, permissions and locked memory.

use crate::doctor::facts::{Facts, RdmaSupport};
use crate::doctor::finding::Level::{self, Failure, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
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
    match &facts.rdma {
        Some(rdma) => judge_rdma(rdma, if has_target { Failure } else { Warning }, findings),
        None if has_target => {}
        None => findings.about("rdma-device", "this machine").report(
            Note,
            "no RDMA device. tcp:// needs none",
            "to try rdma:// without a card: `modprobe rdma_rxe; rdma link add rxe0 type rxe netdev INTERFACE`",
        ),
    }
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
fn judge_rdma(rdma: &RdmaSupport, blocking: Level, findings: &mut Findings) {
    for card in &rdma.idle_cards {
        let Some(family) = card.family else { continue };
        let module = family.module;
        findings.about("rdma-device", &card.slot).report(
            if rdma.has_ports { Note } else { blocking },
            format!("this {} has no RDMA device", family.name),
            format!(
                "`modprobe {module}`. If it is loaded, `dmesg | grep mlx` tells why, and \
                 `devlink dev param show pci/{} name enable_roce` whether RoCE is off",
                card.slot
            ),
        );
    }
    if !rdma.has_ports && rdma.idle_cards.is_empty() {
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
    let mut access = findings.about("access", "/dev/infiniband/rdma_cm");
    match rdma.may_open {
        Some(false) => access.report(
            blocking,
            "this user may not open it",
            "install rdma-core, whose udev rules open /dev/infiniband to all, or `chmod a+rw /dev/infiniband/{rdma_cm,uverbs*}`",
        ),
        None if rdma.modules.iter().all(|(_, module)| *module == Module::Loaded) => access.report(
            blocking,
            "it is missing, although its module is loaded",
            "give this container the devices: `--device /dev/infiniband`",
        ),
        _ => {}
    }
    for library in &rdma.missing_libraries {
        findings.about("library", library).report(
            Warning,
            "not found in the usual places",
            "`apt install librdmacm1 ibverbs-providers`, or `dnf install librdmacm libibverbs`",
        );
    }
    judge_memlock(&mut findings.about("memlock", "this process"), rdma.memlock, blocking);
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
