//! The properties that enable, reset and shut down a controller.

use nvme_proto::register::{
    Capabilities, CommandSetSelection, Configuration, ControllerStatus, Property, ReadyTimeouts,
    Shutdown, ShutdownStatus, Version,
};

pub(crate) const VERSION: Version = Version::new(2, 0, 0);

/// In units of 500 ms. Enabling takes no time; this is what the network may take.
const READY_TIMEOUT: u8 = 15;
/// The sizes of submission and completion entries, as powers of two.
pub(crate) const ENTRY_SIZES: (u8, u8) = (6, 4);

#[derive(Default)]
pub(crate) struct Properties {
    configuration: Configuration,
    status: ControllerStatus,
}

/// What else a write to the configuration asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    None,
    Reset,
    /// To be followed by [`Properties::finish_shutdown`].
    Shutdown,
}

impl Properties {
    pub(super) fn save(&self) -> (u32, u32) {
        (self.configuration.0, self.status.0)
    }

    pub(super) fn restore((configuration, status): (u32, u32)) -> Self {
        Self { configuration: Configuration(configuration), status: ControllerStatus(status) }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.configuration.enable()
    }

    /// Whether the host has asked for more than the NVM command set.
    pub(crate) fn has_all_command_sets(&self) -> bool {
        self.configuration.command_sets() == CommandSetSelection::ALL_SUPPORTED
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.status.ready() && self.status.shutdown() == ShutdownStatus::NONE
    }

    pub(crate) fn get(&self, property: Property, max_depth: u16) -> Option<u64> {
        let capabilities = Capabilities::default()
            .with_mqes(max_depth - 1)
            .with_contiguous_queues(true)
            .with_timeout(READY_TIMEOUT)
            .with_nvm_command_set(true)
            .with_io_command_sets(true)
            .with_ready_with_media(true);
        Some(match property {
            Property::CAP => capabilities.0,
            Property::VS => VERSION.0.into(),
            Property::CC => self.configuration.0.into(),
            Property::CSTS => self.status.0.into(),
            Property::CRTO => {
                ReadyTimeouts::default().with_media_timeout(READY_TIMEOUT.into()).0.into()
            }
            _ => return None,
        })
    }

    pub(crate) fn configure(&mut self, new: Configuration) -> Transition {
        let old = std::mem::replace(&mut self.configuration, new);
        if old.enable() && !new.enable() {
            // Linux asks for a shutdown with the enable bit set, but others clear it at once.
            self.status = ControllerStatus::default();
            if new.shutdown() == Shutdown::NONE || old.shutdown() != Shutdown::NONE {
                return Transition::Reset;
            }
        } else if !old.enable() && new.enable() {
            let is_valid = is_supported(new);
            self.status = ControllerStatus::default().with_ready(is_valid).with_fatal(!is_valid);
        }
        if new.shutdown() == Shutdown::NONE || self.status.shutdown() != ShutdownStatus::NONE {
            return Transition::None;
        }
        self.status = self.status.with_shutdown(ShutdownStatus::IN_PROGRESS);
        Transition::Shutdown
    }

    /// A shutdown whose flush failed never completes: it is a fatal status instead.
    pub(crate) fn finish_shutdown(&mut self, is_flushed: bool) {
        if self.status.shutdown() == ShutdownStatus::IN_PROGRESS {
            self.status = match is_flushed {
                true => self.status.with_shutdown(ShutdownStatus::COMPLETE),
                false => self.status.with_fatal(true),
            };
        }
    }
}

fn is_supported(configuration: Configuration) -> bool {
    let sets = [CommandSetSelection::NVM, CommandSetSelection::ALL_SUPPORTED];
    // A host that makes no I/O queue, as with discovery, need not set the entry sizes.
    let sizes = (configuration.iosqes(), configuration.iocqes());
    sets.contains(&configuration.command_sets())
        && configuration.mps() == 0
        && configuration.arbitration() == 0
        && (sizes == ENTRY_SIZES || sizes == (0, 0))
}
