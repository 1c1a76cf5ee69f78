//! The namespace identification descriptor list.

use nom::bytes::complete::take;
use nom::multi::length_data;
use nom::number::complete::le_u8;
use nom::sequence::terminated;
use nom::{IResult, Parser};

use super::CommandSetId;
use crate::DataError;

const EUI64: u8 = 1;
const NGUID: u8 = 2;
const UUID: u8 = 3;
const CSI: u8 = 4;
/// The type, the length and two reserved bytes.
const HEADER_SIZE: usize = 4;

wire_struct! {
    /// The descriptor list as it travels (CNS 03h). [`NamespaceIdentifiers`] is its meaning.
    ///
    /// Base 2.2, figure 316, "Namespace Identification Descriptor".
    pub struct DescriptorList: 4096 {
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        bytes: [u8; 4096],
    }
}

/// The names by which hosts recognise a namespace on any path.
///
/// Base 2.2, figure 316, "Namespace Identification Descriptor".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct NamespaceIdentifiers {
    /// IEEE extended unique identifier.
    pub eui64: Option<[u8; 8]>,
    /// Namespace globally unique identifier.
    pub nguid: Option<[u8; 16]>,
    /// UUID.
    pub uuid: Option<[u8; 16]>,
    /// The namespace's command set.
    pub csi: Option<CommandSetId>,
}

impl NamespaceIdentifiers {
    /// Reads a descriptor list, passing over unknown types.
    ///
    /// # Errors
    /// If a descriptor runs past the end, or has the wrong length for its type.
    pub fn parse(mut list: &[u8]) -> Result<Self, DataError> {
        let mut found = Self::default();
        // A length of zero ends the list.
        while let [_, length @ 1..=255, ..] = *list {
            let (rest, (kind, value)) = descriptor(list)
                .map_err(|_| DataError::truncated("namespace identification descriptor"))?;
            let wrong_length = |_| DataError::DescriptorLength { kind, length };
            match kind {
                EUI64 => found.eui64 = Some(value.try_into().map_err(wrong_length)?),
                NGUID => found.nguid = Some(value.try_into().map_err(wrong_length)?),
                UUID => found.uuid = Some(value.try_into().map_err(wrong_length)?),
                CSI => {
                    let [csi] = value.try_into().map_err(wrong_length)?;
                    found.csi = Some(CommandSetId(csi));
                }
                _ => {}
            }
            list = rest;
        }
        Ok(found)
    }

    /// Builds the list, with a descriptor for each identifier present.
    pub fn emit(&self) -> DescriptorList {
        let mut list = DescriptorList::default();
        let mut end = 0;
        let mut append = |kind: u8, value: Option<&[u8]>| {
            let Some(value) = value else { return };
            list.bytes[end] = kind;
            list.bytes[end + 1] = value.len() as u8;
            list.bytes[end + HEADER_SIZE..][..value.len()].copy_from_slice(value);
            end += HEADER_SIZE + value.len();
        };
        append(EUI64, self.eui64.as_ref().map(|id| &id[..]));
        append(NGUID, self.nguid.as_ref().map(|id| &id[..]));
        append(UUID, self.uuid.as_ref().map(|id| &id[..]));
        append(CSI, self.csi.as_ref().map(|csi| core::slice::from_ref(&csi.0)));
        list
    }
}

/// NIDT and NID.
fn descriptor(list: &[u8]) -> IResult<&[u8], (u8, &[u8]), ()> {
    (le_u8, length_data(terminated(le_u8, take(2u8)))).parse(list)
}
