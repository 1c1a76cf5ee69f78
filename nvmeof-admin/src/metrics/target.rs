//! The metrics of the target itself.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use nvmeof_target::Nqn;
use nvmeof_target::status::{NamespaceStatus, Operation, Snapshot, Transfers};

use super::exposition::Kind::{Counter, Gauge, Histogram};
use super::exposition::{Labels, Page};

pub(super) fn write(page: &mut Page<'_>, status: &Snapshot) -> io::Result<()> {
    page.single(
        ("nvmeof_uptime_seconds", Gauge, "How long the server has been running."),
        status.uptime.as_secs_f64(),
    )?;
    ports(page, status)?;
    controllers(page, status)?;
    page.family(
        ("nvmeof_namespace_size_bytes", Gauge, "The size of a namespace."),
        namespaces(status).map(|(labels, namespace)| (labels, namespace.size)),
    )?;
    page.family(
        ("nvmeof_namespace_up", Gauge, "Whether a namespace serves I/O."),
        namespaces(status).map(|(labels, it)| (labels, u8::from(it.down.is_none()))),
    )?;
    page.family(
        ("nvmeof_namespace_down", Gauge, "A namespace that serves no I/O, with the cause."),
        outages(status).into_iter().map(|labels| (labels, 1)),
    )?;
    page.family(
        (
            "nvmeof_namespace_lost_write_hosts",
            Gauge,
            "Hosts that cannot flush, as writes were lost.",
        ),
        namespaces(status).map(|(labels, it)| (labels, it.lost_writes.len())),
    )?;
    commands(page, status)?;
    page.family(
        ("nvmeof_errors_total", Counter, "Failed commands and connections, by kind."),
        status.faults.iter().map(|(fault, count)| (Labels::of("kind", fault.name()), count)),
    )?;
    buffers(page, status)
}

fn ports(page: &mut Page<'_>, status: &Snapshot) -> io::Result<()> {
    // Ports that are down and leave their number to the system have the same address.
    let ports = status.ports.iter().map(|port| (Labels::of("port", port.address), port));
    let ports: BTreeMap<_, _> = ports.collect();
    page.family(
        ("nvmeof_port_up", Gauge, "Whether a port is listening."),
        ports.iter().map(|(labels, port)| (labels.clone(), u8::from(port.down.is_none()))),
    )?;
    page.family(
        ("nvmeof_port_connections", Gauge, "Open connections. Each queue is one."),
        ports.iter().map(|(labels, port)| (labels.clone(), port.connections)),
    )?;
    page.single(
        ("nvmeof_connections_accepted_total", Counter, "Connections accepted on all ports."),
        status.connections_accepted,
    )
}

fn controllers(page: &mut Page<'_>, status: &Snapshot) -> io::Result<()> {
    let mut counts = BTreeMap::<Labels, (usize, usize)>::new();
    for subsystem in &status.subsystems {
        // Only the names that the target counts I/O under, since it bounds those. Otherwise hosts
        // could make series without end by connecting under new names.
        let hosts = subsystem.namespaces.iter().flat_map(|namespace| &namespace.hosts);
        let named: BTreeSet<_> = hosts.filter_map(|it| it.host.as_ref()).collect();
        let labels = Labels::of("subsystem", &subsystem.nqn);
        for controller in &subsystem.controllers {
            let labels =
                labels.with("host", named.get(&controller.host).map_or("", |it| it.as_str()));
            let labels = labels.with("transport", controller.local.scheme());
            let (controllers, queues) = counts.entry(labels).or_default();
            *controllers += 1;
            *queues += controller.io_queues;
        }
    }
    page.family(
        ("nvmeof_controllers", Gauge, "Controllers that hosts have. Each path is one."),
        counts.iter().map(|(labels, (controllers, _))| (labels.clone(), controllers)),
    )?;
    page.family(
        ("nvmeof_io_queues", Gauge, "The I/O queues of those controllers."),
        counts.iter().map(|(labels, (_, queues))| (labels.clone(), queues)),
    )?;
    page.single(
        ("nvmeof_discovery_controllers", Gauge, "Controllers that hosts have for discovery."),
        status.discovery_controllers.len(),
    )
}

pub(super) fn namespaces(status: &Snapshot) -> impl Iterator<Item = (Labels, &NamespaceStatus)> {
    status.subsystems.iter().flat_map(|subsystem| {
        let labels = Labels::of("subsystem", &subsystem.nqn);
        subsystem.namespaces.iter().map(move |it| (labels.with("nsid", it.nsid.0), it))
    })
}

/// A set, since one disk can be in the middle of two removals.
fn outages(status: &Snapshot) -> BTreeSet<Labels> {
    let removing = status.removing.iter();
    let removing =
        removing.map(|(nqn, it)| (Labels::of("subsystem", nqn).with("nsid", it.nsid.0), it));
    let down = namespaces(status).chain(removing).filter_map(|(labels, it)| {
        let (backend, cause) = (it.name.as_deref(), it.down.as_ref()?.kind.name());
        Some(labels.with("backend", backend.unwrap_or_default()).with("cause", cause))
    });
    down.collect()
}

fn transfers(status: &Snapshot) -> impl Iterator<Item = (Labels, Operation, &Transfers)> {
    namespaces(status).flat_map(|(labels, namespace)| {
        namespace.hosts.iter().flat_map(move |host| {
            // No NQN is empty, so no host can pass for the unnamed ones.
            let labels = labels.with("host", host.host.as_ref().map_or("", Nqn::as_str));
            host.activity.iter().map(move |(op, done)| (labels.with("op", op.name()), op, done))
        })
    })
}

fn commands(page: &mut Page<'_>, status: &Snapshot) -> io::Result<()> {
    const LATENCY: &str = "nvmeof_io_latency_seconds";

    page.family(
        ("nvmeof_io_commands_total", Counter, "I/O commands that succeeded."),
        transfers(status).map(|(labels, _, done)| (labels, done.commands)),
    )?;
    let moving = transfers(status).filter(|it| matches!(it.1, Operation::Read | Operation::Write));
    page.family(
        ("nvmeof_io_bytes_total", Counter, "Bytes that were read or written."),
        moving.map(|(labels, _, done)| (labels, done.bytes)),
    )?;
    page.family(
        ("nvmeof_io_errors_total", Counter, "I/O commands that failed."),
        transfers(status).map(|(labels, _, done)| (labels, done.errors)),
    )?;
    page.family(
        (
            "nvmeof_io_throttled_seconds_total",
            Counter,
            "The time that commands waited for a rate limit.",
        ),
        transfers(status).map(|(labels, _, done)| (labels, done.throttled.as_secs_f64())),
    )?;

    // A histogram is two dozen series, so none is spent on an operation that a host never uses.
    for (index, (labels, _, done)) in transfers(status).filter(|it| it.2.commands > 0).enumerate() {
        if index == 0 {
            page.describe(LATENCY, Histogram, "The time from reading a command to answering it.")?;
        }
        let buckets = done.latency.buckets();
        let buckets = buckets.map(|(bound, count)| (bound.map(|it| it.as_micros()), count));
        let buckets = buckets.map(|(micros, count)| (micros.map(|it| it as f64 / 1e6), count));
        page.histogram(LATENCY, &labels, buckets, done.latency.total().as_secs_f64())?;
    }
    Ok(())
}

fn buffers(page: &mut Page<'_>, status: &Snapshot) -> io::Result<()> {
    let buffers = &status.buffers;
    page.single(
        ("nvmeof_buffer_size_bytes", Gauge, "The size of all buffer pools."),
        buffers.size,
    )?;
    page.single(
        ("nvmeof_buffer_used_bytes", Gauge, "Buffers that commands hold."),
        buffers.in_use,
    )?;
    page.single(
        ("nvmeof_buffer_waits_total", Counter, "Commands that had to wait for a buffer."),
        buffers.waits,
    )?;
    page.single(
        ("nvmeof_buffer_wait_seconds_total", Counter, "The time that they waited, added up."),
        buffers.waited.as_secs_f64(),
    )
}
