//! Commands, logs, features and command sets from outside the target.

use std::io;
use std::sync::{Arc, Mutex};

use nvmeof_target::extension::*;
use nvmeof_target::{Backend, Error, Handle, Nsid, Part, async_trait};

use crate::harness::*;

const WRITES: CommandEffects = CommandEffects::CHANGES_BLOCKS;
const READS: CommandEffects = CommandEffects::empty();
const DNR: u16 = 0x4000;

/// Notes each command, fails with the status in dword 15, and otherwise sends back its host's name.
#[derive(Debug, Default)]
struct Echo {
    claims: Vec<Claim>,
    command_set: CommandSetId,
    seen: Mutex<Vec<(Claim, Vec<u8>)>>,
}

impl Echo {
    fn of(claims: &[Claim]) -> Arc<Self> {
        Arc::new(Self { claims: claims.into(), ..Self::default() })
    }

    fn calls(&self) -> usize {
        self.seen.lock().unwrap().len()
    }
}

#[async_trait(?Send)]
impl Extension for Echo {
    fn claims(&self) -> Vec<Claim> {
        self.claims.clone()
    }

    fn command_set(&self) -> CommandSetId {
        self.command_set
    }

    fn identify(&self, command: &Identify, data: &mut [u8]) {
        data[4095] = 0x80 | command.cns.0;
    }

    async fn execute(&self, request: &mut Request<'_>) -> io::Result<u64> {
        self.seen.lock().unwrap().push((request.claim, request.data.to_vec()));
        match request.entry.cdw15() {
            0 => request.reply(request.host.as_bytes()).map(|_| 0x1_0000_0007),
            0xffff => panic!("an extension has a bug"),
            0xfffe => Err(io::ErrorKind::Other.into()),
            0xfffd => Ok(std::mem::take(&mut request.data).len() as u64),
            status => Err(io::Error::other(Status(status as u16))),
        }
    }
}

#[derive(Debug)]
struct Extended(Disk, Arc<Echo>);

#[async_trait(?Send)]
impl Backend for Extended {
    fn size(&self) -> u64 {
        self.0.size()
    }

    async fn open(&self) -> io::Result<Handle> {
        self.0.open().await
    }

    fn inner(&self) -> Option<&dyn Backend> {
        Some(&self.0)
    }

    fn extension(&self) -> Option<Arc<dyn Extension>> {
        Some(self.1.clone())
    }
}

fn on_subsystem(echo: &Arc<Echo>) -> Plan {
    let mut plan = Plan::memory();
    plan.subsystem().extensions.push(echo.clone());
    plan
}

/// Namespace 1 has the extension, and namespace 2 has none.
fn on_disk(echo: &Arc<Echo>) -> Plan {
    let mut plan = Plan::memory();
    let disk = Extended(plan.disks[0].clone(), echo.clone());
    plan.subsystem().namespaces[0].backend = Arc::new(disk);
    plan
}

async fn hold_exclusively(io: &mut Queue, nsid: u32) {
    let keys = |first: u64, second: u64| [first, second].map(u64::to_le_bytes).concat();
    io.ok(command(0x0d).nsid(nsid).data(keys(0, 1))).await;
    io.ok(command(0x11).nsid(nsid).dword(10, 2 << 8).data(keys(1, 0))).await;
}

async fn other_host(rig: &Rig) -> (Queue, Queue) {
    let other = |connect| Connect { host: OTHER_HOST, host_id: 0x22, ..connect };
    let admin = rig.port(0).enabled(other(Connect::admin())).await;
    let io = rig.port(0).connect(other(Connect::io(admin.controller, 1))).await;
    (admin, io)
}

#[test]
fn what_is_claimed_is_answered_and_listed() {
    simulate(async {
        let echo = Echo::of(&[
            Claim::Admin(Opcode(0xc1), WRITES),
            Claim::Admin(Opcode(0xc2), READS),
            Claim::Log(LogId(0xc0)),
            Claim::Feature(FeatureId(0xd0)),
            Claim::Identify(Cns(0x13)),
        ]);
        let rig = on_subsystem(&echo).start().await;
        let mut admin = rig.admin().await;
        assert_eq!(admin.outcome(command(0xc1).data(vec![7; 16])).await, (0, 0x1_0000_0007));
        assert_eq!(echo.seen.lock().unwrap()[0], (Claim::Admin(Opcode(0xc1), WRITES), vec![7; 16]));
        for asked in [command(0xc2).length(64), log(0xc0, 64), identify(0x13, 9)] {
            assert_eq!(text(&admin.ok(asked).await.data), HOST);
        }
        assert_eq!(text(&admin.ok(log(0xc0, 64).dword(12, 4)).await.data), &HOST[4..]);
        assert_eq!(admin.status(log(0xc0, 64).dword(12, 64)).await, DNR | 0x002);
        assert_eq!(admin.status(log(0xc0, 64).length(32)).await, DNR | 0x00f);
        admin.ok(set_feature(0xd0, 1)).await;
        admin.ok(get_feature(0xd0)).await;
        assert_eq!(admin.status(command(0xc3)).await, DNR | 0x001);

        let effects = admin.ok(log(0x05, 4096)).await.data;
        assert_eq!([0xc1, 0xc2, 0xc3].map(|it| number(&effects, 4 * it, 4)), [3, 1, 0]);
        assert_eq!(admin.ok(log(0x00, 1024)).await.data[4 * 0xc0], 1);
        assert_eq!(admin.ok(log(0x12, 1024)).await.data[4 * 0xd0], 1);
        assert_eq!(admin.ok(identify(1, 0)).await.data[4095], 0x81);
        assert_eq!(admin.ok(identify(0, 2)).await.data[4095], 0x80);
        assert_eq!(admin.ok(identify(0, 3)).await.data, [0; 4096]);
    });
}

#[test]
fn a_failure_of_an_extension_costs_only_its_command() {
    simulate(async {
        let rig = on_subsystem(&Echo::of(&[Claim::Admin(Opcode(0xc2), READS)])).start().await;
        let mut admin = rig.admin().await;
        let internal = DNR | 0x006;
        for (asked, status) in [(0x7c1, 0x7c1), (0x7815, DNR | 0x015), (0xfffd, internal)]
            .into_iter()
            .chain([(0xfffe, internal), (0xffff, internal), (DNR.into(), internal)])
        {
            assert_eq!(admin.status(command(0xc2).length(8).dword(15, asked)).await, status);
        }
        admin.ok(keep_alive()).await;
    });
}

#[test]
fn no_extension_hears_of_a_command_that_its_host_may_not_send() {
    simulate(async {
        let admin_claims = [Claim::Admin(Opcode(0xc0), WRITES), Claim::Admin(Opcode(0xc4), READS)];
        let io_claims = [Claim::Io(Opcode(0x80), WRITES), Claim::Io(Opcode(0x84), READS)];
        for is_of_disk in [false, true] {
            let all = [admin_claims, io_claims];
            let echo = Echo::of(&all[..1 + usize::from(is_of_disk)].concat());
            let mut rig =
                if is_of_disk { on_disk(&echo) } else { on_subsystem(&echo) }.start().await;
            let mut early = rig.port(0).connect(Connect::admin()).await;
            assert_ne!(early.status(command(0xc4).nsid(1)).await, 0);
            let discovery = Connect { subsystem: DISCOVERY, ..Connect::admin() };
            assert_ne!(rig.port(0).enabled(discovery).await.status(command(0xc4)).await, 0);

            let ((mut admin, mut io), mut other) = (rig.host().await, other_host(&rig).await);
            let mut statuses = async || {
                let mut found = Vec::new();
                for opcode in [0xc0, 0xc4] {
                    let status = admin.status(command(opcode).nsid(1)).await;
                    if is_of_disk {
                        assert_eq!(io.status(command(opcode - 0x40).nsid(1)).await, status);
                    }
                    found.push(status & 0x7ff);
                }
                found
            };
            rig.change(|it| it.subsystems[0].namespaces[0].hosts = only(OTHER_HOST)).await;
            assert!(!statuses().await.contains(&0));
            rig.change(|it| it.subsystems[0].namespaces[0].hosts = nvmeof_target::Hosts::Any).await;
            hold_exclusively(&mut other.1, 1).await;
            assert_eq!(statuses().await, [0x083, 0x083]);
            assert_eq!(echo.calls(), 0);

            other.1.ok(command(0x15).nsid(1).dword(10, 1).data(1u64.to_le_bytes().into())).await;
            rig.change(|it| it.subsystems[0].namespaces[0].read_only = true).await;
            assert_eq!(statuses().await, [0x020, 0]);
        }
    });
}

#[test]
fn a_fenced_host_can_neither_delete_nor_erase() {
    simulate(async {
        let manages = Claim::Admin(Opcode(0xc0), CommandEffects::CHANGES_INVENTORY);
        let mut plan = on_subsystem(&Echo::of(&[manages, Claim::Admin(Opcode(0xc4), WRITES)]));
        plan.subsystem().namespaces[0].hosts = only(OTHER_HOST);
        let rig = plan.start().await;
        let (mut admin, mut holder) = (rig.admin().await, other_host(&rig).await);
        let fenced = [command(0xc0).nsid(1), command(0xc0).nsid(ALL), command(0xc4)];
        for command in fenced.clone() {
            admin.ok(command).await;
        }
        hold_exclusively(&mut holder.1, 1).await;
        for command in fenced {
            assert_eq!(admin.status(command.clone()).await, DNR | 0x083);
            holder.0.ok(command).await;
        }
        admin.ok(command(0xc0)).await;
        admin.ok(command(0xc0).nsid(2)).await;
    });
}

#[test]
fn a_disk_answers_for_itself_and_for_a_controller_that_has_no_other() {
    simulate(async {
        let echo = Echo::of(&[Claim::Io(Opcode::READ, READS), Claim::Log(LogId::SMART)]);
        let mut rig = on_disk(&echo).start().await;
        let (mut admin, mut io) = rig.host().await;
        assert_eq!(text(&io.ok(read(1, 0, 1)).await.data), HOST);
        assert_eq!(io.status(read(1, BLOCKS, 1)).await, DNR | 0x080);
        assert_eq!(io.ok(read(2, 0, 1)).await.data, [0; 512]);
        io.ok(write(1, 0, 1, 1)).await;
        admin.ok(log(2, 512)).await;
        assert_eq!(echo.calls(), 1);
        assert_eq!(text(&admin.ok(log(2, 512).nsid(1)).await.data), HOST);
        rig.change(|it| it.subsystems[0].namespaces.truncate(1)).await;
        assert_eq!(text(&admin.ok(log(2, 512)).await.data), HOST);
    });
}

#[test]
fn a_claimed_write_waits_for_older_ones_and_is_flushed_when_it_must_be() {
    simulate(async {
        let echo = Echo::of(&[Claim::Io(Opcode(0x80), WRITES), Claim::Io(Opcode(0x08), WRITES)]);
        let rig = on_disk(&echo).start().await;
        let (_admin, mut io) = rig.host().await;
        rig.disks[0].stall(true);
        io.send(write(1, 8, 1, 1));
        io.ok(on_blocks(0x08, 1, 0, 8)).await;
        io.send(command(0x80).nsid(1));
        assert!(io.is_quiet().await);
        assert_eq!(echo.calls(), 1);
        rig.disks[0].stall(false);
        io.drain().await;
        let flushes = || rig.disks[0].calls().iter().filter(|it| it.starts_with("flush")).count();
        assert_eq!(flushes(), 0);
        io.ok(on_blocks(0x08, 1, 0, 8).or(12, FUA)).await;
        assert_eq!(flushes(), 1);
    });
}

#[test]
fn another_command_set_is_shown_to_hosts_that_ask_for_it() {
    simulate(async {
        let (claims, command_set) =
            (vec![Claim::Io(Opcode(0x10), WRITES)], CommandSetId::KEY_VALUE);
        let rig = on_disk(&Arc::new(Echo { claims, command_set, ..Echo::default() })).start().await;
        let (mut old, mut io) = rig.host().await;
        assert_eq!(number(&old.ok(identify(2, 0)).await.data, 0, 8), 2);

        let mut admin = rig.port(0).connect(Connect::admin()).await;
        admin.ok(configure(ENABLE | 6 << 4)).await;
        assert_eq!(number(&admin.ok(identify(2, 0)).await.data, 0, 8), 2 << 32 | 1);
        let in_set = |cns, nsid, set: u32| identify(cns, nsid).dword(11, set << 24);
        assert_eq!(number(&admin.ok(in_set(7, 0, 1)).await.data, 0, 8), 1);
        assert_eq!(admin.ok(in_set(5, 1, 1)).await.data[4095], 0x85);
        assert_eq!(admin.status(in_set(5, 2, 1)).await, DNR | 0x002);
        assert_eq!(admin.status(in_set(6, 0, 2)).await, DNR | 0x002);
        assert_eq!(admin.ok(identify(0x1c, 0)).await.data[0], 0b11);
        let effects = admin.ok(log(0x05, 4096).dword(14, 1 << 24)).await.data;
        assert_eq!([0x00, 0x02, 0x10].map(|it| effects[1024 + 4 * it]), [1, 0, 3]);

        io.ok(command(0x10).nsid(1)).await;
        io.ok(flush(1)).await;
        assert_eq!(io.status(read(1, 0, 1)).await, DNR | 0x001);
        assert_eq!(io.status(command(0x10).nsid(2)).await, DNR | 0x001);
    });
}

#[test]
fn an_event_is_raised_again_once_its_log_has_been_read() {
    simulate(async {
        let rig = on_subsystem(&Echo::of(&[Claim::Log(LogId(0xc0))])).start().await;
        let (mut admin, event) = (rig.admin().await, AsyncEvent(0xc0_01_07));
        let raise = |nsid| rig.target.raise(&nqn(SUBSYSTEM), nsid, event);
        raise(None);
        assert_eq!(admin.outcome(event_request()).await, (0, 0xc0_01_07));
        let waiting = admin.send(event_request());
        raise(None);
        assert!(admin.is_quiet().await);
        admin.ok(log(0xc0, 4)).await;
        raise(Some(Nsid(9)));
        assert!(admin.is_quiet().await);
        raise(Some(Nsid(1)));
        assert_eq!(admin.wait(waiting).await.result, 0xc0_01_07);
    });
}

#[test]
fn what_the_target_needs_cannot_be_claimed() {
    simulate(async {
        let rig = Rig::start().await;
        let refused = async |plan: Plan| match rig.target.apply(plan.config).await {
            Err(Error::Config(error)) => (error.part, error.field),
            other => panic!("{other:?}"),
        };
        for claim in [
            Claim::Admin(Opcode::KEEP_ALIVE, READS),
            Claim::Admin(Opcode::FABRICS, READS),
            Claim::Io(Opcode::FLUSH, READS),
            Claim::Io(Opcode::RESERVATION_ACQUIRE, READS),
            Claim::Log(LogId::ANA),
            Claim::Feature(FeatureId::KEEP_ALIVE_TIMER),
            Claim::Identify(Cns::CONTROLLER),
        ] {
            let echo = Echo::of(&[claim]);
            assert_eq!(refused(on_subsystem(&echo)).await, (Part::Subsystem(0), "extensions"));
            assert_eq!(refused(on_disk(&echo)).await, (Part::Namespace(0, 0), "backend"));
        }
        for claims in [&[Claim::Io(Opcode(0x80), READS)][..], &[Claim::Log(LogId(0xc0)); 2]] {
            assert_eq!(refused(on_subsystem(&Echo::of(claims))).await.1, "extensions");
        }
        let mut larger_blocks = on_disk(&Echo::of(&[]));
        larger_blocks.subsystem().namespaces[0].block_size = Some(4096);
        assert_eq!(refused(larger_blocks).await.1, "block_size");
    });
}
