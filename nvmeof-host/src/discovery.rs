//! Reading the discovery log.

use std::sync::Arc;

use nvme_proto::admin::GetLogPage;
use nvme_proto::log::LogId;
use nvme_proto::{ControllerId, Nsid, Status};
use nvmeof_discovery::{Entry, Header, Log};
use nvmeof_fabrics::Nqn;
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;

use crate::{ConnectOptions, Controller, Error};

const MAX_ENTRIES: u64 = 16384;
const TRIES: u32 = 10;

/// Connects to the discovery controller at `address`, reads its log and disconnects.
///
/// Referrals are returned, not followed.
pub async fn discover(
    connector: Arc<dyn Connector>,
    address: Address,
    options: &ConnectOptions,
) -> Result<Log, Error> {
    let options = ConnectOptions { controller_id: ControllerId::DYNAMIC, ..options.clone() };
    let controller = Controller::connect(connector, address, &Nqn::discovery(), &options).await?;
    let log = controller.discovery_log().await?;
    // The log is good however the parting goes.
    _ = controller.shutdown().await;
    Ok(log)
}

impl Controller {
    /// Reads a discovery controller's log, of up to 16,384 entries. If the log changes meanwhile it
    /// starts over, up to ten times.
    pub async fn discovery_log(&self) -> Result<Log, Error> {
        for _ in 0..TRIES {
            match self.try_discovery_log().await {
                Ok(Some(log)) => return Ok(log),
                Ok(None) => {}
                Err(Error::Status(status)) if status.code() == Status::DISCOVER_RESTART => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::Protocol(format!("its discovery log changed during each of {TRIES} reads")))
    }

    async fn try_discovery_log(&self) -> Result<Option<Log>, Error> {
        let header = self.discovery_header().await?;
        let count = header.entry_count;
        if count > MAX_ENTRIES {
            let reason =
                format!("the discovery log has {count} entries; the limit is {MAX_ENTRIES}");
            return Err(Error::Unsupported(reason));
        }
        let mut request = GetLogPage::new(LogId::DISCOVERY, Nsid::NONE, count * Entry::SIZE as u64);
        request.offset = Header::SIZE as u64;
        let entries = self.read_log(request).await;
        // A log that shrank may have refused the offset, so a change is looked for first.
        if self.discovery_header().await? != header {
            return Ok(None);
        }
        Log::parse(&[&header.emit()[..], &entries?].concat()).map(Some).map_err(Error::protocol)
    }

    async fn discovery_header(&self) -> Result<Header, Error> {
        let request = GetLogPage::new(LogId::DISCOVERY, Nsid::NONE, Header::MIN_SIZE as u64);
        Header::parse(&self.read_log(request).await?).map_err(Error::protocol)
    }
}
