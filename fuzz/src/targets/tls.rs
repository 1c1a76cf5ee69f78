//! Our host and our target in TLS over loopback, with an attacker on the wire between them.
//!
//! However the stream is cut into pieces, every command succeeds. However it is changed, no read
//! returns wrong data and no disk gets any, and a host with another key is never let in.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use nvme_proto::QueueId;
use nvmeof_fabrics::TransportType;
use nvmeof_fabrics::psk::{ConfiguredKey, Derivation, IdentityVersion, Psk};
use nvmeof_target::security::HostConfig;
use nvmeof_target::{Address, TlsPolicy};
use nvmeof_tcp::Tcp;
use nvmeof_transport::host::QueueOptions;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::Target;
use crate::input::{Input, Script};
use crate::rig::queue::Queue;
use crate::rig::samples::*;
use crate::rig::{DEPTH, HOSTS, Rig, SUBSYSTEM, nqn, settle, simulate};

pub const TARGET: Target = Target { name: "tls", run, seeds, heap_limit: 48 << 20 };

#[derive(Clone, Copy, PartialEq)]
enum Attack {
    /// Lets the receiver see only so much at first.
    Pause,
    Flip,
    Insert,
    Remove,
    /// Sends the bytes before it again.
    Repeat,
    HangUp,
}

use Attack::*;
const ATTACKS: &[Attack] = &[Pause, Flip, Insert, Remove, Repeat, HangUp];

/// What happens to a stream after `gap` more of its bytes.
struct Event {
    gap: usize,
    attack: Attack,
    amount: usize,
    bytes: Vec<u8>,
}

fn run(bytes: &[u8]) -> bool {
    // The clock cannot wait for the kernel, so a late packet looks like a lost one. A fault repeats.
    for _ in 0..3 {
        let (has_succeeded, has_excuse) = simulate(attempt(Input::new(bytes)));
        if has_succeeded || has_excuse {
            return has_succeeded;
        }
    }
    panic!("a host with the right key failed although no byte was changed");
}

/// Says whether all commands succeeded, and whether they had cause not to.
async fn attempt(mut input: Input<'_>) -> (bool, bool) {
    let length = input.choice(&[32, 48]);
    let key = |byte| ConfiguredKey::new(&vec![byte; length]).expect("a valid length");
    let version = input.choice(&[IdentityVersion::V0, IdentityVersion::V1]);
    let (derivation, has_key) = (input.choice(Derivation::ALL), input.byte() != WRONG_KEY);
    let psk = key(has_key.into()).derive(&nqn(HOSTS[0]), &nqn(SUBSYSTEM), version, derivation);
    let (psk, blocks) = (psk.expect("short names"), 1 + input.below(80));
    // To and from the admin queue, and then the I/O queue.
    let mut plots: [Vec<Event>; 4] = Default::default();
    while let Some(attack) = input.step(ATTACKS) {
        let (stream, gap, amount) = (input.below(4), input.u16().into(), input.u16().into());
        plots[stream].push(Event { gap, attack, amount, bytes: input.chunk().to_vec() });
    }

    let mut rig = Rig::start(Tcp::default(), "tcp://127.0.0.1:0", |config| {
        config.ports[0].tls = TlsPolicy::Required;
        config.hosts.push(HostConfig::new(nqn(HOSTS[0])));
        config.hosts[0].tls_key = Some(key(1));
    })
    .await;
    let (has_struck, mut attackers) = (Rc::new(Cell::new(false)), JoinSet::new());
    let [first, second, third, fourth] = plots;
    let mut addresses = Vec::new();
    for plots in [[first, second], [third, fourth]] {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port");
        addresses
            .push(Address::new(TransportType::TCP, listener.local_addr().expect("it is bound")));
        attackers.spawn_local(intercept(
            listener,
            rig.address().socket(),
            plots,
            has_struck.clone(),
        ));
    }

    let has_succeeded = use_disk(&mut rig, &addresses, &psk, blocks).await.is_some();
    attackers.shutdown().await;
    rig.finish().await;
    assert!(has_key || !has_succeeded, "a host with another key was let in");
    (has_succeeded, !has_key || has_struck.get())
}

const WRONG_KEY: u8 = 0xff;

async fn use_disk(rig: &mut Rig, addresses: &[Address], psk: &Psk, blocks: usize) -> Option<()> {
    let open = async |id: u16| {
        let mut options = QueueOptions::new(QueueId(id), DEPTH);
        (options.capsule_data_size, options.tls) = (16 << 10, Some(psk.clone()));
        Queue::dial(&Tcp::default(), addresses[usize::from(id)], &options).await
    };
    let mut call = async |queue: &mut Queue, command| {
        let answer = queue.call(command, &mut rig.model).await?;
        assert!(answer.is_success(), "a command arrived changed: {}", answer.completion.status());
        Some(answer.completion.dword0())
    };
    let mut admin = open(0).await;
    let controller = call(&mut admin, connect(0, SUBSYSTEM, DYNAMIC, 0)).await?;
    call(&mut admin, configure(ENABLE)).await?;
    let mut io = open(1).await;
    // The attacker can end the controller by then, which is a reason to refuse these.
    for command in
        [connect(0, SUBSYSTEM, controller as u16, 1), write(1, 0, blocks, 7), read(1, 0, blocks)]
    {
        io.call(command, &mut rig.model).await.filter(|answer| answer.is_success())?;
    }
    Some(())
}

async fn intercept(
    listener: TcpListener,
    target: SocketAddr,
    [to_target, to_host]: [Vec<Event>; 2],
    has_struck: Rc<Cell<bool>>,
) -> io::Result<()> {
    let (mut host, mut target) = (listener.accept().await?.0, TcpStream::connect(target).await?);
    for stream in [&host, &target] {
        stream.set_nodelay(true)?;
        // A reset leaves nothing in TIME_WAIT, which would soon use up all ports.
        SockRef::from(stream).set_linger(Some(Duration::ZERO))?;
    }
    let ((from_host, for_host), (from_target, for_target)) = (host.split(), target.split());
    let there = relay(from_host, for_target, to_target, &has_struck);
    tokio::try_join!(biased; there, relay(from_target, for_host, to_host, &has_struck)).map(drop)
}

async fn relay(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    plot: Vec<Event>,
    has_struck: &Cell<bool>,
) -> io::Result<()> {
    let mut seen = Vec::new();
    for Event { gap, attack, amount, bytes } in plot {
        let end = seen.len() + gap;
        while seen.len() < end {
            let start = seen.len();
            if (&mut from).take((end - start) as u64).read_buf(&mut seen).await? == 0 {
                return to.shutdown().await;
            }
            to.write_all(&seen[start..]).await?;
        }
        has_struck.set(has_struck.get() || attack != Pause);
        match attack {
            Pause => settle().await,
            Flip => {
                for mask in bytes {
                    to.write_u8(from.read_u8().await? ^ mask).await?;
                }
            }
            Insert => to.write_all(&bytes).await?,
            Remove => _ = from.read_exact(&mut vec![0; amount]).await?,
            Repeat => to.write_all(&seen[end.saturating_sub(amount)..]).await?,
            HangUp => return to.shutdown().await,
        }
    }
    tokio::io::copy(&mut from, &mut to).await?;
    to.shutdown().await
}

fn seeds() -> Vec<Vec<u8>> {
    let event = |script: Script, attack, stream, gap, bytes: &[u8]| {
        script.step(ATTACKS, attack).byte(stream).u16(gap).u16(46).chunk(bytes)
    };
    let mut seeds = Vec::new();
    for terms in [[0, 0, 0, 0, 0], [1, 1, 1, 0, 70]] {
        for stream in 0..4 {
            let paused = event(Script::default().array(&terms), Pause, stream, 3, &[1]);
            // A mask of zero changes nothing, but is a mutation away from it.
            seeds.push(event(paused.clone(), Flip, stream, 100, &[0]));
            seeds.push(event(event(paused, Pause, stream, 300, &[]), Flip, stream, 120, &[0]));
        }
    }
    seeds.into_iter().map(|script| script.0).collect()
}
