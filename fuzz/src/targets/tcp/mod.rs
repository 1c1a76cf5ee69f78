//! Whole NVMe/TCP connections to a real target, over pipes in memory.
//!
//! Every PDU of the target is valid. A host that keeps the rules, however it splits and orders its
//! PDUs, is never terminated and gets one answer to each command, with the right data. Data with a
//! wrong digest never reaches a disk. Whatever is sent, all buffers come back.

mod peer;

use nvmeof_fabrics::tcp::{Alignment, Digests, IcRequest};
use nvmeof_tcp::PipeFabric;
use tokio::time::sleep;

use self::peer::{Carriage, Peer};
use crate::Target;
use crate::input::{Input, Script};
use crate::rig::command::Command;
use crate::rig::samples::*;
use crate::rig::{PATIENCE, Rig, SUBSYSTEM, settle, simulate};

pub const TARGET: Target = Target { name: "tcp", run, seeds, heap_limit: 48 << 20 };

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Queues a command.
    Submit,
    /// Queues data for an R2T.
    Data,
    /// Sends all that is queued.
    Flush,
    /// Sends a few bytes of it.
    Trickle,
    Damage,
    SetReading,
    Wait,
    ShutDown,
}

use Step::*;
const STEPS: &[Step] = &[Submit, Data, Flush, Trickle, Damage, SetReading, Wait, ShutDown];
const CARRIAGES: &[Carriage] = &[Carriage::InCapsule, Carriage::Requested, Carriage::Spoiled];

/// A command that is unanswered after this many exchanges never will be.
const ROUNDS: usize = 1000;

const ADMIN: u8 = 0;
const IO: u8 = 1;
/// It starts with its ICReq unsent.
const FRESH: u8 = 2;

fn run(bytes: &[u8]) -> bool {
    simulate(async {
        let mut input = Input::new(bytes);
        let fabric = PipeFabric::default();
        let mut rig = Rig::start(fabric.clone(), "tcp://127.0.0.1:4420", |_| {}).await;
        let mut peers = connect_peers(&fabric, &mut rig, &mut input).await;
        while let Some(step) = input.step(STEPS) {
            let (peer, model) = (&mut peers[input.below(3)], &mut rig.model);
            match step {
                Submit => {
                    let carriage = input.choice(CARRIAGES);
                    peer.command(input.command(), carriage, model);
                }
                Data => {
                    let (index, limit) = (input.byte().into(), 4 * (u32::from(input.u16()) + 1));
                    peer.data(index, limit, input.flag(), model);
                }
                Flush => exchange(std::slice::from_mut(peer), &mut rig).await,
                Trickle => {
                    peer.pump(input.byte().into(), model);
                    settle().await;
                }
                Damage => peer.damage(input.byte().into(), input.chunk(), model),
                SetReading => peer.is_reading = input.flag(),
                Wait => sleep(input.duration()).await,
                ShutDown => peer.socket.stream.shut_down(),
            }
        }

        peers.iter_mut().for_each(|peer| peer.is_reading = true);
        drain(&mut peers, &mut rig).await;
        let any_succeeded = peers.iter().any(|peer| peer.successes > 0);
        drop(peers);
        sleep(PATIENCE).await;
        rig.finish().await;
        any_succeeded
    })
}

async fn connect_peers(fabric: &PipeFabric, rig: &mut Rig, input: &mut Input<'_>) -> [Peer; 3] {
    let mut request = IcRequest::new(Digests::from_bits_truncate(input.byte()));
    request.alignment = Alignment::new(4 + 4 * input.below(32)).expect("it is in range");
    let without_flow_control = u32::from(input.flag()) << 18;
    let [mut admin, mut io, fresh] =
        [(); 3].map(|()| Peer::new(fabric.open(rig.address()).expect("it listens"), request));
    let controller = call(&mut admin, connect(0, SUBSYSTEM, DYNAMIC, 0), rig).await;
    call(&mut admin, configure(ENABLE), rig).await;
    let join = connect(0, SUBSYSTEM, controller as u16, 1);
    let attributes = join.entry.cdw11() | without_flow_control;
    call(&mut io, join.dword(11, attributes), rig).await;
    [admin, io, fresh]
}

/// Runs a command that has to succeed, and returns its result.
async fn call(peer: &mut Peer, command: Command, rig: &mut Rig) -> u32 {
    peer.command(command, Carriage::InCapsule, &mut rig.model);
    exchange(std::slice::from_mut(peer), rig).await;
    let completion = peer.last_completion.take().expect("a new connection gets an answer");
    assert_eq!(std::mem::take(&mut peer.successes), 1, "{completion:?}");
    completion.dword0()
}

/// Lets bytes move until none does.
async fn exchange(peers: &mut [Peer], rig: &mut Rig) {
    while peers.iter_mut().fold(false, |moved, it| moved | it.pump(usize::MAX, &mut rig.model)) {
        settle().await;
    }
}

/// Gives the target all the data that it asks for, until it has answered every command.
async fn drain(peers: &mut [Peer], rig: &mut Rig) {
    for _ in 0..ROUNDS {
        exchange(peers, rig).await;
        if peers.iter().all(Peer::is_settled) {
            return;
        }
        let mut was_asked = false;
        for peer in peers.iter_mut().filter(|peer| !peer.is_settled()) {
            while peer.data(0, u32::MAX, false, &mut rig.model) {
                was_asked = true;
            }
        }
        if !was_asked {
            sleep(PATIENCE).await;
        }
    }
    panic!("a command was never answered");
}

fn seeds() -> Vec<Vec<u8>> {
    let start = |digests, alignment, lean| Script::default().array(&[digests, alignment, lean]);
    let on = |script: Script, step, peer| script.step(STEPS, step).byte(peer);
    let submit = |script, peer, how, commands: &[Command]| {
        let one = |script, command| on(script, Submit, peer).step(CARRIAGES, how).command(command);
        commands.iter().fold(script, one)
    };
    let mut seeds = Vec::new();
    for commands in &admin_runs()[..2] {
        seeds.push(submit(start(3, 7, 0), ADMIN, Carriage::InCapsule, commands));
    }
    for commands in io_runs(1).iter().take(4).chain(&io_runs(2)) {
        seeds.push(submit(start(0, 0, 1), IO, Carriage::InCapsule, commands));
        let asked = on(submit(start(3, 0, 0), IO, Carriage::Requested, commands), Flush, IO);
        let part = on(asked, Data, IO).byte(0).u16(63).byte(0);
        seeds.push(on(part, Trickle, IO).byte(40));
    }
    let healthy = |digests| {
        on(submit(start(digests, 0, 0), IO, Carriage::InCapsule, &[read(1, 0, 1)]), Flush, IO)
    };
    let small = [write(1, 0, 1, 6)];
    seeds.push(submit(healthy(3), IO, Carriage::Spoiled, &small));
    for digests in [0, 3] {
        let asked = on(submit(healthy(digests), IO, Carriage::Requested, &small), Flush, IO);
        let data = |spoil| on(asked.clone(), Data, IO).byte(0).u16(63).byte(spoil);
        seeds.push(data(1));
        for offset in [0, 1, 3, 4, 8, 10, 12, 16] {
            seeds.push(on(data(0), Damage, IO).byte(offset).chunk(&[4]));
        }
        let queued = submit(healthy(digests), IO, Carriage::InCapsule, &small);
        seeds.push(on(queued, Damage, IO).byte(32).chunk(&[4]));
    }
    let deaf = on(healthy(0), SetReading, IO).byte(0);
    let unread = on(submit(deaf, IO, Carriage::InCapsule, &vec![read(1, 0, 256); 30]), Flush, IO);
    seeds.push(on(unread, Wait, IO).byte(90));
    let joining = [connect(0, SUBSYSTEM, 1, 2)];
    seeds.push(submit(start(1, 0, 0), FRESH, Carriage::Requested, &joining));
    seeds.push(on(healthy(0), Damage, FRESH).byte(8).chunk(&[0, 0, 1, 3]));
    seeds.push(on(on(healthy(0), Trickle, FRESH).byte(9), ShutDown, FRESH));
    seeds.into_iter().map(|script| script.0).collect()
}
