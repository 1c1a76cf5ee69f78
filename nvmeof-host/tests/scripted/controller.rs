//! Bring-up, keep-alive, events and hostile answers.

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::admin::AdminCommand;
use nvme_proto::event::AsyncEvent;
use nvme_proto::identify::{Cns, NamespaceList};
use nvme_proto::register::Property;
use nvme_proto::{CommandId, ControllerId, Lba, Nsid, Opcode, Status};
use nvmeof_fabrics::{ConnectAttributes, ConnectData, FabricsCommand};
use nvmeof_host::{Error, Multipath, MultipathOptions, discover};
use tokio::time::{Instant, sleep};
use zerocopy::IntoBytes;

use crate::mock::{Answer, CONTROLLER, Mock, Seen, options, run, subsystem};

const SECOND: Duration = Duration::from_secs(1);

fn step(seen: &Seen) -> String {
    match (seen.fabrics(), seen.admin()) {
        (Some(FabricsCommand::Connect(connect)), _) => format!("connect {}", connect.queue_id),
        (Some(FabricsCommand::PropertyGet { property, .. }), _) => format!("get {:x}", property.0),
        (Some(FabricsCommand::PropertySet { value, .. }), _) => format!("cc {value:x}"),
        (_, Some(AdminCommand::Identify(identify))) => format!("identify {}", identify.cns.0),
        (_, Some(AdminCommand::SetFeatures(set))) => format!("set {:x}", set.feature.0),
        (_, other) => format!("{:?}", other.unwrap()),
    }
}

#[test]
fn bring_up_and_shutdown_go_in_order() {
    run(async {
        let mock = Mock::new().await;
        let controller = mock.connect().await.unwrap();
        assert_eq!((controller.io_queues(), controller.max_transfer()), (4, 128 << 10));
        sleep(SECOND).await;
        controller.shutdown().await.unwrap();
        let steps: Vec<_> = mock.state().seen.iter().map(step).collect();
        assert_eq!(
            steps.join(", "),
            "connect 0, get 0, cc 460000, get 0, cc 460001, get 1c, get 8, identify 1, set 7, \
             set b, AsyncEventRequest, cc 464001, get 1c"
        );
        assert!(matches!(controller.namespaces().await, Err(Error::Closed)));
    });
}

#[test]
fn options_reach_the_connect_command() {
    run(async {
        let (mock, mut options) = (Mock::new().await, options());
        options.sq_flow_control = false;
        options.controller_id = ControllerId(CONTROLLER);
        mock.connect_with(&options).await.unwrap();
        let seen = mock.state().seen[0].clone();
        let Some(FabricsCommand::Connect(connect)) = seen.fabrics() else { panic!("not Connect") };
        assert!(connect.attributes.contains(ConnectAttributes::DISABLE_SQ_FLOW_CONTROL));
        assert_eq!((connect.queue_size, connect.keep_alive_timeout), (32, 5 * SECOND));
        assert_eq!(ConnectData::parse(&seen.data).unwrap().controller_id, options.controller_id);

        options.controller_id = ControllerId(CONTROLLER + 1);
        assert!(matches!(mock.connect_with(&options).await, Err(Error::Protocol(_))));
    });
}

#[test]
fn a_failed_bring_up_names_its_cause_and_closes() {
    type Case = (&'static str, fn() -> Answer, &'static str);
    let cases: [Case; 8] = [
        ("connect 0", || Answer::Fail(Status::CONNECT_INVALID_HOST), "Connect Invalid Host"),
        ("connect 0", || Answer::Fail(Status::CONNECT_CONTROLLER_BUSY), "Controller Busy"),
        ("connect 0", || Answer::Result(1 << 17), "requires a DH-HMAC-CHAP key"),
        ("connect 0", || Answer::Never, "connecting took more than 10s"),
        ("get 1c", || Answer::Result(0), "enabling the controller took more than 2s"),
        ("get 1c", || Answer::Result(2), "fatal status"),
        ("identify 1", || Answer::Data(vec![]), "Connect gave controller 7, Identify 0"),
        ("get 8", || Answer::WrongId(CommandId(999)), "command 999, which is not outstanding"),
    ];
    for (at, answer, cause) in cases {
        run(async {
            let mock = Mock::new().await;
            mock.script(move |seen| (step(seen) == at).then(answer));
            let error = mock.connect().await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            sleep(SECOND).await;
            assert_eq!(mock.state().open_queues, 0);
        });
    }
}

#[test]
fn keep_alives_go_on_until_one_is_not_answered() {
    run(async {
        let mock = Mock::new().await;
        let (controller, disk) = mock.disk(4).await;
        sleep(101 * SECOND).await;
        let is_keep_alive = |seen: &Seen| seen.entry.opcode() == Opcode::KEEP_ALIVE;
        assert_eq!(mock.state().seen.iter().filter(|seen| is_keep_alive(seen)).count(), 40);
        disk.flush().await.unwrap();

        mock.script(move |seen| is_keep_alive(seen).then_some(Answer::Never));
        let start = Instant::now();
        assert_eq!(controller.closed().await.to_string(), "a keep-alive took more than 5s");
        assert!(start.elapsed() < 8 * SECOND);
        assert!(matches!(disk.flush().await, Err(Error::Timeout { .. })));
    });
}

#[test]
fn a_queue_keeps_its_controller_open_and_no_longer() {
    run(async {
        let mock = Mock::new().await;
        let (_, disk) = mock.disk(4).await;
        sleep(60 * SECOND).await;
        disk.flush().await.unwrap();
        drop(disk);
        sleep(SECOND).await;
        assert_eq!(mock.state().open_queues, 0);
    });
}

#[test]
fn a_reset_closes_the_old_queues_and_connects_again() {
    run(async {
        let mock = Mock::new().await;
        let (mut controller, disk) = mock.disk(4).await;
        controller.reset().await.unwrap();
        assert!(matches!(disk.flush().await, Err(Error::Closed)));
        assert_eq!(controller.property(Property::CSTS).await.unwrap(), 1);
        assert_eq!(controller.open_queue(4).await.unwrap().id().0, 1);
    });
}

#[test]
fn events_are_delivered_and_a_flood_is_bounded() {
    run(async {
        let mock = Mock::new().await;
        let controller = mock.connect().await.unwrap();
        let is_request = |seen: &Seen| seen.admin() == Some(AdminCommand::AsyncEventRequest);
        sleep(100 * SECOND).await;
        mock.script(move |seen| is_request(seen).then_some(Answer::Result(1)));
        mock.notify(AsyncEvent::ANA_CHANGED);
        sleep(100 * SECOND).await;
        assert_eq!(mock.state().seen.iter().filter(|seen| is_request(seen)).count(), 16);
        assert_eq!(controller.next_event().await.unwrap(), AsyncEvent::ANA_CHANGED);
    });
}

#[test]
fn a_namespace_list_is_paged_and_cannot_go_on_for_ever() {
    for (last, step, expected) in [(2500, 1, Some(2500)), (u32::MAX, 1, None), (2500, 0, None)] {
        run(async {
            let mock = Mock::new().await;
            let controller = mock.connect().await.unwrap();
            mock.script(move |seen| match seen.admin()? {
                AdminCommand::Identify(identify) if identify.cns == Cns::ACTIVE_NAMESPACES => {
                    let page: NamespaceList =
                        (identify.nsid.0 * step + 1..=last).map(Nsid).collect();
                    Some(Answer::Data(page.as_bytes().to_vec()))
                }
                _ => None,
            });
            assert_eq!(controller.namespaces().await.ok().map(|list| list.len()), expected);
        });
    }
}

/// Passes if nothing panics or hangs, and enough runs get far enough to mean something.
#[test]
fn random_answers_neither_panic_nor_hang_the_host() {
    let mut reads = 0;
    for seed in 0..300 {
        run(async {
            let mock = Mock::new().await;
            let mut random = fastrand::Rng::with_seed(seed);
            let mut identity = mock.state().identity;
            if seed % 2 == 0 {
                random.fill(identity.as_mut_bytes());
                identity.cntlid.set(CONTROLLER);
                identity.icdoff.set(0);
                // Otherwise each lost write waits for hours.
                identity.kas.set(identity.kas.get() % 100);
                identity.cntrltype.0 = 1;
            }
            mock.state().identity = identity;
            mock.script(move |_| match random.u8(..120) {
                0 => Some(Answer::Result(random.u64(..))),
                1 => Some(Answer::Result(u64::MAX)),
                2 => Some(Answer::Data((0..4096).map(|_| random.u8(..)).collect())),
                3 => Some(Answer::Data(vec![0xff; 4096])),
                4 => Some(Answer::Fail(Status(random.u16(..0x8000)))),
                5 => Some(Answer::WrongId(CommandId(random.u16(..40)))),
                6 => Some(Answer::Never),
                7 => Some(Answer::HangUp),
                _ => None,
            });
            let (fabric, options) =
                (Arc::new(mock.fabric.clone()), MultipathOptions::new(options()));
            _ = discover(fabric.clone(), mock.address, &options.connect).await;
            let paths =
                Multipath::connect(fabric, &[mock.address], &subsystem(), Nsid(1), &options).await;
            let Ok(paths) = paths else { return };
            for _ in 0..5 {
                reads += usize::from(paths.namespace().read(Lba(0), 1).await.is_ok());
                _ = paths.namespace().compare_and_write(Lba(0), &[0; 512], &[1; 512]).await;
                _ = paths.namespace().reservations().await;
            }
            _ = paths.shutdown().await;
        });
    }
    assert!(reads > 300, "{reads}");
}
