//! The targets and hosts around the central controller. Each has a connection of its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use derive_more::Display;
use nvme_proto::Nsid;
use nvme_proto::admin::GetLogPage;
use nvme_proto::event::AsyncEvent;
use nvme_proto::log::LogId;
use nvmeof_benchmarks::Result;
use nvmeof_discovery::{
    AddressSubtype, DiscoveryTask, Entity, Entry, Header, Registered, Registration,
};
use nvmeof_fabrics::Nqn;
use nvmeof_host::{ConnectOptions, Controller};
use nvmeof_tcp::Tcp;
use nvmeof_transport::Address;
use tokio::task::JoinSet;
use tokio::time::timeout;

const PREFIX: &str = "nqn.2026-12.example";
const ENTRIES_PER_HOST: usize = 10;
const ENTRIES_PER_TARGET: usize = 100;
/// The subsystem that comes and goes. It sorts first, so that all other entries move.
const CHANGING: &str = "common";

#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) hosts: usize,
}

impl Size {
    pub(crate) fn entries(self) -> usize {
        self.hosts * ENTRIES_PER_HOST
    }

    fn targets(self) -> usize {
        self.entries().div_ceil(ENTRIES_PER_TARGET)
    }
}

#[derive(Clone, Copy, PartialEq, Display)]
pub(crate) enum Layout {
    #[display("Every host sees every entry")]
    Open,
    #[display("Each host has a zone of ten entries")]
    Zoned,
}

impl Layout {
    pub(crate) fn zones(self, size: Size) -> String {
        let zone = |hosts: &str, subsystems: &str| {
            format!(
                "[[central.zone]]\nhosts = [\"{PREFIX}:{hosts}\"]\n\
                 subsystems = [\"{PREFIX}:{subsystems}\"]\n"
            )
        };
        let own = |host| zone(&format!("host-{host}"), &format!("disk-{host:04}-*"));
        match self {
            Self::Open => zone("*", "*"),
            Self::Zoned => {
                let shared = [zone("host-*", CHANGING), zone("reader-*", "*")];
                shared.into_iter().chain((0..size.hosts).map(own)).collect()
            }
        }
    }

    pub(crate) fn reread_title(self) -> &'static str {
        match self {
            Self::Open => "Until the last host has read the new header, median ms",
            Self::Zoned => "Until the last host has read its new log, median ms",
        }
    }
}

pub(crate) struct Cluster {
    address: Address,
    layout: Layout,
    pub(crate) size: Size,
    targets: Vec<Controller>,
    hosts: Vec<Controller>,
    pub(crate) has_changing: bool,
}

fn name(suffix: &str) -> Result<Nqn> {
    Ok(format!("{PREFIX}:{suffix}").parse()?)
}

/// The addresses are only listed. Nothing connects to them.
fn entry(subsystem: &str) -> Result<Entry> {
    Ok(Entry::ip(AddressSubtype::TCP, SocketAddr::from(([192, 0, 2, 1], 4420)), name(subsystem)?))
}

pub(crate) fn changing_entry() -> Result<Entry> {
    entry(CHANGING)
}

pub(crate) fn disk_entry(index: usize) -> Result<Entry> {
    entry(&format!("disk-{:04}-{}", index / ENTRIES_PER_HOST, index % ENTRIES_PER_HOST))
}

pub(crate) async fn header(host: &Controller) -> Result<Header> {
    let request = GetLogPage::new(LogId::DISCOVERY, Nsid::NONE, Header::MIN_SIZE as u64);
    Ok(Header::parse(&host.read_log(request).await?)?)
}

impl Cluster {
    pub(crate) fn new(address: Address, layout: Layout, size: Size) -> Self {
        Self { address, layout, size, targets: Vec::new(), hosts: Vec::new(), has_changing: false }
    }

    pub(crate) async fn connect(&self, who: &str) -> Result<Controller> {
        let mut options = ConnectOptions::new(name(who)?);
        // As Linux has it for a persistent discovery connection.
        options.keep_alive = Duration::from_secs(30);
        let tcp = Arc::new(Tcp::default());
        Ok(Controller::connect(tcp, self.address, &Nqn::discovery(), &options).await?)
    }

    /// A target's entries are spread over the whole log.
    pub(crate) fn indices_of(&self, target: usize) -> impl Iterator<Item = usize> + use<> {
        (target..self.size.entries()).step_by(self.size.targets())
    }

    pub(crate) async fn send(
        &self,
        target: usize,
        task: DiscoveryTask,
        entries: Vec<Entry>,
    ) -> Result<()> {
        let entity = Entity::new(name(&format!("target-{target}"))?);
        let command = Registration::new(task, entity, Registered::direct(entries));
        Ok(self.targets[target].register(&command).await?)
    }

    pub(crate) async fn register(&mut self) -> Result<()> {
        for target in 0..self.size.targets() {
            self.targets.push(self.connect(&format!("target-{target}")).await?);
            let entries = self.indices_of(target).map(disk_entry).collect::<Result<_>>()?;
            self.send(target, DiscoveryTask::Register, entries).await?;
        }
        Ok(())
    }

    pub(crate) async fn connect_hosts(&mut self) -> Result<()> {
        for index in 0..self.size.hosts {
            let host = self.connect(&format!("host-{index}")).await?;
            check_log(&host, self.layout, self.expected_entries()).await?;
            self.hosts.push(host);
        }
        Ok(())
    }

    /// What a host sees, with the entry of the controller's own port.
    fn expected_entries(&self) -> usize {
        let disks =
            if self.layout == Layout::Open { self.size.entries() } else { ENTRIES_PER_HOST };
        1 + disks + usize::from(self.has_changing)
    }

    /// Adds or removes an entry that all hosts see. Returns how long it takes until the last has
    /// its notice, and until the last has read the change.
    pub(crate) async fn change(&mut self) -> Result<(Duration, Duration)> {
        self.has_changing = !self.has_changing;
        let (layout, expected, mut waiting) =
            (self.layout, self.expected_entries(), JoinSet::new());
        for host in &self.hosts {
            let host = host.clone();
            waiting.spawn(async move {
                let event = timeout(Duration::from_secs(30), host.next_event()).await;
                if event.map_err(|_| "a host got no notice")?? != AsyncEvent::DISCOVERY_CHANGED {
                    return Err("a host got the wrong notice".into());
                }
                let noticed = Instant::now();
                check_log(&host, layout, expected).await?;
                Result::Ok((noticed, Instant::now()))
            });
        }
        let task =
            if self.has_changing { DiscoveryTask::Register } else { DiscoveryTask::Deregister };
        let started = Instant::now();
        self.send(0, task, vec![changing_entry()?]).await?;
        let mut last = (started, started);
        for times in waiting.join_all().await {
            let (noticed, read) = times?;
            last = (last.0.max(noticed), last.1.max(read));
        }
        Ok((last.0 - started, last.1 - started))
    }
}

/// A thousand whole logs of 10 MiB would measure the loopback device, so with the open layout
/// hosts read only the header.
async fn check_log(host: &Controller, layout: Layout, expected: usize) -> Result<()> {
    let found = match layout {
        Layout::Open => header(host).await?.entry_count as usize,
        Layout::Zoned => host.discovery_log().await?.entries.len(),
    };
    if found != expected {
        return Err(format!("a host sees {found} entries, and not {expected}").into());
    }
    Ok(())
}
