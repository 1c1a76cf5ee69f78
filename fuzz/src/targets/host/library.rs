//! The host library, against a target whose answers are corrupted, lost or cut off.
//!
//! Every call ends in time, what it returns has the promised shape, no connection is left behind,
//! nothing fails while the answers are intact, and a target without the controller key is never
//! trusted.

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::nvm::{BlockCount, CopyRange, DatasetRange, PersistChange};
use nvme_proto::{Lba, Nsid};
use nvmeof_discovery::DiscoveryForm;
use nvmeof_fabrics::Nqn;
use nvmeof_fabrics::auth::DhGroup;
use nvmeof_host::discovery::{Change, Service, SurveyOptions, WatchOptions, Watcher, walk};
use nvmeof_host::{ConnectOptions, Controller, Error, Multipath, MultipathOptions, Namespace};
use nvmeof_target::Config;
use nvmeof_target::discovery::Referral;
use nvmeof_target::security::HostConfig;
use nvmeof_transport::memory::MemoryFabric;
use tokio::time::timeout;

use crate::input::{Input, Script};
use crate::parser::printable;
use crate::rig::keys::dhchap_key;
use crate::rig::tamper::{Harm, Tamperer};
use crate::rig::{HOSTS, LOOP, PATIENCE, Rig, SUBSYSTEM, nqn};

/// Many times the longest limit of the host, which is a minute for a failover.
const HANG: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
enum Errand {
    Discover,
    ReadLogs,
    Walk,
    Watch,
    Inspect,
    UseDisk,
    UsePaths,
}

use Errand::*;
const ERRANDS: &[Errand] = &[Discover, ReadLogs, Walk, Watch, Inspect, UseDisk, UsePaths];

#[derive(Clone, Copy, PartialEq)]
enum Keys {
    None,
    Mutual,
    /// The target has another controller key than the host expects.
    Impostor,
}

const KEYS: &[Keys] = &[Keys::None, Keys::Mutual, Keys::Impostor];

pub(super) async fn run(mut input: Input<'_>) -> bool {
    let fabric = MemoryFabric::new();
    let (errand, keys) = (input.choice(ERRANDS), input.choice(KEYS));
    let mut rig = Rig::start(fabric.clone(), LOOP, |config| configure(config, keys)).await;
    rig.model.lose_track();
    let address = rig.address();
    let tamperer = Tamperer::new(fabric, &mut input);
    let mut options = ConnectOptions::new(nqn(HOSTS[0]));
    options.sq_flow_control = !input.flag();
    if keys != Keys::None {
        (options.dhchap_key, options.dhchap_ctrl_key) = (Some(dhchap_key(1)), Some(dhchap_key(2)));
    }
    let (connector, subsystem) = (Arc::new(tamperer.clone()), nqn(SUBSYSTEM));

    let attempt = async {
        match errand {
            Discover => nvmeof_host::discover(connector, address, &options).await.map(drop),
            ReadLogs => {
                let discovery = Nqn::discovery();
                read_logs(Controller::connect(connector, address, &discovery, &options).await?)
                    .await
            }
            Walk => {
                let starts = [Service::new(address, Nqn::discovery())];
                let connectors = move |_| Ok(Arc::clone(&connector) as _);
                let findings = walk(starts, connectors, &options, SurveyOptions::default()).await;
                assert!(findings.visits.len() <= SurveyOptions::default().max_controllers);
                if keys == Keys::Impostor { Err(Error::Closed) } else { Ok(()) }
            }
            Watch => {
                let mut watcher =
                    Watcher::new(connector, address, &options, WatchOptions::default());
                for _ in 0..8 {
                    if let Ok(Change::Lost(error)) = timeout(PATIENCE, watcher.next()).await
                        && keys == Keys::Impostor
                    {
                        return Err(error);
                    }
                }
                watcher.shutdown().await?;
                if keys == Keys::Impostor { Err(Error::Closed) } else { Ok(()) }
            }
            Inspect => {
                inspect(Controller::connect(connector, address, &subsystem, &options).await?).await
            }
            UseDisk => {
                let controller =
                    Controller::connect(connector, address, &subsystem, &options).await?;
                let queue = controller.open_queue(4).await?;
                use_disk(&queue.namespace(Nsid(1)).await?).await?;
                queue.disconnect().await?;
                controller.shutdown().await
            }
            UsePaths => {
                let options = MultipathOptions::new(options);
                let paths =
                    Multipath::connect(connector, &[address; 2], &subsystem, Nsid(1), &options)
                        .await?;
                use_disk(paths.namespace()).await?;
                paths.shutdown().await
            }
        }
    };
    let outcome = timeout(HANG, attempt).await.expect("the host hangs");
    match &outcome {
        Ok(()) => assert!(keys != Keys::Impostor, "it trusted a target that lacks the key"),
        Err(error) => {
            printable(error);
            let has_cause = keys == Keys::Impostor || !tamperer.is_innocent();
            assert!(has_cause, "it failed against an honest target: {error}");
        }
    }
    rig.finish().await;
    outcome.is_ok()
}

fn configure(config: &mut Config, keys: Keys) {
    let mut host = HostConfig::new(nqn(HOSTS[0]));
    host.dhchap_key = Some(dhchap_key(1));
    host.dhchap_ctrl_key = Some(dhchap_key(if keys == Keys::Impostor { 3 } else { 2 }));
    host.dhchap_group = DhGroup::Null;
    config.hosts.extend((keys != Keys::None).then_some(host));
    // The in-memory fabric has nothing there, but the host has a referral to follow.
    let elsewhere = "tcp://127.0.0.2:8009".parse().expect("an address");
    config.discovery.referrals.push(Referral::new(elsewhere));
}

async fn read_logs(controller: Controller) -> Result<(), Error> {
    let form = controller.discovery_forms().await?;
    controller.discovery_log_as(form | DiscoveryForm::EXTENDED).await?;
    controller.shutdown().await
}

async fn inspect(mut controller: Controller) -> Result<(), Error> {
    let namespaces = controller.namespaces().await?;
    assert!(namespaces.is_sorted_by(|first, second| first < second));
    for &nsid in namespaces.iter().take(4) {
        let info = controller.namespace_info(nsid).await?;
        let largest = u64::from(info.max_blocks) * u64::from(info.block_size);
        assert!(
            info.block_size >= 512 && (1..=controller.max_transfer() as u64).contains(&largest)
        );
    }
    _ = timeout(Duration::from_secs(6), controller.next_event()).await;
    controller.reset().await?;
    controller.shutdown().await
}

async fn use_disk(disk: &Namespace) -> Result<(), Error> {
    let block = vec![7; disk.info().block_size as usize];
    disk.write(Lba(0), &block).await?;
    let (first, second) = tokio::try_join!(disk.read(Lba(0), 1), disk.read(Lba(1), 1))?;
    assert_eq!((first.len(), second.len()), (block.len(), block.len()));
    disk.compare_and_write(Lba(0), &block, &block).await?;
    disk.copy(&[CopyRange::new(Lba(0), BlockCount::new(1).expect("not zero"))], Lba(8)).await?;
    disk.deallocate(&[DatasetRange::new(Lba(0), 1)]).await?;
    disk.register(7, PersistChange::Keep).await?;
    disk.reservations().await?;
    disk.flush().await
}

pub(super) fn seeds(start: &Script) -> Vec<Script> {
    let mut seeds = Vec::new();
    for &errand in ERRANDS {
        // These rewrite a byte that is reserved or unused, so that mutations have edits to move.
        let idle = |answer| (answer, Harm::Data, 4000, &[0_u8][..]);
        for first in [0, 4, 8, 12, 16, 20] {
            let edits = [first, first + 1, first + 2, first + 3].map(idle);
            seeds.push(
                start
                    .clone()
                    .step(ERRANDS, errand)
                    .byte(first / 4 % 2)
                    .edits(&edits)
                    .byte(first / 4),
            );
        }
    }
    for harm in [Harm::Lose, Harm::Disconnect] {
        seeds.push(start.clone().step(ERRANDS, UsePaths).byte(0).edits(&[(3, harm, 0, &[1])]));
    }
    seeds
}
