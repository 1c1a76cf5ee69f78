//! The Fabrics command set.

use nvme_proto::register::Property;
use nvme_proto::{Opcode, Status, SubmissionEntry};

use crate::{Connect, FabricsError};

// Fabrics command types (FCTYPE).
const PROPERTY_SET: u8 = 0x00;
const CONNECT: u8 = 0x01;
const PROPERTY_GET: u8 = 0x04;
const AUTHENTICATION_SEND: u8 = 0x05;
const AUTHENTICATION_RECEIVE: u8 = 0x06;
const DISCONNECT: u8 = 0x08;

/// Dword 10 of both authentication commands: SECP E9h, with SPSP0 and SPSP1 set to 1.
const NVME_AUTHENTICATION: u32 = 0xe901_0100;

/// A command with the Fabrics opcode.
///
/// Base 2.2, section 6, "Fabrics Command Set".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FabricsCommand {
    /// Creates a queue. Its data is a [`ConnectData`](crate::ConnectData).
    Connect(Connect),
    /// Reads a controller property. The value is the completion's 64-bit result.
    PropertyGet {
        /// Which property (OFST).
        property: Property,
        /// How wide the host takes it to be.
        size: PropertySize,
    },
    /// Writes a controller property.
    PropertySet {
        /// Which property (OFST).
        property: Property,
        /// How wide the host takes it to be.
        size: PropertySize,
        /// The new value. Only the low half counts for a four-byte property.
        value: u64,
    },
    /// Carries a message of in-band authentication to the controller.
    AuthenticationSend {
        /// The length of the message (TL), which is the command's data.
        length: u32,
    },
    /// Fetches the controller's next message of in-band authentication.
    AuthenticationReceive {
        /// How much room the host has for it (AL).
        length: u32,
    },
    /// Deletes the I/O queue that it is sent on.
    Disconnect,
}

impl FabricsCommand {
    /// Reads a submission entry, or says how to complete one that is not a valid Fabrics command.
    pub fn parse(entry: &SubmissionEntry) -> Result<Self, FabricsError> {
        match (entry.opcode(), entry.fabrics_type()) {
            (Opcode::FABRICS, CONNECT) => {
                check_record_format(entry)?;
                Connect::parse(entry).map(Self::Connect)
            }
            (Opcode::FABRICS, PROPERTY_GET) => Ok(Self::PropertyGet {
                property: Property(entry.cdw11()),
                size: PropertySize::parse(entry)?,
            }),
            (Opcode::FABRICS, PROPERTY_SET) => {
                let (property, size) = (Property(entry.cdw11()), PropertySize::parse(entry)?);
                let value = u64::from(entry.cdw13()) << 32 | u64::from(entry.cdw12());
                Ok(Self::PropertySet { property, size, value: size.truncate(value) })
            }
            (Opcode::FABRICS, AUTHENTICATION_SEND) => {
                Ok(Self::AuthenticationSend { length: authentication_length(entry)? })
            }
            (Opcode::FABRICS, AUTHENTICATION_RECEIVE) => {
                Ok(Self::AuthenticationReceive { length: authentication_length(entry)? })
            }
            (Opcode::FABRICS, DISCONNECT) => check_record_format(entry).map(|()| Self::Disconnect),
            _ => Err(Status::INVALID_OPCODE.with_do_not_retry().into()),
        }
    }

    /// Builds the submission entry. The sender fills in the command id and the SGL.
    pub fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::new(Opcode::FABRICS);
        match *self {
            Self::Connect(connect) => {
                entry.set_fabrics_type(CONNECT);
                connect.emit(&mut entry);
            }
            Self::PropertyGet { property, size } => {
                entry.set_fabrics_type(PROPERTY_GET);
                entry.set_cdw10(size as u32);
                entry.set_cdw11(property.0);
            }
            Self::PropertySet { property, size, value } => {
                let value = size.truncate(value);
                entry.set_fabrics_type(PROPERTY_SET);
                entry.set_cdw10(size as u32);
                entry.set_cdw11(property.0);
                entry.set_cdw12(value as u32);
                entry.set_cdw13((value >> 32) as u32);
            }
            Self::AuthenticationSend { length } | Self::AuthenticationReceive { length } => {
                let is_send = matches!(self, Self::AuthenticationSend { .. });
                let kind = if is_send { AUTHENTICATION_SEND } else { AUTHENTICATION_RECEIVE };
                entry.set_fabrics_type(kind);
                entry.set_cdw10(NVME_AUTHENTICATION);
                entry.set_cdw11(length);
            }
            Self::Disconnect => entry.set_fabrics_type(DISCONNECT),
        }
        entry
    }
}

/// Connect and Disconnect have only ever had record format (RECFMT) 0.
fn check_record_format(entry: &SubmissionEntry) -> Result<(), FabricsError> {
    match entry.cdw10() as u16 {
        0 => Ok(()),
        _ => Err(Status::CONNECT_INCOMPATIBLE_FORMAT.with_do_not_retry().into()),
    }
}

fn authentication_length(entry: &SubmissionEntry) -> Result<u32, Status> {
    match (entry.cdw10() & !0xff, entry.cdw11()) {
        (NVME_AUTHENTICATION, length @ 1..) => Ok(length),
        _ => Err(Status::INVALID_FIELD.with_do_not_retry()),
    }
}

/// The width of a property.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PropertySize {
    /// Four bytes.
    Four = 0,
    /// Eight bytes.
    Eight = 1,
}

impl PropertySize {
    fn parse(entry: &SubmissionEntry) -> Result<Self, Status> {
        match entry.cdw10() & 0b111 {
            0 => Ok(Self::Four),
            1 => Ok(Self::Eight),
            _ => Err(Status::INVALID_FIELD.with_do_not_retry()),
        }
    }

    fn truncate(self, value: u64) -> u64 {
        match self {
            Self::Four => value & u64::from(u32::MAX),
            Self::Eight => value,
        }
    }
}
