//! The settings that a reload cannot change.

use std::path::PathBuf;

use nvmeof_target::Limits;

use crate::compose;
use crate::settings::{Cores, Settings};

pub(super) struct Fixed {
    state_dir: Option<PathBuf>,
    admin_socket: Option<PathBuf>,
    cores: Option<Cores>,
    limits: Limits,
}

impl Fixed {
    pub(super) fn of(settings: &Settings) -> Self {
        Self {
            state_dir: settings.state_dir.clone(),
            admin_socket: settings.admin_socket.clone(),
            cores: settings.cores.clone(),
            limits: compose::limits(settings),
        }
    }

    /// The name of a setting that differs.
    pub(super) fn difference(&self, other: &Self) -> Option<&'static str> {
        let differences = [
            ("state_dir", self.state_dir != other.state_dir),
            ("admin_socket", self.admin_socket != other.admin_socket),
            ("cores", self.cores != other.cores),
            ("limits", self.limits != other.limits),
        ];
        differences.into_iter().find_map(|(name, differs)| differs.then_some(name))
    }
}
