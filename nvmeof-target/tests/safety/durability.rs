//! What Flush and Force Unit Access promise.

use std::io::ErrorKind;

use nvme_proto::Status;

use crate::commands::*;
use crate::model::Model;
use crate::rig::{Rig, settle, simulate};

#[test]
fn a_flush_covers_writes_through_other_workers() {
    simulate(async {
        let model = Model::new();
        let rig = Rig::new(model.backend()).await;
        let (mut writer, mut flusher) = (rig.host(0, 0).await, rig.host(1, 1).await);
        for (value, flush) in [(1, flush()), (2, on(u32::MAX, flush()))] {
            assert_eq!(run(&mut writer.raw, write(0, 1, value)).await, OK);
            assert_eq!(model.durable_value(0), value - 1);
            assert_eq!(run(&mut flusher.raw, flush).await, OK);
            assert_eq!(model.durable_value(0), value);
        }
    });
}

#[test]
fn every_change_with_fua_is_durable() {
    simulate(async {
        let model = Model::holding(&[1, 1, 1, 1, 5]);
        let rig = Rig::new(model.backend()).await;
        let queue = &mut rig.host(0, 0).await.raw;
        assert_eq!(run(queue, fua(write(0, 1, 2))).await, OK);
        assert_eq!(model.durable_value(0), 2);
        assert_eq!(run_all(queue, pair(compare(1, 1, 1), fua(write(1, 1, 3)))).await, [OK; 2]);
        assert_eq!(model.durable_value(1), 3);
        assert_eq!(run(queue, fua(write_zeroes(2, 1))).await, OK);
        assert_eq!(model.durable_value(2), 0);
        assert_eq!(run(queue, fua(copy(4, 3))).await, OK);
        assert_eq!(model.durable_value(3), 5);
    });
}

#[test]
fn a_read_with_fua_returns_only_what_is_durable() {
    simulate(async {
        let model = Model::new();
        let rig = Rig::new(model.backend()).await;
        let (mut reader, mut writer) = (rig.host(0, 0).await, rig.host(1, 1).await);
        assert_eq!(run(&mut writer.raw, write(0, 1, 1)).await, OK);
        model.stall_flushes();
        send(&mut reader.raw, [fua(read(0, 1))]).await;
        settle().await;
        send(&mut writer.raw, [write(0, 1, 2)]).await;
        settle().await;
        model.release();
        assert_eq!(value_of(&reader.raw.reap().await.unwrap().data), model.durable_value(0));
    });
}

#[test]
fn so_does_the_compare_of_a_fused_pair() {
    simulate(async {
        let model = Model::new();
        let rig = Rig::new(model.backend()).await;
        let queue = &mut rig.host(0, 0).await.raw;
        assert_eq!(run(queue, write(0, 1, 1)).await, OK);
        assert_eq!(run_all(queue, pair(fua(compare(0, 1, 1)), write(0, 1, 2))).await, [OK; 2]);
        assert_eq!(model.durable_value(0), 1);
    });
}

/// A retry, here or on another path, would report success without the lost data.
#[test]
fn a_failed_sync_is_never_to_be_retried() {
    simulate(async {
        let model = Model::new();
        let rig = Rig::new(model.backend()).await;
        let mut host = rig.host(0, 0).await;
        for kind in [ErrorKind::Other, ErrorKind::TimedOut, ErrorKind::NotConnected] {
            model.state().flush_error = Some(kind);
            let commands =
                [flush(), on(u32::MAX, flush()), fua(write(0, 1, 1)), fua(write_zeroes(0, 1))];
            assert_eq!(run_all(&mut host.raw, commands).await, [lasting(Status::WRITE_FAULT); 4]);
        }
        let error = rig.target.shutdown().await.unwrap_err();
        assert!(matches!(error, nvmeof_target::Error::Flush { .. }), "{error}");
    });
}
