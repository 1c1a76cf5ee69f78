//! How gateways take turns with an image. This owns no clock or connection.
//!
//! A gateway that wants the image writes itself into the record as the claimant. The owner drains
//! and hands it over. If that does not happen in time, the claimant has Ceph blocklist the owner,
//! which stops its writes. Reads can be answered without asking Ceph, so they are stopped by a
//! lease: it runs from the owner's last reading of a record with no rival in it, and has ended before
//! a claimant loses patience.

use std::time::{Duration, Instant};

use super::record::{Client, Holders};

pub(super) const LEASE: Duration = Duration::from_secs(3);
/// How long a claimant waits for an owner that is silent, and for one that still answers.
const SILENT_PATIENCE: Duration = Duration::from_millis(3500);
const PATIENCE: Duration = Duration::from_secs(15);
/// A claim that has stood for this long is that of a gateway which has died.
const STALE_CLAIM: Duration = Duration::from_secs(20);
/// Hosts that can each reach only one gateway get this much work done between handovers.
const SHORTEST_TURN: Duration = Duration::from_millis(200);

pub(super) struct Ownership {
    me: Client,
    /// This gateway's previous connection, whose lease it has ended itself.
    former: Option<Client>,
    seen: Option<(Holders, Instant)>,
    owned_since: Option<Instant>,
    lease: Option<Instant>,
}

/// One reading of the record.
pub(super) struct Reading<'a> {
    pub(super) holders: &'a Holders,
    pub(super) asked: Instant,
    pub(super) answered: Instant,
    /// Whether this gateway would like to own the image.
    pub(super) is_wanted: bool,
    /// The clients that answered the last notification.
    pub(super) alive: &'a [Client],
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Wait,
    /// Admit commands until then.
    Serve(Instant),
    /// Admit none, and once the last has ended write this.
    HandOver(Holders),
    Write(Holders),
    /// Blocklist that client, and then write this.
    Fence(Client, Holders),
    /// Another gateway has taken the image by force.
    Deposed,
}

impl Ownership {
    pub(super) fn new(me: Client, former: Option<Client>) -> Self {
        Self { me, former, seen: None, owned_since: None, lease: None }
    }

    pub(super) fn is_owner(&self) -> bool {
        self.owned_since.is_some()
    }

    /// Starts the turn anew, when commands can really run.
    pub(super) fn begin(&mut self, now: Instant) {
        self.owned_since = Some(now);
    }

    /// To be called once a [`Step::HandOver`] has been written.
    pub(super) fn step_down(&mut self) {
        self.owned_since = None;
    }

    pub(super) fn next(&mut self, reading: &Reading<'_>) -> Step {
        let Holders { owner, claimant } = reading.holders;
        let unchanged = self.seen.take().filter(|(holders, _)| holders == reading.holders);
        let since = unchanged.map_or(reading.answered, |(_, since)| since);
        self.seen = Some((reading.holders.clone(), since));
        let (me, waited) = (&self.me, reading.asked.saturating_duration_since(since));
        let rival = claimant.as_ref().filter(|claimant| *claimant != me);
        if rival.is_none() {
            self.lease = Some(reading.asked + LEASE);
        }
        let owned_by = |owner: &Client| Holders { owner: Some(owner.clone()), claimant: None };

        let Some(owner) = owner.as_ref().filter(|owner| *owner != me) else {
            return match (owner, rival, self.lease) {
                (None, ..) if self.is_owner() => Step::Deposed,
                (None, ..) if reading.is_wanted => Step::Write(owned_by(me)),
                (None, ..) => Step::Wait,
                (Some(_), rival, lease) => {
                    let turn = reading.answered.saturating_duration_since(
                        *self.owned_since.get_or_insert(reading.answered),
                    );
                    match rival.filter(|_| turn >= SHORTEST_TURN) {
                        Some(rival) => Step::HandOver(owned_by(rival)),
                        None => lease.map_or(Step::Wait, Step::Serve),
                    }
                }
            };
        };
        if self.is_owner() {
            return Step::Deposed;
        }
        let limit = |client, if_alive| match reading.alive.contains(client) {
            _ if self.former.as_ref() == Some(client) => Duration::ZERO,
            true => if_alive,
            false => SILENT_PATIENCE,
        };
        match claimant {
            // The commands that it was for have been dropped.
            Some(it) if it == me && !reading.is_wanted => {
                Step::Write(Holders { owner: Some(owner.clone()), claimant: None })
            }
            Some(it) if it == me && waited >= limit(owner, PATIENCE) => {
                Step::Fence(owner.clone(), owned_by(me))
            }
            Some(it) if it == me || waited < limit(it, STALE_CLAIM) => Step::Wait,
            _ if reading.is_wanted => {
                Step::Write(Holders { owner: Some(owner.clone()), claimant: Some(me.clone()) })
            }
            _ => Step::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(number: usize) -> Client {
        Client { gateway: number.to_string(), address: format!("192.0.2.1:0/{number}") }
    }

    /// A gateway that can be paused between reading the record, deciding and writing.
    struct Gateway {
        ownership: Ownership,
        read: Option<(Holders, u64, Instant)>,
        write: Option<(Holders, u64)>,
        serves_until: Option<Instant>,
        paused_until: Instant,
    }

    /// Runs three gateways that nearly always want the image, and counts handovers and fences.
    fn simulate(seed: u64, longest_pause_millis: u64) -> (usize, usize) {
        let (mut random, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let (mut record, mut version) = (Holders::default(), 0);
        let (mut fenced, mut handovers, mut clients) = (Vec::new(), 0, 0..);
        let mut start = |former, paused_until| {
            let ownership = Ownership::new(client(clients.next().unwrap()), former);
            Gateway { ownership, read: None, write: None, serves_until: None, paused_until }
        };
        let mut gateways = [(); 3].map(|()| start(None, now));
        for _ in 0..20_000 {
            now += Duration::from_millis(random.u64(..20));
            let serving = gateways.iter().filter(|it| it.serves_until > Some(now));
            assert!(serving.count() <= 1, "two gateways serve at once, with seed {seed}");
            let alive = gateways.iter().filter(|it| it.paused_until <= now);
            let alive: Vec<_> = alive.map(|it| it.ownership.me.clone()).collect();
            let gateway = &mut gateways[random.usize(..3)];
            if gateway.paused_until > now {
                continue;
            } else if random.u32(..200) == 0 {
                gateway.paused_until =
                    now + Duration::from_millis(random.u64(..longest_pause_millis));
            } else if let Some((holders, read_version, asked)) = gateway.read.take() {
                let reading = Reading {
                    holders: &holders,
                    asked,
                    answered: now,
                    is_wanted: random.u32(..200) != 0,
                    alive: &alive,
                };
                match gateway.ownership.next(&reading) {
                    Step::Wait => {}
                    Step::Serve(until) => gateway.serves_until = Some(until),
                    Step::HandOver(next) => {
                        gateway.ownership.step_down();
                        (gateway.serves_until, gateway.write) = (None, Some((next, read_version)));
                        handovers += 1;
                    }
                    Step::Write(next) => gateway.write = Some((next, read_version)),
                    Step::Fence(victim, next) => {
                        fenced.push(victim);
                        gateway.write = Some((next, read_version));
                    }
                    Step::Deposed => panic!("a fenced gateway cannot read the record"),
                }
            } else if fenced.contains(&gateway.ownership.me) {
                *gateway = start(Some(gateway.ownership.me.clone()), now);
            } else if let Some((next, expected)) = gateway.write.take() {
                if expected == version {
                    (record, version) = (next, version + 1);
                }
            } else {
                gateway.read = Some((record.clone(), version, now));
            }
        }
        (handovers, fenced.len())
    }

    #[test]
    fn gateways_that_keep_up_hand_over_and_never_fence() {
        for seed in 0..5 {
            let (handovers, fences) = simulate(seed, 1000);
            assert!(handovers > 100 && fences == 0, "{handovers} and {fences} with seed {seed}");
        }
    }

    #[test]
    fn gateways_that_pause_are_fenced_and_never_serve_together() {
        for seed in 0..20 {
            let (handovers, fences) = simulate(seed, 10_000);
            assert!(handovers > 10 && fences > 0, "{handovers} and {fences} with seed {seed}");
        }
    }

    #[test]
    fn a_claim_that_nobody_waits_for_is_withdrawn_and_fences_nobody() {
        let (mut ownership, start) = (Ownership::new(client(0), None), Instant::now());
        let holders = &Holders { owner: Some(client(1)), claimant: Some(client(0)) };
        let mut next = |now, is_wanted| {
            ownership.next(&Reading { holders, asked: now, answered: now, is_wanted, alive: &[] })
        };
        assert_eq!(next(start, true), Step::Wait);
        let withdrawn = Holders { owner: Some(client(1)), claimant: None };
        assert_eq!(next(start + PATIENCE, false), Step::Write(withdrawn));
    }

    #[test]
    fn an_owner_that_finds_another_in_its_place_knows_it() {
        let (mut ownership, now) = (Ownership::new(client(0), None), Instant::now());
        let mut next = |owner| {
            let holders = &Holders { owner: Some(client(owner)), claimant: None };
            ownership.next(&Reading {
                holders,
                asked: now,
                answered: now,
                is_wanted: false,
                alive: &[],
            })
        };
        assert_eq!(
            [next(1), next(0), next(1)],
            [Step::Wait, Step::Serve(now + LEASE), Step::Deposed]
        );
    }
}
