//! The README's chart: a bar for each cell and set, against a line for SPDK.

use std::fmt::{self, Write};

use super::results::{OURS, Results};

const WIDTH: f64 = 760.0;
/// Where the bars start, and how long one may be.
const LEFT: f64 = 180.0;
const LONGEST: f64 = 530.0;
const TOP: f64 = 94.0;
const BAR: f64 = 14.0;
const GAP: f64 = 10.0;
const COLOURS: [&str; 2] = ["#1f6fb2", "#e08a1e"];

/// Draws up to two sets that have the same cells, under a line on the `settings`.
pub(super) fn draw(sets: &[&Results], settings: &str) -> Result<String, fmt::Error> {
    let ratios = || sets.iter().flat_map(|set| &set.rows).map(|row| row.ratio(OURS));
    let scale = LONGEST / ratios().map(|it| it.range().1).fold(1.0, f64::max);
    let x = |ratio: f64| LEFT + ratio * scale;
    let pitch = BAR * sets.len() as f64 + GAP;
    let bottom = TOP + pitch * sets[0].rows.len() as f64;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">IOPS of one core, relative to SPDK</text>
<text x="12" y="42" fill="#666">NVMe/TCP on loopback, driven by spdk_nvme_perf. Bars are medians; lines span all rounds.</text>
<text x="12" y="58" fill="#666">{settings}</text>
"##,
        bottom + 22.0
    );
    for (index, (set, colour)) in sets.iter().zip(COLOURS).enumerate() {
        let (left, title, mean) =
            (LEFT + 260.0 * index as f64, set.set.title(), set.mean_ratio(OURS));
        writeln!(svg, r#"<rect x="{left}" y="70" width="12" height="12" fill="{colour}"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="80">{title}: {mean:.2}× overall</text>"#, left + 17.0)?;
        for (number, row) in set.rows.iter().enumerate() {
            let top = TOP + pitch * number as f64 + BAR * index as f64;
            let ratio = row.ratio(OURS);
            let (median, (least, largest)) = (ratio.median(), ratio.range());
            let (length, from, to) = (median * scale, x(least), x(largest));
            writeln!(
                svg,
                r##"<rect x="{LEFT}" y="{top}" width="{length:.1}" height="{}" fill="{colour}"/><path d="M{from:.1} {}H{to:.1}" stroke="#222"/><text x="{:.1}" y="{}">{median:.2}</text>"##,
                BAR - 1.0,
                top + BAR / 2.0 - 0.5,
                to + 5.0,
                top + BAR - 3.0,
            )?;
        }
    }
    for (number, row) in sets[0].rows.iter().enumerate() {
        let (right, middle) = (LEFT - 8.0, TOP + pitch * number as f64 + (pitch - GAP) / 2.0 + 4.0);
        writeln!(svg, r#"<text x="{right}" y="{middle}" text-anchor="end">{}</text>"#, row.cell)?;
    }
    let (level, above, below) = (x(1.0), TOP - 5.0, bottom + 12.0);
    writeln!(
        svg,
        r##"<path d="M{level:.1} {above}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>"##
    )?;
    writeln!(svg, r#"<text x="{level:.1}" y="{below}" text-anchor="middle">SPDK</text></svg>"#)?;
    Ok(svg)
}
