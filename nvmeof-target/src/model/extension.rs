//! An extension, with what it has said of itself.

use std::sync::Arc;

use nvme_proto::Opcode;
use nvme_proto::identify::CommandSetId;
use nvme_proto::log::CommandEffects;
use nvmeof_backends::extension::{Claim, Extension};

#[derive(Clone)]
pub(crate) struct Installed {
    pub(crate) extension: Arc<dyn Extension>,
    pub(crate) command_set: CommandSetId,
    /// The I/O commands come first, where a search finds them soonest.
    pub(crate) claims: Arc<[Claim]>,
}

impl Installed {
    pub(crate) fn new(extension: Arc<dyn Extension>) -> Self {
        let mut claims = extension.claims();
        claims.sort_by_key(|claim| !matches!(claim, Claim::Io(..)));
        Self { command_set: extension.command_set(), claims: claims.into(), extension }
    }

    /// Its claim on the same thing as `wanted`, whatever the effects.
    pub(crate) fn find(&self, wanted: Claim) -> Option<Claim> {
        self.claims.iter().copied().find(|&claim| subject(claim) == subject(wanted))
    }

    pub(crate) fn io_effects(&self, opcode: Opcode) -> Option<CommandEffects> {
        self.find(Claim::Io(opcode, CommandEffects::empty())).map(effects)
    }

    /// Whether its namespace is an array of logical blocks, which the NVM commands work on.
    pub(crate) fn has_blocks(&self) -> bool {
        [CommandSetId::NVM, CommandSetId::ZONED].contains(&self.command_set)
    }
}

/// What `claim` is on, without its effects.
pub(crate) fn subject(claim: Claim) -> Claim {
    match claim {
        Claim::Admin(opcode, _) => Claim::Admin(opcode, CommandEffects::empty()),
        Claim::Io(opcode, _) => Claim::Io(opcode, CommandEffects::empty()),
        other => other,
    }
}

pub(crate) fn effects(claim: Claim) -> CommandEffects {
    match claim {
        Claim::Admin(_, effects) | Claim::Io(_, effects) => effects | CommandEffects::SUPPORTED,
        _ => CommandEffects::SUPPORTED,
    }
}
