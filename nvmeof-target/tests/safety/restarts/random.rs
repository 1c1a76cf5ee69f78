//! Seeded mixes of restarts, power cuts, edits, swapped storage and absent hosts.
//!
//! The hosts behave like Linux: on a new connection they first send what was waiting, and only then
//! look at the namespaces. The operator accepts only what is in truth harmless.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use nvmeof_target::Uuid;
use nvmeof_transport::Buffer;
use tokio::time::sleep;

use super::*;
use crate::commands::*;
use crate::rig::{settle, simulate};

const DISKS: usize = 4;
const HOSTS: usize = 3;
const SEEDS: u64 = 24;
const STEPS: usize = 120;
/// In blocks of 512 bytes. Each host has this many slots on each disk, of 4096 bytes each.
const SLOT: u64 = 8;
const SLOTS: u64 = 4;

/// A line of the configuration.
#[derive(Clone, Debug)]
struct Entry {
    /// Like a device's name, it leads to whichever disk is there.
    path: usize,
    nsid: Option<u32>,
    block_size: u32,
}

/// What a host takes a namespace for.
#[derive(Clone, Debug)]
struct Belief {
    disk: usize,
    block_size: u32,
    /// The completed writes that its next Flush stands for, by block.
    written: BTreeMap<u64, u64>,
}

#[derive(Default)]
struct Host {
    association: Option<Association>,
    beliefs: BTreeMap<u32, Belief>,
    /// The disks on which it has had a write complete.
    has_written: BTreeSet<usize>,
    /// Those of them that have lost power since.
    may_have_lost: BTreeSet<usize>,
}

/// How often each outcome was met, to show that the runs reach them.
#[derive(Debug, Default)]
struct Coverage {
    refused_replays: usize,
    failed_flushes: usize,
    flushes_after_power_cuts: usize,
    accepted: usize,
    late_writes: usize,
}

struct World<'a> {
    rng: Rng,
    disks: Vec<Model>,
    paths: Vec<usize>,
    entries: Vec<Entry>,
    /// The open backend of each disk.
    backends: Vec<NamespaceConfig>,
    hosts: [Host; HOSTS],
    uuids: BTreeMap<Uuid, usize>,
    /// The disk and block that each value was meant for.
    meant: BTreeMap<u64, (usize, u64)>,
    has_lost_power: bool,
    /// The disks that no orderly end has flushed since a crash. A reboot may then have lost writes.
    unflushed: BTreeSet<usize>,
    coverage: &'a mut Coverage,
}

#[test]
fn no_mix_of_events_breaks_a_rule() {
    let mut coverage = Coverage::default();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        simulate(World::new(seed, &mut coverage).run());
    }
    let Coverage {
        refused_replays,
        failed_flushes,
        flushes_after_power_cuts,
        accepted,
        late_writes,
    } = coverage;
    let counts = [refused_replays, failed_flushes, flushes_after_power_cuts, accepted, late_writes];
    assert!(counts.iter().all(|&count| count >= 5), "{coverage:?}");
}

impl<'a> World<'a> {
    fn new(seed: u64, coverage: &'a mut Coverage) -> Self {
        let disks: Vec<_> = (0..DISKS).map(|index| Model::named(&index.to_string())).collect();
        for (index, disk) in disks.iter().enumerate() {
            // Which disk a namespace is can be read off its size.
            disk.state().size = (index as u64 + 1) << 20;
        }
        Self {
            rng: Rng::with_seed(seed),
            backends: disks.iter().map(unnumbered).collect(),
            disks,
            paths: (0..DISKS).collect(),
            entries: (0..2).map(|path| Entry { path, nsid: None, block_size: 512 }).collect(),
            hosts: Default::default(),
            uuids: BTreeMap::new(),
            meant: BTreeMap::new(),
            has_lost_power: false,
            unflushed: BTreeSet::new(),
            coverage,
        }
    }

    async fn run(mut self) {
        let mut server = Server::new(self.namespaces()).await;
        for _ in 0..STEPS {
            let host = self.rng.usize(..HOSTS);
            match self.rng.u32(..20) {
                0..=8 => self.work(&server, host).await,
                9 | 10 => self.hosts[host].association = None,
                11 => self.disconnect(host).await,
                12 | 13 => self.reload(&mut server).await,
                14..=16 => server = self.restart(server).await,
                17 => self.accept(&server).await,
                18 => self.overtake_a_write(&server, host).await,
                _ => sleep(Duration::from_secs(self.rng.u64(..12))).await,
            }
            if self.rng.bool() {
                settle().await;
            }
            self.check_identifiers(&server);
            self.check_placement();
        }
        server.rig.stop().await;
    }

    fn namespaces(&self) -> Vec<NamespaceConfig> {
        let configure = |entry: &Entry| {
            let mut namespace = self.backends[self.paths[entry.path]].clone();
            (namespace.nsid, namespace.block_size) = (entry.nsid.map(Nsid), Some(entry.block_size));
            namespace
        };
        self.entries.iter().map(configure).collect()
    }

    fn edit(&mut self) {
        let (path, nsid) = (self.rng.usize(..DISKS), self.rng.u32(1..4));
        let nsid = Some(nsid).filter(|&id| self.entries.iter().all(|it| it.nsid != Some(id)));
        match (self.entries.iter().position(|it| it.path == path), self.rng.u32(..4)) {
            (None, choice) => {
                let entry = Entry { path, nsid: nsid.filter(|_| choice > 1), block_size: 512 };
                self.entries.insert(self.rng.usize(..=self.entries.len()), entry);
            }
            (Some(index), 0) => self.entries[index].block_size ^= 512 | 4096,
            (Some(index), 1) => self.entries[index].nsid = nsid,
            (Some(index), _) => _ = self.entries.remove(index),
        }
    }

    async fn reload(&mut self, server: &mut Server) {
        let before = self.entries.clone();
        self.edit();
        server.rig.config.subsystems[0].namespaces = self.namespaces();
        if let Err(error) = server.rig.target.apply(server.rig.config.clone()).await {
            let error = error.to_string();
            assert!(error.contains("another disk") || error.contains("two namespaces"), "{error}");
            self.entries = before;
        }
        // A host whose controller went with its subsystem finds out by its next command.
        settle().await;
    }

    async fn restart(&mut self, server: Server) -> Server {
        let how = [End::Restart, End::Reboot, End::Crash, End::PowerCut][self.rng.usize(..4)];
        if how == End::Crash {
            self.unflushed.extend(0..DISKS);
        } else {
            for namespace in server.namespaces().iter().filter(|it| it.down.is_none()) {
                self.unflushed.remove(&disk_of(namespace.size));
            }
        }
        let state = server.end(how, &mut self.disks).await;
        self.backends = self.disks.iter().map(unnumbered).collect();
        self.has_lost_power |= how == End::PowerCut;
        for host in &mut self.hosts {
            host.association = None;
            match how {
                End::PowerCut => host.may_have_lost.extend(&host.has_written),
                End::Reboot => host.may_have_lost.extend(&host.has_written & &self.unflushed),
                End::Restart | End::Crash => {}
            }
        }
        match self.rng.u32(..4) {
            0 => self.rng.shuffle(&mut self.paths),
            1 => self.edit(),
            _ => {}
        }
        Server::start(state, self.namespaces()).await
    }

    /// Brings up what no host takes for something else.
    async fn accept(&mut self, server: &Server) {
        for namespace in server.namespaces().iter().filter(|it| it.down.is_some()) {
            let (nsid, truth) = (namespace.nsid.0, (disk_of(namespace.size), namespace.block_size));
            let mut beliefs = self.hosts.iter().filter_map(|host| host.beliefs.get(&nsid));
            if beliefs.all(|it| (it.disk, it.block_size) == truth) {
                assert!(server.accept(nsid).await);
                self.coverage.accepted += 1;
            }
        }
    }

    async fn disconnect(&mut self, host: usize) {
        let host = &mut self.hosts[host];
        if let Some(association) = host.association.take()
            && association.controller.shutdown().await.is_ok()
        {
            host.beliefs.clear();
        }
    }

    /// Uses each namespace that the host believes in, and then looks at what there is.
    async fn work(&mut self, server: &Server, host: usize) {
        let is_replay = self.hosts[host].association.is_none();
        if is_replay {
            // As after Linux's reconnect delay, its old controller is gone.
            settle().await;
            self.hosts[host].association = Some(server.connect(host, 0).await);
        }
        for nsid in Vec::from_iter(self.hosts[host].beliefs.keys().copied()) {
            for _ in 0..self.rng.u32(1..4) {
                let is_done = match self.rng.u32(..4) {
                    0 => self.flush(host, nsid).await,
                    kind => self.change(host, nsid, kind == 1).await,
                };
                self.coverage.refused_replays += usize::from(is_replay && !is_done);
                if self.rng.bool() {
                    settle().await;
                }
            }
        }
        self.scan(host).await;
    }

    async fn send(&mut self, host: usize, (entry, data): Command) -> Option<Status> {
        let queue = &mut self.hosts[host].association.as_mut()?.queue;
        queue.submit(entry, data).ok()?;
        Some(queue.reap().await.ok()?.completion.status())
    }

    /// A write of a new value to one of the host's slots, with its block and that value.
    fn next_write(&mut self, host: usize, nsid: u32, slot: u64) -> (Command, u64, u64) {
        let belief = &self.hosts[host].beliefs[&nsid];
        let (block, value) = ((host as u64 * SLOTS + slot + 1) * SLOT, self.meant.len() as u64 + 1);
        let (per_block, blocks) = (u64::from(belief.block_size) / 512, 4096 / belief.block_size);
        self.meant.insert(value, (belief.disk, block));
        let (entry, _) = on(nsid, write(block / per_block, blocks as usize, value));
        ((entry, Buffer::copy_of(&filled(value, SLOT as usize))), block, value)
    }

    async fn change(&mut self, host: usize, nsid: u32, is_zeroing: bool) -> bool {
        let slot = self.rng.u64(..SLOTS);
        let (mut command, block, mut value) = self.next_write(host, nsid, slot);
        if is_zeroing {
            let size = self.hosts[host].beliefs[&nsid].block_size as usize;
            (command, value) = (on(nsid, write_zeroes(block * 512 / size as u64, 4096 / size)), 0);
        }
        let mut expected = self.contents();
        let is_done = self.send(host, command).await == Some(OK);
        let Host { beliefs, has_written, .. } = &mut self.hosts[host];
        let belief = beliefs.get_mut(&nsid).unwrap();
        if is_done {
            belief.written.insert(block, value);
            has_written.insert(belief.disk);
            expected[belief.disk].extend((block..block + SLOT).map(|block| (block, value)));
            expected[belief.disk].retain(|_, value| *value != 0);
        }
        assert!(self.contents() == expected, "rule 2: a change hit other blocks than were meant");
        is_done
    }

    async fn flush(&mut self, host: usize, nsid: u32) -> bool {
        let status = self.send(host, on(nsid, flush())).await;
        let (host, coverage) = (&self.hosts[host], &mut self.coverage);
        let belief = &host.beliefs[&nsid];
        if status == Some(OK) {
            for (&block, &value) in &belief.written {
                let found = self.disks[belief.disk].durable_value(block);
                assert_eq!(found, value, "rule 1: a Flush succeeded for a write that is gone");
            }
            coverage.flushes_after_power_cuts += usize::from(self.has_lost_power);
        } else if status == Some(lasting(Status::WRITE_FAULT)) {
            assert!(host.may_have_lost.contains(&belief.disk), "a Flush failed without a cause");
            coverage.failed_flushes += 1;
        }
        status == Some(OK)
    }

    async fn scan(&mut self, host: usize) {
        let host = &mut self.hosts[host];
        let Some(Association { controller, .. }) = &host.association else { return };
        let Ok(listed) = controller.namespaces().await else { return host.association = None };
        host.beliefs.retain(|&nsid, _| listed.contains(&Nsid(nsid)));
        for nsid in listed {
            let info = controller.namespace_info(nsid).await.unwrap();
            let (disk, block_size) =
                (disk_of(info.blocks * u64::from(info.block_size)), info.block_size);
            let new = Belief { disk, block_size, written: BTreeMap::new() };
            let held = host.beliefs.entry(nsid.0).or_insert(new);
            assert_eq!((held.disk, held.block_size), (disk, block_size), "rule 2: id {nsid}");
        }
    }

    /// A write is stuck in the backend when its host gives up on it, and writes something newer.
    async fn overtake_a_write(&mut self, server: &Server, host: usize) {
        self.work(server, host).await;
        let Some(&nsid) = self.hosts[host].beliefs.keys().next() else { return };
        let Some(mut old) = self.hosts[host].association.take() else { return };
        let disk = self.disks[self.hosts[host].beliefs[&nsid].disk].clone();
        let (stuck, block, stuck_value) = self.next_write(host, nsid, 0);
        let (waiting, ..) = self.next_write(host, nsid, 0);
        disk.stall(stuck_value);
        send(&mut old.queue, [stuck, waiting]).await;
        settle().await;
        drop(old);
        settle().await;

        self.hosts[host].association = Some(server.connect(host, 0).await);
        let (newer, _, value) = self.next_write(host, nsid, 0);
        let (status, ()) = tokio::join!(self.send(host, newer), async {
            settle().await;
            disk.release();
        });
        settle().await;
        assert_eq!((status, disk.value(block)), (Some(OK), value), "rule 6: a late write landed");
        let Host { beliefs, has_written, .. } = &mut self.hosts[host];
        let belief = beliefs.get_mut(&nsid).unwrap();
        belief.written.insert(block, value);
        has_written.insert(belief.disk);
        self.coverage.late_writes += 1;
    }

    fn contents(&self) -> Vec<BTreeMap<u64, u64>> {
        self.disks.iter().map(Model::values).collect()
    }

    fn check_placement(&self) {
        for (index, disk) in self.disks.iter().enumerate() {
            for value in disk.state().begun.drain(..).filter(|&value| value != 0) {
                assert_eq!(self.meant[&value].0, index, "rule 2: a write reached another disk");
            }
        }
    }

    fn check_identifiers(&mut self, server: &Server) {
        for namespace in server.namespaces() {
            let disk = disk_of(namespace.size);
            assert_eq!(*self.uuids.entry(namespace.uuid).or_insert(disk), disk, "rule 3: shared");
            assert_eq!(self.uuids.values().filter(|&&it| it == disk).count(), 1, "rule 3: changed");
        }
    }
}

fn disk_of(size: u64) -> usize {
    (size >> 20) as usize - 1
}
