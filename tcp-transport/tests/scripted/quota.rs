//! The memory that the target's connections share, with hosts whose commands wait.

use std::task::Poll;

use nvme_proto::{CommandId, CompletionEntry, Status};
use nvmeof_tcp::Tcp;
use nvmeof_transport::target::{Event, Fabric, ListenOptions, Tag};
use nvmeof_transport::{Buffer, Pool};
use tokio::net::TcpStream;

use crate::memory::live_bytes;
use crate::peer::*;
use crate::setup::*;

const CAPSULE: usize = 16 << 10;
const FABRICS: u8 = 0x7f;

/// A host that sends as fast as the target reads, and what the target has taken from it.
struct Flood<'a> {
    target: Target,
    peer: Peer,
    unsent: &'a [u8],
    commands: Vec<Tag>,
    transfers: usize,
}

impl<'a> Flood<'a> {
    async fn new(bytes: &'a [u8]) -> Self {
        Self::on(Target::with_depth(PLAIN, 256).await, bytes)
    }

    fn on((target, peer): (Target, Peer), bytes: &'a [u8]) -> Self {
        Self { target, peer, unsent: bytes, commands: Vec::new(), transfers: 0 }
    }

    /// With a transfer that was asked for before all of `bytes`.
    async fn behind_a_transfer(bytes: &'a [u8]) -> Self {
        let mut flood = Self::new(bytes).await;
        flood.peer.send(&PLAIN.write_by_r2t(999, 512)).await;
        flood.target.solicit().await;
        flood
    }

    /// From a host that has moved data.
    async fn active(bytes: &'a [u8]) -> Self {
        let mut busy = Self::new(bytes).await;
        for id in 0..3 {
            busy.peer.send(&PLAIN.read(id, MIB)).await;
            let (tag, _) = busy.target.command().await;
            busy.target.succeed(tag, id, payload(&[0; MIB]));
            let answer = [PLAIN.c2h_data(LAST, id, 0, &[0; MIB]), PLAIN.response(id, 0)].concat();
            _ = poll_once(|cx| busy.target.0.poll_event(cx)).await;
            tokio::join!(busy.target.flush(), busy.peer.expect(&answer));
        }
        busy
    }

    /// Goes on until the target takes no more.
    async fn run(&mut self) {
        let mut idle_rounds = 0;
        while idle_rounds < 50 {
            self.unsent = &self.unsent[self.peer.0.try_write(self.unsent).unwrap_or(0)..];
            idle_rounds = match poll_once(|cx| self.target.0.poll_event(cx)).await {
                Poll::Pending => idle_rounds + 1,
                Poll::Ready(event) => {
                    match event.unwrap() {
                        Event::Command { tag, .. } => self.commands.push(tag),
                        _ => self.transfers += 1,
                    }
                    0
                }
            };
        }
    }
}

fn writes(count: u16) -> Vec<u8> {
    (0..count).flat_map(|id| PLAIN.write_in_capsule(id, &[id as u8; CAPSULE])).collect()
}

async fn use_the_memory_up(writes: &[u8]) -> Vec<Flood<'_>> {
    let mut floods = Vec::new();
    for _ in 0..20 {
        let mut flood = Flood::new(writes).await;
        flood.run().await;
        floods.push(flood);
    }
    floods
}

#[tokio::test]
async fn waiting_data_is_bounded_for_the_thread_and_none_is_lost() {
    let writes = writes(250);
    let before = live_bytes();
    let mut floods = use_the_memory_up(&writes).await;
    let used = (live_bytes() - before) as usize;
    assert!((15 * MIB..17 * MIB + 20 * 52 * 1024).contains(&used), "{used} bytes");

    let last = floods.last_mut().unwrap();
    assert_eq!(last.commands.len(), 2);
    for id in 0..250 {
        if last.commands.len() == id {
            last.run().await;
        }
        let data = last.target.0.fetch(last.commands[id], Buffer::zeroed(CAPSULE)).unwrap();
        assert!(data[..] == [id as u8; CAPSULE]);
    }
}

#[tokio::test]
async fn connections_whose_transfers_are_behind_waiting_data_take_turns() {
    let (writes, mut bytes) = (writes(250), writes(40));
    bytes.extend(PLAIN.h2c_data(LAST, 999, 0, 0, &[0; 512]));
    let _floods = use_the_memory_up(&writes).await;
    let mut first = Flood::behind_a_transfer(&bytes).await;
    let mut second = Flood::behind_a_transfer(&bytes).await;

    first.run().await;
    assert!(!first.target.0.holds_others_up());
    second.run().await;
    assert_eq!((first.transfers, second.transfers), (1, 0));
    assert!(first.target.0.holds_others_up());

    for &tag in &first.commands {
        first.target.0.fetch(tag, Buffer::zeroed(CAPSULE)).unwrap();
    }
    second.run().await;
    assert_eq!((second.commands.len(), second.transfers), (40, 1));
}

#[tokio::test]
async fn a_host_that_has_moved_data_is_not_held_up_by_those_that_have_not() {
    let writes = writes(250);
    let _floods = use_the_memory_up(&writes).await;
    let mut busy = Flood::active(&writes).await;
    busy.run().await;
    assert_eq!(busy.commands.len(), 250);
}

#[tokio::test]
async fn the_waiting_data_of_active_hosts_takes_only_half_of_the_memory() {
    let (writes, mut floods) = (writes(250), Vec::new());
    for _ in 0..8 {
        let mut flood = Flood::active(&writes).await;
        flood.run().await;
        floods.push(flood);
    }
    let waiting = floods.iter().map(|flood| flood.commands.len() * CAPSULE).sum::<usize>();
    assert!((12 * MIB..17 * MIB).contains(&waiting), "{waiting} bytes");
}

#[tokio::test]
async fn a_host_gets_little_until_it_has_authenticated() {
    let connects = PLAIN.command(FABRICS, 1, (IN_CAPSULE, 0, 1024), &[0; 1024]).repeat(250);
    let mut flood = Flood::on(Target::unauthenticated(PLAIN, 256).await, &connects);
    let before = live_bytes();
    flood.peer.send(&PLAIN.read(1, 512)).await;
    let (tag, _) = flood.target.command().await;
    let refusal = CompletionEntry::new(CommandId(1), Status::COMMAND_SEQUENCE_ERROR);
    flood.target.0.complete(tag, refusal, None);
    flood.run().await;
    assert_eq!(flood.commands.len(), 8);
    assert!(live_bytes() - before < 32 << 10);

    flood.target.0.authenticated();
    flood.run().await;
    assert_eq!(flood.commands.len(), 250);
}

#[tokio::test]
async fn connections_with_no_worker_need_not_be_told_of_authentication_and_share_one_bound() {
    let (writes, mut options) = (writes(250), ListenOptions::default());
    options.max_depth = 256;
    let address = "tcp://127.0.0.1:0".parse().unwrap();
    let mut listener = Tcp::default().listen(address, &options).await.unwrap();
    let (pool, mut floods) = (Pool::new(MIB), Vec::new());
    let before = live_bytes();
    for _ in 0..20 {
        let mut peer = Peer::new(TcpStream::connect(listener.address().socket()).await.unwrap());
        peer.send(&PLAIN.ic_request()).await;
        let queue = soon(listener.accept().await.unwrap().establish(&pool)).await.unwrap();
        let mut flood = Flood::on((Target(queue), peer), &writes);
        flood.run().await;
        floods.push(flood);
    }
    assert_eq!((floods[0].commands.len(), floods[19].commands.len()), (250, 2));
    assert!(((live_bytes() - before) as usize) < 17 * MIB + 20 * 52 * 1024);
}
