//! The report as one HTML file, with no script and nothing to fetch.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::Path;

use super::compare::{Case, Comparison, Target, letter};
use super::plot::{Axis, Mark, Plot, symbol};
use crate::Result;
use crate::output::escaped;
use crate::units::show_size;

/// The style sheet has a colour for each.
pub(super) const MOST_TARGETS: usize = 8;

/// Finds a bad path before the measurements, and leaves an earlier report as it is.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    let is_new = fs::symlink_metadata(path).is_err();
    OpenOptions::new()
        .append(true)
        .create(true)
        .open(path)
        .map_err(|error| failure(path, &error))?;
    if is_new {
        _ = fs::remove_file(path);
    }
    Ok(())
}

pub(super) fn save(comparison: &Comparison, path: &Path) -> Result<()> {
    fs::write(path, page(comparison)).map_err(|error| failure(path, &error))
}

fn failure(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}

/// For between tags. Control characters and marks that reorder text are spelt out first.
fn text(raw: &str) -> String {
    escaped(raw).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn page(comparison: &Comparison) -> String {
    let cards: String = (0..)
        .zip(&comparison.targets)
        .map(|(index, target)| card(comparison, index, target))
        .collect();
    let ranges =
        if comparison.rounds > 1 { " Whiskers span the slowest and the fastest run." } else { "" };
    let rate = |case: &Case, scale: f64| Mark {
        value: case.summary.iops * scale,
        low: case.iops_min * scale,
        high: case.iops_max * scale,
    };
    let most =
        comparison.results.iter().map(|case| case.summary.bytes_per_second).fold(0.0, f64::max);
    let (unit, scale) = if most >= 1e9 { ("GB/s", 1e-9) } else { ("MB/s", 1e-6) };
    let throughput = |case: &Case| rate(case, case.summary.block_size as f64 * scale);
    let is_slow = comparison.results.iter().all(|case| case.summary.latency_us.p50 >= 100.0);
    let (time_unit, micros) = if is_slow { ("ms", 1000.0) } else { ("&micro;s", 1.0) };
    // A single point is drawn as bars, which must start at zero.
    let is_sweep = comparison.results.len() > comparison.targets.len();
    let spacing = if is_sweep { " The scale is logarithmic." } else { "" };
    let latency = |case: &Case| {
        let latency = &case.summary.latency_us;
        let median = latency.p50 / micros;
        Mark { value: median, low: median, high: latency.p99 / micros }
    };
    let sections = [
        (
            format!("Throughput, {unit}"),
            format!("Higher is better.{ranges}"),
            plots(comparison, throughput, false, &ceilings(comparison, most, scale)),
        ),
        (
            "I/Os a second".to_owned(),
            format!("Higher is better.{ranges}"),
            plots(comparison, |case| rate(case, 1.0), false, &[]),
        ),
        (
            format!("Latency, {time_unit}"),
            format!(
                "Lower is better. The median, with a whisker up to the 99th percentile.{spacing}"
            ),
            plots(comparison, latency, is_sweep, &[]),
        ),
    ];
    let legend: String =
        (0..).zip(&comparison.targets).map(|(index, target)| label(index, target)).collect();
    let sections = sections.map(|(title, note, plots)| {
        format!("<section><h2>{title}</h2><p>{note}</p><div class=\"legend\">{legend}</div>\n<div class=\"plots\">{plots}</div></section>\n")
    });
    let layout = if comparison.block_sizes.len() > 1 && comparison.depths.len() > 1 {
        "rows"
    } else {
        "columns"
    };
    format!(
        r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>NVMe over Fabrics benchmark</title>
<style>
{style}</style></head><body>
<h1>NVMe over Fabrics benchmark</h1>
<p>{workload}. Measured by nvmeof {version}.</p>
<div class="cards">{cards}</div>
<div class="{layout}">{sections}</div>
<h2>All figures</h2>
{table}
</body></html>
"#,
        style = include_str!("report.css"),
        workload = text(&comparison.workload()),
        version = env!("CARGO_PKG_VERSION"),
        sections = sections.concat(),
        table = table(comparison),
    )
}

fn label(index: usize, target: &Target) -> String {
    let (symbol, letter, url) = (symbol(index, 7.0, 7.0), letter(index), text(&target.url));
    format!(
        r#"<span><svg class="t{index}" viewBox="0 0 14 14" aria-hidden="true">{symbol}</svg>{letter}: {url}</span>"#
    )
}

fn card(comparison: &Comparison, index: usize, target: &Target) -> String {
    let record = |(name, value, place): (&str, String, String)| {
        let value = value.replace(" us", " &micro;s");
        format!("<div><dt>Best {name}</dt><dd><b>{value}</b>{place}</dd></div>")
    };
    let records: String = comparison.records(index).into_iter().map(record).collect();
    let (verdict, is_limit) = comparison.link_verdict(index);
    format!(
        "<article><h3>{}</h3><p>{} ({})</p><dl>{records}</dl><p{}>Link: {}.</p></article>\n",
        label(index, target),
        text(&target.nqn),
        text(&target.model),
        if is_limit { r#" class="full""# } else { "" },
        text(&verdict),
    )
}

/// Lines for the links that are near enough to show without flattening the plots.
fn ceilings(comparison: &Comparison, most: f64, scale: f64) -> Vec<(String, f64)> {
    // Reads and writes together can fill the link twice.
    let ways = if comparison.pattern == super::Pattern::RandRw { 2.0 } else { 1.0 };
    let of_target = |(index, target): (usize, &Target)| {
        let ceiling = target.link.ceiling_bytes_per_second? * ways;
        (ceiling <= 2.0 * most).then_some((index, ceiling))
    };
    let mut links: Vec<_> = comparison.targets.iter().enumerate().filter_map(of_target).collect();
    links.sort_by(|a, b| b.1.total_cmp(&a.1));
    // Lines that are close together share a label.
    let groups = links.chunk_by(|upper, lower| upper.1 - lower.1 < 0.12 * most);
    let lines = groups.flat_map(|group| {
        let letters: Vec<_> = group.iter().map(|&(index, _)| letter(index).to_string()).collect();
        let owners = if group.len() == comparison.targets.len() {
            String::new()
        } else {
            format!(" of {}", letters.join(", "))
        };
        let mut label = format!("link limit{owners}");
        group.iter().map(move |&(_, ceiling)| (std::mem::take(&mut label), ceiling * scale))
    });
    lines.collect()
}

/// A plot over depth for each block size; or, for one depth, a plot over block size.
fn plots(
    comparison: &Comparison,
    mark: impl Fn(&Case) -> Mark,
    is_logarithmic: bool,
    ceilings: &[(String, f64)],
) -> String {
    let marks = comparison.results.iter().map(&mark);
    let least = marks.clone().map(|mark| mark.low).fold(f64::MAX, f64::min);
    let room_for_labels = ceilings.iter().map(|(_, ceiling)| ceiling * 1.05);
    let most = marks.map(|mark| mark.high).chain(room_for_labels).fold(0.0, f64::max);
    let axis = if is_logarithmic { Axis::logarithmic(least, most) } else { Axis::linear(most) };

    let sizes: Vec<_> = comparison.block_sizes.iter().map(|&size| show_size(size)).collect();
    let depths: Vec<_> = comparison.depths.iter().map(u16::to_string).collect();
    let (x_name, x_labels, titles): (_, _, Vec<_>) = match &depths[..] {
        [only] => ("block size", &sizes, vec![format!("Depth {only}")]),
        _ => ("queue depth", &depths, sizes.iter().map(|size| format!("{size} blocks")).collect()),
    };
    let plot = |(index, title): (usize, String)| {
        let series = |target| {
            comparison
                .of(target)
                .skip(index * x_labels.len())
                .take(x_labels.len())
                .map(&mark)
                .collect()
        };
        let series = (0..comparison.targets.len()).map(series).collect();
        Plot { title, x_name, x_labels, axis: &axis, series, ceilings }.svg()
    };
    titles.into_iter().enumerate().map(plot).collect()
}

fn table(comparison: &Comparison) -> String {
    let cells = |row: &[String], tag: &str| -> String {
        row.iter()
            .map(|cell| format!("<{tag}>{}</{tag}>", text(cell).replace(" us", " &micro;s")))
            .collect()
    };
    let rows = comparison.table();
    let group = |rows: &[Vec<String>]| {
        let rows: String =
            rows.iter().map(|row| format!("<tr>{}</tr>\n", cells(row, "td"))).collect();
        format!("<tbody>{rows}</tbody>")
    };
    let groups: String = rows[1..].chunks(comparison.targets.len()).map(group).collect();
    format!(
        "<div class=\"table\"><table><thead><tr>{}</tr></thead>\n{groups}</table></div>",
        cells(&rows[0], "th")
    )
}
