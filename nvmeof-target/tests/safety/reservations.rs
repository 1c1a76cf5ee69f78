//! Reservations, through real commands.

use std::fs;
use std::path::Path;

use nvme_proto::admin::SetFeatures;
use nvme_proto::event::AsyncEvent;
use nvme_proto::feature::FeatureId;
use nvme_proto::log::{LogId, ReservationNotification, ReservationNotificationType as Notice};
use nvme_proto::nvm::PersistChange::{Disable, Enable, Keep};
use nvme_proto::nvm::ReservationType::{self, *};
use nvme_proto::nvm::{NvmCommand, ReservationReport};
use nvme_proto::{Lba, Nsid, Status};
use nvmeof_backends::Engine;
use nvmeof_target::{Error, NamespaceConfig, Uuid};
use nvmeof_transport::Buffer;
use nvmeof_transport::memory::MemoryFabric;
use tokio::task::spawn_local;

use crate::commands::*;
use crate::model::Model;
use crate::rig::*;

const CONFLICT: Status = lasting(Status::RESERVATION_CONFLICT);
const UUID: Uuid = Uuid::from_u128(0x91fdba0d_f87b_4c25_b80f_db7be1418b9e);
const STATE_FILE: &str = "reservations-91fdba0d-f87b-4c25-b80f-db7be1418b9e";

/// Host `number`, registered with that number as its key.
async fn registrant(rig: &Rig, number: usize) -> Host {
    let host = rig.host(number, number % 2).await;
    host.disk.register(number as u64, Keep).await.unwrap();
    host
}

#[test]
fn each_type_admits_each_command_as_the_standard_says() {
    // Whether a registrant, and a stranger, may read and write.
    let table: [(ReservationType, _, _); 6] = [
        (WriteExclusive, (true, false), (true, false)),
        (ExclusiveAccess, (false, false), (false, false)),
        (WriteExclusiveRegistrantsOnly, (true, true), (true, false)),
        (ExclusiveAccessRegistrantsOnly, (true, true), (false, false)),
        (WriteExclusiveAllRegistrants, (true, true), (true, false)),
        (ExclusiveAccessAllRegistrants, (true, true), (false, false)),
    ];
    simulate(async {
        let rig = Rig::new(memory()).await;
        let holder = registrant(&rig, 1).await;
        // The first is the holder again, over its other path.
        let mut hosts = [rig.host(1, 0).await, registrant(&rig, 2).await, rig.host(3, 0).await];
        let status = |is_allowed| if is_allowed { OK } else { CONFLICT };
        for (kind, registrant, stranger) in table {
            holder.disk.acquire(1, kind).await.unwrap();
            for (host, (reads, writes)) in
                hosts.iter_mut().zip([(true, true), registrant, stranger])
            {
                let queue = &mut host.raw;
                assert_eq!(run_all(queue, reading()).await, [status(reads); 3], "{kind:?}");
                assert_eq!(run_all(queue, writing()).await, [status(writes); 4], "{kind:?}");
                assert_eq!(run(queue, flush()).await, status(writes), "{kind:?}");
                let fused = pair(compare(0, 1, 0), write(0, 1, 0));
                assert_eq!(run_all(queue, fused).await, [status(writes); 2], "{kind:?}");
                assert_eq!(host.disk.reservations().await.unwrap().reservation, Some(kind));
            }
            hosts[0].disk.release(1, kind).await.unwrap();
        }
    });
}

#[test]
fn both_report_formats_have_their_layouts() {
    simulate(async {
        let rig = Rig::new(memory()).await;
        let mut host = registrant(&rig, 7).await;
        host.disk.acquire(7, ExclusiveAccess).await.unwrap();
        let (id, key) = (host_options(7).host_id.0, 7_u64.to_le_bytes());
        let header = [1, 0, 0, 0, 2, 1, 0, 0];
        let entry = [0xff, 0xff, 1, 0, 0, 0, 0, 0];
        let short = [&header[..], &[0; 16], &entry, &id[..8], &key].concat();
        let extended = [&header[..], &[0; 56], &entry, &key, &id, &[0; 32]].concat();
        for (extended, expected) in [(false, short), (true, extended)] {
            let mut report = ReservationReport::new(NSID, expected.len() as u64);
            report.extended = extended;
            let command = NvmCommand::ReservationReport(report).emit();
            send(&mut host.raw, [(command, Buffer::zeroed(expected.len()))]).await;
            assert_eq!(host.raw.reap().await.unwrap().data[..], expected);
        }
    });
}

/// The type, the count, and how many more there are.
async fn notification(host: &Host) -> (Notice, u64, u8) {
    let page = host.controller.log(LogId::RESERVATION_NOTIFICATION, Nsid::NONE).await;
    let page: Box<ReservationNotification> = page.unwrap();
    assert_eq!(page.nsid.get(), u32::from(page.notification_type != Notice::EMPTY));
    (page.notification_type, page.log_page_count.get(), page.available_log_pages)
}

#[test]
fn each_controller_of_a_host_is_notified_unless_it_has_masked_that() {
    simulate(async {
        let rig = Rig::new(memory()).await;
        let (actor, hears) = (registrant(&rig, 1).await, registrant(&rig, 2).await);
        let masks = rig.host(2, 1).await;
        let mut mask_releases = SetFeatures::new(FeatureId::RESERVATION_NOTIFICATION_MASK, 1 << 2);
        mask_releases.nsid = NSID;
        masks.controller.set_feature(mask_releases, &[]).await.unwrap();

        actor.disk.acquire(1, WriteExclusiveRegistrantsOnly).await.unwrap();
        actor.disk.release(1, WriteExclusiveRegistrantsOnly).await.unwrap();
        actor.disk.preempt(1, 2, WriteExclusive).await.unwrap();
        hears.disk.register(2, Keep).await.unwrap();
        actor.disk.clear_reservations(1).await.unwrap();

        let kinds = [
            Notice::RESERVATION_RELEASED,
            Notice::REGISTRATION_PREEMPTED,
            Notice::RESERVATION_PREEMPTED,
        ];
        for (host, kinds) in [(&hears, &kinds[..]), (&masks, &kinds[1..]), (&actor, &[])] {
            for (count, &kind) in (1..).zip(kinds) {
                let event = host.controller.next_event().await.unwrap();
                assert_eq!(event, AsyncEvent::RESERVATION_LOG_AVAILABLE);
                assert_eq!(
                    notification(host).await,
                    (kind, count, kinds.len() as u8 - count as u8)
                );
            }
            assert_eq!(notification(host).await, (Notice::EMPTY, 0, 0));
        }
    });
}

#[test]
fn a_jump_in_the_count_shows_lost_notifications() {
    simulate(async {
        let rig = Rig::new(memory()).await;
        let (actor, deaf) = (registrant(&rig, 1).await, registrant(&rig, 2).await);
        for _ in 0..300 {
            actor.disk.acquire(1, WriteExclusiveAllRegistrants).await.unwrap();
            actor.disk.release(1, WriteExclusiveAllRegistrants).await.unwrap();
        }
        for (count, more) in (1..256).chain([300]).zip((0..=255).rev()) {
            assert_eq!(notification(&deaf).await, (Notice::RESERVATION_RELEASED, count, more));
        }
    });
}

#[test]
fn preempt_and_abort_aborts_what_waits_and_outlasts_what_the_backend_has() {
    simulate(async {
        let model = Model::new();
        let rig = Rig::new(model.backend()).await;
        let (winner, mut victim) = (registrant(&rig, 1).await, registrant(&rig, 2).await);
        victim.disk.acquire(2, WriteExclusive).await.unwrap();
        model.stall(1);
        let [stored, locked] = send(&mut victim.raw, [write(0, 1, 1), write(0, 1, 2)]).await;
        settle().await;
        rig.fabric.hold(address(0));
        let [unfetched] = send(&mut victim.raw, [write(9, 1, 3)]).await;
        settle().await;

        let disk = winner.disk.clone();
        let preempt =
            spawn_local(async move { disk.preempt_and_abort(1, 2, WriteExclusive).await });
        settle().await;
        assert!(!preempt.is_finished());
        model.release();
        preempt.await.unwrap().unwrap();
        assert_eq!(model.value(0), 1);

        // The command stays aborted even if a new one would be let in by the time its data comes.
        winner.disk.release(1, WriteExclusive).await.unwrap();
        rig.fabric.release(address(0));
        let aborted = lasting(Status::ABORTED_PREEMPT);
        assert_eq!(
            reap(&mut victim.raw, [stored, locked, unfetched]).await,
            [OK, aborted, aborted]
        );
        assert_eq!(model.state().begun, [1]);
        assert_eq!(run(&mut victim.raw, write(9, 1, 4)).await, OK);
    });
}

#[test]
fn three_hundred_hosts_can_register() {
    simulate(async {
        let rig = Rig::new(memory()).await;
        for number in 1..300 {
            registrant(&rig, number).await;
        }
        let report = registrant(&rig, 300).await.disk.reservations().await.unwrap();
        let mut keys: Vec<_> = report.registrants.iter().map(|it| it.key).collect();
        keys.sort();
        assert_eq!(keys, Vec::from_iter(1..=300));
    });
}

async fn start_in(directory: &Path) -> Result<Rig, Error> {
    let mut namespace = NamespaceConfig::new(file(&directory.join("disk"), Engine::Auto));
    namespace.uuid = Some(UUID);
    Rig::start(MemoryFabric::new(), [namespace], Some(&directory.join("state"))).await
}

#[test]
fn a_reservation_is_on_disk_at_its_completion_and_in_force_after_a_restart() {
    on_threads(async {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state").join(STATE_FILE);
        let rig = start_in(directory.path()).await.unwrap();
        let holder = rig.host(1, 0).await;
        holder.disk.register(1, Enable).await.unwrap();
        holder.disk.acquire(1, ExclusiveAccess).await.unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), include_str!("state/reservations"));
        let before = holder.disk.reservations().await.unwrap();
        rig.stop().await;

        let rig = start_in(directory.path()).await.unwrap();
        let (holder, other) = (rig.host(1, 0).await, rig.host(2, 0).await);
        assert_eq!(other.disk.reservations().await.unwrap(), before);
        assert_eq!(refusal(other.disk.read(Lba(0), 1).await), CONFLICT);
        holder.disk.replace_key(Some(1), 5, Disable).await.unwrap();
        assert!(!path.exists());
        rig.stop().await;

        fs::write(&path, include_str!("state/reservations").replace("key", "kez")).unwrap();
        let error = start_in(directory.path()).await.err().unwrap().to_string();
        assert!(error.contains(&format!("{} is damaged", path.display())), "{error}");
    });
}

#[test]
fn a_change_that_cannot_be_saved_is_not_made() {
    on_threads(async {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state").join(STATE_FILE);
        let rig = start_in(directory.path()).await.unwrap();
        let host = rig.host(1, 0).await;
        host.disk.register(1, Enable).await.unwrap();
        let state = async || (host.disk.reservations().await.unwrap(), fs::read(&path).unwrap());
        let before = state().await;
        fs::create_dir(path.with_extension("new")).unwrap();
        let status = refusal(host.disk.acquire(1, ExclusiveAccess).await);
        assert_eq!((status.code(), state().await), (Status::INTERNAL_ERROR, before));
    });
}

#[test]
fn a_reservation_follows_its_disk_to_another_id() {
    simulate(async {
        let mut namespace = NamespaceConfig::new(memory());
        namespace.uuid = Some(UUID);
        let mut rig = Rig::start(MemoryFabric::new(), [namespace], None).await.unwrap();
        let (holder, mut other) = (registrant(&rig, 1).await, rig.host(2, 0).await);
        holder.disk.acquire(1, WriteExclusive).await.unwrap();
        rig.change_namespaces(|it| it[0].nsid = Some(Nsid(2))).await;
        assert_eq!(run(&mut other.raw, on(2, write(0, 1, 1))).await, CONFLICT);
    });
}
