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
    /// Each run is set against SPDK's in the same round.
    pub(super) fn ratio(&self, server: usize) -> Spread {
        self.ratio_of(server, |it| it.iops)
    }

    fn ratio_of(&self, server: usize, value: fn(&Sample) -> f64) -> Spread {
        let pairs = self.samples[server].iter().zip(&self.samples[SPDK]);
        pairs.map(|(own, spdk)| value(own) / value(spdk)).collect()
    }

    fn median(&self, server: usize, value: fn(&Sample) -> f64) -> f64 {
        self.samples[server].iter().map(value).collect::<Spread>().median()
    }
}

impl Results {
    /// The geometric mean of the cells' median ratios.
    pub(super) fn mean_ratio(&self, server: usize) -> f64 {
        let logarithms = self.rows.iter().map(|row| row.ratio(server).median().ln());
        (logarithms.sum::<f64>() / self.rows.len() as f64).exp()
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let compared = OURS..self.servers.len();
        write!(f, "| {} | kIOPS |", self.set.title())?;
        self.servers[OURS..].iter().try_for_each(|name| write!(f, " {name} over SPDK |"))?;
        writeln!(
            f,
            " p99, µs | Its ratio | CPU per I/O, µs |\n{}|",
            "|---".repeat(5 + compared.len())
        )?;
        for row in &self.rows {
            let pair = |digits: usize, value| {
                let [ours, spdk] = [OURS, SPDK].map(|server| row.median(server, value));
                format!("{ours:.digits$} / {spdk:.digits$}")
            };
            write!(f, "| {} | {} |", row.cell, pair(1, |it| it.iops / 1000.0))?;
            compared.clone().try_for_each(|server| write!(f, " {:.2} |", row.ratio(server)))?;
            let p99 = |it: &Sample| it.p99_micros;
            write!(f, " {} | {:.2} |", pair(0, p99), row.ratio_of(OURS, p99).median())?;
            writeln!(f, " {} |", pair(1, |it| it.cpu_micros))?;
        }
        write!(f, "| Geometric mean | |")?;
        compared
            .clone()
            .try_for_each(|server| write!(f, " **{:.2}** |", self.mean_ratio(server)))?;
        writeln!(f, " | | |")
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
