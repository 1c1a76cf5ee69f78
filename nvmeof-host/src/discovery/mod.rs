//! Finding subsystems, hearing when they change, and registering with a discovery controller.
//!
//! | To | Use |
//! |---|---|
//! | Read one log once | [`discover`] |
//! | Read the logs of all controllers that referrals lead to | [`walk`] |
//! | Stay connected to one controller, and hear of changes | [`Watcher`] |
//! | Do so for all that referrals lead to | [`Survey`] |
//! | Ask for other forms, or for the hosts | [`Controller::discovery_log_as`], [`Controller::host_discovery_log`] |
//! | Register, update or deregister | [`Controller::register`] |
//!
//! ```
//! use nvmeof_host::ConnectOptions;
//! use nvmeof_host::discovery::{Change, WatchOptions, Watcher};
//!
//! # use nvmeof_target::{Config, Hosts, NamespaceConfig, PortConfig, SubsystemConfig, Target};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let connector = std::sync::Arc::new(nvmeof_transport::memory::MemoryFabric::new());
//! # let address = "loop://127.0.0.1:4420".parse()?;
//! # let disk = NamespaceConfig::new(std::sync::Arc::new(nvmeof_backends::Memory::new(1 << 20)?));
//! # let served = SubsystemConfig::new("nqn.2026-12.example:data".parse()?, Hosts::Any);
//! # let config = Config::default().with_port(PortConfig::new(connector.clone(), address));
//! # let config = config.with_subsystem(served.with_namespace(disk));
//! # let _target = Target::start(Default::default(), config).await?;
//! let options = ConnectOptions::new("nqn.2026-12.example:gpu-1".parse()?);
//! let mut watcher = Watcher::new(connector, address, &options, WatchOptions::default());
//! loop {
//!     if let Change::Log(log) = watcher.next().await {
//!         println!("generation {} has {} entries", log.generation, log.entries.len());
//! #       assert_eq!(log.entries.len(), 2);
//! #       return Ok(());
//!     }
//! }
//! # }
//! ```

mod logs;
mod register;
mod service;
mod survey;
mod watcher;

use std::sync::Arc;

use nvme_proto::ControllerId;
use nvmeof_fabrics::Nqn;
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;

use crate::{ConnectOptions, Controller, Error};
#[doc(no_inline)]
pub use nvmeof_discovery::{
    DiscoveryForm, Entry, HostDiscoveryForm, HostEntry, HostLog, Log, Registration, SubsystemType,
};
pub use service::{Service, address_of};
pub use survey::{Findings, Survey, SurveyOptions, Visit, walk};
pub use watcher::{Change, WatchOptions, Watcher};

/// Connects to the discovery controller at `address`, reads its log and disconnects.
///
/// Referrals are returned, not followed; [`walk`] follows them.
pub async fn discover(
    connector: Arc<dyn Connector>,
    address: Address,
    options: &ConnectOptions,
) -> Result<Log, Error> {
    let options = for_discovery(options);
    let controller = Controller::connect(connector, address, &Nqn::discovery(), &options).await?;
    let log = controller.discovery_log().await?;
    // The log is good however the parting goes.
    _ = controller.shutdown().await;
    Ok(log)
}

/// Discovery controllers are always dynamic, and have no I/O queues.
fn for_discovery(options: &ConnectOptions) -> ConnectOptions {
    ConnectOptions { controller_id: ControllerId::DYNAMIC, io_queues: 0, ..options.clone() }
}
