//! A write from a dead controller never lands after a newer one.

use std::time::Duration;

use nvme_proto::Status;
use nvme_proto::register::Property;
use nvmeof_host::Controller;
use tokio::time::sleep;

use crate::commands::*;
use crate::lingering::Lingering;
use crate::model::Model;
use crate::rig::{
    Rig, address, host_options, memory, on_threads, settle, simulate, subsystem_nqn, until,
};

const OLD: u64 = 0x01d;
const NEW: u64 = 0x2e3;
const OBSTACLE: u64 = 0x0b5;

/// Where the old write is when its controller ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Delay {
    Buffer,
    Data,
    FusedData,
    RangeLock,
    Backend,
    /// It is a deallocation of two ranges, and the backend has the first.
    EarlierRange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    AdminQueueClosed,
    Reset,
    KeepAliveExpired,
    PortRemoved,
    /// The controller lives on, which shows that the old write was only delayed.
    Never,
}

/// Returns what the block holds at last. The target never sees the old I/O queue close, and each
/// of the four queues involved is on its own worker.
async fn fail_over(delay: Delay, end: End) -> u64 {
    let model = Model::new();
    let mut rig = Rig::new(model.backend()).await;
    let network = Lingering::new(&rig.fabric);
    let old = Controller::connect(network.clone(), address(0), &subsystem_nqn(), &host_options(0))
        .await
        .unwrap();
    let mut queue = old.open_raw_queue(8, None).await.unwrap();
    let mut new = rig.host(0, 1).await;

    model.stall(OBSTACLE);
    match delay {
        Delay::Buffer => {
            _ = send(&mut queue, [write(2048, 2048, OBSTACLE), write(0, 1, OLD)]).await
        }
        Delay::Data => {
            rig.fabric.hold(address(0));
            send(&mut queue, [write(0, 1, OLD)]).await;
        }
        Delay::FusedData => {
            rig.fabric.hold(address(0));
            send(&mut queue, pair(compare(0, 1, NEW), write(0, 1, OLD))).await;
        }
        Delay::RangeLock => _ = send(&mut queue, [write(1, 1, OBSTACLE), write(0, 2, OLD)]).await,
        Delay::Backend => {
            model.stall(OLD);
            send(&mut queue, [write(0, 1, OLD)]).await;
        }
        Delay::EarlierRange => {
            model.stall(0);
            send(&mut queue, [discard(&[4096, 0])]).await;
        }
    }
    settle().await;
    assert_eq!(model.has_begun(OLD), delay == Delay::Backend);

    match end {
        End::AdminQueueClosed => {
            network.let_admin_queues_close();
            drop((old, queue));
        }
        End::Reset => old.set_property(Property::CC, 0).await.unwrap(),
        End::KeepAliveExpired => {
            drop((old, queue));
            sleep(Duration::from_secs(8)).await;
        }
        End::PortRemoved => rig.change(|config| drop(config.ports.remove(0))).await,
        End::Never => {}
    }
    settle().await;

    let newer = send(&mut new.raw, [write(0, 1, NEW)]).await;
    settle().await;
    if end != End::Never {
        assert_eq!(model.has_begun(NEW), delay != Delay::Backend, "{delay:?}, {end:?}");
    }
    model.release();
    rig.fabric.release(address(0));
    assert_eq!(reap(&mut new.raw, newer).await, [OK]);
    settle().await;
    assert_eq!(model.has_begun(OLD), {
        delay == Delay::Backend || end == End::Never && delay != Delay::EarlierRange
    });
    model.value(0)
}

#[test]
fn the_newer_data_stays() {
    use {Delay::*, End::*};
    for delay in [Buffer, Data, FusedData, RangeLock, Backend, EarlierRange] {
        for end in [AdminQueueClosed, Reset, KeepAliveExpired, PortRemoved] {
            assert_eq!(simulate(fail_over(delay, end)), NEW, "{delay:?}, {end:?}");
        }
    }
}

#[test]
fn the_same_delays_do_put_a_living_controllers_write_last() {
    for delay in [Delay::Buffer, Delay::Data, Delay::FusedData] {
        assert_eq!(simulate(fail_over(delay, End::Never)), OLD, "{delay:?}");
    }
    assert_eq!(simulate(fail_over(Delay::EarlierRange, End::Never)), 0);
}

#[test]
fn a_write_in_the_backend_keeps_its_lock_after_its_socket_has_closed() {
    on_threads(async {
        let model = Model::new();
        let mut rig = Rig::new(model.backend()).await;
        let tcp = rig.add_tcp_port().await;
        let (mut old, mut new) = (rig.host(0, tcp).await, rig.host(0, 1).await);
        model.stall(OLD);
        send(&mut old.raw, [write(0, 1, OLD)]).await;
        until(|| model.has_begun(OLD)).await;
        drop(old);
        until(|| rig.target.ports()[tcp].connections == 1).await;

        // Once the later command has ended, the write before it has got as far as it can.
        let [newer, later] = send(&mut new.raw, [write(0, 1, NEW), write(8, 1, 1)]).await;
        assert_eq!(reap(&mut new.raw, [later]).await, [OK]);
        assert!(!model.has_begun(NEW));
        model.release();
        assert_eq!(reap(&mut new.raw, [newer]).await, [OK]);
        assert_eq!(model.value(0), NEW);
        until(|| rig.target.ports()[tcp].connections == 0).await;
    });
}

#[test]
fn a_port_can_ask_for_oversized_commands_to_be_sent_again() {
    simulate(async {
        let mut rig = Rig::new(memory()).await;
        rig.change(|config| config.ports[1].retry_oversized = true).await;
        for (port, status) in
            [lasting(Status::INVALID_FIELD), Status::INTERNAL_PATH_ERROR].into_iter().enumerate()
        {
            let mut host = rig.host(0, port).await;
            let outcomes =
                run_all(&mut host.raw, [write(0, 2049, 1), read(0, 2049), read(0, 2048)]).await;
            assert_eq!(outcomes, [status, status, Status::SUCCESS]);
        }
    });
}
