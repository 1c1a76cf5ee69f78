//! Either process is killed, or stands still, at each step of a handover.
//!
//! Each waits for the other's message. So while one is stopped, the other goes exactly one step on.

use std::process::Child;
use std::time::Duration;

use rustix::process::Signal;

use super::load::Load;
use super::{PROGRAM, start_with_disks};
use crate::harness::{Scratch, Server, Successor, until};

/// Where the handover stands. The process whose turn is next is stopped.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Step {
    Started,
    Greeted,
    Offered,
    Ready,
    Paused,
    Taken,
}

const STEPS: [Step; 6] =
    [Step::Started, Step::Greeted, Step::Offered, Step::Ready, Step::Paused, Step::Taken];

struct Upgrade {
    scratch: Scratch,
    old: Server,
    /// The same, to see its state.
    old_process: Successor,
    new: Successor,
    command: Child,
    load: Load,
}

impl Upgrade {
    /// `None` if the machine was so slow that the old process gave up on the way.
    fn try_up_to(last: Step) -> Option<Self> {
        let (scratch, mut old) = start_with_disks("");
        let load = Load::start(&old, &["digests", "tls"]);
        scratch.script("new", &format!("kill -STOP $$; exec '{PROGRAM}' \"$@\""));
        let command = scratch.command("upgrade --program new --state-dir state").spawn();
        let log = old.log_until("is to take over");
        let new = Successor::new(log.rsplit(' ').nth(4)?.parse().expect("a process id"));
        stop(&new);
        let (old_process, command) = (Successor::new(old.pid()), command.expect("it was built"));
        let mut this = Self { scratch, old, old_process, new, command, load };
        for step in STEPS.into_iter().filter(|it| Step::Started < *it && *it <= last) {
            let (waiting, running, sign) = match step {
                Step::Started | Step::Greeted => (&this.old_process, &this.new, "has greeted"),
                Step::Offered => (&this.new, &this.old_process, "the offer is sent"),
                Step::Ready => (&this.old_process, &this.new, "is ready"),
                Step::Paused => (&this.new, &this.old_process, "the state is sent"),
                Step::Taken => (&this.old_process, &this.new, "has taken over"),
            };
            waiting.signal(Signal::STOP);
            stop(waiting);
            running.signal(Signal::CONT);
            let mut log = String::new();
            while !log.contains(sign) {
                log = this.old.log_until("\n");
                if log.contains("not upgraded") || log.starts_with("error") {
                    return None;
                }
            }
        }
        Some(this)
    }

    fn up_to(step: Step) -> Self {
        (0..5).find_map(|_| Self::try_up_to(step)).expect("the step can be reached")
    }

    fn resume(&self) {
        self.old_process.signal(Signal::CONT);
        self.new.signal(Signal::CONT);
    }

    /// The process that is left has all connections, and can be upgraded.
    fn goes_on(mut self, has_succeeded: Option<bool>) {
        self.resume();
        let succeeded = self.command.wait().expect("it can be waited for").success();
        assert!(has_succeeded.is_none_or(|it| it == succeeded));
        self.load.goes_on();
        let _next = self.scratch.upgrade();
        self.load.goes_on();
        self.load.finish().expect("no connection broke");
    }

    /// The process that had the connections is dead. The other ends by itself, and a new server has
    /// the last write that was answered or the one after it.
    async fn recovers(mut self, survivor_is_new: bool) {
        let survivor = if survivor_is_new { &self.new } else { &self.old_process };
        let extents = self.load.extents.clone();
        survivor.signal(Signal::CONT);
        until("the other process has ended", || survivor.has_ended());
        assert!(self.load.finish().is_err());
        _ = self.command.wait();
        let server = self.scratch.serve("--config a.toml");
        let (_controller, disk) = server.open(1).await;
        for extent in extents.iter().filter(|it| it.nsid == 1) {
            let answered = extent.acknowledged();
            let found = extent.read(&disk).await.expect("it is served");
            assert!(found.iter().all(|it| [answered, answered + 1].contains(it)), "{found:?}");
        }
    }
}

fn stop(process: &Successor) {
    while process.state() != 'T' {
        assert_ne!(process.state(), 'Z');
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[tokio::test]
async fn the_new_process_is_killed_at_each_step() {
    for step in STEPS {
        let upgrade = Upgrade::up_to(step);
        upgrade.new.signal(Signal::KILL);
        match step {
            Step::Taken => upgrade.recovers(false).await,
            _ => upgrade.goes_on(Some(false)),
        }
    }
}

#[tokio::test]
async fn the_old_process_is_killed_at_each_step() {
    for step in STEPS {
        let upgrade = Upgrade::up_to(step);
        upgrade.old_process.signal(Signal::KILL);
        until("it has died", || upgrade.old_process.has_ended());
        match step {
            Step::Taken => upgrade.goes_on(None),
            _ => upgrade.recovers(true).await,
        }
    }
}

#[test]
fn a_new_process_that_wakes_with_a_state_that_is_stale_applies_none_of_it() {
    let mut upgrade = Upgrade::up_to(Step::Paused);
    // The old one gives up, and overwrites all that was under way.
    upgrade.load.goes_on();
    upgrade.load.goes_on();
    upgrade.new.signal(Signal::CONT);
    assert!(upgrade.old.log_until("not upgraded").contains("did not take over within 1 s"));
    upgrade.goes_on(Some(false));
}

#[test]
fn what_is_asked_of_the_old_process_meanwhile_is_passed_on_or_refused() {
    let mut upgrade = Upgrade::up_to(Step::Offered);
    assert!(upgrade.scratch.admin_fails("host disconnect tls").contains("an upgrade is under way"));
    let added = "[[subsystem]]\nnqn = 'added'\nallow_any_host = true\n";
    upgrade.scratch.write("a.toml", upgrade.scratch.read("a.toml") + added);
    upgrade.old_process.signal(Signal::HUP);
    upgrade.resume();
    upgrade.old.log_until("added subsystem added");
    upgrade.goes_on(Some(true));
}

#[test]
fn an_old_process_that_wakes_too_late_to_give_up_does_not() {
    let upgrade = Upgrade::up_to(Step::Taken);
    upgrade.load.goes_on();
    std::thread::sleep(Duration::from_millis(1500));
    upgrade.goes_on(Some(true));
}
