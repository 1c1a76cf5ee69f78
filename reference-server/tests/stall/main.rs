//! Five thousand connections that stall at every stage, against the real server on loopback.
//!
//!     cargo test -p reference-server --test stall -- --ignored --nocapture

mod peer;
mod server;
mod stages;
mod witness;

use std::thread::sleep;
use std::time::{Duration, Instant};

use nvme_proto::Lba;
use nvmeof_target::Nqn;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::peer::Peer;
use self::server::Server;
use self::stages::Handshake;
use self::witness::Witness;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

const SUBSYSTEM: &str = "nqn.2026-12.example:disks";
const KEYED_HOST: &str = "nqn.2026-12.example:keyed";
const TLS_HOST: &str = "nqn.2026-12.example:tls";
const DHCHAP_KEY: &str = "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:";
const TLS_KEY: &str = "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:";

/// Connections at each of the six stages of [`Handshake`].
const PER_HANDSHAKE: usize = 600;
/// I/O queues that never read, and as many that never send their data.
const PER_IO_STALL: usize = 700;
const HANDSHAKES: usize = PER_HANDSHAKE * Handshake::ALL.len();
const STALLED: usize = HANDSHAKES + 2 * PER_IO_STALL;
const _: () = assert!(STALLED == 5000);
/// The server's file descriptors beyond those, and the connections that then try to get one.
const SPARE_FILES: usize = 100;
const FLOOD: usize = 300;

const WORKER_MEMORY: usize = 64 * MIB;
const DISK: usize = 4 * MIB;
const QUEUE_DEPTH: usize = 32;
const CAPSULE: usize = 16 * KIB;
const TRANSFER: usize = 128 * KIB;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(25);
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long anything that is due may take on a busy machine.
const PATIENCE: Duration = Duration::from_secs(30);

/// For a stalled queue: the unsent data that the server allows, and what its host has sent.
const SOCKET_BOUND: usize = 128 * KIB + QUEUE_DEPTH / 2 * CAPSULE;

/// The bound that docs/memory.md gives, for the limits above. No connection sends a fused pair.
fn memory_bound() -> usize {
    let workers = std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(8));
    let worker = 2 * WORKER_MEMORY + 40 * MIB + QUEUE_DEPTH * 32 * KIB;
    let (handshake, queue) = (128 * KIB, 240 * KIB + QUEUE_DEPTH * 2 * KIB);
    DISK + workers * worker + (HANDSHAKES + SPARE_FILES) * handshake + 2 * PER_IO_STALL * queue
}

fn nqn(name: &str) -> Nqn {
    name.parse().expect("a valid NQN")
}

fn configuration() -> String {
    let (connect, stall) = (CONNECT_TIMEOUT.as_secs(), STALL_TIMEOUT.as_secs());
    format!(
        "state_dir = 'state'
         [limits]
         queue_depth = {QUEUE_DEPTH}
         worker_memory = '{WORKER_MEMORY}'
         connect_timeout_seconds = {connect}
         stall_timeout_seconds = {stall}
         [[port]]
         listen = 'tcp://127.0.0.1:0'
         tls = 'optional'
         [[host]]
         nqn = '{KEYED_HOST}'
         dhchap_key = '{DHCHAP_KEY}'
         [[host]]
         nqn = '{TLS_HOST}'
         tls_key = '{TLS_KEY}'
         [[subsystem]]
         nqn = '{SUBSYSTEM}'
         allow_any_host = true
         [[subsystem.namespace]]
         backend = 'memory:{DISK}'
        "
    )
}

fn wait_until(what: &str, limit: Duration, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !holds() {
        assert!(Instant::now() < deadline, "it took too long until {what}");
        sleep(Duration::from_millis(500));
    }
}

/// Makes every allocation beyond the bound fail, and shows that one does.
fn cap_memory(server: &Server) {
    // The pools are not mapped yet: that happens when each worker gets its first connection.
    server.limit(Resource::Data, server.memory("VmData") + memory_bound());
    let too_much = format!("[[subsystem.namespace]]\nbackend = 'memory:{}'", memory_bound() + MIB);
    server.reload(&(configuration() + &too_much));
    wait_until("the cap refuses memory", PATIENCE, || server.log().contains("(os error 12)"));
}

#[test]
#[ignore = "it opens 5,000 connections, and takes half a minute"]
fn stalled_connections_hurt_nobody() {
    let files = getrlimit(Resource::Nofile).maximum;
    assert!(files.is_none_or(|it| it >= 6000), "this needs a hard limit of 6,000 open files");
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();

    let server = Server::start(&configuration());
    let (address, idle_memory) = (server.address.socket(), server.memory("VmRSS"));
    cap_memory(&server);
    // Each witness has blocks of its own, beyond those that the stalled connections name.
    let witness = Witness::start(server.address, Lba(2048));
    let idle_files = server.open_files();
    server.limit(Resource::Nofile, idle_files + STALLED + SPARE_FILES);
    let client_hello = witness::runtime().block_on(stages::record_client_hello());

    let (admins, mut queues) = stages::io_queues(address, 2 * PER_IO_STALL + 1);
    let mut withholder = queues.pop().unwrap();
    let started = Instant::now();
    let mut handshakes = Vec::new();
    for stage in Handshake::ALL {
        let peers = stage.stall(PER_HANDSHAKE, address, &client_hello);
        handshakes.extend(peers.into_iter().map(|peer| (stage, peer)));
    }
    let flood: Vec<_> = (0..FLOOD).map(|_| Peer::open(address)).collect();
    // That takes all 5,000 being open at once.
    wait_until("file descriptors run out", PATIENCE, || server.log().contains("(os error 24)"));
    println!("{} files are open after {:.1?}", server.open_files(), started.elapsed());

    stages::withhold_one(&mut withholder);
    let (readers, writers) = queues.split_at_mut(PER_IO_STALL);
    for (reader, writer) in readers.iter_mut().zip(writers) {
        stages::never_read(reader);
        stages::never_send(writer);
    }

    let mut socket_memory = 0;
    wait_until("all handshakes time out", CONNECT_TIMEOUT + PATIENCE, || {
        stages::look_busy(&mut withholder);
        socket_memory = server.socket_memory().max(socket_memory);
        handshakes.retain_mut(|(stage, peer)| {
            let is_closed = peer.is_closed();
            assert!(!is_closed || started.elapsed() >= CONNECT_TIMEOUT, "{stage:?} was refused");
            !is_closed
        });
        handshakes.is_empty()
    });
    assert!(withholder.is_closed(), "a host kept a buffer that others needed by looking busy");
    Witness::start(server.address, Lba(4096)).finish();

    for witness::Record { length, rounds, slowest } in witness.finish() {
        println!(
            "{rounds} verified rounds of {length} bytes; the slowest command took {slowest:.1?}"
        );
    }
    let used = server.memory("VmHWM") - idle_memory;
    println!("the server grew by {} MiB; the bound is {} MiB", used / MIB, memory_bound() / MIB);
    println!("its sockets held up to {} MiB", socket_memory / MIB);
    assert!(used <= memory_bound());
    assert!(socket_memory <= 2 * PER_IO_STALL * SOCKET_BOUND);

    drop((admins, queues, flood));
    wait_until("all connections are gone", PATIENCE, || server.open_files() <= idle_files);
    let lines = server.log().lines().count();
    assert!(lines < 300, "the log has {lines} lines");
}
