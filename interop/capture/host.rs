//! Sends the commands that `nvmeof` does not, so that a capture holds every kind.
//!
//! usage: `capture-host URL NQN [digests]`. It overwrites the start of namespace 1.

use std::error::Error;
use std::sync::Arc;

use nvme_proto::admin::{GetFeatures, GetLogPage};
use nvme_proto::feature::FeatureId;
use nvme_proto::identify::Cns;
use nvme_proto::log::LogId;
use nvme_proto::nvm::{BlockCount, CopyRange, DatasetRange, PersistChange, ReservationType};
use nvme_proto::{CommandId, Lba, Nsid};
use nvmeof_host::{ConnectOptions, Controller, Namespace};
use nvmeof_tcp::Tcp;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const NSID: Nsid = Nsid(1);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (url, nqn, has_digests) = match &arguments[..] {
        [url, nqn] => (url, nqn, false),
        [url, nqn, word] if word == "digests" => (url, nqn, true),
        _ => return Err("usage: capture-host URL NQN [digests]".into()),
    };
    let tcp =
        Arc::new(Tcp::default().with_header_digest(has_digests).with_data_digest(has_digests));
    let options = ConnectOptions::new("nqn.2026-12.example:capture-host".parse()?);
    let controller = Controller::connect(tcp, url.parse()?, &nqn.parse()?, &options).await?;
    let queue = controller.open_queue(8).await?;
    let disk = queue.namespace(NSID).await?;
    move_blocks(&disk).await?;
    reserve(&disk).await?;
    inspect(&controller).await?;
    controller.abort(queue.id(), CommandId(0)).await?;
    queue.disconnect().await?;
    Ok(controller.shutdown().await?)
}

async fn move_blocks(disk: &Namespace) -> Result {
    let (old, new) = ([1; 4096], [2; 4096]);
    disk.write_fua(Lba(0), &old).await?;
    disk.compare(Lba(0), &old).await?;
    disk.compare_and_write(Lba(0), &old, &new).await?;
    disk.verify(Lba(0), 8).await?;
    disk.copy(&[CopyRange::new(Lba(0), BlockCount::new(8).ok_or("a count")?)], Lba(8)).await?;
    disk.write_zeroes(Lba(16), 8, false).await?;
    disk.deallocate(&[DatasetRange::new(Lba(24), 8)]).await?;
    disk.flush().await?;
    // A failure, for the completion and the error log to describe.
    if disk.read(Lba(disk.info().blocks), 1).await.is_ok() {
        return Err("a read past the end succeeded".into());
    }
    Ok(())
}

async fn reserve(disk: &Namespace) -> Result {
    let (key, kind) = (7, ReservationType::WriteExclusive);
    disk.register(key, PersistChange::Keep).await?;
    disk.acquire(key, kind).await?;
    disk.reservations().await?;
    disk.release(key, kind).await?;
    Ok(disk.unregister(Some(key)).await?)
}

async fn inspect(controller: &Controller) -> Result {
    for (cns, nsid) in [
        (Cns::ACTIVE_NAMESPACES, Nsid::NONE),
        (Cns::COMMAND_SET_NAMESPACE, NSID),
        (Cns::COMMAND_SET_CONTROLLER, Nsid::NONE),
        (Cns::COMMAND_SET_ACTIVE_NAMESPACES, Nsid::NONE),
        (Cns::INDEPENDENT_NAMESPACE, NSID),
        (Cns::COMMAND_SET_COMBINATIONS, Nsid::NONE),
    ] {
        controller.identify::<[u8; 4096]>(cns, nsid).await?;
    }
    for (log, length) in [
        (LogId::SUPPORTED_LOG_PAGES, 1024),
        // Two entries, since tshark 4.0 reads 66 bytes of the first, and calls 64 malformed.
        (LogId::ERROR_INFORMATION, 128),
        (LogId::SMART, 512),
        (LogId::FIRMWARE_SLOT, 512),
        (LogId::CHANGED_NAMESPACES, 4096),
        (LogId::COMMAND_EFFECTS, 4096),
        (LogId::ANA, 4096),
        (LogId::FEATURE_EFFECTS, 1024),
        (LogId::MI_COMMAND_EFFECTS, 4096),
        (LogId::RESERVATION_NOTIFICATION, 64),
    ] {
        controller.read_log(GetLogPage::new(log, Nsid::BROADCAST, length)).await?;
    }
    for feature in [FeatureId::VOLATILE_WRITE_CACHE, FeatureId::KEEP_ALIVE_TIMER] {
        controller.feature(GetFeatures::new(feature)).await?;
    }
    Ok(())
}
