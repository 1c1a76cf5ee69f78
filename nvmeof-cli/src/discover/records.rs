//! The things that discovery finds, as they are printed.

use derive_more::Display;
use nvme_proto::ControllerId;
use nvmeof_discovery::{Entry, HostEntry, TransportRequirements, mdns};
use nvmeof_transport::Address;
use serde::Serialize;

use crate::output::fact;
use crate::remote::url;

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(super) struct EntryRecord {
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
    label: Option<String>,
    /// The first controller that lists it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) listed_by: Option<String>,
}

impl EntryRecord {
    pub(super) fn new(entry: &Entry, listed_by: Address) -> Self {
        let secure = TransportRequirements::SECURE_CHANNEL_REQUIRED;
        Self {
            nqn: entry.nqn.to_string(),
            r#type: entry.subsystem_type.to_string(),
            url: url(entry, listed_by).map(|url| url.to_string()),
            transport: entry.transport_type().to_string(),
            address: entry.address.to_string(),
            service_id: entry.service_id.to_string(),
            port_id: entry.port_id.0,
            controller_id: (entry.controller_id != ControllerId::DYNAMIC)
                .then_some(entry.controller_id.0),
            secure_channel_required: entry.requirements.contains(secure),
            label: entry.attributes.label().map(str::to_owned),
            listed_by: Some(listed_by.to_string()),
        }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = vec![String::new(), self.nqn.clone(), fact("type", &self.r#type)];
        lines.extend([fact("address", self.place()), fact("port id", self.port_id)]);
        lines.extend(self.controller_id.map(|id| fact("controller", id)));
        lines.extend(self.secure_channel_required.then(|| fact("security", "required")));
        lines.extend(self.label.as_ref().map(|label| fact("label", label)));
        lines
    }

    pub(super) fn summary(&self) -> String {
        let mut line = format!("{} {} at {}", self.r#type, self.nqn, self.place());
        line.extend(self.controller_id.map(|id| format!(", controller {id}")));
        line.extend(self.secure_channel_required.then_some(", security required"));
        line + &in_brackets(&self.label)
    }

    fn place(&self) -> String {
        let Self { transport, address, service_id, .. } = self;
        self.url.clone().unwrap_or(format!("{transport} {address} {service_id}"))
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Display)]
#[display("host {nqn} at {transport} {address}{}", in_brackets(label))]
pub(super) struct HostRecord {
    nqn: String,
    host_id: Option<String>,
    transport: String,
    address: String,
    label: Option<String>,
    pub(super) listed_by: String,
}

impl HostRecord {
    pub(super) fn new(entry: &HostEntry, listed_by: Address) -> Self {
        Self {
            nqn: entry.nqn.to_string(),
            host_id: entry.attributes.host_id().map(|id| id.to_string()),
            transport: entry.transport_type().to_string(),
            address: entry.address.to_string(),
            label: entry.attributes.label().map(str::to_owned),
            listed_by: listed_by.to_string(),
        }
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = vec![String::new(), self.nqn.clone(), fact("type", "host")];
        lines.push(fact("address", format!("{} {}", self.transport, self.address)));
        lines.extend(self.host_id.as_ref().map(|id| fact("host id", id)));
        lines.extend(self.label.as_ref().map(|label| fact("label", label)));
        lines
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Display)]
#[display(
    "announcement {name}: {} {nqn} at {}",
    if *central { "central controller" } else { "controller" },
    urls.join(", ")
)]
pub(super) struct AnnouncementRecord {
    name: String,
    nqn: String,
    protocol: &'static str,
    urls: Vec<String>,
    central: bool,
}

impl AnnouncementRecord {
    pub(super) fn new(service: &mdns::Service) -> Self {
        let url = |&socket| Address::new(service.protocol.transport_type(), socket).to_string();
        Self {
            name: service.name.clone(),
            nqn: service.nqn.to_string(),
            protocol: service.protocol.as_str(),
            urls: service.addresses.iter().map(url).collect(),
            central: service.central,
        }
    }
}

/// Something that leaves the result incomplete.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Display)]
#[display("problem with {subject}: {message}")]
pub(super) struct Problem {
    /// A controller's URL, an announcement's name, or `referrals`.
    pub(super) subject: String,
    pub(super) message: String,
}

fn in_brackets(label: &Option<String>) -> String {
    label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default()
}
