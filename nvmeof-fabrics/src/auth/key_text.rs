//! The text form that both kinds of key share: `PREFIX:hh:base64(secret + CRC-32):`.

use alloc::string::String;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Hash, Secret, SecretText};

const CRC_LEN: usize = 4;
/// Room for the longest secret and its CRC, as the decoder estimates it.
const MAX_DECODED_LEN: usize = 72;

/// Why some text or bytes are not a key. It holds nothing of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// It does not start with this prefix.
    #[error("this kind of key starts with `{0}:`")]
    Prefix(&'static str),
    /// The field after the prefix names no hash that this kind of key can have.
    #[error("the key's second field is not the number of a hash that it can have")]
    Hash,
    /// The third field is not base64, or more follows it.
    #[error("the key's third field is not base64; was it cut short or wrapped?")]
    Encoding,
    /// The secret has a length that this kind of key cannot have.
    #[error("the key's secret has a length that it cannot have; was it cut short?")]
    Length,
    /// The CRC is not that of the secret.
    #[error("the key's checksum is wrong; was it mistyped?")]
    Checksum,
}

/// The hash (`None` for `00`) and the secret. White space around the text is ignored, and the last
/// colon may be missing. The caller checks the secret's length.
pub(crate) fn parse(prefix: &'static str, text: &str) -> Result<(Option<Hash>, Secret), KeyError> {
    let rest = text.trim().strip_prefix(prefix).and_then(|rest| rest.strip_prefix(':'));
    let (hash, rest) =
        rest.ok_or(KeyError::Prefix(prefix))?.split_once(':').ok_or(KeyError::Hash)?;
    let hash = match *hash.as_bytes() {
        [b'0', b'0'] => None,
        [b'0', digit] => Some(Hash::from_id(digit.wrapping_sub(b'0')).ok_or(KeyError::Hash)?),
        _ => return Err(KeyError::Hash),
    };
    let encoded = rest.strip_suffix(':').unwrap_or(rest);
    if encoded.len() > MAX_DECODED_LEN / 3 * 4 {
        return Err(KeyError::Length);
    }
    let mut decoded = Secret::zeroed(MAX_DECODED_LEN);
    let len =
        STANDARD.decode_slice(encoded, decoded.expose_mut()).map_err(|_| KeyError::Encoding)?;
    let (secret, crc) =
        decoded.expose()[..len].split_last_chunk::<CRC_LEN>().ok_or(KeyError::Length)?;
    if crc32fast::hash(secret).to_le_bytes() != *crc {
        return Err(KeyError::Checksum);
    }
    Ok((hash, Secret::new(secret)))
}

/// The text that [`parse`] reads.
pub(crate) fn emit(prefix: &str, hash: Option<Hash>, secret: &Secret) -> SecretText {
    let secret = secret.expose();
    let mut checked = Secret::zeroed(secret.len() + CRC_LEN);
    let (head, crc) = checked.expose_mut().split_at_mut(secret.len());
    head.copy_from_slice(secret);
    crc.copy_from_slice(&crc32fast::hash(secret).to_le_bytes());

    // A string that grew would leave a copy behind.
    let mut text = String::with_capacity(prefix.len() + 8 + 2 * checked.expose().len());
    text.push_str(prefix);
    text.extend([':', '0', char::from(b'0' + hash.map_or(0, Hash::id)), ':']);
    STANDARD.encode_string(checked.expose(), &mut text);
    text.push(':');
    text.into()
}
