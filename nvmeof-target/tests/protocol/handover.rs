//! One target hands over to another while hosts stay connected.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nvmeof_backends::Memory;
use nvmeof_target::handover::{Parcel, Predecessor, Report};
use nvmeof_target::status::{Fault, Operation};
use nvmeof_target::{AnaGroup, AnaState, Config, NamespaceConfig, Nsid, Options, Target, Workers};
use tokio::io::AsyncWriteExt;

use crate::harness::*;
use crate::tcp::Socket;

const NAMESPACE_CHANGED: u64 = 0x04_0002;
const CONFLICT: u16 = 0x4083;

/// Namespace 1 is in memory, and namespace 2 is the first of the rig's disks.
async fn start_from(mut plan: Plan, change: impl FnOnce(&mut Plan)) -> Rig {
    plan.disks = vec![Disk::named(1)];
    plan.subsystem().namespaces = vec![
        NamespaceConfig::new(Arc::new(Memory::new(32 << 20).unwrap())),
        NamespaceConfig::new(Arc::new(plan.disks[0].clone())),
    ];
    change(&mut plan);
    plan.start().await
}

async fn start() -> Rig {
    start_from(Plan::tcp(), |_| {}).await
}

impl Rig {
    /// Hands over to a target with two workers, whose configuration has `change`.
    async fn hand_over_with(&mut self, change: impl FnOnce(&mut Config)) -> Result<Report, String> {
        let ((ours, theirs), mut config) = (UnixStream::pair().unwrap(), self.config.clone());
        let new = async {
            let predecessor = Predecessor::greet(theirs).await?;
            let memory = Memory::take_over(predecessor.disk(&nqn(SUBSYSTEM), Nsid(1)).unwrap());
            config.subsystems[0].namespaces[0].backend = Arc::new(memory.unwrap());
            change(&mut config);
            let options = Options::default().with_workers(Workers::Threads(2));
            let target = Target::start(options, Config::default()).await?;
            target.take_over(config.clone(), predecessor).await.map(|()| target)
        };
        match tokio::join!(self.target.hand_over(ours, Parcel::default()), new) {
            (Ok(report), Ok(new)) => {
                std::mem::replace(&mut self.target, new).shutdown().await.unwrap();
                self.config = config;
                Ok(report)
            }
            (Err(error), Err(_)) => Err(error.to_string()),
            (old, new) => panic!("they disagree: {old:?} and {new:?}"),
        }
    }

    async fn hand_over(&mut self) -> Report {
        self.hand_over_with(|_| {}).await.unwrap()
    }

    /// Takes a handover as far as the state, and then has the new target refuse that.
    async fn fail_to_hand_over(&mut self) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let new = async {
            let predecessor = Predecessor::greet(theirs).await?;
            let memory = Memory::take_over(predecessor.disk(&nqn(SUBSYSTEM), Nsid(1)).unwrap());
            let (mut config, mut options) = (self.config.clone(), Options::default());
            config.subsystems[0].namespaces[0].backend = Arc::new(memory.unwrap());
            (options.workers, options.limits.connections) = (Workers::Threads(1), 2);
            Target::start(options, Config::default()).await?.take_over(config, predecessor).await
        };
        let (old, new) = tokio::join!(self.target.hand_over(ours, Parcel::default()), new);
        assert!(new.is_err() && old.unwrap_err().to_string().contains("the 2 connections"));
    }
}

#[test]
fn a_write_that_is_cut_at_any_byte_lands_once() {
    in_real_time(async {
        let mut rig = start().await;
        let (admin, mut reader) = rig.host().await;
        let mut socket = Socket::connect(&rig, Connect::io(admin.controller, 2)).await;
        socket.0.set_nodelay(true).unwrap();
        // In a header, at its end, in the data, in the digest, and in the second H2CData.
        let cuts = [1, 9, 24, 72, 300, 537, 540, 550, 564, 900, 1078];
        for (cut, byte) in cuts.into_iter().flat_map(|cut| [cut; 4]).zip(1..) {
            let (is_in_capsule, is_damaged) = (byte % 2 == 0, byte % 4 < 2);
            let command = write(1 + u32::from(byte % 3 == 0), byte.into(), 2, byte).dword(8, 1024);
            let (nsid, data) = (number(&command.entry, 4, 4) as u32, command.data.clone());
            let bytes = if is_in_capsule {
                Socket::pdu([4, 0], &command.dword(9, 0x01 << 24).entry, &data, is_damaged.into())
            } else {
                let capsule = Socket::pdu([4, 0], &command.dword(9, 0x5a << 24).entry, &[], 0);
                socket.0.write_all(&capsule).await.unwrap();
                let ids = number(&socket.receive().await, 8, 4) as u32;
                let half = |offset, flags, damage| {
                    let header = [ids, offset, 512, 0].map(u32::to_le_bytes).concat();
                    Socket::pdu([6, flags], &header, &data[..512], damage)
                };
                [half(0, 0, is_damaged.into()), half(512, 4, 0)].concat()
            };
            socket.0.write_all(&bytes[..cut]).await.unwrap();
            // The one worker has then read the bytes that came before.
            reader.ok(read(1, 0, 1)).await;
            if byte % 5 == 0 {
                rig.fail_to_hand_over().await;
            }
            for _ in 0..=usize::from(byte % 7 == 0) {
                assert_eq!(rig.hand_over().await.connections, 3);
            }
            socket.0.write_all(&bytes[cut..]).await.unwrap();
            assert_eq!(socket.status().await, if is_damaged { 0x022 } else { 0 }, "at {cut}");
            let writes = rig.disks[0].calls().iter().filter(|it| it.starts_with("write")).count();
            assert_eq!(writes, usize::from(nsid == 2 && !is_damaged), "at {cut}");
            let stored = reader.ok(read(nsid, u64::from(byte) + 1, 1)).await.data;
            assert_eq!(stored, [if is_damaged { 0 } else { byte }; 512], "at {cut}");
        }
    });
}

#[test]
fn a_host_that_is_not_reading_holds_nothing_up_and_loses_no_answer() {
    in_real_time(async {
        let mut rig = start().await;
        let (_admin, mut io) = rig.host().await;
        for part in 0..24 {
            io.ok(write(1, part * 2048, 2048, part as u8)).await;
        }
        let ids = Vec::from_iter((0..24).map(|part| io.send(read(1, part * 2048, 2048))));
        pause(100).await;
        let _third_connection = rig.admin().await;
        rig.fail_to_hand_over().await;
        rig.hand_over().await;
        rig.hand_over().await;
        for (id, part) in ids.into_iter().zip(0..) {
            assert!(io.wait(id).await.data == vec![part; MIB], "part {part}");
        }
    });
}

#[test]
fn commands_that_wait_for_a_limit_or_their_other_half_go_along() {
    in_real_time(async {
        let limit = |plan: &mut Plan| plan.subsystem().namespaces[1].max_iops = 1.try_into().ok();
        let mut rig = start_from(Plan::tcp(), limit).await;
        let (_admin, mut io) = rig.host().await;
        (0..40).for_each(|lba| _ = io.send(write(2, lba, 1, lba as u8)));
        io.ok(read(1, 0, 1)).await;
        io.send(compare(1, 0, 1, 0).or(0, 1 << 8));
        pause(50).await;
        rig.hand_over_with(|it| it.subsystems[0].namespaces[1].max_iops = None).await.unwrap();
        io.send(write(1, 0, 1, 7).or(0, 2 << 8));
        io.drain().await;
        assert_eq!(rig.disks[0].calls().iter().filter(|it| it.starts_with("write")).count(), 40);
        let expected = Vec::from_iter((0..40).flat_map(|lba| [lba; 512]));
        assert_eq!(io.ok(read(2, 0, 40)).await.data, expected);
        // The head has passed Connect and each command once.
        let last = io.ok(read(1, 0, 1)).await;
        assert_eq!((last.data, last.head), (vec![7; 512], 1 + 40 + 1 + 2 + 2));
    });
}

/// Sends a write of one block, and returns the PDU that answers the request for its data.
async fn begin_write(socket: &mut Socket, nsid: u32) -> Vec<u8> {
    let command = write(nsid, 0, 1, 7).dword(8, 512).dword(9, 0x5a << 24);
    socket.0.write_all(&Socket::pdu([4, 0], &command.entry, &[], 0)).await.unwrap();
    let ids = number(&socket.receive().await, 8, 4) as u32;
    Socket::pdu([6, 4], &[ids, 0, 512, 0].map(u32::to_le_bytes).concat(), &[7; 512], 0)
}

#[test]
fn a_write_stays_aborted_whether_it_was_preempted_before_or_after() {
    in_real_time(async {
        let mut rig = start().await;
        let (admin, mut victim) = rig.host().await;
        let mut socket = Socket::connect(&rig, Connect::io(admin.controller, 2)).await;
        let other = Connect { host: OTHER_HOST, host_id: 0x22, ..Connect::admin() };
        let other_admin = rig.port(1).enabled(other).await;
        let other = Connect { queue: 1, controller: other_admin.controller, ..other };
        let mut winner = rig.port(1).connect(other).await;
        let keys = |current: u64, new: u64| [current, new].map(u64::to_le_bytes).concat();
        winner.ok(command(0x0d).nsid(1).data(keys(0, 1))).await;
        for [before, after] in [[0, 1], [1, 0], [1, 2]] {
            victim.ok(command(0x0d).nsid(1).data(keys(0, 2))).await;
            let data = begin_write(&mut socket, 1).await;
            for _ in 0..before {
                rig.hand_over().await;
            }
            // No reservation is held, so a new write would be let in.
            winner.ok(command(0x11).nsid(1).dword(10, 1 << 8 | 2).data(keys(1, 2))).await;
            for _ in 0..after {
                rig.hand_over().await;
            }
            socket.0.write_all(&data).await.unwrap();
            assert_eq!(socket.status().await, 0x401b);
            assert_eq!(winner.ok(read(1, 0, 1)).await.data, [0; 512]);
        }
        let data = begin_write(&mut socket, 1).await;
        rig.hand_over().await;
        socket.0.write_all(&data).await.unwrap();
        assert_eq!(socket.status().await, 0, "it came after the abort");
    });
}

#[test]
fn a_write_does_not_reach_a_disk_that_has_taken_its_id_before_or_after() {
    in_real_time(async {
        for is_before in [true, false] {
            let pin = |plan: &mut Plan| plan.subsystem().namespaces[1].nsid = Some(Nsid(2));
            let mut rig = start_from(Plan::tcp(), pin).await;
            let (admin, mut io) = rig.host().await;
            let mut socket = Socket::connect(&rig, Connect::io(admin.controller, 2)).await;
            let data = begin_write(&mut socket, 2).await;
            if !is_before {
                rig.hand_over().await;
                io.ok(read(1, 0, 1)).await;
            }
            let mut next = rig.config.subsystems[0].namespaces[1].clone();
            next.backend = Arc::new(Disk::named(2));
            rig.change(|it| _ = it.subsystems[0].namespaces.pop()).await;
            rig.change(|it| it.subsystems[0].namespaces.push(next)).await;
            rig.target.accept(&nqn(SUBSYSTEM), Nsid(2)).await.unwrap();
            if is_before {
                rig.hand_over().await;
            }
            socket.0.write_all(&data).await.unwrap();
            assert_eq!(socket.status().await, 0x400b);
            assert_eq!(io.ok(read(2, 0, 1)).await.data, [0; 512]);
        }
    });
}

#[test]
fn a_host_finds_its_controller_as_it_was() {
    in_real_time(async {
        let mut rig = start().await;
        let (mut admin, mut io) = rig.host().await;
        let other = Connect { host: OTHER_HOST, host_id: 0x22, ..Connect::admin() };
        let other_admin = rig.port(1).enabled(other).await;
        let other = Connect { queue: 1, controller: other_admin.controller, ..other };
        let mut other_io = rig.port(1).connect(other).await;
        let keys = |current: u64, new: u64| [current, new].map(u64::to_le_bytes).concat();
        io.ok(command(0x0d).nsid(1).data(keys(0, 5))).await;
        io.ok(command(0x11).nsid(1).dword(10, 1 << 8).data(keys(5, 0))).await;
        io.ok(write(1, 0, 8, 9)).await;
        io.ok(on_blocks(0x04, 1, 100, 1)).await;
        assert_ne!(io.status(read(1, u64::MAX, 1)).await, 0);
        admin.ok(set_feature(0x0b, 0x100)).await;
        admin.ok(set_feature(0x06, 0)).await;
        let request = admin.send(event_request());
        rig.change(|it| it.subsystems[0].namespaces[1].read_only = true).await;
        assert_eq!(admin.wait(request).await.result, NAMESPACE_CHANGED);
        let request = admin.send(event_request());

        let questions = [
            identify(1, 0),
            identify(3, 1),
            identify(3, 2),
            get_feature(0x06),
            get_feature(0x0b),
            controller_status(),
            peek_log(0x01, 4096),
            peek_log(0x02, 512),
            peek_log(0x04, 4096),
            peek_log(0x0c, 4096),
        ];
        let mut ask = async |rig: &Rig| {
            let mut answers = Vec::new();
            for question in &questions {
                let answer = admin.ok(question.clone()).await;
                answers.push((answer.result, answer.data));
            }
            let status = rig.target.monitor().snapshot();
            let written = *status.subsystems[0].namespaces[0].activity().of(Operation::Write);
            (answers, written, status.faults, status.connections_accepted)
        };
        let before = ask(&rig).await;
        let report = rig.hand_over().await;
        assert_eq!((report.connections, report.disconnected), (4, 0));
        assert!(ask(&rig).await == before);
        assert_eq!((before.1.commands, rig.faults(Fault::InvalidIo)), (1, 1));
        assert_eq!(other_io.status(write(1, 0, 1, 1)).await, CONFLICT);
        assert_eq!(io.ok(read(1, 0, 8)).await.data, [9; 4096]);
        assert_ne!(io.status(read(1, 100, 1)).await, 0);

        // The event is still masked, and the request still waits.
        rig.change(|it| it.subsystems[0].namespaces[1].read_only = false).await;
        assert!(admin.is_quiet().await);
        admin.ok(log(0x04, 4096)).await;
        rig.change(|it| it.subsystems[0].namespaces[1].read_only = true).await;
        assert_eq!(admin.wait(request).await.result, NAMESPACE_CHANGED);
        rig.port(0).connect(Connect::io(admin.controller, 2)).await.ok(read(1, 0, 1)).await;
        assert_eq!(rig.admin().await.controller, other_admin.controller + 1);
    });
}

#[test]
fn hosts_hear_of_what_the_new_configuration_changes_and_of_nothing_else() {
    in_real_time(async {
        let mut rig = start().await;
        let mut admin = rig.admin().await;
        let mut leaving =
            rig.port(0).enabled(Connect { host: OTHER_HOST, ..Connect::admin() }).await;
        let mut browser =
            rig.port(0).enabled(Connect { subsystem: DISCOVERY, ..Connect::admin() }).await;
        admin.ok(set_feature(0x0b, 0x900)).await;
        browser.ok(set_feature(0x0b, 1 << 31)).await;
        let page = browser.ok(log(0x70, 4096)).await.data;
        let (requests, notice) =
            ([(); 2].map(|()| admin.send(event_request())), browser.send(event_request()));
        rig.hand_over().await;
        assert!(admin.is_quiet().await && browser.is_quiet().await);
        assert!(browser.ok(log(0x70, 4096)).await.data == page);

        let change = |config: &mut Config| {
            config.subsystems[0].hosts = only(HOST);
            config.subsystems[0].namespaces.push(NamespaceConfig::new(Arc::new(Disk::named(2))));
            config.ports[0].ana.insert(AnaGroup::FIRST, AnaState::NON_OPTIMIZED);
            config.ports.pop();
        };
        rig.hand_over_with(change).await.unwrap();
        let events = [admin.wait(requests[0]).await.result, admin.wait(requests[1]).await.result];
        assert_eq!(events, [NAMESPACE_CHANGED, 0x0c_0302]);
        assert_eq!(admin.ok(log(0x04, 4096)).await.data[..8], [3, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(browser.wait(notice).await.result, 0x70_f002);
        leaving.closes().await;
    });
}

#[test]
fn no_disk_is_taken_away_or_exchanged() {
    in_real_time(async {
        let mut rig = start().await;
        let (_admin, mut io) = rig.host().await;
        io.ok(write(1, 0, 1, 3)).await;
        type Change = fn(&mut Vec<NamespaceConfig>);
        let changes: [(Change, &str); 4] = [
            (|all| _ = all.pop(), "no longer configured"),
            (|all| all[0].backend = Arc::new(Memory::new(32 << 20).unwrap()), "another disk"),
            (|all| all[0].block_size = Some(4096), "another disk"),
            (|all| all[1].backend = Arc::new(Disk::named(2)), "other storage"),
        ];
        for (change, cause) in changes {
            let change = |config: &mut Config| {
                let namespaces = &mut config.subsystems[0].namespaces;
                namespaces.iter_mut().zip(1..).for_each(|(it, id)| it.nsid = Some(Nsid(id)));
                change(namespaces);
            };
            let error = rig.hand_over_with(change).await.unwrap_err();
            assert!(error.contains(cause), "{error}");
            assert_eq!(io.ok(read(1, 0, 1)).await.data, [3; 512]);
        }
        let nameless = NamespaceConfig::new(Arc::new(Disk::default()));
        rig.change(|config| config.subsystems[0].namespaces.push(nameless)).await;
        assert!(rig.hand_over_with(|_| {}).await.unwrap_err().contains("cannot be handed over"));
    });
}

#[test]
fn a_disk_that_has_a_command_and_stalls_is_named_even_after_its_host_has_gone() {
    in_real_time(async {
        let mut rig = start().await;
        let ((_admin, mut io), (_other, mut healthy)) = (rig.host().await, rig.host().await);
        rig.disks[0].open_while_stalled();
        rig.disks[0].stall(true);
        io.send(write(2, 0, 1, 1));
        io.ok(read(1, 0, 1)).await;
        let error = rig.hand_over_with(|_| {}).await.unwrap_err();
        assert!(error.starts_with("namespace 2 of"), "{error}");
        healthy.ok(write(1, 0, 1, 1)).await;
        drop(io);
        assert!(rig.hand_over_with(|_| {}).await.is_err());
        healthy.ok(write(1, 0, 1, 2)).await;

        rig.disks[0].stall(false);
        while rig.target.monitor().snapshot().subsystems[0].namespaces[1].down.is_some() {
            pause(50).await;
        }
        rig.hand_over().await;
        assert_eq!(healthy.ok(read(2, 0, 1)).await.data, [1; 512]);
    });
}

#[test]
fn the_keep_alive_timer_runs_on() {
    in_real_time(async {
        let mut rig = start().await;
        let mut silent =
            rig.port(0).enabled(Connect { keep_alive: 1000, ..Connect::admin() }).await;
        // It would never expire if each handover started it again.
        while rig.hand_over().await.connections > 0 {}
        silent.closes().await;
    });
}

#[test]
fn a_peer_that_never_connects_is_left_behind() {
    in_real_time(async {
        let mut rig = start().await;
        let (_admin, mut io) = rig.host().await;
        let mut idle = rig.port(0).open(0).await.unwrap();
        assert_eq!(rig.hand_over().await.connections, 2);
        idle.closes().await;
        io.ok(read(1, 0, 1)).await;
    });
}

#[test]
fn hosts_on_a_fabric_that_cannot_hand_over_connect_again() {
    in_real_time(async {
        let mut rig = start_from(Plan::memory(), |plan| plan.workers = Workers::Threads(1)).await;
        let (mut admin, mut io) = rig.host().await;
        io.ok(write(1, 0, 1, 5)).await;
        let report = rig.hand_over().await;
        assert_eq!((report.connections, report.disconnected), (0, 1));
        admin.closes().await;
        io.closes().await;
        while rig.target.ports()[0].down.is_some() {
            pause(10).await;
        }
        let (_admin, mut io) = rig.host().await;
        assert_eq!(io.ok(read(1, 0, 1)).await.data, [5; 512]);
    });
}
