//! Random and nearly valid commands. The in-memory fabric panics if one is answered twice.

use fastrand::Rng;
use nvmeof_target::Workers;
use nvmeof_transport::memory::MemoryFabric;

use crate::harness::*;

fn valid(random: &mut Rng, is_admin: bool) -> Command {
    let (nsid, lba, blocks) = (random.u32(1..=2), random.u64(..64), random.usize(1..=24));
    let feature = random.choice([1, 2, 4, 5, 6, 7, 0xa, 0xb, 0x19, 0x81, 0x82, 0x83]).unwrap();
    let page = random.choice([0, 1, 2, 3, 4, 5, 0xc, 0x12, 0x13, 0x70, 0x80]).unwrap();
    let action = random.u32(..3) | random.u32(..7) << 8;
    match (is_admin, random.u8(..12)) {
        (true, 0..=1) => identify(random.u32(..9), nsid),
        (true, 2..=4) => log(page, random.usize(1..2000) * 4),
        (true, 5..=6) => get_feature(feature).nsid(nsid),
        (true, 7..=8) => set_feature(feature, random.u32(..4)).nsid(ALL),
        (true, 9) => abort(random.u16(..2), random.u16(..24)),
        (true, 10) => get_property(random.u32(..8) * 4),
        (_, 11) => Connect::admin().command(),
        (_, 0) => read(nsid, lba, blocks),
        (_, 1) => write(nsid, lba, blocks, random.u8(..2)),
        (_, 2) => compare(nsid, lba, blocks, 0),
        (_, 3) => compare(1, 0, 1, 0).or(0, 0x100),
        (_, 4) => write(1, 0, 1, 0).or(0, 0x200),
        (_, 5) => on_blocks(random.choice([0x00, 0x08, 0x0c]).unwrap(), nsid, lba, blocks),
        (_, 6) => discard(&[(lba, blocks as u32), (0, 1)]),
        (_, 7) => copy(&[(lba, blocks as u32)], 50),
        (_, 8) => command(0x0e).nsid(nsid).dword(10, 63).dword(11, 1).length(256),
        _ => {
            let opcode = random.choice([0x0d, 0x11, 0x15]).unwrap();
            command(opcode).nsid(2).dword(10, action).data(vec![random.u8(..2); 16])
        }
    }
}

fn damaged(random: &mut Rng, is_admin: bool) -> Command {
    let mut command = valid(random, is_admin);
    for _ in 0..random.u8(..3) {
        match random.u8(..8) {
            0 => random.fill(&mut command.entry),
            1 => random.fill(&mut command.data),
            2 => command = command.length(random.choice([0, 1, 16, 512, 4096, 20_000]).unwrap()),
            3 => command.entry[0] = random.u8(..0x20),
            4 => command = command.dword(random.usize(10..16), ALL),
            _ => command.entry[random.usize(..64)] ^= 1 << random.u8(..8),
        }
    }
    // These would rightly end the queue, or wait for ever.
    match (command.entry[0], command.entry[4]) {
        (0x7f, 0 | 8) => keep_alive(),
        (0x0c, _) if is_admin => keep_alive(),
        (0x09, _) if is_admin && command.entry[40] == 0x0f => keep_alive(),
        _ => command,
    }
}

/// Returns how many commands succeeded.
async fn throw(queue: &mut Queue, seed: u64, is_admin: bool) -> usize {
    let (mut random, mut left, mut succeeded) = (Rng::with_seed(seed), 1500, 0);
    while left > 0 || queue.outstanding() > 0 {
        while left > 0 && queue.outstanding() < 24 {
            queue.send(damaged(&mut random, is_admin));
            left -= 1;
        }
        succeeded += usize::from(queue.next().await.expect("the queue closed").status == 0);
    }
    assert!(queue.is_quiet().await);
    succeeded
}

#[test]
fn every_command_completes_exactly_once() {
    for seed in 0..6 {
        simulate(async {
            let mut plan = Plan::on(&MemoryFabric::with_seed(seed)).with_tiny_pool();
            plan.workers = Workers::Local(2);
            let rig = plan.start().await;
            let (mut admin, mut io) = rig.host().await;
            let mut discovery =
                rig.port(0).enabled(Connect { subsystem: DISCOVERY, ..Connect::admin() }).await;
            let (of_admin, of_io, of_discovery) = tokio::join!(
                throw(&mut admin, seed, true),
                throw(&mut io, seed + 100, false),
                throw(&mut discovery, seed + 200, true),
            );
            for succeeded in [of_admin, of_io, of_discovery] {
                assert!((50..1400).contains(&succeeded), "{succeeded} succeeded with seed {seed}");
            }
            // No buffer or lock has been lost.
            io.ok(write(1, 0, 2048, 7)).await;
            rig.target.shutdown().await.unwrap();
        });
    }
}
