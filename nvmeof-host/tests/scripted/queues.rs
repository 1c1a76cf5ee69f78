//! I/O queues and the commands of a namespace.

use std::time::Duration;

use nvme_proto::nvm::{
    CopyRange, DatasetRange, ExtendedRegistrant, ExtendedReportHeader, NvmCommand, PersistChange,
    Registrant, ReportHeader, ReservationType,
};
use nvme_proto::{Fuse, Lba, Nsid, Opcode, Status, SubmissionEntry};
use nvmeof_host::Error;
use nvmeof_transport::Buffer;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use zerocopy::IntoBytes;

use crate::mock::{Answer, Mock, run};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn many_tasks_share_a_queue_and_fused_halves_stay_adjacent() {
    run(async {
        let mock = Mock::new().await;
        let (_, disk) = mock.disk(3).await;
        let mut tasks = JoinSet::new();
        for lba in 0..100u32 {
            let disk = disk.clone();
            tasks.spawn(async move {
                assert_eq!(disk.read(Lba(lba.into()), 1).await.unwrap()[..4], *lba.as_bytes());
                disk.compare_and_write(Lba(lba.into()), &[1; 512], &[2; 512]).await.unwrap();
                disk.write(Lba(lba.into()), &[3; 512]).await.unwrap();
            });
        }
        tasks.join_all().await;
        let io = mock.io();
        let pairs: Vec<_> =
            io.windows(2).filter(|pair| pair[0].entry.fuse() == Fuse::First).collect();
        assert_eq!((io.len(), pairs.len()), (400, 100));
        for pair in pairs {
            assert_eq!(
                (pair[1].entry.fuse(), pair[1].entry.cdw10()),
                (Fuse::Second, pair[0].entry.cdw10())
            );
            assert_eq!((pair[0].data[0], pair[1].data[0]), (1, 2));
        }
    });
}

#[test]
fn each_call_sends_its_command() {
    run(async {
        let mock = Mock::new().await;
        let ((_, disk), kind) = (mock.disk(4).await, ReservationType::ExclusiveAccess);
        disk.write_fua(Lba(1), &[0; 1024]).await.unwrap();
        disk.flush().await.unwrap();
        disk.deallocate(&[DatasetRange::new(Lba(0), 8); 2]).await.unwrap();
        disk.write_zeroes(Lba(2), 65536, true).await.unwrap();
        disk.compare(Lba(3), &[0; 512]).await.unwrap();
        disk.verify(Lba(4), 3).await.unwrap();
        disk.copy(&[CopyRange::default(); 3], Lba(5)).await.unwrap();
        disk.register(9, PersistChange::Enable).await.unwrap();
        disk.replace_key(None, 8, PersistChange::Keep).await.unwrap();
        disk.unregister(Some(8)).await.unwrap();
        disk.acquire(7, kind).await.unwrap();
        disk.preempt(7, 6, kind).await.unwrap();
        disk.preempt_and_abort(7, 5, kind).await.unwrap();
        disk.release(4, kind).await.unwrap();
        disk.clear_reservations(3).await.unwrap();
        let keys = |keys: &[u64]| keys.as_bytes().to_vec();
        // Opcode, dword 10, dword 12 and data.
        let expected = [
            (0x01, 1, 0x4000_0001, vec![0; 1024]),
            (0x00, 0, 0, vec![]),
            (0x09, 1, 0, keys(&[8 << 32, 0, 8 << 32, 0])),
            (0x08, 2, 0x0200_ffff, vec![]),
            (0x05, 3, 0, vec![0; 512]),
            (0x0c, 4, 2, vec![]),
            (0x19, 5, 2, vec![0; 96]),
            (0x0d, 0xc000_0000, 0, keys(&[0, 9])),
            (0x0d, 0b1010, 0, keys(&[0, 8])),
            (0x0d, 1, 0, keys(&[8, 0])),
            (0x11, 0x200, 0, keys(&[7, 0])),
            (0x11, 0x201, 0, keys(&[7, 6])),
            (0x11, 0x202, 0, keys(&[7, 5])),
            (0x15, 0x200, 0, keys(&[4])),
            (0x15, 1, 0, keys(&[3])),
        ];
        let sent = mock.io().into_iter();
        let sent = sent.map(|s| (s.entry.opcode().0, s.entry.cdw10(), s.entry.cdw12(), s.data));
        assert_eq!(sent.collect::<Vec<_>>(), expected);
    });
}

#[test]
fn what_one_command_cannot_hold_is_split() {
    run(async {
        let mock = Mock::new().await;
        let (_, disk) = mock.disk(1).await;
        let data = disk.read(Lba(3), 257).await.unwrap();
        assert_eq!([&data[..2], &data[256 * 512..][..2]], [[3, 0], [3, 1]]);
        disk.write_fua(Lba(3), &[0; 257 * 512]).await.unwrap();
        disk.deallocate_range(Lba(5)..Lba(7 + (1 << 31))).await.unwrap();
        let sent = mock.io();
        let blocks = sent[..4].iter().map(|it| (it.entry.cdw10(), it.entry.cdw12()));
        assert!(blocks.eq([(3, 255), (259, 0), (3, 1 << 30 | 255), (259, 1 << 30)]));
        let ranges = [DatasetRange::new(Lba(5), 1 << 31), DatasetRange::new(Lba(5 + (1 << 31)), 2)];
        assert_eq!(
            sent[4..].iter().flat_map(|it| it.data.clone()).collect::<Vec<_>>(),
            ranges.as_bytes()
        );
    });
}

#[test]
fn an_io_error_keeps_the_status_and_tells_a_lost_connection() {
    use std::io::{self, ErrorKind};
    let status_in = |error: &io::Error| {
        let first = error.get_ref().map(|inner| inner as &dyn std::error::Error);
        let mut chain = std::iter::successors(first, |it| it.source());
        chain.find_map(|it| it.downcast_ref::<Status>().copied())
    };
    run(async {
        let conflict = Status::RESERVATION_CONFLICT.with_do_not_retry();
        let cases = [
            (Answer::Fail as fn(Status) -> Answer, ErrorKind::PermissionDenied, Some(conflict)),
            (|_| Answer::HangUp, ErrorKind::NotConnected, None),
            (|_| Answer::Never, ErrorKind::TimedOut, None),
        ];
        for (answer, kind, status) in cases {
            let mock = Mock::new().await;
            let (_controller, disk) = mock.disk(1).await;
            mock.script(move |seen| seen.is_io().then(|| answer(conflict)));
            let error = disk.flush().await.unwrap_err();
            assert_eq!(error.is(Status::RESERVATION_CONFLICT), status.is_some());
            assert_eq!(error.is_retryable(), status.is_none());
            let converted = io::Error::from(error.clone());
            assert_eq!((converted.kind(), status_in(&converted)), (kind, status));
            assert_eq!(status_in(&Error::NoPath(Box::new(error)).into()), status);
        }
    });
}

#[test]
fn a_failure_to_connect_names_the_address_and_has_a_source() {
    run(async {
        let mut mock = Mock::new().await;
        mock.address = "loop://127.0.0.1:9".parse().unwrap();
        let error = mock.connect().await.unwrap_err();
        assert!(error.to_string().starts_with("loop://127.0.0.1:9: "), "{error}");
        assert!(std::error::Error::source(&error).is_some() && error.is_retryable());
    });
}

#[test]
fn bad_arguments_send_nothing() {
    run(async {
        let mock = Mock::new().await;
        let (controller, disk) = mock.disk(1).await;
        for outcome in [
            disk.write(Lba(0), &[]).await,
            disk.write(Lba(0), &[0; 513]).await,
            disk.write(Lba(0), &[0; 257 * 512 + 1]).await,
            disk.write(Lba(u64::MAX), &[0; 1024]).await,
            disk.write_at(u64::MAX, &[0; 2]).await,
            disk.compare(Lba(0), &[0; 257 * 512]).await,
            disk.read(Lba(0), u32::MAX).await.map(drop),
            disk.verify(Lba(0), 65537).await,
            disk.deallocate(&[]).await,
            disk.compare_and_write(Lba(0), &[0; 512], &[0; 1024]).await,
            disk.compare_and_write(Lba(0), &[0; 512], &[0; 512]).await,
        ] {
            assert!(matches!(outcome, Err(Error::InvalidRequest(_))), "{outcome:?}");
        }
        assert!(mock.io().is_empty());
        assert!(matches!(controller.namespace_info(Nsid(2)).await, Err(Error::NoNamespace(_))));
    });
}

#[test]
fn a_fused_failure_has_the_status_of_the_half_at_fault() {
    let aborted = Status::ABORTED_FAILED_FUSED;
    for (compare, write, expected) in [
        (Status::COMPARE_FAILURE, aborted, Some(Status::COMPARE_FAILURE)),
        (aborted, Status::WRITE_FAULT, Some(Status::WRITE_FAULT)),
        (Status::SUCCESS, Status::WRITE_FAULT, Some(Status::WRITE_FAULT)),
        (Status::COMPARE_FAILURE, Status::SUCCESS, None),
    ] {
        run(async {
            let mock = Mock::new().await;
            let (_, disk) = mock.disk(2).await;
            mock.script(move |seen| match seen.entry.fuse() {
                Fuse::First => Some(Answer::Fail(compare)),
                Fuse::Second => Some(Answer::Fail(write)),
                _ => None,
            });
            let error = disk.compare_and_write(Lba(0), &[0; 512], &[1; 512]).await.unwrap_err();
            assert_eq!(error.status(), expected);
        });
    }
}

#[test]
fn a_report_grows_and_falls_back_to_the_short_format() {
    for has_extended in [true, false] {
        run(async {
            let mock = Mock::new().await;
            let (_, disk) = mock.disk(2).await;
            mock.script(move |seen| {
                let Ok(NvmCommand::ReservationReport(report)) = NvmCommand::parse(&seen.entry)
                else {
                    return None;
                };
                let (mut header, mut short, mut long) =
                    (ReportHeader::default(), Registrant::default(), ExtendedRegistrant::default());
                header.regctl.set(300);
                short.rkey.set(5);
                long.rkey.set(5);
                Some(match (report.extended, has_extended) {
                    (true, true) => Answer::Data(
                        [ExtendedReportHeader::from(header).as_bytes(), [long; 300].as_bytes()]
                            .concat(),
                    ),
                    (false, false) => {
                        Answer::Data([header.as_bytes(), [short; 300].as_bytes()].concat())
                    }
                    _ => Answer::Fail(Status::HOST_ID_INCONSISTENT_FORMAT),
                })
            });
            let registrants = disk.reservations().await.unwrap().registrants;
            assert_eq!(registrants.iter().filter(|registrant| registrant.key == 5).count(), 300);
        });
    }
}

#[test]
fn a_cancelled_call_is_unsent_or_unseen() {
    run(async {
        let mock = Mock::new().await;
        let (_, disk) = mock.disk(1).await;
        mock.fabric.hold(mock.address);
        for lba in 1..=3 {
            assert!(timeout(SECOND, disk.write(Lba(lba), &[0; 512])).await.is_err());
        }
        mock.fabric.release(mock.address);
        assert_eq!(disk.read(Lba(9), 1).await.unwrap()[0], 9);
        assert_eq!(mock.io().iter().map(|seen| seen.entry.cdw10()).collect::<Vec<_>>(), [1, 9]);
    });
}

#[test]
fn one_lost_command_closes_the_controller_in_time() {
    run(async {
        let mock = Mock::new().await;
        let (controller, disk) = mock.disk(4).await;
        let _other = controller.open_queue(4).await.unwrap();
        mock.script(|seen| (seen.entry.opcode() == Opcode::FLUSH).then_some(Answer::Never));
        let start = Instant::now();
        let traffic = async {
            while disk.read(Lba(0), 1).await.is_ok() {
                sleep(SECOND).await;
            }
        };
        let (flushed, ()) = tokio::join!(disk.flush(), traffic);
        assert_eq!(flushed.unwrap_err().to_string(), "a command took more than 30s");
        assert!((30 * SECOND..39 * SECOND).contains(&start.elapsed()));
        sleep(SECOND).await;
        assert_eq!(mock.state().open_queues, 0);
    });
}

#[test]
fn a_disconnect_frees_one_queue_and_spares_the_rest() {
    run(async {
        let mock = Mock::new().await;
        let (controller, disk) = mock.disk(4).await;
        let mut queues = Vec::new();
        for _ in 0..3 {
            queues.push(controller.open_queue(4).await.unwrap());
        }
        assert!(matches!(controller.open_queue(4).await, Err(Error::Unsupported(_))));
        queues[0].disconnect().await.unwrap();
        assert!(matches!(queues[0].disconnect().await, Err(Error::Closed)));
        disk.flush().await.unwrap();
        assert_eq!(controller.open_queue(4).await.unwrap().id(), queues[0].id());
    });
}

#[test]
fn a_raw_queue_is_as_deep_as_the_controller_allows() {
    run(async {
        let mock = Mock::new().await;
        let mut queue = mock.connect().await.unwrap().open_raw_queue(500, None).await.unwrap();
        let flush = SubmissionEntry::new(Opcode::FLUSH);
        let mut ids: Vec<_> =
            std::iter::from_fn(|| queue.submit(flush, Buffer::default()).ok()).collect();
        assert_eq!((ids.len(), queue.depth()), (127, 127));
        while queue.outstanding() > 0 {
            let id = queue.reap().await.unwrap().completion.command_id();
            ids.retain(|&other| other != id);
        }
        assert!(ids.is_empty());
        mock.fabric.cut(mock.address);
        for _ in 0..2 {
            assert!(matches!(queue.reap().await, Err(Error::Transport(_))));
        }
    });
}
