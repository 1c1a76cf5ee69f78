//! Any commands from two hosts, between reloads, stalls and lost connections.
//!
//! Each command is answered once, nothing succeeds before Connect, reads and compares agree with a
//! model of the disks, failed writes change nothing, and all buffers come back.

use std::time::Duration;

use nvmeof_target::{AnaGroup, AnaState, Hosts, Nsid};
use nvmeof_transport::memory::MemoryFabric;

use crate::Target;
use crate::input::{Input, Script};
use crate::rig::command::Command;
use crate::rig::queue::{Queue, collect};
use crate::rig::samples::*;
use crate::rig::{HOSTS, LOOP, PATIENCE, Rig, SUBSYSTEM, nqn, simulate};

pub const TARGET: Target = Target { name: "controller", run, seeds, heap_limit: 48 << 20 };

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Send,
    /// Sends, and lets the target answer.
    Call,
    Wait,
    Close,
    Reconnect,
    StallDisk,
    HoldData,
    Reload,
}

use Step::*;
const STEPS: &[Step] = &[Send, Call, Wait, Close, Reconnect, StallDisk, HoldData, Reload];

// The queues. Each host has an admin queue and, after it, an I/O queue.
const ADMIN: [u8; 2] = [0, 2];
const IO: [u8; 2] = [1, 3];
const OF_DISCOVERY: u8 = 4;
const UNCONNECTED: u8 = 5;
const QUEUES: usize = 6;

fn run(bytes: &[u8]) -> bool {
    simulate(async {
        let mut input = Input::new(bytes);
        let fabric = match input.byte() {
            0 => MemoryFabric::new(),
            seed => MemoryFabric::with_seed(seed.into()),
        };
        let mut rig = Rig::start(fabric.clone(), LOOP, |_| {}).await;
        let mut queues: [Queue; QUEUES] = Default::default();
        for pair in 0..QUEUES / 2 {
            reconnect(&fabric, &mut rig, &mut queues, pair).await;
        }

        let mut any_succeeded = false;
        let mut wait = async |queues: &mut [Queue], rig: &mut Rig, time| {
            let answers = collect(queues, &mut rig.model, time).await;
            any_succeeded |= answers.iter().any(|answer| answer.is_success());
        };
        while let Some(step) = input.step(STEPS) {
            match step {
                Send | Call => {
                    queues[input.below(QUEUES)].send(input.command(), &mut rig.model);
                    if step == Call {
                        wait(&mut queues, &mut rig, Duration::from_millis(5)).await;
                    }
                }
                Wait => wait(&mut queues, &mut rig, input.duration()).await,
                Close => queues[input.below(QUEUES)] = Queue::default(),
                Reconnect => {
                    reconnect(&fabric, &mut rig, &mut queues, input.below(QUEUES / 2)).await;
                }
                StallDisk => rig.slow_disk.stall(input.flag()),
                HoldData if input.flag() => fabric.hold(rig.address()),
                HoldData => fabric.release(rig.address()),
                Reload => {
                    // A reload waits for the I/O of what it removes.
                    rig.slow_disk.stall(false);
                    fabric.release(rig.address());
                    reload(&mut rig, input.byte()).await;
                }
            }
        }

        rig.slow_disk.stall(false);
        fabric.release(rig.address());
        wait(&mut queues, &mut rig, PATIENCE).await;
        queues.iter().for_each(Queue::assert_settled);
        drop(queues);
        rig.finish().await;
        any_succeeded
    })
}

async fn reconnect(fabric: &MemoryFabric, rig: &mut Rig, queues: &mut [Queue], pair: usize) {
    let is_host = pair < HOSTS.len();
    let (host, subsystem) = if is_host { (pair, SUBSYSTEM) } else { (0, DISCOVERY) };
    let (admin, controller) = Queue::admin(fabric, rig, host, subsystem).await;
    let mut second = Queue::open(fabric, rig, 1).await;
    if is_host {
        second.call(connect(host, subsystem, controller, 1), &mut rig.model).await;
    }
    (queues[2 * pair], queues[2 * pair + 1]) = (admin, second);
}

/// Applies the configuration that the bits of `choices` describe.
async fn reload(rig: &mut Rig, choices: u8) {
    let chosen = |bit: u8| choices >> bit & 1 == 1;
    let only_first = || Hosts::Only([nqn(HOSTS[0])].into());
    let mut config = rig.config.clone();
    let states =
        [AnaState::OPTIMIZED, AnaState::NON_OPTIMIZED, AnaState::INACCESSIBLE, AnaState::CHANGE];
    config.ports[0].ana.insert(AnaGroup::FIRST, states[usize::from(choices & 3)]);
    let subsystem = &mut config.subsystems[0];
    subsystem.namespaces[0].read_only = chosen(2);
    subsystem.namespaces[1].nsid = Some(Nsid(2));
    if chosen(3) {
        subsystem.namespaces[1].hosts = only_first();
    }
    if chosen(4) {
        subsystem.namespaces[1].ana_group = AnaGroup::LAST;
    }
    if chosen(5) {
        subsystem.hosts = only_first();
    }
    if chosen(6) {
        subsystem.namespaces.remove(usize::from(chosen(7)));
    }
    rig.target.apply(config).await.expect("the configuration is valid");
}

fn seeds() -> Vec<Vec<u8>> {
    let start = |seed| Script::default().byte(seed);
    let all = |script: Script, step, queue, commands: &[Command]| {
        commands
            .iter()
            .fold(script, |it, command| it.step(STEPS, step).byte(queue).command(command))
    };
    let mut seeds = Vec::new();
    for commands in admin_runs() {
        seeds.push(all(start(0), Call, ADMIN[0], &commands));
    }
    for commands in io_runs(1).iter().chain(&io_runs(2)) {
        seeds.push(all(all(start(0), Call, IO[0], commands), Call, IO[1], commands));
        seeds.push(all(all(start(7), Send, IO[0], commands), Send, IO[1], commands));
    }
    let discovery = [identify(1, 0), set_feature(0xb, 1 << 31), event_request(), log(0x70, 4096)];
    seeds.push(all(start(0), Call, OF_DISCOVERY, &discovery).step(STEPS, Reload).byte(1 << 5));
    let joining = [read(1, 0, 1), connect(0, SUBSYSTEM, 1, 2), write(1, 0, 1, 9)];
    seeds.push(all(start(0), Call, UNCONNECTED, &joining));
    let expiring = [connect(1, SUBSYSTEM, DYNAMIC, 0).dword(12, 1000), configure(ENABLE)];
    seeds.push(all(start(0), Call, UNCONNECTED, &expiring).step(STEPS, Wait).byte(50));

    let listening = [set_feature(0xb, 1 << 8 | 1 << 11), event_request(), event_request()];
    let reloaded = all(start(0), Call, ADMIN[1], &listening).step(STEPS, Reload).byte(0b1010);
    seeds.push(all(reloaded, Call, ADMIN[1], &[log(4, 4096), log(0xc, 4096)]));
    for obstacle in [StallDisk, HoldData] {
        let writes = vec![write(2, 0, 256, 1); 10];
        let blocked = all(start(3).step(STEPS, obstacle).byte(1), Call, IO[0], &writes);
        let aborted = all(blocked, Call, ADMIN[0], &[abort(1, 9)]);
        let waited = all(aborted, Call, IO[1], &writes[..2]).step(STEPS, Wait).byte(90);
        seeds.push(waited.step(STEPS, Close).byte(ADMIN[0]).step(STEPS, Reconnect).byte(0));
    }
    let holder = [reservation(0x0d, 2, 0, [0, 7]), reservation(0x11, 2, 1 << 8, [7, 0])];
    let rival = [reservation(0x0d, 2, 0, [0, 8]), reservation(0x11, 2, 1 << 8 | 2, [8, 7])];
    let preempted = all(all(start(0), Call, IO[0], &holder), Call, IO[1], &rival);
    seeds.push(all(preempted, Call, ADMIN[0], &[log(0x80, 64)]));
    seeds.into_iter().map(|script| script.0).collect()
}
