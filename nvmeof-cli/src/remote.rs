//! The flags that say which target to talk to, and connecting to it.

mod keys;

use std::net::{AddrParseError, IpAddr};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use nvme_proto::{ControllerId, Status};
use nvmeof_discovery::{Entry, Log, SubsystemType};
use nvmeof_fabrics::{ConnectParameter, Nqn, TransportType};
use nvmeof_host::discovery::address_of;
use nvmeof_host::{ConnectOptions, Controller, Error};
use nvmeof_rdma::Rdma;
use nvmeof_tcp::Tcp;
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;

use self::keys::KeyArgs;
use crate::units::parse_time;
use crate::{Result, host_name};

#[derive(Clone, Debug, Args)]
pub(crate) struct RemoteArgs {
    /// The target, like tcp://127.0.0.1:4420 or rdma://192.0.2.1
    #[arg(value_name = "URL", value_parser = Address::resolve)]
    pub(crate) address: Address,
    /// This host's name [default: /etc/nvme/hostnqn, else one derived from the machine id]
    #[arg(long, value_name = "NQN")]
    host_nqn: Option<Nqn>,
    /// The address of this machine to connect from
    #[arg(long, value_name = "IP", value_parser = parse_source)]
    pub(crate) host_traddr: Option<IpAddr>,
    /// The network interface to connect through
    #[arg(long, value_name = "NAME")]
    pub(crate) host_iface: Option<String>,
    /// The DSCP and ECN bits of what is sent, like 104 for DSCP 26
    #[arg(long, value_name = "BYTE")]
    tos: Option<u8>,
    /// Protect each TCP header with a CRC
    #[arg(long)]
    header_digest: bool,
    /// Protect TCP data with a CRC
    #[arg(long)]
    data_digest: bool,
    /// Ask the target to do without submission queue flow control
    #[arg(long)]
    disable_sqflow: bool,
    /// How long to wait for the target [default: 10s to connect, 30s for a command]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,
    #[command(flatten)]
    keys: KeyArgs,
}

#[derive(Clone, Debug, Args)]
pub(crate) struct SubsystemArgs {
    #[command(flatten)]
    pub(crate) remote: RemoteArgs,
    /// The subsystem [default: the only one that discovery shows]
    #[arg(long)]
    pub(crate) nqn: Option<Nqn>,
    /// The static controller to ask for [default: what discovery shows, else a dynamic one]
    #[arg(long, value_name = "ID")]
    pub(crate) controller_id: Option<u16>,
}

impl RemoteArgs {
    /// The same flags for another URL, without digests if its transport has none. TLS is kept, so
    /// that a transport without it fails rather than runs in the clear.
    pub(crate) fn at(&self, address: Address) -> Self {
        let is_tcp = address.transport() == TransportType::TCP;
        let (header_digest, data_digest) =
            (self.header_digest && is_tcp, self.data_digest && is_tcp);
        Self { address, header_digest, data_digest, ..self.clone() }
    }

    pub(crate) fn connector(&self) -> Result<Arc<dyn Connector>> {
        let (header, data) = (self.header_digest, self.data_digest);
        if self.address.lacks_interface() && self.host_iface.is_none() {
            let (address, ip) = (self.address, self.address.host());
            return Err(format!("{address} is link-local; name its interface, like [{ip}%eth0]"));
        }
        match self.address.transport() {
            TransportType::TCP => {
                Ok(Arc::new(Tcp::default().with_header_digest(header).with_data_digest(data)))
            }
            TransportType::RDMA if header || data => Err("only tcp:// has digests".to_owned()),
            TransportType::RDMA => Ok(Arc::new(Rdma::default())),
            _ => Err(format!("cannot reach {}; use tcp:// or rdma://", self.address)),
        }
    }

    pub(crate) fn options(&self) -> Result<ConnectOptions> {
        let mut options = host_name::options(self.host_nqn.as_ref())?;
        options.sq_flow_control = !self.disable_sqflow;
        (options.source, options.interface) = (self.host_traddr, self.host_iface.clone());
        options.tos = self.tos;
        self.keys.apply(&mut options)?;
        if let Some(timeout) = self.timeout {
            (options.connect_timeout, options.command_timeout) = (timeout, timeout);
        }
        Ok(options)
    }

    pub(crate) async fn discover(&self) -> Result<Log> {
        let (address, options) = (self.address, self.options()?);
        let log = nvmeof_host::discover(self.connector()?, address, &options).await;
        log.map_err(|error| format!("cannot discover at {address}: {}", explain(&error, &options)))
    }
}

impl SubsystemArgs {
    /// Connects, asking for `io_queues` queues, and says which subsystem that was.
    pub(crate) async fn connect(&self, io_queues: u16) -> Result<(Nqn, Controller)> {
        let (address, mut options) = (self.remote.address, self.remote.options()?);
        options.io_queues = io_queues;
        let nqn = match &self.nqn {
            Some(nqn) => nqn.clone(),
            None => {
                let log = self.remote.discover().await.map_err(|error| {
                    // Some targets secure their subsystems and not their discovery, or differently.
                    let is_strict = options.dhchap_ctrl_key.is_some()
                        || options.tls_key.is_some()
                        || options.concatenate;
                    if is_strict {
                        format!("{error}; with --nqn, discovery is not needed")
                    } else {
                        error
                    }
                })?;
                let entry = only_subsystem(&log, address, &options.host_nqn)?;
                options.controller_id = entry.controller_id;
                entry.nqn.clone()
            }
        };
        options.controller_id = self.controller_id.map_or(options.controller_id, ControllerId);
        match Controller::connect(self.remote.connector()?, address, &nqn, &options).await {
            Ok(controller) => Ok((nqn, controller)),
            Err(error) => {
                Err(format!("cannot connect to {nqn} at {address}: {}", explain(&error, &options)))
            }
        }
    }
}

/// A link-local source is on the interface that the URL names, so it need not name it again.
fn parse_source(text: &str) -> std::result::Result<IpAddr, AddrParseError> {
    match text.split_once('%') {
        Some((ip, _)) => ip.parse().map(IpAddr::V6),
        None => text.parse(),
    }
}

/// Where an entry of the log at `listed_by` leads, if this program has its transport.
pub(crate) fn url(entry: &Entry, listed_by: Address) -> Option<Address> {
    address_of(entry)
        .map(|it| it.heard_from(listed_by))
        .filter(|it| matches!(it.transport(), TransportType::TCP | TransportType::RDMA))
}

/// An entry of the one subsystem in the log: for `address`, if there is one.
fn only_subsystem<'a>(log: &'a Log, address: Address, host: &Nqn) -> Result<&'a Entry> {
    let entries = log.entries.iter().filter(|entry| entry.subsystem_type == SubsystemType::NVM);
    let Some(first) = entries.clone().next() else {
        let odd = log.odd.first().map(|odd| format!("; its discovery {odd}")).unwrap_or_default();
        return Err(format!("{address} offers no subsystem to the host {host}{odd}"));
    };
    if let Some(other) = entries.clone().find(|entry| entry.nqn != first.nqn) {
        let (first, other) = (&first.nqn, &other.nqn);
        return Err(format!(
            "{address} offers several subsystems, such as {first} and {other}; choose one with --nqn"
        ));
    }
    // It may be another subsystem, and a benchmark that writes must not get the wrong one.
    if let Some(odd) =
        log.odd.iter().find(|it| it.nqn.as_str() != first.nqn.as_str() || it.hidden > 0)
    {
        return Err(format!("in the log of {address}, {odd}; choose a subsystem with --nqn"));
    }
    Ok(entries.clone().find(|entry| url(entry, address) == Some(address)).unwrap_or(first))
}

pub(crate) fn explain(error: &Error, options: &ConnectOptions) -> String {
    match error {
        Error::Refused(_) if error.is(Status::CONNECT_INVALID_HOST) => {
            format!("it does not admit the host {}", options.host_nqn)
        }
        Error::Refused(refusal) if refusal.parameter() == Some(ConnectParameter::SUBSYSTEM_NQN) => {
            "that port has no such subsystem".to_owned()
        }
        _ => without_address(error),
    }
}

/// The message, for a line that names the address already.
pub(crate) fn without_address(error: &Error) -> String {
    let message = error.to_string();
    match message.split_once(": ") {
        Some((start, rest)) if start.parse::<Address>().is_ok() => rest.to_owned(),
        _ => message,
    }
}
