//! Commands, log pages, features and command sets from outside the target.
//!
//! An [`Extension`] says what it [claims](Claim), and the target hands it those commands once the
//! host has authenticated and passed the access checks. The target lists the claims in the logs of
//! supported commands, log pages and features. An extension belongs to a subsystem, or to one disk
//! through [`Backend::extension`](crate::Backend::extension).
//!
//! ```
//! use std::io;
//!
//! use nvmeof_backends::async_trait;
//! use nvmeof_backends::extension::{Claim, Extension, LogId, Request};
//!
//! #[derive(Debug)]
//! struct Greeting;
//!
//! #[async_trait(?Send)]
//! impl Extension for Greeting {
//!     fn claims(&self) -> Vec<Claim> {
//!         vec![Claim::Log(LogId(0xc0))]
//!     }
//!
//!     async fn execute(&self, request: &mut Request<'_>) -> io::Result<u64> {
//!         request.reply(format!("hello, {}", request.host).as_bytes())
//!     }
//! }
//! ```

use std::fmt::Debug;
use std::io;

use async_trait::async_trait;
use nvme_proto::admin::AdminCommand;
#[doc(no_inline)]
pub use nvme_proto::{
    ControllerId, Opcode, Status, SubmissionEntry,
    admin::Identify,
    feature::FeatureId,
    identify::{Cns, CommandSetId},
    log::{CommandEffects, LogId},
};

use crate::{Buffer, Handle, Worker};

/// Answers commands that the target does not know.
#[async_trait(?Send)]
pub trait Extension: Debug + Send + Sync + 'static {
    /// What it answers. The target asks when the extension is configured, and refuses a claim on
    /// something that it needs for itself, such as Keep Alive or the ANA log.
    fn claims(&self) -> Vec<Claim>;

    /// Runs a command, and returns dwords 0 and 1 of its completion.
    ///
    /// It runs on a worker, which it must not block, and is polled to its end. To choose the status
    /// of a failure, return `io::Error::other(status)`. Any other error of an I/O command counts as
    /// one of [`BlockIo`](crate::BlockIo#errors) does, and that of an admin command is an Internal
    /// Error.
    async fn execute(&self, request: &mut Request<'_>) -> io::Result<u64>;

    /// Edits the 4096 bytes with which the target is about to answer `command`. This must not block.
    ///
    /// The extension of a disk sees the structures of its own namespace, and those of the controller.
    fn identify(&self, command: &Identify, data: &mut [u8]) {
        let _ = (command, data);
    }

    /// The command set of the disk that it belongs to.
    ///
    /// In the NVM and the zoned one, the NVM commands that it does not claim go to the disk's
    /// [`BlockIo`](crate::BlockIo). In any other only Flush does.
    fn command_set(&self) -> CommandSetId {
        CommandSetId::NVM
    }
}

/// Something that an [`Extension`] answers.
///
/// A command with [`CommandEffects::CHANGES_BLOCKS`] counts as a write for reservations and for
/// write protection, and any other as a read.
///
/// On the admin queue a disk's extension gets the commands that name its namespace. It gets those
/// that name none, or all, if that is the only namespace that the host sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// An admin command.
    ///
    /// A namespace that it names must be one that the host sees, unless it has
    /// [`CommandEffects::CHANGES_INVENTORY`]; then only a reservation stops it. One that names none
    /// and changes blocks is stopped by a reservation on any namespace. The extension of a disk has the whole disk to itself
    /// while one that changes blocks runs.
    Admin(Opcode, CommandEffects),
    /// An I/O command. Only the extension of a disk can have one.
    ///
    /// The block commands of the NVM and zoned command sets are checked against the namespace's size
    /// and lock their blocks. Any other that changes blocks has the whole disk to itself. The target
    /// flushes afterwards if the command or the namespace asks for that.
    Io(Opcode, CommandEffects),
    /// A log page. SMART and the firmware slots may replace the target's own.
    Log(LogId),
    /// Get Features and Set Features for one feature.
    Feature(FeatureId),
    /// An Identify structure that the target lacks. The namespace id is not checked.
    Identify(Cns),
}

/// A command for an [`Extension`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The claim that it falls under.
    pub claim: Claim,
    /// The command, as the host sent it.
    pub entry: SubmissionEntry,
    /// What the host has sent, or zeros that will be sent to it, by the direction of the opcode.
    ///
    /// The host chooses its length, up to 1 MiB, so check that against the command's fields. It may
    /// be taken while the command runs, if one of the same length is put back.
    pub data: Buffer,
    /// The NQN of the host.
    pub host: &'a str,
    /// The controller that the command came through.
    pub controller: ControllerId,
    /// This worker's handle on the disk, for the extension of a disk.
    pub disk: Option<&'a Handle>,
    /// The worker that it runs on.
    pub worker: &'a Worker,
}

impl<'a> Request<'a> {
    /// A request from a host with no name, and with no disk.
    pub fn new(claim: Claim, entry: SubmissionEntry, data: Buffer, worker: &'a Worker) -> Self {
        Self { claim, entry, data, host: "", controller: ControllerId(0), disk: None, worker }
    }

    /// Answers with as much of `structure` as the host has room for, and a result of zero. For a log
    /// page it starts at the offset that the host has asked for.
    pub fn reply(&mut self, structure: &[u8]) -> io::Result<u64> {
        let offset = match (self.claim, AdminCommand::parse(&self.entry)) {
            (Claim::Log(_), Ok(AdminCommand::GetLogPage(it))) => {
                usize::try_from(it.offset).ok().filter(|_| !it.offset_is_index)
            }
            _ => Some(0),
        };
        let rest = offset.and_then(|offset| structure.get(offset..));
        let rest = rest.ok_or(io::Error::other(Status::INVALID_FIELD.with_do_not_retry()))?;
        let length = rest.len().min(self.data.len());
        self.data[..length].copy_from_slice(&rest[..length]);
        Ok(0)
    }
}
