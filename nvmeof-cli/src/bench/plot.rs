//! Small plots as SVG. Colours and fonts come from the page's style sheet.

const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 230.0;
const LEFT: f64 = 46.0;
const RIGHT: f64 = WIDTH - 8.0;
const TOP: f64 = 30.0;
const BOTTOM: f64 = HEIGHT - 40.0;

/// The vertical axis, which the plots of a row share.
pub(super) struct Axis {
    ticks: Vec<f64>,
    is_logarithmic: bool,
}

/// A value, and the range around it.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) value: f64,
    pub(super) low: f64,
    pub(super) high: f64,
}

/// All text is the program's own, and needs no escaping.
pub(super) struct Plot<'a> {
    pub(super) title: String,
    pub(super) x_name: &'a str,
    pub(super) x_labels: &'a [String],
    pub(super) axis: &'a Axis,
    /// For each target, a mark at each label.
    pub(super) series: Vec<Vec<Mark>>,
    /// What the links can carry.
    pub(super) ceilings: &'a [(String, f64)],
}

impl Axis {
    /// From zero, in round steps.
    pub(super) fn linear(most: f64) -> Self {
        let most = most.clamp(1e-3, 1e15);
        let power = 10f64.powf((most / 5.0).log10().floor());
        let step =
            [1.0, 2.0, 5.0].into_iter().find(|step| step * power * 5.0 >= most).unwrap_or(10.0)
                * power;
        let ticks = (0..=(most / step).ceil() as u32).map(|index| f64::from(index) * step);
        Self { ticks: ticks.collect(), is_logarithmic: false }
    }

    pub(super) fn logarithmic(least: f64, most: f64) -> Self {
        let first = least.clamp(0.1, 1e9).log10().floor() as i32;
        let last = (most.clamp(0.1, 1e10).log10().ceil() as i32).max(first + 1);
        Self {
            ticks: (first..=last).map(|power| 10f64.powi(power)).collect(),
            is_logarithmic: true,
        }
    }

    fn y(&self, value: f64) -> f64 {
        let (first, last) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        let value = value.max(first).min(last);
        let share =
            if self.is_logarithmic { (value / first).log(last / first) } else { value / last };
        BOTTOM - share * (BOTTOM - TOP)
    }
}

/// Like `0.5`, `250` or `1.2M`.
fn short(value: f64) -> String {
    let (scale, suffix) = match value {
        1e6.. => (1e6, "M"),
        1e3.. => (1e3, "k"),
        _ => (1.0, ""),
    };
    let text = format!("{:.1$}", value / scale, if value < 1.0 { 4 } else { 2 });
    format!("{}{suffix}", text.trim_end_matches('0').trim_end_matches('.'))
}

/// A target's symbol, so that colour is not all that tells them apart.
pub(super) fn symbol(target: usize, x: f64, y: f64) -> String {
    const SHAPES: [&str; 4] = [
        "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
        "m-3.6-3.6h7.2v7.2h-7.2z",
        "m0-5l4.8 8.4h-9.6z",
        "m0-5l5 5l-5 5l-5-5z",
    ];
    format!(r#"<path class="symbol" d="M{x:.1} {y:.1}{}"/>"#, SHAPES[target % SHAPES.len()])
}

impl Plot<'_> {
    pub(super) fn svg(&self) -> String {
        let (title, middle) = (&self.title, (LEFT + RIGHT) / 2.0);
        let mut svg = format!(
            r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}"><text class="title" x="{middle}" y="14">{title}</text>"#
        );
        for &tick in &self.axis.ticks {
            let (y, label) = (self.axis.y(tick), short(tick));
            svg += &format!(
                r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/><text class="y" x="{}" y="{:.1}">{label}</text>"#,
                LEFT - 6.0,
                y + 4.0
            );
        }
        // Every label would not fit.
        let stride = self.x_labels.len().div_ceil(6).max(1);
        for (index, label) in self.x_labels.iter().enumerate().step_by(stride) {
            svg +=
                &format!(r#"<text x="{:.1}" y="{}">{label}</text>"#, self.x(index), BOTTOM + 16.0);
        }
        svg += &format!(r#"<text x="{middle}" y="{}">{}</text>"#, BOTTOM + 33.0, self.x_name);
        for (label, value) in self.ceilings {
            let y = self.axis.y(*value);
            svg += &format!(r#"<path class="ceiling" d="M{LEFT} {y:.1}H{RIGHT}"/>"#);
            if !label.is_empty() {
                svg += &format!(
                    r#"<text class="limit" x="{}" y="{:.1}">{label}</text>"#,
                    LEFT + 2.0,
                    y - 4.0
                );
            }
        }
        for (target, marks) in self.series.iter().enumerate() {
            let shapes = match marks[..] {
                [only] => self.bar(target, only),
                _ => self.line(target, marks),
            };
            svg += &format!(r#"<g class="t{target}">{shapes}</g>"#);
        }
        svg + "</svg>\n"
    }

    fn x(&self, index: usize) -> f64 {
        LEFT + (index as f64 + 0.5) * (RIGHT - LEFT) / self.x_labels.len() as f64
    }

    fn whisker(&self, x: f64, mark: Mark) -> String {
        let (low, high) = (self.axis.y(mark.low), self.axis.y(mark.high));
        if low - high < 1.0 {
            return String::new();
        }
        format!(r#"<path class="range" d="M{x:.1} {low:.1}h3h-6h3V{high:.1}h3h-6"/>"#)
    }

    fn line(&self, target: usize, marks: &[Mark]) -> String {
        // Side by side, equal values do not hide each other.
        let shift = (target as f64 - (self.series.len() - 1) as f64 / 2.0) * 4.0;
        let (mut points, mut shapes) = (String::new(), String::new());
        for (index, &mark) in marks.iter().enumerate() {
            let (x, y) = (self.x(index) + shift, self.axis.y(mark.value));
            points += &format!("{x:.1},{y:.1} ");
            shapes += &(self.whisker(x, mark) + &symbol(target, x, y));
        }
        format!(r#"<polyline points="{}"/>{shapes}"#, points.trim_end())
    }

    fn bar(&self, target: usize, mark: Mark) -> String {
        let count = self.series.len() as f64;
        let room = ((RIGHT - LEFT) / count).min(64.0);
        let (x, y) =
            (self.x(0) + (target as f64 - (count - 1.0) / 2.0) * room, self.axis.y(mark.value));
        format!(
            r#"<rect x="{:.1}" y="{y:.1}" width="{:.1}" height="{:.1}"/>{}{}"#,
            x - room * 0.35,
            room * 0.7,
            BOTTOM - y,
            self.whisker(x, mark),
            symbol(target, x, y)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_cover_their_values_in_round_steps() {
        let labels = |axis: Axis| axis.ticks.into_iter().map(short).collect::<Vec<_>>().join(" ");
        assert_eq!(labels(Axis::linear(1177.0)), "0 500 1k 1.5k");
        assert_eq!(labels(Axis::linear(0.35)), "0 0.1 0.2 0.3 0.4");
        assert_eq!(labels(Axis::logarithmic(23.0, 4100.0)), "10 100 1k 10k");
        for axis in [Axis::linear(0.0), Axis::logarithmic(0.0, 0.0), Axis::logarithmic(10.0, 10.0)]
        {
            assert_eq!(axis.y(0.0), BOTTOM);
            assert_eq!(axis.y(f64::INFINITY), TOP);
        }
    }
}
