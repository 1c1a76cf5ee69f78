//! Seeded runs of hosts, an operator, a faulty disk and power cuts, checked against a ledger.
//!
//! `NVMEOF_SEEDS=0..5000` runs other seeds than the usual few.

mod host;
mod ledger;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use nvme_proto::Status;
use nvmeof_target::{AnaGroup, AnaState, Hosts, NamespaceConfig};
use nvmeof_transport::memory::MemoryFabric;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::host::Host;
use self::ledger::Ledger;
use crate::model::Model;
use crate::rig::{Rig, address, host_nqn, simulate};

const BLOCKS: usize = 12;
const HOSTS: usize = 4;
/// Enough for every kind of event to occur.
const USUAL_SEEDS: usize = 24;

/// What happened, with the time and the ledger's clock.
type Trace = Vec<(Duration, u64, &'static str)>;

/// What all share from power-on to the power cut.
struct World {
    fabric: MemoryFabric,
    ledger: RefCell<Ledger>,
    /// Keeps the values that are written apart from those of earlier runs.
    first_value: u64,
    clock: Cell<u64>,
    started: Instant,
    trace: RefCell<Trace>,
    is_ending: Cell<bool>,
}

impl World {
    fn tick(&self) -> u64 {
        self.clock.set(self.clock.get() + 1);
        self.clock.get()
    }

    fn note(&self, event: &'static str) {
        self.trace.borrow_mut().push((self.started.elapsed(), self.clock.get(), event));
    }
}

/// Changes one thing for a while, and changes it back.
async fn disturb(rig: &mut Rig, model: &Model, chance: &mut Rng) -> &'static str {
    let (normal, port) = (rig.config.clone(), chance.usize(..2));
    let mut config = normal.clone();
    let subsystem = &mut config.subsystems[0];
    let event = match chance.u8(..60) {
        0 => {
            model.state().flush_error = Some(ErrorKind::Other);
            "syncs begin to fail"
        }
        draw => match draw % 7 {
            0 => {
                rig.fabric.cut(address(port));
                "cable pulled"
            }
            1 => {
                config.ports.remove(port);
                "port removed"
            }
            2 => {
                config.ports[port].ana.insert(AnaGroup::FIRST, AnaState::INACCESSIBLE);
                "path inaccessible"
            }
            3 => {
                subsystem.namespaces[0].read_only = true;
                "made read-only"
            }
            4 => {
                subsystem.namespaces.clear();
                "namespace removed"
            }
            5 => {
                subsystem.hosts = Hosts::Only((1..HOSTS).map(host_nqn).collect());
                "host banned"
            }
            _ => {
                rig.fabric.hold(address(port));
                "data held back"
            }
        },
    };
    rig.change(|it| *it = config).await;
    sleep(Duration::from_millis(chance.u64(..40))).await;
    rig.fabric.release(address(port));
    rig.change(|it| *it = normal).await;
    event
}

/// Runs a target on a disk that holds `values` until the power fails, and leaves what survives.
async fn run_until_power_cut(values: &mut Vec<u64>, boot: u64, chance: &mut Rng) -> Trace {
    let model = Model::holding(values);
    model.state().chance = Some(chance.fork());
    let fabric = MemoryFabric::with_seed(chance.u64(..));
    let namespaces = [NamespaceConfig::new(model.backend())];
    let mut rig = Rig::start(fabric.clone(), namespaces, None).await.unwrap();
    let world = Rc::new(World {
        fabric,
        ledger: RefCell::new(Ledger::new(values)),
        first_value: boot * 1_000_000,
        clock: Cell::new(0),
        started: Instant::now(),
        trace: RefCell::default(),
        is_ending: Cell::new(false),
    });
    let mut hosts = JoinSet::new();
    for number in 0..HOSTS {
        hosts.spawn_local(Host::new(Rc::clone(&world), chance.fork()).run(number));
    }
    for _ in 0..5 {
        sleep(Duration::from_millis(chance.u64(..100))).await;
        // A removal flushes, and reports the failure.
        if model.state().flush_error.is_none() {
            world.note(disturb(&mut rig, &model, chance).await);
        }
    }
    sleep(Duration::from_millis(chance.u64(..200))).await;
    if chance.bool() {
        // With nothing left to break its connection, a command that never ends times out.
        world.is_ending.set(true);
        hosts.join_all().await;
        world.note("power cut while idle");
    } else {
        world.note("power cut under load");
    }

    *values = (0..BLOCKS as u64).map(|lba| model.durable_value(lba)).collect();
    if (0..).zip(&*values).any(|(lba, &value)| model.value(lba) != value) {
        world.note("unflushed write dropped");
    }
    world.ledger.borrow().check_reads();
    world.ledger.borrow().check_after_power_cut(values);
    world.trace.take()
}

fn run(seed: u64) -> Trace {
    let boots = || {
        let (mut chance, mut values) = (Rng::with_seed(seed), vec![0; BLOCKS]);
        let boot = |boot| simulate(run_until_power_cut(&mut values, boot, &mut chance));
        (1..=2).flat_map(boot).collect()
    };
    catch_unwind(boots).unwrap_or_else(|_| panic!("failed: NVMEOF_SEEDS={seed}..{}", seed + 1))
}

#[test]
fn no_durable_write_is_lost_and_every_command_ends_once() {
    let setting = std::env::var("NVMEOF_SEEDS").unwrap_or(format!("0..{USUAL_SEEDS}"));
    let (first, end) = setting.split_once("..").expect("NVMEOF_SEEDS is a range such as 0..5000");
    let seeds = first.parse().unwrap()..end.parse::<u64>().unwrap();
    let seen: BTreeSet<_> = seeds.clone().flat_map(run).map(|(_, _, event)| event).collect();

    let events = [
        "cable pulled",
        "connection lost or refused",
        "data held back",
        "flush succeeds",
        "fused pair matches",
        "host banned",
        "host closes",
        "host falls silent",
        "made read-only",
        "namespace removed",
        "path inaccessible",
        "port removed",
        "power cut under load",
        "power cut while idle",
        "syncs begin to fail",
        "unflushed write dropped",
        "write without an answer",
    ];
    let statuses = [
        Status::SUCCESS,
        Status::ABORTED_FAILED_FUSED,
        Status::ANA_INACCESSIBLE,
        Status::COMPARE_FAILURE,
        Status::INTERNAL_PATH_ERROR,
        Status::INVALID_NAMESPACE,
        Status::NAMESPACE_WRITE_PROTECTED,
        Status::UNRECOVERED_READ_ERROR,
        Status::WRITE_FAULT,
    ];
    let expected = events.into_iter().chain(statuses.map(|it| it.name().unwrap())).collect();
    assert!(seen.is_subset(&expected), "{seen:?}");
    assert!(seeds.count() < USUAL_SEEDS || seen == expected, "{seen:?}");
}

#[test]
fn a_seed_gives_the_same_run_twice() {
    for seed in 0..3 {
        assert!(run(seed) == run(seed), "seed {seed}");
    }
    assert!(run(0) != run(1));
}
