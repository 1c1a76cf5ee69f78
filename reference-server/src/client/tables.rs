//! The server's answers as tables. Every cell is made plain, since hosts choose their own names.

use std::fmt::Write;

use serde_json::{Result, Value, from_value};

use crate::admin::status::{self, Controller, Io, Status};
use crate::listing::{Host, Namespace, Port, Subsystem};
use crate::plain;

type Row = Vec<String>;

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

pub(super) fn ports(answer: Value) -> Result<String> {
    let rows = from_value::<Vec<Port>>(answer)?.into_iter().map(|port| {
        let states = port.ana.iter().map(|(group, state)| format!("{group}={state}"));
        let subsystems = port.subsystems.map_or("all".to_owned(), |names| list(&names));
        let (tos, states) = (optional(port.tos), list(&Vec::from_iter(states)));
        row![port.listen, port.tls, tos, states, yes(port.retired), subsystems]
    });
    Ok(table("PORT|TLS|TOS|ANA|RETIRED|SUBSYSTEMS", rows))
}

pub(super) fn subsystems(answer: Value) -> Result<String> {
    let rows = from_value::<Vec<Subsystem>>(answer)?.into_iter().map(|it| {
        let hosts = if it.allow_any_host { "any".to_owned() } else { list(&it.hosts) };
        row![it.nqn, it.namespaces.len(), optional(it.serial), hosts]
    });
    Ok(table("SUBSYSTEM|NAMESPACES|SERIAL|HOSTS", rows))
}

const NAMESPACE: &str = "NSID|BACKEND|ANA GROUP|READ-ONLY|HOSTS";

pub(super) fn namespaces(answer: Value) -> Result<String> {
    Ok(table(NAMESPACE, from_value::<Vec<Namespace>>(answer)?.iter().map(namespace)))
}

pub(super) fn all_namespaces(answer: Value) -> Result<String> {
    let subsystems: Vec<Subsystem> = from_value(answer)?;
    let rows = subsystems.iter().flat_map(|subsystem| {
        subsystem.namespaces.iter().map(|it| [row![subsystem.nqn], namespace(it)].concat())
    });
    Ok(table(&format!("SUBSYSTEM|{NAMESPACE}"), rows))
}

fn namespace(it: &Namespace) -> Row {
    let hosts = it.hosts.as_deref().map_or("all".to_owned(), list);
    row![it.nsid, it.backend, it.ana_group, yes(it.read_only), hosts]
}

pub(super) fn hosts(answer: Value) -> Result<String> {
    let hosts = from_value::<Vec<Host>>(answer)?.into_iter();
    Ok(table(
        "HOST|KEYS|SUBSYSTEMS",
        hosts.map(|it| {
            let keys = if it.locked { "lost: locked out".to_owned() } else { list(&it.keys) };
            row![it.nqn, keys, list(&it.subsystems)]
        }),
    ))
}

pub(super) fn status(answer: Value) -> Result<String> {
    let status: Status = from_value(answer)?;
    let ports = status.ports.iter().map(|port| {
        let state = match &port.down {
            Some(cause) => format!("down: {cause}"),
            None => if port.retired { "retired" } else { "up" }.to_owned(),
        };
        row![port.address, port.connections, state]
    });
    let mut text = format!("Up {}\n\n", age(status.uptime_seconds));
    text += &table("PORT|CONNECTIONS|STATE", ports);
    for subsystem in &status.subsystems {
        let mut rows = Vec::new();
        for it in &subsystem.namespaces {
            let mode = if it.read_only { " (read-only)" } else { "" };
            let name = format!("{}{mode}", optional(it.backend.as_ref()));
            rows.push([row![it.nsid, name, bytes(it.size)], rates(&it.io)].concat());
            for busy in it.hosts.iter().filter(|host| is_busy(&host.io)) {
                let name = format!("  by {}", busy.host.as_deref().unwrap_or("other hosts"));
                rows.push([row!["", name, ""], rates(&busy.io)].concat());
            }
        }
        _ = writeln!(text, "\nSubsystem {}", plain::text(&subsystem.nqn));
        let header = "NSID|BACKEND|SIZE|READS/s|READ|LATENCY|WRITES/s|WRITTEN|LATENCY";
        text += &section(header, rows, "no namespaces");
        for line in subsystem.namespaces.iter().flat_map(troubles) {
            _ = writeln!(text, "  {}", plain::text(&line));
        }
        text += &controllers(&subsystem.controllers);
    }
    for line in format!("\n{}", status.discovery).lines() {
        _ = writeln!(text, "{}", plain::text(line));
    }
    if !status.discovery_controllers.is_empty() {
        text += &controllers(&status.discovery_controllers);
    }
    let errors = status.errors.iter().filter(|(_, count)| **count > 0);
    let errors: Vec<_> = errors.map(|(kind, count)| format!("{kind} {count}")).collect();
    if !errors.is_empty() {
        _ = writeln!(text, "\nErrors since the start: {}", plain::text(&errors.join(", ")));
    }
    Ok(text)
}

fn troubles(namespace: &status::Namespace) -> impl Iterator<Item = String> {
    let nsid = namespace.nsid;
    let lost = namespace.lost_writes.iter().map(move |host| {
        format!(
            "Namespace {nsid} may have lost writes of {host}, whose flushes fail; unmount the disk \
             there, and then disconnect the host or use `namespace accept`"
        )
    });
    namespace.down.iter().map(move |cause| format!("Namespace {nsid} is down: {cause}")).chain(lost)
}

fn controllers(controllers: &[Controller]) -> String {
    let rows = controllers.iter().map(|it| {
        row![
            it.cntlid,
            it.port,
            it.peer,
            it.io_queues,
            age(it.connected_seconds),
            it.security,
            it.host
        ]
    });
    section(
        "CNTLID|PORT|FROM|I/O QUEUES|CONNECTED|SECURITY|HOST",
        rows.collect(),
        "no host is connected",
    )
}

fn is_busy(io: &Io) -> bool {
    io.values().filter_map(|counters| counters.rate).any(|rate| rate.commands_per_second > 0.0)
}

fn rates(io: &Io) -> Row {
    let cells = ["read", "write"].map(|operation| match io.get(operation).and_then(|it| it.rate) {
        Some(rate) => row![
            format!("{:.0}", rate.commands_per_second),
            format!("{:.1} MB/s", rate.bytes_per_second / 1e6),
            optional(rate.mean_latency_seconds.map(|it| format!("{:.0} us", it * 1e6))),
        ],
        None => row!["-", "-", "-"],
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

fn list(names: &[String]) -> String {
    if names.is_empty() { "-".to_owned() } else { names.join(", ") }
}

fn optional(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

fn yes(flag: bool) -> &'static str {
    if flag { "yes" } else { "no" }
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
