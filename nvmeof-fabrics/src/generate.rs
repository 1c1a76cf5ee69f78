//! Commands and PDU headers from a fuzzer's bytes. Each is valid by itself.

use core::time::Duration;

use arbitrary::{Arbitrary, Result, Unstructured};
use nvme_proto::register::Property;
use nvme_proto::{CommandId, ControllerId, QueueId};

use crate::tcp::{
    Alignment, C2hData, Digests, FatalErrorStatus, H2cData, Header, IcRequest, IcResponse, R2t,
    Termination, TransferTag,
};
use crate::{Connect, ConnectAttributes, ConnectData, FabricsCommand, HostId, Nqn, PropertySize};

/// The H2CData that every controller takes.
const MAX_TRANSFER: u32 = 4096;

impl Arbitrary<'_> for HostId {
    fn arbitrary(input: &mut Unstructured<'_>) -> Result<Self> {
        input.arbitrary().map(Self)
    }
}

/// Text that is no name gives the well-known discovery one.
impl Arbitrary<'_> for Nqn {
    fn arbitrary(input: &mut Unstructured<'_>) -> Result<Self> {
        Ok(input.arbitrary::<&str>()?.parse().unwrap_or_else(|_| Self::discovery()))
    }
}

impl Arbitrary<'_> for ConnectData {
    fn arbitrary(input: &mut Unstructured<'_>) -> Result<Self> {
        let mut data = Self::new(input.arbitrary()?, input.arbitrary()?, input.arbitrary()?);
        data.controller_id = ControllerId(input.arbitrary()?);
        Ok(data)
    }
}

impl Arbitrary<'_> for FabricsCommand {
    fn arbitrary(input: &mut Unstructured<'_>) -> Result<Self> {
        // Every property that fabrics have lies in the first 256 bytes.
        let property = |input: &mut Unstructured<'_>| Ok(Property(input.arbitrary::<u8>()?.into()));
        let sizes = [(PropertySize::Four, u32::MAX.into()), (PropertySize::Eight, u64::MAX)];
        Ok(match input.int_in_range(0..=5u8)? {
            0 => Self::Connect(Connect {
                queue_id: QueueId(input.arbitrary()?),
                queue_size: input.int_in_range(2..=65536)?,
                attributes: ConnectAttributes::from_bits_retain(input.arbitrary()?),
                keep_alive_timeout: Duration::from_millis(input.arbitrary::<u32>()?.into()),
            }),
            1 => Self::PropertyGet { property: property(input)?, size: input.choose(&sizes)?.0 },
            2 => {
                let (property, &(size, most)) = (property(input)?, input.choose(&sizes)?);
                Self::PropertySet { property, size, value: input.int_in_range(0..=most)? }
            }
            3 => Self::AuthenticationSend { length: input.int_in_range(1..=u32::MAX)? },
            4 => Self::AuthenticationReceive { length: input.int_in_range(1..=u32::MAX)? },
            _ => Self::Disconnect,
        })
    }
}

impl Arbitrary<'_> for IcRequest {
    fn arbitrary(input: &mut Unstructured<'_>) -> Result<Self> {
        Ok(Self {
            alignment: Alignment::new(4 * input.int_in_range(1..=32)?).unwrap_or_default(),
            digests: Digests::from_bits_truncate(input.arbitrary()?),
            additional_r2ts: input.arbitrary()?,
        })
    }
}

impl Arbitrary<'_> for IcResponse {
    fn arbitrary(input: &mut Unstructured<'_>) -> Result<Self> {
        let like = IcRequest::arbitrary(input)?;
        Ok(Self { alignment: like.alignment, ..like.respond(like.additional_r2ts) })
    }
}

/// For either direction. A transfer has at most 4 KiB.
impl Arbitrary<'_> for Header {
    fn arbitrary(input: &mut Unstructured<'_>) -> Result<Self> {
        Ok(match input.int_in_range(0..=7u8)? {
            0 => Self::Command(input.arbitrary()?),
            1 => Self::Response(input.arbitrary()?),
            2 => Self::IcRequest(input.arbitrary()?),
            3 => Self::IcResponse(input.arbitrary()?),
            4 => Self::R2t(transfer(input)?),
            5 => {
                let R2t { command_id, tag, offset, length } = transfer(input)?;
                Self::H2cData(H2cData { command_id, tag, offset, length, last: input.arbitrary()? })
            }
            6 => {
                let R2t { command_id, offset, length, .. } = transfer(input)?;
                let (last, success): (bool, bool) = input.arbitrary()?;
                Self::C2hData(C2hData {
                    command_id,
                    offset,
                    length,
                    last,
                    success: last && success,
                })
            }
            _ => {
                let (status, information) = input.arbitrary()?;
                Self::Termination(Termination::new(FatalErrorStatus(status), information))
            }
        })
    }
}

fn transfer(input: &mut Unstructured<'_>) -> Result<R2t> {
    let (command_id, tag) = (CommandId(input.arbitrary()?), TransferTag(input.arbitrary()?));
    let length = input.int_in_range(1..=MAX_TRANSFER)?;
    Ok(R2t { command_id, tag, length, offset: input.int_in_range(0..=u32::MAX - length)? })
}
