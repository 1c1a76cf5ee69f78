//! The life of a queue: head pointers, ids that are used again, and Disconnect.

use nvmeof_target::Workers;

use crate::harness::*;

#[test]
fn the_head_pointer_follows_the_commands_and_wraps() {
    simulate(async {
        let rig = Rig::start().await;
        let _admin = rig.admin().await;
        let mut io = rig.port(0).open(7).await.unwrap();
        let connected = io.ok(Connect { size: 4, ..Connect::io(1, 7) }.command()).await;
        assert_eq!((connected.queue, connected.head), (7, 1));
        for (nsid, head) in [(1, 2), (1, 3), (9, 0), (1, 1), (1, 2)] {
            let answer = io.call(read(nsid, 0, 1)).await;
            assert_eq!((answer.queue, answer.head), (7, head));
        }
    });
}

#[test]
fn without_flow_control_the_head_pointer_is_all_ones() {
    in_real_time(async {
        let rig = Plan::tcp().start().await;
        let mut admin = rig.port(0).open(0).await.unwrap();
        let connect = Connect { attributes: 1 << 2, ..Connect::admin() }.command();
        for command in [connect, configure(ENABLE), identify(1, 0), keep_alive()] {
            assert_eq!(admin.ok(command).await.head, 0xffff);
        }
    });
}

#[test]
fn a_queue_id_can_be_used_again_at_once() {
    in_real_time(async {
        let mut plan = Plan::tcp();
        plan.workers = Workers::Threads(3);
        let rig = plan.start().await;
        let _admin = rig.admin().await;
        for _ in 0..50 {
            rig.port(0).connect(Connect::io(1, 1)).await.ok(read(1, 0, 1)).await;
        }
    });
}

#[test]
fn a_queue_id_that_is_in_use_is_given_only_if_its_holder_leaves_soon() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        assert_eq!(rig.port(0).attempt(Connect::io(1, 1)).await, (0x00c, 0));
        io.ok(read(1, 0, 1)).await;

        let mut successor = rig.port(0).open(1).await.unwrap();
        successor.send(Connect::io(1, 1).command());
        assert!(successor.is_quiet().await);
        drop(io);
        successor.drain().await;
    });
}

#[test]
fn io_queues_end_with_their_admin_queue() {
    simulate(async {
        let rig = Rig::start().await;
        let (admin, mut io) = rig.host().await;
        drop(admin);
        io.closes().await;
        pause(1).await;
        assert_eq!(rig.connections(), 0);
    });
}

#[test]
fn disconnect_waits_for_commands_in_flight_and_other_queues_carry_on() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        let mut other = rig.port(0).connect(Connect::io(1, 2)).await;
        rig.disks[0].stall(true);
        let in_backend = io.send(write(1, 0, 1, 0xaa));
        let behind_it = io.send(write(1, 0, 1, 0xbb));
        let leaving = io.send(disconnect());
        assert!(io.is_quiet().await);
        assert_eq!(io.status(read(2, 0, 1)).await, 0x008);
        other.ok(read(2, 0, 1)).await;

        rig.disks[0].stall(false);
        for expected in [(in_backend, 0), (behind_it, 0x008), (leaving, 0)] {
            assert_eq!(io.next().await.map(|it| (it.id, it.status)), Some(expected));
        }
        io.closes().await;
        assert_eq!(other.ok(read(1, 0, 1)).await.data, [0xaa; 512]);
        admin.ok(keep_alive()).await;
        assert_eq!(rig.port(0).attempt(Connect::io(1, 1)).await, (0, 1));
    });
}

#[test]
fn nothing_completes_after_disconnect() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        let (leaving, late) = (io.send(disconnect()), io.send(read(1, 0, 1)));
        for expected in [(late, 0x008), (leaving, 0)] {
            assert_eq!(io.next().await.map(|it| (it.id, it.status)), Some(expected));
        }
        io.closes().await;
    });
}

#[test]
fn fabrics_commands_are_refused_on_the_wrong_kind_of_queue() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        assert_eq!(admin.status(disconnect()).await, 0x4185);
        assert_eq!(io.status(get_property(0)).await, 0x4185);
        assert_eq!(io.status(configure(0)).await, 0x4185);
        assert_eq!(io.status(disconnect().dword(10, 1)).await, 0x4180);
        assert_eq!(admin.status(fabrics(0x40)).await, 0x4001);
        io.ok(read(1, 0, 1)).await;
    });
}
