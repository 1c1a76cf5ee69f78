//! The Zoned Namespace command set, revision 1.1.
//!
//! A zoned namespace also takes the commands of [`nvm`](crate::nvm), and has that command set's
//! Identify data besides its own.

mod command;
mod identify;
mod report;

pub use command::{
    ReceiveAction, SendAction, ZoneAppend, ZoneFilter, ZoneManagementReceive, ZoneManagementSend,
};
pub use identify::{
    OptionalZonedCommands, ZoneCharacteristics, ZoneFormat, ZonedController, ZonedNamespace,
};
pub use report::{
    ChangedZones, ZoneAttributes, ZoneDescriptor, ZoneReportHeader, ZoneState, ZoneType,
};
