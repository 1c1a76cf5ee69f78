//! Cases about opening and closing.

use std::future::poll_fn;
use std::rc::Rc;

use nvme_proto::{Opcode, QueueId};

use super::pair::{assert_success, command};
use super::rig::{ADMIN_DEPTH, Rig};
use crate::Error;
use crate::host::QueueOptions;

pub(super) async fn queues_are_independent(rig: &mut Rig<'_>) {
    let mut pairs = vec![rig.admin().await];
    for id in 1..=3 {
        pairs.push(rig.io_with(QueueId(id), 0).await);
    }
    // The same command id on each, told apart by its length.
    let length = |index: usize| (index + 1) * 12288;
    let mut writes = Vec::new();
    for (index, pair) in pairs.iter_mut().enumerate() {
        pair.submit(command(Opcode::WRITE, 1), length(index));
        writes.push(pair.next_command().await);
        assert_eq!(writes[index].length, length(index));
    }
    // Each is closed while the others still have a command outstanding.
    for (mut pair, write) in pairs.into_iter().zip(writes).rev() {
        pair.serve(&write).await;
        assert_eq!(pair.next_success().await.data.len(), write.length);
    }
}

pub(super) async fn the_target_sees_the_host_close(rig: &mut Rig<'_>) {
    let mut pair = rig.io().await;
    drop(pair.host.take());
    let error = pair.run_until(|pair| pair.target.error.take()).await;
    assert!(matches!(error, Error::Closed), "an orderly close is reported as {error:?}");
    poll_fn(|cx| pair.target.queue().poll_close(cx)).await;
}

pub(super) async fn the_host_gets_last_answers_and_sees_the_target_close(rig: &mut Rig<'_>) {
    let mut pair = rig.io().await;
    pair.submit(command(Opcode::READ, 1), 65536);
    pair.submit(command(Opcode::READ, 2), 512);
    let reads = pair.next_commands(2).await;
    pair.serve(&reads[0]).await;
    let mut target = pair.target.take();
    let close = async move { poll_fn(|cx| target.poll_close(cx)).await };
    let notice = async {
        let error = pair.run_until(|pair| pair.host.error.take()).await;
        // The target may be waiting for the host to close as well.
        drop(pair.host.take());
        error
    };
    let ((), error) = tokio::join!(biased; close, notice);
    assert!(matches!(error, Error::Closed), "an orderly close is reported as {error:?}");
    assert_eq!(pair.responses.len(), 1, "poll_close sends what is left");
    assert_success(&pair.responses[0]);
}

pub(super) async fn either_end_may_vanish_mid_transfer(rig: &mut Rig<'_>) {
    for host_vanishes in [true, false] {
        let mut pair = rig.io().await;
        for id in 0..8 {
            pair.submit(command([Opcode::WRITE, Opcode::READ][usize::from(id % 2)], id), 256 << 10);
        }
        for command in &pair.next_commands(8).await[..6] {
            match command.entry.opcode() {
                Opcode::WRITE => pair.start_pooled_fetch(command),
                _ => pair.serve(command).await,
            }
        }
        pair.wait_for(|_| Some(())).await;
        if host_vanishes {
            drop(pair.host.take());
            pair.run_until(|pair| pair.target.error.take()).await;
        } else {
            drop(pair.target.take());
            pair.run_until(|pair| pair.host.error.take()).await;
        }
        drop(pair);
        rig.buffers.all_come_back().await;
    }
    rig.io().await.check_idle().await;
}

pub(super) async fn a_refused_host_is_told(rig: &mut Rig<'_>) {
    let (address, options) =
        (rig.listener.address(), QueueOptions::new(QueueId::ADMIN, ADMIN_DEPTH));
    let refuse = async { drop(rig.listener.accept().await.expect("accept")) };
    let (connected, ()) = tokio::join!(biased; rig.connector.connect(address, &options), refuse);
    assert!(connected.is_err(), "a connection that was never established is reported as open");
    rig.io().await.check_idle().await;
}

pub(super) async fn queues_outlive_their_port(mut rig: Rig<'_>) {
    let mut pair = rig.io().await;
    let buffers = Rc::clone(&rig.buffers);
    drop(rig);
    pair.check_idle().await;
    drop(pair);
    buffers.all_come_back().await;
}
