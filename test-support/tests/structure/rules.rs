//! Each rule returns its violations, in words.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::source::Crate;

/// Reports the shortest cycle through each module that is in one.
pub(crate) fn cycles(source: &Crate) -> Vec<String> {
    let mut cycles = BTreeSet::new();
    for mut cycle in source.modules.iter().filter_map(|it| shortest_cycle(source, it)) {
        let first = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap();
        cycle.rotate_left(first);
        cycles.insert(cycle);
    }
    let describe = |cycle: Vec<&String>| {
        let steps = cycle.iter().zip(cycle.iter().cycle().skip(1)).map(|(&from, &to)| {
            format!("\n  {}: `{from}` imports `{to}`", source.imports[from][to])
        });
        format!("an import cycle:{}", String::from_iter(steps))
    };
    cycles.into_iter().map(describe).collect()
}

fn shortest_cycle<'a>(source: &'a Crate, start: &'a String) -> Option<Vec<&'a String>> {
    let (mut paths, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(path) = paths.pop_front() {
        for next in source.imports.get(*path.last()?).into_iter().flat_map(BTreeMap::keys) {
            if next == start {
                return Some(path);
            }
            if seen.insert(next) {
                paths.push_back([&path[..], &[next]].concat());
            }
        }
    }
    None
}

pub(crate) fn layers(source: &Crate, table: &[&[&str]]) -> Vec<String> {
    let layer = |module: &str| table.iter().position(|row| row.contains(&module));
    let mut violations = Vec::new();
    for module in source.modules.iter().filter(|it| layer(it).is_none()) {
        violations.push(format!("the module `{module}` is not in the table of layers"));
    }
    for name in table.concat().into_iter().filter(|&it| !source.modules.contains(it)) {
        violations.push(format!("the table of layers has `{name}`, which is no module"));
    }
    for (from, imports) in &source.imports {
        for (to, location) in imports {
            if layer(from).is_some() && layer(to) > layer(from) {
                violations.push(format!("{location}: `{from}` imports `{to}`, a later layer"));
            }
        }
    }
    violations
}

pub(crate) fn hidden_items<'a>(
    crates: impl IntoIterator<Item = &'a Crate>,
    limit: usize,
) -> Vec<String> {
    let items = Vec::from_iter(crates.into_iter().flat_map(|it| &it.hidden_items));
    let count = items.len();
    let describe = |item| format!("{item}: one of {count} hidden items, where {limit} are allowed");
    items.into_iter().filter(|_| count > limit).map(describe).collect()
}

pub(crate) fn thread_locals(source: &Crate) -> Vec<String> {
    source.thread_locals.iter().map(|location| format!("{location}: a thread-local")).collect()
}

pub(crate) fn foreign_files(source: &Crate) -> Vec<String> {
    let mut violations = Vec::new();
    for (location, file) in &source.included {
        let file = file.canonicalize().unwrap();
        if !file.starts_with(&source.folder) {
            violations.push(format!("{location}: {} is outside the crate", file.display()));
        }
    }
    violations
}
