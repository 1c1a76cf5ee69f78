//! Discovery Information Management.

use nvme_proto::admin::AdminCommand;
use nvme_proto::identify::DiscoveryControllerType;
use nvmeof_discovery::{DiscoveryTask, Registration};
use nvmeof_transport::Buffer;

use crate::error::successful;
use crate::{Controller, Error};

impl Controller {
    /// Registers, deregisters or updates entries at a central or direct discovery controller.
    ///
    /// Entries that do not fit one command go in several. Each of those succeeds or fails as a
    /// whole, and the first failure ends the call. No entries, no command.
    pub async fn register(&self, registration: &Registration) -> Result<(), Error> {
        let takes_them = [DiscoveryControllerType::DIRECT, DiscoveryControllerType::CENTRAL];
        if !takes_them.contains(&self.identity().dctype) {
            return Err(Error::Unsupported("the controller takes no registrations".to_owned()));
        }
        if registration.task == DiscoveryTask::Update && registration.entries.count() != 2 {
            let reason = "an update has two entries: the old one and its replacement";
            return Err(Error::InvalidRequest(reason.to_owned()));
        }
        let (command, limit) =
            (AdminCommand::DiscoveryInformation(registration.task), self.max_transfer());
        for part in registration.split(limit) {
            let data = part.emit();
            if data.len() > limit {
                let reason = format!("the controller takes only {limit} bytes in a command");
                return Err(Error::Unsupported(reason));
            }
            successful(self.execute(command.emit(), Buffer::copy_of(&data)).await?)?;
        }
        Ok(())
    }
}
