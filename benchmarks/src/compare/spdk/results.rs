//! The samples of a set, and their table.

use std::fmt;

use super::cell::{Cell, Set};
use super::perf::Sample;
use crate::spread::Spread;

/// Where SPDK and our server are among a set's servers. Any others follow.
pub(super) const SPDK: usize = 0;
pub(super) const OURS: usize = 1;

pub(super) struct Results {
    pub(super) set: Set,
    pub(super) servers: Vec<String>,
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    pub(super) cell: Cell,
    /// By server, and then by round.
    pub(super) samples: Vec<Vec<Sample>>,
}

impl Row {
    /// The IOPS of `server` over SPDK's.
    pub(super) fn ratio(&self, server: usize) -> Spread {
        self.ratio_of(server, SPDK, |it| it.iops)
    }

    /// Each run is set against the other's in the same round.
    fn ratio_of(&self, server: usize, other: usize, value: fn(&Sample) -> f64) -> Spread {
        let pairs = self.samples[server].iter().zip(&self.samples[other]);
        pairs.map(|(own, other)| value(own) / value(other)).collect()
    }

    fn median(&self, server: usize, value: fn(&Sample) -> f64) -> f64 {
        self.samples[server].iter().map(value).collect::<Spread>().median()
    }
}

impl Results {
    /// The geometric mean of the cells' median ratios to SPDK.
    pub(super) fn mean_ratio(&self, server: usize) -> f64 {
        self.mean(|row| row.ratio(server))
    }

    fn mean(&self, ratio: impl Fn(&Row) -> Spread) -> f64 {
        let logarithms = self.rows.iter().map(|row| ratio(row).median().ln());
        (logarithms.sum::<f64>() / self.rows.len() as f64).exp()
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [iops, p99, cpu]: [fn(&Sample) -> f64; 3] =
            [|it| it.iops / 1000.0, |it| it.p99_micros, |it| it.cpu_micros];
        let mut ratios = vec![("Over SPDK".to_owned(), SPDK, iops)];
        for (server, name) in self.servers.iter().enumerate().skip(OURS + 1) {
            ratios.push((format!("Over {name}"), server, iops));
            ratios.push((format!("CPU over {name}"), server, cpu));
        }
        write!(f, "| {} | kIOPS | p99, µs | CPU per I/O, µs |", self.set.title())?;
        ratios.iter().try_for_each(|(title, ..)| write!(f, " {title} |"))?;
        writeln!(f, "\n{}|", "|---".repeat(4 + ratios.len()))?;
        for row in &self.rows {
            write!(f, "| {} |", row.cell)?;
            for (digits, value) in [(1, iops), (0, p99), (1, cpu)] {
                let [ours, spdk] = [OURS, SPDK].map(|server| row.median(server, value));
                write!(f, " {ours:.digits$} / {spdk:.digits$} |")?;
            }
            for &(_, other, value) in &ratios {
                write!(f, " {:.2} |", row.ratio_of(OURS, other, value))?;
            }
            writeln!(f)?;
        }
        write!(f, "| Geometric mean | | | |")?;
        for &(_, other, value) in &ratios {
            write!(f, " **{:.2}** |", self.mean(|row| row.ratio_of(OURS, other, value)))?;
        }
        writeln!(f)
    }
}

#[test]
fn the_mean_is_of_ratios_within_rounds() {
    let runs = |iops: [f64; 3]| iops.map(|iops| Sample { iops, p99_micros: 1.0, cpu_micros: 1.0 });
    let row = |spdk, ours| Row {
        cell: Set::Memory.cells()[0],
        samples: vec![runs(spdk).into(), runs(ours).into()],
    };
    let rows = vec![row([1.0, 10.0, 5.0], [8.0, 80.0, 5.0]), row([4.0; 3], [2.0; 3])];
    let results = Results { set: Set::Memory, servers: Vec::new(), rows };
    assert!((results.mean_ratio(OURS) - 2.0).abs() < 1e-9);
}
