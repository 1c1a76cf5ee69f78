//! What the host of one discovery controller sees, and when it is told of a change.

use std::sync::Arc;

use nvme_proto::admin::GetLogPage;
use nvme_proto::event::AsyncEvent;
use nvmeof_discovery::{DiscoveryForm, Entry, HostEntry, SubsystemType};

use super::offer::{Run, dialled};
use super::page::{self, Piece};
use super::{LogSources, Peer, Section, Service};
use crate::model::controller::Controller;

/// It holds only references to entries, so it is small however long the logs are.
pub(super) struct View {
    pub(super) peer: Peer,
    sources: Arc<LogSources>,
    own: Vec<Run>,
    others: Vec<Section<Entry>>,
    counter: Counter,
    hosts: Vec<Section<HostEntry>>,
    host_counter: Counter,
}

/// One log's generation counter, which moves only when this host's log does.
struct Counter {
    event: AsyncEvent,
    generation: u64,
    /// The last one that the host has read in a header.
    reported: Option<u64>,
}

impl View {
    pub(super) fn new(service: &Service, controller: &Controller, peer: Peer) -> Self {
        let sources = service.sources();
        let (others, hosts) = service.listings(&sources, &peer);
        let counter = |event, version| Counter {
            event,
            generation: sources.generation(version),
            reported: None,
        };
        Self {
            peer,
            own: sources.offer.runs(controller),
            counter: counter(AsyncEvent::DISCOVERY_CHANGED, others.version),
            others: others.sections,
            host_counter: counter(AsyncEvent::HOST_DISCOVERY_CHANGED, hosts.version),
            hosts: hosts.sections,
            sources,
        }
    }

    pub(super) fn save(&self) -> [(u64, Option<u64>); 2] {
        [&self.counter, &self.host_counter].map(|it| (it.generation, it.reported))
    }

    /// Takes the counters that it had in another process, where the log `has_changed` from, or not.
    pub(super) fn restore(
        &mut self,
        [own, of_hosts]: [(u64, Option<u64>); 2],
        controller: &Controller,
        has_changed: bool,
    ) {
        let now = self.counter.generation;
        (self.counter.generation, self.counter.reported) = own;
        (self.host_counter.generation, self.host_counter.reported) = of_hosts;
        if has_changed {
            self.counter.advance(controller, now);
        }
    }

    /// Catches up, and raises a notice for each log that has changed.
    pub(super) fn refresh(&mut self, service: &Service, controller: &Controller) {
        let sources = service.sources();
        let (others, hosts) = service.listings(&sources, &self.peer);
        let own_changed = !Arc::ptr_eq(&sources, &self.sources)
            && replace(&mut self.own, sources.offer.runs(controller));
        if replace(&mut self.others, others.sections) || own_changed {
            self.counter.advance(controller, sources.generation(others.version));
        }
        if replace(&mut self.hosts, hosts.sections) {
            self.host_counter.advance(controller, sources.generation(hosts.version));
        }
        self.sources = sources;
    }

    pub(super) fn read_log(
        &mut self,
        controller: &Controller,
        command: &GetLogPage,
        out: &mut [u8],
    ) {
        // Bits that are not offered are ignored: hosts set them without asking.
        let form = DiscoveryForm::from_bits_truncate(command.specific_parameter);
        let form = form & self.sources.forms();
        let is_local = port_local(&self.own, controller);
        let own = self.own.iter();
        let own = own.filter(|run| !form.contains(DiscoveryForm::PORT_LOCAL) || is_local(run));
        let others = self.others.iter().map(|section| Piece::Others(section, form));
        let pieces: Vec<_> = own.map(|run| Piece::Own(run, form)).chain(others).collect();
        page::read((self.counter.generation, form.bits()), &pieces, command.offset, out);
        self.counter.note_read(controller, command);
    }

    pub(super) fn read_hosts(
        &mut self,
        controller: &Controller,
        command: &GetLogPage,
        out: &mut [u8],
    ) {
        let pieces: Vec<_> = self.hosts.iter().map(Piece::Hosts).collect();
        page::read((self.host_counter.generation, 0), &pieces, command.offset, out);
        self.host_counter.note_read(controller, command);
    }
}

impl Counter {
    fn advance(&mut self, controller: &Controller, generation: u64) {
        self.generation = generation.max(self.generation.wrapping_add(1));
        controller.notify(|aens| aens.raise(self.event));
    }

    fn note_read(&mut self, controller: &Controller, command: &GetLogPage) {
        if command.offset == 0 && command.length >= size_of::<u64>() as u64 {
            self.reported = Some(self.generation);
        }
        if !command.retain_event {
            controller.notify(|aens| {
                aens.acknowledge(command.log);
                // The log changed after the host read its header, which it may not read again.
                if self.reported.is_some_and(|reported| reported != self.generation) {
                    aens.raise(self.event);
                }
            });
        }
    }
}

/// Says whether `new` differs.
fn replace<T: PartialEq>(old: &mut T, new: T) -> bool {
    let differs = *old != new;
    *old = new;
    differs
}

/// Which runs the port-local log has: the referrals, and those of the port that the host came
/// through. If that port has no subsystems, all ports at its address count as local. nvme-stas
/// asks for this form by default, and would otherwise find nothing through port 8009.
fn port_local(runs: &[Run], controller: &Controller) -> impl Fn(&Run) -> bool + use<> {
    let (port, via) = (controller.port.id, dialled(controller));
    let has_subsystems =
        runs.iter().any(|run| matches!(run, Run::Subsystems(entry, _) if entry.port_id == port));
    move |run| {
        let entry = run.common();
        entry.subsystem_type == SubsystemType::REFERRAL
            || entry.port_id == port
            || !has_subsystems && entry.socket_address().is_some_and(|it| it.ip() == via)
    }
}
