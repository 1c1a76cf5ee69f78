//! Looking for a log that is torn although its counter has not moved.
//!
//! One target keeps giving all its entries, which are spread over the log, a new port id in one
//! command. Between those commands it adds and removes an entry that moves all the others. So a log
//! is whole only if it has each entry once, and those entries agree.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use nvme_proto::Nsid;
use nvme_proto::admin::GetLogPage;
use nvme_proto::log::LogId;
use nvmeof_benchmarks::Result;
use nvmeof_discovery::{DiscoveryTask, Entry, Header};
use nvmeof_fabrics::{Nqn, PortId};
use nvmeof_host::Controller;
use tokio::time::sleep;

use crate::cluster::{Cluster, changing_entry, disk_entry, header};

/// What a whole log is like: the port id of the stamped entries, and how many entries it has.
type Contents = (PortId, usize);

#[derive(Default)]
pub(crate) struct Findings {
    /// How long a read in the largest pieces takes while nothing changes.
    pub(crate) quiet_read: Duration,
    pub(crate) whole: usize,
    pub(crate) moved: usize,
    /// Shows that this check can see a tear.
    pub(crate) torn_and_marked: usize,
    generations: HashMap<u64, Contents>,
}

/// The names that a log has after the controller's own entry, and whether each is stamped.
struct Expected {
    changing: Nqn,
    disks: Vec<(Nqn, bool)>,
}

pub(crate) async fn check(cluster: &Cluster, duration: Duration) -> Result<Findings> {
    let disks = (0..cluster.size.entries()).map(|index| Ok((disk_entry(index)?.nqn, false)));
    let mut expected =
        Expected { changing: changing_entry()?.nqn, disks: disks.collect::<Result<_>>()? };
    cluster.indices_of(0).for_each(|index| expected.disks[index].1 = true);

    let (quiet, mut times) = (cluster.connect("reader-quiet").await?, Vec::new());
    for _ in 0..5 {
        let started = Instant::now();
        read(&quiet, 1 << 20).await?;
        times.push(started.elapsed());
    }
    times.sort_unstable();
    let findings = RefCell::new(Findings { quiet_read: times[2], ..Findings::default() });

    let end = Instant::now() + duration;
    let reader = async |piece: usize| {
        let host = cluster.connect(&format!("reader-{piece}")).await?;
        // However slow the machine is, it goes on until there is something to show.
        while Instant::now() < end || findings.borrow().is_inconclusive() {
            if Instant::now() > end + Duration::from_secs(30) {
                return Err("no read was overtaken by a change, or every one was".into());
            }
            let (before, entries) = read(&host, piece).await?;
            let after = header(&host).await?;
            findings.borrow_mut().judge((before, after), expected.contents(&entries))?;
        }
        Result::Ok(())
    };
    // libnvme reads 4 KiB at a time, and SPDK all at once.
    let readers = async { tokio::try_join!(reader(4 << 10), reader(64 << 10), reader(1 << 20)) };
    tokio::select! {
        done = readers => done.map(drop)?,
        failed = keep_changing(cluster, times[2]) => failed?,
    }
    Ok(findings.into_inner())
}

/// The pauses go from none to many times what a read takes, so that some reads get through.
async fn keep_changing(cluster: &Cluster, read_time: Duration) -> Result<()> {
    let mut entries = cluster.indices_of(0).map(disk_entry).collect::<Result<Vec<_>>>()?;
    for (stamp, pause) in (1..=u16::MAX).cycle().zip([0, 1, 0, 2, 4, 0, 1, 32].into_iter().cycle())
    {
        entries.iter_mut().for_each(|entry| entry.port_id = PortId(stamp));
        cluster.send(0, DiscoveryTask::Register, entries.clone()).await?;
        if stamp % 3 == 0 {
            let task =
                if stamp % 2 == 0 { DiscoveryTask::Register } else { DiscoveryTask::Deregister };
            cluster.send(0, task, vec![changing_entry()?]).await?;
        }
        sleep(read_time * pause).await;
    }
    Ok(())
}

/// The header, and then as many entries as it names.
async fn read(host: &Controller, piece: usize) -> Result<(Header, Vec<u8>)> {
    let header = header(host).await?;
    let size = header.entry_count as usize * Entry::SIZE;
    let mut entries = Vec::with_capacity(size);
    for start in (0..size).step_by(piece) {
        let mut request =
            GetLogPage::new(LogId::DISCOVERY, Nsid::NONE, piece.min(size - start) as u64);
        (request.offset, request.retain_event) = ((Header::SIZE + start) as u64, true);
        entries.extend(host.read_log(request).await?);
    }
    Ok((header, entries))
}

impl Expected {
    /// `None` if the log is torn.
    fn contents(&self, bytes: &[u8]) -> Option<Contents> {
        let records = bytes.as_chunks().0;
        let entries: Vec<_> =
            records.iter().map(|it| Entry::parse(it).ok()).collect::<Option<_>>()?;
        let disks = match entries.get(1..)? {
            [first, rest @ ..] if first.nqn == self.changing => rest,
            all => all,
        };
        let stamp = disks.first()?.port_id;
        let fits = |(entry, (nqn, is_stamped)): (&Entry, &(Nqn, bool))| {
            entry.nqn == *nqn && entry.port_id == if *is_stamped { stamp } else { PortId(0) }
        };
        let is_whole = disks.len() == self.disks.len() && disks.iter().zip(&self.disks).all(fits);
        is_whole.then_some((stamp, entries.len()))
    }
}

impl Findings {
    fn is_inconclusive(&self) -> bool {
        self.whole == 0 || self.torn_and_marked == 0
    }

    fn judge(
        &mut self,
        (before, after): (Header, Header),
        contents: Option<Contents>,
    ) -> Result<()> {
        let generation = before.generation;
        if after.generation < generation {
            return Err(
                format!("the counter fell from {generation} to {}", after.generation).into()
            );
        } else if after.generation > generation {
            self.moved += 1;
            self.torn_and_marked += usize::from(contents.is_none());
            return Ok(());
        }
        let contents = contents.filter(|_| before == after);
        let contents =
            contents.ok_or_else(|| format!("the log of generation {generation} is torn"))?;
        if *self.generations.entry(generation).or_insert(contents) != contents {
            return Err(format!("generation {generation} has two contents").into());
        }
        self.whole += 1;
        Ok(())
    }
}
