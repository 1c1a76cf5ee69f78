//! How a Fibre Channel port is named in a discovery entry.

use core::str::FromStr;

use derive_more::Display;

/// The 64-bit name of a Fibre Channel node or port.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display, derive_more::Debug)]
#[debug("{self}")]
#[display("{_0:#018x}")]
#[doc(alias = "WWN")]
pub struct WorldWideName(pub u64);

/// A Fibre Channel transport address, written `nn-0x20000090fa942779:pn-0x10000090fa942779`.
///
/// Parsing also takes the form without either `0x`, as Linux does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("nn-{node}:pn-{port}")]
pub struct FcAddress {
    /// The node's name (WWNN).
    pub node: WorldWideName,
    /// The port's name (WWPN).
    pub port: WorldWideName,
}

impl FromStr for FcAddress {
    type Err = FcAddressError;

    fn from_str(text: &str) -> Result<Self, FcAddressError> {
        let name = |digits: &str| {
            let whole = digits.len() == 16 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
            u64::from_str_radix(digits, 16).ok().filter(|_| whole).map(WorldWideName)
        };
        let form = |(start, middle)| {
            let (node, port) = text.strip_prefix::<&str>(start)?.split_once::<&str>(middle)?;
            Some(Self { node: name(node)?, port: name(port)? })
        };
        [("nn-0x", ":pn-0x"), ("nn-", ":pn-")].into_iter().find_map(form).ok_or(FcAddressError)
    }
}

/// Some text is not an [`FcAddress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a Fibre Channel address is nn-0xNODE:pn-0xPORT, with 16 hexadecimal digits in each name")]
#[non_exhaustive]
pub struct FcAddressError;
