//! Reading a log that takes many commands and may change between them.

use std::time::Duration;

use nvme_proto::admin::GetLogPage;
use nvme_proto::log::{LogId, SupportedLogPages};
use nvme_proto::{Nsid, Status};
use nvmeof_discovery::{DiscoveryForm, Header, HostDiscoveryForm, HostLog, Log, LogError};

use crate::error::optional;
use crate::{Controller, Error};

/// The most entries that are read of either log.
const MAX_ENTRIES: usize = 32768;
const MAX_SIZE: u64 = 64 << 20;
const TRIES: u32 = 10;
/// Each try waits this much longer than the last, so that a burst of changes can end.
const PAUSE: Duration = Duration::from_millis(10);

impl Controller {
    /// Reads a discovery controller's log, of up to 32,768 entries. If the log changes
    /// meanwhile it starts over, up to ten times. Entries that are not valid go to [`Log::odd`].
    pub async fn discovery_log(&self) -> Result<Log, Error> {
        self.discovery_log_as(DiscoveryForm::empty()).await
    }

    /// Like [`discovery_log`](Self::discovery_log), in another form. A controller may ignore forms
    /// that are not among its [`discovery_forms`](Self::discovery_forms).
    pub async fn discovery_log_as(&self, form: DiscoveryForm) -> Result<Log, Error> {
        let page = self.whole_page(LogId::DISCOVERY, form.bits(), Header::log_size).await?;
        Log::parse_leniently(&page).map_err(Error::protocol)
    }

    /// Reads the hosts that have registered with a discovery controller, in the same way.
    pub async fn host_discovery_log(&self, form: HostDiscoveryForm) -> Result<HostLog, Error> {
        let page = self.whole_page(LogId::HOST_DISCOVERY, form.bits(), Header::host_log_size);
        HostLog::parse_leniently(&page.await?).map_err(Error::protocol)
    }

    /// The forms of the discovery log that the controller offers: none, if it will not say.
    pub async fn discovery_forms(&self) -> Result<DiscoveryForm, Error> {
        let pages = self.log::<SupportedLogPages>(LogId::SUPPORTED_LOG_PAGES, Nsid::NONE).await;
        let support = optional(pages)?.map(|it| it.logs[usize::from(LogId::DISCOVERY.0)].get());
        Ok(DiscoveryForm::offered_by(support.unwrap_or_default()))
    }

    /// What of `wanted` the controller offers.
    pub(super) async fn offered(&self, wanted: DiscoveryForm) -> Result<DiscoveryForm, Error> {
        Ok(if wanted.is_empty() { wanted } else { wanted & self.discovery_forms().await? })
    }

    pub(super) async fn log_header(&self, log: LogId, form: u8) -> Result<Header, Error> {
        let fields = self.log_range(log, form, 0, Header::FIELDS_SIZE as u64).await?;
        Header::parse(&fields).map_err(Error::protocol)
    }

    async fn whole_page(
        &self,
        log: LogId,
        form: u8,
        size: fn(&Header) -> Option<u64>,
    ) -> Result<Vec<u8>, Error> {
        for tries in 0..TRIES {
            if tries > 1 {
                tokio::time::sleep(PAUSE * tries).await;
            }
            match self.try_whole_page(log, form, size).await {
                Ok(Some(page)) => return Ok(page),
                Ok(None) => {}
                Err(Error::Status(status)) if status.code() == Status::DISCOVER_RESTART => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::Protocol(format!("its discovery log changed during each of {TRIES} reads")))
    }

    async fn try_whole_page(
        &self,
        log: LogId,
        form: u8,
        size: fn(&Header) -> Option<u64>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let header = self.log_header(log, form).await?;
        let (entries, length) = (header.entry_count, header.length);
        if entries > MAX_ENTRIES as u64 {
            return Err(Error::Unsupported(format!(
                "the discovery log has {entries} entries; the limit is {MAX_ENTRIES}"
            )));
        }
        let size =
            size(&header).ok_or_else(|| Error::protocol(LogError::Length { length, entries }))?;
        if size > MAX_SIZE {
            let reason = format!("the discovery log has {size} bytes; the limit is {MAX_SIZE}");
            return Err(Error::Unsupported(reason));
        }
        let start = Header::SIZE as u64;
        let entries = self.log_range(log, form, start, size - start).await;
        // A log that shrank may have refused the offset, so a change is looked for first.
        if self.log_header(log, form).await? != header {
            return Ok(None);
        }
        Ok(Some([&header.emit()[..], &entries?].concat()))
    }

    async fn log_range(
        &self,
        log: LogId,
        form: u8,
        offset: u64,
        length: u64,
    ) -> Result<Vec<u8>, Error> {
        let mut request = GetLogPage::new(log, Nsid::NONE, length);
        (request.offset, request.specific_parameter) = (offset, form);
        self.read_log(request).await
    }
}
