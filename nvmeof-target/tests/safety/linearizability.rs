//! Recorded histories of reads, writes and fused pairs on one block, and a checker for them.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;

use nvme_proto::{Lba, Status};
use nvmeof_host::Namespace;
use tokio::task::JoinSet;

use crate::commands::{filled, value_of};
use crate::model::Model;
use crate::rig::{Rig, engines, file, memory, on_threads, simulate};

#[derive(Clone, Copy, Debug)]
enum Action {
    Read(u64),
    Write(u64),
    Swap { from: u64, to: u64 },
    Miscompare(u64),
}

impl Action {
    /// The block's next value, if this can happen while it holds `value`.
    fn apply(self, value: u64) -> Option<u64> {
        match self {
            Self::Read(seen) => (seen == value).then_some(value),
            Self::Write(new) => Some(new),
            Self::Swap { from, to } => (from == value).then_some(to),
            Self::Miscompare(expected) => (expected != value).then_some(value),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Operation {
    called: u64,
    returned: u64,
    action: Action,
}

/// Whether the hosts' operations can be put in one order that keeps to real time and explains
/// every result. It tries all such orders, and visits no state twice.
fn is_linearizable(hosts: &[Vec<Operation>]) -> bool {
    let mut visited = HashSet::new();
    let mut open = vec![(vec![0; hosts.len()], 0)];
    while let Some((done, value)) = open.pop() {
        let next =
            || (0..hosts.len()).filter_map(|host| Some((host, hosts[host].get(done[host])?)));
        let Some(first_return) = next().map(|(_, it)| it.returned).min() else { return true };
        for (host, operation) in next().filter(|(_, it)| it.called < first_return) {
            let Some(value) = operation.action.apply(value) else { continue };
            let mut done = done.clone();
            done[host] += 1;
            if visited.insert((done.clone(), value)) {
                open.push((done, value));
            }
        }
    }
    false
}

async fn act(host: u64, disk: Namespace, clock: Rc<Cell<u64>>) -> Vec<Operation> {
    let tick = || clock.replace(clock.get() + 1);
    let (mut chance, mut known, mut history) = (fastrand::Rng::with_seed(host), 0, Vec::new());
    for step in 1..=150 {
        let (called, new) = (tick(), host << 32 | step);
        let action = match chance.u8(..10) {
            0 => disk.write(Lba(0), &filled(new, 1)).await.map(|()| Action::Write(new)),
            1..5 => disk.read(Lba(0), 1).await.map(|data| Action::Read(value_of(&data))),
            _ => match disk.compare_and_write(Lba(0), &filled(known, 1), &filled(new, 1)).await {
                Err(error) if error.status().map(Status::code) == Some(Status::COMPARE_FAILURE) => {
                    Ok(Action::Miscompare(known))
                }
                outcome => outcome.map(|()| Action::Swap { from: known, to: new }),
            },
        };
        let action = action.unwrap();
        if let Action::Read(value) | Action::Write(value) | Action::Swap { to: value, .. } = action
        {
            known = value;
        }
        history.push(Operation { called, returned: tick(), action });
    }
    history
}

/// The history of eight hosts that take turns over `rigs`.
async fn record(rigs: &[Rig]) -> Vec<Vec<Operation>> {
    let mut hosts = Vec::new();
    for host in 0..8 {
        hosts.push(rigs[host % rigs.len()].host(host, 0).await);
    }
    let (clock, mut tasks) = (Rc::default(), JoinSet::new());
    for (number, host) in (0..).zip(&hosts) {
        tasks.spawn_local(act(number, host.disk.clone(), Rc::clone(&clock)));
    }
    let history = tasks.join_all().await;
    let has = |is: fn(Action) -> bool| history.iter().flatten().any(|it| is(it.action));
    assert!(has(|it| matches!(it, Action::Swap { .. })));
    assert!(has(|it| matches!(it, Action::Miscompare(_))));
    history
}

#[test]
fn histories_through_one_target_are_linearizable() {
    let check = async |backend| {
        let rigs = [Rig::new(backend).await];
        assert!(is_linearizable(&record(&rigs).await));
        let [rig] = rigs;
        rig.target.shutdown().await.unwrap();
    };
    simulate(check(Model::new().backend()));
    on_threads(async {
        check(memory()).await;
        let directory = tempfile::tempdir().unwrap();
        for engine in engines(directory.path()) {
            check(file(&directory.path().join(engine.to_string()), engine)).await;
        }
    });
}

#[test]
fn a_history_through_two_targets_that_share_no_lock_is_not() {
    simulate(async {
        let backend = Model::new().backend();
        let rigs = [Rig::new(backend.clone()).await, Rig::new(backend).await];
        assert!(!is_linearizable(&record(&rigs).await));
    });
}

#[test]
fn the_checker_keeps_to_real_time() {
    let at = |called, returned, action| vec![Operation { called, returned, action }];
    assert!(is_linearizable(&[at(0, 2, Action::Write(1)), at(1, 3, Action::Read(0))]));
    assert!(!is_linearizable(&[at(0, 1, Action::Write(1)), at(2, 3, Action::Read(0))]));
    let swap = |to| Action::Swap { from: 0, to };
    assert!(!is_linearizable(&[at(0, 2, swap(1)), at(1, 3, swap(2))]));
}
