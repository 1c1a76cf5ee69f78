//! Extended attributes.

use alloc::vec::Vec;
use core::fmt;

use nom::combinator::iterator;
use nom::multi::length_data;
use nom::number::complete::le_u16;
use nom::{IResult, Parser};
use nvme_proto::code_points;
use nvmeof_fabrics::HostId;

/// The type and the length that come before each value.
const PREFIX: usize = 4;
const MAX_LABEL: usize = 256;

code_points! {
    /// The kind of an extended attribute (EXATTYPE).
    ///
    /// Base 2.2, figure 500, "Extended Attribute".
    pub struct AttributeType: u16 {
        /// A host's identifier.
        HOST_ID = 1 => "host identifier",
        /// A name for people, in ASCII. Linux calls it the symbolic name.
        ASCII_LABEL = 2 => "ASCII label",
        /// A name for people, in UTF-8.
        UTF8_LABEL = 3 => "UTF-8 label",
    }
}

/// The attributes of an extended entry, in order. Those of unknown types are kept.
///
/// Base 2.2, figure 500, "Extended Attribute".
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Attributes {
    /// As on the wire. Only [`Attributes::push`] adds to it.
    bytes: Vec<u8>,
}

/// Why an extended attribute is not valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AttributeError {
    /// Its length is zero, is not a multiple of four, or is wrong for its type.
    #[error("an attribute of type {kind} cannot be {length} bytes long")]
    Length {
        /// Its type.
        kind: AttributeType,
        /// The length of its value.
        length: usize,
    },
    /// A label is not UTF-8, or has control characters.
    #[error("a label must be UTF-8 without control characters")]
    Label,
    /// The entry already has a host identifier.
    #[error("an entry has only one host identifier")]
    SecondHostId,
    /// The attributes take more than [`Attributes::MAX_SIZE`] bytes.
    #[error("an entry's attributes may take at most {} bytes", Attributes::MAX_SIZE)]
    TooLarge,
}

impl Attributes {
    /// The most bytes that one entry's attributes may take, which makes the entry 4 KiB.
    pub const MAX_SIZE: usize = 3064;

    /// Adds an attribute. The value's length must be a multiple of four.
    pub fn push(&mut self, kind: AttributeType, value: &[u8]) -> Result<(), AttributeError> {
        let length = value.len();
        let allowed = match kind {
            AttributeType::HOST_ID => 16..=16,
            AttributeType::ASCII_LABEL | AttributeType::UTF8_LABEL => 4..=MAX_LABEL,
            _ => 4..=usize::MAX,
        };
        if !length.is_multiple_of(4) || !allowed.contains(&length) {
            Err(AttributeError::Length { kind, length })
        } else if self.bytes.len() + PREFIX + length > Self::MAX_SIZE {
            Err(AttributeError::TooLarge)
        } else if kind == AttributeType::HOST_ID && self.host_id().is_some() {
            Err(AttributeError::SecondHostId)
        } else if is_label(kind) && label(value).is_none() {
            Err(AttributeError::Label)
        } else {
            self.append(kind, value);
            Ok(())
        }
    }

    /// Adds a name for people, of 1 to 256 bytes.
    pub fn push_label(&mut self, label: &str) -> Result<(), AttributeError> {
        if label.contains('\0') {
            return Err(AttributeError::Label);
        }
        let kind =
            if label.is_ascii() { AttributeType::ASCII_LABEL } else { AttributeType::UTF8_LABEL };
        let mut value = Vec::from(label);
        value.resize(label.len().next_multiple_of(4), 0);
        self.push(kind, &value)
    }

    /// The host identifier, which every host's entry has.
    pub fn host_id(&self) -> Option<HostId> {
        let (_, value) = self.iter().find(|&(kind, _)| kind == AttributeType::HOST_ID)?;
        value.try_into().ok().map(HostId)
    }

    /// The first label of either kind, without its padding.
    pub fn label(&self) -> Option<&str> {
        self.iter().find(|&(kind, _)| is_label(kind)).and_then(|(_, value)| label(value))
    }

    /// Each attribute's type and value.
    pub fn iter(&self) -> impl Iterator<Item = (AttributeType, &[u8])> {
        iterator(&self.bytes[..], attribute)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(crate) fn of_host(id: HostId) -> Self {
        let mut attributes = Self::default();
        attributes.append(AttributeType::HOST_ID, &id.0);
        attributes
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn append(&mut self, kind: AttributeType, value: &[u8]) {
        self.bytes.extend(kind.0.to_le_bytes());
        self.bytes.extend((value.len() as u16).to_le_bytes());
        self.bytes.extend(value);
    }
}

impl fmt::Debug for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

pub(crate) fn attribute(bytes: &[u8]) -> IResult<&[u8], (AttributeType, &[u8]), ()> {
    (le_u16.map(AttributeType), length_data(le_u16)).parse(bytes)
}

fn is_label(kind: AttributeType) -> bool {
    matches!(kind, AttributeType::ASCII_LABEL | AttributeType::UTF8_LABEL)
}

/// libnvme pads with spaces and calls any text ASCII; the specification pads with NULs.
fn label(value: &[u8]) -> Option<&str> {
    let text = str::from_utf8(value).ok()?.trim_end_matches(['\0', ' ']);
    (!text.contains(char::is_control)).then_some(text)
}
