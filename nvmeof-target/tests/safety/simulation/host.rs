//! A host that sends batches of random commands, and now and then dies in the middle of one.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use nvme_proto::{Fuse, Status};
use nvmeof_host::{Controller, Error, RawQueue};
use nvmeof_transport::host::Response;
use tokio::time::sleep;

use super::ledger::{Span, Write};
use super::{BLOCKS, World};
use crate::commands::{self as command, BLOCK, Command, half, value_of};
use crate::lingering::Lingering;
use crate::rig::{address, host_options, subsystem_nqn};

/// Longer than the fabric takes to tell the target that an admin queue has closed.
const CLOSE_DELAY: Duration = Duration::from_millis(10);
const KEEP_ALIVE: Duration = Duration::from_secs(1);

enum Intent {
    Read {
        first: usize,
    },
    Compare {
        lba: usize,
        expected: u64,
    },
    /// Each is a block, and the write's place among those of that block in the ledger.
    Change {
        writes: Vec<(usize, usize)>,
        has_parts: bool,
    },
    Flush,
}

pub(super) struct Host {
    world: Rc<World>,
    chance: Rng,
    last_seen: [u64; BLOCKS],
    /// By command id, with the time of sending.
    outstanding: BTreeMap<u16, (u64, Intent)>,
}

impl Host {
    pub(super) fn new(world: Rc<World>, chance: Rng) -> Self {
        Self { world, chance, last_seen: [0; BLOCKS], outstanding: BTreeMap::new() }
    }

    pub(super) async fn run(mut self, number: usize) {
        while !self.world.is_ending.get() {
            let network = Lingering::new(&self.world.fabric);
            let delay = match self.session(number, &network).await {
                Ok(delay) => delay,
                // The host's queue reports a second completion as a protocol error.
                Err(error @ (Error::Timeout { .. } | Error::Protocol(_))) => panic!("{error}"),
                Err(_) => {
                    self.world.note("connection lost or refused");
                    CLOSE_DELAY
                }
            };
            if delay == CLOSE_DELAY {
                network.let_admin_queues_close();
            }
            sleep(delay).await;
            for (_, (_, intent)) in std::mem::take(&mut self.outstanding) {
                if let Intent::Change { writes, .. } = intent {
                    self.world.note("write without an answer");
                    self.end_writes(&writes, |_| {});
                }
            }
        }
    }

    /// Returns how long the target needs to notice that the session is over.
    async fn session(
        &mut self,
        number: usize,
        network: &Arc<Lingering>,
    ) -> Result<Duration, Error> {
        let mut options = host_options(number);
        options.keep_alive = KEEP_ALIVE;
        let port = address(self.chance.usize(..2));
        let controller =
            Controller::connect(network.clone(), port, &subsystem_nqn(), &options).await?;
        let mut queue = controller.open_raw_queue(16, None).await?;
        while !self.world.is_ending.get() {
            (0..self.chance.u8(1..5)).for_each(|_| self.submit_any(&mut queue));
            if self.chance.u8(..6) == 0 {
                queue.flush().await?;
                let is_silent = self.chance.u8(..8) == 0;
                self.world.note(if is_silent { "host falls silent" } else { "host closes" });
                return Ok(if is_silent { KEEP_ALIVE * 2 } else { CLOSE_DELAY });
            }
            while queue.outstanding() > 0 {
                self.record(&queue.reap().await?);
            }
            sleep(Duration::from_millis(self.chance.u64(1..4))).await;
        }
        Ok(CLOSE_DELAY)
    }

    fn submit_any(&mut self, queue: &mut RawQueue) {
        let (sent, count) = (self.world.tick(), self.chance.usize(1..4));
        let first = self.chance.usize(..=BLOCKS - count);
        let (lba, blocks) = (first as u64, Vec::from_iter(first..first + count));
        let change = |blocks: &[usize], value, fua| {
            let span = Span { sent, ended: u64::MAX };
            let mut ledger = self.world.ledger.borrow_mut();
            let add = |&lba: &usize| {
                ledger.writes[lba].push(Write { span, value, is_acknowledged: false, fua });
                (lba, ledger.writes[lba].len() - 1)
            };
            Intent::Change { writes: blocks.iter().map(add).collect(), has_parts: value == 0 }
        };
        let mut submit = |(entry, data): Command, intent| {
            self.outstanding.insert(queue.submit(entry, data).unwrap().0, (sent, intent));
        };
        let value = self.world.first_value + sent;
        match self.chance.u8(..24) {
            0..9 => submit(command::read(lba, count), Intent::Read { first }),
            9..14 => submit(command::write(lba, count, value), change(&blocks, value, false)),
            14..17 => submit(
                command::fua(command::write(lba, count, value)),
                change(&blocks, value, true),
            ),
            17..20 => {
                let expected = self.last_seen[first];
                let intent = Intent::Compare { lba: first, expected };
                submit(half(Fuse::First, command::compare(lba, 1, expected)), intent);
                submit(
                    half(Fuse::Second, command::write(lba, 1, value)),
                    change(&[first], value, false),
                );
            }
            20..23 => {
                let blocks = [0, 3, 6, 9].map(|step| (first + step) % BLOCKS);
                submit(command::discard(&blocks.map(|it| it as u64)), change(&blocks, 0, false));
            }
            _ => submit(command::flush(), Intent::Flush),
        }
    }

    fn record(&mut self, response: &Response) {
        let (sent, intent) = self.outstanding.remove(&response.completion.command_id().0).unwrap();
        let (span, status) =
            (Span { sent, ended: self.world.tick() }, response.completion.status());
        self.world.note(status.name().unwrap());
        assert!(!(status.is_path_error() && status.do_not_retry()), "{status} stops a failover");
        let ledger = &self.world.ledger;
        match intent {
            Intent::Change { writes, has_parts } => self.end_writes(&writes, |write| {
                write.is_acknowledged = status.is_success();
                let may_have_begun = has_parts
                    || [Status::WRITE_FAULT, Status::INTERNAL_PATH_ERROR].contains(&status.code());
                if !status.is_success() && !may_have_begun {
                    write.span.sent = u64::MAX;
                }
            }),
            _ if !status.is_success() => {}
            Intent::Read { first } => {
                for (lba, block) in (first..).zip(response.data.chunks(BLOCK)) {
                    self.last_seen[lba] = value_of(block);
                    ledger.borrow_mut().reads.push((span, lba, value_of(block)));
                }
            }
            Intent::Compare { lba, expected } => {
                self.world.note("fused pair matches");
                ledger.borrow_mut().reads.push((span, lba, expected));
            }
            Intent::Flush => {
                self.world.note("flush succeeds");
                ledger.borrow_mut().flushes.push(span);
            }
        }
    }

    fn end_writes(&self, writes: &[(usize, usize)], settle: impl Fn(&mut Write)) {
        let (now, mut ledger) = (self.world.tick(), self.world.ledger.borrow_mut());
        for &(lba, index) in writes {
            let write = &mut ledger.writes[lba][index];
            write.span.ended = now;
            settle(write);
        }
    }
}
