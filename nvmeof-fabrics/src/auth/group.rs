//! The Diffie-Hellman groups and their arithmetic.

use core::str::FromStr;

use crypto_bigint::BoxedUint;
use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use derive_more::Display;
use zeroize::Zeroizing;

use super::{Secret, primes};

const GENERATOR: u8 = 2;

/// A Diffie-Hellman group of RFC 7919, or none. Its name is `null`, `ffdhe2048` and so on.
///
/// Base 2.2, figure 742, "DH-HMAC-CHAP Diffie-Hellman group identifiers".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", self.parameters().0)]
#[non_exhaustive]
pub enum DhGroup {
    /// No key exchange. Whoever records a transaction can test guesses of the key against it.
    Null = 0,
    /// 2048 bits.
    Ffdhe2048 = 1,
    /// 3072 bits.
    Ffdhe3072 = 2,
    /// 4096 bits.
    Ffdhe4096 = 3,
    /// 6144 bits.
    Ffdhe6144 = 4,
    /// 8192 bits.
    Ffdhe8192 = 5,
}

impl DhGroup {
    /// Every group, weakest first.
    pub const ALL: &[Self] = &[
        Self::Null,
        Self::Ffdhe2048,
        Self::Ffdhe3072,
        Self::Ffdhe4096,
        Self::Ffdhe6144,
        Self::Ffdhe8192,
    ];

    /// The group with this identifier.
    pub fn from_id(id: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|group| group.id() == id)
    }

    /// Its identifier in messages.
    pub const fn id(self) -> u8 {
        self as u8
    }

    /// The length of a DH value, in bytes.
    pub const fn value_len(self) -> usize {
        self.bits() as usize / 8
    }

    /// Its name, the bits in its prime, and those of them that are [its own](primes).
    const fn parameters(self) -> (&'static str, u32, u32) {
        match self {
            Self::Null => ("null", 0, 0),
            Self::Ffdhe2048 => ("ffdhe2048", 2048, 0x6128_5c97),
            Self::Ffdhe3072 => ("ffdhe3072", 3072, 0x66c6_2e37),
            Self::Ffdhe4096 => ("ffdhe4096", 4096, 0x5e65_5f6a),
            Self::Ffdhe6144 => ("ffdhe6144", 6144, 0xd0e4_0e65),
            Self::Ffdhe8192 => ("ffdhe8192", 8192, 0xc5c6_424c),
        }
    }

    const fn bits(self) -> u32 {
        self.parameters().1
    }

    pub(super) fn prime(self) -> BoxedUint {
        let hex = primes::hex(self.value_len(), self.parameters().2);
        BoxedUint::from_be_hex(&hex, self.bits()).expect("it is hexadecimal")
    }

    /// Whether a peer may send `value`: it has the group's length, and 1 < value < p - 1. As p is
    /// a safe prime, that leaves no value of small order.
    pub(super) fn accepts(self, value: &[u8]) -> bool {
        if self == Self::Null || value.len() != self.value_len() {
            return value.len() == self.value_len();
        }
        let value = BoxedUint::from_be_slice_truncated(value, self.bits());
        let one = BoxedUint::one_with_precision(self.bits());
        one < value && value < self.prime().wrapping_sub(&one)
    }

    /// The value to send for this private exponent. Slow.
    pub(super) fn public_value(self, exponent: &[u8]) -> Secret {
        self.power(&[GENERATOR], exponent)
    }

    /// `base` to the power of `exponent`, big-endian and padded to the group's length. Slow, and
    /// equally so for every exponent of one length.
    pub(super) fn power(self, base: &[u8], exponent: &[u8]) -> Secret {
        if self == Self::Null {
            return Secret::zeroed(0);
        }
        let prime = self.prime().to_odd().expect("a large prime is odd");
        let modulus = BoxedMontyParams::new_vartime(prime);
        let base = BoxedUint::from_be_slice_truncated(base, self.bits());
        let exponent = BoxedUint::from_be_slice_truncated(exponent, exponent.len() as u32 * 8);
        let exponent = Zeroizing::new(exponent);
        let power = Zeroizing::new(BoxedMontyForm::new(base, &modulus).pow(&exponent));
        Zeroizing::new(power.retrieve()).to_be_bytes().into_vec().into()
    }
}

impl FromStr for DhGroup {
    type Err = DhGroupError;

    fn from_str(name: &str) -> Result<Self, DhGroupError> {
        Self::ALL.iter().copied().find(|group| group.parameters().0 == name).ok_or(DhGroupError)
    }
}

/// Some text is not the name of a [`DhGroup`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the group must be null, ffdhe2048, ffdhe3072, ffdhe4096, ffdhe6144 or ffdhe8192")]
#[non_exhaustive]
pub struct DhGroupError;
