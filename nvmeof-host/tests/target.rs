//! The host against `nvmeof-target`, on the in-memory fabric with the clock paused.
#![allow(clippy::unwrap_used)]

use std::cell::Cell;
use std::io::{ErrorKind, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::admin::{GetFeatures, SetFeatures};
use nvme_proto::event::AsyncEvent;
use nvme_proto::feature::FeatureId;
use nvme_proto::log::{ChangedNamespaces, LogId};
use nvme_proto::nvm::{
    BlockCommand, BlockCount, CopyRange, DatasetRange, NvmCommand, PersistChange, ReservationType,
};
use nvme_proto::{ControllerId, Lba, Nsid, Status};
use nvmeof_backends::Memory;
use nvmeof_discovery::SubsystemType;
use nvmeof_host::{
    ConnectOptions, Controller, Error, Multipath, MultipathOptions, Namespace, PathState, discover,
};
use nvmeof_target::{
    AnaGroup, AnaState, Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig, StaticController,
    SubsystemConfig, Target, Workers,
};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::{Address, Buffer};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

fn nqn(name: &str) -> Nqn {
    format!("nqn.2026-12.example:{name}").parse().unwrap()
}

fn disk() -> NamespaceConfig {
    NamespaceConfig::new(Arc::new(Memory::new(4 << 20).unwrap()))
}

fn code<T: std::fmt::Debug>(outcome: Result<T, Error>) -> Status {
    outcome.unwrap_err().status().unwrap().code()
}

/// One subsystem with one disk, on two ports.
struct Lab {
    fabric: Arc<MemoryFabric>,
    ports: [Address; 2],
    config: Config,
    target: Target,
}

/// Runs `test` once on the prompt fabric, and on a few that delay.
fn run(test: impl AsyncFn(Lab)) {
    for fabric in (0..4).map(MemoryFabric::with_seed).chain([MemoryFabric::new()]) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, async {
            timeout(3600 * SECOND, test(Lab::start(fabric).await)).await.unwrap();
        });
    }
}

impl Lab {
    async fn start(fabric: MemoryFabric) -> Self {
        let fabric = Arc::new(fabric);
        let ports = ["loop://127.0.0.1:1", "loop://127.0.0.1:2"].map(|url| url.parse().unwrap());
        let subsystem = SubsystemConfig::new(nqn("disks"), Hosts::Any).with_namespace(disk());
        let mut config = Config::default().with_subsystem(subsystem);
        config.ports = ports.map(|address| PortConfig::new(fabric.clone(), address)).into();
        let mut options = Options::default();
        options.workers = Workers::Local(2);
        let target = Target::start(options, config.clone()).await.unwrap();
        Self { fabric, ports, config, target }
    }

    async fn change(&mut self, change: impl FnOnce(&mut Config)) {
        change(&mut self.config);
        self.target.apply(self.config.clone()).await.unwrap();
    }

    async fn connect(&self, options: &ConnectOptions) -> Controller {
        Controller::connect(self.fabric.clone(), self.ports[0], &nqn("disks"), options)
            .await
            .unwrap()
    }

    async fn open(&self, host: &str) -> (Controller, Namespace) {
        let controller = self.connect(&ConnectOptions::new(nqn(host))).await;
        let disk = controller.open_queue(8).await.unwrap().namespace(Nsid(1)).await.unwrap();
        (controller, disk)
    }

    async fn multipath(&self) -> Multipath {
        let options = MultipathOptions::new(ConnectOptions::new(nqn("a")));
        let (fabric, subsystem) = (self.fabric.clone(), nqn("disks"));
        Multipath::connect(fabric, &self.ports, &subsystem, Nsid(1), &options).await.unwrap()
    }
}

#[test]
fn every_data_command_does_its_job() {
    run(async |lab| {
        let (controller, disk) = lab.open("a").await;
        let large: Vec<u8> = (0..1 << 20).map(|index| (index / 512) as u8).collect();
        disk.write(Lba(0), &large).await.unwrap();
        assert!(disk.read(Lba(0), 2048).await.unwrap()[..] == large);

        disk.write_fua(Lba(0), &[9; 512]).await.unwrap();
        disk.write_zeroes(Lba(1), 1, false).await.unwrap();
        disk.deallocate(&[DatasetRange::new(Lba(2), 1)]).await.unwrap();
        disk.compare_and_write(Lba(3), &[3; 512], &[8; 512]).await.unwrap();
        disk.copy(&[CopyRange::new(Lba(7), BlockCount::ONE)], Lba(4)).await.unwrap();
        let swapped = disk.compare_and_write(Lba(5), &[0; 512], &[1; 512]).await;
        assert_eq!(code(swapped), Status::COMPARE_FAILURE);
        let expected = [9, 0, 0, 8, 7, 5].map(|byte| [byte; 512]).concat();
        assert!(disk.read(Lba(0), 6).await.unwrap()[..] == expected);

        disk.compare(Lba(0), &expected).await.unwrap();
        disk.verify(Lba(0), 16).await.unwrap();
        disk.flush().await.unwrap();
        assert_eq!(code(disk.read(Lba(disk.info().blocks), 1).await), Status::LBA_OUT_OF_RANGE);
        controller.shutdown().await.unwrap();
    });
}

#[test]
fn bytes_of_any_length_land_at_any_offset() {
    run(async |lab| {
        let (plain, paths) = (lab.open("a").await.1, lab.multipath().await);
        let (mut model, mut random) = (vec![0; 4 << 20], fastrand::Rng::with_seed(1));
        for (round, longest) in (1..).zip([1, 600, 600, 1500, 1500, 5000, 3 << 20, 3 << 20]) {
            let disk = if round % 2 == 0 { &plain } else { paths.namespace() };
            let (offset, length) = (random.usize(..1 << 20), random.usize(longest / 2..=longest));
            let data = Vec::from_iter(0..251).repeat(length / 251 + 1);
            disk.write_at(offset as u64, &data[..length]).await.unwrap();
            model[offset..][..length].copy_from_slice(&data[..length]);
            let mut found = vec![9; length];
            disk.read_at(offset as u64, &mut found).await.unwrap();
            assert!(found == data[..length]);
        }
        assert!(plain.read(Lba(0), 8192).await.unwrap()[..] == model);
    });
}

#[test]
fn an_owned_buffer_comes_back_as_it_went() {
    run(async |lab| {
        let (plain, paths) = (lab.open("a").await.1, lab.multipath().await);
        for (byte, disk) in (1..).zip([&plain, paths.namespace()]) {
            let buffer = Buffer::from(vec![byte; 1024]);
            let place = buffer.as_ptr();
            let mut buffer = disk.write_from(Lba(1), buffer).await.unwrap();
            buffer.as_mut().fill(0);
            let buffer = disk.read_into(Lba(1), buffer).await.unwrap();
            assert!(buffer[..] == [byte; 1024] && buffer.as_ptr() == place);
        }
    });
}

#[test]
fn a_cursor_is_a_file_of_fixed_size() {
    run(async |lab| {
        let mut file = lab.open("a").await.1.cursor();
        assert_eq!(file.seek(SeekFrom::End(-514)).await.unwrap(), (4 << 20) - 514);
        file.write_all(b"across").await.unwrap();
        file.seek(SeekFrom::Current(-7)).await.unwrap();
        let mut rest = Vec::new();
        file.read_to_end(&mut rest).await.unwrap();
        assert_eq!((&rest[..8], rest.len()), (&b"\0across\0"[..], 515));
        assert_eq!(file.write_all(b"x").await.unwrap_err().kind(), ErrorKind::WriteZero);
        assert!(file.seek(SeekFrom::Current(i64::MIN)).await.is_err());
        file.flush().await.unwrap();

        // The write is taken at once, so the flush has to report its failure.
        lab.fabric.cut(lab.ports[0]);
        file.rewind().await.unwrap();
        file.write_all(&[1; 512]).await.unwrap();
        assert_eq!(file.flush().await.unwrap_err().kind(), ErrorKind::NotConnected);
    });
}

#[test]
fn two_hosts_fence_each_other() {
    run(async |lab| {
        let ((_, a), (second, b)) = (lab.open("a").await, lab.open("b").await);
        let kind = ReservationType::WriteExclusive;
        a.register(1, PersistChange::Keep).await.unwrap();
        b.register(9, PersistChange::Keep).await.unwrap();
        b.replace_key(Some(9), 2, PersistChange::Keep).await.unwrap();
        b.acquire(2, kind).await.unwrap();
        assert_eq!(code(a.write(Lba(0), &[1; 512]).await), Status::RESERVATION_CONFLICT);

        a.preempt_and_abort(1, 2, kind).await.unwrap();
        assert_eq!(second.next_event().await.unwrap(), AsyncEvent::RESERVATION_LOG_AVAILABLE);
        assert_eq!(code(b.write(Lba(0), &[1; 512]).await), Status::RESERVATION_CONFLICT);
        let report = b.reservations().await.unwrap();
        let [holder] = report.registrants[..] else { panic!("{report:?}") };
        assert_eq!(
            (report.reservation, holder.key, holder.holds_reservation),
            (Some(kind), 1, true)
        );
        assert_eq!(holder.host_id, ConnectOptions::new(nqn("a")).host_id);

        a.release(1, kind).await.unwrap();
        b.write(Lba(0), &[1; 512]).await.unwrap();
        a.clear_reservations(1).await.unwrap();
        assert!(a.reservations().await.unwrap().registrants.is_empty());
    });
}

#[test]
fn a_static_controller_is_discovered_connected_and_reset() {
    run(async |mut lab| {
        let (id, mut options) = (ControllerId(40), ConnectOptions::new(nqn("a")));
        let controller = StaticController::new(id, nqn("a"));
        lab.change(|config| config.subsystems[0].static_controllers.push(controller)).await;
        let log = discover(lab.fabric.clone(), lab.ports[0], &options).await.unwrap();
        let mut entries = log.entries.iter().filter(|it| it.subsystem_type == SubsystemType::NVM);
        assert!(entries.any(|entry| entry.controller_id == id));

        (options.controller_id, options.sq_flow_control) = (id, false);
        let mut controller = lab.connect(&options).await;
        controller.reset().await.unwrap();
        assert_eq!(controller.id(), id);
        let disk = controller.open_queue(4).await.unwrap().namespace(Nsid(1)).await.unwrap();
        sleep(60 * SECOND).await;
        disk.read(Lba(0), 1).await.unwrap();
    });
}

#[test]
fn features_events_and_logs_work() {
    run(async |mut lab| {
        let (controller, _disk) = lab.open("a").await;
        controller
            .set_feature(SetFeatures::new(FeatureId::KEEP_ALIVE_TIMER, 9000), &[])
            .await
            .unwrap();
        let (value, _) =
            controller.feature(GetFeatures::new(FeatureId::KEEP_ALIVE_TIMER)).await.unwrap();
        assert_eq!(value, 9000);

        lab.change(|config| config.subsystems[0].namespaces.push(disk())).await;
        while controller.next_event().await.unwrap() != AsyncEvent::NAMESPACE_CHANGED {}
        let log = controller.log::<ChangedNamespaces>(LogId::CHANGED_NAMESPACES, Nsid::BROADCAST);
        assert!(log.await.unwrap().namespaces().unwrap().eq([Nsid(2)]));
        assert_eq!(controller.namespaces().await.unwrap(), [Nsid(1), Nsid(2)]);
    });
}

#[test]
fn abort_and_disconnect_leave_the_controller_working() {
    run(async |lab| {
        let (controller, disk) = lab.open("a").await;
        let mut queue = controller.open_raw_queue(4, None).await.unwrap();
        lab.fabric.hold(lab.ports[0]);
        let write = NvmCommand::Write(BlockCommand::new(Nsid(1), Lba(0), BlockCount::ONE));
        let id = queue.submit(write.emit(), Buffer::copy_of(&[1; 512])).unwrap();
        queue.flush().await.unwrap();
        sleep(SECOND).await;
        let release = async {
            sleep(SECOND).await;
            lab.fabric.release(lab.ports[0]);
        };
        let (aborted, ()) = tokio::join!(controller.abort(queue.id(), id), release);
        aborted.unwrap();
        assert_eq!(queue.reap().await.unwrap().completion.status().code(), Status::ABORT_REQUESTED);

        controller.open_queue(4).await.unwrap().disconnect().await.unwrap();
        sleep(SECOND).await;
        disk.compare(Lba(0), &[0; 512]).await.unwrap();
    });
}

#[test]
fn io_goes_on_through_ana_changes_cuts_and_a_removed_port() {
    run(async |mut lab| {
        let (paths, done) = (lab.multipath().await, Cell::new(false));
        let traffic = async |lba| {
            let mut round = 0u8;
            while !done.get() {
                round = round.wrapping_add(1);
                paths.namespace().write(Lba(lba), &[round; 512]).await.unwrap();
                assert!(paths.namespace().read(Lba(lba), 1).await.unwrap()[..] == [round; 512]);
                sleep(SECOND / 10).await;
            }
        };
        let faults = async {
            use AnaState as S;
            for states in [
                [S::INACCESSIBLE, S::NON_OPTIMIZED],
                [S::CHANGE, S::CHANGE],
                [S::OPTIMIZED, S::PERSISTENT_LOSS],
            ] {
                let set = |config: &mut Config| {
                    for (port, state) in config.ports.iter_mut().zip(states) {
                        port.ana.insert(AnaGroup::FIRST, state);
                    }
                };
                lab.change(set).await;
                sleep(3 * SECOND).await;
                for ((_, seen), state) in paths.paths().into_iter().zip(states) {
                    assert!(
                        matches!(seen, PathState::Connected(seen) if seen == state),
                        "{seen:?}"
                    );
                }
            }
            lab.fabric.cut(lab.ports[0]);
            sleep(15 * SECOND).await;
            let port = lab.ports[1];
            lab.change(|config| {
                config.ports = vec![PortConfig::new(config.ports[1].fabric.clone(), port)]
            })
            .await;
            sleep(15 * SECOND).await;
            done.set(true);
        };
        tokio::join!(traffic(0), traffic(1), faults);
        assert!(matches!(paths.paths()[0].1, PathState::Reconnecting(_)));
        paths.namespace().flush().await.unwrap();
        paths.shutdown().await.unwrap();
    });
}

/// The target never learns that the path broke, so only the host's waiting keeps the newer data.
#[test]
fn a_write_stuck_on_a_lost_path_cannot_undo_a_newer_one() {
    run(async |lab| {
        let (paths, first) = (lab.multipath().await, lab.ports[0]);
        lab.fabric.hold(first);
        let cut = async {
            sleep(SECOND).await;
            assert_eq!(lab.fabric.held_fetches(first), 1);
            lab.fabric.set_reachable(first, false);
            lab.fabric.cut_silently(first);
        };
        tokio::join!(paths.namespace().write(Lba(0), &[1; 512]), cut).0.unwrap();
        paths.namespace().write(Lba(0), &[2; 512]).await.unwrap();
        lab.fabric.release(first);
        sleep(SECOND).await;
        paths.namespace().compare(Lba(0), &[2; 512]).await.unwrap();
    });
}

#[test]
fn a_write_lost_with_its_path_is_stopped_through_the_other_and_sent_again_at_once() {
    run(async |lab| {
        let paths = lab.multipath().await;
        let (disk, start) = (paths.namespace(), tokio::time::Instant::now());
        lab.fabric.hold(lab.ports[0]);
        let cut = async {
            while lab.fabric.held_fetches(lab.ports[0]) == 0 {
                sleep(SECOND / 100).await;
            }
            lab.fabric.set_reachable(lab.ports[0], false);
            lab.fabric.cut_silently(lab.ports[0]);
        };
        tokio::join!(disk.write(Lba(0), &[1; 512]), cut).0.unwrap();
        disk.write(Lba(0), &[2; 512]).await.unwrap();
        assert!(start.elapsed() < SECOND);

        lab.fabric.release(lab.ports[0]);
        sleep(SECOND).await;
        assert!(disk.read(Lba(0), 1).await.unwrap()[..] == [2; 512]);
    });
}
