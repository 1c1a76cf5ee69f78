//! The server's answers as tables. Every cell is made plain, since hosts choose their own names.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use nvmeof_admin::api::HostEntry;
use nvmeof_admin::api::status::{self, Controller, Discovery, Io, Link, Pool, Status};
use nvmeof_admin::schema::{Namespace, Port, Subsystem, Word};
use nvmeof_admin::{Address, Nqn, plain};

use crate::output::count;

type Row = Vec<String>;

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

pub(super) fn ports(ports: Vec<Port>) -> String {
    let rows = ports.into_iter().map(|port| {
        let states = port.ana.iter().map(|(group, state)| format!("{group}={}", state.word()));
        let subsystems = port.subsystems.map_or("all".to_owned(), |names| list(&names));
        let (tos, states) = (optional(port.tos), list(&Vec::from_iter(states)));
        let outer = port.advertise.map(|it| format!(" (as {it})")).unwrap_or_default();
        row![
            format!("{}{outer}", port.listen),
            port.tls.word(),
            tos,
            states,
            yes(port.retired),
            subsystems
        ]
    });
    table("PORT|TLS|TOS|ANA|RETIRED|SUBSYSTEMS", rows)
}

pub(super) fn subsystems(subsystems: Vec<Subsystem>) -> String {
    let rows = subsystems.into_iter().map(|it| {
        let hosts = if it.allow_any_host { "any".to_owned() } else { list(&it.hosts) };
        row![it.nqn, it.namespaces.len(), optional(it.serial), hosts]
    });
    table("SUBSYSTEM|NAMESPACES|SERIAL|HOSTS", rows)
}

const NAMESPACE: &str = "NSID|BACKEND|ANA GROUP|READ-ONLY|HOSTS";

pub(super) fn namespaces(namespaces: Vec<Namespace>) -> String {
    table(NAMESPACE, namespaces.iter().map(namespace))
}

pub(super) fn all_namespaces(subsystems: Vec<Subsystem>) -> String {
    let rows = subsystems.iter().flat_map(|subsystem| {
        subsystem.namespaces.iter().map(|it| [row![subsystem.nqn], namespace(it)].concat())
    });
    table(&format!("SUBSYSTEM|{NAMESPACE}"), rows)
}

fn namespace(it: &Namespace) -> Row {
    let hosts = it.hosts.as_deref().map_or("all".to_owned(), list);
    let group = optional(it.ana_group.map(|group| group.0));
    row![optional(it.nsid), it.backend, group, yes(it.read_only), hosts]
}

pub(super) fn hosts(hosts: Vec<HostEntry>) -> String {
    let rows = hosts.into_iter().map(|it| {
        let keys = if it.locked { "lost: locked out".to_owned() } else { list(&it.keys) };
        row![it.nqn, keys, list(&it.subsystems)]
    });
    table("HOST|KEYS|SUBSYSTEMS", rows)
}

pub(super) fn volumes(all: Vec<Pool>) -> String {
    let rows = all.iter().flat_map(|pool| &pool.volumes).map(|it| {
        let kind = match &it.origin {
            _ if it.name.name.snapshot().is_some() => "snapshot".to_owned(),
            Some(origin) => format!("clone of {origin}"),
            None => if it.reserved { "reserved" } else { "thin" }.to_owned(),
        };
        row![it.name, bytes(it.size), measured(it.allocated), measured(it.free), kind]
    });
    format!("{}\n{}", pools(&all), table("VOLUME|SIZE|ALLOCATED|FREE|KIND", rows))
}

fn pools(pools: &[Pool]) -> String {
    let rows = pools.iter().map(|it| {
        let state = match (&it.down, it.size.zip(it.free)) {
            (Some(cause), _) => format!("down: {cause}"),
            (None, Some((size, free))) if free < size / 10 => "nearly full".to_owned(),
            _ => "up".to_owned(),
        };
        let [size, allocated, free] = [it.size, it.allocated, it.free].map(measured);
        row![it.name, size, allocated, free, bytes(it.provisioned), state]
    });
    table("POOL|SIZE|ALLOCATED|FREE|PROVISIONED|STATE", rows)
}

pub(super) fn status(status: Status) -> String {
    let ports = status.ports.iter().map(|port| {
        let state = match &port.down {
            Some(cause) => format!("down: {cause}"),
            None => if port.retired { "retired" } else { "up" }.to_owned(),
        };
        row![port.address, port.connections, state]
    });
    let mut text = format!("Up {}\n\n", age(status.uptime_seconds));
    text += &table("PORT|CONNECTIONS|STATE", ports);
    if !status.pools.is_empty() {
        _ = write!(text, "\n{}", pools(&status.pools));
    }
    for subsystem in &status.subsystems {
        let mut rows = Vec::new();
        for it in &subsystem.namespaces {
            let mode = if it.read_only { " (read-only)" } else { "" };
            let name = format!("{}{mode}", optional(it.backend.as_ref()));
            let [allocated, free] = [it.allocated, it.free].map(measured);
            rows.push(
                [row![it.nsid, name, bytes(it.size), allocated, free], rates(&it.io)].concat(),
            );
            for busy in it.hosts.iter().filter(|host| is_busy(&host.io)) {
                let name =
                    format!("  by {}", busy.host.as_ref().map_or("other hosts", Nqn::as_str));
                rows.push([row!["", name, "", "", ""], rates(&busy.io)].concat());
            }
        }
        _ = writeln!(text, "\nSubsystem {}", plain::text(subsystem.nqn.as_str()));
        let header =
            "NSID|BACKEND|SIZE|ALLOCATED|FREE|READS/s|READ|LATENCY|WRITES/s|WRITTEN|LATENCY";
        text += &section(header, rows, "no namespaces");
        text += &ana_states(&subsystem.namespaces);
        for line in subsystem.namespaces.iter().flat_map(|it| troubles(it).chain(throttled(it))) {
            _ = writeln!(text, "  {}", plain::text(&line));
        }
        text += &controllers(&subsystem.controllers);
    }
    for line in discovery(&status.discovery) {
        _ = writeln!(text, "{}", plain::text(&line));
    }
    if !status.discovery_controllers.is_empty() {
        text += &controllers(&status.discovery_controllers);
    }
    let all = status.subsystems.iter().flat_map(|it| &it.controllers);
    let old = all.filter(|it| it.key.as_deref() == Some("old")).map(|it| &it.host);
    let old = Vec::from_iter(BTreeSet::from_iter(old));
    if !old.is_empty() {
        _ = writeln!(text, "\nHosts that still use an old key: {}", plain::text(&list(&old)));
    }
    let errors = status.errors.iter().filter(|(_, count)| **count > 0);
    let errors: Vec<_> = errors.map(|(kind, count)| format!("{kind} {count}")).collect();
    if !errors.is_empty() {
        _ = writeln!(text, "\nErrors since the start: {}", plain::text(&errors.join(", ")));
    }
    text
}

/// A row for each port and state, with the namespaces that have it there.
fn ana_states(namespaces: &[status::Namespace]) -> String {
    let mut all = BTreeMap::<_, (BTreeSet<_>, Vec<_>)>::new();
    for it in namespaces {
        for path in &it.paths {
            let (groups, ids) =
                all.entry((path.port.to_string(), path.ana_state.word())).or_default();
            groups.insert(it.ana_group);
            ids.push(it.nsid.0);
        }
    }
    let rows = all.into_iter().map(|((port, state), (groups, ids))| {
        row![port, state, ranges(&Vec::from_iter(groups)), ranges(&ids)]
    });
    section("PORT|ANA STATE|GROUPS|NSIDS", rows.collect(), "")
}

/// Ascending numbers, like `1-3, 7`.
fn ranges(numbers: &[u32]) -> String {
    let runs =
        numbers.chunk_by(|this, next| this.checked_add(1) == Some(*next)).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => optional(run.first()),
        });
    list(&Vec::from_iter(runs))
}

fn troubles(namespace: &status::Namespace) -> impl Iterator<Item = String> {
    let nsid = namespace.nsid;
    let lost = namespace.lost_writes.iter().map(move |host| {
        format!(
            "Namespace {nsid} may have lost writes of {host}, whose flushes fail; unmount the disk \
             there, and then disconnect the host or use `namespace accept`"
        )
    });
    let (state, name) = (&namespace.state, optional(namespace.backend.as_ref()));
    let down = move |cause| format!("Namespace {nsid} ({name}) is down, {state}: {cause}");
    namespace.down.iter().map(down).chain(lost)
}

fn throttled(namespace: &status::Namespace) -> Option<String> {
    let (nsid, io) = (namespace.nsid, &namespace.io);
    let seconds: f64 = io.values().map(|counters| counters.throttled_seconds).sum();
    (seconds > 0.0).then(|| {
        format!("Commands for namespace {nsid} have been throttled for {seconds:.1}s in all")
    })
}

fn controllers(controllers: &[Controller]) -> String {
    let rows = controllers.iter().map(|it| {
        let age = age(it.connected_seconds);
        let stale = it.key.as_ref().filter(|&key| key != "current");
        let security =
            it.security.clone() + &stale.map_or(String::new(), |it| format!(", {it} key"));
        let peer = Address::new(it.port.transport(), it.peer).authority();
        row![it.cntlid, it.port, peer, it.io_queues, age, security, it.host]
    });
    let header = "CNTLID|PORT|FROM|I/O QUEUES|CONNECTED|SECURITY|HOST";
    let mut text = section(header, rows.collect(), "no host is connected");
    for it in controllers {
        let Some(last) = &it.last_invalid_command else { continue };
        let sent = count(it.invalid_commands as usize, "invalid command");
        _ = writeln!(text, "  Controller {} has had {sent}, last {}", it.cntlid, plain::text(last));
    }
    text
}

/// Hosts may be thousands, so they are only counted.
fn discovery(status: &Discovery) -> Vec<String> {
    let role = if status.registrations.is_some() { "central discovery" } else { "discovery" };
    let name = status.nqn.as_ref().map_or("is starting", Nqn::as_str);
    let mut lines = vec![String::new(), format!("{role} {name}")];
    for (activity, links) in
        [("registering with", &status.register), ("pulling from", &status.pull)]
    {
        lines.extend(
            links
                .iter()
                .map(|Link { address, state, .. }| format!("  {activity} {address}: {state}")),
        );
    }
    let Some(registrations) = &status.registrations else { return lines };
    let (hosts, targets): (Vec<_>, Vec<_>) = registrations.iter().partition(|it| it.kind == "host");
    for it in targets.iter().filter(|it| it.kind == "target" || !it.connected) {
        let place = it.address.map(|at| format!(" ({:?} at {at})", it.label)).unwrap_or_default();
        let noun = if it.entries == 1 { "entry" } else { "entries" };
        let note = if it.connected { "" } else { ", gone and about to expire" };
        lines.push(format!("  target {}{place}: {} {noun}{note}", it.name, it.entries));
    }
    lines.push(format!("  hosts that have registered: {}", hosts.len()));
    lines
}

fn is_busy(io: &Io) -> bool {
    io.values()
        .filter_map(|counters| counters.rate.as_ref())
        .any(|rate| rate.commands_per_second > 0.0)
}

fn rates(io: &Io) -> Row {
    let cells = ["read", "write"].map(|operation| {
        match io.get(operation).and_then(|it| it.rate.as_ref()) {
            Some(rate) => row![
                format!("{:.0}", rate.commands_per_second),
                format!("{:.1} MB/s", rate.bytes_per_second / 1e6),
                optional(rate.mean_latency_seconds.map(|it| format!("{:.0} us", it * 1e6))),
            ],
            None => row!["-", "-", "-"],
        }
    });
    cells.concat()
}

/// An indented table, or a few words if it would be empty.
fn section(header: &str, rows: Vec<Row>, instead: &str) -> String {
    let text = if rows.is_empty() { instead.to_owned() } else { table(header, rows.into_iter()) };
    text.lines().flat_map(|line| ["  ", line, "\n"]).collect()
}

fn table(header: &str, rows: impl Iterator<Item = Row>) -> String {
    let mut lines: Vec<Row> = vec![header.split('|').map(str::to_owned).collect()];
    lines.extend(rows.map(|row| row.iter().map(|cell| plain::text(cell)).collect()));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..lines[0].len()).filter_map(width).collect();
    let mut text = String::new();
    for line in &lines {
        for (cell, width) in line.iter().zip(&widths) {
            text += cell;
            text += &" ".repeat(width - cell.chars().count() + 2);
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

fn list(names: &[impl AsRef<str>]) -> String {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    if names.is_empty() { "-".to_owned() } else { names.join(", ") }
}

fn optional(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

fn yes(flag: bool) -> &'static str {
    if flag { "yes" } else { "no" }
}

fn measured(count: Option<u64>) -> String {
    optional(count.map(bytes))
}

fn bytes(count: u64) -> String {
    let power = count.max(1).ilog2() / 10;
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    format!("{:.1} {unit}", count as f64 / (1u64 << (10 * power)) as f64)
}

fn age(seconds: u64) -> String {
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m {}s", seconds % 60),
        3600..86400 => format!("{hours}h {}m", minutes % 60),
        _ => format!("{}d {}h", hours / 24, hours % 24),
    }
}
