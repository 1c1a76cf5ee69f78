//! Discovery Information Management on a whole target, watched by a host.
//!
//! A refused command changes neither log, a log that changes has a higher generation and sends its
//! host a notice, and entries go once their sender has.

use std::time::Duration;

use nvme_proto::admin::AdminCommand;
use nvme_proto::event::AsyncEvent;
use nvmeof_cdc::Central;
use nvmeof_discovery::{HostLog, Log};
use nvmeof_transport::memory::MemoryFabric;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::world::*;
use crate::input::{Input, Script};
use crate::rig::command::Command;
use crate::rig::queue::{Queue, collect};
use crate::rig::samples::{DISCOVERY, event_request, log, set_feature};
use crate::rig::{LOOP, Rig, SUBSYSTEM, nqn};

/// Room for every entry that the limits allow, in the extended form.
const LOG_SIZE: usize = 12 << 10;
const EXTENDED: u32 = 1 << 8;
const KEEP_ALIVE_TIMER: u8 = 0xf;
/// Entries expire only during a step that waits this long.
const LONG_WAIT: Duration = Duration::from_secs(500);

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Manage,
    Reconnect,
    Wait,
    SetPolicy,
    Send,
}

use Step::*;
const STEPS: &[Step] = &[Manage, Reconnect, Wait, SetPolicy, Send];

/// A discovery controller that outlasts the run.
async fn connect(fabric: &MemoryFabric, rig: &mut Rig, host: usize) -> Queue {
    let (mut queue, _) = Queue::admin(fabric, rig, host, DISCOVERY).await;
    queue.call(set_feature(KEEP_ALIVE_TIMER.into(), 1 << 30), &mut rig.model).await;
    queue
}

struct Watcher {
    queue: Queue,
    logs: (Log, HostLog),
}

impl Watcher {
    async fn start(fabric: &MemoryFabric, rig: &mut Rig) -> Self {
        let mut queue = connect(fabric, rig, 0).await;
        queue.call(set_feature(0xb, 1 << 31), &mut rig.model).await;
        queue.send(event_request(), &mut rig.model);
        let mut watcher = Self { queue, logs: Default::default() };
        watcher.logs = watcher.read(rig).await;
        watcher
    }

    async fn read(&mut self, rig: &mut Rig) -> (Log, HostLog) {
        let mut page = async |id: u32| {
            let answer = self.queue.call(log(id | EXTENDED, LOG_SIZE), &mut rig.model).await;
            answer.filter(|answer| answer.is_success()).expect("the log is readable").data
        };
        let log = Log::parse(&page(0x70).await).expect("the log is valid");
        (log, HostLog::parse(&page(0x71).await).expect("the host log is valid"))
    }

    /// Reads the logs again, and says whether they have changed.
    async fn look(&mut self, rig: &mut Rig) -> bool {
        let queue = std::slice::from_mut(&mut self.queue);
        let notices = collect(queue, &mut rig.model, Duration::from_secs(1)).await;
        let (old, new) = (self.logs.clone(), self.read(rig).await);
        if new.0.entries != old.0.entries {
            assert!(new.0.generation > old.0.generation, "the log changed within a generation");
        }
        assert!(new.1.entries == old.1.entries || new.1.generation > old.1.generation);
        let is_notice = |dword| dword == AsyncEvent::DISCOVERY_CHANGED.0;
        let was_told = notices.iter().any(|it| is_notice(it.completion.dword0()));
        assert!(was_told || new.0.entries == old.0.entries, "a host was not told of a change");
        if !notices.is_empty() {
            self.queue.send(event_request(), &mut rig.model);
        }
        self.logs = new;
        self.logs != old
    }
}

pub(super) async fn run(mut input: Input<'_>) -> bool {
    let lasting = |choices| {
        let mut policy = policy(choices);
        policy.expiry = LONG_WAIT / 2;
        policy
    };
    let (fabric, mut in_force) = (MemoryFabric::new(), lasting(0));
    let central = Central::new(in_force.clone());
    spawn_local(central.clone().run());
    let directory = central.clone();
    let mut rig =
        Rig::start(fabric.clone(), LOOP, |it| it.discovery.directory = Some(directory)).await;
    let mut watcher = Watcher::start(&fabric, &mut rig).await;
    let own_entries = watcher.logs.0.entries.clone();
    let mut senders = Vec::new();
    for host in 0..2 {
        senders.push(connect(&fabric, &mut rig, host).await);
    }

    let mut any_succeeded = false;
    while let Some(step) = input.step(STEPS) {
        let (host, mut is_refused) = (input.below(2), false);
        match step {
            Manage => {
                let (task, data) = registration(&mut input, PEERS[host]);
                let command = Command::from(AdminCommand::DiscoveryInformation(task).emit());
                let answer = senders[host].call(command.data(data), &mut rig.model).await;
                any_succeeded |= answer.as_ref().is_some_and(|it| it.is_success());
                is_refused = answer.is_some_and(|it| !it.is_success());
            }
            Reconnect => senders[host] = connect(&fabric, &mut rig, host).await,
            Wait => sleep(LONG_WAIT).await,
            SetPolicy => {
                in_force = lasting(input.byte());
                central.set_policy(in_force.clone());
            }
            // A keep-alive timeout would end the sender in the middle of a later step.
            Send => match input.command() {
                command
                    if command.entry.opcode().0 == 0x09
                        && command.entry.cdw10() as u8 == KEEP_ALIVE_TIMER => {}
                command => _ = senders[host].send(command, &mut rig.model),
            },
        }
        let has_changed = watcher.look(&mut rig).await;
        assert!(!(is_refused && has_changed), "a refused registration changed a log");
        for entry in watcher.logs.0.entries.iter().filter(|entry| !own_entries.contains(entry)) {
            let is_own = entry.nqn.as_str() == SUBSYSTEM;
            assert!(
                is_own || is_zoned(&in_force, &nqn(PEERS[0]), &entry.nqn),
                "{entry:?} is shown"
            );
        }
    }

    drop(senders);
    sleep(LONG_WAIT).await;
    watcher.look(&mut rig).await;
    assert!(central.registrants().is_empty(), "entries outlived their sender");
    assert_eq!((&watcher.logs.0.entries, watcher.logs.1.entries.len()), (&own_entries, 0));
    drop(watcher);
    rig.finish().await;
    any_succeeded
}

pub(super) fn seeds(start: &Script) -> Vec<Script> {
    let on = |script: Script, step, peer| script.step(STEPS, step).byte(peer);
    let mut seeds = Vec::new();
    for run in runs() {
        let all =
            |script, peer| run.iter().fold(script, |it, one| on(it, Manage, peer).array(&one.0));
        seeds.push(on(all(all(start.clone(), 0), 1), SetPolicy, 0).byte(0b1000));
        let asked = on(all(start.clone(), 0), Send, 1).command(&log(0x70, 4096));
        seeds.push(on(on(asked, Reconnect, 0), Wait, 0));
    }
    seeds
}
