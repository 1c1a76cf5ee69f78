//! `nvmeof discover`.

use clap::Args;
use nvme_proto::ControllerId;
use nvmeof_discovery::{Entry, TransportRequirements};
use nvmeof_fabrics::TransportType;
use nvmeof_transport::Address;
use serde::Serialize;

use crate::Result;
use crate::output::{self, Report, fact};
use crate::remote::RemoteArgs;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(Serialize)]
struct Discovery {
    host_nqn: String,
    generation: u64,
    entries: Vec<Record>,
}

#[derive(Serialize)]
struct Record {
    nqn: String,
    r#type: String,
    /// Only for a transport that this program has.
    url: Option<String>,
    transport: String,
    address: String,
    service_id: String,
    port_id: u16,
    /// Only for a static controller.
    controller_id: Option<u16>,
    secure_channel_required: bool,
}

pub(crate) async fn run(args: &Arguments, json: bool) -> Result<()> {
    output::print(&read(&args.remote).await?, json)
}

async fn read(args: &RemoteArgs) -> Result<Discovery> {
    let log = args.discover().await?;
    let entries = log.entries.iter().map(Record::new).collect();
    Ok(Discovery { host_nqn: args.host_nqn()?.to_string(), generation: log.generation, entries })
}

pub(crate) fn url(entry: &Entry) -> Option<Address> {
    let transport = entry.transport_type();
    let is_known = matches!(transport, TransportType::TCP | TransportType::RDMA);
    Some(Address::new(transport, entry.socket_address().filter(|_| is_known)?))
}

impl Record {
    fn new(entry: &Entry) -> Self {
        let secure = TransportRequirements::SECURE_CHANNEL_REQUIRED;
        Self {
            nqn: entry.nqn.to_string(),
            r#type: entry.subsystem_type.to_string(),
            url: url(entry).map(|url| url.to_string()),
            transport: entry.transport_type().to_string(),
            address: entry.address.as_str().to_owned(),
            service_id: entry.service_id.as_str().to_owned(),
            port_id: entry.port_id.0,
            controller_id: (entry.controller_id != ControllerId::DYNAMIC)
                .then_some(entry.controller_id.0),
            secure_channel_required: entry.requirements.contains(secure),
        }
    }
}

impl Report for Discovery {
    fn lines(&self) -> Vec<String> {
        let Self { host_nqn, generation, entries } = self;
        let mut lines = vec![format!("Discovery log for {host_nqn}, generation {generation}")];
        for record in entries {
            let Record { transport, address, service_id, .. } = record;
            let place = record.url.clone().unwrap_or(format!("{transport} {address} {service_id}"));
            lines.extend([String::new(), record.nqn.clone(), fact("type", &record.r#type)]);
            lines.extend([fact("address", place), fact("port id", record.port_id)]);
            lines.extend(record.controller_id.map(|id| fact("controller", id)));
            lines.extend(record.secure_channel_required.then(|| fact("security", "required")));
        }
        lines.extend(entries.is_empty().then(|| "It has no entries.".to_owned()));
        lines
    }
}
