//! Counting and timing a connection's I/O commands.
//!
//! Commands arrive and leave in batches, so the clock is read and the meters are looked up once
//! for a batch. A single command costs only a comparison and two additions.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::Nsid;
use crate::command::{Command, LiveQueue, opcodes};
use crate::model::stats::{Batch, Meter, Operation, TargetStats};

/// How far back a command looks for a batch to join.
const OPEN_BATCHES: usize = 4;

#[derive(Default)]
pub(super) struct Metering {
    /// When the first command since the last answers was read.
    arrival: Cell<Option<Instant>>,
    answered: RefCell<Vec<(Kind, Batch)>>,
    /// With the serial number of the namespace that each is for.
    meters: RefCell<BTreeMap<Nsid, (u64, Arc<Meter>)>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Kind {
    nsid: Nsid,
    operation: Operation,
    arrival: Instant,
}

impl Metering {
    /// The time of arrival of the command that has just been read.
    #[inline]
    pub(super) fn arrival(&self) -> Instant {
        self.arrival.get().unwrap_or_else(|| {
            let now = Instant::now();
            self.arrival.set(Some(now));
            now
        })
    }

    #[inline]
    pub(super) fn note(&self, command: &Command, arrival: Instant, succeeded: bool) {
        let operation = opcodes::operation(command.entry.opcode());
        let kind = Kind { nsid: command.entry.nsid(), operation, arrival };
        let add = |batch: &mut Batch| {
            if !succeeded {
                batch.errors += 1;
                return;
            }
            batch.commands += 1;
            if operation != Operation::Other && operation != Operation::Flush {
                batch.bytes += command.length as u64;
            }
        };
        let mut answered = self.answered.borrow_mut();
        match answered.iter_mut().rev().take(OPEN_BATCHES).find(|(it, _)| *it == kind) {
            Some((_, batch)) => add(batch),
            None => add(&mut answered.push_mut((kind, Batch::default())).1),
        }
    }

    pub(super) fn note_throttled(&self, command: &Command, waited: Duration) {
        let operation = opcodes::operation(command.entry.opcode());
        let kind = Kind { nsid: command.entry.nsid(), operation, arrival: self.arrival() };
        let batch = Batch { throttled_micros: waited.as_micros() as u64, ..Batch::default() };
        self.answered.borrow_mut().push((kind, batch));
    }

    /// Moves what was noted to the meters. It comes before the answers are sent, so a host never
    /// knows of a command that has not been counted.
    pub(super) fn settle(&self, queue: Option<&LiveQueue>, stats: &TargetStats) {
        self.arrival.set(None);
        let mut answered = self.answered.borrow_mut();
        let Some(queue) = queue.filter(|_| !answered.is_empty()) else { return };
        let (now, mut meters) = (Instant::now(), self.meters.borrow_mut());
        for (kind, batch) in answered.drain(..) {
            let host = &queue.controller.host.nqn;
            let Some(channel) = queue.channels.get(kind.nsid) else { continue };
            let namespace = channel.namespace();
            let took = now - kind.arrival;
            match meters.get(&kind.nsid).filter(|(serial, _)| *serial == namespace.serial) {
                Some((_, meter)) => meter.record(kind.operation, batch, took),
                None if channel.export.hosts.admits(host) => {
                    let meter = channel.meter(host, stats);
                    meter.record(kind.operation, batch, took);
                    meters.insert(kind.nsid, (namespace.serial, meter));
                }
                None => {}
            }
        }
    }
}
