//! Measuring several targets, block sizes and depths, and setting the results side by side.

use serde::Serialize;

use super::link::Link;
use super::plan::Plan;
use super::report::Summary;
use super::{BenchArgs, Pattern, Point, run_once, with_disk};
use crate::Result;
use crate::machine::Machine;
use crate::machine::kernel::Destination;
use crate::output::{Report, fact};
use crate::remote::SubsystemArgs;
use crate::units::{show_size, show_throughput};

#[derive(Serialize)]
pub(super) struct Comparison {
    pub(super) pattern: Pattern,
    pub(super) queues: u16,
    pub(super) rounds: u16,
    pub(super) seconds_each: f64,
    pub(super) block_sizes: Vec<u64>,
    pub(super) depths: Vec<u16>,
    pub(super) targets: Vec<Target>,
    /// By block size, then depth, then target.
    pub(super) results: Vec<Case>,
}

#[derive(Serialize)]
pub(super) struct Target {
    pub(super) url: String,
    pub(super) nqn: String,
    pub(super) model: String,
    pub(super) link: Link,
}

/// One target at one point.
#[derive(Serialize)]
pub(super) struct Case {
    /// An index into the targets.
    pub(super) target: usize,
    /// A controller may allow less.
    pub(super) asked_depth: u16,
    /// The round with the median IOPS, or the slower of two.
    #[serde(flatten)]
    pub(super) summary: Summary,
    pub(super) iops_min: f64,
    pub(super) iops_max: f64,
}

pub(super) async fn run(args: &BenchArgs) -> Result<Comparison> {
    let (places, points) = (args.targets(), args.points());
    let links = places.iter().map(|place| link(args, place)).collect::<Result<Vec<_>>>()?;
    let steps = schedule(args.rounds().into(), points.len(), places.len());
    if steps.len() > 1 {
        for place in &places {
            rehearse(args, place, &points).await?;
        }
    }
    let mut rounds: Vec<Vec<Summary>> =
        (0..points.len() * places.len()).map(|_| Vec::new()).collect();
    for (number, &(point, target)) in (1..).zip(&steps) {
        let step =
            if steps.len() == 1 { String::new() } else { format!("{number}/{} ", steps.len()) };
        let summary = run_once(args, &places[target], points[point], &links[target], &step);
        rounds[point * places.len() + target].push(summary.await?);
    }
    let case = |(index, mut rounds): (usize, Vec<Summary>)| {
        rounds.sort_by(|a, b| a.iops.total_cmp(&b.iops));
        let (iops_min, iops_max) = (rounds[0].iops, rounds[rounds.len() - 1].iops);
        let summary = rounds.swap_remove((rounds.len() - 1) / 2);
        let (target, asked_depth) = (index % places.len(), points[index / places.len()].depth);
        Case { target, asked_depth, summary, iops_min, iops_max }
    };
    let results: Vec<_> = rounds.into_iter().enumerate().map(case).collect();
    let target = |(case, link): (&Case, Link)| {
        let Summary { url, nqn, model, .. } = &case.summary;
        Target { url: url.clone(), nqn: nqn.clone(), model: model.clone(), link }
    };
    Ok(Comparison {
        pattern: args.pattern,
        queues: args.queues,
        rounds: args.rounds(),
        seconds_each: args.time().as_secs_f64(),
        block_sizes: args.block_sizes(),
        depths: args.depths(),
        targets: results.iter().zip(links).map(target).collect(),
        results,
    })
}

fn link(args: &BenchArgs, place: &SubsystemArgs) -> Result<Link> {
    let url = place.remote.address;
    let destination = Destination::new(url, &place.remote.options()?);
    Ok(Link::find(&Machine::this(), url.transport(), &destination, args.queues, args.link_rate))
}

/// Refuses what a target cannot do, before anything is measured or written.
async fn rehearse(args: &BenchArgs, place: &SubsystemArgs, points: &[Point]) -> Result<()> {
    with_disk(args, place, async |_, controller, disk| {
        points.iter().try_for_each(|&point| Plan::new(args, point, disk, controller).map(drop))
    })
    .await
}

/// The order of measurements, as points and targets. Targets take turns at each point and at going
/// first, so that neither a drift in the machines nor a warmed cache favours one.
fn schedule(rounds: usize, points: usize, targets: usize) -> Vec<(usize, usize)> {
    let turns =
        |round, point| (0..targets).map(move |turn| (point, (round + point + turn) % targets));
    (0..rounds).flat_map(|round| (0..points).flat_map(move |point| turns(round, point))).collect()
}

pub(super) fn letter(target: usize) -> char {
    ('A'..='Z').nth(target).unwrap_or('?')
}

impl Case {
    /// Half the range of the rounds, as a percentage of the median.
    fn spread(&self) -> f64 {
        (self.iops_max - self.iops_min) / 2.0 / self.summary.iops * 100.0
    }

    pub(super) fn place(&self) -> String {
        format!("{}, depth {}", show_size(self.summary.block_size), self.summary.depth)
    }
}

impl Comparison {
    pub(super) fn workload(&self) -> String {
        let Self { queues, rounds, seconds_each, .. } = self;
        let queues = if *queues == 1 { "1 queue".to_owned() } else { format!("{queues} queues") };
        let rounds = if *rounds == 1 {
            "one run".to_owned()
        } else {
            format!("the median of {rounds} runs")
        };
        format!("{} on {queues}; each figure is {rounds} of {seconds_each} s", self.pattern)
    }

    pub(super) fn of(&self, target: usize) -> impl Iterator<Item = &Case> {
        self.results.iter().filter(move |case| case.target == target)
    }

    fn best(&self, target: usize, merit: impl Fn(&Summary) -> f64) -> Option<&Case> {
        self.of(target).max_by(|a, b| merit(&a.summary).total_cmp(&merit(&b.summary)))
    }

    /// A target's best figures: what each is, its value, and where it was measured.
    pub(super) fn records(&self, target: usize) -> Vec<(&'static str, String, String)> {
        let record = |name, merit: fn(&Summary) -> f64, show: fn(f64) -> String| {
            self.best(target, merit).map(|case| (name, show(merit(&case.summary)), case.place()))
        };
        let records = [
            record("throughput", |run| run.bytes_per_second, show_throughput),
            record("IOPS", |run| run.iops, |iops| format!("{iops:.0}")),
            record("p50 latency", |run| -run.latency_us.p50, |micros| format!("{:.1} us", -micros)),
        ];
        records.into_iter().flatten().collect()
    }

    /// How full the link was at most, and whether that made it the limit.
    pub(super) fn link_verdict(&self, target: usize) -> (String, bool) {
        let fullest = self.best(target, |run| run.link.utilization.unwrap_or(0.0));
        fullest.map_or_else(Default::default, |case| {
            (case.summary.link.to_string(), case.summary.link.is_limit)
        })
    }

    /// The names of the columns, and then a row for each case.
    pub(super) fn table(&self) -> Vec<Vec<String>> {
        type Cell<'a> = &'a dyn Fn(&Case, &Case) -> String;
        let is_compared = self.targets.len() > 1;
        let has_link = self.results.iter().any(|case| case.summary.link.utilization.is_some());
        let link = |case: &Case, _: &Case| {
            let usage = &case.summary.link;
            let mark = if usage.is_limit { "full, " } else { "" };
            usage.utilization.map_or("-".to_owned(), |share| format!("{mark}{:.0}%", share * 100.0))
        };
        let columns: [(&str, bool, Cell); 10] = [
            ("block", true, &|case, _| show_size(case.summary.block_size)),
            ("depth", true, &|case, _| case.summary.depth.to_string()),
            ("target", is_compared, &|case, _| letter(case.target).to_string()),
            ("IOPS", true, &|case, _| format!("{:.0}", case.summary.iops)),
            ("spread", self.rounds > 1, &|case, _| format!("{:.0}%", case.spread())),
            ("throughput", true, &|case, _| show_throughput(case.summary.bytes_per_second)),
            ("vs A", is_compared, &|case, first| match case.target {
                0 => String::new(),
                _ => format!("{:.2}x", case.summary.iops / first.summary.iops),
            }),
            ("p50 us", true, &|case, _| format!("{:.1}", case.summary.latency_us.p50)),
            ("p99 us", true, &|case, _| format!("{:.1}", case.summary.latency_us.p99)),
            ("link", has_link, &link),
        ];
        let columns = columns.iter().filter(|(_, is_shown, _)| *is_shown);
        let mut rows = vec![columns.clone().map(|(name, ..)| (*name).to_owned()).collect()];
        for cases in self.results.chunks(self.targets.len()) {
            let row = |case| columns.clone().map(|(.., cell)| cell(case, &cases[0])).collect();
            rows.extend(cases.iter().map(row));
        }
        rows
    }
}

impl Report for Comparison {
    fn lines(&self) -> Vec<String> {
        let (table, mut lines) = (self.table(), vec![self.workload(), String::new()]);
        let width = |column: usize| table.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let widths: Vec<_> = (0..table[0].len()).map(width).collect();
        let line = |row: &Vec<String>| {
            row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:>width$}")).collect()
        };
        lines.extend(table.iter().map(line));
        for (index, Target { url, nqn, .. }) in self.targets.iter().enumerate() {
            lines.extend([String::new(), format!("{}: {nqn} at {url}", letter(index))]);
            let best = |(name, value, place)| fact(name, format!("{value} at best ({place})"));
            lines.extend(self.records(index).into_iter().map(best));
            lines.push(fact("link", self.link_verdict(index).0));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_take_turns_and_rounds_are_far_apart() {
        let order = [(0, 0), (0, 1), (1, 1), (1, 0), (0, 1), (0, 0), (1, 0), (1, 1)];
        assert_eq!(schedule(2, 2, 2), order);
    }
}
