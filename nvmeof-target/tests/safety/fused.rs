//! How the halves of a fused pair find each other, and how they fail.

use std::time::Duration;

use nvme_proto::{Fuse, Lba, Status};
use nvmeof_target::NamespaceConfig;
use nvmeof_transport::memory::MemoryFabric;
use tokio::time::Instant;

use crate::commands::*;
use crate::model::Model;
use crate::rig::{Host, Rig, memory, on_threads, simulate};

const MISSING: Status = lasting(Status::ABORTED_MISSING_FUSED);
const OTHER_FAILED: Status = lasting(Status::ABORTED_FAILED_FUSED);

async fn swap_behind_large_writes(mut host: Host, blocks: usize) {
    let lba = blocks as u64 * 2;
    for round in 0..12 {
        let [first, second] = pair(compare(lba, blocks, round), write(lba, blocks, round + 1));
        let commands = [write(1024, 256, round), first, second, write(2048, 256, round)];
        assert_eq!(run_all(&mut host.raw, commands).await, [OK; 4]);
    }
    assert_eq!(value_of(&host.disk.read(Lba(lba), blocks as u32).await.unwrap()), 12);
}

/// The seeded fabric puts each half's data in its capsule or not, and finishes fetches in any order.
#[test]
fn halves_pair_by_arrival_however_their_data_comes() {
    for seed in 0..8 {
        simulate(async {
            let namespaces = [NamespaceConfig::new(memory())];
            let rig = Rig::start(MemoryFabric::with_seed(seed), namespaces, None).await.unwrap();
            swap_behind_large_writes(rig.host(0, 0).await, 1).await;
        });
    }
    on_threads(async {
        let mut rig = Rig::new(memory()).await;
        let tcp = rig.add_tcp_port().await;
        for blocks in [1, 256] {
            swap_behind_large_writes(rig.host(0, tcp).await, blocks).await;
        }
    });
}

#[test]
fn a_pair_that_is_wrong_writes_nothing() {
    simulate(async {
        let model = Model::new();
        let rig = Rig::new(model.backend()).await;
        let mut host = rig.host(0, 0).await;
        let both = |status| [lasting(status); 2];
        let mut differs_at_the_end = compare(0, 4, 0);
        *differs_at_the_end.1.last_mut().unwrap() = 1;
        let short = (write(0, 2, 7).0, write(0, 1, 7).1);
        let cases = [
            (differs_at_the_end, write(0, 4, 7), [lasting(Status::COMPARE_FAILURE), OTHER_FAILED]),
            (compare(0, 1, 0), write(1, 1, 7), both(Status::INVALID_FIELD)),
            (compare(0, 1, 0), write(0, 2, 7), both(Status::INVALID_FIELD)),
            (compare(0, 1, 0), on(2, write(0, 1, 7)), both(Status::INVALID_FIELD)),
            (write(0, 1, 7), compare(0, 1, 0), both(Status::INVALID_FIELD)),
            (read(0, 1), write(0, 1, 7), both(Status::INVALID_FIELD)),
            (compare(0, 257, 0), write(0, 257, 7), both(Status::ATOMIC_WRITE_UNIT_EXCEEDED)),
            (compare(0, 2, 0), short, [OTHER_FAILED, lasting(Status::DATA_SGL_LENGTH_INVALID)]),
            (
                compare(8191, 2, 0),
                write(8191, 2, 7),
                [lasting(Status::LBA_OUT_OF_RANGE), OTHER_FAILED],
            ),
        ];
        for (index, (first, second, expected)) in cases.into_iter().enumerate() {
            assert_eq!(run_all(&mut host.raw, pair(first, second)).await, expected, "{index}");
        }
        assert!(model.state().begun.is_empty());
    });
}

#[test]
fn a_half_that_is_alone_is_aborted() {
    simulate(async {
        let model = Model::new();
        let rig = Rig::new(model.backend()).await;
        let queue = &mut rig.host(0, 0).await.raw;
        let first = || half(Fuse::First, compare(0, 1, 0));
        let second = || half(Fuse::Second, write(0, 1, 7));
        assert_eq!(run(queue, second()).await, MISSING);
        assert_eq!(run_all(queue, [first(), read(0, 1), second()]).await, [MISSING, OK, MISSING]);

        let sent = Instant::now();
        assert_eq!(run(queue, first()).await, MISSING);
        assert!((Duration::from_secs(5)..Duration::from_secs(7)).contains(&sent.elapsed()));
        assert_eq!(run(queue, second()).await, MISSING);
        assert!(model.state().begun.is_empty());

        assert_eq!(run_all(queue, [first(), first(), second()]).await, [MISSING, OK, OK]);
        assert_eq!(model.value(0), 7);
    });
}
