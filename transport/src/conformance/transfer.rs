//! Cases about commands, data and completions.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Waker};

use nvme_proto::{CommandId, Fuse, Opcode, QueueId, SglDescriptor, Status};

use super::pair::{Pair, Received, assert_success, command};
use super::pattern;
use super::rig::{IO_DEPTH, Rig};
use crate::{Buffer, Lender, Loan, Payload, Pool};

const KIB: usize = 1 << 10;

pub(super) async fn admin_commands_carry_data(rig: &mut Rig<'_>) {
    let mut pair = rig.admin().await;
    pair.round_trip(command(Opcode::KEEP_ALIVE, 1), 0).await;
    pair.round_trip(command(Opcode::IDENTIFY, 2), 4096).await;
    pair.round_trip(command(Opcode::GET_LOG_PAGE, 3), 20).await;
    pair.round_trip(command(Opcode::GET_LOG_PAGE, 4), 64 * KIB).await;
    for length in [16, 8 * KIB, 12 * KIB] {
        pair.round_trip(command(Opcode::SET_FEATURES, 31), length).await;
    }
    pair.check_idle().await;
}

pub(super) async fn commands_arrive_whole_and_in_order(rig: &mut Rig<'_>) {
    let mut pair = rig.io().await;
    let kinds = [
        (Opcode::COMPARE, 64 * KIB),
        (Opcode::WRITE, 512),
        (Opcode::READ, 512),
        (Opcode::FLUSH, 0),
    ];
    let mut sent = Vec::new();
    for (index, (opcode, length)) in (0..32).zip(kinds.into_iter().cycle()) {
        let mut entry = command(opcode, index * 7 % 32);
        entry.set_fuse([Fuse::First, Fuse::Second, Fuse::Normal, Fuse::Normal][index as usize % 4]);
        entry.set_cdw10(index.into());
        entry.set_cdw15(!u32::from(index));
        pair.submit(entry, length);
        sent.push((entry, length));
    }
    let received = pair.next_commands(sent.len()).await;
    for (index, (command, sent)) in received.iter().zip(sent).enumerate() {
        let mut entry = command.entry;
        entry.set_sgl(SglDescriptor::default());
        assert_eq!((entry, command.length), sent);
        assert!(received[..index].iter().all(|other| other.tag != command.tag), "tags differ");
    }
    for command in received.iter().rev() {
        pair.serve(command).await;
    }
    every_command_succeeds_once(&mut pair, &received).await;
    pair.check_idle().await;
}

pub(super) async fn every_size_moves_both_ways(rig: &mut Rig<'_>) {
    let room = rig.admin().await.info.capsule_data_size;
    for capsule_data_size in [room, 0] {
        let mut pair = rig.io_with(QueueId(1), capsule_data_size).await;
        let sizes = [4, 20, 512, 4 * KIB, room, room + 4, 36 * KIB + 4, 128 * KIB, 1024 * KIB];
        for (id, length) in (0..).zip(sizes) {
            pair.round_trip(command(Opcode::WRITE, id), length).await;
            pair.round_trip(command(Opcode::READ, id), length).await;
        }
        pair.check_idle().await;
    }
}

pub(super) async fn fetches_may_be_late_and_out_of_order(rig: &mut Rig<'_>) {
    let mut pair = rig.io().await;
    for id in 1..=24 {
        pair.submit(command(Opcode::WRITE, id), [512, 4 * KIB, 40 * KIB][usize::from(id % 3)]);
    }
    let writes = pair.next_commands(24).await;
    // Enough traffic to reuse every receive buffer that the waiting writes do not hold.
    for _ in 0..2 * IO_DEPTH {
        pair.round_trip(command(Opcode::WRITE, 0), 4 * KIB).await;
    }
    writes.iter().rev().for_each(|write| pair.start_pooled_fetch(write));
    for write in &writes {
        pair.finish_write(write).await;
    }
    every_command_succeeds_once(&mut pair, &writes).await;
    pair.check_idle().await;
}

pub(super) async fn a_write_may_complete_unfetched(rig: &mut Rig<'_>) {
    let mut pair = rig.io().await;
    // More than the depth, in case each leaks its slot.
    for length in [512, 32 * KIB].repeat(usize::from(IO_DEPTH) + 1) {
        pair.submit(command(Opcode::WRITE, 1), length);
        let write = pair.next_command().await;
        fail(&mut pair, &write, Status::LBA_OUT_OF_RANGE).await;
    }
    pair.check_idle().await;
}

pub(super) async fn errors_reach_the_host(rig: &mut Rig<'_>) {
    let mut pair = rig.io().await;
    for (opcode, length, status) in [
        (Opcode::READ, 4 * KIB, Status::UNRECOVERED_READ_ERROR.with_more()),
        (Opcode::READ, 128 * KIB, Status::ANA_INACCESSIBLE),
        (Opcode::FLUSH, 0, Status::INTERNAL_ERROR.with_do_not_retry()),
        (Opcode::WRITE, 128 * KIB, Status::WRITE_FAULT),
    ] {
        pair.submit(command(opcode, 5), length);
        let command = pair.next_command().await;
        if opcode == Opcode::WRITE {
            pair.start_pooled_fetch(&command);
            pair.wait_for(|pair| pair.fetched.pop_front()).await;
        }
        fail(&mut pair, &command, status).await;
    }
    pair.check_idle().await;
}

pub(super) async fn buffers_may_be_outside_the_pool(rig: &mut Rig<'_>) {
    let mut pair = rig.io_with(QueueId(1), 0).await;
    for length in [16, Pool::MAX_HEAP_BUFFER, 256 * KIB] {
        pair.host.queue().submit(command(Opcode::WRITE, 1), Buffer::copy_of(&pattern(1, length)));
        pair.host.queue().submit(command(Opcode::READ, 2), Buffer::zeroed(length));
        let commands = pair.next_commands(2).await;
        let (write, read) = (&commands[0], &commands[1]);
        if length <= Pool::MAX_HEAP_BUFFER {
            pair.start_fetch(write, Buffer::zeroed(length));
            pair.finish_write(write).await;
            pair.succeed(read, Some(Buffer::copy_of(&read.data()).into()));
        } else {
            pair.serve(write).await;
            pair.serve(read).await;
        }
        every_command_succeeds_once(&mut pair, &commands).await;
    }
    pair.check_idle().await;
}

/// RDMA cannot tell that a read fell short. A fabric that can may fail the command or the queue.
pub(super) async fn a_short_payload_is_refused_or_delivered(rig: &mut Rig<'_>) {
    let mut pair = rig.io().await;
    pair.submit(command(Opcode::READ, 1), 4 * KIB);
    let read = pair.next_command().await;
    let sent = &read.data()[..512];
    pair.succeed(&read, Some(pair.buffers.for_target(sent).into()));
    let response = pair
        .run_until(|pair| match pair.responses.pop_front() {
            None if pair.host.error.is_none() => None,
            response => Some(response),
        })
        .await;
    if let Some(response) = response.filter(|response| response.completion.status().is_success()) {
        assert!(response.data.starts_with(sent));
        assert!(response.data[512..].iter().all(|&byte| byte == 0), "stray bytes reached the host");
    }
}

/// Lends all its bytes, once.
struct Disk {
    bytes: Vec<u8>,
    loan_ended: Cell<bool>,
}

impl Lender for Disk {
    fn bytes(&self, _: Range<u64>) -> &[u8] {
        &self.bytes
    }

    fn end_loan(&self, _: Range<u64>) {
        self.loan_ended.set(true);
    }
}

pub(super) async fn flushing_ends_every_loan(rig: &mut Rig<'_>) {
    let mut pair = rig.io().await;
    // The host reads nothing meanwhile, so that a socket fills up.
    let sizes = [4 * KIB, 1024 * KIB, 1024 * KIB, 1024 * KIB, 1024 * KIB, 512, 64 * KIB];
    (0..).zip(sizes).for_each(|(id, length)| pair.submit(command(Opcode::READ, id), length));
    let reads = pair.next_commands(sizes.len()).await;
    for read in &reads {
        let disk = Rc::new(Disk { bytes: read.data(), loan_ended: false.into() });
        let loan = Loan::new(disk.clone(), 0..read.length as u64);
        let spill =
            pair.buffers.target.quota().try_acquire(read.length).expect("the pool has room");
        pair.succeed(read, Some(Payload::lent(loan, spill)));
        let flushed = pair.target.queue().poll_flush(&mut Context::from_waker(Waker::noop()));
        _ = flushed.map(|flushed| flushed.expect("flush"));
        assert!(disk.loan_ended.get(), "poll_flush left a loan of {} bytes open", read.length);
    }
    every_command_succeeds_once(&mut pair, &reads).await;
    pair.check_idle().await;
}

pub(super) async fn results_survive_without_flow_control(rig: &mut Rig<'_>) {
    let mut pair = rig.io().await;
    pair.target.queue().disable_flow_control();
    for result in [0, 1, 1 << 40] {
        pair.submit(command(Opcode::READ, 3), 4 * KIB);
        let read = pair.next_command().await;
        let mut completion = read.completion(Status::SUCCESS);
        completion.set_result(result);
        completion.set_sq_head(u16::MAX);
        let data = pair.buffers.for_target(&read.data());
        pair.target.queue().complete(read.tag, completion, Some(data.into()));
        assert_eq!(pair.next_success().await.completion.result(), result);
    }
    pair.check_idle().await;
}

/// A host may reuse a slot before the target has seen the send that freed it finish.
pub(super) async fn a_full_queue_is_refilled_at_once(rig: &mut Rig<'_>) {
    const COMMANDS: u16 = 24 * IO_DEPTH;
    let mut pair = rig.io().await;
    let submit = |pair: &mut Pair, CommandId(id), number: u16| {
        let opcode = if number.is_multiple_of(3) { Opcode::WRITE } else { Opcode::READ };
        let mut entry = command(opcode, id);
        entry.set_cdw10(number.into());
        pair.submit(entry, if number.is_multiple_of(11) { 20 * KIB } else { 512 });
    };
    (0..IO_DEPTH).for_each(|id| submit(&mut pair, CommandId(id), id));
    let (mut submitted, mut arrived, mut completed) = (IO_DEPTH, 0, 0);
    let mut writes = BTreeMap::new();
    while completed < COMMANDS {
        pair.wait_for(|pair| {
            (pair.commands.len() + pair.fetched.len() + pair.responses.len() > 0).then_some(())
        })
        .await;
        while let Some(response) = pair.responses.pop_front() {
            assert_success(&response);
            completed += 1;
            if submitted < COMMANDS {
                submit(&mut pair, response.completion.command_id(), submitted);
                submitted += 1;
            }
        }
        while let Some(command) = pair.commands.pop_front() {
            assert_eq!(command.entry.cdw10(), arrived, "commands arrive in order");
            assert!(command.tag.0 < 4 * IO_DEPTH, "tags are reused");
            arrived += 1;
            if command.entry.opcode() == Opcode::WRITE {
                pair.start_pooled_fetch(&command);
                writes.insert(command.tag.0, command);
            } else {
                pair.serve(&command).await;
            }
        }
        while let Some((tag, data)) = pair.fetched.pop_front() {
            let write = writes.remove(&tag.0).expect("data is for a fetch");
            assert!(data[..] == write.data(), "a write arrived changed");
            pair.succeed(&write, None);
        }
    }
    pair.check_idle().await;
}

/// Fails a command, and checks that every field of the completion arrives.
async fn fail(pair: &mut Pair, command: &Received, status: Status) {
    let mut completion = command.completion(status);
    completion.set_result(0x0123_4567_89ab_cdef);
    completion.set_sq_head(9);
    completion.set_sq_id(QueueId(1));
    pair.target.queue().complete(command.tag, completion, None);
    let response = pair.next_response().await;
    assert_eq!((response.completion, response.data.len()), (completion, command.length));
}

async fn every_command_succeeds_once(pair: &mut Pair, commands: &[Received]) {
    let mut waiting: BTreeMap<_, _> =
        commands.iter().map(|command| (command.entry.command_id(), command.length)).collect();
    while !waiting.is_empty() {
        let response = pair.next_success().await;
        assert_eq!(waiting.remove(&response.completion.command_id()), Some(response.data.len()));
    }
}
