//! Extended attributes.

use alloc::vec::Vec;
use core::{fmt, iter};

use nvme_proto::code_points;
use nvmeof_fabrics::HostId;

use crate::{AttributeError, EntryError};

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
        let mut rest = &self.bytes[..];
        iter::from_fn(move || take(&mut rest))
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

    /// Reads `count` attributes that fill `bytes` exactly, or fails with `mismatch`.
    pub(crate) fn parse(
        mut bytes: &[u8],
        count: u16,
        mismatch: EntryError,
    ) -> Result<Self, EntryError> {
        let mut attributes = Self::default();
        for _ in 0..count {
            let (kind, value) = take(&mut bytes).ok_or(mismatch)?;
            attributes.push(kind, value)?;
        }
        if bytes.is_empty() { Ok(attributes) } else { Err(mismatch) }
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

fn take<'a>(bytes: &mut &'a [u8]) -> Option<(AttributeType, &'a [u8])> {
    let &[kind_low, kind_high, low, high] = bytes.split_off(..PREFIX)? else { return None };
    let value = bytes.split_off(..usize::from(u16::from_le_bytes([low, high])))?;
    Some((AttributeType(u16::from_le_bytes([kind_low, kind_high])), value))
}

fn is_label(kind: AttributeType) -> bool {
    matches!(kind, AttributeType::ASCII_LABEL | AttributeType::UTF8_LABEL)
}

/// libnvme pads with spaces and calls any text ASCII; the specification pads with NULs.
fn label(value: &[u8]) -> Option<&str> {
    let text = str::from_utf8(value).ok()?.trim_end_matches(['\0', ' ']);
    (!text.contains(char::is_control)).then_some(text)
}
