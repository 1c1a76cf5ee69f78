//! Verified I/O through our multipath host.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use nvme_proto::Lba;
use nvmeof_host::{Multipath, MultipathOptions, Namespace};
use nvmeof_target::Nsid;
use nvmeof_tcp::Tcp;
use tokio::task::JoinHandle;

use crate::gateway::{Gateway, host};
use crate::lab;

const JOBS: usize = 8;
/// Not a multiple of an object's size, so that some writes span two.
const REGION: usize = 3 << 20;
const BLOCK: usize = 512;
pub(crate) const MEBIBYTES: u32 = ((JOBS * REGION) >> 20) as u32;

pub(crate) struct Load {
    jobs: Vec<JoinHandle<Vec<u8>>>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    rounds: [AtomicU64; JOBS],
    must_stop: AtomicBool,
}

impl Load {
    pub(crate) async fn start(gateways: &[Gateway; 2]) -> Self {
        let mut options = MultipathOptions::new(host(0));
        // A lost write is sent again at once: fencing it is the gateways' job.
        options.fence_time = Some(Duration::ZERO);
        options.failover_timeout = Duration::from_secs(200);
        let (tcp, paths) = (Arc::new(Tcp::default()), gateways.each_ref().map(|it| it.address));
        let subsystem = &gateways[0].subsystem;
        let paths = Multipath::connect(tcp, &paths, subsystem, Nsid(1), &options).await.unwrap();
        let progress = Arc::<Progress>::default();
        let job = |job| tokio::spawn(run(paths.namespace().clone(), job, Arc::clone(&progress)));
        let load = Self { jobs: (0..JOBS).map(job).collect(), progress };
        load.goes_on("the start").await;
        load
    }

    /// Waits until every job has written and verified some more.
    pub(crate) async fn goes_on(&self, after: &str) {
        let rounds = || self.progress.rounds.each_ref().map(|count| count.load(SeqCst));
        let (before, started) = (rounds(), Instant::now());
        lab::until(async || {
            assert!(!self.jobs.iter().any(JoinHandle::is_finished), "a job failed after {after}");
            rounds().iter().zip(before).all(|(now, before)| *now >= before + 5)
        })
        .await;
        println!("I/O went on within {:.1?} of {after}", started.elapsed());
    }

    /// Stops, and checks that Ceph's own tool finds all that was written in `image`.
    pub(crate) async fn finish(self, image: &str) {
        let expected = self.stop().await;
        assert!(lab::tool(&format!("rbd export rbd/{image} -")).await == expected);
    }

    /// Stops, and returns all that was written.
    pub(crate) async fn stop(self) -> Vec<u8> {
        self.progress.must_stop.store(true, SeqCst);
        let mut expected = Vec::new();
        for job in self.jobs {
            expected.extend(job.await.unwrap());
        }
        expected
    }
}

async fn run(disk: Namespace, job: usize, progress: Arc<Progress>) -> Vec<u8> {
    let (mut random, mut model) = (fastrand::Rng::with_seed(job as u64), vec![0; REGION]);
    let lba = |start: usize| Lba(((job * REGION + start) / BLOCK) as u64);
    while !progress.must_stop.load(SeqCst) {
        let [written, other] = [(); 2].map(|()| {
            let length = BLOCK * random.choice([1, 8, 8, 9, 256]).unwrap();
            let start = BLOCK * random.usize(..=(REGION - length) / BLOCK);
            start..start + length
        });
        random.fill(&mut model[written.clone()]);
        disk.write(lba(written.start), &model[written.clone()]).await.unwrap();
        for range in [written, other] {
            let found = disk.read(lba(range.start), (range.len() / BLOCK) as u32).await.unwrap();
            assert!(*found == model[range.clone()], "job {job} read other data at {range:?}");
        }
        progress.rounds[job].fetch_add(1, SeqCst);
    }
    model
}
